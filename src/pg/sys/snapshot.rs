//! Caching a small table: telling cheaply that a read would give the same rows, and reading it without a query.
//! pgrx has nothing for either.

use pgrx::pg_sys;

use super::backend::statement_time;
use super::datum::Oid;
use super::memory;
use super::rows::{Row, Shape};
use crate::model::error::Result;
use crate::model::time::Timestamp;

// These read variables and cannot fail, so they need no guard.
unsafe extern "C" {
    fn ActiveSnapshotSet() -> bool;
    fn GetActiveSnapshot() -> *const pg_sys::SnapshotData;
    fn GetCurrentSubTransactionId() -> u32;
    fn GetTopTransactionIdIfAny() -> u32;
}

/// Which commits a read sees. It always sees the transaction's own writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadSnapshot {
    /// Those before the statement began, so that its rows and its parallel workers agree.
    Statement,
    /// All so far.
    Latest,
}

impl ReadSnapshot {
    /// The one that shows each statement every earlier commit. Above READ COMMITTED a statement's own snapshot
    /// does not.
    pub fn of_each_statement() -> Self {
        // SAFETY: it reads variables.
        let current = unsafe { pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32 && ActiveSnapshotSet() };
        if current { Self::Statement } else { Self::Latest }
    }
}

/// Tells the statements of one transaction apart, down to those in PL/pgSQL, unless they see the same data.
///
/// A transaction that ends either raises a snapshot's `xmax` or leaves its list of running transactions, which
/// nothing can join while `xmax` stands still. So the bound and the lengths say as much as the lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Statement {
    xmax: u32,
    running: (u32, i32),
    command: u32,
    subtransaction: u32,
    started: Timestamp,
}

/// Equal at two moments, even in different transactions, only if [`ReadSnapshot::of_each_statement`] shows the same rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Visibility {
    statement: Statement,
    own_transaction: u32,
}

impl Statement {
    #[inline]
    pub fn current() -> Self {
        // SAFETY: the active snapshot is asked for only if there is one.
        unsafe {
            let snapshot = ActiveSnapshotSet().then(|| &*GetActiveSnapshot());
            Self {
                xmax: snapshot.map_or(0, |snapshot| snapshot.xmax.into()),
                running: snapshot.map_or((0, 0), |snapshot| (snapshot.xcnt, snapshot.subxcnt)),
                command: snapshot.map_or(0, |snapshot| snapshot.curcid),
                subtransaction: GetCurrentSubTransactionId(),
                started: statement_time(),
            }
        }
    }

    /// Tells apart only which other transactions have ended.
    pub fn but_for_own_writes(self) -> Self {
        Self { command: 0, ..self }
    }

    pub fn visibility(mut self) -> Visibility {
        if ReadSnapshot::of_each_statement() == ReadSnapshot::Statement {
            self.started = Timestamp::NEG_INFINITY;
        }
        // SAFETY: it reads a variable.
        Visibility { statement: self, own_transaction: unsafe { GetTopTransactionIdIfAny() } }
    }
}

/// Visits every row of a table, in storage order and with no check of privileges.
pub fn scan(table: Oid, under: ReadSnapshot, mut visit: impl FnMut(Row<'_>) -> Result<()>) -> Result<()> {
    let (lock, mut result) = (pg_sys::AccessShareLock as pg_sys::LOCKMODE, Ok(()));
    // SAFETY: each tuple is used before the next is fetched. If this unwinds, the abort ends the scan and closes the
    // table. Given no snapshot, the scan takes a new one, even in a parallel worker.
    memory::with_current(|memory| unsafe {
        let relation = pg_sys::table_open(table, lock);
        assert!((*(*relation).rd_rel).relkind as u8 == pg_sys::RELKIND_RELATION);
        let own = under == ReadSnapshot::Statement && ActiveSnapshotSet();
        let snapshot = if own { pg_sys::GetActiveSnapshot() } else { std::ptr::null_mut() };
        let scan = pg_sys::systable_beginscan(relation, Oid::INVALID, false, snapshot, 0, std::ptr::null_mut());
        while let (Ok(()), Some(tuple)) = (&result, pg_sys::systable_getnext(scan).as_mut()) {
            result = visit(Row::from_raw(tuple, Shape::from_raw((*relation).rd_att), memory));
        }
        pg_sys::systable_endscan(scan);
        pg_sys::table_close(relation, lock);
    });
    result
}
