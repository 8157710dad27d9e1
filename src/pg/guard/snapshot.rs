//! `promote_snapshot`. It is applied in a subtransaction, so a refusal sees its exact effect and undoes it. A dry run
//! is only rehearsed, and so at first is a snapshot whose size makes a refusal likely.

use std::collections::HashSet;

use pgrx::pg_extern;

use super::batch::{Order, Sorted, in_working_order};
use super::column::Column;
use super::ingest::totals;
use super::input::{Parsed, Reader};
use super::intent::{Action, Mode};
use super::layout::Guard;
use super::upsert::{Done, STORED};
use super::writer::repair_reason;
use super::{claim, horizon, lookup, source_lock, watermark};
use crate::model::error::{Kind, Result};
use crate::model::guard::outcome::{Outcome, OutcomeCounts};
use crate::model::guard::snapshot::{self, Coverage, Effect};
use crate::model::time::Timestamp;
use crate::model::verdict::watermark::LossTest;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::error::{self, SqlResult};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Container;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::{as_extension_owner, as_table_owner};
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;
use crate::pg::sys::types::Input;

struct Snapshot<'a> {
    table: &'a Table,
    guard: &'a Guard,
    mode: Mode,
    as_of: Timestamp,
    source: Option<Value<'a>>,
    /// The source as it is recorded; empty if the guard has no source column.
    source_name: String,
    max_change: f64,
    may_grow: bool,
}

/// Reads a snapshot's rows, hands each on with its number, and returns how many there are. It may be run more than once.
type Feed<'f> = &'f dyn Fn(&mut Reader<'_>, &mut dyn FnMut(i64, &Parsed<'_>) -> Result<()>) -> Result<i64>;

/// Gives each of a snapshot's rows, as a JSON object, to the function that it is passed.
pub type Objects<'f> = &'f dyn Fn(&mut dyn FnMut(Container<'_>) -> Result<()>) -> Result<()>;

/// A MERGE may lock rows before their source. If it deadlocks with a snapshot, the snapshot begins again.
const MOST_TRIES: usize = 3;
const DEADLOCK: &str = "Retry the transaction. If two write to one source at a time, promote before any other write.";

/// What a gap lost of a class that the snapshot leaves out stays lost, so the watermark's period begins anew.
const MARK_UNSURE: &str =
    "UPDATE freshness.snapshot_horizon SET unsure_before = as_of WHERE guard_id = $1 AND source = $2";

/// The snapshot's row count and effect, and why it is refused, if it is.
struct Trial {
    rows: i64,
    coverage: Coverage,
    effect: Effect,
    refusal: Option<String>,
}

#[pg_extern(sql = false)]
#[expect(clippy::too_many_arguments, reason = "the SQL signature")]
fn promote_snapshot<'a>(
    call: Call<'a>,
    target: NotNull<Oid>,
    staging: NotNull<Oid>,
    as_of: Timestamp,
    source: Option<Text>,
    max_change: Option<f64>,
    dry_run: Option<bool>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    let (table, staging) = (Table::open(target.0)?, Table::open(staging.0)?);
    let guard = lookup::required(&table)?;
    let snapshot = Snapshot::new(call.memory(), &table, &guard, as_of, source.as_deref(), max_change, at)?;
    let feed: Feed<'_> = &|reader, add| reader.staging(&staging, add);
    let trial = if dry_run == Some(true) { snapshot.rehearse(feed) } else { snapshot.promote(feed) }?;
    let Some(cause) = trial.refusal else { return Ok(totals(call, &trial.effect.outcomes, 0)) };
    let warning = Kind::GuardViolation.error(format!("snapshot of \"{}\" refused: {cause}", table.name()));
    error::warn(&warning.hint("Nothing was changed. Check the export. If it is right, raise max_change, or use freshness.repair after a version reset."));
    let mut output = Rows::new(call);
    output.push(&[&"refused", &trial.rows]);
    Ok(output)
}

/// As `promote_snapshot`, for rows that Rust holds, and with no limit on how many are new. It gives the outcomes, or
/// why the snapshot was refused.
#[expect(clippy::too_many_arguments, reason = "those of the SQL function")]
pub fn promote_objects(
    memory: Memory<'_>,
    table: &Table,
    guard: &Guard,
    as_of: Timestamp,
    source: Option<&str>,
    max_change: f64,
    at: Timestamp,
    rows: Objects<'_>,
) -> Result<Result<OutcomeCounts, String>> {
    let snapshot = Snapshot::new(memory, table, guard, as_of, source, Some(max_change), Some(at))?;
    let trial = Snapshot { may_grow: true, ..snapshot }.promote(&|reader, add| {
        let (mut number, mut scratch) = (0, Scratch::new());
        rows(&mut |object| {
            number += 1;
            scratch.run(|memory| add(number, &reader.object(memory, number, object)?))
        })?;
        Ok(number)
    })?;
    Ok(trial.refusal.map_or(Ok(trial.effect.outcomes), Err))
}

/// The `source` argument as a value of the source column, and as it is recorded.
pub fn read_source<'a>(memory: Memory<'a>, guard: &Guard, source: Option<&str>) -> Result<(Option<Value<'a>>, String)> {
    match (&guard.source, source) {
        (Some(column), Some(_)) => {
            let value =
                Input::new(column.kind).read(memory, source).unwrap_or_else(|error| error.at("source").rethrow());
            Ok((Some(value), column.source_text(value)?.into_owned()))
        }
        (Some(column), None) => Err(Kind::NullValue
            .error("source must not be null")
            .hint(format!("Pass the \"{}\" that this is about.", column.name))),
        (None, Some(source)) => {
            let error = Kind::InvalidParameter
                .error(format!("source \"{source}\" was given, but the guard has no source_column"));
            Err(error.hint("Leave source out to speak of the whole table, or guard it with a source_column."))
        }
        (None, None) => Ok((None, String::new())),
    }
}

impl<'a> Snapshot<'a> {
    fn new(
        memory: Memory<'a>,
        table: &'a Table,
        guard: &'a Guard,
        as_of: Timestamp,
        source: Option<&str>,
        max_change: Option<f64>,
        at: Option<Timestamp>,
    ) -> Result<Self> {
        let (mode, max_change) = (Mode::new(Some(true), at)?, max_change.unwrap_or(0.05));
        snapshot::check(as_of, max_change, mode.at, wall_time())?;
        claim::require_whole(table, guard)?;
        let (source, source_name) = read_source(memory, guard, source)?;
        let (watermark, lock) =
            (watermark::check(guard, &source_name, as_of)?, source_lock::name(guard.id(), &source_name));
        let mode = Mode { snapshot: Some(as_of), source: lock, watermark, ..mode };
        Ok(Self { table, guard, mode, as_of, source, source_name, max_change, may_grow: false })
    }

    fn rehearse(&self, feed: Feed<'_>) -> Result<Trial> {
        let (sorted, trial) = self.gather(feed, false)?;
        self.apply(sorted, trial, Order::Rehearsed)
    }

    fn promote(&self, feed: Feed<'_>) -> Result<Trial> {
        // Where nothing can be written, this fails with the usual error before any work is done.
        Heap::open("snapshot_entry")?;
        let run = |order| {
            let (mut sorted, mut trial) = self.gather(feed, true)?;
            if trial.effect.is_size_doubtful(trial.rows, self.max_change) {
                trial = self.apply(sorted, trial, Order::Rehearsed)?;
                if trial.refusal.is_some() {
                    return Ok(trial);
                }
                (sorted, trial) = self.gather(feed, true)?;
            }
            self.apply(sorted, trial, order)
        };
        let keep = |trial: &Result<Trial>| trial.as_ref().is_ok_and(|trial| trial.refusal.is_none());
        let mut tries = 1;
        let trial = loop {
            match transaction::attempt(|| in_working_order(self.table, self.guard, run), keep) {
                Err(error) if error.is("40P01") && tries < MOST_TRIES => tries += 1,
                Err(error) if error.is("40P01") => error.hint(DEADLOCK).rethrow(),
                result => break result.unwrap_or_else(|error| error.rethrow())?,
            }
        };
        self.record(&trial);
        Ok(trial)
    }

    /// Reads the snapshot's rows, and then the stored ones that it may lack.
    fn gather(&self, feed: Feed<'_>, lock: bool) -> Result<(Sorted<'a>, Trial)> {
        let mut sorted = Sorted::new(self.table, self.guard, self.mode, Action::Write)?;
        let (guard, mut coverage) = (self.guard, Coverage::new(self.guard.classes.len()));
        let mut reader = Reader::new(self.table, guard, self.mode, Action::Write, self.source);
        let rows = feed(&mut reader, &mut |number, row| {
            if guard.patches.is_some() && guard.is_live(row)? {
                let is_left_out = |column: &Column| row.keeps.contains(&column.index);
                coverage.add(guard.classes.iter().map(|(_, columns)| columns.iter().all(is_left_out)));
            }
            sorted.add(number, row)
        })?;
        if lock {
            source_lock::exclude_writers(self.table, self.guard.id(), &self.source_name);
        }
        let mut effect = Effect { may_grow: self.may_grow, ..Effect::default() };
        transaction::with_latest_snapshot(|| self.add_stored_rows(&mut sorted, &mut effect, rows))?;
        Ok((sorted, Trial { rows, coverage, effect, refusal: None }))
    }

    fn apply(
        &self,
        sorted: Sorted<'_>,
        Trial { rows, coverage, mut effect, .. }: Trial,
        order: Order,
    ) -> Result<Trial> {
        let repair = repair_reason(self.table.oid())?.is_some();
        if let Some(last) = self.guard.horizon(&self.source_name)?.filter(|&last| self.as_of < last && !repair) {
            let refusal =
                format!("its as_of, {}, is older than the last one, {}", self.as_of.to_rfc3339(), last.to_rfc3339());
            return Ok(Trial { rows, coverage, effect: Effect { held: rows, ..effect }, refusal: Some(refusal) });
        }
        let mut backwards = HashSet::new();
        sorted.apply(order, |done| count(&mut effect, &done, &mut backwards))?;
        Ok(Trial { rows, coverage, effect, refusal: effect.refusal(self.max_change) })
    }

    /// Adds the source's live rows that are older than the snapshot, and counts them all.
    fn add_stored_rows(&self, sorted: &mut Sorted<'_>, effect: &mut Effect, snapshot_rows: i64) -> Result<()> {
        let guard = self.guard;
        let is_value = |column: &&Column| guard.values.iter().any(|value| value.index == column.index);
        let loose_source = guard.source.iter().filter(is_value);
        let columns: Vec<&Column> =
            guard.key.iter().chain(guard.written().filter(|column| !is_value(column))).chain(loose_source).collect();
        let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
        let of_source = guard
            .source
            .as_ref()
            .map_or("true".to_owned(), |column| format!("{} OPERATOR(pg_catalog.=) $1", column.sql_name()));
        let is_live = guard.tombstone.as_ref().map_or("true".to_owned(), |column| column.live_condition("t"));
        let select = |what: &str| format!("SELECT {what} FROM {} t WHERE {of_source}", self.table.sql_name());
        let query = |sql| self.source.into_iter().fold(Query::stable(sql), Query::bind);
        let (rows_sql, count_sql) =
            (format!("{} AND {is_live}", select(&names.join(", "))), select("pg_catalog.count(*)"));

        query(&rows_sql).stream(1_000, |rows| {
            effect.live_before += rows.len() as i64;
            rows.iter().try_for_each(|&row| {
                let stored = Parsed::selected(self.table, &columns, row.into(), 0);
                if guard.dates(&stored)?.stored() < self.as_of { sorted.add(STORED, &stored) } else { Ok(()) }
            })
        })?;
        // A snapshot speaks for its whole source, so a role under policies must have all of it, and show a row of it.
        if self.table.has_row_security() {
            let count = || query(&count_sql).first(|row| row.get::<i64>(0)).map(Option::unwrap_or_default);
            let seen = count()?;
            if as_table_owner(self.table, count)? != seen || seen + snapshot_rows == 0 {
                let error = Kind::InsufficientPrivilege
                    .error(format!("row-level security hides this source's rows in \"{}\"", self.table.name()));
                return Err(
                    error.hint("Promote the snapshot as a role that can see and write every row of its source.")
                );
            }
        }
        Ok(())
    }

    fn record(&self, trial: &Trial) {
        let sql = "SELECT freshness_internal.note_snapshot($1, $2, $3, $4, $5, $6, $7)";
        let query = Query::volatile(sql)
            .bind(self.guard.id())
            .bind(self.source_name.as_str())
            .bind(self.mode.at)
            .bind(self.as_of);
        let query = query.bind(trial.effect.held).bind(trial.effect.live_before).bind(trial.refusal.as_deref());
        if trial.refusal.is_none() {
            horizon::announce();
        }
        as_extension_owner(|| query.run());
        if let Some(test) = self.mode.watermark.filter(|_| trial.refusal.is_none()) {
            self.end_check(trial, test);
        }
    }

    /// A snapshot closes the gaps before it. Its rows that were right count as one audit, which may end a `loss` alarm.
    fn end_check(&self, trial: &Trial, test: LossTest) {
        let (id, source) = (self.guard.id(), self.source_name.as_str());
        let sql = "INSERT INTO freshness.audit_entry (guard_id, at, copy, weight, finding, in_budget, source, field_class, stratum)
                   SELECT $1, $3, hashtextextended($3 || $2, 0), greatest($4, 1), 'correct', false,
                          freshness_internal.source_key($2), class, 'snapshot' FROM unnest($5) class";
        let classes = self.guard.classes.iter().enumerate().filter(|&(class, _)| trial.coverage.brings(class));
        let classes: Vec<&str> = classes.map(|(_, (name, _))| name.as_str()).collect();
        as_extension_owner(|| {
            if test.closes_gap && !trial.coverage.is_whole() {
                Query::volatile(MARK_UNSURE).bind(id).bind(source).run();
            }
            Query::volatile("SELECT freshness_internal.close_gaps($1, $2)").bind(id).bind(source).run();
            Query::volatile(sql).bind(id).bind(source).bind(self.mode.at).bind(trial.effect.held).bind(classes).run()
        });
    }
}

/// Adds one row's outcome to the effect. `backwards` has the unfinished keys whose every row so far was stale.
fn count(effect: &mut Effect, done: &Done, backwards: &mut HashSet<i64>) {
    let all_stale = done.meets_stored && (done.is_first() || backwards.remove(&done.first));
    let Some(report) = &done.report else { return };
    effect.count(report.outcome);
    effect.tombstoned += i64::from(report.outcome == Outcome::Deleted && report.was_live);
    effect.held += i64::from(done.is_first() && done.live && done.number != STORED);
    effect.older += i64::from(done.is_first() && done.meets_stored);
    if all_stale && report.outcome == Outcome::Stale {
        effect.backwards += i64::from(done.is_last);
        backwards.extend((!done.is_last).then_some(done.first));
    }
}
