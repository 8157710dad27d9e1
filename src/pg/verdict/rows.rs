//! `evaluate_row`, `assess_row` and `label_row`, and the `_columns` twins that the planner puts in their place.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use super::layout::Layout;
use super::reader::Reader;
use super::times::label;
use crate::model::error::{Kind, Result};
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::model::verdict::label::Label;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::call::{AnyArg, ArgTypes, Call, Encoded, Text};
use crate::pg::sys::composite::{Composite, Replacement, SupportRequest};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::EnumValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Record;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::summary::Stored;

/// The reader of the last whole row at a call site. The next statement may find its table altered or guarded anew.
#[derive(Default)]
struct WholeRows(Option<((Statement, RowType), Reader, Vec<usize>)>);

type RowType = (Oid, i32);

impl WholeRows {
    /// A NULL row, such as an outer join's miss, was never observed.
    fn read(&mut self, offer: Option<Composite<'_>>, field_class: Option<&str>) -> Result<Observation> {
        let Some(offer) = offer else { return Ok(Observation::default()) };
        let now = (Statement::current(), offer.row_type());
        offer.read(|row| {
            let (_, reader, places) = match &mut self.0 {
                Some(known) if known.0 == now => known,
                other => {
                    let layout = Layout::of(now.1.0, row.shape())?;
                    other.insert((now, Reader::new(layout.clone(), false), layout.places()))
                }
            };
            reader.read(|number| row.value(places[number]), field_class)
        })
    }
}

/// The same for a row that is passed as its table, or NULL if it has no guard, and the columns that its layout picks.
#[derive(Default)]
struct PickedRows(Option<((Statement, Option<Oid>), Reader, ArgTypes)>);

impl PickedRows {
    #[inline(always)]
    fn read(&mut self, table: Option<Oid>, columns: AnyArg<'_>, field_class: Option<&str>) -> Result<Observation> {
        let now = (Statement::current(), table);
        let (_, reader, types) = match &mut self.0 {
            Some(known) if known.0 == now => known,
            other => {
                let types = columns.types_from_here();
                other.insert((now, Reader::new(Self::layout(table, types.oids())?, columns.is_from_table()), types))
            }
        };
        reader.read(|number| columns.nth(number, types), field_class)
    }

    #[inline(never)]
    fn layout(table: Option<Oid>, types: &[Oid]) -> Result<Layout> {
        let layout = match table {
            Some(table) => Layout::of_table(table)?,
            None => Some(Layout::Usual((0..types.len()).collect())),
        };
        let fits = |layout: &Layout| match layout {
            Layout::Guarded(_, guard) => guard.judged.iter().map(|column| column.kind.oid()).eq(types.iter().copied()),
            Layout::Usual(places) => places.len() >= 4,
        };
        layout.filter(fits).ok_or_else(|| {
            let error = Kind::InvalidParameter.error("these are not the columns of a row that can be judged");
            error.hint("Call evaluate_row, assess_row or label_row, with the row itself.")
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
    Ok(call.with_site(|(rows, judge): &mut (WholeRows, Judge)| {
        judge.evaluate(&rows.read(offer, Some(&field_class))?, question)
    })?)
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
    Ok(call.with_site(|(rows, judge): &mut (WholeRows, Judge)| {
        judge.record(call, &rows.read(offer, Some(&field_class))?, question)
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
    label(call.with_site(|rows: &mut WholeRows| rows.read(offer, None))?.as_of(), style, at, time_zone)
}

/// `evaluate_row` as the planner rewrites it.
#[pg_extern(sql = false)]
#[inline(always)]
fn evaluate_columns(
    call: Call,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
    table: Option<Oid>,
    columns: AnyArg,
) -> SqlResult<EnumValue> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|(rows, judge): &mut (PickedRows, Judge)| {
        judge.evaluate(&rows.read(table, columns, Some(&field_class))?, question)
    })?)
}

/// `assess_row` as the planner rewrites it.
#[pg_extern(sql = false)]
fn assess_columns<'a>(
    call: Call<'a>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
    table: Option<Oid>,
    columns: AnyArg,
) -> SqlResult<Record<'a>> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    Ok(call.with_site(|(rows, judge): &mut (PickedRows, Judge)| {
        judge.record(call, &rows.read(table, columns, Some(&field_class))?, question)
    })?)
}

/// `label_row` as the planner rewrites it.
#[pg_extern(sql = false)]
#[inline(always)]
fn label_columns(
    call: Call,
    style: Option<Text>,
    at: Timestamp,
    time_zone: Option<Text>,
    table: Option<Oid>,
    columns: AnyArg,
) -> SqlResult<Encoded<Label>> {
    label(call.with_site(|rows: &mut PickedRows| rows.read(table, columns, None))?.as_of(), style, at, time_zone)
}

/// Turns `f_row(o, …)` into `f_columns(…, 'offer', o.sku, o.observed_at, …)`.
#[pg_extern(sql = false)]
fn row_support(request: SupportRequest<'_>) -> SqlResult<Replacement<'_>> {
    let Some(call) = request.row_call() else { return Ok(Replacement::default()) };
    let ((row_type, shape), twin) = (call.row_type(), call.function_name().replace("_row", "_columns"));
    let layout = Layout::of(row_type, shape)?;
    let table = if let Layout::Guarded(table, _) = layout { Some(table) } else { None };
    Ok(call.replace(&twin, table, &layout.places()))
}
