//! When a write says its values were true, and the times that a row keeps of it.

use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// The most that a wrong clock or time zone explains. A time that is further ahead is not clamped, but dropped.
const LONGEST_CLAMP: Span = Span::DAY;

/// A row's two times. A table with no `source_as_of` column always has `None` there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dates {
    pub observed_at: Option<Timestamp>,
    pub source_as_of: Option<Timestamp>,
}

impl Dates {
    /// The date that later writes are compared with. A row that was never observed is older than any.
    #[inline]
    pub fn stored(self) -> Timestamp {
        self.source_as_of.or(self.observed_at).unwrap_or(Timestamp::NEG_INFINITY)
    }

    /// The date of a write: its own `source_as_of`, else a look's `observed_at`. A message may be a replay, so its
    /// arrival says nothing.
    #[inline]
    pub fn of_write(self, look: bool) -> Option<Timestamp> {
        self.source_as_of.or(self.observed_at.filter(|_| look))
    }

    /// The instant that the row's age counts from.
    pub fn as_of(self) -> Option<Timestamp> {
        self.observed_at.map(|observed_at| observed_at.min(self.stored()))
    }

    /// Whether the source's clock is too far ahead of ours to be believed.
    #[inline]
    pub fn needs_clamp(self) -> bool {
        matches!((self.source_as_of, self.observed_at), (Some(theirs), Some(ours)) if theirs.is_ahead_of(ours))
    }

    /// Whether it is so far ahead that no wrong clock or zone explains it.
    #[inline]
    pub fn is_absurd(self, now: Timestamp) -> bool {
        self.source_as_of.is_some_and(|theirs| theirs - self.observed_at.unwrap_or(now) > LONGEST_CLAMP)
    }

    /// These dates, made to count from `date`. `observed_at` moves back only where it is the one date that a row has.
    pub fn dated(self, date: Timestamp, keep_source_as_of: bool) -> Self {
        if keep_source_as_of {
            Self { observed_at: self.observed_at.max(Some(date)), source_as_of: Some(date) }
        } else {
            Self { observed_at: Some(date), source_as_of: None }
        }
    }
}

/// A version for a source that has only times: microseconds since 1970, times 1,000, plus a counter.
pub fn version_from(time: Timestamp, counter: i32, now: Timestamp) -> Result<i64> {
    if !(0..1000).contains(&counter) {
        let error = Kind::OutOfRange.error(format!("counter {counter} is out of range"));
        return Err(error.hint("The counter orders changes within one microsecond, from 0 to 999."));
    }
    if time.is_ahead_of(now) {
        let error = Kind::InvalidParameter.error(format!("{} is in the future", time.to_rfc3339()));
        return Err(
            error.hint("Such a version would block every write until then. Check the source's clock and time zone.")
        );
    }
    let version =
        (time - Timestamp::UNIX_EPOCH).0.checked_mul(1000).and_then(|micros| micros.checked_add(counter.into()));
    version.ok_or_else(|| {
        let error = Kind::DatetimeOverflow.error(format!("{} is out of range for a version", time.to_rfc3339()));
        error.hint("Versions cover the years 1678 to 2261.")
    })
}
