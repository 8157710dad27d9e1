//! A row on its way into the table, with the guard's corrections.

use super::layout::{Column, Columns, Guard};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::trigger::{Reply, Trigger};

#[derive(Clone)]
pub struct Draft<'a> {
    row: Cells<'a>,
    edits: Vec<(usize, Value<'a>)>,
}

impl<'a> Columns<'a> for Draft<'a> {
    #[inline]
    fn get(&self, column: &Column) -> Value<'a> {
        self.edits.iter().find(|edit| edit.0 == column.index).map_or_else(|| self.row.get(column), |edit| edit.1)
    }
}

impl<'a> Draft<'a> {
    #[inline]
    pub fn new(row: Cells<'a>) -> Self {
        Self { row, edits: Vec::new() }
    }

    /// Sets a column, if the table has it. Most writes need no correction, and then no tuple is rebuilt.
    #[inline]
    pub fn set(&mut self, column: Option<&Column>, value: impl Into<Value<'a>>) {
        let value = value.into();
        if let Some(column) = column.filter(|column| !column.kind.same(self.get(column), value)) {
            self.edits.retain(|edit| edit.0 != column.index);
            self.edits.push((column.index, value));
        }
    }

    #[inline]
    pub fn set_dates(&mut self, guard: &Guard, dates: Dates) {
        self.set(Some(&guard.observed_at), dates.observed_at);
        self.set(guard.source_as_of.as_ref(), dates.source_as_of);
    }

    /// Takes these columns from another row.
    pub fn copy<'c>(&mut self, from: &Cells<'a>, columns: impl IntoIterator<Item = &'c Column>) {
        for column in columns {
            self.set(Some(column), from.get(column));
        }
    }

    /// Makes it a tombstone of this date.
    pub fn bury(&mut self, guard: &Guard, date: crate::model::time::Timestamp) -> Result<()> {
        self.set(guard.tombstone.as_ref(), true);
        self.set_dates(guard, guard.dates(self)?.dated(date, guard.source_as_of.is_some()));
        Ok(())
    }

    /// A tombstone has no use for these two times. Where the table demands them, they are its own date.
    pub fn complete_tombstone(&mut self, guard: &Guard) {
        for column in guard.required_times() {
            if self.get(column).is_null() {
                self.set(Some(column), self.get(&guard.observed_at));
            }
        }
    }

    #[inline]
    pub fn proceed<'t>(&self, trigger: &Trigger<'t>) -> Reply<'t> {
        trigger.proceed(&self.edits)
    }
}
