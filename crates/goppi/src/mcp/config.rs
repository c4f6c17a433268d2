//! One `[servers.NAME]` table, and what a server needs to know of the job around it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::vars::Vars;

const DEFAULT_START_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_START_TIMEOUT: Duration = Duration::from_secs(24 * 60 * 60);

/// How to start or reach one MCP server. Exactly one of `builtin`, `command` and `url` is set.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerConfig {
    /// A server that comes with goppi and runs inside its process, such as "weather".
    pub builtin: Option<String>,
    /// A program that speaks MCP on its standard input and output. No shell is involved.
    pub command: Option<String>,
    /// The arguments of `command`.
    pub args: Vec<String>,
    /// Variables for `command` or `builtin`.
    pub env: BTreeMap<String, String>,
    /// The folder that `command` runs in. The default is the job's folder.
    pub cwd: Option<PathBuf>,
    /// The address of a server on Streamable HTTP or legacy SSE.
    pub url: Option<String>,
    /// Headers sent with every request to `url`.
    pub headers: BTreeMap<String, String>,
    /// How to log in to `url`, where the defaults will not do.
    pub oauth: Option<OAuthConfig>,
    /// The most calls that may be in flight at once.
    pub concurrency: Option<usize>,
    /// How often a call may start, such as "10/s", "100/m" or "5/10s".
    pub rate: Option<String>,
    /// How long the server may take to start and list its tools, such as "2m". The default is "60s".
    pub start_timeout: Option<String>,
}

/// Who goppi is to a server's OAuth issuer. By default it registers itself, and asks for the scopes the server names.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct OAuthConfig {
    /// A client that was registered by hand.
    pub client_id: Option<String>,
    /// That client's secret, if it has one.
    pub client_secret: Option<String>,
    /// The https address of a client ID metadata document, used with issuers that take one.
    pub client_metadata_url: Option<String>,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// The port in the redirect address, `http://127.0.0.1:PORT/callback`. The default is any free one.
    pub port: Option<u16>,
}

/// The job that a server works for.
#[derive(Debug, Clone)]
pub struct Host {
    /// Relative paths start here.
    pub job_dir: PathBuf,
    /// The job's `.goppi` folder, which must exist.
    pub state_dir: PathBuf,
    /// The job's variables.
    pub vars: Vars,
}

impl ServerConfig {
    /// Refuses contradictory, missing or unreadable keys, with the remedy.
    pub fn check(&self) -> Result<(), String> {
        match [&self.builtin, &self.command, &self.url].into_iter().flatten().count() {
            0 => return Err("it needs one of `builtin`, `command` and `url`".into()),
            1 => {}
            _ => return Err("it may have only one of `builtin`, `command` and `url`; remove the others".into()),
        }
        let strays = [
            ("args", !self.args.is_empty() && self.command.is_none(), "`command`"),
            ("cwd", self.cwd.is_some() && self.command.is_none(), "`command`"),
            ("env", !self.env.is_empty() && self.url.is_some(), "`command` or `builtin`"),
            ("headers", !self.headers.is_empty() && self.url.is_none(), "`url`"),
            ("oauth", self.oauth.is_some() && self.url.is_none(), "`url`"),
        ];
        if let Some((key, _, owner)) = strays.into_iter().find(|(_, stray, _)| *stray) {
            return Err(format!("`{key}` only goes with {owner}; remove it"));
        }
        if self.command.as_ref().is_some_and(|command| command.trim().is_empty()) {
            return Err("`command` is empty; name the program to run".into());
        }
        if self.concurrency == Some(0) {
            return Err("`concurrency` must be 1 or more".into());
        }
        if self.oauth.as_ref().is_some_and(|oauth| oauth.client_secret.is_some() && oauth.client_id.is_none()) {
            return Err("`oauth.client_secret` needs `oauth.client_id`".into());
        }
        self.bundled()?;
        self.address()?;
        self.header_map()?;
        self.call_interval()?;
        self.start_limit().map(drop)
    }

    pub(super) fn bundled(&self) -> Result<Option<goppi_servers::Builtin>, String> {
        self.builtin.as_deref().map(str::parse).transpose().map_err(|error: goppi_servers::Error| error.to_string())
    }

    pub(super) fn address(&self) -> Result<Option<Url>, String> {
        let parse = |text: &String| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or_else(|| "`url` must be an http or https address, such as \"http://127.0.0.1:8000/mcp\"".into())
        };
        self.url.as_ref().map(parse).transpose()
    }

    /// Whether the job brings its own credentials, in a header or in the address, and so uses no login.
    pub(super) fn has_authorization(&self) -> bool {
        self.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
            || self.address().ok().flatten().is_some_and(|url| url.password().is_some())
    }

    pub(super) fn header_map(&self) -> Result<HeaderMap, String> {
        let parse = |(name, value): (&String, &String)| {
            let header = HeaderName::try_from(name).map_err(|_| format!("{name:?} cannot be the name of a header"))?;
            let mut value = HeaderValue::try_from(value.trim())
                .map_err(|_| format!("the header {name:?} holds a line break or control character; remove it"))?;
            value.set_sensitive(true);
            Ok((header, value))
        };
        self.headers.iter().map(parse).collect()
    }

    /// The least time between the starts of two calls.
    pub(super) fn call_interval(&self) -> Result<Option<Duration>, String> {
        let parse = |text: &String| {
            parse_rate(text)
                .ok_or_else(|| format!("`rate` is {text:?}; write it like \"10/s\", \"100/m\" or \"5/10s\""))
        };
        self.rate.as_ref().map(parse).transpose()
    }

    pub(super) fn start_limit(&self) -> Result<Duration, String> {
        let Some(text) = &self.start_timeout else { return Ok(DEFAULT_START_TIMEOUT) };
        humantime::parse_duration(text)
            .ok()
            .filter(|limit| !limit.is_zero() && *limit <= MAX_START_TIMEOUT)
            .ok_or_else(|| format!("`start_timeout` is {text:?}; write it like \"90s\" or \"5m\", up to a day"))
    }
}

fn parse_rate(text: &str) -> Option<Duration> {
    let (count, period) = text.split_once('/')?;
    let period = period.trim();
    let period =
        humantime::parse_duration(period).or_else(|_| humantime::parse_duration(&format!("1{period}"))).ok()?;
    let interval = period.checked_div(count.trim().parse().ok()?)?;
    (!period.is_zero() && interval <= MAX_START_TIMEOUT).then_some(interval)
}

/// Leaves out arguments, values and all of an address but its origin, since any of them may hold a key.
impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ServerConfig")
            .field("builtin", &self.builtin)
            .field("command", &self.command)
            .field("env", &self.env.keys())
            .field("url", &self.address().ok().flatten().map(|url| url.origin().ascii_serialization()))
            .field("headers", &self.headers.keys())
            .finish_non_exhaustive()
    }
}
