//! Rates with their uncertainty, and percentiles.

use serde::{Deserialize, Serialize};

/// The normal quantile of a 95% interval.
const Z: f64 = 1.959_963_984_540_054;

/// A share from 0 to 1, with its 95% Wilson interval.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    /// The share that was seen.
    pub value: f64,
    /// The interval's lower end.
    pub low: f64,
    /// The interval's upper end.
    pub high: f64,
}

impl Rate {
    /// The mean of each case's score. Trials of one case are not independent, so it is the cases that are counted.
    pub(super) fn of(scores: impl ExactSizeIterator<Item = f64>) -> Self {
        let count = scores.len().max(1) as f64;
        let (value, weight) = (scores.sum::<f64>() / count, Z * Z / count);
        let middle = (value + weight / 2.0) / (1.0 + weight);
        let reach = (weight * (value * (1.0 - value) + weight / 4.0)).sqrt() / (1.0 + weight);
        Self { value, low: (middle - reach).clamp(0.0, value), high: (middle + reach).clamp(value, 1.0) }
    }
}

/// The nearest-rank percentile of values in ascending order.
pub(super) fn percentile(sorted: &[f64], percent: usize) -> f64 {
    sorted.get((sorted.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_are_wilsons() {
        let ends = |passed: usize, of: usize| {
            let rate = Rate::of((0..of).map(|nth| f64::from(nth < passed)));
            [rate.low, rate.high].map(|end| (end * 1e4).round())
        };
        assert_eq!(ends(8, 10), [4902.0, 9433.0]);
        assert_eq!(ends(0, 20), [0.0, 1611.0]);
        assert_eq!(ends(20, 20), [8389.0, 10_000.0]);
    }

    #[test]
    fn percentiles_are_values_that_were_seen() {
        let sorted: Vec<_> = (1..=20).map(f64::from).collect();
        assert_eq!([50, 95].map(|percent| percentile(&sorted, percent)), [10.0, 19.0]);
    }
}
