//! An item's state: the fold of its events.

use serde_json::value::RawValue;

use crate::{
    Call, Ending, Event, Inquiries, Inquiry, Message, Millis, Reason, Reopening, Reply, Response, Stop, Usage,
    context::Context,
};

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

/// Who an item's work comes from.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A prompt, answered once.
    #[default]
    Task,
    /// A person who goes on talking. Its context is never replaced, since that would forget what they said.
    Chat,
    /// A person who calls one tool, with no model.
    Call,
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
    pub(crate) kind: Kind,
    pub(crate) context: Context,
    pub(crate) attempt: Attempt,
    /// Whether a call has failed since the item was last opened, in whichever context.
    pub(crate) some_call_failed: bool,
    /// Whether the context tells of writes that have since been reversed.
    context_is_stale: bool,
    /// When a person last spoke in a chat.
    pub(crate) told_at: Millis,
    replies: u32,
}

impl State {
    /// Takes in the event that happened next, at time `at`.
    pub fn apply(&mut self, at: Millis, event: Event) {
        match event {
            Event::Started { setup, prompt, briefing, written, input: _ } => {
                self.context = Context::new(setup, prompt, &briefing, written, self.context.next_call());
                (self.context_is_stale, self.phase) = (false, Phase::Working);
            }
            Event::Told { text, setup } => self.take_told(at, text, setup),
            Event::Called { call, by: _ } => self.take_call(call),
            Event::Replied { reply, ms, throttled_ms: _ } => {
                self.attempt.spent = self.spent().saturating_add(ms);
                self.attempt.turns += 1;
                self.replies += 1;
                self.context.add_reply(reply);
            }
            Event::Corrected { reason, text } => {
                self.context.corrections.push(reason);
                self.context.push(Message::User(text));
            }
            Event::Returned(returned) => {
                self.some_call_failed |= returned.outcome.failed();
                self.context.add_result(returned);
            }
            Event::Lost { call, message, ms } => {
                if let Some(call) = self.context.open_call(call) {
                    call.lost = (call.lost.0 + 1, message);
                    call.ms = call.ms.saturating_add(ms);
                }
            }
            Event::Asked(inquiry) => drop(self.take_asked(*inquiry)),
            Event::Answered(response) => drop(self.take_answered(*response)),
            Event::Overflowed { tokens, message: _ } => {
                (self.context.too_large, self.context.is_refused) = (Some(tokens), true)
            }
            Event::Shortened(how) => self.context.shorten(how),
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

    /// The conversation as the model sees it.
    pub fn messages(&self) -> &[Message] {
        &self.context.messages
    }

    /// How many of the messages were there when something before them last changed. Reasoning that a provider has
    /// bound to what came before it is void in those.
    pub fn rewritten(&self) -> usize {
        self.context.rewritten
    }

    /// The deferred tools that are now on offer.
    pub fn loaded(&self) -> &[String] {
        &self.context.loaded
    }

    /// How many of the messages were there when a tool was last put on offer.
    pub fn loaded_at(&self) -> usize {
        self.context.loaded_at
    }

    /// Those of the [`loaded`](Self::loaded) tools that no result among the messages brings with it, and so must be in
    /// the request's list of tools. They change only with a rewrite.
    pub fn listed(&self) -> &[String] {
        &self.context.listed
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

    /// The model's answer, or the result of a person's call, if the item completed on one.
    pub fn answer(&self) -> Option<&str> {
        self.ending().filter(|ending| ending.reason == Reason::Completed)?;
        match self.kind {
            Kind::Call => self.context.calls.last()?.result.as_ref().map(|result| result.text.as_str()),
            Kind::Task | Kind::Chat => self.context.latest_reply().map(|reply| reply.text.as_str()),
        }
    }

    /// The call with this number, if it belongs to the current context.
    pub fn call(&self, number: u32) -> Option<&Call> {
        self.context.call(number).map(|state| &state.call)
    }

    /// What the server has asked for the call with this number.
    pub fn inquiries(&self, number: u32) -> Inquiries {
        self.context.call(number).map(|call| call.inquiries.clone()).unwrap_or_default()
    }

    /// How many replies the item has had in its whole life.
    pub fn turn(&self) -> u32 {
        self.replies
    }

    /// Whether its writes are being reversed.
    pub fn is_undoing(&self) -> bool {
        matches!(self.phase, Phase::Undoing { .. })
    }

    /// The attempt's working time. Calls that ran side by side count once.
    pub(crate) fn spent(&self) -> Millis {
        self.attempt.spent.saturating_add(self.context.latest_calls().iter().map(|call| call.ms).max().unwrap_or(0))
    }

    fn take_asked(&mut self, inquiry: Inquiry) -> Option<()> {
        let slot = inquiry.slot?;
        let inquiries = &mut self.context.open_call(slot.call)?.inquiries;
        inquiries.truncate(slot.number);
        inquiries.push((inquiry, None));
        Some(())
    }

    fn take_answered(&mut self, response: Response) -> Option<()> {
        let slot = response.slot?;
        let inquiries = &mut self.context.open_call(slot.call)?.inquiries;
        match response.by {
            Some(_) => inquiries.get_mut(slot.number)?.1 = Some(response.answer),
            // It was withdrawn, so a call that goes on after all asks afresh.
            None => inquiries.clear(),
        }
        Some(())
    }

    fn take_told(&mut self, at: Millis, text: String, setup: String) {
        (self.kind, self.told_at) = (Kind::Chat, at);
        // The first thing said is the item's prompt.
        if !self.context.messages.is_empty() {
            self.context.add_told(text, setup);
            self.begin_attempt(Attempt::default());
            (self.some_call_failed, self.phase) = (false, Phase::Working);
        }
    }

    fn take_call(&mut self, call: Call) {
        (self.kind, self.phase) = (Kind::Call, Phase::Working);
        self.context.add_reply(Reply {
            model: String::new(),
            raw: RawValue::NULL.to_owned(),
            text: String::new(),
            calls: vec![call],
            stop: Stop::Finished,
            usage: Usage::default(),
            cost_usd: Some(0.0),
        });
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
