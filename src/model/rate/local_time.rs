//! Where an instant falls in the local week.

use crate::model::time::{Span, Timestamp};

/// Hours in a week. Hour 0 starts on Monday at midnight.
pub const HOURS: usize = 168;
pub const WEEK: Span = Span::seconds(HOURS as i64 * 3_600);
/// Positions count within a fortnight, so that odd weeks can be compared with even ones.
const FORTNIGHT: i64 = 2 * WEEK.0;
/// Timestamps count from a Saturday.
const EPOCH_IN_WEEK: Span = Span::seconds(5 * 86_400);

/// A time zone's rules. Any closure of the same shape is one.
pub trait Zone {
    /// How far local time is ahead of UTC at `at`, and the later instant at which that may next change
    /// ([`Timestamp::INFINITY`] if never).
    fn offset(&self, at: Timestamp) -> (Span, Timestamp);
}

impl<F: Fn(Timestamp) -> (Span, Timestamp)> Zone for F {
    fn offset(&self, at: Timestamp) -> (Span, Timestamp) {
        self(at)
    }
}

/// The zone with no offset.
#[cfg(test)]
pub struct Utc;

#[cfg(test)]
impl Zone for Utc {
    fn offset(&self, _: Timestamp) -> (Span, Timestamp) {
        (Span::ZERO, Timestamp::INFINITY)
    }
}

/// A span of time in which the local clock runs without a jump.
#[derive(Clone, Copy, Debug)]
pub struct Stretch {
    /// Its start, in microseconds since the local fortnight began.
    pub position: i64,
    /// In microseconds.
    pub length: i64,
}

/// Microseconds since the local fortnight began, for a clock that is `offset` ahead of UTC.
#[inline]
pub fn position(at: Timestamp, offset: Span) -> i64 {
    (at.0 % FORTNIGHT + offset.0 + EPOCH_IN_WEEK.0).rem_euclid(FORTNIGHT)
}

/// The first local midnight after `at`.
pub fn midnight(at: Timestamp, zone: &impl Zone) -> Timestamp {
    let (offset, next_change) = zone.offset(at);
    let local = ((at + offset).0.div_euclid(Span::DAY.0) + 1) * Span::DAY.0;
    match Timestamp(local) - offset {
        midnight if midnight < next_change => midnight,
        _ => (Timestamp(local) - zone.offset(next_change).0).max(next_change),
    }
}

/// Cuts the time between two finite instants at the zone's clock changes.
#[inline]
pub fn stretches(since: Timestamp, until: Timestamp, zone: &impl Zone) -> impl Iterator<Item = Stretch> {
    let mut at = since;
    std::iter::from_fn(move || {
        (at < until).then(|| {
            let (offset, next_change) = zone.offset(at);
            let end = if next_change > at { next_change.min(until) } else { until };
            let stretch = Stretch { position: position(at, offset), length: (end - at).0 };
            at = end;
            stretch
        })
    })
}
