//! Subtransactions, snapshots, and being told how a transaction ends.
//!
//! pgrx has no subtransactions, and its callbacks must be registered anew in each transaction.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys::{self, SubXactEvent, XactEvent};

use super::error::{self, Caught};
use crate::model::error::Result;

/// 1 in a transaction, and one more for each open subtransaction.
#[inline]
pub fn level() -> i32 {
    unsafe extern "C" {
        fn GetCurrentTransactionNestLevel() -> i32;
    }
    // SAFETY: it reads a variable and cannot fail.
    unsafe { GetCurrentTransactionNestLevel() }
}

/// The running transaction's number, which is never used again in this cluster.
pub fn id() -> i64 {
    // SAFETY: it assigns one if there is none yet.
    unsafe { pg_sys::GetTopFullTransactionId() }.value as i64
}

/// Whether this is that number. Unlike [`id`], it assigns none.
pub fn is_own(id: i64) -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::GetTopFullTransactionIdIfAny() }.value as i64 == id
}

/// Whether `session_replication_role` keeps ordinary triggers from firing.
#[inline]
pub fn is_replica() -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::SessionReplicationRole == pg_sys::SESSION_REPLICATION_ROLE_REPLICA as i32 }
}

/// Runs `body` in a subtransaction, which is kept only if `keep` approves of the result.
///
/// An error from a query inside is given back, after the rollback. Any other error or panic goes on unwinding, also
/// after the rollback: a PL/pgSQL handler further out rolls back one level, and must find its own on top.
pub fn attempt<T>(body: impl FnOnce() -> T, keep: impl FnOnce(&T) -> bool) -> Result<T, Caught> {
    // SAFETY: the steps of a PL/pgSQL exception block, in which a failure to commit is rolled back too.
    unsafe {
        let (memory, resources) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let mut kept = false;
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            let result = body();
            if keep(&result) {
                pg_sys::ReleaseCurrentSubTransaction();
                kept = true;
            }
            result
        }));
        if !kept {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, resources);
        error::catch(|| outcome.unwrap_or_else(|payload| resume_unwind(payload)))
    }
}

/// Runs `body` so that its stable queries see everything committed so far, at any isolation level.
pub fn with_latest_snapshot<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: a push and its pop; if `body` unwinds, the abort pops.
    unsafe {
        pg_sys::CommandCounterIncrement();
        pg_sys::PushCopiedSnapshot(pg_sys::GetLatestSnapshot());
        let result = body();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Work that is held in memory, and must follow the fate of the transaction that made it.
pub trait Listener {
    /// Whether `before_commit` has anything to do.
    fn is_waiting() -> bool;
    /// It may write, and may fail the commit.
    fn before_commit() -> Result<()>;
    /// The (sub)transaction at `level` has ended. It must not call PostgreSQL.
    fn ended(level: i32, committed: bool);
}

/// For `Listener::ended`: what the ended level held passes to its parent if it committed, and is dropped if not.
pub fn pass_up<T>(held: &mut Vec<T>, level_of: impl Fn(&mut T) -> &mut i32, level: i32, committed: bool) {
    held.retain_mut(|one| *level_of(one) < level || committed && level > 1);
    held.iter_mut().map(level_of).for_each(|own| *own = (*own).min(level - 1));
}

/// Tells `L` of every transaction's end from now on. Call it once.
pub fn listen<L: Listener>() {
    #[pgrx::pg_guard]
    extern "C-unwind" fn transaction<L: Listener>(event: XactEvent::Type, _argument: *mut c_void) {
        match event {
            XactEvent::XACT_EVENT_PRE_COMMIT | XactEvent::XACT_EVENT_PRE_PREPARE if L::is_waiting() => {
                with_latest_snapshot(L::before_commit).unwrap_or_else(|error| error::raise(error));
            }
            XactEvent::XACT_EVENT_COMMIT | XactEvent::XACT_EVENT_PREPARE => L::ended(1, true),
            XactEvent::XACT_EVENT_ABORT => L::ended(1, false),
            _ => {}
        }
    }
    #[pgrx::pg_guard]
    extern "C-unwind" fn subtransaction<L: Listener>(
        event: SubXactEvent::Type,
        _own: u32,
        _parent: u32,
        _argument: *mut c_void,
    ) {
        match event {
            SubXactEvent::SUBXACT_EVENT_COMMIT_SUB => L::ended(level(), true),
            SubXactEvent::SUBXACT_EVENT_ABORT_SUB => L::ended(level(), false),
            _ => {}
        }
    }
    // SAFETY: both callbacks are plain functions.
    unsafe {
        pg_sys::RegisterXactCallback(Some(transaction::<L>), std::ptr::null_mut());
        pg_sys::RegisterSubXactCallback(Some(subtransaction::<L>), std::ptr::null_mut());
    }
}
