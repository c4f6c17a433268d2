//! What an evaluation came to, and where that is kept.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Comparison, PathRow, Rate, statistics::percentile};
use crate::{
    Error, Records, STATE_DIR,
    error::suggest,
    files::{self, Durability},
    state_dir,
};

const FOLDER: &str = "evals";

/// The results of all cases. Its JSON form serves as a baseline.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    /// What it is kept under.
    pub name: String,
    /// When it ended.
    pub time: String,
    /// The model of the job's own agent.
    pub model: String,
    /// How often each case was run: the k of pass^k.
    pub repeat: u32,
    /// How many cases passed every time.
    pub passed: usize,
    /// How many did not.
    pub failed: usize,
    /// How likely one trial of a case is to pass.
    pub pass_at_1: Rate,
    /// How likely all k trials of a case are to pass.
    pub pass_hat_k: Rate,
    /// What the trials cost; `None` if a price is unknown.
    pub cost_usd: Option<f64>,
    /// What judging rubrics cost on top.
    pub judge_cost_usd: Option<f64>,
    /// How long a trial took.
    pub latency: Latency,
    /// How it stands against its baseline.
    pub comparison: Option<Comparison>,
    /// Each case, in the order of the file.
    pub cases: Vec<CaseResult>,
}

/// Seconds per trial, without the time held back by rate limits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    /// The median.
    pub p50: f64,
    /// The 95th percentile.
    pub p95: f64,
}

/// One case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    /// Its `name`, or else its item's id.
    pub name: String,
    /// Its line in the file.
    pub line: usize,
    /// Whether every trial passed.
    pub passed: bool,
    /// Each time that it was run.
    pub trials: Vec<Trial>,
}

/// One run of one case.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Whether every check held.
    pub passed: bool,
    /// Each check that did not.
    pub failures: Vec<String>,
    /// The expected and the actual calls, side by side.
    pub path: Vec<PathRow>,
    /// The agent's answer, if it completed.
    pub answer: Option<String>,
    /// How the item ended.
    pub exit_reason: String,
    /// How many model calls it took, those of sub-agents included.
    pub turns: u64,
    /// What it cost, if that is known.
    pub cost_usd: Option<f64>,
    /// How long it took.
    pub seconds: f64,
}

impl CaseResult {
    /// How many of its trials passed.
    pub fn passes(&self) -> usize {
        self.trials.iter().filter(|trial| trial.passed).count()
    }
}

fn is_name(name: &str) -> bool {
    (1..=60).contains(&name.chars().count())
        && !name.starts_with('.')
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// The name that was asked for, or one made from the time.
pub(super) fn name(asked: Option<&str>) -> Result<String, Error> {
    match asked {
        Some(name) if is_name(name) => Ok(name.to_owned()),
        Some(name) => Err(Error::request(
            format!("{name:?} is not a usable name"),
            "use up to 60 letters, digits, `-`, `_` and `.`",
        )),
        None => Ok(jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f").to_string()),
    }
}

impl Evaluation {
    pub(super) fn new(name: String, model: String, cases: Vec<CaseResult>, judge_cost_usd: Option<f64>) -> Self {
        let trials = || cases.iter().flat_map(|case| &case.trials);
        let mut seconds: Vec<_> = trials().map(|trial| trial.seconds).collect();
        seconds.sort_by(f64::total_cmp);
        let passed = cases.iter().filter(|case| case.passed).count();
        Self {
            name,
            time: format!("{:.3}", jiff::Timestamp::now()),
            model,
            repeat: cases.first().map_or(1, |case| case.trials.len() as u32),
            passed,
            failed: cases.len() - passed,
            pass_at_1: Rate::of(cases.iter().map(|case| case.passes() as f64 / case.trials.len() as f64)),
            pass_hat_k: Rate::of(cases.iter().map(|case| f64::from(case.passed))),
            cost_usd: trials().map(|trial| trial.cost_usd).sum(),
            judge_cost_usd,
            latency: Latency { p50: percentile(&seconds, 50), p95: percentile(&seconds, 95) },
            comparison: None,
            cases,
        }
    }

    /// Reads one that was written as JSON.
    pub fn load(path: &Path) -> Result<Self, Error> {
        serde_json::from_str(&files::read_text(path)?).map_err(|error| {
            Error::input(
                path,
                Some(error.line()),
                format!("this is not an evaluation: {error}"),
                "make one with `goppi eval CASES --save FILE`",
            )
        })
    }

    /// Writes it as JSON, in place of what is at `path`.
    pub fn save(&self, path: &Path) -> Result<(), Error> {
        let json = serde_json::to_vec_pretty(self).map_err(crate::StoreError::from)?;
        files::replace(path, &json, Durability::Synced)
    }

    pub(super) fn keep(&self, job_dir: &Path) -> Result<(), Error> {
        self.save(&state_dir(job_dir)?.join(FOLDER).join(format!("{}.json", self.name)))
    }
}

impl Records {
    fn evaluation_files(&self) -> Vec<(String, PathBuf)> {
        let entries = fs::read_dir(self.dir().join(STATE_DIR).join(FOLDER)).into_iter().flatten().flatten();
        let mut files: Vec<_> =
            entries.map(|entry| (entry.metadata().and_then(|file| file.modified()).ok(), entry.path())).collect();
        files.sort_by(|a, b| b.cmp(a));
        let named = |path: PathBuf| Some((path.file_name()?.to_str()?.strip_suffix(".json")?.to_owned(), path));
        files.into_iter().filter_map(|(_, path)| named(path)).collect()
    }

    /// The names of the job's evaluations, newest first.
    pub fn evaluations(&self) -> Vec<String> {
        self.evaluation_files().into_iter().map(|(name, _)| name).collect()
    }

    /// The evaluation with this name.
    pub fn evaluation(&self, name: &str) -> Result<Evaluation, Error> {
        let files = self.evaluation_files();
        match files.iter().find(|(other, _)| other == name) {
            Some((_, path)) => Evaluation::load(path),
            None => Err(Error::request(
                format!("there is no evaluation {name:?}"),
                suggest(name, files.iter().map(|(name, _)| name.as_str())),
            )),
        }
    }
}
