//! Whether things got better: one evaluation beside another.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{CaseResult, Evaluation, Latency, Rate};

/// A baseline's figures, and the cases that flipped since.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The baseline's name.
    pub baseline: String,
    /// Its model.
    pub model: String,
    /// Its pass@1.
    pub pass_at_1: Rate,
    /// What one of its trials cost on average, if that is known.
    pub cost_per_trial_usd: Option<f64>,
    /// How long its trials took.
    pub latency: Latency,
    /// The cases that passed every time there, and do not here.
    pub regressed: Vec<Flip>,
    /// The cases that pass every time here, and did not there.
    pub fixed: Vec<Flip>,
    /// How many cases only one of the two has.
    pub unshared: usize,
}

/// A case that flipped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Flip {
    /// The case's name.
    pub case: String,
    /// The share of its trials that passed in the baseline.
    pub before: f64,
    /// The share that passed now.
    pub after: f64,
}

impl Evaluation {
    /// What one trial cost on average, if that is known.
    pub fn cost_per_trial_usd(&self) -> Option<f64> {
        Some(self.cost_usd? / self.cases.iter().map(|case| case.trials.len()).sum::<usize>().max(1) as f64)
    }
}

impl Comparison {
    pub(super) fn of(now: &Evaluation, baseline: &Evaluation) -> Self {
        let earlier: HashMap<_, _> = baseline.cases.iter().map(|case| (&case.name, case)).collect();
        let pairs: Vec<_> = now.cases.iter().filter_map(|case| Some((*earlier.get(&case.name)?, case))).collect();
        let share = |case: &CaseResult| case.passes() as f64 / case.trials.len().max(1) as f64;
        let flips = |passes_now: bool| {
            let flipped =
                pairs.iter().filter(|(before, after)| after.passed == passes_now && before.passed != passes_now);
            flipped
                .map(|(before, after)| Flip { case: after.name.clone(), before: share(before), after: share(after) })
                .collect()
        };
        Self {
            baseline: baseline.name.clone(),
            model: baseline.model.clone(),
            pass_at_1: baseline.pass_at_1,
            cost_per_trial_usd: baseline.cost_per_trial_usd(),
            latency: baseline.latency,
            regressed: flips(false),
            fixed: flips(true),
            unshared: now.cases.len() + baseline.cases.len() - 2 * pairs.len(),
        }
    }
}
