//! A row on its way into the table, with the guard's corrections.

use super::column::{Column, Columns};
use super::layout::Guard;
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::time::Timestamp;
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
        if let Some(column) = column.filter(|column| !column.kind.identical(self.get(column), value)) {
            self.edits.retain(|edit| edit.0 != column.index);
            self.edits.push((column.index, value));
        }
    }

    #[inline]
    pub fn set_time(&mut self, column: Option<&Column>, time: Option<Timestamp>) {
        if let Some(column) = column {
            self.set(Some(column), column.value_at(time));
        }
    }

    #[inline]
    pub fn set_dates(&mut self, guard: &Guard, dates: Dates) {
        self.set_time(Some(&guard.observed_at), dates.observed_at);
        self.set_time(guard.source_as_of.as_ref(), dates.source_as_of);
    }

    /// Makes it live, or a tombstone. A time of death that it already has stays.
    #[inline]
    pub fn set_presence(&mut self, guard: &Guard, died: Option<Timestamp>) -> Result<()> {
        if let Some(column) = &guard.tombstone
            && (died.is_none() || column.says_live(self.get(column))?)
        {
            self.set(Some(column), column.presence(died));
        }
        Ok(())
    }

    /// Takes these columns from another row.
    pub fn copy<'c>(&mut self, from: &impl Columns<'a>, columns: impl IntoIterator<Item = &'c Column>) {
        for column in columns {
            self.set(Some(column), from.get(column));
        }
    }

    /// Makes it a tombstone of this date.
    pub fn bury(&mut self, guard: &Guard, date: Timestamp) -> Result<()> {
        self.set_presence(guard, Some(date))?;
        self.set_dates(guard, guard.dates(self)?.dated(date, guard.source_as_of.is_some()));
        Ok(())
    }

    /// A tombstone has no use for these two times. Where the table demands them, they are its own date.
    pub fn complete_tombstone(&mut self, guard: &Guard) -> Result<()> {
        for column in guard.required_times() {
            if self.get(column).is_null() {
                self.set_time(Some(column), self.time(Some(&guard.observed_at))?);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn proceed<'t>(&self, trigger: &Trigger<'t>) -> Reply<'t> {
        trigger.proceed(&self.edits)
    }
}
