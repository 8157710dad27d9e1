//! `note_read`, and the twin that the planner puts in its place.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use super::reader::Purpose;
use super::rows::{PickedRows, WholeRows};
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::pg::monitor::reads::{Read, Recorder, draw};
use crate::pg::sys::call::{AnyArg, Call, Text};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::EnumValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::summary::Stored;

/// `evaluate_row`, which also records a share of its calls.
#[pg_extern(sql = false)]
fn note_read(
    call: Call,
    offer: Option<Composite>,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
    sample: Option<f64>,
) -> SqlResult<EnumValue> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    call.with_site(|(rows, judge, recorder): &mut (WholeRows, Judge, Recorder)| {
        let verdict = judge.evaluate(question, |purpose| rows.read(offer, purpose, None))?;
        if let Some((sample, offer)) = draw(sample)?.zip(offer) {
            let row = rows.read(Some(offer), Purpose::Verdict(question), None)?;
            let (seen, terms) = (row.seen, judge.terms(row.learnt, question)?);
            let read = Read { field_class: &field_class, decision: &decision, seen, terms, at, sample };
            recorder.record(&read, || rows.identify(call.memory(), offer))?;
        }
        Ok(verdict)
    })
}

/// `note_read` as the planner rewrites it.
#[pg_extern(sql = false)]
#[inline(always)]
fn note_read_columns(
    call: Call,
    field_class: Text,
    decision: Text,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
    sample: Option<f64>,
    table: Option<Oid>,
    columns: AnyArg,
) -> SqlResult<EnumValue> {
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    call.with_site(
        #[inline(always)]
        |(rows, judge, recorder): &mut (PickedRows, Judge, Recorder)| {
            let verdict = judge.evaluate(
                question,
                #[inline(always)]
                |purpose| rows.read(table, columns, purpose, None),
            )?;
            if let Some(sample) = draw(sample)? {
                let row = rows.read(table, columns, Purpose::Verdict(question), None)?;
                let (seen, terms) = (row.seen, judge.terms(row.learnt, question)?);
                let read = Read { field_class: &field_class, decision: &decision, seen, terms, at, sample };
                recorder.record(&read, || rows.identify(call.memory(), columns))?;
            }
            Ok(verdict)
        },
    )
}
