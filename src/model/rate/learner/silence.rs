//! How long an item's silence is believed. One that is far longer than its own rate allows may be a freeze of that item.
//!
//! What is far longer depends on the feed, since in some it is usual for items to rest. So a bucket keeps count of the
//! silences that have ended, which a freeze does not add to.

use serde::{Deserialize, Serialize};

/// Silences are counted by the changes that were expected in them, in bins of half an octave from this many on.
const SHORTEST: f64 = 6.0;
const BINS: usize = 12;
/// A silence is believed if this share of all were as long. It takes so many to know.
const RARE: f32 = 0.003;
const FEWEST: f32 = 300.0;

/// Of all the silences that have ended, how many reached each bin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Silences {
    all: f32,
    reached: [f32; BINS],
}

impl Silences {
    /// Counts one in which this many changes were expected.
    pub fn add(&mut self, changes: f64) {
        self.all += 1.0;
        self.reached.iter_mut().zip(edges()).take_while(|(_, edge)| changes >= *edge).for_each(|(sum, _)| *sum += 1.0);
    }

    /// Keeps part of the counts, and adds others.
    pub fn fade(&mut self, kept: f64, more: &Self) {
        let sums = self.reached.iter_mut().zip(more.reached).chain([(&mut self.all, more.all)]);
        sums.for_each(|(sum, more)| *sum = *sum * kept as f32 + more);
    }

    /// The most changes that may fail to come before an item is taken to be stuck, if any number is rare enough.
    pub fn longest(&self) -> Option<f64> {
        let is_rare = |&(reached, _): &(&f32, f64)| self.all >= FEWEST && *reached < RARE * self.all;
        self.reached.iter().zip(edges()).find(is_rare).map(|(_, edge)| edge)
    }
}

fn edges() -> impl Iterator<Item = f64> {
    std::iter::successors(Some(SHORTEST), |edge| Some(edge * std::f64::consts::SQRT_2))
}
