//! Joins a request from pieces that are each encoded once.

use std::collections::HashMap;

use goppi_core::{Call, Image, Message, RECALL, Reply, SEARCH, Search, Setup, Stop, ToolResult, ToolSpec};
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::{
    ProviderConfig,
    config::LIMIT_FIELDS,
    schema,
    wire::{Deferral, Dialect, List, Outcome, Wire, well_formed},
};

/// The picture formats that both vendors read.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// Anthropic's limit, the lower of the two.
const MAX_IMAGE_BASE64_BYTES: usize = 5 * 1024 * 1024;

/// What all requests of a run have in common, encoded. Its bytes never change, so providers can cache them.
#[derive(Debug)]
pub struct Prefix {
    /// Up to the first message of the conversation.
    head: Vec<u8>,
    /// From the end of the conversation on, for each [`Shape`].
    tails: Vec<Vec<u8>>,
    /// If the provider loads deferred tools itself: what stands for each in the result of a search.
    references: Option<HashMap<String, Value>>,
    /// The part of `head` that declares deferred tools, which the model is not shown.
    hidden_bytes: usize,
    pub(super) max_output_tokens: u32,
    /// Whether a request that enforces the output schema would keep the model from calling tools.
    pub(super) format_blocks_tools: bool,
}

/// The choices that are made for each request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Shape {
    pub stream: bool,
    /// Whether to send the prompt-cache controls.
    pub cache: bool,
    /// Whether to send the output schema.
    pub format: bool,
}

impl Shape {
    fn all() -> impl Iterator<Item = Self> {
        (0..8).map(|bits| Self { stream: bits & 1 != 0, cache: bits & 2 != 0, format: bits & 4 != 0 })
    }

    fn index(self) -> usize {
        usize::from(self.stream) | usize::from(self.cache) << 1 | usize::from(self.format) << 2
    }
}

impl Prefix {
    /// By the rule of thumb that providers' own rate limiters use: four bytes of text to a token.
    pub(super) fn estimate_tokens(&self, transcript: &Transcript) -> usize {
        (self.head.len() + transcript.list.bytes().len()).saturating_sub(transcript.image_bytes + self.hidden_bytes) / 4
    }

    pub(super) fn join(&self, transcript: &Transcript, shape: Shape) -> Vec<u8> {
        let messages = transcript.list.bytes();
        let comma: &[u8] = if self.head.ends_with(b"[") || messages.is_empty() { b"" } else { b"," };
        [&self.head, comma, messages, &self.tails[shape.index()]].concat()
    }
}

/// One item's conversation, encoded. Messages may only be added: start a new one when the history is rewritten.
#[derive(Debug, Default)]
pub struct Transcript {
    list: List,
    seen: usize,
    /// The part of `list` that is pictures.
    image_bytes: usize,
    images_refused: bool,
    /// How many of the messages were made under other tools or earlier messages than those now sent.
    outdated: usize,
}

impl Transcript {
    /// Takes note that something before the first `count` messages changed after they were made.
    pub(crate) fn outdate(&mut self, count: usize) {
        if count > self.outdated {
            *self = Self { outdated: count, images_refused: self.images_refused, ..Self::default() };
        }
    }

    /// Starts again with notes in place of pictures. False if there were none.
    pub(super) fn drop_images(&mut self) -> bool {
        let had_images = self.image_bytes > 0;
        if had_images {
            *self = Self { images_refused: true, outdated: self.seen, ..Self::default() };
        }
        had_images
    }
}

/// Encodes for one model.
pub(super) struct Encoder {
    spec: String,
    pub name: String,
    pub wire: &'static dyn Wire,
    pub dialect: Dialect,
    stream: Option<bool>,
    defer_loading: Option<bool>,
    extra: Map<String, Value>,
}

impl Encoder {
    pub fn new(spec: &str, name: &str, wire: &'static dyn Wire, dialect: Dialect, config: &ProviderConfig) -> Self {
        let (spec, name) = (spec.to_owned(), name.to_owned());
        Self {
            spec,
            name,
            wire,
            dialect,
            stream: config.stream,
            defer_loading: config.defer_loading,
            extra: config.request.clone(),
        }
    }

    pub fn spec(&self) -> &str {
        &self.spec
    }

    pub fn should_stream(&self, prefix: &Prefix, watched: bool) -> bool {
        self.stream.unwrap_or(watched || self.wire.must_stream(prefix.max_output_tokens))
    }

    /// The limit on a reply: the one in `[provider] request` if there is one, else `usual`.
    pub fn output_limit(&self, usual: u32) -> u32 {
        let given = LIMIT_FIELDS.iter().find_map(|field| self.extra.get(*field)?.as_u64());
        given.map_or(usual, |limit| u32::try_from(limit).unwrap_or(u32::MAX))
    }

    /// How the provider loads the tools that `search` finds, unless they are to be added to the list of tools.
    pub fn deferral(&self, search: Option<Search>) -> Option<&dyn Deferral> {
        let deferral = self.wire.deferral()?;
        let is_known = self.dialect == Dialect::Vendor && deferral.is_known_for(&self.name);
        match search? {
            Search::Own => self.defer_loading.unwrap_or(is_known).then_some(deferral),
            hosted => deferral.hosted_search(hosted).map(|_| deferral),
        }
    }

    /// The tools that the model is shown from the start: those that are not deferred, then the `listed` ones.
    fn shown_tools(&self, setup: &Setup, listed: &[String]) -> Vec<Value> {
        let deferral = self.deferral(setup.search);
        let define = |tool: &ToolSpec| match deferral {
            Some(deferral) if tool.name == SEARCH => deferral.own_search(tool),
            _ => self.wire.tool(tool),
        };
        let hosted = deferral.zip(setup.search).and_then(|(deferral, search)| deferral.hosted_search(search));
        let found =
            listed.iter().filter_map(|name| setup.tools.iter().find(|tool| tool.deferred && tool.name == *name));
        hosted.into_iter().chain(setup.tools.iter().filter(|tool| !tool.deferred).chain(found).map(define)).collect()
    }

    /// `listed` names the deferred tools that are put in view.
    pub fn prefix(&self, setup: &Setup, listed: &[String], max_output_tokens: u32) -> Prefix {
        let (mut tools, deferral) = (self.shown_tools(setup, listed), self.deferral(setup.search));
        let format = setup.output.as_ref().and_then(|output| self.wire.format(schema::inlined(output), self.dialect));
        let format_blocks_tools = format.is_some() && self.dialect == Dialect::Ollama && !tools.is_empty();
        // Ollama enforces a schema without showing it to the model.
        let system = match setup.output.as_ref().filter(|_| format.is_none() || self.dialect == Dialect::Ollama) {
            Some(output) => &format!(
                "{}\n\nYour final answer must be nothing but JSON that fits this JSON Schema:\n{output}",
                setup.skill
            ),
            None => &setup.skill,
        };
        let system = Some(system.as_str()).filter(|system| !system.trim().is_empty());
        // No search may find the tool that reads shortened results: it comes with the first of them.
        let hidden = || setup.tools.iter().filter(|it| it.deferred && it.name != RECALL && !listed.contains(&it.name));
        let references = deferral.map(|it| hidden().map(|tool| (tool.name.clone(), it.reference(tool))).collect());
        let shown = tools.len();
        tools.extend(hidden().filter_map(|tool| deferral?.declaration(tool)));
        let hidden_bytes = tools[shown..].iter().map(|tool| tool.to_string().len()).sum();
        let mut head = format!(r#"{{"model":{}"#, Value::from(self.name.as_str()));
        if !tools.is_empty() {
            head += &format!(r#","tools":{}"#, Value::from(tools));
        }
        head += &self.wire.opening(system);
        let cache_key = format!("goppi-{}", hex::encode(&Sha256::digest(&head)[..12]));
        let tail = |shape: Shape| {
            let mut fields = self.wire.settings(max_output_tokens, shape.stream, self.dialect);
            let stream = shape.stream.then(|| serde_json::json!({ "stream": true }));
            let cache = self.wire.cache(&cache_key, self.dialect).filter(|_| shape.cache);
            let optional = [stream, cache, format.clone().filter(|_| shape.format), Some(self.extra.clone().into())];
            optional.into_iter().flatten().for_each(|more| merge(&mut fields, more));
            for field in LIMIT_FIELDS.into_iter().filter(|field| self.extra.get(*field).is_some_and(Value::is_u64)) {
                fields[field] = max_output_tokens.into();
            }
            if let (Some(fields), true) = (fields.as_object_mut(), self.extra.contains_key("max_completion_tokens")) {
                fields.shift_remove("max_tokens");
            }
            fields.to_string().replacen('{', "],", 1).into_bytes()
        };
        let tails = Shape::all().map(tail).collect();
        Prefix { head: head.into_bytes(), tails, references, hidden_bytes, max_output_tokens, format_blocks_tools }
    }

    /// Encodes the messages that `transcript` has not seen.
    pub fn catch_up(&self, prefix: &Prefix, transcript: &mut Transcript, messages: &[Message]) {
        let defers = prefix.references.is_some();
        for (at, message) in messages.iter().enumerate().skip(transcript.seen) {
            match (message, messages[..at].last()) {
                (Message::User(text), _) => transcript.list.push_text("user", text),
                (Message::Assistant(reply), _) => self.reply(transcript, reply, at, defers),
                (Message::Results(results), Some(Message::Assistant(reply))) => {
                    let foreign_at = (!self.is_own(reply, defers)).then_some(at - 1);
                    self.results(prefix, transcript, (&reply.calls, results), foreign_at);
                }
                (Message::Results(results), _) => self.results(prefix, transcript, (&[], results), None),
            }
        }
        transcript.seen = messages.len();
    }

    /// Whether the reply's own bytes can be sent back.
    fn is_own(&self, reply: &Reply, defers: bool) -> bool {
        let searches = reply.calls.iter().any(|call| call.name == SEARCH);
        let deferral = self.wire.deferral().filter(|_| searches);
        reply.model == self.spec && deferral.is_none_or(|deferral| deferral.spells_searches(&reply.raw, defers))
    }

    fn reply(&self, transcript: &mut Transcript, reply: &Reply, at: usize, defers: bool) {
        let list = &mut transcript.list;
        // Providers refuse a turn that says nothing, even one of their own.
        let is_empty = reply.text.trim().is_empty() && reply.calls.is_empty();
        if self.is_own(reply, defers) && (!is_empty || reply.stop == Stop::Paused) {
            match at < transcript.outdated {
                true => self.wire.outdated_reply(list, &reply.raw),
                false => self.wire.own_reply(list, &reply.raw),
            }
        } else if !is_empty {
            let portable = |(nth, call): (usize, &Call)| Call { id: portable_id(at, nth), ..well_formed(call) };
            let calls: Vec<_> = reply.calls.iter().enumerate().map(portable).collect();
            let text = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty());
            self.wire.foreign_reply(list, text, &calls, defers);
        }
    }

    /// `foreign_at` is where the calls are, if another model made them.
    fn results(
        &self,
        prefix: &Prefix,
        transcript: &mut Transcript,
        (calls, results): (&[Call], &[ToolResult]),
        foreign_at: Option<usize>,
    ) {
        let takes_images = !transcript.images_refused && self.dialect != Dialect::Embedded;
        let can_send = |image: &&Image| {
            takes_images
                && IMAGE_TYPES.contains(&image.media_type.as_str())
                && image.base64.len() <= MAX_IMAGE_BASE64_BYTES
        };
        let mut outcomes = Vec::with_capacity(results.len());
        for (nth, result) in results.iter().enumerate() {
            let (images, left_out): (Vec<_>, Vec<_>) = result.images.iter().partition(can_send);
            let mut text = std::borrow::Cow::from(&result.text);
            for image in left_out {
                *text.to_mut() += &format!("\n[A picture ({}) that this model cannot be shown.]", image.media_type);
            }
            transcript.image_bytes += images.iter().map(|image| image.base64.len()).sum::<usize>();
            let call_id = foreign_at.map_or((&result.call_id).into(), |at| portable_id(at, nth).into());
            let known = prefix.references.as_ref().filter(|_| calls.get(nth).is_some_and(|call| call.name == SEARCH));
            let references = known.map(|known| result.found.iter().filter_map(|name| known.get(name)).collect());
            outcomes.push(Outcome { call_id, text, images, is_error: result.is_error, references });
        }
        self.wire.results(&mut transcript.list, &outcomes);
    }
}

/// An id that is unique in the conversation and meets every provider's rules, which another's own id may not.
fn portable_id(message: usize, call: usize) -> String {
    format!("call_{message}_{call}")
}

fn merge(into: &mut Value, more: Value) {
    match (into, more) {
        (Value::Object(into), Value::Object(more)) => {
            more.into_iter().for_each(|(name, value)| merge(into.entry(name).or_insert(Value::Null), value));
        }
        (into, more) => *into = more,
    }
}
