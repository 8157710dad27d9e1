//! A row as it is now and as another transaction is about to leave it, and row locks that need not wait. SQL shows
//! no uncommitted row, and pgrx reaches tables only by SQL.

use std::rc::Rc;

use pgrx::pg_sys::{self, LockTupleMode, LockWaitPolicy, TransactionId};

use super::datum::Value;
use super::error::protect;
use super::index::{Index, Scan};
use super::memory::Memory;
use super::rows::Row;
use super::table::Table;
use crate::model::error::{Kind, Result};

// A wait may well end in a deadlock or a time-out, and that error must reach the client whole.
unsafe extern "C-unwind" {
    fn heap_lock_tuple(
        table: pg_sys::Relation,
        row: pg_sys::HeapTuple,
        command: pg_sys::CommandId,
        mode: LockTupleMode::Type,
        policy: LockWaitPolicy::Type,
        follow_updates: bool,
        buffer: *mut pg_sys::Buffer,
        failure: *mut pg_sys::TM_FailureData,
    ) -> pg_sys::TM_Result::Type;
}

/// One version of a row.
#[derive(Clone, Copy)]
pub struct Version<'a> {
    pub row: Row<'a>,
    /// Another transaction has written it, and has not ended.
    pub is_uncommitted: bool,
    /// Such a transaction that has written it or is replacing it.
    pub writer: Option<TransactionId>,
}

/// Tells a version from any other of its table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct VersionId(u64, TransactionId);

impl Version<'_> {
    pub fn id(&self) -> VersionId {
        // SAFETY: a stored tuple's header has the transaction that wrote it.
        VersionId(self.row.tid(), unsafe { (*(*self.row.tuple).t_data).t_choice.t_heap.t_xmin })
    }

    /// Whether this transaction wrote it.
    pub fn is_own(&self) -> bool {
        // SAFETY: it reads variables.
        unsafe { pg_sys::TransactionIdIsCurrentTransactionId(self.id().1) }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowLock {
    KeyShare,
    KeyShareIfFree,
    ShareIfFree,
}

impl Table {
    /// The versions of a key's row that are current, or will be if their writer commits. It waits for nobody.
    pub fn versions<'a>(
        &'a self,
        memory: Memory<'a>,
        index: &Rc<Index>,
        key: &[Value<'_>],
    ) -> Result<Vec<Version<'a>>> {
        self.versions_up_to(usize::MAX, memory, index, key)
    }

    /// The first `most` of them. It will do for the leading columns of the index, too.
    pub(super) fn versions_up_to<'a>(
        &'a self,
        most: usize,
        memory: Memory<'a>,
        index: &Rc<Index>,
        key: &[Value<'_>],
    ) -> Result<Vec<Version<'a>>> {
        let mut snapshot =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let snapshot = &raw mut snapshot;
        // SAFETY: the scan ends first. It writes to the snapshot who is inserting or deleting each row.
        unsafe {
            let mut scan = Scan::new(self, index, key.len(), snapshot, memory)?;
            scan.seek(key);
            let version = |row| {
                let [inserter, deleter] =
                    [(*snapshot).xmin, (*snapshot).xmax].map(|by| Some(by).filter(|&by| by != TransactionId::INVALID));
                Version { row, is_uncommitted: inserter.is_some(), writer: inserter.or(deleter) }
            };
            Ok(std::iter::from_fn(|| scan.next_row(memory).map(version)).take(most).collect())
        }
    }

    /// Takes the table lock that goes with row locks. Returns whether this transaction had it or a stronger one.
    pub fn lock_for_rows(&self) -> bool {
        let mode = pg_sys::RowShareLock as pg_sys::LOCKMODE;
        // SAFETY: the relation is open.
        unsafe {
            let was_held = pg_sys::CheckRelationLockedByMe(self.raw(), mode, true);
            if !was_held {
                pg_sys::LockRelationOid(self.oid(), mode);
            }
            was_held
        }
    }

    /// Locks a committed version that was found under the active snapshot. False if it is busy or has been replaced.
    pub fn lock_version(&self, version: &Version<'_>, lock: RowLock) -> Result<bool> {
        let (mode, policy) = match lock {
            RowLock::KeyShare => (LockTupleMode::LockTupleKeyShare, LockWaitPolicy::LockWaitBlock),
            RowLock::KeyShareIfFree => (LockTupleMode::LockTupleKeyShare, LockWaitPolicy::LockWaitSkip),
            RowLock::ShareIfFree => (LockTupleMode::LockTupleShare, LockWaitPolicy::LockWaitSkip),
        };
        assert!(!version.is_uncommitted);
        Ok(self.lock_row(version.row, mode, policy, true)? == pg_sys::TM_Result::TM_Ok)
    }

    /// Locks a row that was found under a snapshot that is still in force.
    pub(super) fn lock_row(
        &self,
        row: Row<'_>,
        mode: LockTupleMode::Type,
        policy: LockWaitPolicy::Type,
        follow_updates: bool,
    ) -> Result<pg_sys::TM_Result::Type> {
        // SAFETY: the row is checked to be this heap's, and the snapshot keeps it from being removed.
        // `heap_lock_tuple` always leaves its buffer pinned.
        unsafe {
            if (*self.raw()).rd_tableam != pg_sys::GetHeapamTableAmRoutine() {
                let error = Kind::Unsupported.error(format!("cannot lock a row of \"{}\"", self.name()));
                return Err(error.hint("Use a table with the heap access method."));
            }
            assert!((*row.tuple).t_tableOid == self.oid());
            let mut place = pg_sys::HeapTupleData { t_self: (*row.tuple).t_self, ..Default::default() };
            let (mut buffer, mut failure) = (0, pg_sys::TM_FailureData::default());
            let (table, command) = (self.raw(), pg_sys::GetCurrentCommandId(true));
            let result = protect(|| {
                heap_lock_tuple(table, &mut place, command, mode, policy, follow_updates, &mut buffer, &mut failure)
            });
            pg_sys::ReleaseBuffer(buffer);
            Ok(result)
        }
    }
}
