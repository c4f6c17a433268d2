//! A question put to the ledger, the facts that it needs, and its answer.

use std::{collections::BTreeMap, sync::Arc};

use super::{Claim, Dispatch, Entry, Key, Probe, WriteId, WriteRule, settle::Finding};
use crate::{Ending, Event, Millis, Target, Task};

/// A decision that depends on the ledger.
#[derive(Debug)]
pub struct Consult {
    task: Arc<Task>,
    purpose: Purpose,
}

#[derive(Debug)]
pub(crate) enum Purpose {
    /// Begin a context that knows of the writes so far.
    Start,
    /// Move the first of these writes that can be moved.
    Calls { claims: Vec<Claim>, first_call: u32 },
    /// Act on the verdict on an answer, unless a write stands in the way.
    Conclude { verdict: Event, first_call: u32, told_at: Millis },
    /// Reverse the item's writes, then fail it.
    Undo { ending: Ending, since: Millis },
    /// Record what a check found, if the doubt it looked into still stands.
    Checked { write: WriteId, key: Key, question: String, finding: Finding },
}

/// What a run has written with one tool.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    /// How many writes.
    pub count: u64,
    /// The sum of their amounts.
    pub amount: f64,
}

/// The part of the ledger that a [`Consult`] needs.
#[derive(Debug, Default)]
pub struct Facts {
    /// Every entry of the task's root item, and every entry under one of [`Consult::keys`].
    pub entries: BTreeMap<WriteId, Entry>,
    /// The totals of the task's run, for the tools of [`Consult::keys`].
    pub totals: BTreeMap<Target, Totals>,
}

/// The answer to a [`Consult`].
#[derive(Debug)]
pub struct Verdict {
    /// To be appended in the transaction that read the facts.
    pub events: Vec<Event>,
    /// What the driver does once they are.
    pub then: Then,
}

/// What follows a [`Verdict`].
#[derive(Debug)]
pub enum Then {
    /// Take the next step.
    Continue,
    /// Send this write, once.
    Send(Box<Dispatch>),
    /// Make this read, to settle a doubt.
    Check(Box<Probe>),
    /// Let go of the item until an entry under one of `keys` changes, or until the time `until`.
    Wait {
        /// The keys that it waits on.
        keys: Vec<Key>,
        /// When it goes on regardless.
        until: Option<Millis>,
    },
}

impl Verdict {
    pub(super) fn record(events: impl IntoIterator<Item = Event>) -> Self {
        Self { events: events.into_iter().collect(), then: Then::Continue }
    }

    pub(super) fn wait(on: &Entry, until: Option<Millis>) -> Self {
        Self { events: Vec::new(), then: Then::Wait { keys: vec![on.draft.key.clone()], until } }
    }

    /// The first of `verdicts` that gets somewhere, else one wait for all of them. `None` if there are none.
    pub(super) fn first_to_move(verdicts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (mut all_keys, mut soonest) = (Vec::new(), None);
        for verdict in verdicts {
            let Then::Wait { keys, until } = verdict.then else { return Some(verdict) };
            all_keys.extend(keys);
            soonest = soonest.into_iter().chain(until).min();
        }
        (!all_keys.is_empty()).then(|| Self { events: Vec::new(), then: Then::Wait { keys: all_keys, until: soonest } })
    }
}

/// What every part of a decision looks at.
#[derive(Clone, Copy)]
pub(super) struct Desk<'a> {
    pub task: &'a Arc<Task>,
    pub facts: &'a Facts,
    pub now: Millis,
}

impl<'a> Desk<'a> {
    /// The writes of this agent and its sub-agents, without their undos.
    pub fn own_writes(self) -> impl Iterator<Item = &'a Entry> {
        self.facts.entries.values().filter(move |it| !it.id.undo && it.draft.lineage.contains(&self.task.item))
    }

    pub fn rule_for(self, entry: &Entry) -> Option<&'a Arc<WriteRule>> {
        self.task.write_rules.iter().find(|rule| rule.target == entry.draft.key.target)
    }
}

impl Consult {
    pub(crate) fn new(task: &Arc<Task>, purpose: Purpose) -> Self {
        Self { task: Arc::clone(task), purpose }
    }

    /// The task that asks.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// The keys whose entries it needs besides its own item's.
    pub fn keys(&self) -> Vec<&Key> {
        match &self.purpose {
            Purpose::Calls { claims, .. } => claims.iter().map(|claim| &claim.draft.key).collect(),
            Purpose::Checked { key, .. } => vec![key],
            Purpose::Start | Purpose::Conclude { .. } | Purpose::Undo { .. } => Vec::new(),
        }
    }

    /// Whether its verdict may hold an event that [needs a sync](Event::needs_sync).
    pub fn may_need_sync(&self) -> bool {
        !matches!(self.purpose, Purpose::Start | Purpose::Checked { .. })
    }

    /// Decides.
    pub fn decide(&self, facts: &Facts, now: Millis) -> Verdict {
        let desk = Desk { task: &self.task, facts, now };
        match &self.purpose {
            Purpose::Start => desk.start(),
            Purpose::Calls { claims, first_call } => {
                let verdicts = claims.iter().map(|claim| desk.call(claim, *first_call));
                Verdict::first_to_move(verdicts).unwrap_or_else(|| Verdict::record([]))
            }
            Purpose::Conclude { verdict, first_call, told_at } => desk.conclude(verdict, *first_call, *told_at),
            Purpose::Undo { ending, since } => desk.undo(ending, *since),
            Purpose::Checked { write, question, finding, key: _ } => desk.checked(*write, question, finding),
        }
    }
}
