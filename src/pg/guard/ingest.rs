//! `ingest`, `confirm`, `ingest_table` and `version_from`.

use pgrx::pg_extern;

use super::batch::{Order, Sorted, in_working_order};
use super::field::is_empty_row;
use super::input::Reader;
use super::intent::{Action, Mode, Report};
use super::layout::Guard;
use super::lookup;
use crate::model::error::Result;
use crate::model::guard::dates;
use crate::model::guard::outcome::{Outcome, OutcomeCounts};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{check_for_interrupts, wall_time};
use crate::pg::sys::call::{Call, NotNull};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::{Memory, Scratch};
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
    let objects = rows.objects("rows")?;
    let written = write_batch(call.memory(), &table, &guard, &objects, mode, action)?;

    let (mut output, mut scratch) = (Rows::new(call), Scratch::new());
    for (key, report) in written {
        let (outcome, version) = report.map(|report| (report.outcome.name(), report.stored_version)).unzip();
        scratch.run(|_| output.push(&[&key, &outcome.unwrap_or(SKIPPED), &version.flatten()]));
    }
    Ok(output)
}

/// As `ingest` with `look => true`. Gives each object's outcome, unless it was skipped.
pub fn write_looks(
    memory: Memory<'_>,
    table: &Table,
    guard: &Guard,
    objects: &[Container<'_>],
    at: Timestamp,
) -> Result<Vec<Option<Outcome>>> {
    let written = write_batch(memory, table, guard, objects, Mode::new(Some(true), Some(at))?, Action::Write)?;
    Ok(written.into_iter().map(|(_, report)| report.map(|report| report.outcome)).collect())
}

/// Each row's key, unless the row is empty, and what became of it.
type Written<'a> = Vec<(Option<Json<'a>>, Option<Report>)>;

fn write_batch<'a>(
    memory: Memory<'a>,
    table: &Table,
    guard: &Guard,
    objects: &[Container<'_>],
    mode: Mode,
    action: Action,
) -> Result<Written<'a>> {
    let run = |order| write_objects(memory, table, guard, objects, mode, action, order);
    if objects.len() > 1 { in_working_order(table, guard, run) } else { run(Order::ByKey) }
}

fn write_objects<'a>(
    keys_memory: Memory<'a>,
    table: &Table,
    guard: &Guard,
    objects: &[Container<'_>],
    mode: Mode,
    action: Action,
    order: Order,
) -> Result<Written<'a>> {
    let mut reader = Reader::new(table, guard, mode, action, None);
    let mut sorted = Sorted::new(table, guard, mode, action)?;
    let (mut written, mut scratch) = (Written::new(), Scratch::new());
    written.try_reserve_exact(objects.len())?;
    for some in objects.chunks(64) {
        check_for_interrupts();
        scratch.run(|memory| {
            some.iter().try_for_each(|&object| {
                let number = written.len() as i64 + 1;
                if is_empty_row(object) {
                    written.push((None, None));
                    return Ok(());
                }
                let row = reader.object(memory, number, object).map_err(|error| reader.diagnose(error, objects))?;
                written.push((Some(guard.key_json(keys_memory, &row)?), None));
                sorted.add(number, &row)
            })
        })?;
    }
    sorted.apply(order, |done| written[done.number as usize - 1].1 = done.report)?;
    Ok(written)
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
    let staging = Table::open(staging.0)?;
    let (rows, tally) = in_working_order(&table, &guard, |order| {
        let mut sorted = Sorted::new(&table, &guard, mode, Action::Write)?;
        let mut reader = Reader::new(&table, &guard, mode, Action::Write, None);
        let (rows, mut tally) =
            (reader.staging(&staging, &mut |number, row| sorted.add(number, row))?, OutcomeCounts::default());
        sorted.apply(order, |done| done.report.into_iter().for_each(|report| tally.add(report.outcome)))?;
        Ok((rows, tally))
    })?;
    Ok(totals(call, &tally, rows - tally.total()))
}

/// The outcome of an empty row, and of one that another BEFORE trigger kept from the guard.
const SKIPPED: &str = "skipped";

/// A row for each outcome that occurred.
pub fn totals<'a>(call: Call<'a>, tally: &OutcomeCounts, skipped: i64) -> Rows<'a> {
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
