//! The log a page at a time: runs, items and audit lines. A page takes about as long on a job of any size.

use goppi_core::{ItemId, Millis};
use serde::Serialize;
use serde_json::Value;

use super::{Records, audit, status, time};
use crate::{
    Counts, Error, Spending,
    items::normal_name,
    store::{Log, Sieve, StoreError, now},
};

const ITEMS_A_PAGE: usize = 50;
const RUNS_A_PAGE: usize = 50;
const LINES_A_PAGE: usize = 50;
const LONGEST_SEARCH: usize = 200;

/// Part of a list.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Page<T> {
    /// Its rows.
    pub rows: Vec<T>,
    /// What to pass for the next page, if there can be one.
    pub next: Option<i64>,
}

impl<T> Page<T> {
    /// The first `size` of `rows`, each of which comes with its key. One more than that shows that there is a next page.
    pub(super) fn of(mut rows: Vec<(i64, T)>, size: usize) -> Self {
        let has_more = rows.len() > size;
        rows.truncate(size);
        let next = rows.last().filter(|_| has_more).map(|(key, _)| *key);
        Self { rows: rows.into_iter().map(|(_, row)| row).collect(), next }
    }
}

/// The job at a glance.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Pulse {
    /// While it stays the same, so do the records.
    pub mark: String,
    /// Whether some process drives items, and so acts on decisions.
    pub is_driven: bool,
    /// The runs that some process is at work on.
    pub running: Vec<String>,
    /// How many writes wait for approval.
    pub proposed: u64,
    /// How many writes are in doubt.
    pub in_doubt: u64,
}

/// A run in a list of runs.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct RunSummary {
    /// Its name.
    pub name: String,
    /// When it began.
    pub began: String,
    /// How long goppi has been at work on it.
    pub seconds: f64,
    /// Where its items stand.
    pub items: Counts,
    /// What it has cost; `None` if some call's price is unknown.
    pub cost_usd: Option<f64>,
}

/// Which items of a run's plan to list. The default is all, from the first.
#[derive(Debug, Clone, Copy, Default)]
pub struct ItemFilter<'a> {
    /// Only those with this status, such as `failed`.
    pub status: Option<&'a str>,
    /// Only those that failed for this reason, such as `turn_limit`.
    pub exit_reason: Option<&'a str>,
    /// Only those with this text in their id, their data or the particulars of their ending.
    pub text: &'a str,
    /// The [`Page::next`] of the page before.
    pub after: Option<i64>,
}

/// Items that fit an [`ItemFilter`].
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Found {
    /// The items, in the plan's order. Its `next` is the line of the plan that was reached.
    pub page: Page<ItemSummary>,
    /// Whether the search ran out of time before it had a whole page.
    pub is_cut_short: bool,
    /// The item whose id is the very text sought, wherever in the plan it is.
    pub named: Option<String>,
}

/// An item in a list of items.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ItemSummary {
    /// Its id.
    pub item: String,
    /// `pending`, `running`, `waiting`, `completed` or `failed`.
    pub status: String,
    /// Why it ended, if it has.
    pub exit_reason: Option<String>,
    /// The particulars of that.
    pub detail: Option<String>,
    /// Its data.
    pub input: Value,
    /// What its model calls, and those of its sub-agents, have used.
    pub usage: Spending,
    /// The time from its first event to its last, if it has any.
    pub ms: Option<Millis>,
}

impl Records {
    /// Whether the job is running, how much waits for a person, and a mark that tells whether anything has changed.
    pub fn pulse(&mut self) -> Result<Pulse, Error> {
        self.read(|log| {
            let (driven, (proposed, in_doubt)) = (log.driven_runs()?, log.count_open()?);
            // A driver also changes things that leave no event, such as which items are running.
            let is_driven = !driven.is_empty();
            let moment = if is_driven { now() } else { log.drivers_so_far()? };
            let mark = format!("{}.{moment}", log.last_entry()?);
            Ok(Pulse { mark, is_driven, running: driven.into_iter().flatten().collect(), proposed, in_doubt })
        })
    }

    /// The runs of the plan, newest first. `after` is the [`Page::next`] of the page before.
    pub fn runs(&mut self, after: Option<i64>) -> Result<Page<RunSummary>, Error> {
        self.read(|log| {
            let mut rows = Vec::new();
            for name in log.runs_before(after.unwrap_or(i64::MAX), RUNS_A_PAGE + 1)? {
                let Some(run) = log.run(Some(&name))? else { continue };
                let (began, seconds) = (time(run.began_at), run.worked_ms as f64 / 1e3);
                let (items, cost_usd) = (log.counts(run.id)?, run.spending.cost_usd());
                rows.push((run.id, RunSummary { name, began, seconds, items, cost_usd }));
            }
            Ok(Page::of(rows, RUNS_A_PAGE))
        })
    }

    /// The items of the run with this name, or of the latest run. A search of a large plan can take several calls.
    pub fn items(&mut self, run: Option<&str>, filter: ItemFilter<'_>) -> Result<Found, Error> {
        let text = normal_name(filter.text.trim());
        if text.chars().count() > LONGEST_SEARCH {
            let hint = format!("search for no more than {LONGEST_SEARCH} characters");
            return Err(Error::request("the text to search for is too long", hint));
        }
        self.read(|log| {
            let Some(run) = status::find_run(log, run)?.map(|run| run.id) else {
                return Ok(Found { page: Page { rows: Vec::new(), next: None }, is_cut_short: false, named: None });
            };
            let sieve = Sieve { run, status: filter.status, reason: filter.exit_reason, text: &text };
            let (sifted, next) = log.sift(&sieve, filter.after.unwrap_or(i64::MIN), ITEMS_A_PAGE)?;
            let mut rows = Vec::new();
            for item in sifted {
                rows.push(ItemSummary {
                    input: log.input(item.id)?,
                    usage: usage_of(log, item.id)?,
                    ms: log.span_of(item.id)?,
                    item: item.name,
                    status: item.status,
                    exit_reason: item.reason,
                    detail: item.detail.filter(|detail| !detail.is_empty()),
                });
            }
            let named = log.find_planned_item(run, &text)?.map(|_| text.to_string());
            Ok(Found { is_cut_short: next.is_some() && rows.len() < ITEMS_A_PAGE, page: Page { rows, next }, named })
        })
    }

    /// The lines of [`audit`](Self::audit) before the entry `before`, or the latest, newest first.
    pub fn audit_page(&mut self, before: Option<i64>) -> Result<Page<Value>, Error> {
        let masked = self.masked()?;
        self.read(|log| {
            let (mut tell, mut rows) = (audit::teller(log, &masked), Vec::new());
            for stored in log.events_down_from(before.unwrap_or(i64::MAX), LINES_A_PAGE + 1)?.iter().rev() {
                rows.push((stored.position, tell(stored)?));
            }
            rows.reverse();
            Ok(Page::of(rows, LINES_A_PAGE))
        })
    }
}

fn usage_of(log: &Log<'_>, item: ItemId) -> Result<Spending, StoreError> {
    let mut usage = Spending::default();
    for stored in log.replies_of(item)? {
        stored.event()?.reply().into_iter().for_each(|reply| usage.add_call(reply.usage, reply.cost_usd));
    }
    Ok(usage)
}
