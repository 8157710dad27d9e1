//! Calls of trigger functions.

use std::ffi::c_int;
use std::mem::ManuallyDrop;

use pgrx::pg_sys::{self, Datum};

use super::call::{Argument, Call, Output};
use super::cells::Cells;
use super::datum::Value;
use super::rows::Row;
use super::table::Table;
use crate::model::error::{Kind, Result};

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
    pub call: Call<'a>,
    pub table: ManuallyDrop<Table>,
    data: &'a pg_sys::TriggerData,
}

impl<'a> Argument<'a> for Trigger<'a> {
    #[inline]
    unsafe fn take(call: Call<'a>, _: &mut usize) -> Result<Self> {
        // SAFETY: `CALLED_AS_TRIGGER`; the executor keeps the relation open.
        unsafe {
            match (*call.info).context.as_ref() {
                Some(node) if node.type_ == pg_sys::NodeTag::T_TriggerData => {
                    let data = &*(*call.info).context.cast::<pg_sys::TriggerData>();
                    Ok(Self { call, table: Table::borrowed(data.tg_relation), data })
                }
                _ => Err(misfired()),
            }
        }
    }
}

/// The error for a trigger function that was called in a way that it was not made for.
#[cold]
pub fn misfired() -> crate::model::error::Error {
    Kind::TriggerProtocol
        .error("a pg_freshness trigger function was not fired as it expects")
        .hint("Let the extension's own functions create its triggers.")
}

impl<'a> Trigger<'a> {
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
        unsafe { Cells::from_slot(self.data.tg_trigslot) }
    }

    /// The new row of an update.
    #[inline]
    pub fn new_row(&self) -> Cells<'a> {
        assert!(!self.data.tg_newslot.is_null());
        // SAFETY: as in `row`.
        unsafe { Cells::from_slot(self.data.tg_newslot) }
    }

    /// The `ctid` of `row`.
    pub fn row_id(&self) -> Value<'a> {
        assert!(!self.data.tg_trigtuple.is_null());
        // SAFETY: a row trigger's tuple has the table's shape, and outlives the call.
        unsafe { Row::from_raw(self.data.tg_trigtuple, self.row().shape).id() }
    }

    /// Whether the UPDATE's SET list names this column.
    pub fn assigns(&self, column: usize) -> bool {
        // SAFETY: the set is valid or null, and numbers columns from past the system ones.
        unsafe {
            pg_sys::bms_is_member(
                column as c_int + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber,
                self.data.tg_updatedcols,
            )
        }
    }

    /// Lets the operation go on, with these columns of the new row replaced.
    #[inline]
    pub fn proceed(&self, edits: &[(usize, Value<'_>)]) -> Reply {
        let tuple = if self.operation() == Operation::Update { self.data.tg_newtuple } else { self.data.tg_trigtuple };
        if edits.is_empty() {
            return Reply(tuple);
        }
        let shape = self.table.shape();
        assert!(!tuple.is_null() && edits.iter().all(|(column, value)| value.type_oid == shape.type_oid(*column)));
        let mut columns: Vec<c_int> = edits.iter().map(|&(column, _)| column as c_int + 1).collect();
        let (mut datums, mut nulls): (Vec<Datum>, Vec<bool>) =
            edits.iter().map(|(_, value)| (value.datum.unwrap_or(Datum::from(0)), value.is_null())).unzip();
        let (count, columns) = (edits.len() as c_int, columns.as_mut_ptr());
        // SAFETY: the three arrays are of one length, and the types were just checked.
        Reply(unsafe {
            pg_sys::heap_modify_tuple_by_cols(
                tuple,
                shape.desc,
                count,
                columns,
                datums.as_mut_ptr(),
                nulls.as_mut_ptr(),
            )
        })
    }
}

/// A trigger's result.
pub struct Reply(pg_sys::HeapTuple);

impl Reply {
    /// Skips the operation for this row. It is also the reply of an AFTER or statement trigger.
    pub const SKIP: Self = Self(std::ptr::null_mut());
}

impl Output for Reply {
    #[inline]
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(self.0.into())
    }
}

/// `pg_trigger_depth()`.
pub fn depth() -> i32 {
    // SAFETY: it takes no arguments and returns an integer.
    unsafe { pgrx::direct_function_call::<i32>(pg_sys::pg_trigger_depth, &[]) }.unwrap_or_default()
}

/// Whether a foreign key's action, or `transaction::as_table_owner`, may be running this statement or an outer one.
pub fn in_owner_action() -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::InNoForceRLSOperation() }
}
