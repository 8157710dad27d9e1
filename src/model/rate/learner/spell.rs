//! How the risk of a change depends on the *spell*: the exposure since an item last changed.
//!
//! Some items change in bursts, and some rest after a change. A bucket learns a factor for each length of spell, in
//! bins that double, and for each *tier* of items by rate. The tiers also mend what shrinkage gets wrong.

use serde::{Deserialize, Serialize};

pub const BINS: usize = 14;
/// Tier 0 is for items that have not been seen to change.
pub const TIERS: usize = 6;
/// The first bin's length, in seconds of exposure.
const FIRST: f64 = 1_800.0;
/// A factor is shrunk by this many changes.
pub const DOUBT: f64 = 40.0;
/// A factor under 1 is raised to this power.
const CALM: f64 = 0.3;

/// The tier of an item that changes at `ratio` times its bucket's mean.
pub fn tier(ratio: f64) -> u8 {
    1 + [0.2, 0.6, 1.8, 5.4].iter().filter(|&&edge| ratio > edge).count() as u8
}

/// A spell's bin, and where that ends.
#[inline]
pub fn bin(spell: f64) -> (usize, f64) {
    match (u64::BITS - ((spell * (1.0 / FIRST)) as u64).leading_zeros()) as usize {
        bin if bin < BINS - 1 => (bin, FIRST * (1_u64 << bin) as f64),
        _ => (BINS - 1, f64::INFINITY),
    }
}

/// Changes seen, and those that were expected.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    pub seen: f64,
    pub expected: f64,
}

impl Count {
    /// Their ratio, shrunk toward `usual` by `doubt` changes.
    pub fn ratio(self, usual: f64, doubt: f64) -> f64 {
        (self.seen + doubt) / (self.expected + doubt / usual)
    }

    /// `kept` of this, and all of `more`.
    pub fn faded(self, kept: f64, more: Self) -> Self {
        Self { seen: self.seen * kept + more.seen, expected: self.expected * kept + more.expected }
    }

    pub fn total(counts: impl IntoIterator<Item = Self>) -> Self {
        counts.into_iter().fold(Self::default(), |total, count| total.faded(1.0, count))
    }
}

pub type Counts = [[Count; BINS]; TIERS];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Factors([[f32; BINS]; TIERS]);

impl Factors {
    pub const NEUTRAL: Self = Self([[1.0; BINS]; TIERS]);

    /// Each cell is shrunk toward the product of its bin's factor and its tier's. Their weighted mean is 1.
    ///
    /// Unless `by_spell`, the bins count alike. Between batches every item's spell is the same, and says nothing.
    pub fn fit(counts: &Counts, by_spell: bool) -> Self {
        let overall = Count::total(counts.iter().flatten().copied()).ratio(1.0, 1.0);
        let by_bin: [f64; BINS] = std::array::from_fn(|bin| {
            Count::total(counts[1..].iter().map(|tier| tier[bin])).ratio(overall, DOUBT) / overall
        });
        Self(std::array::from_fn(|tier| {
            let shape = if tier == 0 || !by_spell { [1.0; BINS] } else { by_bin };
            let shaped =
                counts[tier].iter().zip(shape).map(|(count, by)| Count { expected: count.expected * by, ..*count });
            let level = Count::total(shaped).ratio(overall, DOUBT);
            std::array::from_fn(|bin| {
                let factor =
                    if by_spell { counts[tier][bin].ratio(level * shape[bin], DOUBT) } else { level } / overall;
                // A calm is believed less than a rush.
                factor.max(factor.powf(CALM)) as f32
            })
        }))
    }

    /// With no calm believed.
    pub fn without_calm(self) -> Self {
        Self(self.0.map(|tier| tier.map(|factor| factor.max(1.0))))
    }

    /// The factor at one point of a spell.
    pub fn at(&self, tier: u8, spell: f32) -> f64 {
        self.get(tier, bin(spell.into()).0)
    }

    #[inline]
    pub fn get(&self, tier: u8, bin: usize) -> f64 {
        self.0[usize::from(tier).min(TIERS - 1)][bin].into()
    }

    /// The factor, summed over `exposure` more of a spell.
    #[inline]
    pub fn sum(&self, tier: u8, mut spell: f64, exposure: f64) -> f64 {
        let (last, mut sum) = (spell + exposure, 0.0);
        loop {
            let (bin, end) = bin(spell);
            sum += self.get(tier, bin) * (end.min(last) - spell);
            if end >= last || bin == BINS - 1 {
                return sum;
            }
            spell = end;
        }
    }

    /// The inverse: the exposure over which the factor sums to this.
    #[inline]
    pub fn exposure_for(&self, tier: u8, start: f64, mut sum: f64) -> f64 {
        let mut spell = start;
        loop {
            let (bin, end) = bin(spell);
            let factor = self.get(tier, bin);
            if sum <= factor * (end - spell) || bin == BINS - 1 {
                return spell - start + sum / factor;
            }
            (sum, spell) = (sum - factor * (end - spell), end);
        }
    }
}
