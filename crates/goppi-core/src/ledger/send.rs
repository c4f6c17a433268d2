//! The one way in which a write leaves: an intent, then a single send, then its outcome.

use std::{sync::Arc, time::Duration};

use serde_json::Value;

use super::{
    Change, Claim, Doubt, Draft, Entry, Invocation, Permit, Status, Then, Verdict, WriteId, WriteRule, consult::Desk,
};
use crate::{Ending, Event, Millis, Outcome, Reason, Returned, State, Task, ToolFault, ToolReply, digest_json};

const NOT_OK: &str = "The write failed, since `";
const NOT_OK_FOR: &str = "` does not hold for: ";

/// A write that is cleared to be sent.
pub(super) struct Sending<'a> {
    pub id: WriteId,
    pub draft: &'a Draft,
    /// An undo has its original's.
    pub rule: Option<&'a Arc<WriteRule>>,
    pub permit: Permit,
    /// The call that the outcome answers.
    pub answers: Option<u32>,
    /// The send in doubt that this one repeats, under the same idempotency value.
    pub repeats: Option<&'a Entry>,
    pub tries: u32,
}

impl<'a> Sending<'a> {
    pub fn claimed(claim: &'a Claim, permit: Permit, own: Option<&Entry>, repeats: Option<&'a Entry>) -> Self {
        let tries = repeats.or(own).map_or(0, |entry| entry.tries);
        let (id, draft, rule) = (claim.id, &claim.draft, Some(&claim.rule));
        Self { id, draft, rule, permit, answers: Some(id.call), repeats, tries }
    }
}

/// A write whose intent is recorded. The driver sends it once, and records the [`outcome`](Self::outcome).
#[derive(Debug)]
pub struct Dispatch {
    /// What to send.
    pub call: Invocation,
    /// How long to wait for the reply.
    pub timeout: Duration,
    id: WriteId,
    draft: Draft,
    rule: Option<Arc<WriteRule>>,
    /// The call that the outcome answers, if that is still open.
    pub answers: Option<u32>,
    /// Whether it is no new send, but carries the answers to that call's questions.
    pub continues: bool,
}

impl Desk<'_> {
    pub(super) fn send(self, sending: Sending<'_>) -> Verdict {
        let Sending { id, draft, rule, permit, answers, repeats, tries } = sending;
        if self.task.dry_run && answers.is_none() {
            return Verdict { events: Vec::new(), then: Then::Wait { keys: vec![draft.key.clone()], until: None } };
        }
        let mut call = draft.call.clone();
        let idempotency = rule.filter(|_| !id.undo).and_then(|rule| rule.idempotency_arg.as_ref()).map(|name| {
            let earlier = repeats.and_then(|entry| entry.idempotency.clone());
            let value = earlier.unwrap_or_else(|| self.idempotency_value(id, draft));
            call.args.insert(name.clone(), value.as_str().into());
            value
        });
        let taken_over = repeats
            .filter(|entry| entry.id != id)
            .map(|entry| entry.id.changed(Change::Withdrawn { why: "a later call sends it again".into() }));
        let doubt = repeats.and_then(|entry| entry.doubt.clone());
        let intent = id.changed(Change::Intent { draft: Box::new(draft.clone()), permit, idempotency, doubt, tries });
        let timeout = self.task.agent.limits.tool_timeout;
        let continues = repeats.is_some_and(|entry| entry.status == Status::Suspended);
        let dispatch = Dispatch { continues, call, timeout, id, draft: draft.clone(), rule: rule.cloned(), answers };
        Verdict { events: taken_over.into_iter().chain([intent]).collect(), then: Then::Send(Box::new(dispatch)) }
    }

    /// Shaped as a UUID, which is what most servers ask for. It changes with each undo under the key: another call may
    /// have taken this one's value over, and the server would drop a second write under it.
    fn idempotency_value(self, id: WriteId, draft: &Draft) -> String {
        let entries = self.facts.entries.values();
        let undone = entries.filter(|entry| entry.status == Status::Undone && entry.draft.key == draft.key).count();
        let hex = digest_json(serde_json::json!([self.task.salt, id.item, id.call, undone, draft.call.args]));
        format!("{}-{}-4{}-8{}-{}", &hex[..8], &hex[8..12], &hex[12..15], &hex[15..18], &hex[18..30])
    }
}

impl Dispatch {
    /// The events that record how the send went. They belong in one append.
    pub fn outcome(
        self,
        result: Result<ToolReply, ToolFault>,
        ms: Millis,
        (state, task): (&State, &Task),
        now: Millis,
    ) -> Vec<Event> {
        let reply = match result {
            Ok(reply) => reply,
            Err(ToolFault::NoReply(why)) => {
                return vec![self.id.changed(Change::Doubted { doubt: Doubt::NoReply(why) })];
            }
            Err(ToolFault::Asks(inquiries)) => {
                let asked = inquiries.into_iter().map(|inquiry| Event::Asked(Box::new(inquiry)));
                return [self.id.changed(Change::Suspended)].into_iter().chain(asked).collect();
            }
            // An undo has no attempts to use up, and must not be passed over.
            Err(ToolFault::NotSent(why)) if state.is_undoing() => {
                return vec![self.id.changed(Change::Doubted { doubt: Doubt::NoReply(why) })];
            }
            Err(ToolFault::NotSent(why)) => {
                let ending = Ending::new(Reason::ServerUnreachable, format!("{} was not sent: {why}", self.draft.name));
                return vec![self.not_sent(why), state.end_attempt(task, ending, now, None)];
            }
        };
        let result = reply.value();
        let (outcome, text, mut events) = match self.objection(&reply, &result) {
            Some(error) if self.id.undo => {
                return vec![self.id.changed(Change::Doubted { doubt: Doubt::Errored(error) })];
            }
            Some(error) => (Outcome::Error, error.clone(), vec![self.id.changed(Change::Failed { text: error })]),
            None => {
                (Outcome::Written, reply.text.clone(), self.id.took_effect(Change::Done { text: reply.text, result }))
            }
        };
        events.extend(
            self.answers.map(|call| {
                Event::Returned(Returned { images: reply.images, ms, ..Returned::new(call, outcome, text) })
            }),
        );
        events
    }

    /// The event for a send that was called off before it left, which costs the item nothing.
    pub fn not_sent(&self, why: String) -> Event {
        self.id.changed(Change::NotSent { why })
    }

    /// What the tool said, given the text of a [`Change::Failed`].
    pub fn reply_behind(failure: &str) -> ToolReply {
        let said = failure.strip_prefix(NOT_OK).and_then(|rest| rest.split_once(NOT_OK_FOR)).map(|(_, said)| said);
        ToolReply { text: said.unwrap_or(failure).to_owned(), is_error: said.is_none(), ..ToolReply::default() }
    }

    fn objection(&self, reply: &ToolReply, result: &Value) -> Option<String> {
        if reply.is_error {
            return Some(reply.text.clone());
        }
        let rule = self.rule.as_ref()?;
        let ok = if self.id.undo { &rule.undo_ok } else { &rule.ok }.as_ref()?;
        let names = self.draft.scope.names().with_args(&self.draft.call.args).with_result(Some(result));
        (!ok.holds(names)).then(|| format!("{NOT_OK}{}{NOT_OK_FOR}{}", ok.source(), reply.text))
    }
}
