//! The scene in which items write: a careless model, an unreliable shop, a person, and the oracle that watches them.

use goppi_core::{
    Event, ItemId, Millis, Outcome, Reply, RunId, State, Task,
    ledger::{Change, Dispatch, Doubt, Then, Verdict, WriteId},
};

use super::{
    job::{Job, Order},
    model,
    person::Person,
    process::{Committed, Scene, Served},
    shop::{Sent, Shop},
    stage::{Promise, Stage},
};
use crate::{model::ModelError, store::Commit, tools::Request};

/// A safeguard that the simulation takes away, to show that the oracle notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// The disk ignores the sync of a write's intent.
    NoSyncBeforeSend,
    /// An item cannot see other items' entries under its key.
    NoKeyClaim,
}

pub struct Writes {
    pub stage: Stage,
    pub job: Job,
    pub shop: Shop,
    pub person: Person,
    /// How often calls go wrong, in percent.
    pub trouble: u32,
    /// The driver of `goppi run` and its run, for as long as no other process has left it anything to pick up.
    pub undisturbed: Option<(i64, RunId)>,
    /// Whether the person answers everything whenever nothing can move.
    pub is_attended: bool,
    /// The position in the log up to which somebody was told that things are recorded.
    pub promised: i64,
    /// The receipts of the effects that completed items count on, each with such an item.
    pub relied_on: Vec<(String, ItemId)>,
    /// The send that a driver is about to make.
    pub cleared: Option<Sent>,
    /// Where in the log each item last completed.
    completions: Vec<(ItemId, i64)>,
    sabotage: Option<Sabotage>,
}

impl Writes {
    pub fn new(mut stage: Stage, sabotage: Option<Sabotage>) -> Self {
        let (job, trouble) = (Job::random(&mut stage), stage.rng.choice([10, 30, 50]).unwrap());
        stage.say(format_args!("{job:?}"));
        Self {
            stage,
            job,
            shop: Shop::default(),
            person: Person::default(),
            trouble,
            undisturbed: None,
            is_attended: false,
            promised: 0,
            relied_on: Vec::new(),
            cleared: None,
            completions: Vec::new(),
            sabotage,
        }
    }

    pub fn cut_power(&mut self) {
        let before = self.stage.head();
        self.stage.cut_power();
        let (head, promised) = (self.stage.head(), self.promised);
        self.stage.require(head >= promised, Promise::NothingLost, format_args!("event #{promised} is lost"));
        if head < before {
            self.stage.reach("power cut that lost events");
        }
    }

    fn note_intent(&mut self, task: &Task, verdict: &Verdict, dispatch: &Dispatch) {
        let Some(Event::Write { id, change: Change::Intent { draft, .. } }) = verdict.events.last() else { return };
        let (call, original) = (&dispatch.call, self.shop.latest_send(WriteId { undo: false, ..*id }));
        let receipt = match (original, call.args.get("request").and_then(|value| value.as_str())) {
            (Some(original), _) if id.undo => original.receipt.clone(),
            (_, Some(value)) => value.to_owned(),
            _ => format!("receipt-{}", self.shop.sends.len()),
        };
        let sent = Sent {
            id: *id,
            lineage: draft.lineage.clone(),
            owner: (draft.scope.run.clone(), draft.scope.id.clone()),
            args: call.args.clone(),
            order: Order::read(&call.target.tool, &call.args),
            receipt,
            is_answered_with_error: false,
        };
        if id.undo && id.item != task.item && draft.lineage.contains(&task.item) {
            self.stage.reach("parent undoes a sub-agent's write");
        }
        self.judge_intent(task, &sent);
        self.shop.sends.push(sent);
    }
}

impl Scene for Writes {
    fn stage(&mut self) -> &mut Stage {
        &mut self.stage
    }

    fn commit(&mut self, driver: i64, commit: Commit) -> Committed {
        let (task, needs_sync) = (commit.consult.as_ref().map(|consult| consult.task().clone()), commit.needs_sync());
        let hides_from = task.as_ref().filter(|_| self.sabotage == Some(Sabotage::NoKeyClaim));
        if let Some(task) = hides_from {
            self.stage.execute("UPDATE writes SET key = '?' || key WHERE root != ?", [task.root()]);
        }
        let committed = self.stage.write(Some(driver), |log| log.commit(&commit));
        if hides_from.is_some() {
            self.stage.execute("UPDATE writes SET key = ltrim(key, '?')", []);
        }
        let (seq, verdict) = committed?;
        let is_intent = verdict.as_ref().is_some_and(|verdict| matches!(verdict.then, Then::Send(_)));
        if needs_sync && !(is_intent && self.sabotage == Some(Sabotage::NoSyncBeforeSend)) {
            self.stage.sync();
        }
        let Some((verdict, task)) = verdict.zip(task) else { return Ok((seq, None)) };
        match (&verdict.then, verdict.events.last()) {
            (Then::Send(dispatch), _) => self.note_intent(&task, &verdict, dispatch),
            (Then::Wait { keys, .. }, _) => {
                let rivals = self.stage.log().entries_under(&keys[0]).unwrap();
                if rivals.iter().any(|rival| rival.root() != task.root()) {
                    self.stage.reach("items race on a key");
                }
            }
            (_, Some(Event::Finished(ending))) if ending.reason.is_completion() => {
                self.judge_completion(&task);
                self.completions.push((task.item, self.stage.head()));
            }
            (_, Some(Event::Finished(ending))) => {
                let log = self.stage.log();
                let mut state = State::default();
                for stored in log.events_before(task.item, self.stage.head()).unwrap() {
                    state.apply(stored.at, stored.event().unwrap());
                }
                if state.is_undoing() {
                    self.judge_undoing(task.item, ending);
                }
            }
            _ => {}
        }
        Ok((seq, Some(verdict)))
    }

    fn deliver(&mut self, verdict: &Verdict) {
        if let (Then::Send(_), Some(Event::Write { id, .. })) = (&verdict.then, verdict.events.last()) {
            self.cleared = self.shop.latest_send(*id).cloned();
        }
    }

    fn reply(&mut self, task: &Task, state: &State) -> Result<Reply, ModelError> {
        model::next_reply(&mut self.stage, task, state, self.trouble)
    }

    fn serve(&mut self, request: Request<'_>) -> (Millis, Served) {
        if request.is_write { self.serve_write(request) } else { self.serve_read(request) }
    }

    fn observe(&mut self, task: &Task, _: &State, event: &Event) {
        let path = match event {
            Event::Returned(returned) if returned.outcome == Outcome::Repeat => "repeat answered from the ledger",
            Event::Started { briefing, .. } if !briefing.is_empty() => "fresh context after a write",
            Event::Returned(returned) if returned.outcome == Outcome::Answered => "sub-agent answers",
            Event::Undoing { .. } if !task.ancestors.is_empty() => "sub-agent undoes its own writes",
            Event::Undoing { .. } => "undo on failure",
            Event::Finished(ending) if ending.reason.is_completion() => "completed",
            Event::Write { id, change } => match change {
                Change::Proposed { why, .. } if why.contains("max_") => "cap reached",
                Change::Proposed { .. } if !task.ancestors.is_empty() => "sub-agent asks for approval",
                Change::Intent { .. } if id.item != task.item && !id.undo => "another item's write resent",
                Change::Intent { doubt: Some(Doubt::Interrupted), .. } => "resent after a crash",
                Change::Intent { doubt: Some(Doubt::Errored(_)), .. } => "resent after an error",
                Change::Settled { done: true, .. } if id.undo => "check finds an undo done",
                Change::Settled { done: true, .. } => "check finds it done",
                Change::Settled { done: false, .. } => "check finds it not done",
                Change::Checked { again_at: Some(_), .. } => "check waits for settle_after",
                Change::Withdrawn { .. } => "withdrawn",
                _ => return,
            },
            _ => return,
        };
        self.stage.reach(path);
    }

    fn acknowledge(&mut self, item: ItemId) {
        let completion = self.completions.iter().rfind(|(completed, _)| *completed == item);
        self.promised = self.promised.max(completion.map_or(0, |(_, position)| *position));
    }

    fn stall(&mut self, driver: i64) -> bool {
        if let Some((_, run)) = self.undisturbed.filter(|(own, _)| self.stage.living == [*own] && *own == driver) {
            self.judge_stall(run);
        }
        if self.is_attended {
            self.answer_everything();
        }
        self.is_attended
    }
}
