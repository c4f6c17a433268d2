//! An item's state: the fold of its events.

use std::collections::BTreeSet;

use crate::{Call, Ending, Event, Message, Millis, Outcome, Reason, Reopening, Reply, Returned, ToolResult};

/// Where an item stands.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) enum Phase {
    /// It needs a fresh context.
    #[default]
    Fresh,
    Working,
    Undoing {
        ending: Ending,
        since: Millis,
    },
    Finished(Ending),
}

/// A tool call of the current context.
#[derive(Debug, Clone)]
pub(crate) struct CallState {
    pub number: u32,
    pub call: Call,
    pub result: Option<Returned>,
    /// How many sends of this attempt got no reply, and why the last did not.
    pub lost: (u32, String),
    /// Time waited for it in this attempt.
    pub ms: Millis,
}

impl CallState {
    pub fn outcome(&self) -> Option<Outcome> {
        self.result.as_ref().map(|result| result.outcome)
    }
}

/// One conversation with the model.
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
    /// The tools that earlier contexts wrote with.
    pub written: BTreeSet<String>,
    pub corrections: Vec<Reason>,
}

/// What the current attempt has used up.
#[derive(Debug, Clone, Default)]
pub(crate) struct Attempt {
    /// Counted from 0.
    pub number: u32,
    pub turns: u32,
    pub resume_at: Millis,
    /// Working time, apart from the calls of the latest reply.
    spent: Millis,
}

/// Everything that the loop knows about an item.
#[derive(Debug, Clone, Default)]
pub struct State {
    pub(crate) phase: Phase,
    pub(crate) context: Context,
    pub(crate) attempt: Attempt,
    /// Whether a call has failed since the item was last opened, in whichever context.
    pub(crate) some_call_failed: bool,
    /// Whether the context tells of writes that have since been reversed.
    context_is_stale: bool,
    next_call: u32,
    replies: u32,
}

impl State {
    /// Takes in the event that happened next, at time `at`.
    pub fn apply(&mut self, at: Millis, event: Event) {
        match event {
            Event::Started { setup, prompt, briefing, written, input: _ } => {
                let opening = if briefing.is_empty() { prompt.clone() } else { format!("{prompt}\n\n{briefing}") };
                self.context = Context {
                    setup,
                    prompt,
                    messages: vec![Message::User(opening)],
                    first_call: self.next_call,
                    written: written.into_iter().collect(),
                    ..Context::default()
                };
                self.context_is_stale = false;
                self.phase = Phase::Working;
            }
            Event::Replied { reply, ms, throttled_ms: _ } => self.take_reply(reply, ms),
            Event::Corrected { reason, text } => {
                self.context.corrections.push(reason);
                self.context.messages.push(Message::User(text));
            }
            Event::Returned(returned) => self.take_result(returned),
            Event::Lost { call, message, ms } => {
                if let Some(call) = self.open_call(call) {
                    call.lost = (call.lost.0 + 1, message);
                    call.ms = call.ms.saturating_add(ms);
                }
            }
            // A write's life is kept in the ledger, where other items and people can see it.
            Event::Write { .. } | Event::Rehearsed { .. } => {}
            Event::AttemptEnded { ending, resume_at } => {
                self.begin_attempt(Attempt { number: self.attempt.number + 1, resume_at, ..Attempt::default() });
                self.phase = if ending.reason.is_transient() { Phase::Working } else { Phase::Fresh };
            }
            Event::Undoing { ending, by: _ } => {
                self.context_is_stale = true;
                self.phase = Phase::Undoing { ending, since: at };
            }
            Event::Finished(ending) => self.phase = Phase::Finished(ending),
            Event::Reopened(why) => self.reopen(why),
        }
    }

    /// The conversation so far.
    pub fn messages(&self) -> &[Message] {
        &self.context.messages
    }

    /// The hash of the [`Setup`](crate::Setup) that the conversation started with.
    pub fn setup(&self) -> &str {
        &self.context.setup
    }

    /// How the item ended, if it has.
    pub fn ending(&self) -> Option<&Ending> {
        match &self.phase {
            Phase::Finished(ending) => Some(ending),
            _ => None,
        }
    }

    /// The model's answer, if the item completed on one.
    pub fn answer(&self) -> Option<&str> {
        self.ending().filter(|ending| ending.reason == Reason::Completed)?;
        self.latest_reply().map(|reply| reply.text.as_str())
    }

    /// The call with this number, if it belongs to the current context.
    pub fn call(&self, number: u32) -> Option<&Call> {
        let index = number.checked_sub(self.context.first_call)?;
        self.context.calls.get(index as usize).map(|state| &state.call)
    }

    /// How many replies the item has had in its whole life.
    pub fn turn(&self) -> u32 {
        self.replies
    }

    /// Whether its writes are being reversed.
    pub fn is_undoing(&self) -> bool {
        matches!(self.phase, Phase::Undoing { .. })
    }

    /// The reply that the conversation ends with, if it ends with one.
    pub(crate) fn latest_reply(&self) -> Option<&Reply> {
        match self.context.messages.last() {
            Some(Message::Assistant(reply)) => Some(reply),
            _ => None,
        }
    }

    pub(crate) fn latest_calls(&self) -> &[CallState] {
        &self.context.calls[self.context.latest..]
    }

    /// The attempt's working time. Calls that ran side by side count once.
    pub(crate) fn spent(&self) -> Millis {
        self.attempt.spent.saturating_add(self.latest_calls().iter().map(|call| call.ms).max().unwrap_or(0))
    }

    fn take_reply(&mut self, reply: Reply, ms: Millis) {
        self.attempt.spent = self.spent().saturating_add(ms);
        self.attempt.turns += 1;
        self.replies += 1;
        self.context.latest = self.context.calls.len();
        for call in &reply.calls {
            let (number, call) = (self.next_call, call.clone());
            self.context.calls.push(CallState { number, call, result: None, lost: (0, String::new()), ms: 0 });
            self.next_call += 1;
        }
        self.context.messages.push(Message::Assistant(reply));
    }

    fn open_call(&mut self, number: u32) -> Option<&mut CallState> {
        let latest = &mut self.context.calls[self.context.latest..];
        latest.iter_mut().find(|call| call.number == number && call.result.is_none())
    }

    fn take_result(&mut self, returned: Returned) {
        let failed = returned.outcome.failed();
        let Some(call) = self.open_call(returned.call) else { return };
        call.ms = call.ms.saturating_add(returned.ms);
        call.result = Some(returned);
        self.some_call_failed |= failed;
        if self.latest_calls().iter().all(|call| call.result.is_some()) {
            let results = self.latest_calls().iter().filter_map(|call| {
                call.result.as_ref().map(|result| ToolResult {
                    call_id: call.call.id.clone(),
                    text: result.text.clone(),
                    images: result.images.clone(),
                    is_error: !result.outcome.succeeded(),
                })
            });
            self.context.messages.push(Message::Results(results.collect()));
        }
    }

    fn begin_attempt(&mut self, attempt: Attempt) {
        self.attempt = attempt;
        for call in &mut self.context.calls[self.context.latest..] {
            (call.lost.0, call.ms) = (0, 0);
        }
    }

    fn reopen(&mut self, why: Reopening) {
        let goes_on = match &self.phase {
            // Reversing comes first, or the next context would build on half of the writes.
            Phase::Undoing { .. } => return,
            Phase::Finished(ending) => why == Reopening::Retry && ending.reason.is_transient(),
            Phase::Fresh | Phase::Working => false,
        };
        self.begin_attempt(Attempt::default());
        if goes_on && !self.context_is_stale {
            self.phase = Phase::Working;
        } else {
            self.some_call_failed = false;
            self.phase = Phase::Fresh;
        }
    }
}
