//! A run as a whole, with its budget and how fast it has gone.

use goppi_core::Millis;
use serde::Serialize;

use super::{Records, Status, status};
use crate::{
    Error, Job,
    store::{Log, Milestone, RunRow, StoreError},
};

const MOST_STRETCHES: Millis = 40;

/// How many of a stretch's last entries are looked at for the times of model calls.
const SAMPLED_ENTRIES: i64 = 150;

/// What a dashboard shows of a run.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Overview {
    /// Its counts, cost and time. They are zero before the first run, for the plan is not read.
    pub status: Status,
    /// The job file's `budget_usd`, if it has one and can be read.
    pub budget_usd: Option<f64>,
    /// Its time at work, in up to 40 stretches of about a second or more.
    pub stretches: Vec<Stretch>,
}

/// Part of the time that goppi was at work on a run. The time between sittings is left out.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Stretch {
    /// How many seconds of work came before it.
    pub from: f64,
    /// How many there were at its end.
    pub to: f64,
    /// How many items completed or failed in it, per minute.
    pub items_per_minute: f64,
    /// The median time of a sample of its model calls.
    pub median_ms: Option<Millis>,
    /// The 95th percentile of that sample.
    pub p95_ms: Option<Millis>,
}

impl Records {
    /// The run with this name, or the latest run.
    pub fn overview(&mut self, run: Option<&str>) -> Result<Overview, Error> {
        let budget_usd = Job::peek(&self.dir).ok().and_then(|file| file.limits.budget_usd);
        self.read(|log| {
            let stretches = status::find_run(log, run)?.map(|run| stretches(log, &run)).transpose()?;
            Ok(Overview { status: status::status(log, run)?, budget_usd, stretches: stretches.unwrap_or_default() })
        })
    }
}

fn stretches(log: &Log<'_>, run: &RunRow) -> Result<Vec<Stretch>, StoreError> {
    let (mut start, mut stretches) = (Milestone::default(), Vec::new());
    for step in 1..=MOST_STRETCHES {
        let end = log.milestone(run.id, run.worked_ms * step / MOST_STRETCHES)?;
        let Some(end) = end.filter(|end| end.worked_ms > start.worked_ms) else { continue };
        let mut times = log.reply_times(run.id, start.entry.max(end.entry - SAMPLED_ENTRIES) + 1, end.entry)?;
        times.sort_unstable();
        let percentile = |percent: usize| times.get((times.len() * percent).div_ceil(100).saturating_sub(1)).copied();
        let (from, to) = (start.worked_ms as f64 / 1e3, end.worked_ms as f64 / 1e3);
        // The count falls when failed items are taken up again.
        let items_per_minute = (end.finished - start.finished).max(0) as f64 * 60.0 / (to - from);
        stretches.push(Stretch { from, to, items_per_minute, median_ms: percentile(50), p95_ms: percentile(95) });
        start = end;
    }
    Ok(stretches)
}
