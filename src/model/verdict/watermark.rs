//! Watermarks: a consumer's word that it has applied every change that its source made in a period.

use super::rule::Observation;
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A period in which no change was missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vouched {
    pub since: Timestamp,
    pub until: Timestamp,
}

impl Vouched {
    /// A live row that was right within the period, and has not been written since, was still right at its end.
    #[inline]
    pub fn apply(self, seen: &mut Observation, at: Timestamp) {
        let until = self.until.min(at);
        if !seen.tombstoned && seen.as_of().is_some_and(|as_of| self.since <= as_of && as_of < until) {
            (seen.observed_at, seen.source_as_of) = (seen.observed_at.max(Some(until)), Some(until));
        }
    }
}

/// How much of a watermark counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    Full(Vouched),
    /// Its stream has an open gap, so only what was claimed before that.
    BeforeGap(Option<Vouched>),
    /// None, while the alarm of this name is open.
    Suspended(&'static str),
}

impl Credit {
    /// For rows that say nothing of the time before `began`.
    pub fn not_before(self, began: Timestamp) -> Self {
        let later = |vouched: Vouched| Vouched { since: vouched.since.max(began), ..vouched };
        match self {
            Self::Full(vouched) => Self::Full(later(vouched)),
            Self::BeforeGap(vouched) => Self::BeforeGap(vouched.map(later)),
            Self::Suspended(_) => self,
        }
    }

    #[inline]
    pub fn vouched(self) -> Option<Vouched> {
        match self {
            Self::Full(vouched) => Some(vouched),
            Self::BeforeGap(vouched) => vouched,
            Self::Suspended(_) => None,
        }
    }
}

/// What a consumer has claimed of one feed.
#[derive(Clone, Debug, PartialEq)]
pub struct Watermark {
    pub claimed: Vouched,
    /// Earlier claims that a gap may hold it back to: the stream's highest number then, and the time. Oldest first.
    pub marks: Vec<(i64, Timestamp)>,
    /// The transaction that made the last of them.
    pub marked_in: i64,
    /// When it last moved, and the longest of its recent pauses.
    pub advanced_at: Timestamp,
    pub longest_pause: Span,
}

/// One call of `set_watermark`.
#[derive(Clone, Copy)]
pub struct Assertion {
    pub as_of: Timestamp,
    pub since: Option<Timestamp>,
    /// The highest number that its stream has had.
    pub high_water: i64,
    pub transaction: i64,
    pub at: Timestamp,
}

impl Assertion {
    pub fn check(self, now: Timestamp) -> Result<Self> {
        let refuse = |message: String, hint: &str| Err(Kind::InvalidParameter.error(message).hint(hint));
        if !self.as_of.is_finite() || self.as_of.is_ahead_of(self.at.min(now)) {
            let message = format!("as_of {} is not a time in the past", self.as_of.to_rfc3339());
            return refuse(message, "Pass the source's time of the last change that has been applied.");
        }
        if let Some(since) = self.since.filter(|&since| since > self.as_of) {
            let message = format!("since {} is after as_of {}", since.to_rfc3339(), self.as_of.to_rfc3339());
            return refuse(message, "Pass the time from which every change has been applied.");
        }
        Ok(self)
    }
}

impl Watermark {
    /// The watermark after a claim. `gaps` has the first missing number of each open gap.
    pub fn after(known: Option<Self>, claim: Assertion, gaps: &[i64]) -> Self {
        let Assertion { as_of, since, high_water, transaction, at } = claim;
        let Some(mut next) = known else {
            return Self {
                claimed: Vouched { since: since.unwrap_or(as_of), until: as_of },
                marks: vec![(high_water, as_of)],
                marked_in: transaction,
                advanced_at: at,
                longest_pause: Span::ZERO,
            };
        };
        // A claim that ends before the known period begins says nothing of the time between them.
        next.claimed.since = since.filter(|_| as_of >= next.claimed.since).unwrap_or(next.claimed.since);
        if as_of > next.claimed.until {
            // This transaction may yet note a gap, which then holds back all of its own claims.
            let committed = next.marks.iter().rev().nth(usize::from(next.marked_in == transaction)).copied();
            let needed: Vec<_> = gaps.iter().filter_map(|&gap| next.mark_before(gap)).chain(committed).collect();
            next.marks.retain(|mark| needed.contains(mark));
            next.marks.push((high_water, as_of));
            next.marked_in = transaction;
            next.longest_pause =
                (at - next.advanced_at).max(Span::from_seconds(next.longest_pause.as_seconds() * 0.95));
            (next.claimed.until, next.advanced_at) = (as_of, at.max(next.advanced_at));
        }
        next
    }

    fn mark_before(&self, first_missing: i64) -> Option<(i64, Timestamp)> {
        self.marks.iter().rev().copied().find(|&(high_water, _)| high_water < first_missing)
    }

    /// What counts of it while its stream lacks this number.
    pub fn credit(&self, first_missing: Option<i64>) -> Credit {
        let Some(gap) = first_missing else { return Credit::Full(self.claimed) };
        let held = self.mark_before(gap).map(|(_, until)| Vouched { until, ..self.claimed });
        Credit::BeforeGap(held.filter(|held| held.since <= held.until))
    }
}

/// What a snapshot can hold against its feed's watermark.
#[derive(Clone, Copy, Debug)]
pub struct LossTest {
    pub claimed: Vouched,
    /// Whether the snapshot closes a gap, whose messages may have been of any time.
    pub closes_gap: bool,
}

impl LossTest {
    /// Whether a change that the snapshot brings is one that the stream lost. The key's old state was right at `known`,
    /// and the change was made by `changed`. A later one may still be on its way.
    pub fn is_loss(self, known: Option<Timestamp>, changed: Timestamp) -> bool {
        known.is_some_and(|known| known >= self.claimed.since) && (changed <= self.claimed.until || self.closes_gap)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claim(known: Option<Watermark>, as_of: i64, high_water: i64, gaps: &[i64]) -> Option<Watermark> {
        let as_of = Timestamp(as_of);
        let claim = Assertion { as_of, since: None, high_water, transaction: as_of.0, at: as_of };
        Some(Watermark::after(known, claim, gaps))
    }

    #[test]
    fn each_gap_holds_it_back_to_the_last_claim_before_that_gap() {
        let mut known = claim(claim(None, 10, 1, &[]), 20, 2, &[]);
        for (as_of, high_water, gaps) in
            [(30, 5, &[3][..]), (40, 6, &[3]), (50, 9, &[3, 7]), (60, 10, &[3, 7]), (5, 11, &[])]
        {
            known = claim(known, as_of, high_water, gaps);
        }
        let known = known.unwrap();
        let until = |gap| known.credit(gap).vouched().map(|held| held.until.0);
        assert_eq!([Some(0), Some(3), Some(7), None].map(until), [None, Some(20), Some(40), Some(60)]);
        assert_eq!((known.claimed.since, known.marks.len()), (Timestamp(10), 4));
    }
}
