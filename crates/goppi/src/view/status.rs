//! Where a run stands.

use serde::Serialize;

use super::time;
use crate::{
    Counts, Error, Job, Spending,
    error::suggest,
    items,
    store::{Log, RunRow, Store},
};

const EXAMPLES: u32 = 3;

/// A run's counts, cost and time.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Status {
    /// Its name; `None` if the job has not run yet.
    pub run: Option<String>,
    /// Where its items stand.
    pub items: Counts,
    /// What it has cost; `None` if some call's price is unknown.
    pub cost_usd: Option<f64>,
    /// What its model calls have used.
    pub usage: Spending,
    /// When it began.
    pub began: Option<String>,
    /// How long goppi has been at work on it, over all sittings.
    pub seconds: f64,
    /// Where its time and money went.
    pub breakdown: crate::Breakdown,
    /// Its failed items, by cause.
    pub failures: Vec<Failure>,
    /// How many writes of the job wait for approval.
    pub proposed: u64,
    /// How many writes of the job are in doubt.
    pub in_doubt: u64,
    /// The names of all runs of the job, oldest first.
    pub runs: Vec<String>,
}

/// The items that failed for one reason.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Failure {
    /// Such as `turn_limit`.
    pub exit_reason: String,
    /// How many.
    pub count: u64,
    /// The ids of the first few.
    pub items: Vec<String>,
    /// The particulars of the first.
    pub detail: String,
}

/// The run with this name, which must exist, or else the latest run if there is one.
pub(crate) fn find_run(log: &Log<'_>, name: Option<&str>) -> Result<Option<RunRow>, Error> {
    match (log.run(name)?, name) {
        (None, Some(name)) => Err(Error::request(
            format!("there is no run {name:?}"),
            suggest(name, log.run_names()?.iter().map(String::as_str)),
        )),
        (run, _) => Ok(run),
    }
}

pub(crate) fn status(log: &Log<'_>, name: Option<&str>) -> Result<Status, Error> {
    let (proposed, in_doubt) = log.count_open()?;
    let of_job = Status { proposed, in_doubt, runs: log.run_names()?, cost_usd: Some(0.0), ..Status::default() };
    let Some(run) = find_run(log, name)? else { return Ok(of_job) };
    let failure = |(exit_reason, count): (String, u64)| {
        let (items, details): (Vec<_>, Vec<_>) = log.failed_for(run.id, &exit_reason, EXAMPLES)?.into_iter().unzip();
        Ok(Failure { exit_reason, count, items, detail: details.into_iter().next().unwrap_or_default() })
    };
    Ok(Status {
        items: log.counts(run.id)?,
        cost_usd: run.spending.cost_usd(),
        usage: run.spending,
        breakdown: log.breakdown(run.id)?,
        began: Some(time(run.began_at)),
        seconds: run.worked_ms as f64 / 1e3,
        failures: log.failure_reasons(run.id)?.into_iter().map(failure).collect::<Result<_, Error>>()?,
        run: Some(run.name),
        ..of_job
    })
}

/// The status that a first run would begin with.
pub(super) fn of_plan(job: &Job) -> Result<Status, Error> {
    Store::temporary()?.write(false, |log| {
        let run = log.enter_plan_run("")?;
        items::load(job, log, run, "", None)?;
        Ok(Status { items: log.counts(run)?, cost_usd: Some(0.0), ..Status::default() })
    })
}
