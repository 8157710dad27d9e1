//! A clock that runs faster when a feed is busier. What it measures is *exposure*, in seconds.

use serde::{Deserialize, Serialize};

use crate::model::rate::local_time::{HOURS, WEEK, Zone, stretches};
use crate::model::time::{Span, Timestamp};

pub const HOUR: f64 = 3_600.0;

/// The start of the hour that holds `at`, on the grid of hours that `grid` is on.
pub fn hour_of(at: Timestamp, grid: Timestamp) -> Timestamp {
    at - Span((at - grid).0.rem_euclid(Span::HOUR.0))
}

/// A positive weight for each hour from `start` on, and one for all the time before and after those.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "Weights", into = "Weights")]
pub struct Clock {
    start: Timestamp,
    /// The reading at the start of each hour, and at the end of the last.
    readings: Vec<f64>,
    usual: f64,
}

/// The stored form.
#[derive(Serialize, Deserialize)]
struct Weights {
    start: Timestamp,
    hours: Vec<f32>,
    usual: f32,
}

impl From<Weights> for Clock {
    fn from(Weights { start, hours, usual }: Weights) -> Self {
        Self::new(start, hours.into_iter().map(f64::from), usual.into())
    }
}

impl From<Clock> for Weights {
    fn from(clock: Clock) -> Self {
        Self {
            start: clock.start,
            hours: clock.weights().map(|weight| weight as f32).collect(),
            usual: clock.usual as f32,
        }
    }
}

impl Clock {
    pub fn new(start: Timestamp, weights: impl IntoIterator<Item = f64>, usual: f64) -> Self {
        let totals = weights.into_iter().scan(0.0, |total, weight| {
            *total += weight * HOUR;
            Some(*total)
        });
        Self { start, readings: std::iter::once(0.0).chain(totals).collect(), usual }
    }

    /// One that keeps to a profile's week, over the hours that a forecast at `at` would list.
    pub fn weekly(week: &[f64; HOURS], zone: &impl Zone, at: Timestamp) -> Self {
        let start = hour_of(at - WEEK, Timestamp(0) - zone.offset(at).0);
        let hours = stretches(start, start + Span(4 * WEEK.0), zone).flat_map(|stretch| {
            let first = stretch.position / Span::HOUR.0;
            (first..(stretch.position + stretch.length) / Span::HOUR.0).map(|hour| week[hour as usize % HOURS])
        });
        Self::new(start, hours, 1.0)
    }

    /// The clock on the wall.
    pub fn steady(start: Timestamp) -> Self {
        Self::new(start, [], 1.0)
    }

    /// With each hour raised to this share of its busier neighbour, and all then scaled so that the promise of a
    /// mean hour is as well kept as before. To keep the total instead would let one batch lower all the other hours.
    pub fn blurred(&self, share: f64) -> Self {
        let weights: Vec<f64> = self.weights().collect();
        let beside = |hour: usize| weights[hour.saturating_sub(1)].max(weights[(hour + 1).min(weights.len() - 1)]);
        let raised = (0..weights.len()).map(|hour| weights[hour].max(share * beside(hour)));
        let scale = weights.iter().zip(raised.clone()).map(|(was, is)| was / is).sum::<f64>() / weights.len() as f64;
        Self::new(self.start, raised.map(|weight| weight * scale), self.usual)
    }

    /// With some hours raised to at least these weights.
    pub fn raised(&self, hours: &[(Timestamp, f64)]) -> Self {
        let mut weights: Vec<f64> = self.weights().collect();
        for &(at, least) in hours {
            if let Some(weight) = self.hour(at).and_then(|hour| weights.get_mut(hour)) {
                *weight = weight.max(least);
            }
        }
        Self::new(self.start, weights, self.usual)
    }

    /// The number of the hour that holds an instant, unless that is before `start`.
    fn hour(&self, at: Timestamp) -> Option<usize> {
        usize::try_from((at - self.start).0.div_euclid(Span::HOUR.0)).ok()
    }

    pub fn start(&self) -> Timestamp {
        self.start
    }

    /// The weight outside the listed hours.
    pub fn usual(&self) -> f64 {
        self.usual
    }

    /// The listed hours' weights.
    pub fn weights(&self) -> impl Iterator<Item = f64> {
        self.readings.windows(2).map(|pair| (pair[1] - pair[0]) / HOUR)
    }

    /// The weight of the hour that holds an instant.
    pub fn weight(&self, at: Timestamp) -> f64 {
        self.hour(at)
            .and_then(|hour| self.readings.get(hour..hour + 2))
            .map_or(self.usual, |pair| (pair[1] - pair[0]) / HOUR)
    }

    /// The exposure between two instants: zero unless `since` is the earlier, and infinite if either is.
    #[inline]
    pub fn exposure(&self, since: Timestamp, until: Timestamp) -> f64 {
        match until - since {
            span if span <= Span::ZERO => 0.0,
            Span::INFINITY => f64::INFINITY,
            _ => self.reading(until) - self.reading(since),
        }
    }

    /// How long before `until` this much exposure began.
    #[inline]
    pub fn look_back(&self, until: Timestamp, exposure: f64) -> Span {
        let seconds = (until - self.start).as_seconds();
        Span::from_seconds(seconds - self.seconds_to(self.reading_after(seconds) - exposure)).max(Span::ZERO)
    }

    /// How long after `since` this much exposure has passed.
    #[inline]
    pub fn look_ahead(&self, since: Timestamp, exposure: f64) -> Span {
        let seconds = (since - self.start).as_seconds();
        Span::from_seconds(self.seconds_to(self.reading_after(seconds) + exposure) - seconds).max(Span::ZERO)
    }

    /// The exposure from `start` to a finite instant, which may be before it.
    #[inline]
    pub fn reading(&self, at: Timestamp) -> f64 {
        self.reading_after((at - self.start).as_seconds())
    }

    /// The same, for an instant that is given in seconds after `start`.
    #[inline]
    pub fn reading_after(&self, seconds: f64) -> f64 {
        let (hours, last) = (seconds * (1.0 / HOUR), self.readings.len() - 1);
        match hours as usize {
            _ if seconds < 0.0 => seconds * self.usual,
            hour if hour >= last => self.readings[last] + (seconds - last as f64 * HOUR) * self.usual,
            hour => self.readings[hour] + (hours - hour as f64) * (self.readings[hour + 1] - self.readings[hour]),
        }
    }

    /// The inverse of [`Self::reading_after`].
    #[inline]
    pub fn seconds_to(&self, reading: f64) -> f64 {
        let last = self.readings.len() - 1;
        match self.readings.partition_point(|&earlier| earlier <= reading).checked_sub(1) {
            None => reading / self.usual,
            Some(hour) if hour == last => last as f64 * HOUR + (reading - self.readings[last]) / self.usual,
            Some(hour) => {
                (hour as f64 + (reading - self.readings[hour]) / (self.readings[hour + 1] - self.readings[hour])) * HOUR
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn looking_either_way_inverts_the_exposure(
            weights in prop::collection::vec(0.001..100.0f64, 0..50), start in -99_000..200_000i64, length in 0..200_000i64,
        ) {
            let clock = Clock::new(Timestamp(0), weights, 0.5);
            let (since, length) = (Timestamp(0) + Span::seconds(start), Span::seconds(length));
            let exposure = clock.exposure(since, since + length);
            prop_assert!((clock.look_ahead(since, exposure).0 - length.0).abs() < 100);
            prop_assert!((clock.look_back(since + length, exposure).0 - length.0).abs() < 100);
        }
    }

    #[test]
    fn the_endless_stays_endless() {
        let clock = Clock::new(Timestamp(0), [1.0, 2.0], 1.0);
        assert_eq!(clock.exposure(Timestamp::NEG_INFINITY, Timestamp(0)), f64::INFINITY);
        assert_eq!(clock.look_back(Timestamp(0), f64::INFINITY), Span::INFINITY);
    }
}
