//! `ingest`, `confirm`, `ingest_table` and `version_from`.

use pgrx::pg_extern;

use super::batch::Sorted;
use super::field::is_empty_row;
use super::input::Reader;
use super::intent::{Action, Mode};
use super::lookup;
use crate::model::error::Result;
use crate::model::guard::dates;
use crate::model::guard::outcome::Tally;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{check_for_interrupts, wall_time};
use crate::pg::sys::call::{Call, NotNull};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::table::Table;

#[pg_extern(sql = false)]
fn ingest<'a>(
    call: Call<'a>,
    target: NotNull<Oid>,
    rows: Json<'a>,
    look: Option<bool>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    Ok(apply_json(call, target.0, rows, Mode { reports_versions: true, ..Mode::new(look, at)? }, Action::Write)?)
}

#[pg_extern(sql = false)]
fn confirm<'a>(call: Call<'a>, target: NotNull<Oid>, rows: Json<'a>, at: Option<Timestamp>) -> SqlResult<Rows<'a>> {
    Ok(apply_json(
        call,
        target.0,
        rows,
        Mode { reports_versions: true, ..Mode::new(Some(true), at)? },
        Action::Confirm,
    )?)
}

/// Returns each row's key, outcome and stored version, in the order given.
fn apply_json<'a>(call: Call<'a>, target: Oid, rows: Json<'a>, mode: Mode, action: Action) -> Result<Rows<'a>> {
    let table = Table::open(target)?;
    let guard = lookup::required(&table)?;
    let (mut reader, mut sorted) =
        (Reader::new(&table, &guard, mode, action, None), Sorted::new(&table, &guard, mode, action));
    let (mut keys, mut scratch) = (Vec::new(), Scratch::new());
    for objects in rows.objects("rows")?.chunks(64) {
        check_for_interrupts();
        scratch.run(|memory| {
            objects.iter().try_for_each(|&object| {
                let number = keys.len() as i64 + 1;
                if is_empty_row(object) {
                    keys.push(None);
                    return Ok(());
                }
                let row = reader.object(memory, number, object)?;
                keys.push(Some(guard.key_json(call.memory(), &row)?));
                sorted.add(number, &row)
            })
        })?;
    }
    let mut reports: Vec<_> = keys.iter().map(|_| None).collect();
    sorted.apply(|done| reports[done.number as usize - 1] = done.report)?;

    let mut output = Rows::new(call);
    for (key, report) in keys.into_iter().zip(reports) {
        let (outcome, version) = report.map(|report| (report.outcome.name(), report.stored_version)).unzip();
        scratch.run(|_| output.push(&[&key, &outcome.unwrap_or(SKIPPED), &version.flatten()]));
    }
    Ok(output)
}

#[pg_extern(sql = false)]
fn ingest_table(
    call: Call<'_>,
    target: NotNull<Oid>,
    staging: NotNull<Oid>,
    look: Option<bool>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'_>> {
    let (table, mode) = (Table::open(target.0)?, Mode::new(look, at)?);
    let guard = lookup::required(&table)?;
    let mut sorted = Sorted::new(&table, &guard, mode, Action::Write);
    let rows = Reader::new(&table, &guard, mode, Action::Write, None)
        .staging(&Table::open(staging.0)?, |number, row| sorted.add(number, row))?;
    let mut tally = Tally::default();
    sorted.apply(|done| done.report.into_iter().for_each(|report| tally.add(report.outcome)))?;
    Ok(totals(call, &tally, rows - tally.total()))
}

/// The outcome of an empty row, and of one that another BEFORE trigger kept from the guard.
const SKIPPED: &str = "skipped";

/// A row for each outcome that occurred.
pub fn totals<'a>(call: Call<'a>, tally: &Tally, skipped: i64) -> Rows<'a> {
    let mut output = Rows::new(call);
    for (outcome, count) in tally.entries().map(|(outcome, count)| (outcome.name(), count)).chain([(SKIPPED, skipped)])
    {
        if count > 0 {
            output.push(&[&outcome, &count]);
        }
    }
    output
}

#[pg_extern(sql = false)]
fn version_from(time: Option<Timestamp>, counter: Option<i32>) -> SqlResult<Option<i64>> {
    Ok(time.map(|time| dates::version_from(time, counter.unwrap_or(0), wall_time())).transpose()?)
}
