//! The state of this connection: clocks, cancellation, random numbers and whose rights are in force.

use std::cell::RefCell;

use pgrx::pg_sys;

use super::datum::Oid;
use super::text;
use crate::model::error::Result;
use crate::model::time::Timestamp;

/// `statement_timestamp()`, the default `at` of a read.
#[inline]
pub fn statement_time() -> Timestamp {
    unsafe extern "C" {
        fn GetCurrentStatementStartTimestamp() -> i64;
    }
    // SAFETY: it reads a variable and cannot fail, so it needs no guard.
    Timestamp(unsafe { GetCurrentStatementStartTimestamp() })
}

/// `clock_timestamp()`, the default `at` of a write.
#[inline]
pub fn wall_time() -> Timestamp {
    unsafe extern "C" {
        fn GetCurrentTimestamp() -> i64;
    }
    // SAFETY: it reads the clock and cannot fail.
    Timestamp(unsafe { GetCurrentTimestamp() })
}

/// The time of a write: `at`, or the wall clock.
pub fn write_time(at: Option<Timestamp>) -> Result<Timestamp> {
    at.map_or_else(|| Ok(wall_time()), |at| at.checked("at"))
}

/// Unwinds if the query was cancelled. Cheap enough for every turn of a loop.
#[inline]
pub fn check_for_interrupts() {
    // SAFETY: `CHECK_FOR_INTERRUPTS`; a signal handler sets the flag, hence the volatile read.
    unsafe {
        if (&raw const pg_sys::InterruptPending).read_volatile() != 0 {
            process_interrupts();
        }
    }
}

#[cold]
#[inline(never)]
fn process_interrupts() {
    unsafe extern "C-unwind" {
        fn ProcessInterrupts();
    }
    // SAFETY: it takes nothing, and the closure owns nothing.
    unsafe { super::error::protect(|| ProcessInterrupts()) }
}

/// A draw from [0, 1) by SQL's `random()`, so `setseed` repeats it.
pub fn random() -> f64 {
    unsafe extern "C" {
        fn drandom(call: pg_sys::FunctionCallInfo) -> pg_sys::Datum;
    }
    // SAFETY: it reads nothing of its call, cannot fail, and returns a float8.
    f64::from_bits(unsafe { drandom(&mut pg_sys::FunctionCallInfoBaseData::default()) }.value() as u64)
}

/// Whether the transaction is read-only, as all are on a standby.
#[inline]
pub fn is_read_only() -> bool {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::XactReadOnly }
}

/// A positive number that `setseed` does not repeat.
pub fn random_id() -> i64 {
    let mut id = 0_u64;
    // SAFETY: it fills the eight bytes.
    assert!(unsafe { pg_sys::pg_strong_random((&raw mut id).cast(), size_of::<u64>()) }, "no source of randomness");
    (id >> 1).max(1) as i64
}

/// `current_user`.
pub fn current_user() -> Oid {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::GetUserId() }
}

/// `session_user`.
pub fn session_user_name() -> String {
    // SAFETY: a catalog look-up that returns a C string.
    unsafe { text::from_c(pg_sys::GetUserNameFromId(pg_sys::GetSessionUserId(), false)) }.to_owned()
}

/// The extension's schema.
pub fn schema() -> Oid {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::get_namespace_oid(c"freshness".as_ptr(), false) }
}

/// One of the extension's tables or indexes.
pub fn own_relation(name: &str) -> Oid {
    thread_local! {
        static KNOWN: RefCell<Vec<(String, u64, Oid)>> = const { RefCell::new(Vec::new()) };
    }
    let now = super::invalidation::changes();
    let current = |known: &Vec<(String, u64, Oid)>| {
        known.iter().find(|(other, at, _)| *at == now && other == name).map(|found| found.2)
    };
    KNOWN.with_borrow(current).unwrap_or_else(|| {
        // SAFETY: a catalog look-up.
        let oid = unsafe { pg_sys::get_relname_relid(text::c_string(name), schema()) };
        KNOWN.with_borrow_mut(|known| {
            known.retain(|&(_, at, _)| at == now);
            known.push((name.to_owned(), now, oid));
        });
        oid
    })
}

/// Runs `body` as a SECURITY DEFINER function would: as the extension's owner, with a safe `search_path`.
///
/// Never query a user's table inside: its triggers, policies and domains would run with those rights.
pub fn as_extension_owner<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the steps of `fmgr_security_definer`. If `body` unwinds, the abort restores the user and the settings.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::RELOID as i32;
        let table = pg_sys::SearchSysCache1(cache, own_relation("change_entry").into());
        assert!(!table.is_null(), "the extension's tables are missing");
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(table)).relowner;
        pg_sys::ReleaseSysCache(table);

        let (mut user, mut context) = (Oid::INVALID, 0);
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(owner, context | pg_sys::SECURITY_LOCAL_USERID_CHANGE as i32);
        let level = pg_sys::NewGUCNestLevel();
        pg_sys::set_config_option(
            c"search_path".as_ptr(),
            c"pg_catalog, pg_temp".as_ptr(),
            pg_sys::GucContext::PGC_USERSET,
            pg_sys::GucSource::PGC_S_SESSION,
            pg_sys::GucAction::GUC_ACTION_SAVE,
            true,
            0,
            false,
        );
        let result = body();
        pg_sys::AtEOXact_GUC(true, level);
        pg_sys::SetUserIdAndSecContext(user, context);
        result
    }
}
