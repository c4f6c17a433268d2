//! Events made ready for the store, so that its one thread spends no time encoding them.

use goppi_core::{
    Ending, Event, Inquiry, ItemId, Millis, Outcome, Reply, Response, Returned, Shortening, State, Usage,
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
    Spent {
        model: String,
        usage: Usage,
        cost: Option<f64>,
        ms: Millis,
        throttled_ms: Millis,
    },
    /// A call reached this tool, and took this long.
    Used(String, Millis),
    Write(WriteId, Box<Change>),
    Asked(Box<Inquiry>),
    Answered(Box<Response>),
    /// The item has left its context's calls behind, and is not finished.
    GaveUp,
    Finished(Ending),
    Reopened,
    UndoRequested,
}

impl Effect {
    fn spent(reply: &Reply, ms: Millis, throttled_ms: Millis) -> Self {
        Self::Spent { model: reply.model.clone(), usage: reply.usage, cost: reply.cost_usd, ms, throttled_ms }
    }
}

impl Record {
    /// The record of a driver's event, given the state before it, which knows the tool that a result is from.
    pub fn after(state: &State, at: Millis, event: &Event) -> Result<Self, StoreError> {
        let used = match event {
            Event::Returned(Returned { call, ms, outcome: Outcome::Read | Outcome::Written, .. })
            | Event::Returned(Returned { call, ms: ms @ 1.., .. })
            | Event::Lost { call, ms, .. } => state.call(*call).map(|call| Effect::Used(call.name.clone(), *ms)),
            _ => None,
        };
        Self::new(at, event).map(|record| Self { effect: used.unwrap_or(record.effect), ..record })
    }

    pub fn new(at: Millis, event: &Event) -> Result<Self, StoreError> {
        let effect = match event {
            Event::Write { id, change } => Effect::Write(*id, Box::new(change.clone())),
            Event::Finished(ending) => Effect::Finished(ending.clone()),
            Event::Reopened(_) | Event::Told { .. } => Effect::Reopened,
            Event::Undoing { by: Some(_), .. } => Effect::UndoRequested,
            Event::Undoing { by: None, .. } => Effect::GaveUp,
            Event::AttemptEnded { ending, .. } if !ending.reason.is_transient() => Effect::GaveUp,
            Event::Asked(inquiry) => Effect::Asked(inquiry.clone()),
            Event::Answered(response) => Effect::Answered(response.clone()),
            Event::Replied { reply, ms, throttled_ms } => Effect::spent(reply, *ms, *throttled_ms),
            Event::Shortened(Shortening::Summary { reply, ms }) => Effect::spent(reply, *ms, 0),
            _ => Effect::None,
        };
        Ok(Self { at, body: serde_json::to_string(event)?, effect, needs_sync: event.needs_sync() })
    }

    /// Whether the calls that were open before it will never go on.
    pub(super) fn ends_calls(&self) -> bool {
        match &self.effect {
            Effect::Finished(ending) => !ending.reason.is_completion(),
            effect => matches!(effect, Effect::GaveUp | Effect::Reopened | Effect::UndoRequested),
        }
    }

    /// Whether it counts in its item's sequence. The ledger guards a write's changes by itself, which lets a person
    /// decide on one while its item is being driven. The same goes for a request for input.
    pub(super) fn is_sequenced(&self) -> bool {
        !matches!(self.effect, Effect::Write(..) | Effect::Asked(_) | Effect::Answered(_))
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
