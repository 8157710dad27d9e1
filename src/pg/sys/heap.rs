//! Writing rows of the extension's own tables on hot paths, as PostgreSQL does for its catalogs.
//!
//! This skips the executor, and with it privileges, triggers, defaults and CHECK constraints. By callgrind, an
//! entry in the queue's agenda takes 17,000 instructions this way, and 37,000 by a kept plan.

use std::cell::OnceCell;
use std::ops::Deref;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, TM_Result};

use super::cells::Cells;
use super::datum::{ToValue, Value};
use super::error::raise;
use super::extension::damaged;
use super::memory::{self, Scratch};
use super::resource::Owner;
use super::rows::Row;
use super::table::Table;
use super::{backend, text};
use crate::model::error::Result;

const ROWS_AT_ONCE: usize = 64;

/// Columns by name. They are found quickest in the table's order.
pub type Fields<'a> = [(&'static str, &'a dyn ToValue)];

/// One of the extension's tables, open for writing.
pub struct Heap {
    table: Table,
    /// Its open indexes, from the first write that needs them.
    indexes: OnceCell<(*mut pg_sys::ResultRelInfo, *mut pg_sys::EState, Owner, Scratch)>,
}

impl Deref for Heap {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.table
    }
}

impl Heap {
    /// Raises the usual errors on a standby and in a read-only transaction.
    pub fn open(name: &str) -> Result<Self> {
        // SAFETY: it reads variables; the checks take a C string.
        unsafe {
            if backend::is_read_only() || pg_sys::IsInParallelMode() {
                let command = text::c_string(&format!("a write to freshness.{name}"));
                pg_sys::PreventCommandIfReadOnly(command);
                pg_sys::PreventCommandIfParallelMode(command);
            }
        }
        let table = Table::own_under(name, pg_sys::RowExclusiveLock)?;
        // SAFETY: the relation is open.
        if unsafe { (*table.raw()).rd_tableam != pg_sys::GetHeapamTableAmRoutine() } {
            return Err(damaged(&format!("heap table freshness.{name}")));
        }
        Ok(Self { table, indexes: OnceCell::new() })
    }

    /// Adds a row. A column that is not named is NULL. Returns its `tid`.
    pub fn insert(&self, fields: &Fields<'_>) -> u64 {
        let slot = self.slot_of(None, fields);
        // SAFETY: the slot holds a row of this table.
        let tid = unsafe {
            pg_sys::simple_table_tuple_insert(self.raw(), slot.0);
            (*slot.0).tts_tid
        };
        self.index(&slot, false);
        pgrx::itemptr::item_pointer_to_u64(tid)
    }

    /// Adds many rows, a page at a time as COPY does.
    pub(super) fn append<'v>(&self, rows: impl Iterator<Item = impl ExactSizeIterator<Item = (usize, Value<'v>)>>) {
        let mut rows = rows.map(|row| self.slot(None, row)).peekable();
        while rows.peek().is_some() {
            let mut slots: Vec<Slot> = rows.by_ref().take(ROWS_AT_ONCE).collect();
            let (first, count) = (slots.as_mut_ptr().cast(), slots.len() as i32);
            // SAFETY: a `Slot` is its pointer, and each holds a row of this table.
            unsafe {
                pg_sys::heap_multi_insert(self.raw(), first, count, pg_sys::GetCurrentCommandId(true), 0, null_mut())
            };
            slots.iter().for_each(|slot| self.index(slot, false));
        }
    }

    /// Changes these columns of a row that this transaction has locked, and returns the new version's `tid`.
    pub fn update(&self, old: Row<'_>, fields: &Fields<'_>) -> u64 {
        assert!(self.holds(old));
        let (slot, mut stale) = (self.slot_of(Some(old), fields), Default::default());
        // SAFETY: the slot holds a row of this table, in which `old` was found.
        let tid = unsafe {
            pg_sys::simple_table_tuple_update(self.raw(), &raw mut (*old.tuple).t_self, slot.0, null_mut(), &mut stale);
            (*slot.0).tts_tid
        };
        #[cfg(feature = "pg15")]
        let (stale, summaries_only) = (stale, false);
        #[cfg(not(feature = "pg15"))]
        let (stale, summaries_only) =
            (stale != pg_sys::TU_UpdateIndexes::TU_None, stale == pg_sys::TU_UpdateIndexes::TU_Summarizing);
        if stale {
            self.index(&slot, summaries_only);
        }
        pgrx::itemptr::item_pointer_to_u64(tid)
    }

    /// Deletes a row that this transaction has locked, or that no other could be changing.
    pub fn delete(&self, row: Row<'_>) {
        assert!(self.holds(row));
        // SAFETY: the row was found in this table.
        unsafe { pg_sys::simple_heap_delete(self.raw(), &raw mut (*row.tuple).t_self) }
    }

    /// Deletes a row that a cursor found, unless another transaction has got to it first. It never waits.
    pub fn try_delete(&self, row: Row<'_>) -> bool {
        assert!(self.holds(row));
        let mut failure = pg_sys::TM_FailureData::default();
        // SAFETY: the row was found in this table, under a snapshot that keeps it from being removed.
        unsafe {
            let (tid, command) = (&raw mut (*row.tuple).t_self, pg_sys::GetCurrentCommandId(true));
            pg_sys::heap_delete(self.raw(), tid, command, null_mut(), false, &mut failure, false) == TM_Result::TM_Ok
        }
    }

    /// Where the columns of these names are.
    pub(super) fn places<'n>(&self, names: impl Iterator<Item = &'n str>) -> Vec<usize> {
        names.enumerate().map(|(guess, name)| self.shape().own_column(name, guess)).collect()
    }

    fn slot_of<'f>(&self, old: Option<Row<'_>>, fields: &Fields<'f>) -> Slot {
        let (shape, mut next) = (self.shape(), 0);
        memory::with_current(|memory| {
            let place = |&(name, value): &(&str, &'f dyn ToValue)| {
                next = shape.own_column(name, next) + 1;
                (next - 1, value.to_value(memory))
            };
            self.slot(old, fields.iter().map(place))
        })
    }

    /// A row in the current memory context: these values, and the rest from `old`.
    #[inline]
    fn slot<'v>(&self, old: Option<Row<'_>>, values: impl ExactSizeIterator<Item = (usize, Value<'v>)>) -> Slot {
        let (shape, is_whole) = (self.shape(), values.len() == self.shape().len());
        // SAFETY: the arrays are our own, and each value is checked against its column. The slot frees the tuple.
        memory::with_current(|memory| unsafe {
            let old = old.filter(|_| !is_whole).map(|old| Row::from_raw(old.tuple, shape, memory));
            let cells = old.map_or_else(|| Cells::nulls(shape, memory), Cells::from);
            for (column, value) in values {
                (*cells.datums.add(column), *cells.nulls.add(column)) = shape.checked(column, value);
            }
            let is_unset = |&column: &usize| *cells.nulls.add(column) && shape.attribute(column).attnotnull;
            if let Some(column) = (!is_whole).then(|| shape.columns().find(is_unset)).flatten() {
                raise(damaged(&format!("a value for column \"{}\" of freshness.{}", shape.name(column), self.name())));
            }
            let tuple = pg_sys::heap_form_tuple(shape.desc, cells.datums, cells.nulls);
            let slot = pg_sys::MakeSingleTupleTableSlot(shape.desc, &raw const pg_sys::TTSOpsHeapTuple);
            Slot(pg_sys::ExecStoreHeapTuple(tuple, slot, true))
        })
    }

    /// Makes the index entries of a row that was just stored.
    #[cfg_attr(feature = "pg15", expect(unused_variables, reason = "from 16 on, an update may need only BRIN's"))]
    fn index(&self, slot: &Slot, summaries_only: bool) {
        if !self.class().relhasindex {
            return;
        }
        // SAFETY: the table is open and locked, and the slot has the row's place.
        unsafe {
            let &(target, state, ref owner, _) = self.indexes.get_or_init(|| {
                let home = Scratch::new();
                let opened =
                    home.memory().enter(|| (pg_sys::CatalogOpenIndexes(self.raw()), pg_sys::CreateExecutorState()));
                (opened.0, opened.1, Owner::current(), home)
            });
            owner.check();
            #[cfg(feature = "pg15")]
            pg_sys::ExecInsertIndexTuples(target, slot.0, state, false, false, null_mut(), null_mut());
            #[cfg(not(feature = "pg15"))]
            pg_sys::ExecInsertIndexTuples(target, slot.0, state, false, false, null_mut(), null_mut(), summaries_only);
            // An expression index that somebody added leaves its values here.
            pg_sys::MemoryContextReset((*(*state).es_per_tuple_exprcontext).ecxt_per_tuple_memory);
        }
    }

    /// Whether a row came from this table.
    fn holds(&self, row: Row<'_>) -> bool {
        // SAFETY: the row is live.
        unsafe { (*row.tuple).t_tableOid == self.oid() }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        if let Some(&(target, state, ..)) = self.indexes.get().filter(|indexes| indexes.2.must_close()) {
            // SAFETY: both are ours.
            unsafe {
                pg_sys::CatalogCloseIndexes(target);
                pg_sys::FreeExecutorState(state);
            }
        }
    }
}

/// A new row, in the form that the table and its indexes take.
#[repr(transparent)]
struct Slot(*mut pg_sys::TupleTableSlot);

impl Drop for Slot {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: it is ours. After an error, the abort releases it.
            unsafe { pg_sys::ExecDropSingleTupleTableSlot(self.0) }
        }
    }
}
