//! Known spikes: periods in which a field class changes some times as fast as usual.

use super::rhythm::Rhythm;
use crate::model::time::{Span, Timestamp};

#[derive(Clone, Copy, Debug)]
pub struct Surge {
    pub since: Timestamp,
    pub until: Timestamp,
    pub factor: f64,
}

/// The surges of one field class. Where they overlap, their factors multiply.
#[derive(Debug, Default)]
pub struct Surges {
    list: Vec<Surge>,
    /// Each instant at which the factor changes, in order, with the factor from then on. Before the first it is 1.
    steps: Vec<(Timestamp, f64)>,
}

impl Surges {
    /// Adds a surge, which counts after the next [`Self::index`].
    pub(super) fn add(&mut self, surge: Surge) {
        self.list.push(surge);
    }

    /// Sweeps over time, keeping the product of the factors in force in a binary tree. Dividing a running product
    /// would not bring it back to exactly 1.
    pub(super) fn index(&mut self) {
        self.list.sort_unstable_by_key(|surge| (surge.since, surge.until));
        let leaves = self.list.iter().zip(self.list.len()..);
        let mut edges: Vec<_> =
            leaves.flat_map(|(surge, leaf)| [(surge.since, leaf, surge.factor), (surge.until, leaf, 1.0)]).collect();
        edges.sort_unstable_by_key(|&(time, ..)| time);
        let mut products = vec![1.0; 2 * self.list.len()];
        for (time, mut node, factor) in edges {
            products[node] = factor;
            while node > 1 {
                node /= 2;
                products[node] = f64::clamp(products[2 * node] * products[2 * node + 1], f64::MIN_POSITIVE, f64::MAX);
            }
            self.steps.pop_if(|(last, _)| *last == time);
            self.steps.push((time, products[1]));
        }
    }

    /// In order of time.
    #[inline]
    pub fn list(&self) -> &[Surge] {
        &self.list
    }

    /// As [`Rhythm::exposure`], with the surges on top.
    pub fn exposure(&self, rhythm: &dyn Rhythm, since: Timestamp, until: Timestamp) -> f64 {
        let periods = self.back_from(until).take_while(|period| period.until > since);
        periods.map(|period| period.factor * rhythm.exposure(period.since.max(since), period.until)).sum()
    }

    /// As [`Rhythm::look_back`], with the surges on top.
    pub fn look_back(&self, rhythm: &dyn Rhythm, until: Timestamp, mut exposure: f64) -> Span {
        for period in self.back_from(until) {
            let whole = period.factor * rhythm.exposure(period.since, period.until);
            if exposure <= whole {
                let within = rhythm.look_back(period.until, exposure / period.factor);
                return Span((until - period.until).0.saturating_add(within.0));
            }
            exposure -= whole;
        }
        rhythm.look_back(until, exposure)
    }

    /// All time before `end` as periods of one factor each, latest first.
    fn back_from(&self, end: Timestamp) -> impl Iterator<Item = Surge> {
        let started = &self.steps[..self.steps.partition_point(|&(time, _)| time < end)];
        let steps = started.iter().rev().copied().chain([(Timestamp::NEG_INFINITY, 1.0)]);
        steps.scan(end, |until, (since, factor)| Some(Surge { since, until: std::mem::replace(until, since), factor }))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::rate::local_time::Utc;
    use crate::model::rate::profile::Profile;
    use crate::model::verdict::rhythm::Steady;

    fn hour(count: i64) -> Timestamp {
        Timestamp(count * Span::HOUR.0)
    }

    fn surges() -> impl Strategy<Value = Surges> {
        prop::collection::vec((0..60_i64, 1..30_i64, 0.5..4.0), 0..7).prop_map(|list| {
            let mut surges = Surges::default();
            for (start, hours, factor) in list {
                surges.add(Surge { since: hour(start), until: hour(start + hours), factor });
            }
            surges.index();
            surges
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn exposure_is_the_sum_over_hours(surges in surges(), start in -5..90_i64, hours in 0..90_i64) {
            let factor = |at| {
                let running = surges.list().iter().filter(|surge| (surge.since..surge.until).contains(&hour(at)));
                running.map(|surge| surge.factor).product::<f64>()
            };
            let expected: f64 = (start..start + hours).map(|at| 3_600.0 * factor(at)).sum();
            let exposure = surges.exposure(&Steady, hour(start), hour(start + hours));
            prop_assert!((exposure - expected).abs() <= 1e-12 * expected);
        }

        #[test]
        fn look_back_inverts_exposure(surges in surges(), until in 0..hour(100).0, age in 0..hour(900).0) {
            let profile = Profile::new(&std::array::from_fn(|hour| 1.0 + (hour % 24) as f64), "UTC");
            for rhythm in [&Steady as &dyn Rhythm, &(profile, Utc)] {
                let exposure = surges.exposure(rhythm, Timestamp(until - age), Timestamp(until));
                prop_assert!((surges.look_back(rhythm, Timestamp(until), exposure).0 - age).abs() <= 1);
            }
        }
    }
}
