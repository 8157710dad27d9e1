//! Instants to and from what a clock in some zone shows, for columns of type `timestamp`.

use crate::model::rate::local_time::Zone;
use crate::model::time::{Span, Timestamp};

/// What the clock shows at `instant`, counted as if it were UTC.
pub fn shown(instant: Timestamp, zone: &impl Zone) -> Timestamp {
    if instant.is_finite() { instant + zone.offset(instant).0 } else { instant }
}

/// When the clock showed this. Of the hour that comes twice it is the first, so that no row looks younger than it is.
pub fn instant(shown: Timestamp, zone: &impl Zone) -> Timestamp {
    if !shown.is_finite() {
        return shown;
    }
    let (offset, until) = zone.offset(shown - Span::DAY);
    if shown - offset < until { shown - offset } else { shown - zone.offset(until).0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_repeated_hour_is_read_as_the_earlier() {
        let at = |minutes: i64| Timestamp(minutes * Span::MINUTE.0);
        let zone = |time| if time < at(0) { (Span::HOUR, at(0)) } else { (Span::ZERO, Timestamp::INFINITY) };
        let again = |minutes| instant(shown(at(minutes), &zone), &zone);
        assert_eq!([-90, -30, 30, 60, 3_000].map(again), [-90, -30, -30, 60, 3_000].map(at));
    }
}
