//! The ledger as it stood at each point of the log, with today's keys and amounts.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use goppi_core::{
    ItemId, RunId, Target,
    ledger::{Change, Consult, Entry, Facts, Key, Stamp, Totals, WriteId, WriteRule},
};

use crate::store::Stored;

pub(super) struct Ledger {
    rules: Arc<[Arc<WriteRule>]>,
    entries: HashMap<WriteId, Entry>,
    by_root: HashMap<ItemId, BTreeSet<WriteId>>,
    by_key: HashMap<Key, BTreeSet<WriteId>>,
    totals: HashMap<(RunId, Target), Totals>,
}

impl Ledger {
    pub fn new(rules: Arc<[Arc<WriteRule>]>) -> Self {
        Self { rules, entries: HashMap::new(), by_root: HashMap::new(), by_key: HashMap::new(), totals: HashMap::new() }
    }

    pub fn apply(&mut self, id: WriteId, mut change: Change, stored: &Stored) {
        if let Change::Proposed { draft, .. } | Change::Intent { draft, .. } = &mut change {
            let (root, rule) = (
                draft.lineage.first().copied().unwrap_or(id.item),
                self.rules.iter().find(|rule| rule.target == draft.key.target),
            );
            let key = match id.undo {
                true => self.entries.get(&WriteId { undo: false, ..id }).map(|original| original.draft.key.clone()),
                false => rule.and_then(|rule| rule.key_of(&draft.scope, &draft.call.args, root).ok()),
            };
            draft.key = key.unwrap_or_else(|| draft.key.clone());
            draft.amount = rule.and_then(|rule| rule.amount_of(&draft.scope, &draft.call.args));
        }
        let before = self.entries.remove(&id);
        before.iter().for_each(|before| self.count(before, -1));
        let stamp = Stamp { position: stored.position, at: stored.at, tag: stored.position.to_string() };
        if let Some(entry) = Entry::after(before, id, &change, stamp) {
            self.count(&entry, 1);
            self.by_root.entry(entry.root()).or_default().insert(id);
            self.by_key.entry(entry.draft.key.clone()).or_default().insert(id);
            self.entries.insert(id, entry);
        }
    }

    fn count(&mut self, entry: &Entry, sign: i32) {
        if entry.counts() {
            let totals = self.totals.entry((entry.draft.run, entry.draft.key.target.clone())).or_default();
            totals.count = totals.count.saturating_add_signed(sign.into());
            totals.amount += f64::from(sign) * entry.draft.amount.unwrap_or(0.0);
        }
    }

    pub fn facts(&self, consult: &Consult) -> Facts {
        let (task, keys) = (consult.task(), consult.keys());
        let ids = self
            .by_root
            .get(&task.root())
            .into_iter()
            .chain(keys.iter().filter_map(|key| self.by_key.get(*key)))
            .flatten();
        let totals = |key: &&Key| Some((key.target.clone(), *self.totals.get(&(task.run, key.target.clone()))?));
        Facts {
            entries: ids.filter_map(|id| Some((*id, self.entries.get(id)?.clone()))).collect(),
            totals: keys.iter().filter_map(totals).collect(),
        }
    }
}
