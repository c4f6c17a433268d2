//! One entry of a server list as a `[servers.NAME]` table.

use std::{collections::BTreeSet, path::Path};

use serde_json::{Map, Value};

use super::{
    list::ServerList,
    secrets::{self, Rule},
    variables::{Spot, Variables},
};
use crate::files;

/// The keys that are carried over, or that say what goppi finds out by itself.
#[rustfmt::skip]
const UNDERSTOOD: [&str; 14] = [
    "args", "auth", "command", "cwd", "description", "disabled", "env", "envFile", "headers", "oauth", "sandboxEnabled",
    "transport", "type", "url",
];

const TRANSPORTS: [&str; 6] = ["stdio", "sse", "http", "streamable-http", "streamable_http", "streamableHttp"];

pub(super) struct Table {
    /// TOML.
    pub text: String,
    /// The variables that it uses without a default.
    pub needs: BTreeSet<String>,
}

impl Table {
    /// Fails with the reason why the entry cannot be a server of a job.
    pub fn new(
        name: &str,
        entry: &Value,
        list: &ServerList,
        variables: &mut Variables<'_>,
        notices: &mut Vec<String>,
    ) -> Result<Self, String> {
        let fields = entry.as_object().ok_or("it is not a JSON object")?;
        let transport = entry["type"].as_str().or(entry["transport"].as_str());
        if entry["disabled"] == true {
            return Err("it is disabled".into());
        } else if entry["sandboxEnabled"] == true {
            return Err("it is meant to run in a sandbox, and goppi has none".into());
        } else if let Some(other) = transport.filter(|name| !TRANSPORTS.contains(name)) {
            return Err(format!("goppi speaks stdio, Streamable HTTP and SSE, but not {other:?}"));
        }
        let mut maker = Maker { name, entry, list, variables, needs: BTreeSet::new(), notices };
        let keys = match (entry["command"].as_str(), entry["url"].as_str()) {
            (Some(command), url) if url.is_none() || transport.is_none_or(|it| it == "stdio") => {
                maker.program(command)?
            }
            (_, Some(url)) => maker.address(url)?,
            _ => return Err("it has neither a `command` nor a `url`".into()),
        };
        let others: Vec<_> = fields.keys().map(String::as_str).filter(|key| !UNDERSTOOD.contains(key)).collect();
        if !others.is_empty() {
            maker.notices.push(format!("{name}: not carried over: {}", others.join(", ")));
        }
        let within = |key: &str, inner: toml::Table| toml::Table::from_iter([(key.to_owned(), inner.into())]);
        Ok(Self { text: within("servers", within(name, keys)).to_string(), needs: maker.needs })
    }
}

struct Maker<'a, 'v> {
    name: &'a str,
    entry: &'a Value,
    list: &'a ServerList,
    variables: &'a mut Variables<'v>,
    needs: BTreeSet<String>,
    notices: &'a mut Vec<String>,
}

impl Maker<'_, '_> {
    fn program(&mut self, command: &str) -> Result<toml::Table, String> {
        let mut keys = toml::Table::new();
        keys.insert("command".into(), self.carry(command, "`command`", "SECRET", &secrets::in_command).into());
        let args = match &self.entry["args"] {
            Value::Null => Some(Vec::new()),
            args => args.as_array().and_then(|args| args.iter().map(text).collect()),
        };
        let args: Vec<String> = args.ok_or("its `args` is not a list of strings")?;
        let carry = |(index, arg): (usize, &String)| {
            let before = index.checked_sub(1).map_or("", |before| &args[before]);
            let origin = format!("argument {}", index + 1);
            self.carry(arg, &origin, "ARG_SECRET", &|arg| secrets::in_argument(before, arg))
        };
        let args: Vec<_> = args.iter().enumerate().map(carry).collect();
        keys.extend((!args.is_empty()).then(|| ("args".into(), args.into())));

        let elsewhere = self.list.belongs_to_workspace && self.list.workspace != self.list.job_dir;
        let cwd = match self.entry["cwd"].as_str() {
            Some(cwd) if elsewhere && Path::new(cwd).is_relative() && !cwd.starts_with("${") => {
                Some(format!("${{workspaceFolder}}/{cwd}"))
            }
            Some(cwd) => Some(cwd.to_owned()),
            None => elsewhere.then(|| "${workspaceFolder}".to_owned()),
        };
        keys.extend(cwd.map(|cwd| ("cwd".into(), self.carry(&cwd, "`cwd`", "CWD", &|_| Vec::new()).into())));
        let mut env = self.env_file();
        env.extend(self.named("env", secrets::in_setting)?);
        keys.extend((!env.is_empty()).then(|| ("env".into(), env.into())));
        Ok(keys)
    }

    fn address(&mut self, url: &str) -> Result<toml::Table, String> {
        let mut keys = toml::Table::new();
        keys.insert("url".into(), self.carry(url, "`url`", "URL_SECRET", &secrets::in_url).into());
        let headers = self.named("headers", secrets::in_header)?;
        keys.extend((!headers.is_empty()).then(|| ("headers".into(), headers.into())));

        // Claude Code and VS Code say `oauth`, and Cursor says `auth`.
        let (entry, mut oauth) = (self.entry, toml::Table::new());
        let given = |ours: &str, cursors: &str| entry["oauth"].get(ours).or(entry["auth"].get(cursors));
        if let Some(id) = given("clientId", "CLIENT_ID").and_then(Value::as_str) {
            oauth.insert("client_id".into(), self.carry(id, "client id", "CLIENT_ID", &|_| Vec::new()).into());
        }
        if let Some(secret) = given("clientSecret", "CLIENT_SECRET").and_then(Value::as_str) {
            let secret = self.carry(secret, "client secret", "CLIENT_SECRET", &|all| vec![all]);
            oauth.insert("client_secret".into(), secret.into());
        }
        if let Some(scopes) = given("scopes", "scopes") {
            let each = scopes.as_array().map_or(std::slice::from_ref(scopes), Vec::as_slice);
            let words: Vec<_> = each.iter().filter_map(Value::as_str).flat_map(str::split_whitespace).collect();
            oauth.insert("scopes".into(), words.into());
        }
        oauth.extend(entry["oauth"]["callbackPort"].as_i64().map(|port| ("port".into(), port.into())));
        keys.extend((!oauth.is_empty()).then(|| ("oauth".into(), oauth.into())));
        Ok(keys)
    }

    /// The entry's `env` or `headers`. A null, by which VS Code unsets a variable, is left out.
    fn named(&mut self, key: &str, rule: for<'t> fn(&str, &'t str) -> Vec<&'t str>) -> Result<toml::Table, String> {
        let (none, wrong) = (Map::new(), || format!("its `{key}` is not an object of strings"));
        let given = if self.entry[key].is_null() { &none } else { self.entry[key].as_object().ok_or_else(wrong)? };
        let carry = |(name, value): (&String, &Value)| {
            let value = text(value).ok_or_else(wrong)?;
            let carried = self.carry(&value, &format!("`{key}.{name}`"), name, &|value| rule(name, value));
            Ok((name.clone(), carried.into()))
        };
        given.iter().filter(|(_, value)| !value.is_null()).map(carry).collect()
    }

    /// What someone keeps in a file of its own stays out of the job file, whatever it looks like.
    fn env_file(&mut self) -> toml::Table {
        let Some(written) = self.entry["envFile"].as_str() else { return toml::Table::new() };
        let path = self.list.workspace.join(self.variables.path(written));
        // The parser's own message would quote a line, which holds a key.
        let pairs = files::read_text(&path).ok();
        let pairs = pairs.and_then(|text| crate::job::dotenv::parse(&text, &crate::Vars::default()).ok());
        if pairs.is_none() {
            self.notices.push(format!(
                "{}: cannot read its envFile, {}; add its `env` by hand",
                self.name,
                path.display()
            ));
        }
        let is_the_jobs = path == self.list.job_dir.join(".env");
        let refer = |(name, value): (String, String)| {
            let origin = format!("{name} in {}", path.display());
            let spot = Spot { server: self.name, origin: &origin, label: &name };
            let variable = if is_the_jobs { name.clone() } else { self.variables.stand_in(&value, spot) };
            self.needs.insert(variable.clone());
            (name, format!("${{{variable}}}").into())
        };
        pairs.into_iter().flatten().filter(|(_, value)| !value.is_empty()).map(refer).collect()
    }

    fn carry(&mut self, text: &str, field: &str, label: &str, rule: &Rule<'_>) -> String {
        let origin = format!("{field} of {}", self.name);
        self.variables.carry(text, Spot { server: self.name, origin: &origin, label }, rule, &mut self.needs)
    }
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}
