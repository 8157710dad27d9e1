//! The budget of one item, for one field class and decision.

use super::policy::{DEFAULT_TIER, Decision, FieldClass, Policy};
use super::rhythm::{Rhythm, Steady};
use super::rule::Terms;
use crate::model::error::{Result, check_not_negative};
use crate::model::rate::learner::risk::Risk;
use crate::model::rate::profile::HORIZON;
use crate::model::rate::risk::p_changed;
use crate::model::time::{Span, Timestamp};

/// What the database has learnt of a value.
#[derive(Clone, Copy, Default)]
pub enum Learnt<'a> {
    #[default]
    Nothing,
    /// Its table is learnt, but there is nothing current of its own source and class.
    Elsewhere,
    Item(Risk<'a>),
    /// Its budget by any learnt rate is longer than its age. That is enough for a verdict, and for nothing else.
    Young,
}

/// What a budget rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BudgetOrigin {
    Pinned,
    Given,
    Learnt,
    Class,
}

impl BudgetOrigin {
    pub fn name(self) -> &'static str {
        match self {
            Self::Pinned => "pinned",
            Self::Given => "given",
            Self::Learnt => "learnt",
            Self::Class => "class",
        }
    }
}

/// A field class and a decision, with whatever is known of the item itself.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub field_class: &'a FieldClass,
    pub decision: &'a Decision,
    /// The tier's.
    multiplier: f64,
    /// The item's own.
    rate: Option<f64>,
    rhythm: Option<&'a dyn Rhythm>,
    /// Unless the caller gives a rate, or the class is not to be learnt.
    pub learnt: Option<Risk<'a>>,
}

impl<'a> Case<'a> {
    /// An item with no tier, rate or rhythm.
    #[inline(always)]
    pub fn new(field_class: &'a FieldClass, decision: &'a Decision) -> Self {
        Self { field_class, decision, multiplier: 1.0, rate: None, rhythm: None, learnt: None }
    }

    /// Looks up the names. The default tier changes nothing if it was dropped.
    #[inline(always)]
    pub fn find(
        policy: &'a Policy,
        field_class: &str,
        decision: &str,
        tier: Option<&str>,
        rate: Option<f64>,
        learnt: Learnt<'a>,
    ) -> Result<Self> {
        let field_class = match learnt {
            Learnt::Nothing => policy.field_classes.get(field_class)?,
            _ => policy.field_classes.find_any_case(field_class).unwrap_or(&policy.unlisted_class),
        };
        let (learnt, rate) = match learnt {
            Learnt::Item(risk) if field_class.learn && rate.is_none() => (Some(risk), None),
            Learnt::Young if field_class.learn => (None, rate.or(Some(0.0))),
            _ => (None, rate),
        };
        let case = Self::new(field_class, policy.decisions.get(decision)?);
        let tier = tier.unwrap_or(DEFAULT_TIER);
        let multiplier = match policy.tiers.find(tier) {
            Some(tier) => tier.multiplier,
            None if tier.eq_ignore_ascii_case(DEFAULT_TIER) => 1.0,
            None => policy.tiers.get(tier)?.multiplier,
        };
        // -0 passes, and abs() keeps it from giving a negative budget.
        rate.map(|rate| check_not_negative("rate", rate)).transpose()?;
        Ok(Self { multiplier, rate: rate.map(f64::abs), learnt, ..case })
    }

    #[inline(always)]
    pub fn with_rhythm(self, rhythm: Option<&'a dyn Rhythm>) -> Self {
        Self { rhythm, ..self }
    }

    /// Whether a value is [`Learnt::Young`], if no item is expected to have changed more than `most_changes` times.
    #[inline(always)]
    pub fn is_young(&self, most_changes: f64) -> bool {
        // The margin is for rounding.
        most_changes < 0.99 * self.decision.changes * self.multiplier.min(1.0)
            && self.field_class.surges.list().is_empty()
    }

    /// The budget when no surge or rhythm bears on it.
    #[inline(always)]
    pub fn steady_budget(&self) -> Span {
        self.budget_by(Steady::age)
    }

    /// The greatest age that is fresh at `at`.
    ///
    /// It is found looking back from `at`, so a value is over budget exactly when the time that it has really lived
    /// through, surges and busy hours included, makes it too likely to be wrong.
    #[inline(always)]
    pub fn budget(&self, at: Timestamp) -> Span {
        match self.learnt {
            _ if self.rhythm.is_some() || !self.field_class.surges.list().is_empty() => self.varying_budget(at),
            Some(risk) => self.budget_by(|exposure| risk.clock().look_back(at, exposure)),
            None => self.steady_budget(),
        }
    }

    /// Out of line, to keep the common path short.
    #[inline(never)]
    fn varying_budget(self, at: Timestamp) -> Span {
        self.budget_by(|exposure| self.field_class.surges.look_back(self.rhythm(), at, exposure))
    }

    fn rhythm(&self) -> &'a dyn Rhythm {
        self.rhythm.or(self.learnt.map(|risk| risk.clock() as _)).unwrap_or(&Steady)
    }

    /// What this budget rests on.
    pub fn origin(&self, budget: Span) -> BudgetOrigin {
        match (self.field_class.pin(self.decision), self.rate, self.learnt) {
            (Some(pin), ..) if budget >= pin => BudgetOrigin::Pinned,
            (_, Some(_), _) => BudgetOrigin::Given,
            (.., Some(_)) => BudgetOrigin::Learnt,
            (Some(_), ..) => BudgetOrigin::Pinned,
            _ => BudgetOrigin::Class,
        }
    }

    #[inline(always)]
    pub fn terms(&self, at: Timestamp) -> Terms {
        Terms { budget: self.budget(at), binding: self.decision.risk.binding, cliff: self.decision.risk.cliff() }
    }

    /// The chance that a value has gone wrong between two instants. Tiers and pins move budgets, not this.
    pub fn p_wrong(&self, since: Timestamp, until: Timestamp) -> Result<f64> {
        let exposure = self.field_class.surges.exposure(self.rhythm(), since, until);
        match self.learnt {
            Some(risk) if exposure.is_finite() => p_changed(1.0, risk.changes(exposure)),
            _ => p_changed(self.rate.unwrap_or(self.field_class.rate), exposure),
        }
    }

    /// The budget, given how to turn the exposure that is allowed into an age.
    #[inline(always)]
    fn budget_by(&self, age_of: impl FnOnce(f64) -> Span) -> Span {
        let pin = self.field_class.pin(self.decision);
        let exposure = match (self.rate, self.learnt) {
            (Some(rate), _) => self.decision.changes / rate,
            // A tier is a guess at an item's rate, so it may shorten a learnt budget but not stretch it.
            (_, Some(risk)) => risk.exposure_for(self.decision.changes) * self.multiplier.min(1.0),
            _ => {
                let most = if self.decision.risk.binding { 1.0 } else { f64::INFINITY };
                pin.map_or(self.decision.changes * self.field_class.mean_gap, Span::as_seconds)
                    * self.multiplier.min(most)
            }
        };
        age_of(exposure).min(pin.unwrap_or(HORIZON))
    }
}
