//! Reads a guarded table's rows, and what its change log has gained, into an [`Intake`].

use std::collections::HashMap;

use super::harm::LearntHarms;
use super::intake::{Intake, Standing};
use super::progress::Progress;
use crate::model::error::Result;
use crate::model::guard::entry::{self, Entry};
use crate::model::guard::outcome::Outcome;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::learner::key_hash;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::guard::log_reader::{LogReader, LoggedWrite, Search};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::{as_extension_owner, as_maintenance};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const BATCH: usize = 1_000;
/// A write may commit after others that are dated later, so this much of the log is read again.
const OVERLAP: Span = Span::HOUR;

/// How far one source's entries have been read.
pub struct Bookmark {
    /// Of the slot for its activity. Those for its field classes follow.
    pub slot: i64,
    /// By the last run; `None` if that did not know the source.
    pub read_until: Option<Timestamp>,
    /// Its newest row's time, up to the end of the window.
    pub newest: Timestamp,
}

/// The table's sources, by name.
pub type Bookmarks = HashMap<String, Bookmark>;

/// A row of a query that selects only some of a table's columns.
pub struct Selection<'a, 'c> {
    columns: &'c [&'c Column],
    cells: Cells<'a>,
}

impl<'a, 'c> Selection<'a, 'c> {
    pub fn new(columns: &'c [&'c Column], row: Row<'a>) -> Self {
        Self { columns, cells: row.into() }
    }
}

impl<'a> Columns<'a> for Selection<'a, '_> {
    fn get(&self, column: &Column) -> Value<'a> {
        self.cells
            .value(self.columns.iter().position(|selected| selected.index == column.index).expect("it was selected"))
    }
}

/// Everything that is new, sorted.
pub fn read(table: &Table, guard: &Guard, harms: &[LearntHarms<'_>], window: Window) -> Result<(Intake, Bookmarks)> {
    let mut intake = Intake::new();
    let mut sources = as_maintenance(table, || read_rows(table, guard, harms, window, &mut intake))?;
    as_extension_owner(|| {
        let sql = "SELECT source, min(read_until) FROM freshness.learnt_bucket WHERE guard_id = $1 GROUP BY 1";
        Query::volatile(sql).bind(guard.id()).map(|row| {
            let read_until = row.get(1)?;
            sources.get_mut(row.get::<&str>(0)?).into_iter().for_each(|source| source.read_until = read_until);
            Ok(())
        })?;
        read_log(table, guard, harms, window, &sources, &mut intake)
    })?;
    intake.sort()?;
    Ok((intake, sources))
}

/// The columns that say how a row stands: its key, source, dates and presence, and the values that have a harm.
pub fn standing_columns<'g, 'h: 'g>(
    guard: &'g Guard,
    harms: impl IntoIterator<Item = &'g LearntHarms<'h>>,
) -> Vec<&'g Column> {
    let optional = [&guard.source, &guard.source_as_of, &guard.tombstone].into_iter().flatten();
    let optional = optional.chain(guard.patches.iter().map(|patches| &patches.column));
    let values = harms.into_iter().flat_map(LearntHarms::columns);
    guard.key.iter().chain([&guard.observed_at]).chain(optional).chain(values).collect()
}

/// If the guard is younger than the window, earlier entries were replayed, and show which items were watched.
pub fn first_to_read(guard: &Guard, window: Window) -> Timestamp {
    if guard.settings.log_began() > window.start { Timestamp::NEG_INFINITY } else { window.start }
}

/// The table's rows, tombstones included.
fn read_rows(
    table: &Table,
    guard: &Guard,
    harms: &[LearntHarms<'_>],
    window: Window,
    intake: &mut Intake,
) -> Result<Bookmarks> {
    let columns = standing_columns(guard, harms);
    let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
    let sql = format!("SELECT {} FROM {}", names.join(", "), table.sql_name());
    let (mut sources, mut progress) = (Bookmarks::new(), Progress::new(table.name(), "rows read"));
    Query::stable(&sql).stream(BATCH, |rows| {
        for row in rows {
            let row = Selection::new(&columns, *row);
            let (name, slot) = (guard.source_of(&row)?, (sources.len() * (guard.classes.len() + 1)) as i64);
            let new = Bookmark { slot, read_until: None, newest: Timestamp::NEG_INFINITY };
            let source = sources.entry(name.into_owned()).or_insert(new);
            source.newest = source.newest.max(guard.dates(&row)?.observed_at.unwrap_or(window.start).min(window.end));
            let (key, is_live) = (guard.key_json(row.cells.memory(), &row)?.text(), guard.is_live(&row)?);
            for (class, harms) in harms.iter().enumerate() {
                let (as_of, values) = (guard.class_dates(&row, class)?.as_of(), harms.values(&row)?);
                let item = Standing { key: key.clone(), as_of, is_live, past: None, values };
                intake.add_item(source.slot + 1 + class as i64, key_hash(&key), item);
            }
        }
        progress.advance(rows.len());
        Ok(())
    })?;
    Ok(sources)
}

/// The entries since each source's bookmark. Those of classes that the guard no longer has are left out.
fn read_log(
    table: &Table,
    guard: &Guard,
    harms: &[LearntHarms<'_>],
    window: Window,
    sources: &Bookmarks,
    intake: &mut Intake,
) -> Result<()> {
    let first = first_to_read(guard, window);
    let after = |source: &Bookmark| source.read_until.map_or(first, |until| (until - OVERLAP).max(first));
    // A source that has long been still must not make every run go back to its last entry.
    let newest = sources.values().map(|source| source.newest).max().unwrap_or(window.end);
    let is_active = |source: &&Bookmark| Some(source.newest) > source.read_until || newest - source.newest < OVERLAP;
    let since = sources.values().filter(is_active).map(after).min().unwrap_or(window.end);
    let mut progress = Progress::new(table.name(), "log entries read");
    let mut log = LogReader::new(guard.id(), Search { from: since, until: window.end, ..Search::ALL });
    let mut add = |memory: Memory<'_>, write: LoggedWrite| -> Result<()> {
        let observed_at = write.entry.observed_at;
        let source = sources.get(&write.entry.source).filter(|source| observed_at > since.max(after(source)));
        let Some(source) = source else { return Ok(()) };
        let (key_hash, was_read) = (key_hash(&write.key_json(memory)?.text()), Some(observed_at) <= source.read_until);
        for change in &write.entry.changes {
            let (name, event) = (write.class_name(change), event(&write.entry, change));
            for (class, _) in (0..).zip(&guard.classes).filter(|(_, class)| name.is_none_or(|name| name == class.0)) {
                let moves = harms[class as usize].moves(&write, change);
                intake.add_event(source.slot + 1 + i64::from(class), key_hash, (event, moves), was_read);
                if !was_read && event.at().is_finite() {
                    intake.add_activity(source.slot, class, event);
                }
            }
        }
        progress.advance(write.entry.changes.len());
        Ok(())
    };
    let mut scratch = Scratch::new();
    while let Some(write) = log.next()? {
        scratch.run(|memory| add(memory, write))?;
    }
    Ok(())
}

/// One change of the log.
pub fn event(entry: &Entry, change: &entry::Change) -> Event {
    let at = entry.source_as_of.map_or(entry.observed_at, |theirs| theirs.min(entry.observed_at));
    let seen = Change { at, last_seen: change.previous_as_of.filter(|_| entry.look), values: change.fingerprints() };
    match change.outcome {
        Outcome::Inserted | Outcome::Revived => Event::Appeared(at),
        Outcome::Deleted => Event::Deleted(seen),
        // The first look at a row that had never been observed.
        _ if entry.look && change.previous_as_of.is_none() => Event::Appeared(at),
        _ => Event::Changed(seen),
    }
}

/// Since when the log is complete: since it began, or since its first entry if older ones were pruned. A history that
/// ended before its guard was made has only the entries to go by.
pub fn log_start(guard: &Guard, window: Window) -> Result<Timestamp> {
    let first = LogReader::new(guard.id(), Search::ALL).next()?.map(|write| write.entry.observed_at);
    let began = guard.settings.log_began();
    Ok(first.map_or(began, |first| if began > window.end { first } else { first.max(began) }))
}

/// When the source was under a silence alarm. Those remember what is usual for longer than any window does.
pub fn outages(guard: &Guard, source: &str) -> Result<Vec<Window>> {
    let sql = "SELECT since, cleared_at FROM freshness.alarm_episode
               WHERE (alarm, source, guard_id) = ('silence', freshness_internal.source_key($2), $1) ORDER BY since";
    Query::stable(sql).bind(guard.id()).bind(source).map(|row| Ok(Window { start: row.get(0)?, end: row.get(1)? }))
}
