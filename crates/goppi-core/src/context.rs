//! One conversation with the model: its messages as the model sees them, and its calls with their whole results.

use std::collections::BTreeSet;

use crate::{
    Call, Inquiries, Message, Millis, Outcome, Reason, Reply, Returned, Shortening, Stop, ToolResult,
    json::excerpt,
    recall::{self, RECALL},
};

/// What a provider wraps around each message, call and result.
const FRAME_BYTES: u64 = 60;
/// A picture costs up to about 1,600 tokens, whatever its size in bytes.
const IMAGE_BYTES: u64 = 5_000;

/// A tool call of the context.
#[derive(Debug, Clone)]
pub(crate) struct CallState {
    pub number: u32,
    pub call: Call,
    pub result: Option<Returned>,
    /// How many sends of this attempt got no reply, and why the last did not.
    pub lost: (u32, String),
    /// What its server has asked for it.
    pub inquiries: Inquiries,
    /// Time waited for it in this attempt.
    pub ms: Millis,
    /// The message that holds its result, and its place in there. `None` until then, and after a summary.
    pub shown_at: Option<(usize, usize)>,
}

impl CallState {
    pub fn outcome(&self) -> Option<Outcome> {
        self.result.as_ref().map(|result| result.outcome)
    }

    /// Whether its result outlasts shortening: the record of writes does, and so do the skills that were loaded.
    pub fn is_lasting(&self) -> bool {
        self.wrote() || matches!(self.outcome(), Some(Outcome::Denied | Outcome::Instructed))
    }

    /// Whether a write stands behind its result, be it a sub-agent's.
    pub fn wrote(&self) -> bool {
        self.result
            .as_ref()
            .is_some_and(|result| result.wrote || matches!(result.outcome, Outcome::Written | Outcome::Repeat))
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Context {
    pub setup: String,
    pub prompt: String,
    pub messages: Vec<Message>,
    pub calls: Vec<CallState>,
    /// Where the calls of the latest reply begin in `calls`.
    pub latest: usize,
    /// The number of its first call.
    pub first_call: u32,
    /// Where the calls made since a person last spoke begin in `calls`.
    pub exchange: usize,
    /// The tools that earlier contexts wrote with.
    pub written: BTreeSet<String>,
    pub corrections: Vec<Reason>,
    /// The deferred tools that are now on offer, in the order they were found.
    pub loaded: Vec<String>,
    /// How many messages were there when `loaded` last grew.
    pub loaded_at: usize,
    /// Those of `loaded` that no result in `messages` brings with it.
    pub listed: Vec<String>,
    /// The tools that a search found once more. A provider that loads tools in place counts them each time.
    pub found_again: Vec<String>,
    /// How many times in a row the model was asked for a summary and gave none.
    pub failed_summaries: u32,
    /// How many messages were there when something before them last changed.
    pub rewritten: usize,
    /// The size of `messages`.
    pub bytes: u64,
    /// The tokens that the provider last counted, and `bytes` at that point. `None` after a rewrite.
    pub counted: Option<(u64, u64)>,
    /// The size in tokens that the provider has shown to be too much.
    pub too_large: Option<u64>,
    /// Whether it has been refused as too large, and has not changed since.
    pub is_refused: bool,
    /// The results of calls below this number are masked.
    pub masked: u32,
    /// What the latest results were cut to, if they were.
    pub preview: Option<usize>,
    /// The least that any result was cut to, which is a size that fits.
    pub smallest_preview: Option<usize>,
    /// The first message without any summary, and what the person said last.
    opening: String,
    last_told: Option<String>,
}

pub(crate) fn result_bytes(result: &ToolResult) -> u64 {
    result.text.len() as u64 + result.images.len() as u64 * IMAGE_BYTES + FRAME_BYTES
}

fn bytes_of(message: &Message) -> u64 {
    match message {
        Message::User(text) => text.len() as u64 + FRAME_BYTES,
        Message::Assistant(reply) => reply.raw.get().len() as u64,
        Message::Results(results) => results.iter().map(result_bytes).sum(),
    }
}

impl Context {
    pub fn new(setup: String, prompt: String, briefing: &str, written: Vec<String>, first_call: u32) -> Self {
        let opening = if briefing.is_empty() { prompt.clone() } else { format!("{prompt}\n\n{briefing}") };
        let mut context = Self { setup, prompt, first_call, written: written.into_iter().collect(), ..Self::default() };
        context.push(Message::User(opening.clone()));
        Self { opening, ..context }
    }

    pub fn push(&mut self, message: Message) {
        self.bytes += bytes_of(&message);
        self.messages.push(message);
    }

    /// The number that the next call gets.
    pub fn next_call(&self) -> u32 {
        self.first_call + self.calls.len() as u32
    }

    pub fn call(&self, number: u32) -> Option<&CallState> {
        self.calls.get(number.checked_sub(self.first_call)? as usize)
    }

    pub fn latest_calls(&self) -> &[CallState] {
        &self.calls[self.latest..]
    }

    /// The calls that bear on the answer now being given.
    pub fn exchange_calls(&self) -> &[CallState] {
        &self.calls[self.exchange..]
    }

    /// The reply that the conversation ends with, if it ends with one.
    pub fn latest_reply(&self) -> Option<&Reply> {
        match self.messages.last() {
            Some(Message::Assistant(reply)) => Some(reply),
            _ => None,
        }
    }

    pub fn open_call(&mut self, number: u32) -> Option<&mut CallState> {
        self.calls[self.latest..].iter_mut().find(|call| call.number == number && call.result.is_none())
    }

    /// A call's result as the model sees it.
    pub fn shown(&self, call: &CallState) -> Option<&ToolResult> {
        let (message, slot) = call.shown_at?;
        match self.messages.get(message)? {
            Message::Results(results) => results.get(slot),
            _ => None,
        }
    }

    pub fn add_reply(&mut self, reply: Reply) {
        self.latest = self.calls.len();
        for call in &reply.calls {
            let (number, call) = (self.next_call(), call.clone());
            self.calls.push(CallState {
                number,
                call,
                result: None,
                lost: (0, String::new()),
                inquiries: Vec::new(),
                ms: 0,
                shown_at: None,
            });
        }
        let usage = reply.usage;
        self.push(Message::Assistant(reply));
        self.counted = (usage.input > 0).then_some((usage.input.saturating_add(usage.output), self.bytes));
        (self.preview, self.is_refused) = (None, false);
    }

    pub fn add_result(&mut self, returned: Returned) {
        let Some(call) = self.open_call(returned.call) else { return };
        call.ms = call.ms.saturating_add(returned.ms);
        let found = returned.found.clone();
        call.result = Some(returned);
        for name in found {
            if !self.load(&name) {
                self.found_again.push(name);
                self.counted = None;
            }
        }
        if self.latest_calls().iter().any(|call| call.result.is_none()) {
            return;
        }
        let (message, mut results) = (self.messages.len(), Vec::new());
        for call in &mut self.calls[self.latest..] {
            call.shown_at = Some((message, results.len()));
            results.extend(call.result.as_ref().map(|result| ToolResult {
                call_id: call.call.id.clone(),
                text: result.text.clone(),
                images: result.images.clone(),
                is_error: !result.outcome.succeeded(),
                found: result.found.clone(),
            }));
        }
        self.push(Message::Results(results));
    }

    /// Gives whether the tool is new.
    fn load(&mut self, name: &str) -> bool {
        let is_new = !self.loaded.iter().any(|loaded| loaded == name);
        if is_new {
            self.loaded.push(name.to_owned());
            (self.loaded_at, self.counted) = (self.messages.len(), None);
        }
        is_new
    }

    /// A person speaks. Whatever the model left half done is closed first, since providers refuse an unanswered call.
    pub fn add_told(&mut self, text: String, setup: String) {
        if self.latest_reply().is_some_and(|reply| reply.stop != Stop::Finished) {
            self.messages.pop();
            self.rewrite();
        } else {
            let open: Vec<_> =
                self.latest_calls().iter().filter(|it| it.result.is_none()).map(|it| it.number).collect();
            let unanswered =
                |call| Returned::new(call, Outcome::Error, "The call was interrupted before it had a result.");
            open.into_iter().for_each(|call| self.add_result(unanswered(call)));
        }
        if setup != self.setup {
            self.setup = setup;
            self.rewrite();
        }
        (self.latest, self.exchange, self.last_told) = (self.calls.len(), self.calls.len(), Some(text.clone()));
        (self.corrections, self.is_refused, self.failed_summaries) = (Vec::new(), false, 0);
        self.push(Message::User(text));
    }

    pub fn shorten(&mut self, how: Shortening) {
        if how.is_void() {
            self.failed_summaries += 1;
            return;
        }
        (self.is_refused, self.failed_summaries) = (false, 0);
        let offers_more = self.load(RECALL);
        if offers_more {
            self.listed.push(RECALL.to_owned());
        }
        match how {
            Shortening::Preview { bytes } => {
                self.preview = Some(bytes);
                self.smallest_preview = self.smallest_preview.into_iter().chain([bytes]).min();
                self.replace_results(self.latest..self.calls.len(), |call, result| {
                    recall::preview(call, result, bytes)
                });
                // These results have not been sent yet, so that what the provider has seen still stands.
                if !offers_more {
                    self.bytes = self.messages.iter().map(bytes_of).sum();
                    return;
                }
            }
            Shortening::Mask { before } => {
                let index = |number: u32| (number.saturating_sub(self.first_call) as usize).min(self.calls.len());
                let range = index(self.masked.min(before))..index(before);
                self.replace_results(range, |call, _| (!call.is_lasting()).then(|| recall::stub(call.number)));
                self.masked = before;
            }
            Shortening::Summary { reply, .. } => self.summarize(&reply.text),
        }
        self.rewrite();
    }

    fn replace_results(
        &mut self,
        calls: std::ops::Range<usize>,
        text_for: impl Fn(&CallState, &Returned) -> Option<String>,
    ) {
        for call in &self.calls[calls] {
            let Some(((message, slot), result)) = call.shown_at.zip(call.result.as_ref()) else { continue };
            if let Some(Message::Results(results)) = self.messages.get_mut(message)
                && let Some((shown, text)) = results.get_mut(slot).zip(text_for(call, result))
                && (text.len() < shown.text.len() || !shown.images.is_empty())
            {
                let is_stub = text == recall::stub(call.number);
                shown.text = text;
                shown.images.retain(|_| !is_stub);
            }
        }
    }

    /// Where the messages that a summary leaves in place begin: at the latest reply that still matters, or at what a
    /// person has just said.
    pub fn summary_end(&self) -> usize {
        let kept = if matches!(self.messages.last(), Some(Message::Results(_))) { 2 } else { 1 };
        self.messages.len().saturating_sub(kept).max(1)
    }

    fn summarize(&mut self, summary: &str) {
        let end = self.summary_end().min(self.messages.len());
        let mut opening =
            format!("{}\n\nThe work so far was too long to keep. Your own notes on it:\n{summary}", self.opening);
        for call in &mut self.calls {
            call.shown_at = call.shown_at.filter(|(message, _)| *message >= end).map(|(at, slot)| (at + 1 - end, slot));
            if let Some(result) = call.result.as_ref().filter(|_| call.is_lasting() && call.shown_at.is_none()) {
                let text = if result.outcome == Outcome::Instructed {
                    result.text.clone()
                } else {
                    excerpt(&result.text, 500)
                };
                opening += &format!(
                    "\n\nEarlier call: {} {}\nIts result: {text}",
                    call.call.name,
                    excerpt(&call.call.args, 500)
                );
            }
        }
        let is_told_kept =
            matches!(self.messages.last(), Some(Message::User(text)) if Some(text) == self.last_told.as_ref());
        if let Some(told) = self.last_told.as_ref().filter(|_| !is_told_kept) {
            opening += &format!("\n\nThe person's latest message:\n{told}");
        }
        self.messages.splice(..end, [Message::User(opening)]);
        self.list_found_tools();
    }

    /// Keeps tools on offer although the messages that brought them are gone. A provider's own search does not say
    /// what it found, so the tools that were called stand for that.
    fn list_found_tools(&mut self) {
        let called: BTreeSet<_> = self.calls.iter().map(|call| call.call.name.clone()).collect();
        called.iter().for_each(|name| _ = self.load(name));
        let shown = self.calls.iter().filter_map(|call| self.shown(call));
        let brought: BTreeSet<_> = shown.flat_map(|result| &result.found).collect();
        let stays = |name: &&String| self.listed.contains(name) || !brought.contains(name);
        self.listed = self.loaded.iter().filter(stays).cloned().collect();
    }

    fn rewrite(&mut self) {
        (self.rewritten, self.counted) = (self.messages.len(), None);
        self.bytes = self.messages.iter().map(bytes_of).sum();
    }
}
