//! The statements that write a batch's rows. From here on, a batch and plain SQL take the same path.

use std::cell::Cell;
use std::collections::HashMap;
use std::rc::Rc;

use super::column::Column;
use super::constraints::require_triggers;
use super::intent::{self, Action, Batch, BatchRow, Earlier, Intent, Mode, Report};
use super::layout::Guard;
use super::rehearsal::Rehearsal;
use super::rowless::Rowless;
use crate::model::error::Result;
use crate::model::guard::outcome::Outcome;
use crate::pg::sys::array::array_of;
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::{error, invalidation, transaction};

/// The row number under which a snapshot adds a stored row. It sorts ahead of the snapshot's own rows of that key.
pub const STORED: i64 = 0;

/// What became of one row.
pub struct Done {
    /// [`STORED`] for a row that a snapshot lacks.
    pub number: i64,
    pub live: bool,
    /// The number of the first row of its key, and whether it is the last.
    pub first: i64,
    pub is_last: bool,
    /// Whether a stored row was added for its key.
    pub meets_stored: bool,
    /// `None` if another trigger skipped the row.
    pub report: Option<Report>,
}

impl Done {
    pub fn is_first(&self) -> bool {
        self.first == self.number
    }
}

/// A row that is ready to be written.
pub struct Entry<'a> {
    pub key: Vec<Value<'a>>,
    pub row: Value<'a>,
    pub keeps: Vec<usize>,
    pub absent: Vec<usize>,
    pub done: Done,
}

pub struct Upsert<'t> {
    table: &'t Table,
    guard: &'t Guard,
    mode: Mode,
    action: Action,
    sql: String,
    /// For each key that has more rows to come, by its first row's number.
    earlier: HashMap<i64, Earlier>,
}

impl<'t> Upsert<'t> {
    /// Fails if the guard is off: the statement would then store its rows as they are, half-filled ones too.
    pub fn new(table: &'t Table, guard: &'t Guard, mode: Mode, action: Action) -> Result<Self> {
        let now = Some(invalidation::count());
        if guard.enabled_at.get() != now || transaction::is_replica() {
            require_triggers(table)?;
            guard.enabled_at.set(now.filter(|_| !transaction::is_replica()));
        }
        let sql = ["INSERT INTO ", &table.sql_name(), guard.upsert.get_or_init(|| statement(table, guard))].concat();
        Ok(Self { table, guard, mode, action, sql, earlier: HashMap::new() })
    }

    /// Writes rows of distinct keys, in order, by one statement.
    pub fn write(
        &mut self,
        memory: Memory<'_>,
        entries: &mut [&mut Entry<'_>],
        rehearsal: Option<&mut Rehearsal<'_>>,
    ) -> Result<()> {
        let item = |entry: &mut &mut Entry<'_>| BatchRow {
            action: if entry.done.number == STORED { Action::Lack } else { self.action },
            keeps: std::mem::take(&mut entry.keeps),
            absent: std::mem::take(&mut entry.absent),
            earlier: if entry.done.is_first() { None } else { self.earlier.remove(&entry.done.first) },
            seen: Cell::new(false),
            undated: Cell::new(false),
            report: Cell::new(None),
        };
        let items = entries.iter_mut().map(item).collect();
        let mode = Mode { is_rehearsal: rehearsal.is_some(), ..self.mode };
        let intent = Rc::new(Intent::Batch(Batch::new(mode, items, Some(Rowless::watch()?))));
        let result = error::catch(|| match rehearsal {
            Some(rehearsal) => rehearsal.run(intent.clone(), entries).unwrap_or_else(|error| error::raise(error)),
            None => {
                // The NULL at the end takes `at_row` past the last row, so that a later error is blamed on none.
                let row_type = self.table.row_type();
                let rows =
                    array_of(memory, row_type, entries.iter().map(|entry| entry.row).chain([Value::null(row_type)]));
                intent::declare(self.guard.id(), intent.clone(), || Query::volatile(&self.sql).bind(rows).run());
            }
        });
        let Intent::Batch(batch) = &*intent else { return Ok(()) };
        if let Some(watch) = batch.watch.take().filter(|_| result.is_ok()) {
            watch.close();
        }
        match (result, batch.current.get().map(|place| entries[place].done.number)) {
            (Err(error), Some(number)) if number != STORED && !error.is("57") => {
                error.at(&format!("row {number}")).rethrow()
            }
            (Err(error), _) => error.rethrow(),
            (Ok(_), _) => {}
        }
        // Another trigger may have skipped the row. Or the guard's was turned off on its partition just now.
        if batch.items.iter().any(|item| !item.seen.get()) {
            require_triggers(self.table)?;
        }
        for (Entry { done, .. }, item) in entries.iter_mut().map(|entry| &mut **entry).zip(&batch.items) {
            done.report = item.report.take();
            let stands = |report: &Report| report.outcome.is_applied() || report.outcome == Outcome::Duplicate;
            let own = done.report.as_ref().is_some_and(stands).then(|| Earlier { undated: item.undated.get() });
            self.earlier.extend(own.or(item.earlier).filter(|_| !done.is_last).map(|earlier| (done.first, earlier)));
        }
        Ok(())
    }

    /// In a table with no tombstone column, what a snapshot lacks is really deleted.
    pub fn delete(&self, entry: &mut Entry<'_>) {
        let sql = format!("DELETE FROM {} WHERE {}", self.table.sql_name(), self.guard.key_condition());
        let query = entry.key.iter().fold(Query::volatile(&sql), |query, &value| query.bind(value));
        let intent = Rc::new(Intent::Batch(Batch::new(self.mode, Vec::new(), None)));
        let deleted = intent::declare(self.guard.id(), intent, || query.run()) > 0;
        entry.done.report =
            deleted.then_some(Report { outcome: Outcome::Deleted, was_live: true, stored_version: None });
    }
}

/// The statement, from after the table's name.
fn statement(table: &Table, guard: &Guard) -> String {
    let list = |columns: &mut dyn Iterator<Item = &Column>, show: &dyn Fn(&Column) -> String| {
        columns.map(show).collect::<Vec<_>>().join(", ")
    };
    let all = || guard.key.iter().chain(guard.written());
    let aliases: Vec<String> = table.shape().columns().map(|index| format!("c{index}")).collect();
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
