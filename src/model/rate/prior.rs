//! What a bucket of items says about any one of them: a gamma distribution of rates, fitted by moments.
//!
//! The words are five floating-point sums, so like `avg` a prior can differ in its last digits with the row order.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::hazard::Hazard;
use super::likelihood::Evidence;
use crate::model::error::{Kind, Result};
use crate::model::summary::{Flaw, Merge, Summary, Words, ensure};

/// However unlike its items are, a bucket adds this much of a change to each. It is more than the usual half, because
/// in real feeds an item that has been static wakes up more often than a constant rate allows.
const WEAKEST: f64 = 2.0 / 3.0;
/// An item with this many standard deviations more changes than its shrunk rate explains is not held to its bucket.
const OUTLIER: f64 = 3.0;
/// Beyond the sums of any real bucket, and low enough that no product of two overflows.
const LARGEST: f64 = 1e100;
/// Below the time at risk in any gap, which is at least a microsecond long.
const LEAST_SECONDS: f64 = 1e-12;

/// A prior over its own words, borrowed ones, or an aggregate's state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Prior<W = Vec<u64>>(pub W);

/// The sums over a bucket's items, which are also the text form. An item's seconds are its time at risk.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sums {
    items: f64,
    changes: f64,
    seconds: f64,
    seconds_squared: f64,
    changes_squared_per_second: f64,
}

impl Sums {
    /// From a prior's words.
    fn read(words: &[u64]) -> Self {
        let [items, changes, seconds, seconds_squared, changes_squared_per_second] =
            std::array::from_fn(|at| f64::from_bits(words[at]));
        Self { items, changes, seconds, seconds_squared, changes_squared_per_second }
    }

    /// The inverse of `read`.
    fn words(self) -> [u64; 5] {
        [self.items, self.changes, self.seconds, self.seconds_squared, self.changes_squared_per_second]
            .map(f64::to_bits)
    }
}

/// A distribution of rates. It counts as `shape` changes seen in `shape / mean` seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gamma {
    pub mean: f64,
    pub shape: f64,
}

impl Default for Prior {
    fn default() -> Self {
        Self(Sums::default().words().to_vec())
    }
}

impl<W: Words> Prior<W> {
    /// Adds an item by its summary.
    pub fn add_summary<H: Deref<Target = [u64]>>(&mut self, item: &Hazard<H>) -> Result<()> {
        if item.exposure() == 0 { Ok(()) } else { self.add(&item.evidence()) }
    }

    /// Adds an item. One that was never watched says nothing.
    pub fn add(&mut self, item: &Evidence) -> Result<()> {
        let (changes, exposure) = (item.changes(), item.exposure());
        if exposure < LEAST_SECONDS {
            return Ok(());
        }
        // Time at risk hardly depends on the rate, so this closed form does; it is finite for a saturated item too.
        let changed = exposure - item.quiet;
        let share = if changed > 0.0 { changed / (exposure + 0.5 * changed / changes.max(0.5)) } else { 0.0 };
        let seconds = item.time_at_risk(changes / exposure * censoring_factor(share)).max(LEAST_SECONDS);
        let (seconds_squared, changes_squared_per_second) = (seconds * seconds, changes * changes / seconds);
        let sums = Sums { items: 1.0, changes, seconds, seconds_squared, changes_squared_per_second };
        Prior::merge(&mut self.0, &sums.words())
    }
}

impl<W: Deref<Target = [u64]>> Prior<W> {
    /// The bucket's distribution of rates; `None` if none of its items was watched.
    pub fn fit(&self) -> Option<Gamma> {
        let sums = Sums::read(&self.0);
        if sums.items == 0.0 {
            return None;
        }
        let changes = sums.changes + 0.5;
        let mean = changes / sums.seconds;
        // DerSimonian and Laird's estimate: the scatter of the items' rates, less what chance alone would give.
        let scatter = (sums.changes_squared_per_second - sums.changes * sums.changes / sums.seconds) / mean;
        let leverage = mean * (sums.seconds - sums.seconds_squared / sums.seconds);
        let freedom = sums.items - 1.0;
        let excess = (scatter - freedom).max(0.0) + (2.0 * freedom).sqrt();
        let between_items = if leverage > 0.0 { excess / leverage } else { 0.0 };
        // A bucket of few items, or of few changes, knows little of its own mean.
        let relative_variance = between_items + 1.0 / sums.items + 1.0 / changes;
        Some(Gamma { mean, shape: relative_variance.recip().max(WEAKEST) })
    }
}

impl Gamma {
    /// The same mean, held as loosely as can be.
    pub fn weakened(self) -> Self {
        Self { shape: WEAKEST, ..self }
    }

    /// Adds the bucket's word to an item's evidence, and returns the item's rate.
    pub fn shrink(self, item: &mut Evidence) -> f64 {
        let (changes, events, quiet) = (item.changes(), item.events, item.quiet);
        let with = |item: &mut Evidence, prior: Self| {
            (item.events, item.quiet) = (events + prior.shape, quiet + prior.shape / prior.mean);
            item.most_likely()
        };
        let rate = with(item, self);
        // At that rate, the changes that the item has too many are those that the prior has too few.
        let unexplained = self.shape * (rate / self.mean - 1.0);
        if unexplained > OUTLIER * changes.max(1.0).sqrt() { with(item, self.weakened()) } else { rate }
    }
}

/// How many changes a changed poll stands for, when `share` of the time watched lay in changed gaps.
pub(super) fn censoring_factor(share: f64) -> f64 {
    let share = share.clamp(1e-9, 1.0 - 1e-12);
    -(-share).ln_1p() / share
}

impl Summary for Prior {
    const NAME: &'static str = "prior";
    type Text = Sums;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        ensure(words.len() == 5, "Its length is wrong.")?;
        ensure(words.iter().all(|&word| word <= LARGEST.to_bits()), "Its sums must be from 0 to 1e100.")?;
        let sums = Sums::read(words);
        let possible = words == [0; 5] || (sums.items >= 1.0 && sums.seconds >= LEAST_SECONDS);
        ensure(possible, "Its sums must all be zero, or cover at least one item and some time.")
    }

    fn to_text(words: &[u64]) -> Sums {
        Sums::read(words)
    }

    fn from_text(sums: Sums) -> Result<Vec<u64>, Flaw> {
        Ok(sums.words().to_vec())
    }
}

impl Merge for Prior {
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()> {
        let sums: [f64; 5] = std::array::from_fn(|at| f64::from_bits(into[at]) + f64::from_bits(other[at]));
        if sums.iter().any(|&sum| sum > LARGEST) {
            return Err(Kind::OutOfRange.error("a prior's sums are out of range").hint("Build priors with prior_agg."));
        }
        into.copy_from_slice(&sums.map(f64::to_bits));
        Ok(())
    }
}
