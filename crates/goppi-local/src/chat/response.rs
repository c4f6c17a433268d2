//! Turns what the model wrote into a Chat Completions response.

use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::figures::Figures;
use super::request::{Message, Request};
use super::{CALLS_CLOSE, CALLS_OPEN};
use crate::Error;

pub(crate) enum Reply {
    Calls(Vec<Call>),
    Answer(String),
    /// The limit came first. Holds the start of the answer; half a call is of no use to anyone.
    CutOff(String),
}

#[derive(Deserialize)]
pub(crate) struct Call {
    pub(crate) name: String,
    arguments: Box<RawValue>,
}

impl Call {
    pub(crate) fn was_made_in(&self, request: &Request) -> bool {
        let parse = |arguments| serde_json::from_str::<Value>(arguments).ok();
        let mut past = request.messages.iter().flat_map(Message::calls);
        past.any(|past| past.name == self.name && parse(&past.arguments) == parse(self.arguments.get()))
    }

    pub(crate) fn invents_a_figure(&self, known: &Figures) -> bool {
        serde_json::from_str(self.arguments.get()).is_ok_and(|arguments| known.invented_in(&arguments))
    }
}

/// Tokens of every phase that ran for one request.
#[derive(Default)]
pub(crate) struct Usage {
    pub(crate) prompt: usize,
    pub(crate) cached: usize,
    pub(crate) completion: usize,
}

/// Reads a finished list of calls, without repeats.
pub(crate) fn parse_calls(text: &str) -> Result<Vec<Call>, Error> {
    let list = text.trim_start_matches(CALLS_OPEN).trim_end_matches(CALLS_CLOSE);
    let written: Vec<Call> =
        serde_json::from_str(list).map_err(|e| Error::Inference(format!("unreadable calls: {e}")))?;
    let mut calls: Vec<Call> = Vec::new();
    for call in written {
        if !calls.iter().any(|other| other.name == call.name && other.arguments.get() == call.arguments.get()) {
            calls.push(call);
        }
    }
    Ok(calls)
}

pub(crate) fn body(model: &str, reply: Reply, usage: &Usage) -> String {
    let (message, finish_reason) = match reply {
        Reply::Answer(text) => (json!({"role": "assistant", "content": text}), "stop"),
        Reply::CutOff(text) => (json!({"role": "assistant", "content": text}), "length"),
        Reply::Calls(calls) => {
            let calls = Value::from_iter(calls.iter().map(|call| {
                let function = json!({"name": call.name, "arguments": call.arguments.get()});
                json!({"id": unique("call_"), "type": "function", "function": function})
            }));
            (json!({"role": "assistant", "content": null, "tool_calls": calls}), "tool_calls")
        }
    };
    json!({
        "id": unique("chatcmpl-"),
        "object": "chat.completion",
        "created": SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs(),
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {
            "prompt_tokens": usage.prompt,
            "completion_tokens": usage.completion,
            "total_tokens": usage.prompt + usage.completion,
            "prompt_tokens_details": {"cached_tokens": usage.cached},
        },
    })
    .to_string()
}

/// Random rather than counted, since a conversation outlives the process.
fn unique(prefix: &str) -> String {
    format!("{prefix}{:016x}", fastrand::u64(..))
}
