//! `evaluate_row`, `assess_row` and `label_row`, and the `_columns` twins that the planner puts in their place.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use super::layout::Layout;
use super::times::label;
use crate::model::error::Result;
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::model::verdict::label::Label;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::call::{Call, Encoded, Text};
use crate::pg::sys::composite::{Composite, Replacement, SupportRequest};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::EnumValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Record;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::summary::Stored;

/// The layout of the last row at a call site. The next statement may find its table altered or guarded anew.
#[derive(Default)]
struct LayoutCache(Option<(Statement, (Oid, i32), Layout)>);

impl LayoutCache {
    /// A NULL row, such as an outer join's miss, was never observed.
    fn observation(&mut self, offer: Option<Composite<'_>>) -> Result<Observation> {
        let Some(offer) = offer else { return Ok(Observation::default()) };
        let (statement, row_type) = (Statement::current(), offer.row_type());
        offer.read(|row| match self.0 {
            Some((seen_in, seen_type, layout)) if (seen_in, seen_type) == (statement, row_type) => layout.read(row),
            _ => self.0.insert((statement, row_type, Layout::of(row_type.0, row.shape())?)).2.read(row),
        })
    }
}

/// A row's verdict.
#[pg_extern(sql = false)]
fn evaluate_row(
    call: Call,
    offer: Option<Composite>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<EnumValue> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|(rows, judge): &mut (LayoutCache, Judge)| judge.evaluate(&rows.observation(offer)?, question))?)
}

/// A row's verdict, with the facts behind it.
#[pg_extern(sql = false)]
fn assess_row<'a>(
    call: Call<'a>,
    offer: Option<Composite>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<Record<'a>> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|(rows, judge): &mut (LayoutCache, Judge)| {
        judge.record(call, &rows.observation(offer)?, question)
    })?)
}

/// A row's age in words.
#[pg_extern(sql = false)]
fn label_row(
    call: Call,
    offer: Option<Composite>,
    style: Option<Text>,
    at: Timestamp,
    time_zone: Option<Text>,
) -> SqlResult<Encoded<Label>> {
    label(call.with_site(|rows: &mut LayoutCache| rows.observation(offer))?.as_of(), style, at, time_zone)
}

/// `evaluate_row` as the planner rewrites it.
#[pg_extern(sql = false)]
#[inline(always)]
fn evaluate_columns(
    call: Call,
    observed_at: Option<Timestamp>,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tombstoned: Option<bool>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<EnumValue> {
    let seen = Observation { observed_at, source_as_of, valid_until, tombstoned: tombstoned == Some(true) };
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|judge: &mut Judge| judge.evaluate(&seen, question))?)
}

/// `assess_row` as the planner rewrites it.
#[pg_extern(sql = false)]
fn assess_columns<'a>(
    call: Call<'a>,
    observed_at: Option<Timestamp>,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tombstoned: Option<bool>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<Record<'a>> {
    let seen = Observation { observed_at, source_as_of, valid_until, tombstoned: tombstoned == Some(true) };
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|judge: &mut Judge| judge.record(call, &seen, question))?)
}

/// `label_row` as the planner rewrites it.
#[pg_extern(sql = false)]
#[inline(always)]
fn label_columns(
    observed_at: Option<Timestamp>,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tombstoned: Option<bool>,
    style: Option<Text>,
    at: Timestamp,
    time_zone: Option<Text>,
) -> SqlResult<Encoded<Label>> {
    let seen = Observation { observed_at, source_as_of, valid_until, tombstoned: tombstoned == Some(true) };
    label(seen.as_of(), style, at, time_zone)
}

/// Turns `f_row(o, …)` into `f_columns(o.observed_at, o.source_as_of, o.valid_until, o.tombstoned, …)`.
#[pg_extern(sql = false)]
fn row_support(request: SupportRequest<'_>) -> SqlResult<Replacement<'_>> {
    let Some(call) = request.row_call() else { return Ok(Replacement::default()) };
    let ((row_type, shape), twin) = (call.row_type(), call.function_name().replace("_row", "_columns"));
    Ok(call.replace(&twin, &Layout::of(row_type, shape)?.columns()))
}
