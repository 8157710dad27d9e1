//! The state of this connection: clocks, cancellation and random numbers. These run for each row, and pgrx's guard
//! would cost more than they do.

use std::ffi::CStr;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use pgrx::pg_sys;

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

/// `now()`.
pub fn transaction_time() -> Timestamp {
    // SAFETY: it reads a global.
    Timestamp(unsafe { pg_sys::GetCurrentTransactionStartTimestamp() })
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

/// Unwinds if the query was cancelled, or memory is running out. Cheap enough for every turn of a loop.
#[inline]
pub fn check_for_interrupts() {
    super::allocator::check();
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

/// Whether a write would be allowed: it is not in a read-only transaction, nor during a parallel query.
pub fn can_write() -> bool {
    // SAFETY: it reads a variable.
    !is_read_only() && !unsafe { pg_sys::IsInParallelMode() }
}

/// A positive number that `setseed` does not repeat.
pub fn random_id() -> i64 {
    let mut id = 0_u64;
    // SAFETY: it fills the eight bytes.
    assert!(unsafe { pg_sys::pg_strong_random((&raw mut id).cast(), size_of::<u64>()) }, "no source of randomness");
    (id >> 1).max(1) as i64
}

/// A number for a row's primary key: the clock in microseconds, and this connection's slot. So later ones are larger.
///
/// A sequence would not do: logical replication leaves it behind, and a promoted subscriber would repeat its numbers.
pub fn unique_id() -> i64 {
    static LAST: AtomicI64 = AtomicI64::new(0);
    let tick = wall_time().0.max(LAST.load(Relaxed) + 1);
    LAST.store(tick, Relaxed);
    // SAFETY: a backend's entry is one of the server's array of them.
    let slot = unsafe { pg_sys::MyProc.offset_from((*pg_sys::ProcGlobal).allProcs) };
    (tick << 12) | (slot as i64 & 0xFFF)
}

/// A setting's value, unless it is unset or empty.
pub fn setting(name: &CStr) -> Option<String> {
    // SAFETY: it returns a C string or null.
    unsafe {
        pg_sys::GetConfigOption(name.as_ptr(), true, false)
            .as_ref()
            .filter(|&&first| first != 0)
            .map(|value| text::from_c(value))
    }
}
