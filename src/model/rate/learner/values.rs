//! How the risk of a change depends on the value that an item holds. A count of nought may stand for weeks, where a
//! count of one is soon gone.
//!
//! Values are told apart by a byte of their fingerprints, so they need not be numbers. Where there are many, each byte
//! stands for a mixture, and its factor is about 1.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spell::{Count, DOUBT};

/// A factor under 1 is raised to this power, since the item may have left its value by the time of a verdict.
const CALM: f64 = 0.2;

/// The changes away from each value, against those that were expected without regard to it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Values {
    all: Count,
    each: BTreeMap<u8, Count>,
}

impl Values {
    /// Counts a gap that began at the value with this fingerprint, if it is known.
    pub fn add(&mut self, value: u32, more: Count) {
        if value != 0 {
            for count in [self.each.entry(value as u8).or_default(), &mut self.all] {
                *count = count.faded(1.0, more);
            }
        }
    }

    /// Keeps part of the counts, and adds others.
    pub fn fade(&mut self, kept: f64, more: &Self) {
        self.all = self.all.faded(kept, more.all);
        self.each.values_mut().for_each(|count| *count = count.faded(kept, Count::default()));
        for (&value, &more) in &more.each {
            let count = self.each.entry(value).or_default();
            *count = count.faded(1.0, more);
        }
    }

    /// What an item's rate is multiplied by while it holds this value.
    pub fn factor(&self, value: u32) -> f64 {
        let Some(count) = self.each.get(&(value as u8)).filter(|_| value != 0) else { return 1.0 };
        let overall = self.all.ratio(1.0, 1.0);
        let factor = count.ratio(overall, DOUBT) / overall;
        if factor < 1.0 { factor.powf(CALM) } else { factor }
    }
}
