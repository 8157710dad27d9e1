//! Reads a guarded table's rows, and what its change log has gained, into an [`Intake`].

use std::collections::HashMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::harm::LearntHarms;
use super::intake::{Intake, Standing};
use super::progress::Progress;
use crate::model::error::Result;
use crate::model::guard::entry::{self, Cell, Entry};
use crate::model::guard::outcome::Outcome;
use crate::model::names::allocated;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::learner::{KeyHasher, key_hash};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::guard::log_reader::{LogReader, LoggedWrite, Search};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::{as_extension_owner, as_maintenance};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const BATCH: usize = 1_000;
/// A write may commit after others that are dated later, so this much of the log is read again.
const OVERLAP: Span = Span::HOUR;

/// When the earliest of the blocks that were written since a mark ends.
const WRITTEN_SINCE: &str = "
    SELECT least((SELECT min(last_at) FROM freshness.log_block WHERE guard_id = $1 AND id > $2),
                 (SELECT min(last_at) FROM freshness.recent_write WHERE guard_id = $1 AND id > $2 AND token IS NOT NULL))";
const ENTRIES_SINCE: &str = "
    SELECT ((SELECT coalesce(sum(cardinality(tokens)), 0) FROM freshness.log_block WHERE guard_id = $1 AND last_at > $2)
            + (SELECT count(token) FROM freshness.recent_write WHERE guard_id = $1 AND last_at > $2))::float8";

/// What one pass of the learner reads.
#[derive(Clone, Copy)]
pub struct History<'a> {
    pub table: &'a Table,
    pub guard: &'a Guard,
    /// For each class.
    pub harms: &'a [LearntHarms<'a>],
    pub window: Window,
    /// When the last whole pass began.
    pub last_pass: Option<LogMark>,
}

/// A moment in the writing of the log, however its entries are dated.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LogMark {
    /// By the server's clock, and as a block's id.
    pub at: Timestamp,
    pub id: i64,
}

/// One source's rows, and how far its entries have been read.
pub struct SourceRows {
    pub name: String,
    pub rows: f64,
    /// By the last run; `None` if that did not know the source.
    pub read_until: Option<Timestamp>,
    /// Its newest row's time, up to the end of the window.
    pub newest: Timestamp,
    /// A source that has long been still must not make every run go back to its last entry.
    is_active: bool,
}

/// The items of some sources whose keys have these hashes. The sources are in the order of their names.
pub struct Share<'s> {
    pub sources: &'s [SourceRows],
    pub hashes: RangeInclusive<i64>,
}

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

impl Share<'_> {
    fn find(&self, name: &str) -> Option<(usize, &SourceRows)> {
        let number = self.sources.binary_search_by(|source| source.name.as_str().cmp(name)).ok()?;
        Some((number, &self.sources[number]))
    }
}

impl History<'_> {
    /// The table's sources, in the order of their names.
    pub fn sources(&self) -> Result<Vec<SourceRows>> {
        let Self { guard, window, .. } = *self;
        let mut found = HashMap::<String, (f64, Timestamp, Option<Timestamp>)>::new();
        let columns = [&guard.source, &guard.source_as_of].into_iter().flatten().chain([&guard.observed_at]);
        self.scan(&Vec::from_iter(columns), |row| {
            let (name, observed_at) = (guard.source_of(row)?, guard.dates(row)?.observed_at.unwrap_or(window.start));
            if !found.contains_key(&*name) {
                found.try_reserve(1)?;
                found.insert(allocated(&name), (0.0, Timestamp::NEG_INFINITY, None));
            }
            if let Some((rows, newest, _)) = found.get_mut(&*name) {
                (*rows, *newest) = (*rows + 1.0, observed_at.min(window.end).max(*newest));
            }
            Ok(())
        })?;
        let sql = "SELECT source, min(read_until) FROM freshness.learnt_bucket WHERE guard_id = $1 GROUP BY 1";
        let note = |row: Row<'_>| {
            let read_until = row.get(1)?;
            found.get_mut(row.get::<&str>(0)?).into_iter().for_each(|source| source.2 = read_until);
            Ok(())
        };
        as_extension_owner(|| Query::volatile(sql).bind(guard.id()).map(note))?;

        let (latest, mut sources) = (found.values().map(|source| source.1).max().unwrap_or(window.end), Vec::new());
        sources.try_reserve_exact(found.len())?;
        sources.extend(found.into_iter().map(|(name, (rows, newest, read_until))| {
            let is_active = Some(newest) > read_until || latest - newest < OVERLAP;
            SourceRows { name, rows, read_until, newest, is_active }
        }));
        sources.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        Ok(sources)
    }

    /// About how many entries the log has gained.
    pub fn new_entries(&self, sources: &[SourceRows]) -> Result<f64> {
        let query = Query::stable(ENTRIES_SINCE).bind(self.guard.id()).bind(self.unread_since(sources));
        Ok(as_extension_owner(|| query.first(|row| row.get(0)))?.unwrap_or(0.0))
    }

    pub fn log_start(&self) -> Result<Timestamp> {
        as_extension_owner(|| log_start(self.guard, self.window))
    }

    /// The intake's slot for the activity of a share's source. Those for its field classes follow.
    pub fn slot(&self, source: usize) -> i64 {
        (source * (self.guard.classes.len() + 1)) as i64
    }

    /// All that is new of a share's items, sorted.
    pub fn read(&self, share: &Share<'_>) -> Result<Intake> {
        let mut intake = Intake::new();
        self.read_rows(share, &mut intake)?;
        as_extension_owner(|| self.read_log(share, &mut intake))?;
        intake.sort()?;
        Ok(intake)
    }

    /// Visits every row, tombstones included.
    fn scan(&self, columns: &[&Column], mut visit: impl FnMut(&Selection<'_, '_>) -> Result<()>) -> Result<()> {
        let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
        let sql = format!("SELECT {} FROM {}", names.join(", "), self.table.sql_name());
        let each = |rows: &[Row<'_>]| rows.iter().try_for_each(|&row| visit(&Selection::new(columns, row)));
        as_maintenance(self.table, || Query::stable(&sql).stream(BATCH, each))
    }

    fn read_rows(&self, share: &Share<'_>, intake: &mut Intake) -> Result<()> {
        let (guard, mut progress) = (self.guard, Progress::new(self.table.name(), "rows read"));
        self.scan(&standing_columns(guard, self.harms), |row| {
            let Some((source, _)) = share.find(&guard.source_of(row)?) else { return Ok(()) };
            let key_hash = guard.key_hash(row)?;
            if share.hashes.contains(&key_hash) {
                let (key, is_live) = (guard.key_json(row.cells.memory(), row)?.text(), guard.is_live(row)?);
                for (class, harms) in self.harms.iter().enumerate() {
                    let (as_of, values) = (guard.class_dates(row, class)?.as_of(), harms.values(row)?);
                    let item = Standing { key: key.clone(), as_of, is_live, past: None, values };
                    intake.add_item(self.slot(source) + 1 + class as i64, key_hash, item);
                }
                progress.advance(1);
            }
            Ok(())
        })
    }

    /// A source's entries up to this time were read by the last run, if they were there.
    fn read_up_to(&self, source: &SourceRows) -> Timestamp {
        let first = first_to_read(self.guard, self.window);
        source.read_until.map_or(first, |until| (until - OVERLAP).max(first))
    }

    fn unread_since(&self, sources: &[SourceRows]) -> Timestamp {
        let active = sources.iter().filter(|source| source.is_active);
        active.map(|source| self.read_up_to(source)).min().unwrap_or(self.window.end)
    }

    /// The entries since each source's bookmark, and any earlier ones that were logged since the last pass. Those of
    /// classes that the guard no longer has are left out.
    fn read_log(&self, share: &Share<'_>, intake: &mut Intake) -> Result<()> {
        let Self { guard, window, last_pass, .. } = *self;
        let (since, first) = (self.unread_since(share.sources), first_to_read(guard, window));
        let query = last_pass.map(|mark| Query::stable(WRITTEN_SINCE).bind(guard.id()).bind(mark.id));
        let late =
            query.map(|query| query.first(|row| row.get::<Option<Timestamp>>(0))).transpose()?.flatten().flatten();
        let from = late.map_or(since, |late| (late - OVERLAP).max(first).min(since));
        let mut log = LogReader::new(guard.id(), Search { from, until: window.end, ..Search::ALL });

        // A bucket's changes by the hour are all needed before its first item.
        let (needs_activity, mut progress) =
            (*share.hashes.start() == i64::MIN, Progress::new(self.table.name(), "log entries read"));
        let mut scratch = Scratch::new();
        while let Some(write) = log.next()? {
            let Entry { observed_at, logged_at, .. } = write.entry;
            let Some((number, source)) = share.find(&write.entry.source) else { continue };
            let is_new = observed_at > first && last_pass.is_some_and(|mark| logged_at > Some(mark.at));
            if !is_new && observed_at <= since.max(self.read_up_to(source)) {
                continue;
            }
            let key_hash = plain_key_hash(&write)
                .map_or_else(|| scratch.run(|memory| write.key_json(memory).map(|key| key_hash(&key.text()))), Ok)?;
            let (is_wanted, was_read) =
                (share.hashes.contains(&key_hash), !is_new && Some(observed_at) <= source.read_until);
            for change in write.entry.changes.iter().filter(|_| is_wanted || needs_activity) {
                let (name, event) = (write.class_name(change), event(&write.entry, change));
                for (class, _) in (0..).zip(&guard.classes).filter(|(_, class)| name.is_none_or(|name| name == class.0))
                {
                    if is_wanted {
                        let moves = self.harms[class as usize].moves(&write, change);
                        intake.add_event(self.slot(number) + 1 + i64::from(class), key_hash, (event, moves), was_read);
                    }
                    if needs_activity && !was_read && event.at().is_finite() {
                        intake.add_activity(self.slot(number), class, event);
                    }
                }
            }
            progress.advance(usize::from(is_wanted) * write.entry.changes.len());
        }
        Ok(())
    }
}

/// The hash of a logged key as `jsonb` prints it, if it has only integers and text that needs no escapes. To build and
/// print it would cost more than all the rest of reading the entry.
fn plain_key_hash(write: &LoggedWrite) -> Option<i64> {
    let plain = |text: &str| text.bytes().all(|byte| (b' '..=b'~').contains(&byte) && byte != b'"' && byte != b'\\');
    let mut members: Vec<(&String, &Cell)> = write.layout.key.iter().zip(&write.entry.key).collect();
    members.sort_unstable_by_key(|&(name, _)| (name.len(), name));
    let (mut hasher, mut opening) = (KeyHasher::new(), "{\"");
    for (name, cell) in members {
        hasher = hasher.write(std::mem::replace(&mut opening, ", \"").as_bytes()).write(name.as_bytes()).write(b"\": ");
        hasher = match cell {
            Cell::Integer(number) if plain(name) => hasher.write(itoa::Buffer::new().format(*number).as_bytes()),
            Cell::Text(text) if plain(name) && plain(text) => hasher.write(b"\"").write(text.as_bytes()).write(b"\""),
            _ => return None,
        };
    }
    Some(hasher.write(b"}").finish())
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
