//! The three wire formats: how each spells a request, and how its reply is read.

mod chat;
mod messages;
mod openai;
mod responses;

use std::borrow::Cow;

use goppi_core::{Call, Image, Search, Stop, ToolSpec, Usage};
use serde::{Serialize, de::IgnoredAny};
use serde_json::{Map, Value, json, value::RawValue};

pub(super) use self::{chat::Chat, messages::Messages, responses::Responses};
use super::{OnText, schema};

const MAX_TOOL_NAME_CHARS: usize = 64;

/// Who implements a wire format, which decides the optional fields that it takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// The vendor that defines it.
    Vendor,
    /// Any other server.
    Compatible,
    Ollama,
    /// The model inside this process.
    Embedded,
}

/// One wire format. The methods that return a [`Value`] return fields to merge into the request.
pub(super) trait Wire: Send + Sync {
    /// The address, after the API's version.
    fn path(&self) -> &'static str;
    fn tool(&self, tool: &ToolSpec) -> Value;
    /// The JSON text between the tools and the conversation's first message.
    fn opening(&self, system: Option<&str>) -> String;
    /// Never empty.
    fn settings(&self, max_output_tokens: u32, stream: bool, dialect: Dialect) -> Value;
    fn cache(&self, key: &str, dialect: Dialect) -> Option<Value>;
    /// `None` if the provider cannot be given this output schema.
    fn format(&self, schema: Map<String, Value>, dialect: Dialect) -> Option<Value>;
    fn must_stream(&self, _max_output_tokens: u32) -> bool {
        false
    }

    /// How the format loads tools in the middle of a conversation, if it can.
    fn deferral(&self) -> Option<&dyn Deferral> {
        None
    }

    fn own_reply(&self, list: &mut List, raw: &RawValue);
    /// A reply of its own that was made under other tools or earlier messages than those now sent.
    fn outdated_reply(&self, list: &mut List, raw: &RawValue) {
        self.own_reply(list, raw);
    }
    /// `defers` says whether the request uses [`Wire::deferral`].
    fn foreign_reply(&self, list: &mut List, text: Option<&str>, calls: &[Call], defers: bool);
    fn results(&self, list: &mut List, outcomes: &[Outcome<'_>]);

    fn read(&self, body: &str) -> Result<Heard, Unread>;
    fn assembler(&self) -> Box<dyn Assembler>;
}

/// A vendor's `defer_loading`: a found tool comes in with the result that found it, so the start of the request stays.
pub(super) trait Deferral {
    /// Whether the vendor's own service does this for `model`.
    fn is_known_for(&self, model: &str) -> bool;
    /// The tool with which the vendor searches by itself, if it has this one.
    fn hosted_search(&self, search: Search) -> Option<Value>;
    /// goppi's search tool.
    fn own_search(&self, tool: &ToolSpec) -> Value;
    /// What stands for a deferred tool in the list of tools, if anything does.
    fn declaration(&self, tool: &ToolSpec) -> Option<Value>;
    /// What stands for it in the result of a search.
    fn reference(&self, tool: &ToolSpec) -> Value;
    /// Whether the searches in a reply are spelt as a request that `defers`, or does not, must have them.
    fn spells_searches(&self, _raw: &RawValue, _defers: bool) -> bool {
        true
    }
}

/// `definition`, marked as deferred.
fn deferred(mut definition: Value) -> Value {
    definition["defer_loading"] = true.into();
    definition
}

/// Puts a streamed reply together.
pub(super) trait Assembler: Send {
    /// Takes one event's data, and gives the reply when that was the last.
    fn event(&mut self, data: &str, on_text: OnText<'_>) -> Result<Option<Heard>, Unread>;

    /// The reply, if it is whole although the stream ended with no closing event.
    fn end(&mut self) -> Result<Option<Heard>, Unread> {
        Ok(None)
    }
}

/// A reply as it was read.
pub(super) struct Heard {
    pub raw: Box<RawValue>,
    pub text: String,
    pub calls: Vec<Call>,
    pub stop: Stop,
    pub usage: Option<Usage>,
    /// The service tier, where it changes the price.
    pub tier: Option<String>,
}

/// Why a successful response held no reply.
#[derive(Debug, thiserror::Error)]
pub(super) enum Unread {
    /// It held this error object.
    #[error("{0}")]
    Error(Value),
    #[error("it has no `{0}`")]
    Lacks(&'static str),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

/// A tool's result as it is sent.
pub(super) struct Outcome<'a> {
    pub call_id: Cow<'a, str>,
    pub text: Cow<'a, str>,
    pub images: Vec<&'a Image>,
    pub is_error: bool,
    /// For a search in a request that defers: the [`Deferral::reference`] of each tool that it brings in.
    pub references: Option<Vec<&'a Value>>,
}

/// The inside of a JSON array.
#[derive(Debug, Default)]
pub(super) struct List(Vec<u8>);

impl List {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn push_text(&mut self, role: &str, text: &str) {
        self.push(&json!({ "role": role, "content": text }));
    }

    fn push(&mut self, element: &impl Serialize) {
        self.splice(&[]);
        // Strings and JSON values always serialize, and a vector takes every write.
        let _ = serde_json::to_writer(&mut self.0, element);
    }

    /// Adds the JSON text that `parts` spell.
    fn splice(&mut self, parts: &[&str]) {
        if !self.0.is_empty() {
            self.0.push(b',');
        }
        parts.iter().for_each(|part| self.0.extend_from_slice(part.as_bytes()));
    }
}

/// A call as a provider would take it back: they refuse odd names and broken arguments, even from their own models.
pub(super) fn well_formed(call: &Call) -> Call {
    let name = call.name.chars().take(MAX_TOOL_NAME_CHARS).map(|c| if is_name_char(c) { c } else { '_' });
    let name = if call.name.is_empty() { "_".to_owned() } else { name.collect() };
    let args = if is_object(&call.args) { call.args.clone() } else { "{}".to_owned() };
    Call { id: call.id.clone(), name, args }
}

fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

fn is_object(text: &str) -> bool {
    text.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(text).is_ok()
}

/// Adds a call to those of a reply, under a new id if its own is missing or taken. Returns the call as it must be
/// sent back, if that is not as it came.
fn admit_call(calls: &mut Vec<Call>, id: Option<String>, name: Option<String>, args: String) -> Option<Call> {
    let id = id.filter(|id| !id.is_empty() && calls.iter().all(|call| call.id != *id));
    let kept_id = id.is_some();
    let id = id.unwrap_or_else(|| format!("call_{:016x}", fastrand::u64(..)));
    let call = Call { id, name: name.unwrap_or_default(), args };
    let mended = Some(well_formed(&call)).filter(|mended| !kept_id || *mended != call);
    calls.push(call);
    mended
}

/// A copy of the object `raw` with `fields` set.
fn amended(raw: &RawValue, fields: Value) -> serde_json::Result<Cow<'static, RawValue>> {
    let mut object: Map<String, Value> = serde_json::from_str(raw.get())?;
    object.extend(serde_json::from_value::<Map<_, _>>(fields)?);
    serde_json::value::to_raw_value(&object).map(Cow::Owned)
}

/// Adds a streamed piece to a text field.
fn append(field: &mut Value, piece: &str) {
    match field {
        Value::String(text) => text.push_str(piece),
        other => *other = piece.into(),
    }
}

fn other_stop(reason: Option<&str>) -> Stop {
    Stop::Other(reason.unwrap_or("no reason given").to_owned())
}
