//! Applies many rows: sorted by key, so that two batches cannot deadlock, and a chunk at a time, in bounded memory.

use std::cell::Cell;
use std::rc::Rc;

use super::beside::Rowless;
use super::input::Parsed;
use super::intent::{self, Action, Batch, Intent, Item, Mode, Report};
use super::layout::{Column, Columns, Guard};
use crate::model::error::Result;
use crate::pg::sys::array::array_of;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::datum::{IntoDatum, Oid, ToValue, Value};
use crate::pg::sys::error;
use crate::pg::sys::memory::{self, Memory, Scratch};
use crate::pg::sys::sort::Sorter;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const CHUNK_ROWS: usize = 1_000;
const CHUNK_BYTES: usize = 8 << 20;

/// The row number under which a snapshot adds a stored row. It sorts ahead of the snapshot's own rows of that key.
pub const STORED: i64 = 0;

pub struct Sorted<'t> {
    table: &'t Table,
    guard: &'t Guard,
    mode: Mode,
    action: Action,
    /// Each row is its key, its number, its `keeps`, whether it is live, and the whole of it as one value.
    sorter: Sorter,
}

/// What became of one row.
pub struct Done {
    /// [`STORED`] for a row that a snapshot lacks.
    pub number: i64,
    pub live: bool,
    /// Whether it is the first row of its key, and whether a stored row was added for that key.
    pub first: bool,
    pub meets_stored: bool,
    /// `None` if another trigger skipped the row, or if it only stamped a tombstone.
    pub report: Option<Report>,
}

struct Entry<'a> {
    key: Vec<Value<'a>>,
    row: Value<'a>,
    keeps: Vec<usize>,
    done: Done,
}

impl<'t> Sorted<'t> {
    pub fn new(table: &'t Table, guard: &'t Guard, mode: Mode, action: Action) -> Self {
        let rest = [i64::type_oid(), <&[u8]>::type_oid(), bool::type_oid(), table.row_type()];
        let types: Vec<Oid> = guard.key.iter().map(|column| column.kind.oid()).chain(rest).collect();
        Self { table, guard, mode, action, sorter: Sorter::new(&types, guard.key.len() + 1) }
    }

    pub fn add(&mut self, number: i64, row: &Parsed<'_>) -> Result<()> {
        let keeps: Vec<u8> = row.keeps.iter().flat_map(|&column| (column as u16).to_le_bytes()).collect();
        let keeps = Some(keeps.as_slice()).filter(|keeps| !keeps.is_empty());
        memory::with_current(|memory| {
            let rest = [
                number.into(),
                keeps.to_value(memory),
                self.guard.is_live(row)?.into(),
                self.table.shape().form(memory, row.values.iter().copied()),
            ];
            self.sorter.push(&self.guard.key.iter().map(|column| row.get(column)).chain(rest).collect::<Vec<_>>());
            Ok(())
        })
    }

    /// Writes every row, and tells `done` of each in key order.
    pub fn apply(mut self, mut done: impl FnMut(Done)) -> Result<()> {
        let rest = self.guard.upsert.get_or_init(|| self.upsert());
        let (sql, mut scratch) = (["INSERT INTO ", &self.table.sql_name(), rest].concat(), Scratch::new());
        self.sorter.sort();
        while scratch.run(|memory| -> Result<bool> {
            let mut chunk = self.next_chunk(memory)?;
            self.write(memory, &sql, &mut chunk)?;
            let more = !chunk.is_empty();
            chunk.into_iter().for_each(|entry| done(entry.done));
            Ok(more)
        })? {}
        Ok(())
    }

    /// The next rows. A stored row stays only if no other row has its key, so a chunk never ends on a guess.
    fn next_chunk<'a>(&mut self, memory: Memory<'a>) -> Result<Vec<Entry<'a>>> {
        let (guard, mut chunk, mut bytes) = (self.guard, Vec::<Entry<'a>>::new(), 0);
        while let Some(cells) = self.sorter.peek(memory) {
            check_for_interrupts();
            let (keys, last) = (guard.key.len(), chunk.last());
            let same_key = last.is_some_and(|last| {
                guard
                    .key
                    .iter()
                    .zip(&last.key)
                    .enumerate()
                    .all(|(n, (column, &value))| column.kind.same(value, cells.value(n)))
            });
            let replaces = same_key && last.is_some_and(|last| last.done.number == STORED);
            if !replaces && (chunk.len() >= CHUNK_ROWS || bytes >= CHUNK_BYTES) {
                break;
            }
            let meets_stored = replaces || same_key && last.is_some_and(|last| last.done.meets_stored);
            let done = Done {
                number: cells.value(keys).get()?,
                live: cells.value(keys + 2).get()?,
                first: replaces || !same_key,
                meets_stored,
                report: None,
            };
            let keeps = cells.value(keys + 1).get::<Option<&[u8]>>()?.unwrap_or_default();
            let keeps = keeps.chunks_exact(2).map(|pair| u16::from_le_bytes([pair[0], pair[1]]).into()).collect();
            let (row, size) = cells.copy(memory, keys + 3);
            let entry = Entry { key: (0..keys).map(|n| cells.copy(memory, n).0).collect(), row, keeps, done };
            if replaces {
                chunk.pop();
            }
            chunk.push(entry);
            bytes += size;
            self.sorter.advance();
        }
        Ok(chunk)
    }

    /// One statement cannot write a row twice, so the first row of every key goes in one round, the second in the next.
    fn write(&self, memory: Memory<'_>, sql: &str, chunk: &mut [Entry<'_>]) -> Result<()> {
        let (mut rounds, mut round) = (Vec::<Vec<&mut Entry<'_>>>::new(), 0);
        for entry in chunk {
            round = if entry.done.first { 0 } else { round + 1 };
            if entry.done.number == STORED && self.guard.tombstone.is_none() {
                self.delete(entry);
            } else if let Some(round) = rounds.get_mut(round) {
                round.push(entry);
            } else {
                rounds.push(vec![entry]);
            }
        }
        for mut round in rounds {
            let action = |entry: &Entry<'_>| if entry.done.number == STORED { Action::Lack } else { self.action };
            let item = |entry: &mut &mut Entry<'_>| Item {
                action: action(entry),
                keeps: std::mem::take(&mut entry.keeps),
                report: Cell::new(None),
            };
            let intent = Rc::new(Intent::Batch(Batch::new(
                self.mode,
                round.iter_mut().map(item).collect(),
                Some(Rowless::watch()?),
            )));
            // The NULL at the end takes `at_row` past the last row, so that a later error is blamed on none.
            let rows = array_of(
                memory,
                self.table.row_type(),
                round.iter().map(|entry| entry.row).chain([Value::null(self.table.row_type())]),
            );
            let result = error::catch(|| {
                intent::declare(self.guard.id(), intent.clone(), || Query::volatile(sql).bind(rows).run())
            });
            let Intent::Batch(batch) = &*intent else { continue };
            if let Some(watch) = batch.watch.take().filter(|_| result.is_ok()) {
                watch.close();
            }
            match (result, batch.current.get().map(|place| round[place].done.number)) {
                (Err(error), Some(number)) if number != STORED && !error.is("57") => {
                    error.at(&format!("row {number}")).rethrow()
                }
                (Err(error), _) => error.rethrow(),
                (Ok(_), _) => {
                    round.iter_mut().zip(&batch.items).for_each(|(entry, item)| entry.done.report = item.report.take())
                }
            }
        }
        Ok(())
    }

    /// In a table with no tombstone column, what a snapshot lacks is really deleted.
    fn delete(&self, entry: &mut Entry<'_>) {
        let sql = format!("DELETE FROM {} WHERE {}", self.table.sql_name(), self.guard.key_condition());
        let query = entry.key.iter().fold(Query::volatile(&sql), |query, &value| query.bind(value));
        let intent = Rc::new(Intent::Batch(Batch::new(self.mode, Vec::new(), None)));
        let deleted = intent::declare(self.guard.id(), intent, || query.run()) > 0;
        let outcome = crate::model::guard::outcome::Outcome::Deleted;
        entry.done.report = deleted.then_some(Report { outcome, was_live: true, stored_version: None });
    }

    /// The statement that writes a chunk, from after the table's name.
    fn upsert(&self) -> String {
        let list = |columns: &mut dyn Iterator<Item = &Column>, show: &dyn Fn(&Column) -> String| {
            columns.map(show).collect::<Vec<_>>().join(", ")
        };
        let (guard, all) = (self.guard, || self.guard.key.iter().chain(self.guard.written()));
        let aliases: Vec<String> = self.table.shape().columns().map(|index| format!("c{index}")).collect();
        format!(
            " AS stored ({}) OVERRIDING SYSTEM VALUE SELECT {} FROM pg_catalog.unnest($1) WITH ORDINALITY AS r ({}, n) \
             WHERE freshness_internal.at_row(n) ON CONFLICT ({}) DO UPDATE SET {}",
            list(&mut all(), &Column::sql_name),
            list(&mut all(), &|column| format!("c{}", column.index)),
            aliases.join(", "),
            list(&mut guard.key.iter(), &Column::sql_name),
            list(&mut guard.written(), &|column| format!("{0} = excluded.{0}", column.sql_name())),
        )
    }
}
