//! How few changes are too few, given the counts of like periods.
//!
//! Real feeds change in bursts, so a Poisson floor would cry wolf. Counts are taken to be negative binomial, with a
//! centre and a spread that come from medians: a bad day in the history moves neither.

use statrs::function::beta::beta_reg;

use super::bounds::LARGEST_COUNT;
use crate::model::confidence::Confidence;
use crate::model::error::{Kind, Result};

/// The relative spread assumed before any is seen. It counts as one period of history.
const PRIOR_SPREAD: f64 = 0.5;
/// The relative spread is held in this range: no feed is perfectly regular, and none may excuse any drop at all.
const SPREADS: (f64, f64) = (0.1, 0.7);
/// Turns a median absolute deviation into a normal distribution's standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;

/// What like periods lead us to expect of this one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Baseline {
    pub expected: f64,
    /// How much the true rate varies between periods, as a share of `expected`.
    spread: f64,
}

impl Baseline {
    /// `None` without history.
    pub fn of(history: &[f64]) -> Option<Self> {
        let expected = median(history.to_vec())?;
        let deviation = MAD_TO_SIGMA * median(history.iter().map(|count| (count - expected).abs()).collect())?;
        let beyond_poisson = (deviation * deviation - expected).max(0.0) / expected.max(1.0).powi(2);
        let periods = history.len() as f64;
        let variance = (PRIOR_SPREAD * PRIOR_SPREAD + (periods - 1.0) * beyond_poisson) / periods;
        Some(Self { expected, spread: variance.sqrt().clamp(SPREADS.0, SPREADS.1) })
    }

    /// The same, but allowing for at least this relative spread.
    pub fn widened(self, spread: f64) -> Self {
        Self { spread: self.spread.max(spread), ..self }
    }

    /// The lowest count that is not silence: a healthy feed falls below it with at most the confidence's risk.
    pub fn floor(self, confidence: Confidence) -> f64 {
        let mean = self.expected.min(LARGEST_COUNT);
        let shape = self.spread.powi(-2);
        let at_most = |count: f64| beta_reg(shape, count + 1.0, shape / (shape + mean));
        // The floor is usually far below the mean, so the search starts from zero.
        let (mut low, mut high) = (0.0, 0.0);
        while high < mean.floor() && at_most(high) <= confidence.risk() {
            (low, high) = (high + 1.0, (4.0 * high + 1.0).max(mean / 16.0).min(mean).floor());
        }
        while low < high {
            let middle = ((low + high) / 2.0).floor();
            if at_most(middle) > confidence.risk() { high = middle } else { low = middle + 1.0 }
        }
        (low * (self.expected / LARGEST_COUNT).max(1.0)).floor()
    }
}

/// A user's count of changes. `name` is the argument's.
pub fn check_count(count: i64, name: &str) -> Result<f64> {
    if count < 0 {
        return Err(Kind::InvalidParameter
            .error(format!("{name} has the negative count {count}"))
            .hint("Pass the number of changes in each period."));
    }
    Ok(count as f64)
}

/// The middle value, or the mean of the middle two.
pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_unstable_by(f64::total_cmp);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn floor(history: &[f64]) -> f64 {
        Baseline::of(history).unwrap().floor(Confidence::ALARM)
    }

    #[test]
    fn a_bad_week_does_not_lower_the_floor_to_itself() {
        let good: Vec<f64> = (0..21).map(|day| f64::from(3_800 + 20 * day)).collect();
        assert!((2_000.0..3_500.0).contains(&floor(&good)));
        assert!(floor(&[good, vec![11.0; 7]].concat()) > 2_000.0);
    }

    #[test]
    fn a_feed_that_is_often_quiet_has_no_floor() {
        assert_eq!(floor(&[0.0, 0.0, 0.0]), 0.0);
        assert_eq!(floor(&[2.0, 0.0, 5.0, 1.0, 3.0]), 0.0);
        assert_eq!(Baseline::of(&[]), None);
    }

    #[test]
    fn the_floor_scales_to_any_count() {
        let share = |count: f64| floor(&[count; 5]) / count;
        assert!((share(1e6) - share(9e18)).abs() < 1e-3);
    }
}
