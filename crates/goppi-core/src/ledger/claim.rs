//! A model's call of a write tool: whether it is a repeat, who must allow it, and when it may be sent.

use std::sync::Arc;

use super::{
    Approve, Change, Doubt, Draft, Entry, Invocation, Permit, Status, Then, Verdict, WriteId, WriteRule, consult::Desk,
    send::Sending,
};
use crate::{Args, Event, Outcome, Returned, Task, expr::ExprError, json::excerpt};

/// A write that a model has asked for, with usable arguments.
#[derive(Debug)]
pub struct Claim {
    pub(super) id: WriteId,
    pub(super) rule: Arc<WriteRule>,
    pub(super) draft: Draft,
}

impl Claim {
    pub(crate) fn new(
        task: &Task,
        rule: &Arc<WriteRule>,
        call: u32,
        name: &str,
        args: Args,
        said: &str,
    ) -> Result<Self, ExprError> {
        let draft = Draft {
            name: name.to_owned(),
            key: rule.key_of(&task.scope, &args, task.root())?,
            amount: rule.amount_of(&task.scope, &args),
            call: Invocation { target: rule.target.clone(), args },
            scope: task.scope.clone(),
            run: task.run,
            lineage: task.lineage(),
            said: excerpt(said, 2_000),
        };
        Ok(Self { id: WriteId { item: task.item, call, undo: false }, rule: Arc::clone(rule), draft })
    }

    pub(crate) fn call(&self) -> &Invocation {
        &self.draft.call
    }

    fn answer(&self, outcome: Outcome, text: impl Into<String>) -> Event {
        Returned::event(self.id.call, outcome, text)
    }

    fn is_like(&self, entry: &Entry) -> bool {
        entry.draft.key == self.draft.key && self.rule.same_args(&entry.draft.call.args, &self.draft.call.args)
    }
}

impl<'a> Desk<'a> {
    pub(super) fn call(self, claim: &Claim, first_call: u32) -> Verdict {
        let verdict = self.advance(claim, first_call);
        if !self.task.dry_run {
            return verdict;
        }
        let would = match (&verdict.then, verdict.events.last()) {
            (_, Some(Event::Write { change: Change::Proposed { why, .. }, .. })) => format!("ask a person ({why})"),
            (Then::Send(_), _) => "send it".into(),
            (Then::Wait { .. }, _) => "wait for an open decision on it".into(),
            (Then::Continue | Then::Check(_), _) => return verdict,
        };
        let text = "This is a dry run, so the call was noted instead of being sent. Go on as if it had succeeded.";
        Verdict::record([
            Event::Rehearsed { call: claim.draft.call.clone(), would },
            claim.answer(Outcome::Rehearsed, text),
        ])
    }

    fn advance(self, claim: &Claim, first_call: u32) -> Verdict {
        let own = self.facts.entries.get(&claim.id);
        if let Some(own) = own {
            let answer = |outcome, text: &str| Verdict::record([claim.answer(outcome, text)]);
            match own.status {
                Status::Done | Status::Undone => return answer(Outcome::Written, &own.note),
                Status::Failed => return answer(Outcome::Error, &own.note),
                Status::Denied => return answer(Outcome::Denied, &denial(own)),
                Status::Sending => return Verdict::wait(own, None),
                Status::InDoubt => return self.settle(own, Some(claim.id.call)),
                Status::Suspended => return self.go_on(claim, own),
                Status::Proposed | Status::Approved | Status::Void => {}
            }
        }
        let rivals = self.rivals(claim);
        let made: Vec<_> = rivals.iter().copied().filter(|it| it.status == Status::Done && !it.id.undo).collect();
        if let Some(undoing) = rivals.iter().find_map(|rival| self.see_undo_through(rival)) {
            return undoing;
        }
        if let Some(busy) = rivals.iter().find(|rival| matches!(rival.status, Status::Sending | Status::Suspended)) {
            return Verdict::wait(busy, None);
        }
        if let Some(same) = made.iter().find(|entry| claim.is_like(entry)) {
            return repeat(claim, own, same);
        }
        let unsettled = rivals.iter().copied().find(|it| matches!(it.status, Status::Failed | Status::InDoubt));
        match unsettled {
            Some(rival) if rival.status == Status::Failed => {
                let doubt = Doubt::Errored(rival.note.clone());
                return Verdict::record([rival.id.changed(Change::Doubted { doubt })]);
            }
            Some(rival) if !(claim.is_like(rival) && self.may_resend(rival)) => return self.settle(rival, None),
            _ => {}
        }
        let seen: Vec<_> = made.iter().map(|entry| entry.id).collect();
        let permit =
            match own.filter(|own| own.draft.call == claim.draft.call && seen.iter().all(|id| own.seen.contains(id))) {
                Some(own) if own.status == Status::Proposed => return Verdict::wait(own, None),
                Some(Entry { permit: Some(permit @ Permit::Person(_)), .. }) => Ok(permit.clone()),
                _ if !seen.is_empty() => Err("a write with other arguments was already made under this key".into()),
                _ => self.permit_by_rule(claim).and_then(|permit| self.unless_denied(claim, permit)),
            };
        match permit {
            Ok(permit) => self.send(Sending::claimed(claim, permit, own, unsettled)),
            Err(why) => self.propose(claim, why, seen, first_call),
        }
    }

    /// Continues a send whose questions are answered, with the arguments and the permit that it left with.
    fn go_on(self, claim: &Claim, own: &Entry) -> Verdict {
        let Some(permit) = own.permit.clone() else { return Verdict::record([own.abandoned()]) };
        self.send(Sending { draft: &own.draft, ..Sending::claimed(claim, permit, Some(own), Some(own)) })
    }

    /// The other entries that may be this same write.
    fn rivals(self, claim: &Claim) -> Vec<&'a Entry> {
        let others = self.facts.entries.values().filter(|entry| entry.id != claim.id);
        if claim.rule.key.is_some() {
            return others.filter(|entry| entry.draft.key == claim.draft.key).collect();
        }
        let undos = others.clone().filter(|entry| entry.is_open_undo() && entry.draft.key == claim.draft.key);
        let own_item = others.filter(|entry| entry.root() == self.task.root() && entry.counts());
        let latest = own_item.clone().max_by_key(|entry| entry.sent.map(|(_, position)| position)).map(|it| it.id);
        let is_rival = |entry: &&Entry| match entry.status {
            Status::Done => Some(entry.id) == latest && !claim.rule.repeatable,
            _ => true,
        };
        own_item.filter(|entry| claim.is_like(entry)).filter(is_rival).chain(undos).collect()
    }

    /// What lets the write through unasked, or why a person is needed. Whatever cannot be read needs one.
    fn permit_by_rule(self, claim: &Claim) -> Result<Permit, String> {
        let (rule, draft) = (&claim.rule, &claim.draft);
        let permit = match &rule.approve {
            Approve::Ask => return Err("approve = \"ask\"".into()),
            Approve::Overruled(why) => return Err(why.clone()),
            Approve::Auto => Permit::Auto,
            Approve::When(when) => match when.decide(draft.scope.names().with_args(&draft.call.args)) {
                Ok(false) => Permit::When(when.source().to_owned()),
                Ok(true) => return Err(format!("`{}` is true", when.source())),
                Err(error) => return Err(format!("`{}` cannot be decided: {error}", when.source())),
            },
        };
        let totals = self.facts.totals.get(&rule.target).copied().unwrap_or_default();
        if let Some(cap) = rule.max_count.filter(|cap| totals.count >= *cap) {
            return Err(format!("this run has reached max_count = {cap}"));
        }
        match (&rule.max_total, draft.amount) {
            (Some(cap), None) => Err(format!("`{}` is not an amount that max_total can count", cap.of.source())),
            (Some(cap), Some(amount)) if totals.amount + amount > cap.is => {
                Err(format!("{amount} on top of this run's {} would pass max_total = {}", totals.amount, cap.is))
            }
            _ => Ok(permit),
        }
    }

    /// Whatever had a person asked, such as a cap, may have passed by now. Their refusal has not.
    fn unless_denied(self, claim: &Claim, permit: Permit) -> Result<Permit, String> {
        let is_denied = |entry: &Entry| entry.status == Status::Denied && !entry.id.undo && claim.is_like(entry);
        if self.facts.entries.values().any(is_denied) {
            Err("the same write was denied before".into())
        } else {
            Ok(permit)
        }
    }

    fn propose(self, claim: &Claim, why: String, seen: Vec<WriteId>, first_call: u32) -> Verdict {
        let in_context = |entry: &&Entry| entry.id.item == claim.id.item && entry.id.call >= first_call;
        let mut earlier = self.own_writes().filter(in_context);
        let is_waiting = self.facts.entries.contains_key(&claim.id);
        Verdict::record([match earlier.find(|entry| entry.status == Status::Denied && claim.is_like(entry)) {
            // A model that insists does not get to ask the person again.
            Some(denied) if !is_waiting => claim.answer(Outcome::Denied, denial(denied)),
            _ => claim.id.changed(Change::Proposed { draft: Box::new(claim.draft.clone()), why, seen }),
        }])
    }
}

fn repeat(claim: &Claim, own: Option<&Entry>, same: &Entry) -> Verdict {
    let shared = same.draft.lineage.iter().zip(&claim.draft.lineage).take_while(|(a, b)| a == b).count();
    let relied = (shared < same.shared).then(|| same.id.changed(Change::ReliedOn { shared }));
    let withdrawn = own
        .filter(|own| own.status != Status::Void)
        .map(|own| own.id.changed(Change::Withdrawn { why: "the same write was made meanwhile".into() }));
    let text = format!("Repeat: this was already done, so it was not sent again. Its result was:\n{}", same.note);
    Verdict::record(relied.into_iter().chain(withdrawn).chain([claim.answer(Outcome::Repeat, text)]))
}

fn denial(entry: &Entry) -> String {
    let reason = if entry.note.is_empty() { "none given" } else { &entry.note };
    format!("A person denied this call, so it was not made. Their reason: {reason}")
}
