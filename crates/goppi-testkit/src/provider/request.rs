//! A request as a script sees it, whichever wire it came on.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
};

use axum::http::HeaderMap;
use serde_json::Value;

use super::deferral;

/// A wire format.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wire {
    /// OpenAI Responses.
    Responses,
    /// OpenAI Chat Completions.
    Chat,
    /// Anthropic Messages.
    Messages,
}

impl Wire {
    /// All three.
    pub const ALL: [Self; 3] = [Self::Responses, Self::Chat, Self::Messages];

    /// A model with a known price that goppi asks on this wire.
    pub fn model(self) -> &'static str {
        match self {
            Self::Responses => "openai:gpt-5.4-mini",
            Self::Chat => "openai-chat:gpt-5.4-mini",
            Self::Messages => "anthropic:claude-haiku-4-5",
        }
    }

    pub(super) fn at(path: &str) -> Option<Self> {
        match path {
            "/v1/responses" => Some(Self::Responses),
            "/v1/chat/completions" => Some(Self::Chat),
            "/v1/messages" => Some(Self::Messages),
            _ => None,
        }
    }
}

/// One request to the provider.
#[derive(Debug, Clone)]
pub struct Request {
    /// How many requests came before it.
    pub number: usize,
    /// The wire it came on.
    pub wire: Wire,
    /// The system prompt.
    pub system: String,
    /// The first message from the user.
    pub prompt: String,
    /// Every message from the user: the prompt, then any corrections.
    pub user: Vec<String>,
    /// The names of the tools that the model can call, the deferred ones that were loaded included.
    pub tools: Vec<String>,
    /// The size of the definitions that the model is shown before the first message.
    pub shown_tool_bytes: usize,
    /// A quarter of the bytes that the model is shown.
    pub tokens: u64,
    /// The text of each tool result so far.
    pub results: Vec<String>,
    /// Whether it asks for a stream.
    pub stream: bool,
    /// The body, parsed.
    pub body: Value,
    /// The body as it came.
    pub raw: String,
    /// The headers, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// Why a real provider would refuse it.
    pub fault: Option<String>,
}

impl Request {
    pub(super) fn read(wire: Wire, headers: &HeaderMap, raw: String) -> serde_json::Result<Self> {
        let body: Value = serde_json::from_str(&raw)?;
        let history = elements(&body[if wire == Wire::Responses { "input" } else { "messages" }]);
        let said = |role: &'static str| {
            history.iter().filter(move |entry| entry["role"] == role).map(|entry| text(&entry["content"]))
        };
        let user: Vec<_> = said("user").filter(|text| !text.is_empty()).collect();
        let system = said("system").chain([text(&body["instructions"]), text(&body["system"])]).collect();
        let declared: Vec<_> = elements(&body["tools"]).iter().map(deferral::name).collect();
        let view = deferral::View::of(wire, elements(&body["tools"]), history);
        let (calls, results) = calls_and_results(history);
        let header = |value: &axum::http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        Ok(Self {
            number: 0,
            wire,
            system,
            prompt: user.first().cloned().unwrap_or_default(),
            user,
            fault: unpaired(&calls, &results).or_else(|| bad_name(&declared)).or(view.fault).or_else(|| unbound(&body)),
            tools: view.callable,
            shown_tool_bytes: view.shown_bytes,
            tokens: (raw.len() + view.loaded_bytes).saturating_sub(view.hidden_bytes).div_ceil(4) as u64,
            results: results.into_iter().map(|(_, text)| text).collect(),
            stream: body["stream"] == true,
            headers: headers.iter().map(|(name, value)| (name.to_string(), header(value))).collect(),
            body,
            raw,
        })
    }
}

pub(super) fn elements(array: &Value) -> &[Value] {
    array.as_array().map_or(&[], Vec::as_slice)
}

/// A string, or the text in a list of parts.
pub(super) fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => elements(parts).iter().filter_map(|part| part["text"].as_str()).collect(),
    }
}

/// The id of each call, and the id and text of each result.
fn calls_and_results(history: &[Value]) -> (Vec<String>, Vec<(String, String)>) {
    let (mut calls, mut results) = (Vec::new(), Vec::new());
    for entry in history.iter().flat_map(|entry| [entry].into_iter().chain(elements(&entry["content"]))) {
        calls.extend(elements(&entry["tool_calls"]).iter().map(|call| text(&call["id"])));
        match entry["type"].as_str().or(entry["role"].as_str()) {
            Some("function_call" | "tool_search_call") => calls.push(text(&entry["call_id"])),
            Some("tool_use") => calls.push(text(&entry["id"])),
            Some("function_call_output" | "tool_search_output") => {
                results.push((text(&entry["call_id"]), text(&entry["output"])))
            }
            Some("tool") => results.push((text(&entry["tool_call_id"]), text(&entry["content"]))),
            Some("tool_result") => results.push((text(&entry["tool_use_id"]), text(&entry["content"]))),
            _ => {}
        }
    }
    (calls, results)
}

fn unpaired(calls: &[String], results: &[(String, String)]) -> Option<String> {
    let mut counts = BTreeMap::<&str, [usize; 2]>::new();
    calls.iter().for_each(|id| counts.entry(id).or_default()[0] += 1);
    results.iter().for_each(|(id, _)| counts.entry(id).or_default()[1] += 1);
    let (id, _) = counts.into_iter().find(|(id, counts)| id.is_empty() || *counts != [1, 1])?;
    Some(format!("messages: the id {id:?} must be on exactly one call and one result"))
}

fn bad_name(tools: &[String]) -> Option<String> {
    let is_valid = |name: &str| {
        (1..=64).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_' || b == b'-')
    };
    let (at, name) = tools.iter().enumerate().find(|(at, name)| !is_valid(name) || tools[..*at].contains(name))?;
    Some(format!("tools.{at}.name: {name:?} is malformed or repeated"))
}

const BOUND: &str = "bound-";

/// The signature of thinking that follows the first `count` messages of `body`.
pub(super) fn binding(body: &Value, count: usize) -> String {
    let mut hasher = DefaultHasher::new();
    (&body["system"], &body["tools"], &elements(&body["messages"])[..count]).hash(&mut hasher);
    format!("{BOUND}{:x}", hasher.finish())
}

fn unbound(body: &Value) -> Option<String> {
    let is_void = |(at, message): &(usize, &Value)| {
        let signature = message["content"][0]["signature"].as_str();
        signature.is_some_and(|signature| signature.starts_with(BOUND) && signature != binding(body, *at))
    };
    let (at, _) = elements(&body["messages"]).iter().enumerate().find(is_void)?;
    Some(format!("messages.{at}.content.0: the thinking block is bound to a different conversation"))
}
