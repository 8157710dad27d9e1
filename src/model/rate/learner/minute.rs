//! Whether a source publishes once an hour, and at which minute. Only gaps of under an hour can tell.

use serde::{Deserialize, Serialize};

use crate::model::rate::window::Window;
use crate::model::time::Span;

/// A minute is believed if this share of the changed gaps held it, beyond those that would by chance;
const AGREEMENT: f32 = 0.85;
/// and if this many could have missed it.
const FEWEST: f32 = 10.0;

/// For each minute of the UTC hour, the changed gaps that held its start, less those that would by chance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Minutes {
    held: Vec<f32>,
    most: f32,
}

impl Minutes {
    /// Counts a gap in which a look found a change.
    pub fn add(&mut self, gap: Window) {
        if gap.length() >= Span::HOUR || gap.length() <= Span::ZERO {
            return;
        }
        let chance = gap.length().0 as f32 / Span::HOUR.0 as f32;
        self.held.resize(60, 0.0);
        self.held.iter_mut().for_each(|held| *held -= chance);
        let [first, last] = [gap.start, gap.end].map(|at| at.0.div_euclid(Span::MINUTE.0));
        (first + 1..=last).for_each(|minute| self.held[minute.rem_euclid(60) as usize] += 1.0);
        self.most += 1.0 - chance;
    }

    /// Keeps part of the counts, and adds others.
    pub fn fade(&mut self, kept: f64, more: &Self) {
        self.held.resize(self.held.len().max(more.held.len()), 0.0);
        for (minute, held) in self.held.iter_mut().enumerate() {
            *held = *held * kept as f32 + more.held.get(minute).unwrap_or(&0.0);
        }
        self.most = self.most * kept as f32 + more.most;
    }

    /// The minute by which each hour's changes are out. Of those that could be it, this is the one after the last:
    /// a poll that is a moment early is an hour late.
    pub fn publication(&self) -> Option<u8> {
        let agrees = |minute: usize| self.most >= FEWEST && self.held[minute % 60] >= AGREEMENT * self.most;
        (0..60).find(|&minute| agrees(minute + 59) && !agrees(minute)).map(|minute| minute as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Timestamp;

    /// For polls seven minutes apart, and a change at each of these seconds.
    fn publication(changes: impl Iterator<Item = i64>) -> Option<u8> {
        let mut minutes = Minutes::default();
        for poll in changes.map(|second| Timestamp(0) + Span::seconds(second / 420 * 420)) {
            minutes.add(Window { start: poll, end: poll + Span::seconds(420) });
        }
        minutes.publication()
    }

    #[test]
    fn it_finds_the_minute_only_if_there_is_one() {
        assert_eq!(publication((0..50).map(|hour| hour * 3_600 + 20 * 60 + 10)), Some(22));
        assert_eq!(publication((0..5).map(|hour| hour * 3_600)), None);
        assert_eq!(publication((0..500).map(|change| change * 1_237)), None);
    }
}
