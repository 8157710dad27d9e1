//! Sizes the shares of a long job so that it stops at about a deadline.

use crate::model::time::Timestamp;

/// A first share allows this many seconds for each unit of work, which is several times what one usually takes.
const FIRST_GUESS: f64 = 40e-6;
/// One kind of work may be much slower than the last, so no later share allows fewer than this.
const FASTEST: f64 = 8e-6;
/// Each share has a fixed cost, so none is smaller than this.
const SMALLEST: f64 = 2_000.0;

/// A unit of work is a row, an item or a change.
pub struct Pacer {
    deadline: Timestamp,
    /// When the last share began, and its size.
    last: Option<(Timestamp, f64)>,
}

impl Pacer {
    /// With an infinite deadline, the whole job is one share.
    pub fn until(deadline: Timestamp) -> Self {
        Self { deadline, last: None }
    }

    /// The units for the next share, going by how long the last one took. `None` once time is up, but never at first.
    pub fn next_share(&mut self, now: Timestamp) -> Option<f64> {
        let left = (self.deadline - now).as_seconds();
        let units = match self.last {
            None => (left / FIRST_GUESS).max(SMALLEST),
            // A small share says nothing of the speed.
            Some((_, units)) if units < SMALLEST => (left / FIRST_GUESS).max(SMALLEST.copysign(left)),
            Some((began, units)) => left / ((now - began).as_seconds() / units).max(FASTEST),
        };
        self.last = Some((now, units));
        (units >= SMALLEST).then_some(units)
    }

    /// Notes that the share had only this much to do.
    pub fn shrink_to(&mut self, units: f64) {
        self.last = self.last.map(|(began, planned)| (began, planned.min(units)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Span;

    #[test]
    fn shares_grow_to_fill_the_time_and_then_stop() {
        let (deadline, mut now, mut done) = (Timestamp(0) + Span::seconds(2), Timestamp(0), 0.0);
        let mut pacer = Pacer::until(deadline);
        while let Some(units) = pacer.next_share(now) {
            (now, done) = (now + Span::from_seconds(0.1 + units * 5e-6), done + units);
        }
        assert!(done > 200_000.0 && now < deadline + Span::from_seconds(0.15), "{done} by {now:?}");
        assert_eq!(Pacer::until(Timestamp(0)).next_share(deadline), Some(SMALLEST));
        assert!(Pacer::until(Timestamp::INFINITY).next_share(now) > Some(1e15));
    }
}
