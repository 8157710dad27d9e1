//! The summary of an audit: how much of what was served inside its budget was wrong, and how sure we are.

use std::cmp::Ordering;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::bounds::{check_share, share_bounds};
use super::exact::{self, Exact};
use crate::model::confidence::Confidence;
use crate::model::error::{Error, Kind, Result};
use crate::model::summary::{Flaw, Merge, Summary, Words, ensure};

/// Why a served value was wrong, if it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    Correct,
    /// The source moved on, and nothing says that we should have known.
    Drift,
    /// The stream went past the true version without bringing it.
    Loss,
    /// We hold the true version, with another value.
    Transform,
}

impl Finding {
    pub const ALL: [Self; 4] = [Self::Correct, Self::Drift, Self::Loss, Self::Transform];

    /// Sorts a wrong sample by how the true version compares with the cached one and with the stream's high water.
    /// `None` stands for an unknown version.
    pub fn of_wrong_value(to_cached: Option<Ordering>, to_high_water: Option<Ordering>) -> Self {
        match (to_cached, to_high_water) {
            (Some(Ordering::Equal), _) => Self::Transform,
            (Some(Ordering::Greater) | None, Some(Ordering::Less | Ordering::Equal)) => Self::Loss,
            _ => Self::Drift,
        }
    }
}

// Two counts, then sums over the in-budget samples. No sum is part of another, so any values of them agree.
const SAMPLES: usize = 0;
const IN_BUDGET: usize = 1;
/// The weight of each finding, in the order of the enum.
const WEIGHTS: usize = 2;
/// The squared weights of the correct samples, and of the wrong ones.
const SQUARES: usize = WEIGHTS + 4 * exact::WORDS;
/// The weight that the model expected to be correct, and to be wrong.
const FORECASTS: usize = SQUARES + 2 * exact::WORDS;
const LEN: usize = FORECASTS + 2 * exact::WORDS;

const MAX_SAMPLES: u64 = i64::MAX as u64;
/// The weights, beside zero, whose squares a sum holds to full precision and with room to grow.
const WEIGHT_RANGE: std::ops::RangeInclusive<f64> = 1e-12..=1e15;

/// A summary over its own words, borrowed ones, or an aggregate's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Drift<W = Vec<u64>>(pub W);

impl Default for Drift {
    fn default() -> Self {
        Self(vec![0; LEN])
    }
}

impl<W: Words> Drift<W> {
    /// Records a sample of weight 1 whose cause is not known. It has no branch on the data, which would be a guess.
    #[inline]
    pub fn add(&mut self, wrong: bool, in_budget: bool) -> Result<()> {
        let words = &mut self.0[..LEN];
        let amount = if in_budget { Exact::ONE } else { Exact::default() };
        count(words, 1, in_budget.into())?;
        add(words, WEIGHTS + usize::from(wrong) * exact::WORDS, amount)?;
        add(words, SQUARES + usize::from(wrong) * exact::WORDS, amount)
    }

    /// Records a sample that stands for `weight` reads, and that the model thought wrong with chance `p_wrong`.
    #[inline]
    pub fn add_finding(&mut self, finding: Finding, in_budget: bool, p_wrong: Option<f64>, weight: f64) -> Result<()> {
        let p_wrong = p_wrong.map(|p_wrong| check_share(p_wrong, "p_wrong")).transpose()?;
        if weight != 0.0 && !WEIGHT_RANGE.contains(&weight) {
            return Err(Kind::InvalidParameter
                .error(format!("weight {weight:e} is out of range"))
                .hint("Pass 0, or a weight from 1e-12 to 1e15. Only the ratios between weights matter."));
        }
        let words = &mut self.0[..LEN];
        count(words, 1, in_budget.into())?;
        if !in_budget {
            return Ok(());
        }
        add(words, WEIGHTS + finding as usize * exact::WORDS, Exact::new(weight))?;
        add(words, SQUARES + usize::from(finding != Finding::Correct) * exact::WORDS, Exact::new(weight * weight))?;
        if let Some(p_wrong) = p_wrong {
            add(words, FORECASTS, Exact::new(weight * (1.0 - p_wrong)))?;
            add(words, FORECASTS + exact::WORDS, Exact::new(weight * p_wrong))?;
        }
        Ok(())
    }
}

impl<W: Deref<Target = [u64]>> Drift<W> {
    pub fn samples(&self) -> u64 {
        self.0[SAMPLES]
    }

    pub fn in_budget_samples(&self) -> u64 {
        self.0[IN_BUDGET]
    }

    /// The share of the in-budget weight that was wrong, whatever the cause.
    pub fn rate(&self) -> Option<f64> {
        share(self.wrong_weight(), self.sum(WEIGHTS, 0))
    }

    /// The share of the in-budget weight with one finding.
    pub fn rate_of(&self, finding: Finding) -> Option<f64> {
        let total = self.wrong_weight() + self.sum(WEIGHTS, 0);
        (total > 0.0).then(|| self.sum(WEIGHTS, finding as usize) / total)
    }

    /// The rate that the model forecast, over the samples that came with a forecast.
    pub fn expected(&self) -> Option<f64> {
        share(self.sum(FORECASTS, 1), self.sum(FORECASTS, 0))
    }

    /// Bounds on the rate, from the number of equal samples that would be as informative.
    ///
    /// That is Kish's effective size, or less if the errors lie on the heavy samples, where Kish's promises too much.
    pub fn bounds(&self, confidence: Confidence) -> Option<(f64, f64)> {
        let rate = self.rate()?;
        let total_squared = (self.wrong_weight() + self.sum(WEIGHTS, 0)).powi(2);
        let (correct, wrong) = (self.sum(SQUARES, 0), self.sum(SQUARES, 1));
        let variance = (correct * rate.powi(2) + wrong * (1.0 - rate).powi(2)) / total_squared;
        // With one outcome only, the second size is 0 / 0, which `min` passes over.
        let size = (total_squared / (correct + wrong)).min(rate * (1.0 - rate) / variance);
        Some(share_bounds(rate, size.min(self.in_budget_samples() as f64).max(1.0), confidence))
    }

    /// Whether even the lower bound is above `tolerance`, or without one, above the forecast.
    pub fn exceeds(&self, tolerance: Option<f64>, confidence: Confidence) -> Result<Option<bool>> {
        let limit = tolerance.map(|tolerance| check_share(tolerance, "tolerance")).transpose()?.or(self.expected());
        Ok(limit.and_then(|limit| Some(self.bounds(confidence)?.0 > limit)))
    }

    fn wrong_weight(&self) -> f64 {
        (1..4).map(|finding| self.sum(WEIGHTS, finding)).sum()
    }

    /// The `index`th of the sums that start at `first`.
    fn sum(&self, first: usize, index: usize) -> f64 {
        Exact::read(&self.0, first + index * exact::WORDS).to_f64()
    }
}

/// `part` over `part + rest`, unless both are zero.
fn share(part: f64, rest: f64) -> Option<f64> {
    (part + rest > 0.0).then(|| part / (part + rest))
}

/// Adds to the two counts.
#[inline]
fn count(words: &mut [u64], samples: u64, in_budget: u64) -> Result<()> {
    if words[SAMPLES] + samples > MAX_SAMPLES {
        return Err(too_large());
    }
    words[SAMPLES] += samples;
    words[IN_BUDGET] += in_budget;
    Ok(())
}

/// Adds to the sum at `at`.
#[inline]
fn add(words: &mut [u64], at: usize, amount: Exact) -> Result<()> {
    let sum = Exact::read(words, at).plus(amount);
    if !sum.fits() {
        return Err(too_large());
    }
    sum.write(words, at);
    Ok(())
}

#[cold]
fn too_large() -> Error {
    Kind::LimitExceeded.error("drift_summary is too large").hint("Summarise fewer samples, or scale the weights down.")
}

/// Where each sum starts.
fn sums() -> impl Iterator<Item = usize> {
    (WEIGHTS..LEN).step_by(exact::WORDS)
}

/// The text form. Each sum is a list of floats that add up to it exactly.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Text {
    samples: u64,
    in_budget: u64,
    /// Correct, drift, loss, transform.
    weights: [Vec<f64>; 4],
    /// Correct, wrong.
    squares: [Vec<f64>; 2],
    /// Correct, wrong.
    forecasts: [Vec<f64>; 2],
}

impl Summary for Drift {
    const NAME: &'static str = "drift_summary";
    type Text = Text;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        ensure(words.len() == LEN, "Its length is wrong.")?;
        ensure(words[SAMPLES] <= MAX_SAMPLES, "It has too many samples.")?;
        ensure(words[IN_BUDGET] <= words[SAMPLES], "It has more in-budget samples than samples.")?;
        ensure(sums().all(|at| Exact::read(words, at).fits()), "A sum is too large.")?;
        ensure(words[IN_BUDGET] > 0 || words[WEIGHTS..].iter().all(|&word| word == 0), "It has weights but no samples.")
    }

    fn to_text(words: &[u64]) -> Text {
        let parts = |first: usize, index: usize| Exact::read(words, first + index * exact::WORDS).parts();
        Text {
            samples: words[SAMPLES],
            in_budget: words[IN_BUDGET],
            weights: std::array::from_fn(|index| parts(WEIGHTS, index)),
            squares: std::array::from_fn(|index| parts(SQUARES, index)),
            forecasts: std::array::from_fn(|index| parts(FORECASTS, index)),
        }
    }

    fn from_text(text: Text) -> Result<Vec<u64>, Flaw> {
        let mut words = vec![0; LEN];
        (words[SAMPLES], words[IN_BUDGET]) = (text.samples, text.in_budget);
        for (at, parts) in sums().zip(text.weights.iter().chain(&text.squares).chain(&text.forecasts)) {
            Exact::from_parts(parts).ok_or("A sum is negative.")?.write(&mut words, at);
        }
        Ok(words)
    }
}

impl Merge for Drift {
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()> {
        count(into, other[SAMPLES], other[IN_BUDGET])?;
        sums().try_for_each(|at| add(into, at, Exact::read(other, at)))
    }
}
