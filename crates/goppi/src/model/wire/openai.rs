//! What OpenAI's two formats have in common.

use goppi_core::{Image, Usage};
use serde::Deserialize;
use serde_json::{Map, Value, json, value::RawValue};

use super::{Dialect, schema};

/// Arguments are meant to be JSON inside a string, but some servers send the object itself.
pub(super) fn arguments(raw: Option<&RawValue>) -> String {
    raw.map(|raw| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned())).unwrap_or_default()
}

pub(super) fn data_url(image: &Image) -> String {
    format!("data:{};base64,{}", image.media_type, image.base64)
}

/// An output schema as both of OpenAI's formats take it. They take only objects; other servers take anything.
pub(super) fn openai_schema(schema: Map<String, Value>, dialect: Dialect) -> Option<Value> {
    let (schema, strict) = if matches!(dialect, Dialect::Ollama | Dialect::Embedded) {
        (schema, false)
    } else if schema.get("type")? != "object" {
        return None;
    } else {
        let strict = schema::strict(&schema, &schema::Strictness { optional_properties: false, bounds: true });
        strict.map_or_else(|| (schema::parameters(&schema.into()), false), |strict| (strict, true))
    };
    Some(json!({ "name": "answer", "schema": schema, "strict": strict }))
}

/// Token counts in either of OpenAI's spellings.
#[derive(Deserialize)]
pub(super) struct OpenAiUsage {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    input_tokens_details: Option<CacheUsage>,
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    prompt_tokens_details: Option<CacheUsage>,
}

#[derive(Default, Deserialize)]
struct CacheUsage {
    cached_tokens: Option<u64>,
    cache_write_tokens: Option<u64>,
}

impl OpenAiUsage {
    pub fn counted(self) -> Option<Usage> {
        let cache = self.prompt_tokens_details.or(self.input_tokens_details).unwrap_or_default();
        Some(Usage {
            input: self.prompt_tokens.or(self.input_tokens)?,
            output: self.completion_tokens.or(self.output_tokens)?,
            cache_read: cache.cached_tokens.unwrap_or(0),
            cache_write: cache.cache_write_tokens.unwrap_or(0),
        })
    }
}
