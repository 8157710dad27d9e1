//! Look-ups by unique key that see rows as they are now, and not as of any snapshot. Unique and exclusion constraints
//! look in this way, and SQL cannot.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use pgrx::pg_sys::{self, TransactionId};

use super::datum::Value;
use super::error::protect;
use super::index::{Index, Scan};
use super::memory::{self, Memory, Scratch};
use super::rows::Row;
use super::table::Table;
use crate::model::error::Result;

// A wait may well end in a deadlock or a time-out, and that error must reach the client whole.
unsafe extern "C-unwind" {
    fn XactLockTableWait(
        writer: TransactionId,
        table: pg_sys::Relation,
        row: pg_sys::ItemPointer,
        why: pg_sys::XLTW_Oper::Type,
    );
}

impl Table {
    /// The first row whose leading index columns equal `key`. If another transaction is writing it, waits for that.
    pub fn find_current<'a>(
        &'a self,
        memory: Memory<'a>,
        index: &Rc<Index>,
        key: &[Value<'_>],
    ) -> Result<Option<Row<'a>>> {
        loop {
            let Some(version) = self.versions_up_to(1, memory, index, key)?.pop() else { return Ok(None) };
            let Some(writer) = version.writer else { return Ok(Some(version.row)) };
            // SAFETY: no scan is open.
            unsafe {
                protect(|| XactLockTableWait(writer, self.raw(), std::ptr::null_mut(), pg_sys::XLTW_Oper::XLTW_None))
            };
        }
    }

    /// Whether any row, committed or not, has these leading index columns.
    pub fn may_have(&self, index: &Rc<Index>, key: &[Value<'_>]) -> Result<bool> {
        memory::with_current(|memory| Ok(!self.versions_up_to(1, memory, index, key)?.is_empty()))
    }
}

/// A scan that stays open, to rule keys out at a fraction of the cost of `find_current`.
///
/// One that is not closed is left to the abort, which may release it long before it is dropped.
pub struct KeyProbe(ManuallyDrop<(Scan, Table)>, Scratch);

impl KeyProbe {
    pub fn new(table: Table, index: &Rc<Index>) -> Result<Self> {
        let (home, snapshot) = (Scratch::new(), &raw mut pg_sys::SnapshotAnyData);
        // SAFETY: the table and the memory go after the scan, and the snapshot is a static.
        let scan = unsafe { Scan::new(&table, index, index.columns().len(), snapshot, home.memory()) }?;
        Ok(Self(ManuallyDrop::new((scan, table)), home))
    }

    /// False if no row, committed or not, has this key.
    pub fn may_have(&mut self, key: &[Value<'_>]) -> bool {
        self.0.0.seek(key);
        self.0.0.next_entry()
    }

    pub fn close(self) {
        drop((ManuallyDrop::into_inner(self.0), self.1));
    }
}
