//! `evaluate_row`, `assess_row` and `label_row`, and the `_columns` twins that the planner puts in their place.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use super::knowledge::Knowledge;
use super::layout::Layout;
use super::reader::{Reader, Reading};
use super::times::label;
use crate::model::error::{Kind, Result};
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::model::verdict::label::Label;
use crate::pg::monitor::reads::Identity;
use crate::pg::sys::call::{AnyArg, ArgTypes, Call, Encoded, Text};
use crate::pg::sys::composite::{Composite, Replacement, SupportRequest};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::EnumValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::rows::Record;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::summary::Stored;
use crate::pg::sys::table::Table;

/// The reader of the last whole row at a call site. The next statement may find its table altered or guarded anew.
#[derive(Default)]
pub struct WholeRows(Option<((Statement, RowType), Reader, Vec<usize>)>);

type RowType = (Oid, i32);

impl WholeRows {
    /// A NULL row, such as an outer join's miss, was never observed.
    pub fn read(
        &mut self,
        offer: Option<Composite<'_>>,
        field_class: Option<&str>,
        at: Timestamp,
    ) -> Result<Reading<'_>> {
        let Some(offer) = offer else { return Ok(Reading::default()) };
        let (now, last) = ((Statement::current(), offer.row_type()), &mut self.0);
        offer.read(move |row| {
            last.take_if(|known| known.0 != now);
            let (_, reader, places) = match last {
                Some(known) => known,
                None => {
                    let layout = Layout::of(now.1.0, row.shape())?;
                    last.insert((now, Reader::new(&layout, false, Knowledge::of)?, layout.places))
                }
            };
            reader.read(|number| row.value(places[number]), field_class, at)
        })
    }

    /// Which row it was that has just been read.
    pub fn identify<'m>(&mut self, memory: Memory<'m>, offer: Composite<'_>) -> Result<Identity<'m>> {
        let Some((_, reader, places)) = &mut self.0 else { return Ok(Identity::Unknown) };
        offer.read(|row| reader.identify(memory, |number| row.value(places[number])))
    }
}

/// The same for a row that is passed as its table, or NULL if it has no guard, and the columns that its layout picks.
#[derive(Default)]
pub struct PickedRows(Option<((Statement, Option<Oid>), Reader, ArgTypes)>);

impl PickedRows {
    #[inline(always)]
    pub fn read(
        &mut self,
        table: Option<Oid>,
        columns: AnyArg<'_>,
        class: Option<&str>,
        at: Timestamp,
    ) -> Result<Reading<'_>> {
        let now = (Statement::current(), table);
        self.0.take_if(|known| known.0 != now);
        let (_, reader, types) = match &mut self.0 {
            Some(known) => known,
            none => {
                let types = columns.types_from_here();
                none.insert((now, Self::reader(table, types.oids(), columns.is_from_table())?, types))
            }
        };
        reader.read(|number| columns.nth(number, types), class, at)
    }

    /// Which row it was that has just been read.
    pub fn identify<'m>(&mut self, memory: Memory<'m>, columns: AnyArg<'_>) -> Result<Identity<'m>> {
        let Some((_, reader, types)) = &mut self.0 else { return Ok(Identity::Unknown) };
        reader.identify(memory, |number| columns.nth(number, types))
    }

    #[inline(never)]
    fn reader(table: Option<Oid>, types: &[Oid], is_from_table: bool) -> Result<Reader> {
        let layout = match table {
            Some(table) => Layout::of_table(&Table::open(table)?)?,
            None => Some(Layout { guard: None, places: (0..types.len()).collect() }),
        };
        let fits = |layout: &Layout| match &layout.guard {
            Some((_, guard)) => guard.judged.iter().map(|column| column.kind.oid()).eq(types.iter().copied()),
            None => types.len() >= 4,
        };
        let layout = layout.filter(fits).ok_or_else(|| {
            let error = Kind::InvalidParameter.error("these are not the columns of a row that can be judged");
            error.hint("Call evaluate_row, assess_row or label_row, with the row itself.")
        })?;
        Reader::new(&layout, is_from_table, Knowledge::of)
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
        judge.evaluate(rows.read(offer, Some(&field_class), at)?, question)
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
        judge.record(call, rows.read(offer, Some(&field_class), at)?, question)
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
    label(
        call.with_site(|rows: &mut WholeRows| rows.read(offer, None, at).map(|row| row.seen.as_of()))?,
        style,
        at,
        time_zone,
    )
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
        judge.evaluate(rows.read(table, columns, Some(&field_class), at)?, question)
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
        judge.record(call, rows.read(table, columns, Some(&field_class), at)?, question)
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
    label(
        call.with_site(|rows: &mut PickedRows| rows.read(table, columns, None, at).map(|row| row.seen.as_of()))?,
        style,
        at,
        time_zone,
    )
}

/// Turns `f_row(o, …)` into `f_columns(…, 'offer', o.sku, o.observed_at, …)`.
#[pg_extern(sql = false)]
fn row_support(request: SupportRequest<'_>) -> SqlResult<Replacement<'_>> {
    let Some(call) = request.row_call() else { return Ok(Replacement::default()) };
    let ((row_type, shape), twin) = (call.row_type(), call.function_name().replace("_row", "") + "_columns");
    let (layout, from_table) = match Layout::of_origins(shape, &call.origins())? {
        Some(layout) => (layout, true),
        None if call.is_named() => (Layout::of(row_type, shape)?, false),
        None => return Ok(Replacement::default()),
    };
    Ok(call.replace(&twin, layout.guard.map(|(table, _)| table), from_table, &layout.places))
}
