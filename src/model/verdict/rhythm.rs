//! Time weighted by how fast a feed changes in it, read backward from the moment of a decision.

use std::ops::Deref;

use crate::model::rate::learner::clock::Clock;
use crate::model::rate::local_time::{WEEK, Zone};
use crate::model::rate::profile::{HORIZON, Profile};
use crate::model::time::{Span, Timestamp};

/// Converts between clock time and exposure: seconds at the feed's mean rate.
pub trait Rhythm {
    /// The exposure between two instants.
    fn exposure(&self, since: Timestamp, until: Timestamp) -> f64;

    /// The inverse: how long before `until` this much exposure began.
    fn look_back(&self, until: Timestamp, exposure: f64) -> Span;
}

/// A feed that changes at the same rate all week.
pub struct Steady;

impl Steady {
    /// As `Span::from_seconds`. An exposure is never negative, so it can be rounded without a library call.
    #[inline(always)]
    pub fn age(exposure: f64) -> Span {
        Span((exposure * 1e6 + 0.5) as i64)
    }
}

impl Rhythm for Steady {
    fn exposure(&self, since: Timestamp, until: Timestamp) -> f64 {
        match until - since {
            Span::INFINITY => f64::INFINITY,
            span => span.as_seconds().max(0.0),
        }
    }

    fn look_back(&self, _: Timestamp, exposure: f64) -> Span {
        Self::age(exposure)
    }
}

impl Rhythm for Clock {
    fn exposure(&self, since: Timestamp, until: Timestamp) -> f64 {
        self.exposure(since, until)
    }

    fn look_back(&self, until: Timestamp, exposure: f64) -> Span {
        self.look_back(until, exposure)
    }
}

impl<W: Deref<Target = [u64]>, Z: Zone> Rhythm for (Profile<W>, Z) {
    fn exposure(&self, since: Timestamp, until: Timestamp) -> f64 {
        self.0.integral(since, until, &self.1)
    }

    /// A profile is inverted forward, so this starts early enough and skips the excess.
    fn look_back(&self, until: Timestamp, exposure: f64) -> Span {
        let mut window = Span(Span::from_seconds(exposure).0.saturating_add(WEEK.0));
        while window <= HORIZON && (until - window).is_finite() && (until + HORIZON).is_finite() {
            let excess = self.exposure(until - window, until) - exposure;
            if excess >= 0.0 {
                return Span(window.0 - self.0.span_for(until - window, excess, &self.1).0);
            }
            window.0 *= 2;
        }
        Steady.look_back(until, exposure)
    }
}
