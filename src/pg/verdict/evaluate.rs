//! `evaluate`, `assess` and `budget`.

use super::store::StatementPolicy;
use crate::model::error::Result;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::budget::Case;
use crate::model::verdict::label::Style;
use crate::model::verdict::rule::{DEFAULT_CLIFF, Observation, Terms, Verdict};
use crate::pg::rate::profile::with_zone;
use crate::pg::sys::ascii::Ascii;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::enums::{Label, Labels};
use crate::pg::sys::group::argument_group;
use crate::pg::sys::rows::Record;
use crate::pg::sys::summary::Stored;
use crate::pg::sys::zone::TimeZone;
use crate::pg::verdict::times::words;

export!(evaluate_explicit, evaluate, assess, budget);

argument_group! {
    /// What a budget belongs to.
    pub struct Pair<'a> { pub field_class: &'a str, decision: &'a str }
}

argument_group! {
    /// What the source said of a value's time.
    pub struct Claims { source_as_of: Option<Timestamp>, valid_until: Option<Timestamp> }
}

argument_group! {
    /// What sets one item's budget apart from its class's.
    pub struct Item<'a> { tier: Option<&'a str>, rate: Option<f64>, profile: Option<Stored<'a, Profile>> }
}

argument_group! {
    /// The circumstances of a decision.
    pub struct Occasion { upstream_down: Option<bool>, at: Timestamp }
}

impl Claims {
    #[inline(always)]
    pub fn observed(self, observed_at: Option<Timestamp>) -> Observation {
        Observation { observed_at, source_as_of: self.source_as_of, valid_until: self.valid_until, tombstoned: false }
    }
}

/// What one call site keeps between rows.
#[derive(Default)]
pub struct Judge {
    policy: StatementPolicy,
    verdicts: Option<Labels<4>>,
}

impl Judge {
    /// A value's verdict, as SQL has it.
    #[inline(always)]
    pub fn evaluate(
        &mut self,
        seen: &Observation,
        pair: Pair<'_>,
        item: Item<'_>,
        occasion: Occasion,
    ) -> Result<Label> {
        let terms = self.with_case(pair, item, |case| Ok(case.terms(occasion.at)))?;
        Ok(self.label(terms.verdict(seen, occasion.upstream_down == Some(true), occasion.at)))
    }

    /// A value's assessment, and its age in words.
    pub fn assess(
        &mut self,
        seen: &Observation,
        pair: Pair<'_>,
        item: Item<'_>,
        occasion: Occasion,
    ) -> Result<(Assessment, Ascii)> {
        let Occasion { upstream_down, at } = occasion;
        let assessment =
            self.with_case(pair, item, |case| Assessment::new(&case, seen, upstream_down == Some(true), at))?;
        Ok((assessment, words(seen.as_of(), Style::Relative, at, TimeZone::current())))
    }

    /// A value's assessment, as SQL has it.
    pub fn record(
        &mut self,
        seen: &Observation,
        pair: Pair<'_>,
        item: Item<'_>,
        occasion: Occasion,
    ) -> Result<Record<'static, 9>> {
        let (assessment, words) = self.assess(seen, pair, item, occasion)?;
        Ok(Record([
            self.label(assessment.verdict).into(),
            assessment.condition.state().into(),
            assessment.condition.reason().into(),
            seen.as_of().into(),
            assessment.age.into(),
            assessment.budget.into(),
            assessment.budget_violated.into(),
            assessment.p_wrong.into(),
            words.into(),
        ]))
    }

    /// Runs `body` on the case that the arguments describe.
    #[inline(always)]
    fn with_case<R>(&mut self, pair: Pair<'_>, item: Item<'_>, body: impl FnOnce(Case<'_>) -> Result<R>) -> Result<R> {
        let case = Case::find(self.policy.get()?, pair.field_class, pair.decision, item.tier, item.rate)?;
        let rhythm = item.profile.map(with_zone).transpose()?;
        body(case.with_rhythm(rhythm.as_ref().map(|rhythm| rhythm as _)))
    }

    #[inline(always)]
    fn label(&mut self, verdict: Verdict) -> Label {
        self.verdicts.get_or_insert_with(|| Labels::look_up("verdict", Verdict::NAMES)).label(verdict as usize)
    }
}

/// The verdict against a budget that the caller gives.
#[inline(always)]
fn evaluate_explicit(
    call: Call<'_>,
    observed_at: Option<Timestamp>,
    budget: Span,
    binding: bool,
    at: Timestamp,
    claims: Claims,
    cliff: Option<f64>,
) -> Result<Label> {
    let terms = Terms::new(budget, binding, cliff.unwrap_or(DEFAULT_CLIFF))?;
    let verdict = terms.verdict(&claims.observed(observed_at), false, at);
    Ok(call.with_site(|judge: &mut Judge| judge.label(verdict)))
}

/// The verdict by the policy.
#[inline(always)]
fn evaluate<'a>(
    call: Call<'a>,
    observed_at: Option<Timestamp>,
    pair: Pair<'a>,
    claims: Claims,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Label> {
    call.with_site(|judge: &mut Judge| judge.evaluate(&claims.observed(observed_at), pair, item, occasion))
}

/// The verdict by the policy, with the facts behind it.
fn assess<'a>(
    call: Call<'a>,
    observed_at: Option<Timestamp>,
    pair: Pair<'a>,
    claims: Claims,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Record<'static, 9>> {
    call.with_site(|judge: &mut Judge| judge.record(&claims.observed(observed_at), pair, item, occasion))
}

/// The budget that `evaluate` would apply.
fn budget<'a>(call: Call<'a>, pair: Pair<'a>, item: Item<'a>, at: Timestamp) -> Result<Span> {
    call.with_site(|judge: &mut Judge| judge.with_case(pair, item, |case| Ok(case.budget(at))))
}
