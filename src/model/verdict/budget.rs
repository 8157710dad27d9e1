//! The budget of one item, for one field class and decision.

use super::policy::{DEFAULT_TIER, Decision, FieldClass, Policy};
use super::rhythm::{Rhythm, Steady};
use super::rule::Terms;
use crate::model::error::{Result, check_not_negative};
use crate::model::rate::profile::HORIZON;
use crate::model::rate::risk::p_changed;
use crate::model::time::{Span, Timestamp};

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
}

impl<'a> Case<'a> {
    /// An item with no tier, rate or rhythm.
    #[inline(always)]
    pub fn new(field_class: &'a FieldClass, decision: &'a Decision) -> Self {
        Self { field_class, decision, multiplier: 1.0, rate: None, rhythm: None }
    }

    /// Looks up the names. The default tier changes nothing if it was dropped.
    #[inline(always)]
    pub fn find(
        policy: &'a Policy,
        field_class: &str,
        decision: &str,
        tier: Option<&str>,
        rate: Option<f64>,
    ) -> Result<Self> {
        let case = Self::new(policy.field_classes.get(field_class)?, policy.decisions.get(decision)?);
        let tier = tier.unwrap_or(DEFAULT_TIER);
        let multiplier = match policy.tiers.find(tier) {
            Some(tier) => tier.multiplier,
            None if tier.eq_ignore_ascii_case(DEFAULT_TIER) => 1.0,
            None => policy.tiers.get(tier)?.multiplier,
        };
        // -0 passes, and abs() keeps it from giving a negative budget.
        rate.map(|rate| check_not_negative("rate", rate)).transpose()?;
        Ok(Self { multiplier, rate: rate.map(f64::abs), ..case })
    }

    #[inline(always)]
    pub fn with_rhythm(self, rhythm: Option<&'a dyn Rhythm>) -> Self {
        Self { rhythm, ..self }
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
        if self.rhythm.is_none() && self.field_class.surges.list().is_empty() {
            return self.steady_budget();
        }
        self.varying_budget(at)
    }

    /// Out of line, to keep the common path short.
    #[inline(never)]
    fn varying_budget(self, at: Timestamp) -> Span {
        self.budget_by(|exposure| self.field_class.surges.look_back(self.rhythm.unwrap_or(&Steady), at, exposure))
    }

    #[inline(always)]
    pub fn terms(&self, at: Timestamp) -> Terms {
        Terms { budget: self.budget(at), binding: self.decision.risk.binding, cliff: self.decision.risk.cliff() }
    }

    /// The chance that a value has changed between two instants. Tiers and pins move budgets, not this.
    pub fn p_wrong(&self, since: Timestamp, until: Timestamp) -> Result<f64> {
        let exposure = self.field_class.surges.exposure(self.rhythm.unwrap_or(&Steady), since, until);
        p_changed(self.rate.unwrap_or(self.field_class.rate), exposure)
    }

    /// The budget, given how to turn the exposure that is allowed into an age.
    #[inline(always)]
    fn budget_by(&self, age_of: impl FnOnce(f64) -> Span) -> Span {
        let pin = self.field_class.pin(self.decision);
        let exposure = match self.rate {
            Some(rate) => self.decision.changes / rate,
            None => {
                let most = if self.decision.risk.binding { 1.0 } else { f64::INFINITY };
                pin.map_or(self.decision.changes * self.field_class.mean_gap, Span::as_seconds)
                    * self.multiplier.min(most)
            }
        };
        age_of(exposure).min(pin.unwrap_or(HORIZON))
    }
}
