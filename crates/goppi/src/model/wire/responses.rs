//! OpenAI's Responses API. A reply's `raw` is its array of output items.

use std::borrow::Cow;

use goppi_core::{Call, SEARCH, Search, Stop, ToolSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Assembler, Deferral, Dialect, Heard, List, OnText, Outcome, Unread, Wire, admit_call, amended, deferred,
    openai::{OpenAiUsage, arguments, data_url, openai_schema},
    other_stop, schema,
};

/// The API refuses a lower limit.
const MIN_OUTPUT_TOKENS: u32 = 16;

pub(in crate::model) struct Responses;

impl Wire for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn tool(&self, tool: &ToolSpec) -> Value {
        // Left unsaid, `strict` makes every optional argument required.
        json!({
            "type": "function", "name": tool.name, "description": tool.description,
            "parameters": schema::parameters(&tool.schema), "strict": false,
        })
    }

    fn opening(&self, system: Option<&str>) -> String {
        let instructions = system.map(|system| format!(r#","instructions":{}"#, Value::from(system)));
        instructions.unwrap_or_default() + r#","input":["#
    }

    fn settings(&self, max_output_tokens: u32, _stream: bool, _dialect: Dialect) -> Value {
        json!({ "max_output_tokens": max_output_tokens.max(MIN_OUTPUT_TOKENS), "store": false })
    }

    fn cache(&self, key: &str, _dialect: Dialect) -> Option<Value> {
        Some(json!({ "prompt_cache_key": key }))
    }

    fn format(&self, schema: Map<String, Value>, dialect: Dialect) -> Option<Value> {
        let mut format = openai_schema(schema, dialect)?;
        format["type"] = "json_schema".into();
        Some(json!({ "text": { "format": format } }))
    }

    fn deferral(&self) -> Option<&dyn Deferral> {
        Some(self)
    }

    fn own_reply(&self, list: &mut List, raw: &RawValue) {
        let items = raw.get().strip_prefix('[').and_then(|items| items.strip_suffix(']'));
        if let Some(items) = items.filter(|items| !items.trim().is_empty()) {
            list.splice(&[items]);
        }
    }

    fn foreign_reply(&self, list: &mut List, text: Option<&str>, calls: &[Call], defers: bool) {
        if let Some(text) = text {
            list.push_text("assistant", text);
        }
        for call in calls {
            list.push(&if defers && call.name == SEARCH { search_item(call) } else { call_item(call) });
        }
    }

    fn results(&self, list: &mut List, outcomes: &[Outcome<'_>]) {
        #[derive(Serialize)]
        #[serde(tag = "type", rename = "function_call_output")]
        struct Output<'a, T> {
            call_id: &'a str,
            output: T,
        }
        for Outcome { call_id, text, images, references, .. } in outcomes {
            if let Some(tools) = references {
                list.push(&json!({
                    "type": "tool_search_output", "execution": "client", "status": "completed",
                    "call_id": call_id, "tools": tools,
                }));
            } else if images.is_empty() {
                list.push(&Output { call_id, output: text });
            } else {
                let mut parts = vec![json!({ "type": "input_text", "text": text })];
                parts.extend(images.iter().map(|image| json!({ "type": "input_image", "image_url": data_url(image) })));
                list.push(&Output { call_id, output: parts });
            }
        }
    }

    fn read(&self, body: &str) -> Result<Heard, Unread> {
        hear(serde_json::from_str(body)?)
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::new(Stream::default())
    }
}

impl Deferral for Responses {
    /// It came with gpt-5.4, though not to its nano model.
    fn is_known_for(&self, model: &str) -> bool {
        let Some(version) = model.strip_prefix("gpt-").and_then(|rest| rest.split('-').next()) else { return false };
        let (major, minor) = version.split_once('.').unwrap_or((version, "0"));
        let version = major.parse::<u32>().ok().zip(minor.parse::<u32>().ok());
        version >= Some((5, 4)) && !model.contains("-nano")
    }

    fn hosted_search(&self, _search: Search) -> Option<Value> {
        None
    }

    fn own_search(&self, tool: &ToolSpec) -> Value {
        let mut parameters = schema::parameters(&tool.schema);
        parameters.insert("additionalProperties".into(), false.into());
        json!({ "type": "tool_search", "execution": "client", "description": tool.description, "parameters": parameters })
    }

    /// The model would be shown the name and the description of every tool that is declared.
    fn declaration(&self, _tool: &ToolSpec) -> Option<Value> {
        None
    }

    fn reference(&self, tool: &ToolSpec) -> Value {
        deferred(self.tool(tool))
    }

    fn spells_searches(&self, raw: &RawValue, defers: bool) -> bool {
        let items: Vec<Item<'_>> = serde_json::from_str(raw.get()).unwrap_or_default();
        let is_misspelt = |item: &Item<'_>| match item.kind.as_deref() {
            Some("tool_search_call") => !defers,
            _ => defers && item.name.as_deref() == Some(SEARCH),
        };
        !items.iter().any(is_misspelt)
    }
}

fn search_item(call: &Call) -> Value {
    let arguments: Map<_, _> = serde_json::from_str(&call.args).unwrap_or_default();
    json!({ "type": "tool_search_call", "execution": "client", "call_id": call.id, "arguments": arguments })
}

fn call_item(call: &Call) -> Value {
    json!({ "type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.args })
}

#[derive(Deserialize)]
struct Response<'a> {
    status: Option<String>,
    #[serde(borrow)]
    output: Option<Vec<&'a RawValue>>,
    error: Option<Value>,
    incomplete_details: Option<Incomplete>,
    usage: Option<OpenAiUsage>,
    service_tier: Option<String>,
}

#[derive(Deserialize)]
struct Incomplete {
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Item<'a> {
    #[serde(rename = "type")]
    kind: Option<String>,
    phase: Option<String>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    call_id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Part {
    text: Option<String>,
    refusal: Option<String>,
}

fn hear(response: Response<'_>) -> Result<Heard, Unread> {
    if let Some(error) = response.error {
        return Err(Unread::Error(error));
    }
    let mut items: Vec<_> = response.output.ok_or(Unread::Lacks("output"))?.into_iter().map(Cow::Borrowed).collect();
    let (mut answer, mut commentary, mut calls, mut refused) = (String::new(), String::new(), Vec::new(), false);
    for raw in &mut items {
        let item: Item<'_> = serde_json::from_str(raw.get())?;
        match (item.kind.as_deref(), item.content) {
            (Some("message"), Some(content)) => {
                let text = if item.phase.as_deref() == Some("commentary") { &mut commentary } else { &mut answer };
                if !text.is_empty() {
                    text.push_str("\n\n");
                }
                for part in serde_json::from_str::<Vec<Part>>(content.get())? {
                    refused |= part.refusal.is_some();
                    text.extend(part.text.or(part.refusal));
                }
            }
            (Some("function_call"), _) => {
                if let Some(mended) = admit_call(&mut calls, item.call_id, item.name, arguments(item.arguments)) {
                    *raw = amended(raw, call_item(&mended))?;
                }
            }
            (Some("tool_search_call"), _) => {
                let args = arguments(item.arguments);
                if let Some(mended) = admit_call(&mut calls, item.call_id, Some(SEARCH.into()), args) {
                    *raw = amended(raw, search_item(&mended))?;
                }
            }
            _ => {}
        }
    }
    let reason = response.incomplete_details.and_then(|details| details.reason).or(response.status);
    let stop = match reason.as_deref() {
        _ if refused => Stop::Refused,
        Some("completed") if answer.is_empty() && calls.is_empty() && !commentary.is_empty() => Stop::Paused,
        Some("completed") => Stop::Finished,
        Some("max_output_tokens") => Stop::CutOff,
        Some("content_filter") => Stop::Refused,
        other => other_stop(other),
    };
    Ok(Heard {
        raw: serde_json::value::to_raw_value(&items)?,
        text: if answer.is_empty() { commentary } else { answer },
        calls,
        stop,
        usage: response.usage.and_then(OpenAiUsage::counted),
        tier: response.service_tier,
    })
}

#[derive(Default)]
struct Stream {
    /// Items as their `done` events gave them. The closing event may lack them, or their encrypted reasoning.
    items: Vec<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: String,
    delta: Option<Value>,
    #[serde(borrow)]
    item: Option<&'a RawValue>,
    #[serde(borrow)]
    response: Option<&'a RawValue>,
    error: Option<Value>,
}

impl Assembler for Stream {
    fn event(&mut self, data: &str, on_text: OnText<'_>) -> Result<Option<Heard>, Unread> {
        let event: Event<'_> = serde_json::from_str(data)?;
        if let Some(error) = event.error {
            return Err(Unread::Error(error));
        }
        match event.kind.as_str() {
            "response.output_text.delta" => {
                if let (Some(on_text), Some(Value::String(piece))) = (on_text, event.delta) {
                    on_text(&piece);
                }
            }
            "response.output_item.done" => self.items.extend(event.item.map(RawValue::to_owned)),
            "response.completed" | "response.incomplete" | "response.failed" => {
                let mut response: Response<'_> =
                    serde_json::from_str(event.response.ok_or(Unread::Lacks("response"))?.get())?;
                if self.items.len() >= response.output.as_ref().map_or(0, Vec::len) {
                    response.output = Some(self.items.iter().map(Box::as_ref).collect());
                }
                return hear(response).map(Some);
            }
            "error" => return Err(Unread::Error(serde_json::from_str(data)?)),
            _ => {}
        }
        Ok(None)
    }
}
