//! Events made ready for the store, so that its one thread spends no time encoding them.

use goppi_core::{
    Ending, Event, ItemId, Millis, Usage,
    ledger::{Change, Consult, WriteId},
};

use super::StoreError;

/// An encoded event, and what it does to the views.
pub(crate) struct Record {
    pub(super) at: Millis,
    pub(super) body: String,
    pub(super) effect: Effect,
    needs_sync: bool,
}

pub(super) enum Effect {
    None,
    Spent(Usage, Option<f64>),
    Write(WriteId, Box<Change>),
    Finished(Ending),
    Reopened,
    UndoRequested,
}

impl Record {
    pub fn new(at: Millis, event: &Event) -> Result<Self, StoreError> {
        let effect = match event {
            Event::Write { id, change } => Effect::Write(*id, Box::new(change.clone())),
            Event::Finished(ending) => Effect::Finished(ending.clone()),
            Event::Reopened(_) | Event::Told { .. } => Effect::Reopened,
            Event::Undoing { by: Some(_), .. } => Effect::UndoRequested,
            _ => event.reply().map_or(Effect::None, |reply| Effect::Spent(reply.usage, reply.cost_usd)),
        };
        Ok(Self { at, body: serde_json::to_string(event)?, effect, needs_sync: event.needs_sync() })
    }

    /// Whether it counts in its item's sequence. The ledger guards a write's changes by itself, which lets a person
    /// decide on one while its item is being driven.
    pub(super) fn is_sequenced(&self) -> bool {
        !matches!(self.effect, Effect::Write(..))
    }
}

/// What a driver hands to the store in one go.
pub(crate) struct Commit {
    pub item: ItemId,
    /// The item's sequence number as the driver knows it.
    pub seq: i64,
    pub records: Vec<Record>,
    /// Decided once the records are in.
    pub consult: Option<Consult>,
}

impl Commit {
    pub fn needs_sync(&self) -> bool {
        self.records.iter().any(|record| record.needs_sync) || self.consult.as_ref().is_some_and(Consult::may_need_sync)
    }
}
