//! Reversing an agent's writes, newest first. Each undo is a write with an entry of its own.

use super::{Change, Doubt, Draft, Entry, Invocation, Permit, Status, Verdict, WriteId, consult::Desk, send::Sending};
use crate::{Args, Ending, Event, Millis};

impl Desk<'_> {
    pub(super) fn undo(self, ending: &Ending, since: Millis) -> Verdict {
        let withdrawn = self.withdraw_unsent("its item is being undone");
        if !withdrawn.is_empty() {
            return Verdict::record(withdrawn);
        }
        if let Some(settling) = self.settle_own() {
            return settling;
        }
        let mut made: Vec<_> = self.own_writes().filter(|entry| entry.status == Status::Done).collect();
        made.sort_by_key(|entry| std::cmp::Reverse(entry.sent.map(|(_, position)| position)));
        if let Some(verdict) = made.iter().find_map(|entry| self.reverse(entry, since)) {
            return verdict;
        }
        let undone = self.own_writes().filter(|entry| entry.status == Status::Undone && entry.since >= since).count();
        let mut detail = ending.detail.clone();
        if undone > 0 {
            detail += &format!("; writes undone: {undone}");
        }
        for kept in made {
            detail += &format!("; not undone: {}", kept.draft.call);
        }
        for failed in self.own_writes().filter(|entry| entry.status == Status::Failed) {
            detail += &format!("; not undone, since it reported an error: {}", failed.draft.call);
        }
        Verdict::record([Event::Finished(Ending::new(ending.reason, detail))])
    }

    /// The next move on `entry`, if it is an undo that was begun. Whoever it holds up may make that move, since the
    /// agent that began it may belong to a run that is over, or to a parent that has given up on it.
    pub(super) fn see_undo_through(self, entry: &Entry) -> Option<Verdict> {
        let original = self.facts.entries.get(&WriteId { undo: false, ..entry.id }).filter(|_| entry.is_open_undo())?;
        self.reverse(original, entry.since)
    }

    /// The next move towards reversing `original`, or `None` if it is to stay.
    fn reverse(self, original: &Entry, since: Millis) -> Option<Verdict> {
        let id = WriteId { undo: true, ..original.id };
        let own = self.facts.entries.get(&id);
        if let Some(own) = own {
            match own.status {
                // A denial holds until an undo is asked for anew.
                Status::Denied if own.since >= since => return None,
                Status::Proposed | Status::Sending => return Some(Verdict::wait(own, None)),
                Status::InDoubt => return Some(self.settle(own, None)),
                _ => {}
            }
        }
        let Some(template) = self.rule_for(original).and_then(|rule| rule.undo.as_ref()) else {
            // The job file has dropped the undo meanwhile. Left open, its entry would hold the key for ever.
            let open = own.filter(|own| own.status != Status::Denied)?;
            let change =
                Change::Denied { by: "goppi".into(), reason: "the job file no longer has an undo for it".into() };
            return Some(Verdict::record([open.id.changed(change)]));
        };
        let Draft { scope, call, .. } = &original.draft;
        let rendered = template.render(scope.names().with_args(&call.args).with_result(original.result.as_ref()));
        let draft_of = |call: Invocation| Draft {
            name: call.target.tool.clone(),
            call,
            amount: None,
            said: String::new(),
            ..original.draft.clone()
        };
        let propose = |draft, why: &str| {
            id.changed(Change::Proposed { draft: Box::new(draft), why: why.into(), seen: Vec::new() })
        };
        let draft = match rendered {
            Ok(call) => draft_of(call),
            Err(error) => {
                let blank = draft_of(Invocation { target: template.target.clone(), args: Args::new() });
                let doubt = Doubt::Unsendable(error.to_string());
                return Some(Verdict::record([
                    propose(blank, "it cannot be sent"),
                    id.changed(Change::Doubted { doubt }),
                ]));
            }
        };
        let approved = own.filter(|own| own.draft.call == draft.call).and_then(|own| own.permit.clone());
        let permit = match (approved, &original.permit) {
            (Some(permit @ Permit::Person(_)), _) => permit,
            _ if original.shared <= self.task.ancestors.len() => {
                return Some(Verdict::record([propose(draft, "another item relies on the write that this undoes")]));
            }
            (_, Some(Permit::Person(_))) => {
                return Some(Verdict::record([propose(draft, "the write that this undoes needed approval")]));
            }
            _ => Permit::LikeOriginal,
        };
        Some(self.send(Sending {
            id,
            draft: &draft,
            rule: self.rule_for(original),
            permit,
            answers: None,
            repeats: None,
            tries: 0,
        }))
    }
}
