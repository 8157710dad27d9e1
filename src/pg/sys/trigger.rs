//! Calls of trigger functions. `#[pg_trigger]` turns every error into XX000, hides `fn_extra`, and reads and
//! rebuilds the tuple for each column; so these are `#[pg_extern]` functions that take a [`Trigger`].

use std::ffi::c_int;
use std::marker::PhantomData;
use std::ops::Deref;

use pgrx::PgTrigger;
use pgrx::pg_sys::{self, Datum};

use super::call::{Call, argument, result, sql_type};
use super::cells::Cells;
use super::datum::{Oid, Value};
use super::error::raise;
use super::memory::Memory;
use super::rows::{Row, Shape};
use super::table::Table;
use super::text;
use crate::model::error::{Error, Kind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    BeforeRow,
    AfterRow,
    Statement,
}

/// The firing of a trigger. A trigger function takes it as its only argument.
pub struct Trigger<'a> {
    call: Call<'a>,
    site: Site<'a>,
    data: &'a pg_sys::TriggerData,
}

/// Where a write is decided: in a trigger, or in a rehearsal that fires none.
pub struct Site<'a> {
    table: Table,
    memory: Memory<'a>,
    /// The row that an UPDATE's trigger found.
    stored: Option<&'a pg_sys::HeapTupleData>,
}

impl<'a> Site<'a> {
    pub fn new(table: &'a Table, memory: Memory<'a>) -> Self {
        // SAFETY: the table is borrowed for as long.
        Self { table: unsafe { Table::borrowed(table.raw()) }, memory, stored: None }
    }

    #[inline]
    pub fn table(&self) -> &Table {
        &self.table
    }

    #[inline]
    pub fn memory(&self) -> Memory<'a> {
        self.memory
    }

    /// Whether the running transaction wrote the stored row of an UPDATE.
    pub fn row_is_own(&self) -> bool {
        // SAFETY: a stored tuple has a heap header.
        self.stored.is_some_and(|tuple| unsafe {
            pg_sys::TransactionIdIsCurrentTransactionId((*tuple.t_data).t_choice.t_heap.t_xmin)
        })
    }
}

impl<'a> Deref for Trigger<'a> {
    type Target = Site<'a>;

    #[inline]
    fn deref(&self) -> &Site<'a> {
        &self.site
    }
}

// The executor keeps the relation open.
argument!(virtual ['a] Trigger<'a>, |call| {
    let data = PgTrigger::from_fcinfo(&*call.info).unwrap_or_else(|_| raise(misfired())).trigger_data();
    let stored = data.tg_trigtuple.as_ref().filter(|_| !data.tg_newtuple.is_null());
    Trigger { call, site: Site { table: Table::borrowed(data.tg_relation), memory: call.memory(), stored }, data }
});

/// The error for a trigger function that was called in a way that it was not made for.
#[cold]
pub fn misfired() -> Error {
    Kind::TriggerProtocol
        .error("a pg_freshness trigger function was not fired as it expects")
        .hint("Let the extension's own functions create its triggers.")
}

impl<'a> Trigger<'a> {
    #[inline]
    pub fn call(&self) -> Call<'a> {
        self.call
    }

    /// The table in a constraint trigger's FROM clause, and the trigger's arguments.
    pub fn constraint(&self) -> (Option<Oid>, Vec<&'a str>) {
        // SAFETY: a trigger's definition has `tgnargs` C strings.
        unsafe {
            let definition = &*self.data.tg_trigger;
            let argument = |n| text::borrow_c(*definition.tgargs.add(n), self.call.memory());
            let from = Some(definition.tgconstrrelid).filter(|&oid| oid != Oid::INVALID);
            (from, (0..definition.tgnargs as usize).map(argument).collect())
        }
    }

    #[inline]
    pub fn operation(&self) -> Operation {
        match self.data.tg_event & pg_sys::TRIGGER_EVENT_OPMASK {
            pg_sys::TRIGGER_EVENT_INSERT => Operation::Insert,
            pg_sys::TRIGGER_EVENT_UPDATE => Operation::Update,
            pg_sys::TRIGGER_EVENT_DELETE => Operation::Delete,
            _ => Operation::Truncate,
        }
    }

    #[inline]
    pub fn timing(&self) -> Timing {
        match self.data.tg_event {
            event if event & pg_sys::TRIGGER_EVENT_ROW == 0 => Timing::Statement,
            event if event & pg_sys::TRIGGER_EVENT_BEFORE != 0 => Timing::BeforeRow,
            _ => Timing::AfterRow,
        }
    }

    /// The row being inserted or deleted, or the old row of an update.
    #[inline]
    pub fn row(&self) -> Cells<'a> {
        assert!(!self.data.tg_trigslot.is_null());
        // SAFETY: a row trigger's slot holds its row for the call.
        unsafe { Cells::from_slot(self.data.tg_trigslot, self.call.memory()) }
    }

    /// The new row of an update.
    #[inline]
    pub fn new_row(&self) -> Cells<'a> {
        assert!(!self.data.tg_newslot.is_null());
        // SAFETY: as in `row`.
        unsafe { Cells::from_slot(self.data.tg_newslot, self.call.memory()) }
    }

    /// The `ctid` of `row`.
    pub fn row_id(&self) -> Value<'a> {
        assert!(!self.data.tg_trigtuple.is_null());
        // SAFETY: a row trigger's tuple outlives the call.
        unsafe {
            Value::from_raw(
                Some((&raw mut (*self.data.tg_trigtuple).t_self).into()),
                pg_sys::TIDOID,
                self.call.memory(),
            )
        }
    }

    /// Whether the UPDATE's SET list names this column.
    pub fn assigns(&self, column: usize) -> bool {
        let member = column as c_int + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber;
        // SAFETY: the set is valid or null, and numbers columns from past the system ones.
        unsafe { pg_sys::bms_is_member(member, self.data.tg_updatedcols) }
    }

    /// Lets the operation go on, with these columns of the new row replaced.
    #[inline]
    pub fn proceed(&self, edits: &[(usize, Value<'_>)]) -> Reply<'a> {
        let tuple = if self.operation() == Operation::Update { self.data.tg_newtuple } else { self.data.tg_trigtuple };
        if edits.is_empty() {
            return Reply(tuple, PhantomData);
        }
        let shape = self.table.shape();
        assert!(!tuple.is_null());
        let mut columns: Vec<c_int> = edits.iter().map(|&(column, _)| column as c_int + 1).collect();
        let (mut datums, mut nulls): (Vec<Datum>, Vec<bool>) =
            edits.iter().map(|&(column, value)| shape.checked(column, value)).unzip();
        let (columns, datums, nulls) = (columns.as_mut_ptr(), datums.as_mut_ptr(), nulls.as_mut_ptr());
        let (desc, count) = (shape.desc, edits.len() as c_int);
        // SAFETY: the three arrays are of one length, and the types were just checked.
        let edit = || unsafe { pg_sys::heap_modify_tuple_by_cols(tuple, desc, count, columns, datums, nulls) };
        Reply(self.call.memory().enter(edit), PhantomData)
    }
}

/// A copy of the row that one firing was to insert, for the next firing of the same trigger.
#[derive(Default)]
pub struct KeptRow {
    /// Its table and its descriptor, which is replaced when the columns change.
    of: Option<(Oid, pg_sys::TupleDesc)>,
    bytes: Vec<u8>,
}

impl KeptRow {
    #[inline]
    pub fn keep(&mut self, trigger: &Trigger<'_>) {
        // SAFETY: a row trigger's tuple has `t_len` bytes.
        let bytes = unsafe {
            let tuple = trigger.data.tg_trigtuple.as_ref().expect("a row trigger has a row");
            std::slice::from_raw_parts(tuple.t_data.cast::<u8>(), tuple.t_len as usize)
        };
        self.of = Some((trigger.table.oid(), trigger.table.shape().desc));
        bytes.clone_into(&mut self.bytes);
    }

    /// The row, in the call's memory.
    pub fn read<'a>(&self, site: &Site<'a>) -> Cells<'a> {
        assert!(self.of == Some((site.table.oid(), site.table.shape().desc)));
        // SAFETY: the bytes are a tuple of this table, whose columns cannot change under a statement.
        unsafe {
            let t_data = site.memory.allocate(self.bytes.len());
            t_data.copy_from_nonoverlapping(self.bytes.as_ptr(), self.bytes.len());
            let t_data = t_data.cast();
            let mut tuple = pg_sys::HeapTupleData { t_len: self.bytes.len() as u32, t_data, ..Default::default() };
            Row::from_raw(&mut tuple, Shape::from_raw(site.table.shape().desc), site.memory).into()
        }
    }
}

/// A trigger's result.
pub struct Reply<'a>(pg_sys::HeapTuple, PhantomData<&'a ()>);

sql_type!([] Reply<'_>, "trigger");
result!([] Reply<'_>, |reply| Some(Datum::from(reply.0)));

impl Reply<'_> {
    /// Skips the operation for this row. It is also the reply of an AFTER or statement trigger.
    pub const SKIP: Self = Self(std::ptr::null_mut(), PhantomData);
}

/// `pg_trigger_depth()`.
pub fn depth() -> i32 {
    // SAFETY: it takes no arguments and returns an integer.
    unsafe { pgrx::direct_function_call::<i32>(pg_sys::pg_trigger_depth, &[]) }.unwrap_or_default()
}

/// Whether a foreign key's action, or `role::as_table_owner`, may be running this statement or an outer one.
pub fn in_owner_action() -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::InNoForceRLSOperation() }
}
