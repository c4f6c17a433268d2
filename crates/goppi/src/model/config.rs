//! The job file's `[provider]` table.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ModelError;

/// The fields of a request that goppi alone fills in.
const RESERVED_FIELDS: [&str; 7] = ["model", "instructions", "system", "tools", "input", "messages", "stream"];

/// Where a model is served and how it is asked.
#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ProviderConfig {
    /// The provider's address, in place of `OPENAI_BASE_URL`, `ANTHROPIC_BASE_URL` or `OLLAMA_HOST`.
    pub base_url: Option<String>,
    /// The name of the variable that holds the key, in place of the vendor's own.
    pub api_key_env: Option<String>,
    /// Whether replies are streamed. By default, only those that are shown as they arrive or may be very long.
    pub stream: Option<bool>,
    /// The most calls to have under way at once. By default there is no limit, except 4 for Ollama.
    pub concurrency: Option<NonZeroUsize>,
    /// What tokens cost, in place of the built-in prices.
    pub prices: Option<Prices>,
    /// Headers to send with each request.
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    /// Fields to merge into each request's body, such as `temperature`.
    #[serde(default)]
    pub request: Map<String, Value>,
    /// Where the path in `local:./folder` starts. It is not read from the job file; empty means the current folder.
    #[serde(skip)]
    pub job_dir: PathBuf,
}

/// US dollars per million tokens.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Prices {
    /// Input tokens.
    pub input: f64,
    /// Output tokens, reasoning included.
    pub output: f64,
    /// Input tokens read from the provider's cache. The default is `input`.
    pub cached: Option<f64>,
    /// Input tokens written to the provider's cache. The default is `input`.
    pub cache_write: Option<f64>,
}

impl ProviderConfig {
    pub(super) fn check(&self) -> Result<(), ModelError> {
        if let Some(field) = RESERVED_FIELDS.iter().find(|field| self.request.contains_key(**field)) {
            let message = format!("[provider] request cannot set `{field}`, which goppi fills in");
            return Err(ModelError::operator(message, format!("Remove `{field}` from `request`.")));
        }
        let prices = self.prices.iter().flat_map(|p| [Some(p.input), Some(p.output), p.cached, p.cache_write]);
        match prices.flatten().find(|price| !price.is_finite() || *price < 0.0) {
            Some(price) => Err(ModelError::operator(
                format!("[provider] prices holds {price}, which is not a price"),
                "Give US dollars per million tokens, 0 or more.",
            )),
            None => Ok(()),
        }
    }
}

/// Leaves out the address and the headers' values, which may hold keys.
impl std::fmt::Debug for ProviderConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ProviderConfig")
            .field("stream", &self.stream)
            .field("concurrency", &self.concurrency)
            .field("prices", &self.prices)
            .field("headers", &self.headers.keys())
            .field("request", &self.request.keys())
            .finish_non_exhaustive()
    }
}
