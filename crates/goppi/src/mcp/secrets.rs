//! Keeps a server's credentials out of errors, logs and results.

use std::sync::RwLock;

use reqwest::Url;
use serde_json::Value;

use super::{Host, ServerConfig};

/// A shorter value is too likely to occur in ordinary text, which hiding would corrupt.
const MIN_SECRET_BYTES: usize = 8;
const SECRET_WORDS: [&str; 14] = [
    "auth",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "pass",
    "passphrase",
    "passwd",
    "pat",
    "sig",
    "signature",
    "dsn",
    "bearer",
];
const SECRET_ENDINGS: [&str; 4] = ["key", "password", "secret", "token"];
const MASK: &str = "[hidden]";

/// The values to hide, longest first so that one inside another leaves no remainder.
#[derive(Default)]
pub(super) struct Secrets(RwLock<Vec<String>>);

impl Secrets {
    /// Goes by names: hiding every value would also take `NODE_ENV=production` out of results.
    pub fn of(config: &ServerConfig, host: &Host) -> Self {
        let secrets = Self::default();
        let named = config.env.iter().chain(&config.headers);
        for (_, value) in named.clone().filter(|(name, _)| names_a_secret(name)) {
            secrets.add(value);
            // "Bearer TOKEN" is echoed without its scheme as often as with it.
            secrets.add(value.split_whitespace().last().unwrap_or_default());
        }
        config.oauth.iter().flat_map(|oauth| &oauth.client_secret).for_each(|secret| secrets.add(secret));
        let words: Vec<_> = config.args.iter().flat_map(|arg| arg.splitn(2, '=')).collect();
        for (flag, value) in words.iter().zip(words.iter().skip(1)) {
            if flag.starts_with('-') && names_a_secret(flag) && !value.starts_with('-') {
                secrets.add(value);
            }
        }
        let texts = named.map(|(_, value)| value).chain(&config.args).chain(&config.url);
        for url in texts.clone().filter_map(|text| Url::parse(text).ok()) {
            secrets.add(url.password().unwrap_or_default());
            let as_written = url.query().unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
            let pairs = url.query_pairs().chain(as_written.map(|(name, value)| (name.into(), value.into())));
            pairs.filter(|(name, _)| names_a_secret(name)).for_each(|(_, value)| secrets.add(&value));
        }
        for (_, value) in host.vars.iter().filter(|(name, _)| names_a_secret(name)) {
            if config.builtin.is_some() || texts.clone().any(|text| text.contains(value)) {
                secrets.add(value);
            }
        }
        secrets
    }

    pub fn add(&self, secret: &str) {
        let Ok(mut secrets) = self.0.write() else { return };
        if secret.len() >= MIN_SECRET_BYTES && !secrets.iter().any(|known| known == secret) {
            secrets.push(secret.to_owned());
            secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        }
    }

    pub fn hide(&self, text: &mut String) {
        for secret in self.0.read().iter().flat_map(|secrets| secrets.iter()) {
            if text.contains(secret) {
                *text = text.replace(secret, MASK);
            }
        }
    }

    pub fn hide_in_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.hide(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.hide_in_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.hide_in_json(field)),
            _ => {}
        }
    }
}

pub(crate) fn names_a_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_secret = |word: &str| SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|end| word.ends_with(end));
    // TOKEN_FILE and AUTH_URL say where a secret is, and are none themselves.
    let is_place = ["dir", "file", "path", "url", "sock"].iter().any(|end| name.ends_with(end));
    !is_place && name.split(|c: char| !c.is_ascii_alphabetic()).any(is_secret)
}
