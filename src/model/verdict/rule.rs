//! The verdict table: the first rule that fits decides.

use std::hint::select_unpredictable;

use crate::model::error::{Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::time::{Span, Timestamp};

/// How many budgets old a value may be and still be shown with a label, unless the caller says otherwise.
pub const DEFAULT_CLIFF: f64 = 4.0;

/// What may be done with a value, best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Serve,
    ServeLabelled,
    RevalidateFirst,
    Refuse,
}

impl Verdict {
    /// The labels of the SQL enum, in the order of the variants.
    pub const NAMES: [&str; 4] = ["serve", "serve_labelled", "revalidate_first", "refuse"];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

/// The row of the verdict table that fits a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Tombstoned,
    NeverObserved,
    UpstreamDown,
    ClockSkew,
    Expired,
    Disputed,
    Fresh,
    OverBudget,
    OverCliff,
}

impl Condition {
    #[inline(always)]
    pub fn verdict(self, binding: bool) -> Verdict {
        use Verdict::{Refuse, RevalidateFirst, Serve, ServeLabelled};
        let (if_binding, if_not) = match self {
            Self::Tombstoned => (Refuse, Refuse),
            Self::NeverObserved | Self::UpstreamDown | Self::ClockSkew => (RevalidateFirst, Refuse),
            Self::Expired => (RevalidateFirst, RevalidateFirst),
            Self::Fresh => (Serve, Serve),
            Self::OverBudget | Self::Disputed => (RevalidateFirst, ServeLabelled),
            Self::OverCliff => (RevalidateFirst, Refuse),
        };
        select_unpredictable(binding, if_binding, if_not)
    }

    /// Whether nothing can be said about the value at all.
    pub fn is_unknown(self) -> bool {
        matches!(self, Self::Tombstoned | Self::NeverObserved | Self::UpstreamDown | Self::ClockSkew)
    }

    pub fn state(self) -> &'static str {
        match self {
            Self::Fresh => "fresh",
            _ if self.is_unknown() => "unknown",
            _ => "stale",
        }
    }

    /// Why the value is not fresh.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Fresh => None,
            Self::Tombstoned => Some("tombstoned"),
            Self::NeverObserved => Some("never-observed"),
            Self::UpstreamDown => Some("upstream-down"),
            Self::ClockSkew => Some("clock-skew"),
            Self::Expired => Some("expired"),
            Self::Disputed => Some("disputed"),
            Self::OverBudget | Self::OverCliff => Some("over-budget"),
        }
    }
}

/// What is known about a value's past. The default is a value that was never seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    pub observed_at: Option<Timestamp>,
    pub source_as_of: Option<Timestamp>,
    pub valid_until: Option<Timestamp>,
    pub tombstoned: bool,
    /// Its guard could not tell which of two writes came later.
    pub disputed: bool,
}

impl Observation {
    #[inline]
    pub fn of(dates: Dates) -> Self {
        Self { observed_at: dates.observed_at, source_as_of: dates.source_as_of, ..Self::default() }
    }

    /// When the value was last known to be true.
    #[inline]
    pub fn as_of(&self) -> Option<Timestamp> {
        self.observed_at.map(|observed_at| observed_at.min(self.source_as_of.unwrap_or(Timestamp::INFINITY)))
    }

    /// `None` if the value was never observed, or by a clock that cannot be trusted.
    #[inline]
    pub fn age(&self, at: Timestamp) -> Option<Span> {
        age(self.observed_at?, at)?;
        age(self.as_of()?, at)
    }
}

/// The time from `as_of` to `at`, never negative. `None` if `as_of` is further ahead than clock skew explains.
#[inline]
pub fn age(as_of: Timestamp, at: Timestamp) -> Option<Span> {
    match as_of {
        // An infinity is not "the same instant" as itself: that would give it the age zero.
        Timestamp::INFINITY => None,
        Timestamp::NEG_INFINITY => Some(Span::INFINITY),
        _ if as_of.is_ahead_of(at) => None,
        _ => Some((at - as_of).max(Span::ZERO)),
    }
}

/// What a decision asks of a value.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Terms {
    pub budget: Span,
    pub binding: bool,
    pub cliff: f64,
}

impl Terms {
    /// Terms that a caller spelled out.
    #[inline]
    pub fn new(budget: Span, binding: bool, cliff: f64) -> Result<Self> {
        Ok(Self { budget: check_budget("budget", budget)?, binding, cliff: check_cliff(cliff)? })
    }

    /// An infinite age fits no budget, not even an infinite one.
    #[inline]
    pub fn covers(&self, age: Span) -> bool {
        (age <= self.budget) & (age != Span::INFINITY)
    }

    /// Unknown states are rare, and get branches. The other rules split a table's rows at random, so each is worked
    /// out and the first that fits is selected: a wrong guess at a branch would cost more than all of them.
    #[inline(always)]
    pub fn condition(&self, observation: &Observation, upstream_down: bool, at: Timestamp) -> Condition {
        let condition = match observation.age(at) {
            _ if observation.observed_at.is_none() => Condition::NeverObserved,
            _ if upstream_down => Condition::UpstreamDown,
            None => Condition::ClockSkew,
            Some(age) => {
                // An infinite cliff times a zero budget is NaN, which no age exceeds.
                let over_cliff = (age.0 as f64 > self.cliff * self.budget.0 as f64) | (age == Span::INFINITY);
                let stale = select_unpredictable(over_cliff, Condition::OverCliff, Condition::OverBudget);
                let by_age = select_unpredictable(self.covers(age), Condition::Fresh, stale);
                let by_age =
                    if observation.disputed && by_age != Condition::OverCliff { Condition::Disputed } else { by_age };
                let expired = at > observation.valid_until.unwrap_or(Timestamp::INFINITY);
                select_unpredictable(expired, Condition::Expired, by_age)
            }
        };
        select_unpredictable(observation.tombstoned, Condition::Tombstoned, condition)
    }

    #[inline(always)]
    pub fn verdict(&self, observation: &Observation, upstream_down: bool, at: Timestamp) -> Verdict {
        self.condition(observation, upstream_down, at).verdict(self.binding)
    }
}

/// Refuses a negative budget. `name` is the argument's.
#[inline]
pub fn check_budget(name: &str, budget: Span) -> Result<Span> {
    if budget >= Span::ZERO {
        return Ok(budget);
    }
    Err(Kind::InvalidParameter
        .error(format!("{name} must not be negative, but is {} seconds", budget.as_seconds()))
        .hint("Pass the greatest age at which a value may be used, such as '20 minutes'."))
}

/// Refuses a cliff that lies inside the budget, or is NaN.
#[inline]
pub fn check_cliff(cliff: f64) -> Result<f64> {
    if cliff >= 1.0 {
        return Ok(cliff);
    }
    Err(Kind::InvalidParameter
        .error(format!("cliff must be at least 1, but is {cliff:?}"))
        .hint("The cliff is a multiple of the budget: 1 refuses every stale value, and 'Infinity' none."))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Any instant, with the ends and the neighbourhood of zero well covered.
    fn instant() -> impl Strategy<Value = Timestamp> {
        prop_oneof![any::<i64>(), -200_000_000..200_000_000_i64, Just(i64::MIN), Just(i64::MAX)].prop_map(Timestamp)
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4096, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn only_a_finite_recent_time_is_served(observed in instant(), source in instant(), at in instant(),
                                               budget in prop_oneof![0..100_000_000_i64, Just(i64::MAX)]) {
            let observation =
                Observation { observed_at: Some(observed), source_as_of: Some(source), ..Observation::default() };
            let terms = Terms::new(Span(budget), true, 4.0).unwrap();
            let served = terms.verdict(&observation, false, at) == Verdict::Serve;
            let as_of = observed.min(source);
            let age = i128::from(at.0) - i128::from(as_of.0);
            let expected = [observed, as_of, at].iter().all(|time| time.is_finite())
                && i128::from(observed.0) - i128::from(at.0) <= 60_000_000
                && age <= i128::from(budget.min(i64::MAX - 1));
            prop_assert_eq!(served, expected);
        }

        #[test]
        fn waiting_never_improves_a_verdict(age in 0..1_000_i64, wait in 0..1_000_i64, budget in 0..300_i64,
                                            cliff in prop_oneof![1.0..8.0, Just(f64::INFINITY)], binding: bool) {
            let terms = Terms::new(Span(budget), binding, cliff).unwrap();
            let observation = Observation { observed_at: Some(Timestamp(0)), ..Observation::default() };
            let verdict = |at| terms.verdict(&observation, false, Timestamp(at));
            prop_assert!(verdict(age) <= verdict(age + wait));
        }
    }
}
