//! Writing rows of the extension's own tables, as PostgreSQL does for its catalogs.
//!
//! This skips the executor, and with it privileges, triggers and CHECK constraints.

use std::cell::OnceCell;
use std::ops::Deref;

use pgrx::pg_sys::{self, TM_Result};

use super::datum::Value;
use super::rows::Row;
use super::table::Table;
use super::{backend, memory, text};
use crate::model::error::Result;

const ROWS_AT_ONCE: usize = 64;

/// One of the extension's tables, open for writing.
pub struct Heap {
    table: Table,
    /// Its open indexes, from the first write that needs them.
    indexes: OnceCell<(*mut pg_sys::ResultRelInfo, *mut pg_sys::EState)>,
    /// Where they are kept, since that write may come in a scratch context.
    context: pg_sys::MemoryContext,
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
            let table = Table::own_under(name, pg_sys::RowExclusiveLock)?;
            Ok(Self { table, indexes: OnceCell::new(), context: pg_sys::CurrentMemoryContext })
        }
    }

    /// Adds a row, given every column.
    pub fn insert(&self, values: &[Value<'_>]) {
        let slot = Slot::of(self, values);
        // SAFETY: the slot holds a row of this table.
        unsafe { pg_sys::simple_table_tuple_insert(self.table.0, slot.0) };
        self.index(&slot, false);
    }

    /// Adds many rows, a page at a time as COPY does.
    pub fn append<'a>(&self, rows: &[impl AsRef<[Value<'a>]>]) {
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let mut slots: Vec<Slot> = rows.iter().map(|row| Slot::of(self, row.as_ref())).collect();
            let (first, count) = (slots.as_mut_ptr().cast(), slots.len() as i32);
            // SAFETY: a `Slot` is its pointer, and each holds a row of this table.
            unsafe {
                let command = pg_sys::GetCurrentCommandId(true);
                pg_sys::heap_multi_insert(self.table.0, first, count, command, 0, std::ptr::null_mut());
            }
            slots.iter().for_each(|slot| self.index(slot, false));
        }
    }

    /// Replaces a row that this transaction has locked, and returns the new version's place.
    pub fn update(&self, old: Row<'_>, values: &[Value<'_>]) -> u64 {
        assert!(self.holds(old));
        let (slot, any_snapshot, mut stale) = (Slot::of(self, values), std::ptr::null_mut(), Default::default());
        // SAFETY: the slot holds a row of this table, in which `old` was found.
        let place = unsafe {
            let old = &raw mut (*old.tuple).t_self;
            pg_sys::simple_table_tuple_update(self.table.0, old, slot.0, any_snapshot, &mut stale);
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
        pgrx::itemptr::item_pointer_to_u64(place)
    }

    /// Deletes a row that a cursor found, unless another transaction has got to it first. It never waits.
    pub fn try_delete(&self, row: Row<'_>) -> bool {
        assert!(self.holds(row));
        let (any_snapshot, mut failure) = (std::ptr::null_mut(), pg_sys::TM_FailureData::default());
        // SAFETY: the row was found in this table, under a snapshot that keeps it from being removed.
        unsafe {
            let (place, command) = (&raw mut (*row.tuple).t_self, pg_sys::GetCurrentCommandId(true));
            pg_sys::heap_delete(self.table.0, place, command, any_snapshot, false, &mut failure, false)
                == TM_Result::TM_Ok
        }
    }

    /// Makes the index entries of a row that was just stored.
    #[cfg_attr(feature = "pg15", expect(unused_variables, reason = "from 16 on, an update may need only BRIN's"))]
    fn index(&self, slot: &Slot, summaries_only: bool) {
        if !self.class().relhasindex {
            return;
        }
        // SAFETY: the table is open and locked, and the slot has the row's place.
        unsafe {
            let open = || (pg_sys::CatalogOpenIndexes(self.table.0), pg_sys::CreateExecutorState());
            let &(target, state) = self.indexes.get_or_init(|| memory::within(self.context, open));
            pg_sys::ExecInsertIndexTuples(
                target,
                slot.0,
                state,
                false,
                false,
                std::ptr::null_mut(),
                std::ptr::null_mut(),
                #[cfg(not(feature = "pg15"))]
                summaries_only,
            );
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
        if let Some(&(target, state)) = self.indexes.get().filter(|_| !std::thread::panicking()) {
            // SAFETY: both are ours. After an error, the abort releases them.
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

impl Slot {
    fn of(table: &Table, values: &[Value<'_>]) -> Self {
        let row = table.shape().form(values);
        // SAFETY: the tuple has the table's shape, and is the slot's to free.
        unsafe {
            let slot = pg_sys::MakeSingleTupleTableSlot(row.shape.desc, &raw const pg_sys::TTSOpsHeapTuple);
            Self(pg_sys::ExecStoreHeapTuple(row.tuple, slot, true))
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: it is ours. After an error, the abort releases it.
            unsafe { pg_sys::ExecDropSingleTupleTableSlot(self.0) }
        }
    }
}
