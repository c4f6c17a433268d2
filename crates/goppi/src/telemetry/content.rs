//! Messages in the form that the GenAI conventions give them. They are exported only when that is asked for.

use goppi_core::{Message, Reply, Stop};
use serde_json::{Value, json};

use crate::view::loosely;

pub(super) fn finish_reason(reply: &Reply) -> &str {
    match &reply.stop {
        Stop::Finished if reply.calls.is_empty() => "stop",
        Stop::Finished => "tool_call",
        Stop::Paused => "pause",
        Stop::CutOff => "length",
        Stop::Refused => "content_filter",
        Stop::Other(reason) => reason,
    }
}

fn text_part(text: &str) -> Value {
    json!({"type": "text", "content": text})
}

fn parts(reply: &Reply) -> Vec<Value> {
    let calls = reply
        .calls
        .iter()
        .map(|call| json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": loosely(&call.args)}));
    (!reply.text.is_empty()).then(|| text_part(&reply.text)).into_iter().chain(calls).collect()
}

pub(super) fn instructions(skill: &str) -> String {
    json!([text_part(skill)]).to_string()
}

pub(super) fn input(messages: &[Message]) -> String {
    let message = |message: &Message| match message {
        Message::User(text) => json!({"role": "user", "parts": [text_part(text)]}),
        Message::Assistant(reply) => json!({"role": "assistant", "parts": parts(reply)}),
        Message::Results(results) => {
            let parts =
                results.iter().map(|it| json!({"type": "tool_call_response", "id": it.call_id, "response": it.text}));
            json!({"role": "tool", "parts": parts.collect::<Vec<_>>()})
        }
    };
    messages.iter().map(message).collect::<Value>().to_string()
}

pub(super) fn output(reply: &Reply) -> String {
    json!([{"role": "assistant", "parts": parts(reply), "finish_reason": finish_reason(reply)}]).to_string()
}
