//! Everything that happened to one item.

use goppi_core::{Event, ItemId, Outcome, State, ledger::WriteId};
use serde::Serialize;
use serde_json::Value;

use super::{Line, Write, approval, time};
use crate::{
    Spending,
    store::{ItemRow, Log, StoreError, Stored},
};

/// An item's whole story.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Story {
    /// Its id.
    pub item: String,
    /// Its run.
    pub run: String,
    /// `pending`, `running`, `waiting`, `completed` or `failed`.
    pub status: String,
    /// Why it ended, if it has.
    pub exit_reason: Option<String>,
    /// The particulars of that.
    pub detail: Option<String>,
    /// Its data.
    pub input: Value,
    /// The model's answer, if it completed on one.
    pub answer: Option<String>,
    /// Where that answer is kept, relative to the job's folder.
    pub report: Option<String>,
    /// What it has cost; `None` if some call's price is unknown.
    pub cost_usd: Option<f64>,
    /// What its model calls have used.
    pub usage: Spending,
    /// Its writes, as the ledger has them now.
    pub writes: Vec<Write>,
    /// Its events, and those of its sub-agents.
    pub steps: Vec<Line>,
}

pub(crate) fn story(log: &Log<'_>, id: ItemId) -> Result<Story, StoreError> {
    let (mut usage, mut steps) = (Spending::default(), Vec::new());
    let mut fold = |item: &ItemRow| {
        let mut state = State::default();
        for stored in log.events_of(item.id)? {
            let event = stored.event()?;
            event.reply().into_iter().for_each(|reply| usage.add_call(reply.usage, reply.cost_usd));
            steps.push(tell(log, item, &state, &stored, &event)?);
            state.apply(stored.at, event);
        }
        Ok::<_, StoreError>(state)
    };
    let item = log.item(id)?;
    let state = fold(&item)?;
    log.children_of(id)?.into_iter().try_for_each(|child| fold(&log.item(child)?).map(drop))?;
    steps.sort_by_key(|step| step.entry);
    Ok(Story {
        exit_reason: state.ending().map(|ending| ending.reason.to_string()),
        detail: state.ending().map(|ending| ending.detail.clone()).filter(|detail| !detail.is_empty()),
        input: log.input(id)?,
        answer: state.answer().map(str::to_owned),
        report: log.report_path(id)?.filter(|_| state.answer().is_some()),
        cost_usd: usage.cost_usd(),
        usage,
        writes: log.entries_of(id)?.iter().map(approval::write).collect(),
        steps,
        item: item.name,
        run: item.run_name,
        status: item.status,
    })
}

/// The line for a stored event. A write is told with the arguments that were sent, which `bind` may have changed.
pub(crate) fn tell(
    log: &Log<'_>,
    item: &ItemRow,
    state: &State,
    stored: &Stored,
    event: &Event,
) -> Result<Line, StoreError> {
    let write = match event {
        Event::Write { id, .. } => Some(*id),
        Event::Returned(returned) if returned.outcome != Outcome::Read => {
            Some(WriteId { item: item.id, call: returned.call, undo: false })
        }
        _ => None,
    };
    let entry = write.map(|id| log.entry(id)).transpose()?.flatten();
    let line = Line::of(
        &item.run_name,
        item.root_name(),
        item.agent(),
        state,
        event,
        entry.as_ref().map(|entry| &entry.draft),
    );
    Ok(Line { entry: Some(stored.position), time: Some(time(stored.at)), ..line })
}

/// The lines of the entries past `after` and up to `last`, whichever items they are of.
#[cfg(feature = "cluster")]
pub(crate) fn lines_between(log: &Log<'_>, after: i64, last: i64) -> Result<Vec<Line>, StoreError> {
    let mut lines = Vec::new();
    for item in log.items_between(after, last)? {
        let (item, mut state) = (log.item(item)?, State::default());
        for stored in log.events_before(item.id, last + 1)? {
            let event = stored.event()?;
            if stored.position > after {
                lines.push(tell(log, &item, &state, &stored, &event)?);
            }
            state.apply(stored.at, event);
        }
    }
    lines.sort_by_key(|line| line.entry);
    Ok(lines)
}
