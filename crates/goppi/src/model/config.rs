//! The job file's `[provider]` table.

use std::{collections::BTreeMap, num::NonZeroUsize, path::PathBuf};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::ModelError;

/// The fields of a request that goppi alone fills in.
const RESERVED_FIELDS: [&str; 7] = ["model", "instructions", "system", "tools", "input", "messages", "stream"];

/// The names that the limit on a reply goes by. Where a request has several, the first counts.
pub(super) const LIMIT_FIELDS: [&str; 3] = ["max_completion_tokens", "max_output_tokens", "max_tokens"];

/// Fields of a request that raise the price of a token, each with the values that do not.
const DEARER_FIELDS: [(&str, &[&str]); 5] = [
    ("service_tier", &["auto", "default", "flex", "standard_only"]),
    ("speed", &["standard"]),
    ("inference_geo", &["global"]),
    ("cache_control", &[]),
    ("prompt_cache_options", &[]),
];

/// Fields of a request that bring in tokens, models or services beyond what goppi sends and limits.
const UNBOUNDED_FIELDS: [&str; 14] = [
    "n",
    "best_of",
    "prediction",
    "prompt",
    "previous_response_id",
    "conversation",
    "context_management",
    "compaction",
    "container",
    "mcp_servers",
    "web_search_options",
    "plugins",
    "models",
    "fallbacks",
];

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
    /// Whether the server loads deferred tools itself. By default, only OpenAI's and Anthropic's own are taken to.
    pub defer_loading: Option<bool>,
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
    /// Fails if `request` lets a call cost more than its tokens at the known prices.
    pub(super) fn check_bounded(&self) -> Result<(), ModelError> {
        let refuse = |field: &str, effect: &str, hint: &str| {
            let message = format!("`{field}` in [provider] request {effect}, so budget_usd cannot be kept");
            Err(ModelError::operator(message, hint))
        };
        if let Some(field) = UNBOUNDED_FIELDS.iter().find(|field| self.request.contains_key(**field)) {
            return refuse(field, "adds a cost that has no known bound", "Remove it, or run without budget_usd.");
        }
        let is_no_limit = |field: &&&str| self.request.get(**field).is_some_and(|limit| !limit.is_u64());
        if let Some(field) = LIMIT_FIELDS.iter().find(is_no_limit) {
            return refuse(field, "lifts the limit on a reply", "Give it a number of tokens, or remove it.");
        }
        let is_dearer = |(field, usual): &&(&str, &[&str])| {
            self.request.get(*field).is_some_and(|value| !usual.iter().any(|usual| value == usual))
        };
        match DEARER_FIELDS.iter().find(is_dearer).filter(|_| self.prices.is_none()) {
            Some((field, _)) => refuse(
                field,
                "changes the price of tokens",
                "Give the prices that then apply as `prices` under [provider].",
            ),
            None => Ok(()),
        }
    }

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
            .field("defer_loading", &self.defer_loading)
            .field("prices", &self.prices)
            .field("headers", &self.headers.keys())
            .field("request", &self.request.keys())
            .finish_non_exhaustive()
    }
}
