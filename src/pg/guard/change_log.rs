//! The rows of `change_log`: each change of a field class, of the rows that the current user could read.

use pgrx::pg_extern;

use super::cell;
use super::log_access::ReadableLog;
use super::log_reader::{LoggedWrite, Search};
use crate::model::error::Result;
use crate::model::guard::entry::{Change, Key};
use crate::model::guard::outcome::Outcome;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::call::Call;
use crate::pg::sys::datum::{Date, IntoDatum, Oid, Regclass, Value, WallClock};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::virtual_table::{Handler, Request, VirtualTable};

// The places of the foreign table's columns.
const TARGET: usize = 0;
const KEY: usize = 2;
const OLD_VALUE: usize = 5;
const NEW_VALUE: usize = 6;
const VERSION: usize = 7;
const OBSERVED_AT: usize = 8;

const MOST_KEYS: usize = 1_000;
const ENTRIES_A_PAGE: f64 = 130.0;

#[pg_extern(sql = false)]
fn change_log_handler(call: Call<'_>) -> Handler {
    Handler::of::<ChangeLog>(call.memory())
}

struct ChangeLog {
    /// Those that may have more to give. The last is being read.
    tables: Vec<TableLog>,
    newest_first: bool,
    columns: u32,
}

struct TableLog {
    target: Oid,
    log: ReadableLog,
    /// The write at hand, less the changes that have been given.
    write: Option<LoggedWrite>,
}

impl TableLog {
    /// When its next change was observed, if it has one.
    fn peek(&mut self) -> Result<Option<Timestamp>> {
        while self.write.as_ref().is_none_or(|write| write.entry.changes.is_empty()) {
            self.write = self.log.next()?;
            let Some(write) = &mut self.write else { return Ok(None) };
            write.entry.changes.retain(|change| change.outcome != Outcome::Inserted);
            write.entry.changes.reverse();
        }
        Ok(self.write.as_ref().map(|write| write.entry.observed_at))
    }
}

impl VirtualTable for ChangeLog {
    const SEARCHED: &[usize] = &[TARGET, KEY, OBSERVED_AT];
    const KEY: usize = KEY;
    const TIME: usize = OBSERVED_AT;

    fn size() -> Result<f64> {
        Ok(ENTRIES_A_PAGE * f64::from(Table::own("log_block")?.pages() + Table::own("recent_write")?.pages() / 2))
    }

    fn open(request: &Request<'_>) -> Result<Self> {
        let (mut search, mut target) = (Search { newest_first: request.descending, ..Search::ALL }, None);
        let mut keys = vec![None];
        for &(column, operator, value) in &request.conditions {
            match (column, operator) {
                _ if value.is_null() => target = Some(Oid::INVALID),
                (TARGET, "=") => target = value.get().ok().or(target),
                (KEY, "=") => keys = vec![Some(cell::key_from_json(value.get()?))],
                (KEY, "= ANY") => keys = distinct_keys(value.get()?).unwrap_or(keys),
                (OBSERVED_AT, _) => {
                    let (earliest, latest) = instants(value);
                    search.from = if operator.starts_with('<') { search.from } else { search.from.max(earliest) };
                    search.until = if operator.starts_with('>') { search.until } else { search.until.min(latest) };
                }
                _ => {}
            }
        }
        let sql =
            "SELECT guard_id, target FROM freshness.guard_claim WHERE target = coalesce($1, target) ORDER BY 2 DESC";
        let guards = as_extension_owner(|| Query::stable(sql).bind(target).map(|row| Ok((row.get(0)?, row.get(1)?))))?;
        let mut tables = Vec::new();
        for (guard, target) in guards {
            for key in &keys {
                let log = ReadableLog::open(guard, Search { key: key.clone(), ..search.clone() })?;
                tables.extend(log.map(|log| TableLog { target, log, write: None }));
            }
        }
        Ok(Self { tables, newest_first: request.descending, columns: request.columns })
    }

    fn next<'m>(&mut self, memory: Memory<'m>) -> Result<Option<Vec<Value<'m>>>> {
        let mut newest = None;
        for place in (0..self.tables.len()).rev() {
            match self.tables[place].peek()? {
                None => {
                    self.tables.remove(place);
                    newest = newest.map(|(time, later): (_, usize)| (time, later - 1));
                }
                Some(time) => newest = newest.max(Some((time, place))),
            }
            if newest.is_some() && !self.newest_first {
                break;
            }
        }
        let Some(table) = newest.map(|(_, place)| &mut self.tables[place]) else { return Ok(None) };
        let Some(write) = &mut table.write else { return Ok(None) };
        write.entry.changes.pop().map(|change| row(memory, self.columns, table.target, write, &change)).transpose()
    }
}

/// The keys of a list, unless there are so many that the whole log is quicker to read.
fn distinct_keys(list: Vec<Option<Json<'_>>>) -> Option<Vec<Option<Key>>> {
    let mut keys = (list.len() <= MOST_KEYS).then(Vec::new)?;
    for key in list.into_iter().flatten().map(cell::key_from_json).map(Some) {
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    Some(keys)
}

/// The instants that a value may stand for. A date or a `timestamp` is in the connection's time zone.
fn instants(value: Value<'_>) -> (Timestamp, Timestamp) {
    let shown = value.get().map(|WallClock(time)| time).or_else(|_| value.get().map(Date::midnight));
    match (value.get(), shown) {
        (Ok(time), _) => (time, time),
        (_, Ok(time)) => (time - Span::DAY, time + Span::DAY),
        _ => (Timestamp::NEG_INFINITY, Timestamp::INFINITY),
    }
}

fn row<'m>(
    memory: Memory<'m>,
    columns: u32,
    target: Oid,
    write: &LoggedWrite,
    change: &Change,
) -> Result<Vec<Value<'m>>> {
    let (entry, wants) = (&write.entry, |column: usize| columns & (1 << column) != 0);
    let text = |text: Option<&str>| text.map_or(Value::null(String::type_oid()), |text| Value::text(memory, text));
    let json = |json: Option<Json<'m>>| json.map_or(Value::null(Json::type_oid()), |json| json.into_value(memory));
    let value = |column, cells| if wants(column) { write.value_json(memory, change, cells) } else { Ok(None) };
    Ok(vec![
        Regclass(target).into(),
        text(Some(entry.source.as_str()).filter(|source| !source.is_empty())),
        json(wants(KEY).then(|| write.key_json(memory)).transpose()?),
        text(write.class_name(change)),
        text(Some(change.outcome.name())),
        json(value(OLD_VALUE, &change.old)?),
        json(value(NEW_VALUE, &change.new)?),
        text(wants(VERSION).then(|| cell::to_text(&entry.version)).transpose()?.as_deref()),
        entry.observed_at.into(),
        entry.source_as_of.into(),
        change.previous_as_of.into(),
        entry.look.into(),
    ])
}
