//! Reads a guarded table and its change log into memory, by source.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::progress::Progress;
use crate::model::error::Result;
use crate::model::rate::history::{Entry, Feed, Item, Step, Window};
use crate::model::time::Timestamp;
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::role::{as_extension_owner, as_maintenance};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const BATCH: usize = 1_000;

/// One source's items, and their keys as JSON.
pub struct Source {
    pub name: String,
    pub keys: Vec<Rc<str>>,
    pub feed: Feed,
}

/// A table's rows, by source and by key.
#[derive(Default)]
struct Items {
    numbers: BTreeMap<String, usize>,
    by_source: Vec<(Vec<Rc<str>>, Vec<Item>)>,
    places: HashMap<Rc<str>, (usize, usize)>,
}

/// A row of a query that selects only some of a table's columns.
struct Selection<'a, 'c> {
    columns: &'c [&'c Column],
    cells: Cells<'a>,
}

impl<'a> Columns<'a> for Selection<'a, '_> {
    fn get(&self, column: &Column) -> Value<'a> {
        self.cells
            .value(self.columns.iter().position(|selected| selected.index == column.index).expect("it was selected"))
    }
}

/// Every source's history, in the order of their names.
pub fn read(table: &Table, guard: &Guard, window: Window) -> Result<Vec<Source>> {
    let mut items = as_maintenance(table, || read_rows(table, guard))?;
    let log_start = as_extension_owner(|| {
        read_log(table, guard, window, &mut items)?;
        log_start(guard, window)
    })?;
    let source = |(name, number): (String, usize)| {
        let (keys, items) = std::mem::take(&mut items.by_source[number]);
        let outages = as_extension_owner(|| outages(guard, &name))?;
        Ok(Source { name, keys, feed: Feed::new(items, window, log_start, &outages) })
    };
    std::mem::take(&mut items.numbers).into_iter().map(source).collect()
}

/// The table's rows, tombstones included, with no entries yet.
fn read_rows(table: &Table, guard: &Guard) -> Result<Items> {
    let optional = [&guard.source, &guard.source_as_of, &guard.tombstone].into_iter().flatten();
    let columns: Vec<&Column> = guard.key.iter().chain([&guard.observed_at]).chain(optional).collect();
    let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
    let sql = format!("SELECT {} FROM {}", names.join(", "), table.sql_name());
    let (mut items, mut progress) = (Items::default(), Progress::new(table.name(), "rows read"));
    Query::stable(&sql).stream(BATCH, |rows| {
        for row in rows {
            let row = Selection { columns: &columns, cells: Cells::from(*row) };
            let item = Item { as_of: guard.dates(&row)?.as_of(), live: guard.is_live(&row)?, entries: Vec::new() };
            items.add(&guard.source_of(&row)?, guard.key_json(row.cells.memory(), &row)?.text().into(), item);
        }
        progress.advance(rows.len());
        Ok(())
    })?;
    Ok(items)
}

impl Items {
    /// Files a row under its source and its key.
    fn add(&mut self, source: &str, key: Rc<str>, item: Item) {
        let number = self.numbers.get(source).copied().unwrap_or_else(|| {
            self.numbers.insert(source.to_owned(), self.by_source.len());
            self.by_source.push(Default::default());
            self.by_source.len() - 1
        });
        let (keys, items) = &mut self.by_source[number];
        self.places.insert(key.clone(), (number, items.len()));
        keys.push(key);
        items.push(item);
    }
}

/// Gives each item its entries. Those of purged rows, and of classes that the guard no longer has, are left out.
fn read_log(table: &Table, guard: &Guard, window: Window, items: &mut Items) -> Result<()> {
    let sql = "SELECT key::text, outcome, field_class, least(observed_at, source_as_of), previous_as_of, look
               FROM freshness.change_entry WHERE guard_id = $1 AND observed_at > $2";
    let mut progress = Progress::new(table.name(), "log entries read");
    // If the guard is younger than the window, earlier entries were replayed, and show which items were watched.
    let after = if guard.settings.log_began() > window.start { Timestamp::NEG_INFINITY } else { window.start };
    Query::stable(sql).bind(guard.id()).bind(after).stream(BATCH, |rows| {
        for &row in rows {
            if let (Some(&(source, item)), Some(entry)) = (items.places.get(row.get::<&str>(0)?), entry(guard, row)?) {
                items.by_source[source].1[item].entries.push(entry);
            }
        }
        progress.advance(rows.len());
        Ok(())
    })
}

/// One row of the log.
fn entry(guard: &Guard, row: Row<'_>) -> Result<Option<Entry>> {
    let (previous_as_of, look): (Option<Timestamp>, bool) = (row.get(4)?, row.get(5)?);
    let step = match row.get(1)? {
        "inserted" | "revived" => Step::Appeared,
        "deleted" => Step::Deleted,
        // The first look at a row that had never been observed.
        _ if look && previous_as_of.is_none() => Step::Appeared,
        _ => {
            let name: Option<&str> = row.get(2)?;
            let Some(class) = guard.classes.iter().position(|(class, _)| Some(class.as_str()) == name) else {
                return Ok(None);
            };
            Step::Changed(class as u32)
        }
    };
    Ok(Some(Entry { step, as_of: row.get(3)?, last_seen: previous_as_of.filter(|_| look) }))
}

/// Since when the log is complete: since it began, or since its first entry if older ones were pruned. A history that
/// ended before its guard was made has only the entries to go by.
fn log_start(guard: &Guard, window: Window) -> Result<Timestamp> {
    let sql = "SELECT min(observed_at) FROM freshness.change_entry WHERE guard_id = $1";
    let first = Query::stable(sql).bind(guard.id()).first(|row| row.get::<Option<Timestamp>>(0))?.flatten();
    let began = guard.settings.log_began();
    Ok(first.map_or(began, |first| if began > window.end { first } else { first.max(began) }))
}

/// When the source was under a silence alarm. Those remember what is usual for longer than any window does.
fn outages(guard: &Guard, source: &str) -> Result<Vec<Window>> {
    let sql = "SELECT since, cleared_at FROM freshness.alarm_episode
               WHERE (alarm, source, guard_id) = ('silence', freshness_internal.source_key($2), $1)";
    Query::stable(sql).bind(guard.id()).bind(source).map(|row| Ok(Window { start: row.get(0)?, end: row.get(1)? }))
}
