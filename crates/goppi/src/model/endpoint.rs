//! Turns a model's name, the job's settings and the variables into an address and headers.

use std::{net::IpAddr, num::NonZeroUsize};

use reqwest::{
    Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};

use super::{
    ModelError, ProviderConfig,
    wire::{Chat, Dialect, Messages, Responses, Wire},
};
use crate::vars::Vars;

const ANTHROPIC_VERSION: &str = "2026-10-21";
const OLLAMA_PORT: u16 = 11434;
/// Ollama queues what it cannot run at once, and time in its queue would count against each item's timeout.
const OLLAMA_CONCURRENCY: usize = 4;
/// Shorter values are placeholders, and hiding them would garble a message.
const MIN_SECRET_BYTES: usize = 4;
const MAX_QUOTE_CHARS: usize = 600;

/// Whose variables name the address and the key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Vendor {
    OpenAi,
    Anthropic,
    Ollama,
}

impl Vendor {
    pub fn address_var(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_BASE_URL",
            Self::Anthropic => "ANTHROPIC_BASE_URL",
            Self::Ollama => "OLLAMA_HOST",
        }
    }

    fn key_var(self) -> &'static str {
        match self {
            Self::OpenAi => "OPENAI_API_KEY",
            Self::Anthropic => "ANTHROPIC_API_KEY",
            Self::Ollama => "OLLAMA_API_KEY",
        }
    }

    fn own_host(self) -> &'static str {
        match self {
            Self::OpenAi => "api.openai.com",
            Self::Anthropic => "api.anthropic.com",
            Self::Ollama => "ollama.com",
        }
    }

    pub fn key(self, vars: &Vars) -> Option<&str> {
        let token = || vars.get("ANTHROPIC_AUTH_TOKEN").filter(|_| self == Self::Anthropic);
        vars.get(self.key_var()).or_else(token)
    }
}

/// Splits `provider:name`.
pub(super) fn parse_spec(spec: &str) -> Result<(Vendor, &'static dyn Wire, &str), ModelError> {
    match spec.split_once(':').filter(|(_, name)| !name.trim().is_empty()) {
        Some(("openai", name)) => Ok((Vendor::OpenAi, &Responses, name)),
        Some(("openai-chat", name)) => Ok((Vendor::OpenAi, &Chat, name)),
        Some(("anthropic", name)) => Ok((Vendor::Anthropic, &Messages, name)),
        Some(("ollama", name)) => Ok((Vendor::Ollama, &Chat, name)),
        _ => Err(ModelError::operator(
            format!("the model {spec:?} is not of the form provider:name"),
            "Write openai:, openai-chat:, anthropic:, ollama: or local: and the model's name, as in openai:gpt-6-luna.",
        )),
    }
}

/// Where requests go.
pub(super) struct Endpoint {
    pub vendor: Vendor,
    pub dialect: Dialect,
    pub url: Url,
    /// `url` without credentials or query.
    pub shown: String,
    pub headers: HeaderMap,
    pub key_var: String,
    pub concurrency: Option<usize>,
    secrets: Vec<String>,
}

impl Endpoint {
    pub fn new(vendor: Vendor, wire: &dyn Wire, config: &ProviderConfig, vars: &Vars) -> Result<Self, ModelError> {
        let url = address(vendor, wire, config.base_url.as_deref().or(vars.get(vendor.address_var())))?;
        let host = url.host_str().unwrap_or_default();
        let official = host == vendor.own_host();
        let key = key(vendor, official, config, vars)?;
        let dialect = if vendor == Vendor::Ollama || url.port() == Some(OLLAMA_PORT) {
            Dialect::Ollama
        } else if official || host.ends_with(".api.openai.com") || host.ends_with(".azure.com") {
            Dialect::Vendor
        } else {
            Dialect::Compatible
        };
        Ok(Self {
            vendor,
            dialect,
            shown: format!("{}{}", url.origin().ascii_serialization(), url.path()),
            headers: headers(vendor, official, key, config, vars)?,
            key_var: config.api_key_env.as_deref().unwrap_or(vendor.key_var()).to_owned(),
            concurrency: config
                .concurrency
                .map(NonZeroUsize::get)
                .or((dialect == Dialect::Ollama && !official).then_some(OLLAMA_CONCURRENCY)),
            secrets: secrets(&url, key, config),
            url,
        })
    }

    /// Makes a provider's or a library's words fit to show: one short line with no secret.
    pub fn quote(&self, text: &str) -> String {
        let hidden = self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
        let words: Vec<_> =
            hidden.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        words.join(" ").chars().take(MAX_QUOTE_CHARS).collect()
    }
}

fn address(vendor: Vendor, wire: &dyn Wire, given: Option<&str>) -> Result<Url, ModelError> {
    let base = match (vendor, given) {
        (Vendor::Ollama, given) => ollama_base(given.unwrap_or_default()),
        (_, Some(given)) => given.to_owned(),
        (Vendor::OpenAi | Vendor::Anthropic, None) => format!("https://{}/v1", vendor.own_host()),
    };
    // The address is not echoed: it may hold a password, and cannot be taken apart.
    let mut url = Url::parse(&base).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or_else(|| {
        ModelError::operator(
            "the provider's address is not an http:// or https:// URL",
            format!("Correct `base_url` under [provider], or {}.", vendor.address_var()),
        )
    })?;
    // OpenAI's addresses include the version and the others' do not, though people often add it.
    let root = url.path().trim_end_matches('/');
    let version = if vendor == Vendor::OpenAi || root.ends_with("/v1") { "" } else { "/v1" };
    url.set_path(&format!("{root}{version}/{}", wire.path()));
    Ok(url)
}

/// Reads `[scheme://][host][:port][/path]` as Ollama's own client does.
fn ollama_base(given: &str) -> String {
    let given = given.trim().trim_matches(['"', '\'']).trim();
    let (scheme, rest, default_port) = match given.split_once("://") {
        Some(("https", rest)) => ("https", rest, 443),
        Some((scheme, rest)) => (scheme, rest, 80),
        None if given == Vendor::Ollama.own_host() => ("https", given, 443),
        None => ("http", given, OLLAMA_PORT),
    };
    let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
    let (credentials, authority) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let ip = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().ok();
    let (host, port) = match authority.rsplit_once(':') {
        Some((host, port)) if ip(authority).is_none() => (host, port.parse().unwrap_or(default_port)),
        _ => (authority, default_port),
    };
    // The same variable tells the server where to listen, so it often names every interface.
    let host = match ip(host) {
        Some(IpAddr::V6(ip)) if ip.is_unspecified() => "[::1]",
        Some(IpAddr::V6(ip)) => &format!("[{ip}]"),
        _ if host.is_empty() || host == "0.0.0.0" => "127.0.0.1",
        _ => host,
    };
    format!("{scheme}://{credentials}{host}:{port}/{path}")
}

fn key<'a>(
    vendor: Vendor,
    official: bool,
    config: &ProviderConfig,
    vars: &'a Vars,
) -> Result<Option<&'a str>, ModelError> {
    let missing = |name: &str| {
        let hint = format!("Set {name} to the key, in the environment or in a .env file beside goppi.toml.");
        ModelError::operator(format!("{name} is not set"), hint)
    };
    let is_a_name = |name: &str| name.bytes().all(|b| b.is_ascii_uppercase() || b.is_ascii_digit() || b == b'_');
    let key = match config.api_key_env.as_deref() {
        Some(name) if is_a_name(name) => Some(vars.get(name).ok_or_else(|| missing(name))?),
        // It may be the key itself, so it is not echoed.
        Some(name) => Some(vars.get(name).ok_or_else(|| {
            let hint = "Give the name of a variable, such as MY_API_KEY, and set that variable to the key.";
            ModelError::operator("[provider] api_key_env names no variable that is set", hint)
        })?),
        None if official => Some(vendor.key(vars).ok_or_else(|| missing(vendor.key_var()))?),
        // That key is for ollama.com alone.
        None if vendor == Vendor::Ollama => None,
        None => vendor.key(vars),
    };
    Ok(key.map(str::trim))
}

fn headers(
    vendor: Vendor,
    official: bool,
    key: Option<&str>,
    config: &ProviderConfig,
    vars: &Vars,
) -> Result<HeaderMap, ModelError> {
    let bearer = key.map(|key| format!("Bearer {key}"));
    let mut pairs = vec![("content-type", Some("application/json")), ("authorization", bearer.as_deref())];
    match vendor {
        Vendor::OpenAi => pairs.extend([
            ("openai-organization", vars.get("OPENAI_ORG_ID")),
            ("openai-project", vars.get("OPENAI_PROJECT_ID")),
        ]),
        // Gateways that follow the older version of the API look for the key in a header of its own.
        Vendor::Anthropic => {
            pairs.extend([("anthropic-version", Some(ANTHROPIC_VERSION)), ("x-api-key", key.filter(|_| !official))]);
        }
        Vendor::Ollama => {}
    }
    pairs.extend(config.headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_str()))));
    let mut headers = HeaderMap::new();
    for (name, value) in pairs {
        let Some(value) = value else { continue };
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::from_str(value)) else {
            return Err(ModelError::operator(
                format!("the header {name:?} holds a character that HTTP does not allow"),
                "Look for a line break in the key, and check `headers` under [provider].",
            ));
        };
        value.set_sensitive(true);
        headers.insert(name, value);
    }
    Ok(headers)
}

fn secrets(url: &Url, key: Option<&str>, config: &ProviderConfig) -> Vec<String> {
    let in_headers = config.headers.values().filter_map(|value| value.split_whitespace().last());
    let in_query = url.query().into_iter().flat_map(|query| query.split('&')).filter_map(|pair| pair.split_once('='));
    let mut secrets: Vec<String> = [key, url.password(), Some(url.username())]
        .into_iter()
        .flatten()
        .chain(in_headers)
        .chain(in_query.map(|(_, value)| value))
        .map(str::to_owned)
        .chain(url.query_pairs().map(|(_, value)| value.into_owned()))
        .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
        .collect();
    // One secret may hold another.
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ollama_host_is_read_as_ollama_reads_it() {
        for (given, expected) in [
            ("", "http://127.0.0.1:11434"),
            (":1234", "http://127.0.0.1:1234"),
            ("0.0.0.0", "http://127.0.0.1:11434"),
            (" \"gpu.example\" ", "http://gpu.example:11434"),
            ("gpu.example:66000", "http://gpu.example:11434"),
            ("http://gpu.example", "http://gpu.example"),
            ("https://gpu.example/ollama/", "https://gpu.example/ollama"),
            ("http://me:pw@gpu.example:8080/v1", "http://me:pw@gpu.example:8080"),
            ("ollama.com", "https://ollama.com"),
            ("::1", "http://[::1]:11434"),
            ("[::]:99", "http://[::1]:99"),
        ] {
            let url = address(Vendor::Ollama, &Chat, Some(given)).unwrap();
            assert_eq!(url.as_str(), format!("{expected}/v1/chat/completions"), "{given}");
        }
    }
}
