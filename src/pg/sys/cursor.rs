//! Finding and locking rows of the extension's own tables, with no query and no check of privileges.
//!
//! Isolation is as for a VOLATILE function's statements: READ COMMITTED finds the newest version of a row, and the
//! other levels fail if it moved. pgrx reaches tables only by SPI. By callgrind, to find, lock and update a queue's
//! item takes 30,000 instructions this way, and 185,000 by kept plans.

use pgrx::pg_sys::{self, LockTupleMode, LockWaitPolicy, TM_Result};

use super::backend;
use super::datum::{ToValue, Value};
use super::index::{Index, Scan};
use super::memory::{self, Memory, Scratch};
use super::resource::Owner;
use super::rows::Row;
use super::table::Table;
use crate::model::error::{Kind, Result};

/// What came of asking for a row's lock.
pub enum Locked<T> {
    Yes(T),
    /// Another transaction holds it.
    Busy,
    /// There is no such row, or it is not wanted.
    No,
}

/// Reads a table in the order of an index.
pub struct Cursor<'a> {
    table: &'a Table,
    scan: Scan,
    snapshot: Registered,
    _memory: Scratch,
}

impl Table {
    /// A cursor over the first `keys` columns of one of the extension's indexes. It sees every write so far, as a
    /// new statement would.
    pub fn cursor(&self, index: &str, keys: usize) -> Result<Cursor<'_>> {
        self.cursor_under(Registered::fresh(), index, keys)
    }

    /// As [`Self::cursor`], for a STABLE function: it sees what the calling statement sees.
    pub fn stable_cursor(&self, index: &str, keys: usize) -> Result<Cursor<'_>> {
        // SAFETY: a function runs under an active snapshot.
        self.cursor_under(
            unsafe { Registered(pg_sys::RegisterSnapshot(pg_sys::GetActiveSnapshot()), Owner::current()) },
            index,
            keys,
        )
    }

    fn cursor_under(&self, snapshot: Registered, index: &str, keys: usize) -> Result<Cursor<'_>> {
        let home = Scratch::new();
        // SAFETY: the cursor borrows the table, and drops the scan before the snapshot and the memory.
        let scan = unsafe { Scan::new(self, &Index::own(index)?, keys, snapshot.0, home.memory()) }?;
        Ok(Cursor { table: self, scan, snapshot, _memory: home })
    }
}

impl<'a> Cursor<'a> {
    /// Goes to the rows whose leading columns equal `key`.
    pub fn seek(&mut self, key: &[Value<'a>]) -> &mut Self {
        self.scan.seek(key);
        self
    }

    /// A copy of the next row with the key last sought.
    pub fn next<'m>(&mut self, memory: Memory<'m>) -> Option<Row<'m>>
    where
        'a: 'm,
    {
        backend::check_for_interrupts();
        self.snapshot.1.check();
        // SAFETY: the table is borrowed for longer.
        unsafe { self.scan.next_row(memory) }
    }

    /// Reads each row with this key, and ends the cursor.
    pub fn map<T>(self, key: &[&dyn ToValue], read: impl FnMut(Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        self.map_some(usize::MAX, key, read)
    }

    /// Reads the first row with this key, and ends the cursor.
    pub fn first<T>(self, key: &[&dyn ToValue], read: impl FnMut(Row<'_>) -> Result<T>) -> Result<Option<T>> {
        Ok(self.map_some(1, key, read)?.pop())
    }

    /// Reads the first `most` rows with this key, and ends the cursor.
    pub fn map_some<T>(
        self,
        most: usize,
        key: &[&dyn ToValue],
        read: impl FnMut(Row<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        memory::with_current(|memory| {
            let (key, mut cursor): (Vec<_>, _) = (key.iter().map(|value| value.to_value(memory)).collect(), self);
            cursor.seek(&key);
            std::iter::from_fn(|| cursor.next(memory)).take(most).map(read).collect()
        })
    }

    /// Locks the first row with this key, if it is `wanted` as it then stands.
    pub fn lock<'m>(
        &mut self,
        memory: Memory<'m>,
        key: &[Value<'a>],
        wait: bool,
        wanted: impl Fn(Row<'_>) -> Result<bool>,
    ) -> Result<Locked<Row<'m>>>
    where
        'a: 'm,
    {
        let policy = if wait { LockWaitPolicy::LockWaitBlock } else { LockWaitPolicy::LockWaitSkip };
        loop {
            let Some(row) = self.seek(key).next(memory) else { return Ok(Locked::No) };
            if !wanted(row)? {
                return Ok(Locked::No);
            }
            // SAFETY: it reads a variable.
            let repeatable = unsafe { pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32 };
            match self.table.lock_row(row, LockTupleMode::LockTupleNoKeyExclusive, policy, false)? {
                TM_Result::TM_Ok => return Ok(Locked::Yes(row)),
                TM_Result::TM_WouldBlock => return Ok(Locked::Busy),
                TM_Result::TM_Updated | TM_Result::TM_Deleted if repeatable => {
                    return Err(Kind::SerializationFailure
                        .error("could not serialize access due to concurrent update")
                        .hint("Retry the transaction. Workers are best run at READ COMMITTED."));
                }
                _ => {
                    let snapshot = Registered::fresh();
                    // SAFETY: it takes the place of the one that outlives the scan.
                    unsafe { self.scan.see(snapshot.0) };
                    self.snapshot = snapshot;
                }
            }
        }
    }
}

/// A snapshot that is kept until this is dropped.
struct Registered(pg_sys::Snapshot, Owner);

impl Registered {
    fn fresh() -> Self {
        // SAFETY: the steps that begin a statement in a VOLATILE function.
        unsafe {
            pg_sys::CommandCounterIncrement();
            Self(pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot()), Owner::current())
        }
    }
}

impl Drop for Registered {
    fn drop(&mut self) {
        if self.1.must_close() {
            // SAFETY: we registered it.
            unsafe { pg_sys::UnregisterSnapshot(self.0) }
        }
    }
}
