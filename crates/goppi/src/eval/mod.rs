//! Evaluation: running the agent on cases, and scoring the path that it took as well as its answer.
//!
//! A trial is a dry run of one item on the usual loop, in a store of its own: reads are real unless the case stands in
//! for them, no write is sent, and the job's runs and ledger are not touched.

mod case;
mod compare;
mod from_run;
mod judge;
mod junit;
mod path;
mod report;
mod score;
mod statistics;
mod trials;

use std::{path::Path, sync::Arc};

pub use self::{
    compare::{Comparison, Flip},
    path::{PathCall, PathRow},
    report::{CaseResult, Evaluation, Latency, Trial},
    statistics::Rate,
};
use crate::{Error, Job, Options};

const MOST_REPEATS: u32 = 1_000;

/// How to evaluate.
#[derive(Debug, Clone, Default)]
pub struct Settings {
    /// How often each case is run; 0 counts as 1.
    pub repeat: u32,
    /// What to compare with.
    pub baseline: Option<Baseline>,
    /// The model that judges answers against rubrics, in place of the job's.
    pub judge: Option<String>,
}

/// What an evaluation is compared with.
#[derive(Debug, Clone)]
pub enum Baseline {
    /// An earlier one.
    Saved(Box<Evaluation>),
    /// The same cases on this model.
    Model(String),
}

/// Runs the cases in the JSON Lines file `cases`, and keeps the result under [`Options::name`] or the time. A faulty
/// case is refused before anything is spent. Gives `None` if it was stopped.
pub async fn evaluate(
    job: impl Into<Arc<Job>>,
    cases: &Path,
    settings: Settings,
    options: Options,
) -> Result<Option<Evaluation>, Error> {
    let job = job.into();
    if settings.repeat > MOST_REPEATS {
        return Err(Error::request(format!("a case is run at most {MOST_REPEATS} times"), "lower --repeat"));
    }
    let name = report::name(options.name.as_deref())?;
    let cases = case::read(&job, cases)?;
    let run = async |name: String, model: Option<String>| {
        let options = Options { model, dry_run: true, ..options.clone() };
        trials::run(&job, &cases, &settings, name, &options).await
    };
    let Some(mut evaluation) = run(name.clone(), options.model.clone()).await? else { return Ok(None) };
    // Kept at once, since it has been paid for whatever becomes of the comparison.
    evaluation.keep(&job.dir)?;
    let baseline = match &settings.baseline {
        None => return Ok(Some(evaluation)),
        Some(Baseline::Saved(saved)) => Some((**saved).clone()),
        Some(Baseline::Model(model)) => {
            run(format!("{name}-against"), Some(model.clone())).await?.inspect(|other| drop(other.keep(&job.dir)))
        }
    };
    let Some(baseline) = baseline else { return Ok(None) };
    evaluation.comparison = Some(Comparison::of(&evaluation, &baseline));
    evaluation.keep(&job.dir).map(|()| Some(evaluation))
}
