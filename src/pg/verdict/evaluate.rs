//! `evaluate`, `assess` and `budget`.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use std::cell::RefCell;
use std::rc::Rc;

use pgrx::pg_extern;

use super::reader::{Purpose, Reading};
use super::store::StatementPolicy;
use super::times::words;
use crate::model::error::Result;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::budget::{Case, Learnt};
use crate::model::verdict::label::{Label, Style};
use crate::model::verdict::policy::Policy;
use crate::model::verdict::rule::{DEFAULT_CLIFF, Observation, Terms, Verdict};
use crate::pg::rate::profile::with_zone;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::enums::{Enum, EnumValue};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::invalidation;
use crate::pg::sys::rows::Record;
use crate::pg::sys::summary::Stored;
use crate::pg::sys::zone::TimeZone;

/// The arguments that say what a value is to be judged for.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub field_class: Text<'a>,
    pub decision: Text<'a>,
    pub tier: Option<Text<'a>>,
    pub rate: Option<f64>,
    pub profile: Option<Stored<'a, Profile>>,
    pub upstream_down: Option<bool>,
    pub at: Timestamp,
}

impl<'a> Question<'a> {
    /// One that leaves everything else to the database.
    #[inline(always)]
    pub fn plain(field_class: &'a str, decision: &'a str, at: Timestamp) -> Self {
        let (field_class, decision) = (Text(field_class), Text(decision));
        Self { field_class, decision, tier: None, rate: None, profile: None, upstream_down: None, at }
    }

    /// The caller's word wins over the breaker's.
    #[inline(always)]
    pub fn is_down(&self, reading: &Reading<'_>) -> bool {
        self.upstream_down.unwrap_or(reading.is_down)
    }

    /// The case that it describes, but for its profile.
    #[inline(always)]
    pub fn case<'p>(&self, policy: &'p Policy, learnt: Learnt<'p>) -> Result<Case<'p>> {
        Case::find(policy, &self.field_class, &self.decision, self.tier.as_deref(), self.rate, learnt)
    }

    /// Runs `body` on the whole case.
    #[inline(always)]
    fn with_case<R>(&self, policy: &Policy, learnt: Learnt<'_>, body: impl FnOnce(Case<'_>) -> Result<R>) -> Result<R> {
        let case = self.case(policy, learnt)?;
        let rhythm = self.profile.map(with_zone).transpose()?;
        body(case.with_rhythm(rhythm.as_ref().map(|rhythm| rhythm as _)))
    }

    #[inline(always)]
    fn terms(&self, policy: &Policy, learnt: Learnt<'_>) -> Result<Terms> {
        self.with_case(
            policy,
            learnt,
            #[inline(always)]
            |case| Ok(case.terms(self.at)),
        )
    }
}

/// What one call site keeps between rows.
#[derive(Default)]
pub struct Judge {
    policy: StatementPolicy,
    verdicts: Option<Rc<Enum<4>>>,
}

impl Judge {
    /// The verdict of the value that `read` gives, as SQL has it.
    #[inline(always)]
    pub fn evaluate<'k>(
        &mut self,
        question: Question<'_>,
        read: impl FnOnce(Purpose<'_>) -> Result<Reading<'k>>,
    ) -> Result<EnumValue> {
        let policy = self.policy.get()?;
        let row = read(Purpose::VerdictAlone(question, policy))?;
        let terms = question.terms(policy, row.learnt)?;
        Ok(self.verdict(terms.verdict(&row.seen, question.is_down(&row), question.at)))
    }

    /// A decision's tolerance, as a number of expected changes.
    pub fn changes(&mut self, decision: &str) -> Result<f64> {
        Ok(self.policy.get()?.decisions.get(decision)?.changes)
    }

    /// What the decision asks of a value.
    #[inline(always)]
    pub fn terms(&mut self, learnt: Learnt<'_>, question: Question<'_>) -> Result<Terms> {
        question.terms(self.policy.get()?, learnt)
    }

    /// A value's assessment, and its age in words.
    pub fn assess(&mut self, row: Reading<'_>, question: Question<'_>) -> Result<(Assessment, Label)> {
        let (is_down, at) = (question.is_down(&row), question.at);
        let assessment = question
            .with_case(self.policy.get()?, row.learnt, |case| Assessment::new(&case, &row.seen, is_down, at))?;
        Ok((assessment, words(row.seen.as_of(), Style::Relative, at, TimeZone::current())))
    }

    /// A value's assessment, as SQL has it.
    pub fn record<'a>(&mut self, call: Call<'a>, row: Reading<'_>, question: Question<'_>) -> Result<Record<'a>> {
        let (assessment, words) = self.assess(row, question)?;
        Ok(call.record(&[
            &self.verdict(assessment.verdict),
            &assessment.condition.state(),
            &assessment.condition.reason(),
            &row.seen.as_of(),
            &assessment.age,
            &assessment.budget,
            &assessment.budget_violated,
            &assessment.p_wrong,
            &words,
            &assessment.origin.name(),
        ]))
    }

    #[inline(always)]
    fn verdict(&mut self, verdict: Verdict) -> EnumValue {
        self.verdicts.get_or_insert_with(verdicts).value(verdict as usize)
    }
}

/// The SQL enum. It is replaced only with the extension's tables, so it is kept until some table is altered.
#[inline(never)]
pub fn verdicts() -> Rc<Enum<4>> {
    thread_local! {
        static KNOWN: RefCell<Option<(u64, Rc<Enum<4>>)>> = const { RefCell::new(None) };
    }
    let now = invalidation::count();
    let known = KNOWN.take().filter(|known| known.0 == now);
    let (_, verdicts) = known.unwrap_or_else(|| (now, Rc::new(Enum::look_up("verdict", Verdict::NAMES))));
    KNOWN.set(Some((now, verdicts.clone())));
    verdicts
}

/// The verdict against a budget that the caller gives.
#[pg_extern(sql = false)]
#[inline(always)]
fn evaluate_explicit(
    call: Call,
    observed_at: Option<Timestamp>,
    budget: Span,
    binding: NotNull<bool>,
    at: Timestamp,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    cliff: Option<f64>,
) -> SqlResult<EnumValue> {
    let seen = Observation { observed_at, source_as_of, valid_until, ..Observation::default() };
    let verdict = Terms::new(budget, binding.0, cliff.unwrap_or(DEFAULT_CLIFF))?.verdict(&seen, false, at);
    Ok(call.with_site(|judge: &mut Judge| judge.verdict(verdict)))
}

/// The verdict by the policy.
#[pg_extern(sql = false)]
#[inline(always)]
fn evaluate(
    call: Call,
    observed_at: Option<Timestamp>,
    field_class: Text,
    decision: Text,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<EnumValue> {
    let seen = Observation { observed_at, source_as_of, valid_until, ..Observation::default() };
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|judge: &mut Judge| judge.evaluate(question, |_| Ok(seen.into())))?)
}

/// The verdict by the policy, with the facts behind it.
#[pg_extern(sql = false)]
fn assess<'a>(
    call: Call<'a>,
    observed_at: Option<Timestamp>,
    field_class: Text,
    decision: Text,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<Record<'a>> {
    let seen = Observation { observed_at, source_as_of, valid_until, ..Observation::default() };
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|judge: &mut Judge| judge.record(call, seen.into(), question))?)
}

/// The budget that `evaluate` would apply.
#[pg_extern(sql = false)]
fn budget(
    call: Call,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    at: Timestamp,
) -> SqlResult<Span> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down: None, at };
    Ok(call.with_site(|judge: &mut Judge| {
        question.with_case(judge.policy.get()?, Learnt::Nothing, |case| Ok(case.budget(at)))
    })?)
}
