//! Decides a batch's rows as the triggers would, and writes nothing. A snapshot's dry run goes this way.

use std::collections::HashMap;
use std::rc::Rc;

use super::column::{Column, Columns};
use super::draft::Draft;
use super::input::Parsed;
use super::intent::{Action, Intent};
use super::layout::Guard;
use super::meeting::Meeting;
use super::rowless::Rowless;
use super::upsert::Entry;
use super::writer::Writer;
use super::{on_insert, patch};
use crate::model::error::{Kind, Result};
use crate::model::guard::outcome::Outcome;
use crate::pg::sys::array::array_of;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;
use crate::pg::sys::trigger::Site;

/// The rows of a chunk's keys, as its rounds so far have left them.
pub struct Rehearsal<'a> {
    memory: Memory<'a>,
    table: &'a Table,
    /// By the number of each key's first row.
    rows: HashMap<i64, Cells<'a>>,
}

impl<'a> Rehearsal<'a> {
    pub fn new(memory: Memory<'a>, table: &'a Table) -> Self {
        Self { memory, table, rows: HashMap::new() }
    }

    /// Leaves a report on each of the batch's items.
    pub fn run(&mut self, intent: Rc<Intent>, entries: &[&mut Entry<'_>]) -> Result<()> {
        let (writer, site) = (Writer::rehearsing(self.table, intent)?, Site::new(self.table, self.memory));
        let Some(batch) = writer.batch() else { return Ok(()) };
        let mut assigned = vec![false; self.table.shape().len()];
        writer.guard.written().for_each(|column| assigned[column.index] = true);
        let mut scratch = Scratch::new();
        let fetched = transaction::with_latest_snapshot(|| self.fetch(&writer.guard, entries))?;
        for (place, (offered, stored)) in fetched.into_iter().enumerate() {
            let first = entries[place].done.first;
            batch.current.set(Some(place));
            batch.items[place].seen.set(true);
            let after = scratch.run(|_| match self.rows.get(&first).copied().or(stored) {
                Some(stored) => self.meet(&writer, &site, offered, stored, &assigned),
                None if writer.action() == Action::Lack => Ok(None),
                None => self.insert(&writer, &site, offered),
            })?;
            if let Some(after) = after {
                self.check_nulls(&writer.guard, &after)?;
                self.rows.insert(first, self.cells(&after, writer.guard.stored_columns()));
            }
        }
        batch.current.set(None);
        Ok(())
    }

    /// Each entry's row, and the stored row of its key.
    fn fetch(&self, guard: &Guard, entries: &[&mut Entry<'_>]) -> Result<Vec<(Cells<'a>, Option<Cells<'a>>)>> {
        let columns: Vec<&Column> = guard.stored_columns().collect();
        let list =
            |alias: &str| columns.iter().map(|column| format!("{alias}.{}", column.sql_name())).collect::<Vec<_>>();
        let equal = |column: &Column| format!("t.{0} OPERATOR(pg_catalog.=) r.{0}", column.sql_name());
        let (offered, stored) = (list("r").join(", "), list("t").join(", "));
        let same_key = guard.key.iter().map(equal).collect::<Vec<_>>().join(" AND ");
        // The LIMIT leaves the planner only a nested loop, which keeps the order.
        let sql = format!(
            "SELECT {offered}, {stored} FROM pg_catalog.unnest($1) r
             LEFT JOIN LATERAL (SELECT {stored} FROM {} t WHERE {same_key} LIMIT 1) t ON true",
            self.table.sql_name()
        );
        let rows = array_of(self.memory, self.table.row_type(), entries.iter().map(|entry| entry.row));
        Query::stable(&sql).bind(rows).map(|row| {
            let [offered, stored] =
                [0, columns.len()].map(|first| Parsed::selected(self.table, &columns, row.into(), first));
            let keep = |row: &Parsed<'_>| self.cells(row, columns.iter().copied());
            Ok((keep(&offered), (!stored.get(&guard.key[0]).is_null()).then(|| keep(&stored))))
        })
    }

    /// A copy of these columns of a row, with NULL in the others.
    fn cells<'r, 'c>(&self, row: &impl Columns<'r>, columns: impl Iterator<Item = &'c Column>) -> Cells<'a> {
        Cells::copied(self.table.shape(), self.memory, columns.map(|column| (column.index, row.get(column))))
    }

    /// The row after a write that meets it, if that changes it.
    fn meet(
        &self,
        writer: &Writer,
        site: &Site<'a>,
        offered: Cells<'a>,
        stored: Cells<'a>,
        assigned: &[bool],
    ) -> Result<Option<Draft<'a>>> {
        if writer.action() == Action::Lack {
            return Meeting::new(writer, site, stored, stored, assigned)?.lack().map(|_| None);
        }
        let mut draft = Draft::new(offered);
        let offer = on_insert::offer(writer, &mut draft)?;
        if !offer.arrival.future {
            on_insert::require_absent_columns(writer, &draft, || Ok(Some(stored)))?;
        }
        let mut meeting =
            Meeting::new(writer, site, stored, self.cells(&draft, writer.guard.stored_columns()), assigned)?;
        Ok(meeting.versioned(Some(offer))?.then_some(meeting.draft))
    }

    /// The row that a write of a key with none makes, if it makes one.
    fn insert(&self, writer: &Writer, site: &Site<'a>, offered: Cells<'a>) -> Result<Option<Draft<'a>>> {
        let (guard, mut draft) = (&*writer.guard, Draft::new(offered));
        let arrival = on_insert::offer(writer, &mut draft)?.arrival;
        if arrival.future {
            return writer.report(Outcome::Future, false, || Ok(None)).map(|()| None);
        }
        on_insert::require_absent_columns(writer, &draft, || Ok(None))?;
        let stored =
            Rowless::find(guard, &draft, |_| false)?.map(|rowless| rowless.against(guard, &draft)).transpose()?;
        let outcome = writer.decide(arrival.write, &draft, stored, || false)?.outcome;
        writer.report(outcome, false, || Ok(None))?;
        patch::first(writer, site, &mut draft, arrival, None)?;
        Ok(outcome.is_applied().then_some(draft))
    }

    /// The one kind of constraint that a rehearsal checks, since it is the one that files most often break.
    fn check_nulls(&self, guard: &Guard, row: &Draft<'_>) -> Result<()> {
        match guard.values.iter().find(|column| column.not_null && row.get(column).is_null()) {
            Some(column) if guard.is_live(row)? => Err(Kind::NotNullViolation
                .error(format!("null value in column \"{}\" violates not-null constraint", column.name))
                .hint("Give the row a value there, or let the column be null.")),
            _ => Ok(()),
        }
    }
}
