//! The times that one alarm was raised for one subject, as `maintain` recorded them.

use std::ops::Range;

use crate::model::time::{Span, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Episode {
    pub since: Timestamp,
    pub raised_at: Timestamp,
    /// Infinite while it is open.
    pub cleared_at: Timestamp,
}

/// Those that were raised by the time in question.
#[derive(Clone, Debug, Default)]
pub struct Episodes(pub Vec<Episode>);

impl Episodes {
    /// How long each lasted.
    pub fn periods(&self) -> impl Iterator<Item = Range<Timestamp>> {
        self.0.iter().map(|episode| episode.since..episode.cleared_at)
    }

    /// The periods that the alarm's baseline leaves out. A short one that is over stays in: medians shrug it off,
    /// and if it was a false alarm, leaving it out would repeat it every week.
    pub fn incidents(&self, at: Timestamp) -> impl Iterator<Item = Range<Timestamp>> {
        self.periods()
            .filter(move |period| period.end > at || period.end > period.start + Span::DAY)
            .map(move |period| period.start..period.end.min(at))
    }

    /// The one that was open at `at`.
    pub fn open(&self, at: Timestamp) -> Option<Episode> {
        self.0.iter().filter(|episode| episode.cleared_at > at).min_by_key(|episode| episode.since).copied()
    }

    /// When the last one before `at` ended.
    pub fn last_cleared(&self, at: Timestamp) -> Option<Timestamp> {
        self.0.iter().map(|episode| episode.cleared_at).filter(|&cleared_at| cleared_at <= at).max()
    }
}
