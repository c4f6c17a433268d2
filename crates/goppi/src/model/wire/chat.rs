//! OpenAI's Chat Completions API, which most other servers speak too. A reply's `raw` is its message.

use std::borrow::Cow;

use goppi_core::{Call, Stop, ToolSpec, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Assembler, Dialect, Heard, List, OnText, Outcome, Unread, Wire, admit_call, amended, append,
    openai::{OpenAiUsage, arguments, data_url, openai_schema},
    other_stop, schema,
};

pub(in crate::model) struct Chat;

impl Wire for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn tool(&self, tool: &ToolSpec) -> Value {
        let parameters = schema::parameters(&tool.schema);
        json!({
            "type": "function",
            "function": { "name": tool.name, "description": tool.description, "parameters": parameters },
        })
    }

    fn opening(&self, system: Option<&str>) -> String {
        let system = system.map(|system| json!({ "role": "system", "content": system }).to_string());
        format!(r#","messages":[{}"#, system.unwrap_or_default())
    }

    fn settings(&self, max_output_tokens: u32, stream: bool, dialect: Dialect) -> Value {
        // OpenAI's newer models refuse the old name, and many other servers do not know the new one.
        let limit = if dialect == Dialect::Vendor { "max_completion_tokens" } else { "max_tokens" };
        let mut settings = json!({ limit: max_output_tokens });
        if stream {
            settings["stream_options"] = json!({ "include_usage": true });
        }
        settings
    }

    fn cache(&self, key: &str, dialect: Dialect) -> Option<Value> {
        (dialect == Dialect::Vendor).then(|| json!({ "prompt_cache_key": key }))
    }

    fn format(&self, schema: Map<String, Value>, dialect: Dialect) -> Option<Value> {
        Some(json!({ "response_format": { "type": "json_schema", "json_schema": openai_schema(schema, dialect)? } }))
    }

    fn own_reply(&self, list: &mut List, raw: &RawValue) {
        list.splice(&[raw.get()]);
    }

    fn foreign_reply(&self, list: &mut List, text: Option<&str>, calls: &[Call], _defers: bool) {
        let mut message = json!({ "role": "assistant", "content": text });
        if !calls.is_empty() {
            message["tool_calls"] = calls.iter().map(tool_call).collect();
        }
        list.push(&message);
    }

    fn results(&self, list: &mut List, outcomes: &[Outcome<'_>]) {
        #[derive(Serialize)]
        #[serde(tag = "role", rename = "tool")]
        struct ToolMessage<'a> {
            tool_call_id: &'a str,
            content: &'a str,
        }
        // Only a user's message can hold pictures, and none may come between the results.
        let mut pictures = Vec::new();
        for Outcome { call_id, text, images, .. } in outcomes {
            list.push(&ToolMessage { tool_call_id: call_id, content: text });
            for image in images {
                pictures.push(json!({ "type": "text", "text": format!("A picture from the result of {call_id}:") }));
                pictures.push(json!({ "type": "image_url", "image_url": { "url": data_url(image) } }));
            }
        }
        if !pictures.is_empty() {
            list.push(&json!({ "role": "user", "content": pictures }));
        }
    }

    fn read(&self, body: &str) -> Result<Heard, Unread> {
        let mut completion = Completion::parse(body)?;
        let choice = completion.choice()?.ok_or(Unread::Lacks("choices"))?;
        let message = choice.message.ok_or(Unread::Lacks("message"))?;
        let usage = completion.usage.and_then(OpenAiUsage::counted);
        hear(message, choice.finish_reason.as_deref(), usage, completion.service_tier)
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::new(Stream::default())
    }
}

fn tool_call(call: &Call) -> Value {
    json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.args } })
}

/// A whole response, or one chunk of a stream.
#[derive(Deserialize)]
struct Completion<'a> {
    #[serde(borrow)]
    choices: Option<Vec<Choice<'a>>>,
    usage: Option<OpenAiUsage>,
    service_tier: Option<String>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Choice<'a> {
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    delta: Option<Map<String, Value>>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

impl<'a> Completion<'a> {
    fn parse(text: &'a str) -> Result<Self, Unread> {
        let mut completion: Self = serde_json::from_str(text)?;
        completion.error.take().map_or(Ok(completion), |error| Err(Unread::Error(error)))
    }

    fn choice(&mut self) -> Result<Option<Choice<'a>>, Unread> {
        match self.choices.take().into_iter().flatten().next() {
            Some(Choice { error: Some(error), .. }) => Err(Unread::Error(error)),
            choice => Ok(choice),
        }
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    role: Option<String>,
    #[serde(default)]
    content: Value,
    refusal: Option<String>,
    #[serde(borrow)]
    tool_calls: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
struct ToolCall<'a> {
    id: Option<String>,
    #[serde(borrow, default)]
    function: Function<'a>,
}

#[derive(Default, Deserialize)]
struct Function<'a> {
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

fn hear(raw: &RawValue, reason: Option<&str>, usage: Option<Usage>, tier: Option<String>) -> Result<Heard, Unread> {
    let message: Message<'_> = serde_json::from_str(raw.get())?;
    let mut entries: Vec<_> = message.tool_calls.into_iter().flatten().map(Cow::Borrowed).collect();
    let mut calls = Vec::new();
    for entry in &mut entries {
        let ToolCall { id, function } = serde_json::from_str(entry.get())?;
        if let Some(mended) = admit_call(&mut calls, id, function.name, arguments(function.arguments)) {
            *entry = amended(entry, tool_call(&mended))?;
        }
    }
    let mut raw = Cow::Borrowed(raw);
    if entries.iter().any(|entry| matches!(entry, Cow::Owned(_))) {
        raw = amended(&raw, json!({ "tool_calls": serde_json::to_value(&entries)? }))?;
    }
    if message.role.is_none() {
        raw = amended(&raw, json!({ "role": "assistant" }))?;
    }
    let refusal = message.refusal.filter(|refusal| !refusal.is_empty());
    let stop = match reason {
        _ if refusal.is_some() => Stop::Refused,
        Some("stop" | "tool_calls" | "eos") => Stop::Finished,
        Some("length") => Stop::CutOff,
        Some("content_filter") => Stop::Refused,
        other => other_stop(other),
    };
    let text = refusal.unwrap_or_else(|| text_of(message.content));
    Ok(Heard { raw: raw.into_owned(), text, calls, stop, usage, tier })
}

/// Content is a string, or on some servers a list of parts.
fn text_of(content: Value) -> String {
    match content {
        Value::String(text) => text,
        Value::Array(parts) => parts.iter().filter_map(|part| part["text"].as_str()).collect(),
        _ => String::new(),
    }
}

#[derive(Default)]
struct Stream {
    message: Map<String, Value>,
    /// Each call under the index that the server gave it.
    calls: Vec<(Option<u64>, Map<String, Value>)>,
    reason: Option<String>,
    usage: Option<Usage>,
    tier: Option<String>,
}

impl Stream {
    /// Some servers leave out the index, or give every call the same, so a new id also starts a new call.
    fn add_to_call(&mut self, mut piece: Map<String, Value>) {
        let index = piece.shift_remove("index").and_then(|index| index.as_u64());
        let filled = |field: Option<&Value>| field.and_then(Value::as_str).is_some_and(|text| !text.is_empty());
        let (id, named) = (piece.get("id"), filled(piece.get("function").and_then(|function| function.get("name"))));
        let open = self.calls.iter_mut().rfind(|(at, _)| *at == index).filter(|(_, call)| {
            let other_id = filled(id) && filled(call.get("id")) && id != call.get("id");
            !(other_id || (index.is_none() && named && !filled(id)))
        });
        match open {
            Some((_, call)) => absorb(call, piece),
            None => self.calls.push((index, piece)),
        }
    }

    fn finish(&mut self) -> Result<Heard, Unread> {
        let mut message = std::mem::take(&mut self.message);
        message.entry("content").or_insert(Value::Null);
        if !self.calls.is_empty() {
            message.insert("tool_calls".into(), self.calls.drain(..).map(|(_, call)| Value::Object(call)).collect());
        }
        hear(&serde_json::value::to_raw_value(&message)?, self.reason.as_deref(), self.usage, self.tier.take())
    }
}

/// Adds a delta to what came before, keeping the fields that only the server understands. Text arrives in pieces;
/// other strings arrive whole, and some servers repeat them.
fn absorb(into: &mut Map<String, Value>, delta: Map<String, Value>) {
    for (name, piece) in delta {
        let in_pieces =
            matches!(name.as_str(), "content" | "refusal" | "arguments" | "reasoning" | "reasoning_content");
        match (into.entry(name).or_insert(Value::Null), piece) {
            (_, Value::Null) => {}
            (field, Value::String(piece)) if in_pieces => append(field, &piece),
            (Value::String(_), Value::String(piece)) if piece.is_empty() => {}
            (Value::Object(field), Value::Object(piece)) => absorb(field, piece),
            (Value::Array(field), Value::Array(piece)) => field.extend(piece),
            (field, piece) => *field = piece,
        }
    }
}

impl Assembler for Stream {
    fn event(&mut self, data: &str, on_text: OnText<'_>) -> Result<Option<Heard>, Unread> {
        if data.trim() == "[DONE]" {
            return self.end()?.ok_or(Unread::Lacks("finish_reason")).map(Some);
        }
        let mut chunk = Completion::parse(data)?;
        let choice = chunk.choice()?;
        self.usage = chunk.usage.and_then(OpenAiUsage::counted).or(self.usage);
        self.tier = chunk.service_tier.or(self.tier.take());
        let Some(Choice { delta, finish_reason, .. }) = choice else { return Ok(None) };
        self.reason = finish_reason.filter(|reason| !reason.is_empty()).or(self.reason.take());
        let mut delta = delta.unwrap_or_default();
        if let (Some(on_text), Some(Value::String(piece))) = (on_text, delta.get("content")) {
            on_text(piece);
        }
        if let Some(pieces @ Value::Array(_)) = delta.shift_remove("tool_calls") {
            serde_json::from_value::<Vec<_>>(pieces)?.into_iter().for_each(|piece| self.add_to_call(piece));
        }
        absorb(&mut self.message, delta);
        Ok(None)
    }

    fn end(&mut self) -> Result<Option<Heard>, Unread> {
        self.reason.is_some().then(|| self.finish()).transpose()
    }
}
