//! Reads a provider's error and decides who can act on it.

use std::time::Duration;

use reqwest::{StatusCode, header::HeaderMap};
use serde_json::Value;

use super::{
    ModelError,
    endpoint::{Endpoint, Vendor},
};

pub(super) const EVERY_ITEM_HINT: &str =
    "Every item would be refused. Change the model, or the tool or setting that the message names.";

// What providers and compatible servers say, in lower case. Few of them give these cases a status of their own.
const NO_CREDIT: &[&str] = &[
    "insufficient_quota",
    "credit_balance",
    "credit balance",
    "billing_not_active",
    "billing_error",
    "billing_hard_limit",
    "spend_limit",
    "api usage limits",
];
const TOO_LONG: &[&str] = &[
    "context_length",
    "context length",
    "context window",
    "context limit",
    "context size",
    "prompt is too long",
    "input is too long",
    "maximum prompt length",
    "exceeds the maximum number of tokens",
];
const NEVER_FITS_THE_LIMIT: &[&str] = &["request too large"];
const POLICY: &[&str] = &["content_policy", "content_filter", "invalid_prompt", "moderation", "flagged"];
const BAD_KEY: &[&str] = &["invalid_api_key", "authentication_error", "api key not valid", "incorrect api key"];
const NO_SUCH_MODEL: &[&str] = &["model_not_found", "invalid model", "not a valid model", "unknown model"];
const BAD_SETTING: &[&str] = &[
    "unsupported_parameter",
    "unsupported parameter",
    "unknown parameter",
    "unrecognized request argument",
    "unknown name",
    "extra inputs are not permitted",
    "invalid schema",
    "invalid_function_parameters",
    "invalid_json_schema",
    "does not support",
    "enable-auto-tool-choice",
    "deprecated for this model",
];
const MESSAGES_FIELDS: &[&str] =
    &["messages", "model", "system", "tools", "tool_choice", "max_tokens", "output_config", "thinking", "temperature"];
const PICTURES: &[&str] = &["image", "vision", "multimodal"];
const CACHE_CONTROLS: &[&str] = &["prompt_cache_key", "cache_control"];

/// Why one try gave no reply.
#[derive(Debug)]
pub(super) enum Fault {
    /// Too many calls or tokens for now.
    Throttled { message: String, retry_after: Option<Duration> },
    /// The server failed, for this request or for all.
    Failed { message: String, retry_after: Option<Duration> },
    /// No connection could be made, so nothing was sent.
    Unreachable { message: String },
    /// This process has no file descriptor left for a connection.
    NoSockets,
    /// The request may pass without `part`. If it has none, `otherwise` stands.
    Unwanted { part: Part, otherwise: ModelError },
    /// It was refused for a reason that could be this request's own, or every request's.
    Unexplained { message: String },
    /// Sending it again now would not help.
    Final(ModelError),
}

/// Something that a request can do without.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Pictures,
    CacheControls,
}

/// A provider's error, whichever way it was spelt.
pub(super) struct Complaint {
    /// `None` for an error that followed a success status and names no status itself.
    status: Option<StatusCode>,
    retry_after: Option<Duration>,
    message: String,
    /// The field of the request that it blames.
    field: Option<String>,
    /// The whole error in lower case, codes included.
    words: String,
    is_page: bool,
}

impl Complaint {
    pub fn from_response(status: StatusCode, headers: &HeaderMap, body: &str) -> Self {
        let parsed: Option<Value> = serde_json::from_str(body).ok();
        // Gemini wraps its errors in an array.
        let outer = parsed.as_ref().map(|parsed| parsed.get(0).unwrap_or(parsed));
        let is_page = body.trim_start().starts_with('<');
        let error = match outer {
            Some(outer) => outer.get("error").unwrap_or(outer),
            None => &Value::from(if is_page { "a web page" } else { body }),
        };
        Self {
            status: Some(status),
            retry_after: crate::http::retry_after(headers),
            is_page,
            ..Self::from_error(error)
        }
    }

    pub fn from_error(error: &Value) -> Self {
        let message = error.as_str().or(error["message"].as_str()).map_or_else(|| error.to_string(), str::to_owned);
        // Anthropic starts its message with the field's path, as in `tools.0.input_schema: …`.
        let is_path = |path: &&str| path.split('.').next().is_some_and(|field| MESSAGES_FIELDS.contains(&field));
        let field = error["param"].as_str().or(message.split_once(": ").map(|(path, _)| path).filter(is_path));
        Self {
            status: error["code"].as_u64().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok()),
            retry_after: None,
            field: field.filter(|field| !field.is_empty()).map(str::to_owned),
            words: error.to_string().to_lowercase(),
            message,
            is_page: false,
        }
    }

    fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    /// Whether it blames a part of the request that all items share.
    fn blames_a_setting(&self) -> bool {
        match &self.field {
            Some(field) => !["input", "messages", "prompt"].iter().any(|own| field.starts_with(own)),
            None => self.says(BAD_SETTING),
        }
    }

    pub fn judge(&self, endpoint: &Endpoint, model: &str) -> Fault {
        let how = self.status.map_or("with an error".to_owned(), |status| status.as_u16().to_string());
        let message = format!("{} answered {how}: {}", endpoint.shown, endpoint.quote(&self.message));
        let retry_after = self.retry_after;
        let error = match self.status.map(|status| status.as_u16()) {
            status if status == Some(402) || self.says(NO_CREDIT) => {
                ModelError::operator(message, "Add credit or raise the spending limit, then run again.")
            }
            Some(413 | 429) | None if self.says(NEVER_FITS_THE_LIMIT) => ModelError::Rejected { message },
            Some(429) => return Fault::Throttled { message, retry_after },
            None if self.says(&["rate_limit"]) => return Fault::Throttled { message, retry_after },
            // Ollama's queue is full.
            Some(503) if self.says(&["maximum pending requests"]) => return Fault::Throttled { message, retry_after },
            status if status == Some(413) || self.says(TOO_LONG) => ModelError::Overflow { message },
            Some(500) if self.says(&["image input"]) => ModelError::transient(message),
            Some(500) if self.says(&["requires more system memory"]) => {
                ModelError::operator(message, "Free some memory, or choose a smaller model.")
            }
            Some(400..500) | None if self.says(POLICY) => return Fault::Final(ModelError::Rejected { message }),
            Some(408 | 409 | 500..) | None => return Fault::Failed { message, retry_after },
            Some(status) => match self.hint(status, endpoint, model) {
                Some(hint) => ModelError::Operator { message, hint },
                None if self.field.is_none() && !self.says(CACHE_CONTROLS) && !self.says(PICTURES) => {
                    return Fault::Unexplained { message };
                }
                None => ModelError::Rejected { message },
            },
        };
        match [(CACHE_CONTROLS, Part::CacheControls), (PICTURES, Part::Pictures)].iter().find(|(by, _)| self.says(by)) {
            Some(&(_, part)) => Fault::Unwanted { part, otherwise: error },
            None => Fault::Final(error),
        }
    }

    /// What the operator must do, if every item would get this answer.
    fn hint(&self, status: u16, endpoint: &Endpoint, model: &str) -> Option<String> {
        let Endpoint { vendor, key_var, .. } = endpoint;
        let hint = if status == 407 {
            "Check the credentials in the proxy's address.".to_owned()
        } else if status == 401 || self.says(BAD_KEY) {
            format!("Check the key in {key_var}.")
        } else if status == 403 && !self.is_page {
            format!("Check that the key in {key_var} may use {model}.")
        } else if self.says(NO_SUCH_MODEL) || (status == 404 && self.says(&["model"])) {
            match vendor {
                Vendor::Ollama => format!("Run `ollama pull {model}`, or check the model's name."),
                _ => "Check the model's name, and that this account may use it.".to_owned(),
            }
        } else if self.is_page || matches!(status, ..400 | 404 | 405 | 410) {
            address_hint(*vendor)
        } else if self.blames_a_setting() {
            EVERY_ITEM_HINT.to_owned()
        } else {
            return None;
        };
        Some(hint)
    }
}

pub(super) fn says_too_long(body: &str) -> bool {
    Complaint::from_error(&body.into()).says(TOO_LONG)
}

pub(super) fn address_hint(vendor: Vendor) -> String {
    let more = match vendor {
        Vendor::OpenAi => " It usually ends in /v1. For a server without the Responses API, use openai-chat:.",
        Vendor::Anthropic => "",
        Vendor::Ollama => " Start Ollama with `ollama serve` if it is not running.",
    };
    format!("Check the address in {} or in `base_url` under [provider].{more}", vendor.address_var())
}
