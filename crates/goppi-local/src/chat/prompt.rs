//! The prompts of the two phases. Whatever is the same for every item comes first, so that it is read once.

use serde_json::{Value, json};

use super::request::{Message, Offer, Request, Role};
use super::{CALLS_CLOSE, CALLS_OPEN};
use crate::vocabulary::Turn;

const CALLING: &str = "You turn the user's latest message into function calls. You can call these functions:";
const CALL_FORMAT: &str = "Write the calls as a JSON list, in this form and with no other text:\n\
    <tool_call>[{\"name\": \"function_name\", \"arguments\": {\"argument\": \"value\"}}]</tool_call>\n\
    Take every argument from the user's own words, and never make one up. \
    If no function is needed, write <tool_call>[]</tool_call>.";
/// Shown as earlier turns. Being told that the list may be empty is not enough for a small model.
const NEED_NO_CALL: [&str; 3] = ["Hi!", "Thanks. What can you help me with?", "감사합니다"];
const DEFAULT_SKILL: &str = "You are a helpful assistant.";
const FROM_RESULTS: &str = "Answer in one or two sentences, using these results and quoting their figures exactly.";

/// Asks which calls the last of `messages` needs.
pub(crate) fn for_calls(request: &Request, offer: &Offer, messages: &[Message]) -> Vec<Turn> {
    let tools = offer.tools.iter().map(|tool| {
        let parameters = tool.parameters.as_ref().map_or_else(|| json!({}), without_annotations);
        json!({"name": tool.name, "description": tool.description.as_deref().unwrap_or(""), "parameters": parameters})
    });
    let tools = Value::from_iter(tools);
    let system = format!("{}\n\n{CALLING}\n<tools>{tools}</tools>\n\n{CALL_FORMAT}", skill(request));
    let mut turns = vec![Turn { role: "system", text: system }];
    for message in NEED_NO_CALL {
        add(&mut turns, "user", message);
        add(&mut turns, "assistant", &format!("{CALLS_OPEN}[]{CALLS_CLOSE}"));
    }
    for message in messages {
        match message.role {
            Role::System => {}
            Role::User => add(&mut turns, "user", &message.text()),
            Role::Assistant if message.calls().next().is_some() => add(&mut turns, "assistant", &past_calls(message)),
            Role::Assistant => add(&mut turns, "assistant", &message.text()),
            Role::Tool => add(&mut turns, "user", &result(message)),
        }
    }
    turns
}

/// Asks for the answer. Results join the message that led to them, and no tool or call is in sight to be imitated.
pub(crate) fn for_answer(request: &Request) -> Vec<Turn> {
    let schema = request.answer_schema();
    let mut system = skill(request);
    if let Some(schema) = &schema {
        system += &format!("\n\nAnswer with JSON that fits this schema:\n{}", without_annotations(schema));
    }
    let mut turns = vec![Turn { role: "system", text: system }];
    for (index, message) in request.messages.iter().enumerate() {
        match message.role {
            Role::System => {}
            Role::User => add(&mut turns, "user", &message.text()),
            Role::Assistant if message.calls().next().is_some() => {}
            Role::Assistant => add(&mut turns, "assistant", &message.text()),
            Role::Tool => {
                add(&mut turns, "user", &result(message));
                let mut later = request.messages[index + 1..].iter();
                let is_last = later.next().is_none_or(|next| next.role != Role::Tool && next.calls().next().is_none());
                if is_last && schema.is_none() {
                    add(&mut turns, "user", FROM_RESULTS);
                }
            }
        }
    }
    turns
}

fn skill(request: &Request) -> String {
    let system = request.messages.iter().filter(|message| message.role == Role::System);
    let skill = system.map(Message::text).collect::<Vec<_>>().join("\n\n");
    if skill.trim().is_empty() { DEFAULT_SKILL } else { skill.trim() }.to_owned()
}

/// The model was trained on turns that alternate, so neighbours with one role are joined.
fn add(turns: &mut Vec<Turn>, role: &'static str, text: &str) {
    match turns.last_mut() {
        Some(last) if last.role == role => last.text.extend(["\n\n", text]),
        _ => turns.push(Turn { role, text: text.to_owned() }),
    }
}

fn past_calls(message: &Message) -> String {
    let calls =
        message.calls().map(|call| format!("{{\"name\": {}, \"arguments\": {}}}", json!(call.name), call.arguments));
    format!("{CALLS_OPEN}[{}]{CALLS_CLOSE}", calls.collect::<Vec<_>>().join(", "))
}

/// A tool's result. JSON becomes `key: value` lines, which the model quotes more reliably and in fewer tokens.
fn result(message: &Message) -> String {
    let text = message.text();
    let mut lines = String::from("Result:");
    match serde_json::from_str(&text) {
        Ok(value @ (Value::Object(_) | Value::Array(_))) => outline(&value, 0, &mut lines),
        _ => lines.extend([" ", &text]),
    }
    lines
}

/// Continues a line that ends in a label with `value`. serde_json has bounded the depth.
fn outline(value: &Value, depth: usize, out: &mut String) {
    let is_nested = |value: &Value| value.is_object() || value.is_array();
    let mut line = |label: &str, value| {
        out.extend(["\n", &"  ".repeat(depth), label]);
        outline(value, depth + 1, out);
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => {
            fields.iter().for_each(|(key, value)| line(&format!("{key}:"), value))
        }
        Value::Array(items) if items.iter().any(is_nested) => items.iter().for_each(|item| line("-", item)),
        Value::Array(items) if items.is_empty() => out.push_str(" none"),
        Value::String(text) => out.extend([" ", text]),
        other => out.extend([" ", &other.to_string()]),
    }
}

/// A schema without the top-level keywords that cost tokens and tell the model nothing.
fn without_annotations(schema: &Value) -> Value {
    let mut schema = schema.clone();
    if let Some(keywords) = schema.as_object_mut() {
        keywords.retain(|keyword, _| !matches!(keyword.as_str(), "$schema" | "title" | "additionalProperties"));
    }
    schema
}
