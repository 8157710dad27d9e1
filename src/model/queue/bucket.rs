//! The token bucket and the daily quota. Their clocks only move forward, so times out of order mint nothing.

use super::settings::Allowance;
use crate::model::error::{Kind, Result, show};
use crate::model::time::{Span, Timestamp};

/// Rounding may leave the bucket this short. It goes into debt for that, so the error never adds up.
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TokenBucket {
    /// Under a reserve it goes on rising past the burst, to tell how long the bucket has been full.
    pub tokens: f64,
    pub refilled_at: Timestamp,
    pub day_ends_at: Timestamp,
    pub spent_today: f64,
    /// The part of `spent_today` that claims took.
    pub claimed_today: f64,
}

impl TokenBucket {
    /// Brings the bucket up to `at`. `midnight` gives the end of the day that holds `at`.
    pub fn refill(&mut self, allowance: &Allowance, at: Timestamp, midnight: impl FnOnce() -> Timestamp) {
        if at > self.refilled_at {
            self.tokens += (at - self.refilled_at).as_seconds() * allowance.per_second;
            self.refilled_at = at;
        }
        self.tokens = self.tokens.min(allowance.burst / (1.0 - allowance.reserve));
        if at >= self.day_ends_at {
            (self.day_ends_at, self.spent_today, self.claimed_today) = (midnight(), 0.0, 0.0);
        }
    }

    /// Takes `cost` and returns zero, or takes nothing and returns how long after `at` to ask again.
    pub fn acquire(&mut self, allowance: &Allowance, cost: f64, at: Timestamp) -> Span {
        let mut wait = Span::ZERO;
        if self.tokens + ROUNDING < cost {
            let micros = ((cost - self.tokens) / allowance.per_second * 1e6).ceil();
            wait = self.refilled_at + Span(micros as i64) - at;
        }
        if self.spent_today + cost > allowance.per_day + ROUNDING {
            wait = wait.max(self.day_ends_at - at);
        }
        if wait == Span::ZERO {
            self.tokens = self.tokens.min(allowance.burst) - cost;
            self.spent_today += cost;
        }
        wait
    }

    /// Takes `cost` for a claim, if that leaves the reserve alone.
    pub fn claim(&mut self, allowance: &Allowance, cost: f64) -> bool {
        let granted = self.claimable_at(allowance, cost).is_none()
            && self.acquire(allowance, cost, self.refilled_at) == Span::ZERO;
        if granted {
            self.claimed_today += cost;
        }
        granted
    }

    /// When a claim could take `cost`; `None` if it could now.
    pub fn claimable_at(&self, allowance: &Allowance, cost: f64) -> Option<Timestamp> {
        // A bucket that is too small to keep its share back stays full for that share of the time.
        let needed =
            (cost + allowance.reserve * allowance.burst).min(allowance.burst.max(cost / (1.0 - allowance.reserve)));
        let refilled = (self.tokens + ROUNDING < needed)
            .then(|| self.refilled_at + Span(((needed - self.tokens) / allowance.per_second * 1e6).ceil() as i64));
        refilled.max(self.is_spent(allowance, cost).then_some(self.day_ends_at))
    }

    /// Whether the day's quota has no room for a claim of `cost`.
    pub fn is_spent(&self, allowance: &Allowance, cost: f64) -> bool {
        let share = (allowance.per_day * (1.0 - allowance.reserve)).max(cost);
        self.claimed_today + cost > share + ROUNDING || self.spent_today + cost > allowance.per_day + ROUNDING
    }
}

/// Refuses a cost that has no meaning, or that no wait could ever pay for.
pub fn check_cost(allowance: &Allowance, cost: f64) -> Result<()> {
    let most = allowance.burst.min(allowance.per_day);
    if cost > 0.0 && cost <= most {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("cost must be above 0 and at most {}, not {}", show(most), show(cost)))
        .hint("A request must fit the source's burst and its daily quota: raise them with set_source."))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FULL: TokenBucket = TokenBucket {
        tokens: f64::INFINITY,
        refilled_at: Timestamp::NEG_INFINITY,
        day_ends_at: Timestamp::NEG_INFINITY,
        spent_today: 0.0,
        claimed_today: 0.0,
    };

    fn ask(bucket: &mut TokenBucket, allowance: &Allowance, cost: f64, at: Timestamp) -> Span {
        bucket.refill(allowance, at, || Timestamp((at.0 / Span::DAY.0 + 1) * Span::DAY.0));
        bucket.acquire(allowance, cost, at)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn grants_stay_within_burst_plus_rate_times_elapsed(
            per_second in 0.01..50.0,
            burst in 3.0..20.0,
            requests in prop::collection::vec((0..20_000_000_i64, 0.1..3.0), 1..400),
        ) {
            let allowance = Allowance { per_second, burst, per_day: f64::INFINITY, reserve: 0.0 };
            let (mut bucket, mut granted, mut latest) = (FULL, 0.0, 0);
            for &(at, cost) in &requests {
                latest = latest.max(at);
                if ask(&mut bucket, &allowance, cost, Timestamp(at)) == Span::ZERO {
                    granted += cost;
                }
                prop_assert!(granted <= burst + per_second * Span(latest - requests[0].0).as_seconds() + 1e-6);
            }
        }

        #[test]
        fn the_wait_is_enough(
            per_second in 0.001..5000.0,
            requests in prop::collection::vec((0..2_000_000_i64, 0.1..3.0), 1..100),
        ) {
            let allowance = Allowance { per_second, burst: 3.0, per_day: 40.0, reserve: 0.0 };
            let mut bucket = FULL;
            for (at, cost) in requests {
                let wait = ask(&mut bucket, &allowance, cost, Timestamp(at));
                if wait > Span::ZERO {
                    prop_assert_eq!(ask(&mut { bucket }, &allowance, cost, Timestamp(at) + wait), Span::ZERO);
                }
            }
        }
    }
}
