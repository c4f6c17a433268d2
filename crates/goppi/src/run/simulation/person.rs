//! A person who approves and denies at a whim, but looks at the shop before saying what happened there.

use goppi_core::{
    Args,
    ledger::{Decision, Doubt, Entry, Status, WriteId},
};
use serde_json::json;

use super::{job::Order, stage::Promise, writes::Writes};
use crate::view;

/// Leave for one send, as the person understood it from the listing.
#[derive(Debug)]
pub struct Leave {
    pub id: WriteId,
    pub args: Args,
    /// The earlier writes that the listing showed as done.
    pub shown: Vec<Order>,
}

/// A write that was denied.
pub struct Denial {
    pub id: WriteId,
    pub root: i64,
    /// `None` for an undo.
    pub order: Option<Order>,
}

#[derive(Default)]
pub struct Person {
    /// Given, and not used up by an effect.
    pub leaves: Vec<Leave>,
    pub denials: Vec<Denial>,
    answered: Vec<(String, Decision)>,
    /// Questions that were read and put off, with the write as it stood then.
    noted: Vec<Entry>,
}

impl Writes {
    /// Does one thing, or nothing.
    pub fn act_as_person(&mut self) {
        self.stage.sweep();
        let open = self.stage.log().open_entries().unwrap();
        match self.stage.rng.u8(..10) {
            0 => self.repeat_a_decision(),
            1 => self.person.noted.extend(self.stage.rng.choice(open)),
            2 => self.person.noted.pop().into_iter().for_each(|entry| self.answer(&entry)),
            3 => {
                // `show` names a failed write, which can be resolved too.
                let id = self.stage.rng.choice(&self.shop.sends).map(|sent| sent.id);
                let entry = id.and_then(|id| self.stage.log().entry(id).unwrap());
                entry.filter(|entry| entry.status == Status::Failed).iter().for_each(|entry| self.answer(entry));
            }
            _ => self.stage.rng.choice(open).iter().for_each(|entry| self.answer(entry)),
        }
    }

    pub fn answer_everything(&mut self) {
        self.stage.log().open_entries().unwrap().iter().for_each(|entry| self.answer(entry));
    }

    fn repeat_a_decision(&mut self) {
        let Some((question, decision)) = self.stage.rng.choice(&self.person.answered).cloned() else { return };
        let changes = self.stage.disk.total_changes();
        let is_refused = self.stage.write(None, |log| view::decide(log, &question, decision, "Kim")).is_err();
        let holds = is_refused && changes == self.stage.disk.total_changes();
        self.stage.require(holds, Promise::NothingUnapproved, format_args!("{question} was decided twice"));
        self.stage.reach("second decision refused");
    }

    fn answer(&mut self, entry: &Entry) {
        let Some(decision) = self.make_up_mind(entry) else { return };
        self.stage.say(format_args!("the person says {decision:?} to {} ({:?})", entry.question, entry.id));
        let decided = self.stage.write(None, |log| view::decide(log, &entry.question, decision.clone(), "Kim"));
        let Ok(listed) = decided else { return self.stage.reach("stale decision refused") };
        // As `Records::decide` does.
        self.stage.sync();
        self.promised = self.stage.head();
        self.person.answered.push((entry.question.clone(), decision.clone()));
        let (id, call) = (entry.id, &entry.draft.call);
        let path = match decision {
            Decision::Approve => {
                let done = listed.earlier.iter().filter(|write| write.state == Status::Done);
                let shown = done.filter_map(|write| Order::read(&write.tool, &write.args)).collect();
                self.person.leaves.push(Leave { id, args: call.args.clone(), shown });
                if id.undo { "undo approved" } else { "approved" }
            }
            Decision::Deny(_) => {
                let order = Order::read(&call.target.tool, &call.args);
                self.person.denials.push(Denial { id, root: entry.root(), order });
                if id.undo { "undo denied" } else { "denied" }
            }
            Decision::Done(_) if matches!(entry.doubt, Some(Doubt::Unsendable(_))) => {
                let effect = self.shop.effect_of(id).unwrap();
                let effect = &mut self.shop.effects[effect];
                (effect.is_undone, effect.is_undone_with_leave) = (true, true);
                "undone by hand"
            }
            Decision::Done(_) => "resolved as done",
            Decision::NotDone => "resolved as not done",
            Decision::Input(_) => "answered",
        };
        self.stage.reach(path);
    }

    /// `None` while the shop cannot tell yet.
    fn make_up_mind(&mut self, entry: &Entry) -> Option<Decision> {
        let deny = Decision::Deny("not this one".into());
        if entry.status == Status::Proposed {
            return Some(if self.stage.chance(80) { Decision::Approve } else { deny });
        }
        if matches!(entry.doubt, Some(Doubt::Unsendable(_))) {
            return Some(if self.stage.chance(70) { Decision::Done(None) } else { deny });
        }
        let receipt = &self.shop.latest_send(entry.id)?.receipt;
        if self.shop.flights.iter().any(|(_, sent)| sent.receipt == *receipt) {
            return None;
        }
        let effect = self.shop.effect_of(entry.id).map(|effect| &self.shop.effects[effect]);
        Some(if effect.is_some_and(|effect| !entry.id.undo || effect.is_undone) {
            Decision::Done(self.stage.chance(50).then(|| json!({ "receipt": receipt })))
        } else if entry.id.undo && self.stage.chance(20) {
            deny
        } else {
            Decision::NotDone
        })
    }
}
