//! Settling a write in doubt: by resending where that is safe, by its check, or else by a person. Never by a guess.

use std::{sync::Arc, time::Duration};

use super::{
    Change, Consult, Entry, Invocation, Purpose, Status, Then, Verdict, WriteId, WriteRule, consult::Desk,
    send::Sending,
};
use crate::{Millis, Task, ToolFault, ToolReply, json::excerpt, millis};

/// A read that may settle a doubt.
#[derive(Debug)]
pub struct Probe {
    /// What to send.
    pub call: Invocation,
    /// How long to wait for the reply.
    pub timeout: Duration,
    task: Arc<Task>,
    rule: Arc<WriteRule>,
    entry: Entry,
    /// No later than the read is sent.
    began: Millis,
}

#[derive(Debug)]
pub(crate) enum Finding {
    Done,
    NotDone,
    Unsettled { finding: String, again_at: Option<Millis> },
}

impl Desk<'_> {
    /// Whether sending it again cannot double its effect.
    pub(super) fn may_resend(self, entry: &Entry) -> bool {
        let is_safe =
            |rule: &Arc<WriteRule>| rule.repeatable || (rule.idempotency_arg.is_some() && entry.idempotency.is_some());
        !entry.id.undo
            && entry.tries < self.task.agent.limits.tool_attempts
            && self.rule_for(entry).is_some_and(is_safe)
    }

    /// The next move on `entry`, which is in doubt. `answers` is its own call, if that is still open.
    pub(super) fn settle(self, entry: &Entry, answers: Option<u32>) -> Verdict {
        let Some(rule) = self.rule_for(entry) else { return Verdict::wait(entry, None) };
        // After an error its permit is used up: the model was told, and only a new call can ask again.
        if let Some(permit) = entry.permit.clone().filter(|_| !entry.errored && self.may_resend(entry)) {
            let (id, draft, tries) = (entry.id, &entry.draft, entry.tries);
            return self.send(Sending { id, draft, rule: Some(rule), permit, answers, repeats: Some(entry), tries });
        }
        let original = self.facts.entries.get(&WriteId { undo: false, ..entry.id });
        let (Some(check), Some(original)) = (&rule.check, original) else { return Verdict::wait(entry, None) };
        match entry.checked {
            Some((_, Some(again_at))) if self.now < again_at => return Verdict::wait(entry, Some(again_at)),
            Some((at, None)) if at >= self.task.driver_began => return Verdict::wait(entry, None),
            _ => {}
        }
        let draft = &original.draft;
        match check.call.render(draft.scope.names().with_args(&draft.call.args)) {
            Ok(call) => {
                let (task, timeout) = (Arc::clone(self.task), self.task.agent.limits.tool_timeout);
                let entry = Entry { draft: draft.clone(), ..entry.clone() };
                let probe = Probe { call, timeout, task, rule: Arc::clone(rule), entry, began: self.now };
                Verdict { events: Vec::new(), then: Then::Check(Box::new(probe)) }
            }
            Err(error) => unsettled(entry.id, format!("its check cannot be filled in: {error}"), None),
        }
    }

    /// Whether what the check sees may be another write's doing. One that was undone counts, since some undos only
    /// compensate.
    fn has_look_alike(self, entry: &Entry) -> bool {
        let (own, check) = (&entry.draft, self.rule_for(entry).and_then(|rule| rule.check.as_ref()));
        let others = self.facts.entries.values().filter(|other| other.id != entry.id && other.counts());
        others.map(|other| &other.draft).filter(|other| other.key.target == own.key.target).any(|other| {
            (other.key == own.key && own.key.text().is_some()) || check.is_some_and(|it| it.confuses(own, other))
        })
    }

    pub(super) fn checked(self, id: WriteId, question: &str, finding: &Finding) -> Verdict {
        let stands = |entry: &&Entry| entry.status == Status::InDoubt && entry.question == question;
        let Some(entry) = self.facts.entries.get(&id).filter(stands) else { return Verdict::record([]) };
        let settled = |done| Change::Settled { done, result: None, by: None };
        match finding {
            Finding::Done if !id.undo && self.has_look_alike(entry) => {
                unsettled(id, "its check cannot tell it from another write that was sent".into(), None)
            }
            Finding::Done => Verdict::record(id.took_effect(settled(true))),
            Finding::NotDone if entry.tries >= self.task.agent.limits.tool_attempts => {
                unsettled(id, format!("its check says that it is not done, after {} sends", entry.tries), None)
            }
            Finding::NotDone => Verdict::record([id.changed(settled(false))]),
            Finding::Unsettled { finding, again_at } => unsettled(id, finding.clone(), *again_at),
        }
    }
}

fn unsettled(id: WriteId, finding: String, again_at: Option<Millis>) -> Verdict {
    Verdict::record([id.changed(Change::Checked { finding, again_at })])
}

impl Probe {
    /// How often the read may be sent if it gets no reply.
    pub fn tool_attempts(&self) -> u32 {
        self.task.agent.limits.tool_attempts
    }

    /// What to put to the ledger, given how the read went.
    pub fn outcome(self, result: Result<ToolReply, ToolFault>) -> Consult {
        let finding = match result {
            Ok(reply) if !reply.is_error => self.read(&reply),
            Ok(reply) => inconclusive(format!("its check failed: {}", excerpt(&reply.text, 300))),
            Err(fault) => inconclusive(format!("its check failed: {fault}")),
        };
        let Entry { id: write, draft, question, .. } = self.entry;
        Consult::new(&self.task, Purpose::Checked { write, key: draft.key, question, finding })
    }

    fn read(&self, reply: &ToolReply) -> Finding {
        let (result, draft) = (reply.value(), &self.entry.draft);
        let names = draft.scope.names().with_args(&draft.call.args).with_result(Some(&result));
        let unclear = || inconclusive(format!("its check does not settle it: {}", excerpt(&reply.text, 300)));
        let Some(check) = &self.rule.check else { return unclear() };
        match (check.done.holds(names), check.not_done.as_ref().is_some_and(|not_done| not_done.holds(names))) {
            // An undo has happened if its original no longer shows. That the original still shows proves nothing:
            // some undos only compensate.
            (false, true) if self.entry.id.undo => Finding::Done,
            _ if self.entry.id.undo => unclear(),
            (true, false) => Finding::Done,
            (false, true) => {
                // Counted from when the doubt was recorded, since the send may have queued long after its intent.
                let settles_at = self.entry.since.saturating_add(millis(check.settle_after));
                let finding = "its check says that it is not done, but it may still arrive".into();
                if self.began < settles_at {
                    Finding::Unsettled { finding, again_at: Some(settles_at) }
                } else {
                    Finding::NotDone
                }
            }
            _ => unclear(),
        }
    }
}

fn inconclusive(finding: String) -> Finding {
    Finding::Unsettled { finding, again_at: None }
}
