//! `set_watermark`, and what counts of a feed's watermark as a statement sees it.

use pgrx::pg_extern;

use super::layout::Guard;
use super::snapshot::read_source;
use super::{claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::names::check_length;
use crate::model::time::Timestamp;
use crate::model::verdict::watermark::{Assertion, Credit, LossTest, Vouched, Watermark};
use crate::pg::sys::backend::{wall_time, write_time};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::datum::{Oid, ToValue, Value};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::{Fields, Heap};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;

const START: &str =
    "INSERT INTO freshness.watermark VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING";

#[pg_extern(sql = false)]
fn set_watermark(
    call: Call,
    target: NotNull<Oid>,
    as_of: Timestamp,
    source: Option<Text>,
    stream: Option<Text>,
    since: Option<Timestamp>,
    at: Option<Timestamp>,
) -> SqlResult<()> {
    let claim =
        Assertion { as_of, since, high_water: i64::MIN, transaction: 0, at: write_time(at)? }.check(wall_time())?;
    let table = Table::open(target.0)?;
    let guard = lookup::required(&table)?;
    claim::require_whole(&table, &guard)?;
    require_writer(&table)?;
    let (_, source) = read_source(call.memory(), &guard, source.as_deref())?;
    check_length("source", &source)?;
    stream.map(|stream| check_length("stream", &stream)).transpose()?;
    while !as_extension_owner(|| store(call.memory(), guard.id(), &source, stream.map(String::from), claim))? {}
    Ok(())
}

/// To vouch for rows is to confirm them. Policies cannot be asked of every row, so under them it takes the queue duty.
fn require_writer(table: &Table) -> Result<()> {
    let sql = "SELECT WHERE pg_catalog.has_table_privilege($1, 'update')
               AND (NOT $2 OR pg_catalog.has_function_privilege('freshness.note_sequence(pg_catalog.text, bigint, pg_catalog.timestamptz)', 'execute'))";
    if Query::stable(sql).bind(table.oid()).bind(table.has_row_security()).run() == 1 {
        return Ok(());
    }
    Err(Kind::InsufficientPrivilege
        .error(format!("permission denied to set a watermark on table \"{}\"", table.name()))
        .hint("It takes the UPDATE privilege, and under row-level security the queue duty too."))
}

/// False if the feed had no watermark, and another transaction has just given it one.
fn store(memory: Memory<'_>, guard: i64, source: &str, stream: Option<String>, claim: Assertion) -> Result<bool> {
    let table = Heap::open("watermark")?;
    let locked = table.lock_hot(memory, "watermark_pkey", &[guard.into(), Value::text(memory, source)])?;
    let (mut known, known_stream) = locked.as_ref().map(|locked| read(locked.row)).transpose()?.unzip();
    let known_stream = known_stream.flatten();
    // A call that leaves the stream out must not slip past its gaps.
    let stream = stream.or_else(|| known_stream.clone());
    let (high_water, gaps) = stream.as_deref().map_or(Ok((i64::MIN, Vec::new())), |stream| progress(memory, stream))?;
    if let Some(known) = known.as_mut().filter(|_| known_stream != stream) {
        require_no_gap(known_stream.as_deref())?;
        // Nothing says which of the new stream's numbers had come by then, so any gap in it holds all back.
        known.marks = vec![(high_water, known.claimed.until)];
    }
    let claim = Assertion { high_water, transaction: transaction::id(), ..claim };

    let Watermark { claimed, marks, marked_in, advanced_at, longest_pause } = Watermark::after(known, claim, &gaps);
    let (numbers, times): (Vec<_>, Vec<_>) = marks.into_iter().unzip();
    let fields: &Fields<'_> = &[
        ("stream", &stream),
        ("since", &claimed.since),
        ("as_of", &claimed.until),
        ("advanced_at", &advanced_at),
        ("longest_pause", &longest_pause),
        ("mark_numbers", &numbers),
        ("mark_times", &times),
        ("marked_in", &marked_in),
    ];
    let Some(locked) = locked else {
        let query = Query::volatile(START).bind(guard).bind(source);
        return Ok(fields.iter().fold(query, |query, (_, value)| query.bind(value.to_value(memory))).run() == 1);
    };
    locked.update(fields);
    Ok(true)
}

/// A stream's highest number, and the first missing number of each of its gaps.
///
/// A misspelt name would never have a gap, so an unknown one is refused, unless there is no stream to mistake it for.
fn progress(memory: Memory<'_>, stream: &str) -> Result<(i64, Vec<i64>)> {
    let (streams, gaps) = (Table::own("stream")?, Table::own("stream_gap")?);
    match streams.read_hot(memory, "stream_pkey", &[Value::text(memory, stream)])? {
        // The gaps are read second, so that none below that number is missed.
        Some(row) => Ok((
            row.get("high_water")?,
            gaps.cursor("stream_gap_pkey", 1)?.map(&[&stream], |gap| gap.get("first_missing"))?,
        )),
        None if Query::volatile("SELECT FROM freshness.stream LIMIT 1").run() == 0 => Ok((i64::MIN, Vec::new())),
        None => Err(Kind::InvalidParameter
            .error(format!("no number has been noted on stream \"{stream}\""))
            .hint("Check the name, and call note_sequence before set_watermark.")),
    }
}

/// Nor may a move to another stream leave a gap behind.
fn require_no_gap(stream: Option<&str>) -> Result<()> {
    if Query::volatile("SELECT FROM freshness.stream_gap WHERE stream = $1 LIMIT 1").bind(stream).run() == 0 {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("cannot move the watermark from stream \"{}\", which has a gap", stream.unwrap_or_default()))
        .hint("Replay what is missing, load a snapshot, or call forget_stream."))
}

/// For when `number` has just opened a gap. A claim that this transaction has already made may well have been of that
/// very message, so it counts as made after it.
pub fn hold_back_own_claims(stream: &str, number: i64) {
    let sql = "UPDATE freshness.watermark SET mark_numbers[cardinality(mark_numbers)] = $2
               WHERE stream = $1 AND marked_in = $3 AND mark_numbers[cardinality(mark_numbers)] < $2";
    as_extension_owner(|| Query::volatile(sql).bind(stream).bind(number).bind(transaction::id()).run());
}

/// A row of `watermark`, and its stream.
fn read(row: Row<'_>) -> Result<(Watermark, Option<String>)> {
    let (numbers, times): (Vec<i64>, Vec<Timestamp>) = (row.get("mark_numbers")?, row.get("mark_times")?);
    let watermark = Watermark {
        claimed: Vouched { since: row.get("since")?, until: row.get("as_of")? },
        marks: numbers.into_iter().zip(times).collect(),
        marked_in: row.get("marked_in")?,
        advanced_at: row.get("advanced_at")?,
        longest_pause: row.get("longest_pause")?,
    };
    Ok((watermark, row.get("stream")?))
}

/// The rows of one of the extension's tables that have this key, under the statement's snapshot.
fn rows<T>(table: &str, index: &str, key: &[&dyn ToValue], read: impl FnMut(Row<'_>) -> Result<T>) -> Result<Vec<T>> {
    Table::own(table)?.stable_cursor(index, key.len())?.map(key, read)
}

/// The first missing number and the opening time of each gap.
type Gaps = Vec<(i64, Timestamp)>;

/// A feed's watermark, and the gaps that no snapshot has closed.
fn find(guard: i64, source: &str) -> Result<Option<(Watermark, Gaps)>> {
    let Some((mut watermark, stream)) = rows("watermark", "watermark_pkey", &[&guard, &source], read)?.pop() else {
        return Ok(None);
    };
    let gap = |row: Row<'_>| Ok((row.get("first_missing")?, row.get::<Timestamp>("opened_at")?));
    let mut gaps = stream.map_or(Ok(Vec::new()), |stream| rows("stream_gap", "stream_gap_pkey", &[&stream], gap))?;
    let horizon = |row: Row<'_>| Ok((row.get::<Timestamp>("as_of")?, row.get::<Option<Timestamp>>("unsure_before")?));
    if let Some((as_of, unsure)) = rows("snapshot_horizon", "snapshot_horizon_pkey", &[&guard, &source], horizon)?.pop()
    {
        gaps.retain(|&(_, opened_at)| as_of < opened_at);
        watermark.claimed.since = unsure.into_iter().fold(watermark.claimed.since, Ord::max);
    }
    Ok(Some((watermark, gaps)))
}

/// Whether any of a guard's feeds has one.
pub fn any(guard: &Guard) -> Result<bool> {
    Ok(Table::own("watermark")?.stable_cursor("watermark_pkey", 1)?.first(&[&guard.id()], |_| Ok(()))?.is_some())
}

/// The period that a feed's watermark vouches for.
pub fn vouched(guard: &Guard, source: &str) -> Result<Option<Vouched>> {
    Ok(credit(guard, source)?.and_then(Credit::vouched))
}

/// What counts of a feed's watermark. It is read under the statement's snapshot, so it is never ahead of the rows.
pub fn credit(guard: &Guard, source: &str) -> Result<Option<Credit>> {
    let Some((watermark, gaps)) = find(guard.id(), source)? else { return Ok(None) };
    // As `source_key` cuts it.
    let subject: String = source.chars().take(500).collect();
    for alarm in ["silence", "loss"] {
        let key: [&dyn ToValue; 3] = [&alarm, &subject, &Timestamp::INFINITY];
        if rows("alarm_episode", "alarm_episode_subject", &key, |row| row.get("guard_id"))?.contains(&Some(guard.id()))
        {
            return Ok(Some(Credit::Suspended(alarm)));
        }
    }
    Ok(Some(watermark.credit(gaps.first().map(|gap| gap.0))))
}

/// What a snapshot of this time can hold against the feed's watermark.
pub fn check(guard: &Guard, source: &str, as_of: Timestamp) -> Result<Option<LossTest>> {
    let check = |(watermark, gaps): (Watermark, Gaps)| LossTest {
        claimed: watermark.claimed,
        closes_gap: gaps.iter().any(|&(_, opened_at)| opened_at <= as_of),
    };
    Ok(find(guard.id(), source)?.map(check))
}
