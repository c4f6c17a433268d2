//! What the ledger adds to a context's start, and what it can hold against its end.

use std::{fmt::Write, sync::Arc};

use super::{Change, Entry, Status, Verdict, WriteId, WriteRule, consult::Desk};
use crate::{Ending, Event, Millis, Reason, json::excerpt};

const BRIEFING: &str =
    "An earlier attempt at this task has already asked for these actions. Do not repeat one that is done.";

impl Desk<'_> {
    pub(super) fn start(self) -> Verdict {
        let (mut briefing, mut written) = (String::new(), Vec::new());
        for entry in self.own_writes() {
            let undo = self.facts.entries.get(&WriteId { undo: true, ..entry.id });
            let outcome = match entry.status {
                Status::Done if undo.is_some_and(Entry::is_open_undo) => continue,
                Status::Done => "done, with the result",
                Status::Denied => "denied by a person, with the reason",
                Status::Failed => "failed, with the error",
                Status::Sending | Status::Suspended | Status::InDoubt => "sent, with an outcome that is not known yet",
                Status::Proposed | Status::Approved | Status::Void | Status::Undone => continue,
            };
            let lead = if briefing.is_empty() { BRIEFING } else { "" };
            let _ = write!(briefing, "{lead}\n- {}: {outcome} {}", entry.draft.call, excerpt(&entry.note, 1_000));
            if entry.status == Status::Done && !written.contains(&entry.draft.name) {
                written.push(entry.draft.name.clone());
            }
        }
        let (setup, prompt) = (self.task.agent.setup.clone(), self.task.prompt.clone());
        let started = Event::Started { setup, input: self.task.scope.item.clone(), prompt, briefing, written };
        Verdict::record(self.withdraw_unsent("the attempt that asked for it is over").into_iter().chain([started]))
    }

    pub(super) fn withdraw_unsent(self, why: &str) -> Vec<Event> {
        let unsent = self.own_writes().filter(|entry| matches!(entry.status, Status::Proposed | Status::Approved));
        unsent.map(|entry| entry.id.changed(Change::Withdrawn { why: why.into() })).collect()
    }

    /// The next move on those of the agent's writes whose outcome is open, if there are any.
    pub(super) fn settle_own(self) -> Option<Verdict> {
        Verdict::first_to_move(self.own_writes().filter_map(|entry| match entry.status {
            Status::Sending => Some(Verdict::wait(entry, None)),
            Status::InDoubt => Some(self.settle(entry, None)),
            Status::Suspended => Some(Verdict::record([entry.abandoned()])),
            _ => None,
        }))
    }

    pub(super) fn conclude(self, verdict: &Event, first_call: u32, told_at: Millis) -> Verdict {
        if let Some(settling) = self.settle_own() {
            return settling;
        }
        let mut own = self.facts.entries.values().filter(|entry| entry.draft.lineage.contains(&self.task.item));
        if let Some(undoing) = own.find_map(|entry| self.see_undo_through(entry)) {
            return undoing;
        }
        // In a chat, a write that failed has failed its own exchange, and does not fail those after it.
        let mut recent = self.own_writes().filter(|entry| entry.sent.is_none_or(|(at, _)| at > told_at));
        let Some(failed) = recent.find(|entry| self.is_left_failed(entry, first_call)) else {
            let withdrawn = self.withdraw_unsent("the agent that asked for it has ended");
            return Verdict::record(withdrawn.into_iter().chain([verdict.clone()]));
        };
        let detail = format!("{} failed: {}", failed.draft.call, excerpt(&failed.note, 300));
        Verdict::record([self.task.fail(Ending::new(Reason::WriteFailed, detail))])
    }

    /// An error that was later found to have had no effect still leaves this context without its write, unless a
    /// later call under the key got through or was denied.
    fn is_left_failed(self, entry: &Entry, first_call: u32) -> bool {
        let in_context = entry.id.item == self.task.item && entry.id.call >= first_call;
        // Without a key, all of an item's writes with one tool are filed together, and only their arguments differ.
        let is_same = |other: &Entry| {
            let same_args = |rule: &Arc<WriteRule>| rule.same_args(&entry.draft.call.args, &other.draft.call.args);
            entry.draft.key.text().is_some() || self.rule_for(entry).is_some_and(same_args)
        };
        let makes_up_for_it = |other: &Entry| {
            other.draft.key == entry.draft.key
                && is_same(other)
                && other.id > entry.id
                && other.id.item == entry.id.item
                && matches!(other.status, Status::Done | Status::Denied | Status::Failed)
        };
        match entry.status {
            Status::Failed => true,
            Status::Void => entry.errored && in_context && !self.own_writes().any(makes_up_for_it),
            _ => false,
        }
    }
}
