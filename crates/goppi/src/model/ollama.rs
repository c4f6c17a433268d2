//! Notices when Ollama has cut a prompt to fit the model's context.
//!
//! Its Chat Completions API drops the oldest messages and says nothing. Only its own API can be told to refuse
//! instead, so a prompt that may have been cut is put to that API as well, for a reply of one token.

use std::sync::OnceLock;

use serde_json::{Value, json};

use super::{ModelError, fault::says_too_long, transport::Transport};

/// A request shorter than this fits any context that a model is run with.
const ALWAYS_FITS_BYTES: usize = 2048;

/// The size of the context that Ollama has loaded a model with.
#[derive(Default)]
pub(super) struct Window(OnceLock<u64>);

impl Window {
    pub fn tokens(&self) -> Option<u64> {
        self.0.get().copied()
    }

    /// Fails if `body`, of which Ollama says it read `counted` tokens, was cut. A server that cannot tell passes.
    pub async fn check(&self, transport: &Transport, model: &str, body: &[u8], counted: u64) -> Result<(), ModelError> {
        if body.len() < ALWAYS_FITS_BYTES {
            return Ok(());
        }
        let Some(window) = self.learn(transport, model).await else { return Ok(()) };
        // What is left of a cut prompt either fills much of the context or is far too little for its bytes.
        let bytes = body.len() as u64;
        let may_be_cut = bytes > window && (counted > window / 5 * 2 || counted < bytes / 5);
        if !may_be_cut || !is_refused(transport, body).await.unwrap_or(false) {
            return Ok(());
        }
        Err(ModelError::Overflow {
            message: format!(
                "the prompt does not fit the {window} tokens of context that Ollama gives {model}; \
                 start Ollama with a larger OLLAMA_CONTEXT_LENGTH, or raise the model's num_ctx"
            ),
        })
    }

    async fn learn(&self, transport: &Transport, model: &str) -> Option<u64> {
        if let Some(tokens) = self.tokens() {
            return Some(tokens);
        }
        let url = transport.endpoint.url.join("../../api/ps").ok()?;
        let response = transport.client().await.ok()?.get(url).send().await.ok()?;
        let running: Value = serde_json::from_str(&transport.text(response).await.ok()?).ok()?;
        let is_ours =
            |name: &str| [name, name.trim_end_matches(":latest")].iter().any(|n| n.eq_ignore_ascii_case(model));
        let ours = running["models"].as_array()?.iter().find(|entry| entry["name"].as_str().is_some_and(is_ours))?;
        let tokens = ours["context_length"].as_u64()?;
        Some(*self.0.get_or_init(|| tokens))
    }
}

async fn is_refused(transport: &Transport, body: &[u8]) -> Option<bool> {
    let mut request: Value = serde_json::from_slice(body).ok()?;
    let messages: Vec<_> = request["messages"].as_array()?.iter().map(native_message).collect();
    let probe = json!({
        "model": request["model"].take(), "messages": messages, "tools": request["tools"].take(),
        "stream": false, "truncate": false, "options": { "num_predict": 1 },
    });
    let url = transport.endpoint.url.join("../../api/chat").ok()?;
    let response = transport.client().await.ok()?.post(url).json(&probe).send().await.ok()?;
    let refused = !response.status().is_success();
    Some(refused && says_too_long(&transport.text(response).await.ok()?))
}

/// Ollama's own API takes content as one string, and arguments as an object.
fn native_message(message: &Value) -> Value {
    let call = |call: &Value| {
        let arguments: Option<Value> = call["function"]["arguments"].as_str().and_then(|text| text.parse().ok());
        json!({ "function": { "name": call["function"]["name"], "arguments": arguments } })
    };
    let calls: Vec<_> = message["tool_calls"].as_array().into_iter().flatten().map(call).collect();
    let content = message["content"].as_str().unwrap_or_default();
    json!({ "role": message["role"], "content": content, "thinking": message["reasoning"], "tool_calls": calls })
}
