//! Anthropic's Messages API. A reply's `raw` is its array of content blocks.

use std::{borrow::Cow, collections::BTreeMap};

use goppi_core::{Call, Search, Stop, ToolSpec, Usage};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json, value::RawValue};

use super::{
    Assembler, Deferral, Dialect, Heard, List, OnText, Outcome, Unread, Wire, admit_call, amended, append, deferred,
    is_name_char, other_stop, schema,
};

/// Anthropic's SDKs stream any call that might take over ten minutes, which by their reckoning starts here.
const MAX_UNSTREAMED_TOKENS: u32 = 21_333;
const MAX_PROPERTY_NAME_BYTES: usize = 64;

pub(in crate::model) struct Messages;

impl Wire for Messages {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn tool(&self, tool: &ToolSpec) -> Value {
        let mut input = schema::parameters(&tool.schema);
        schema::describe_unless(&mut input, |name| {
            (1..=MAX_PROPERTY_NAME_BYTES).contains(&name.len()) && name.chars().all(|c| is_name_char(c) || c == '.')
        });
        json!({ "name": tool.name, "description": tool.description, "input_schema": input })
    }

    fn opening(&self, system: Option<&str>) -> String {
        // This mark caches the tools and the skill for all items; the one in `cache` caches each conversation.
        let block = |text| json!([{ "type": "text", "text": text, "cache_control": { "type": "ephemeral" } }]);
        system.map(|text| format!(r#","system":{}"#, block(text))).unwrap_or_default() + r#","messages":["#
    }

    fn settings(&self, max_output_tokens: u32, _stream: bool, _dialect: Dialect) -> Value {
        json!({ "max_tokens": max_output_tokens })
    }

    fn cache(&self, _key: &str, _dialect: Dialect) -> Option<Value> {
        Some(json!({ "cache_control": { "type": "ephemeral" } }))
    }

    fn format(&self, schema: Map<String, Value>, _dialect: Dialect) -> Option<Value> {
        let schema = schema::strict(&schema, &schema::Strictness { optional_properties: true, bounds: false })?;
        Some(json!({ "output_config": { "format": { "type": "json_schema", "schema": schema } } }))
    }

    fn must_stream(&self, max_output_tokens: u32) -> bool {
        max_output_tokens > MAX_UNSTREAMED_TOKENS
    }

    fn deferral(&self) -> Option<&dyn Deferral> {
        Some(self)
    }

    fn own_reply(&self, list: &mut List, raw: &RawValue) {
        list.splice(&[r#"{"role":"assistant","content":"#, raw.get(), "}"]);
    }

    /// Thinking is signed together with all that came before it, and is refused once any of that has changed.
    fn outdated_reply(&self, list: &mut List, raw: &RawValue) {
        let is_thinking = |block: &RawValue| {
            serde_json::from_str::<Block<'_>>(block.get())
                .is_ok_and(|block| matches!(block.kind.as_str(), "thinking" | "redacted_thinking"))
        };
        let blocks: Vec<&RawValue> = serde_json::from_str(raw.get()).unwrap_or_default();
        let kept: Vec<_> = blocks.into_iter().filter(|block| !is_thinking(block)).map(RawValue::get).collect();
        if !kept.is_empty() {
            list.splice(&[r#"{"role":"assistant","content":["#, &kept.join(","), "]}"]);
        }
    }

    fn foreign_reply(&self, list: &mut List, text: Option<&str>, calls: &[Call], _defers: bool) {
        let blocks: Vec<_> = text.map(text_block).into_iter().chain(calls.iter().map(tool_use)).collect();
        list.push(&json!({ "role": "assistant", "content": blocks }));
    }

    fn results(&self, list: &mut List, outcomes: &[Outcome<'_>]) {
        #[derive(Serialize)]
        #[serde(tag = "role", rename = "user")]
        struct Turn<'a> {
            content: Vec<ResultBlock<'a>>,
        }
        list.push(&Turn { content: outcomes.iter().map(result_block).collect() });
    }

    fn read(&self, body: &str) -> Result<Heard, Unread> {
        let message: Message<'_> = serde_json::from_str(body)?;
        if let Some(error) = message.error {
            return Err(Unread::Error(error));
        }
        let blocks = message.content.ok_or(Unread::Lacks("content"))?.into_iter().map(|block| (block, None));
        hear(blocks, message.stop_reason.as_deref(), message.usage.unwrap_or_default())
    }

    fn assembler(&self) -> Box<dyn Assembler> {
        Box::new(Stream::default())
    }
}

impl Deferral for Messages {
    /// It came with the 4.5 models.
    fn is_known_for(&self, model: &str) -> bool {
        let before = [
            "claude-3",
            "claude-opus-4-0",
            "claude-opus-4-1",
            "claude-opus-4-2025",
            "claude-sonnet-4-0",
            "claude-sonnet-4-2025",
        ];
        !before.iter().any(|older| model.starts_with(older))
    }

    fn hosted_search(&self, search: Search) -> Option<Value> {
        let name = match search {
            Search::AnthropicRegex => "tool_search_tool_regex",
            Search::AnthropicBm25 => "tool_search_tool_bm25",
            Search::Own => return None,
        };
        Some(json!({ "type": format!("{name}_20251119"), "name": name }))
    }

    fn own_search(&self, tool: &ToolSpec) -> Value {
        self.tool(tool)
    }

    fn declaration(&self, tool: &ToolSpec) -> Option<Value> {
        Some(deferred(self.tool(tool)))
    }

    fn reference(&self, tool: &ToolSpec) -> Value {
        json!({ "type": "tool_reference", "tool_name": tool.name })
    }
}

fn text_block(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

fn tool_use(call: &Call) -> Value {
    let input: Map<_, _> = serde_json::from_str(&call.args).unwrap_or_default();
    json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": input })
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "tool_result")]
struct ResultBlock<'a> {
    tool_use_id: &'a str,
    content: Content<'a>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_error: bool,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Content<'a> {
    Text(&'a str),
    Blocks(Vec<Value>),
    References(&'a [&'a Value]),
}

fn result_block<'a>(outcome: &'a Outcome<'_>) -> ResultBlock<'a> {
    // The API refuses blank text in a block, and in an error.
    let text = Some(&*outcome.text).filter(|text| !text.trim().is_empty());
    let content = if let Some(references @ [_, ..]) = outcome.references.as_deref() {
        Content::References(references)
    } else if outcome.images.is_empty() {
        Content::Text(text.unwrap_or("(no output)"))
    } else {
        let images = outcome.images.iter().map(|image| {
            let source = json!({ "type": "base64", "media_type": image.media_type, "data": image.base64 });
            json!({ "type": "image", "source": source })
        });
        Content::Blocks(text.map(text_block).into_iter().chain(images).collect())
    };
    ResultBlock { tool_use_id: &outcome.call_id, content, is_error: outcome.is_error }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    stop_reason: Option<String>,
    usage: Option<Counts>,
    error: Option<Value>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(rename = "type")]
    kind: String,
    text: Option<String>,
    id: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
}

#[derive(Clone, Copy, Default, Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
}

impl Counts {
    /// A stream's counts are running totals, and each event may give only some.
    fn update(&mut self, later: Option<Self>) {
        let later = later.unwrap_or_default();
        self.input_tokens = later.input_tokens.or(self.input_tokens);
        self.output_tokens = later.output_tokens.or(self.output_tokens);
        self.cache_read_input_tokens = later.cache_read_input_tokens.or(self.cache_read_input_tokens);
        self.cache_creation_input_tokens = later.cache_creation_input_tokens.or(self.cache_creation_input_tokens);
    }

    fn counted(self) -> Option<Usage> {
        let cache_read = self.cache_read_input_tokens.unwrap_or(0);
        let cache_write = self.cache_creation_input_tokens.unwrap_or(0);
        let input = self.input_tokens?.saturating_add(cache_read).saturating_add(cache_write);
        Some(Usage { input, output: self.output_tokens?, cache_read, cache_write })
    }
}

/// Each block comes with the text of its arguments, if they were streamed.
fn hear<'a>(
    blocks: impl Iterator<Item = (&'a RawValue, Option<&'a str>)>,
    reason: Option<&str>,
    counts: Counts,
) -> Result<Heard, Unread> {
    let (mut kept, mut text, mut calls) = (Vec::new(), String::new(), Vec::new());
    for (raw, streamed_args) in blocks {
        let block: Block<'_> = serde_json::from_str(raw.get())?;
        let mut raw = Cow::Borrowed(raw);
        if block.kind == "text" {
            let piece = block.text.unwrap_or_default();
            text += &piece;
            // The API sends blank text at times, and refuses to take it back.
            if piece.trim().is_empty() {
                continue;
            }
        } else if block.kind == "tool_use" {
            let args = streamed_args.or(block.input.map(RawValue::get)).unwrap_or_default().to_owned();
            if let Some(mended) = admit_call(&mut calls, block.id, block.name, args) {
                raw = amended(&raw, tool_use(&mended))?;
            }
        }
        kept.push(raw);
    }
    let stop = match reason {
        Some("end_turn" | "tool_use" | "stop_sequence") => Stop::Finished,
        Some("pause_turn" | "compaction") => Stop::Paused,
        Some("max_tokens" | "model_context_window_exceeded") => Stop::CutOff,
        Some("refusal") => Stop::Refused,
        other => other_stop(other),
    };
    Ok(Heard { raw: serde_json::value::to_raw_value(&kept)?, text, calls, stop, usage: counts.counted(), tier: None })
}

#[derive(Default)]
struct Stream {
    /// By index: each block, and the text of its input so far.
    blocks: BTreeMap<u64, (Map<String, Value>, String)>,
    reason: Option<String>,
    counts: Counts,
}

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(rename = "type", default)]
    kind: String,
    #[serde(default)]
    index: u64,
    #[serde(borrow)]
    message: Option<Message<'a>>,
    content_block: Option<Map<String, Value>>,
    #[serde(default)]
    delta: Map<String, Value>,
    usage: Option<Counts>,
    error: Option<Value>,
}

impl Stream {
    fn add_to_block(&mut self, index: u64, delta: Map<String, Value>, on_text: OnText<'_>) -> Result<(), Unread> {
        let (block, input) = self.blocks.get_mut(&index).ok_or(Unread::Lacks("content_block_start"))?;
        for (field, piece) in delta {
            match (field.as_str(), piece) {
                ("type", _) => {}
                ("partial_json", Value::String(piece)) => input.push_str(&piece),
                ("citation", citation) => match block.get_mut("citations") {
                    Some(Value::Array(citations)) => citations.push(citation),
                    _ => drop(block.insert("citations".into(), json!([citation]))),
                },
                (name @ ("text" | "thinking"), Value::String(piece)) => {
                    if let (Some(on_text), "text") = (on_text, name) {
                        on_text(&piece);
                    }
                    append(block.entry(name).or_insert(Value::Null), &piece);
                }
                (_, whole) => drop(block.insert(field, whole)),
            }
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<Heard, Unread> {
        let mut whole = Vec::new();
        for (block, input) in self.blocks.values_mut() {
            if let Ok(input) = serde_json::from_str(input) {
                block.insert("input".into(), input);
            }
            whole.push((serde_json::value::to_raw_value(block)?, Some(input.as_str()).filter(|text| !text.is_empty())));
        }
        hear(whole.iter().map(|(block, input)| (block.as_ref(), *input)), self.reason.as_deref(), self.counts)
    }
}

impl Assembler for Stream {
    fn event(&mut self, data: &str, on_text: OnText<'_>) -> Result<Option<Heard>, Unread> {
        let event: Event<'_> = serde_json::from_str(data)?;
        if let Some(error) = event.error {
            return Err(Unread::Error(error));
        }
        match event.kind.as_str() {
            "message_start" => self.counts.update(event.message.and_then(|message| message.usage)),
            "content_block_start" => {
                let block = event.content_block.ok_or(Unread::Lacks("content_block"))?;
                self.blocks.insert(event.index, (block, String::new()));
            }
            "content_block_delta" => self.add_to_block(event.index, event.delta, on_text)?,
            "message_delta" => {
                self.counts.update(event.usage);
                let reason = event.delta.get("stop_reason").and_then(Value::as_str);
                self.reason = reason.map(str::to_owned).or(self.reason.take());
            }
            "message_stop" => return self.finish().map(Some),
            _ => {}
        }
        Ok(None)
    }
}
