//! Counts by the quarter hour, and the choice of like periods to compare one with.

use std::ops::Range;

use crate::model::time::{Span, Timestamp};

/// A quarter of an hour, numbered from the start of 2000.
pub type Slot = i64;

const SLOT: Span = Span::seconds(900);
pub const HOUR: Slot = 4;
pub const DAY: Slot = 24 * HOUR;
pub const WEEK: Slot = 7 * DAY;
/// How many earlier weeks a period is compared with.
pub const WEEKS: usize = 5;
/// How far back a long incident may push the search for them.
const FARTHEST: Slot = 520 * WEEK;

/// The slot that holds an instant.
pub fn slot(time: Timestamp) -> Slot {
    time.0.div_euclid(SLOT.0)
}

/// The instant at which a slot starts.
pub fn start(slot: Slot) -> Timestamp {
    Timestamp(0) + Span(slot.saturating_mul(SLOT.0))
}

/// `period`, moved back by `slots`.
pub fn earlier(period: &Range<Slot>, slots: Slot) -> Range<Slot> {
    period.start - slots..period.end - slots
}

/// How far back the like periods of `at` reach: five weeks, the longest window's extra day, and some slack.
/// An incident that is still open is no baseline, so they are counted from its start.
pub fn baseline_start(at: Timestamp, open_since: Option<Timestamp>) -> Timestamp {
    open_since.map_or(at, |since| since.min(at)) - Span(SLOT.0 * (WEEKS as Slot * WEEK + DAY + 4 * HOUR))
}

/// Amounts over time, summed over any period in logarithmic time. A slot with no entry counts as zero.
pub struct Series {
    entries: Vec<(Slot, f64)>,
    /// `totals[i]` is the sum of the first `i` entries.
    totals: Vec<f64>,
}

impl Series {
    /// From entries in any order. An amount that is not a positive number counts as zero.
    pub fn new(entries: impl IntoIterator<Item = (Timestamp, f64)>) -> Self {
        Self::of_slots(entries.into_iter().map(|(time, amount)| (slot(time), amount)).collect())
    }

    /// As [`Self::new`], with the times as slots.
    pub fn of_slots(mut entries: Vec<(Slot, f64)>) -> Self {
        entries.retain(|entry| entry.1 > 0.0);
        entries.sort_by_key(|entry| entry.0);
        entries.dedup_by(|next, kept| {
            let is_same = next.0 == kept.0;
            kept.1 += if is_same { next.1 } else { 0.0 };
            is_same
        });
        let (mut totals, mut total) = (vec![0.0], 0.0);
        totals.extend(entries.iter().map(|entry| {
            total += entry.1.min(1e30);
            total
        }));
        Self { entries, totals }
    }

    /// Each slot that has an amount, in order.
    pub fn entries(&self) -> &[(Slot, f64)] {
        &self.entries
    }

    /// The total over a period.
    pub fn sum(&self, period: &Range<Slot>) -> f64 {
        let before = |end: Slot| self.totals[self.entries.partition_point(|entry| entry.0 < end)];
        before(period.end) - before(period.start)
    }
}

/// The part of the past that may serve as a baseline.
#[derive(Clone)]
pub struct BaselinePeriods {
    /// The first slot that is known in full.
    pub known_from: Slot,
    /// When the alarm in question was raised. A bad day must not be part of its own baseline, nor of the next one's.
    pub incidents: Vec<Range<Slot>>,
}

impl BaselinePeriods {
    /// The first slot may have been seen only in part.
    pub fn new(known_from: Timestamp, incidents: impl IntoIterator<Item = Range<Timestamp>>) -> Self {
        let incidents = incidents.into_iter().map(|period| slot(period.start)..slot(period.end) + 1).collect();
        Self { known_from: slot(known_from) + 1, incidents }
    }

    /// Whether a period is known and free of incidents.
    pub fn is_clean(&self, period: &Range<Slot>) -> bool {
        period.start >= self.known_from
            && !self.incidents.iter().any(|incident| incident.start < period.end && period.start < incident.end)
    }

    /// The latest clean periods that lie a whole number of `step`s before `period`.
    pub fn like(&self, period: Range<Slot>, step: Slot) -> impl Iterator<Item = Range<Slot>> {
        (1..=FARTHEST / step)
            .map(move |steps| earlier(&period, steps * step))
            .take_while(|like| like.start >= self.known_from)
            .filter(|like| self.is_clean(like))
    }
}
