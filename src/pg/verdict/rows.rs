//! `evaluate_row`, `assess_row` and `label_row`, and the `_columns` twins that the planner puts in their place.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use super::reader::{Purpose, Reader, Reading};
use super::rewrite::layout_of;
use super::times::label;
use super::trace::{self, RowType};
use crate::model::error::Result;
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::model::verdict::explanation::Notes;
use crate::model::verdict::label::Label;
use crate::pg::monitor::reads::Identity;
use crate::pg::sys::call::{AnyArg, ArgTypes, Call, Encoded, Text};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::EnumValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::rows::Record;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::summary::Stored;

/// The reader of the last whole row at a call site. The next statement may find its table altered or guarded anew.
#[derive(Default)]
pub struct WholeRows(Option<((Statement, RowType), Reader)>);

impl WholeRows {
    /// A NULL row, such as an outer join's miss, was never observed.
    pub fn read(
        &mut self,
        offer: Option<Composite<'_>>,
        purpose: Purpose<'_>,
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let Some(offer) = offer else { return Ok(Reading::default()) };
        let (now, last) = ((Statement::current(), offer.row_type()), &mut self.0);
        offer.read(move |row| {
            last.take_if(|known| known.0 != now);
            let (_, reader) = match last {
                Some(known) => known,
                None => last.insert((now, Reader::new(trace::of_value(now.1, row.shape())?, false)?)),
            };
            reader.read(|place| row.value(place), purpose, notes)
        })
    }

    /// Which row it was that has just been read.
    pub fn identify<'m>(&mut self, memory: Memory<'m>, offer: Composite<'_>) -> Result<Identity<'m>> {
        let Some((_, reader)) = &mut self.0 else { return Ok(Identity::Unknown) };
        offer.read(|row| reader.identify(memory, |place| row.value(place)))
    }
}

/// The same for a row that is passed as `rewrite.rs` describes.
#[derive(Default)]
pub struct PickedRows(Option<((Statement, Option<Oid>), Reader, ArgTypes)>);

impl PickedRows {
    #[inline(always)]
    pub fn read(
        &mut self,
        table: Option<Oid>,
        columns: AnyArg<'_>,
        purpose: Purpose<'_>,
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let now = (Statement::current(), table);
        self.0.take_if(|known| known.0 != now);
        let (_, reader, types) = match &mut self.0 {
            Some(known) => known,
            none => {
                let types = columns.types_from_here();
                none.insert((now, Self::reader(table, columns, &types)?, types))
            }
        };
        reader.read(|place| columns.nth(place, types), purpose, notes)
    }

    /// Which row it was that has just been read.
    pub fn identify<'m>(&mut self, memory: Memory<'m>, columns: AnyArg<'_>) -> Result<Identity<'m>> {
        let Some((_, reader, types)) = &mut self.0 else { return Ok(Identity::Unknown) };
        reader.identify(memory, |place| columns.nth(place, types))
    }

    #[inline(never)]
    fn reader(table: Option<Oid>, columns: AnyArg<'_>, types: &ArgTypes) -> Result<Reader> {
        Reader::new(layout_of(table, types.oids(), |place| columns.nth(place, types))?, columns.is_from_table())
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
        judge.evaluate(question, |purpose| rows.read(offer, purpose, None))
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
        judge.record(call, rows.read(offer, Purpose::Verdict(question), None)?, question)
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
        call.with_site(|rows: &mut WholeRows| rows.read(offer, Purpose::Label(at), None).map(|row| row.seen.as_of()))?,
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
    Ok(call.with_site(
        #[inline(always)]
        |(rows, judge): &mut (PickedRows, Judge)| {
            judge.evaluate(
                question,
                #[inline(always)]
                |purpose| rows.read(table, columns, purpose, None),
            )
        },
    )?)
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
        judge.record(call, rows.read(table, columns, Purpose::Verdict(question), None)?, question)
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
        call.with_site(|rows: &mut PickedRows| {
            rows.read(table, columns, Purpose::Label(at), None).map(|row| row.seen.as_of())
        })?,
        style,
        at,
        time_zone,
    )
}
