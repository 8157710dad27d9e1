//! A time limit on part of a statement. pgrx has no bindings for PostgreSQL's timeouts.

use std::cell::OnceCell;
use std::ffi::c_int;

use pgrx::pg_sys;

use crate::model::time::Timestamp;

unsafe extern "C-unwind" {
    fn RegisterTimeout(id: c_int, handler: extern "C" fn()) -> c_int;
    fn enable_timeout_at(id: c_int, time: i64);
    fn disable_timeout(id: c_int, keep_indicator: bool);
    fn get_timeout_active(id: c_int) -> bool;
    fn get_timeout_indicator(id: c_int, reset: bool) -> bool;
    fn get_timeout_finish_time(id: c_int) -> i64;
}

/// Its place in `TimeoutId`, in every supported version.
const STATEMENT_TIMEOUT: c_int = 3;
/// `USER_TIMEOUT` differs between versions, and any number from it up asks for a free timeout.
const ANY_USER_TIMEOUT: c_int = 100;

/// When `statement_timeout` will end this statement, if it is set.
pub fn statement_deadline() -> Option<Timestamp> {
    // SAFETY: both read a variable.
    unsafe { get_timeout_active(STATEMENT_TIMEOUT).then(|| Timestamp(get_timeout_finish_time(STATEMENT_TIMEOUT))) }
}

/// Runs `body`, and cancels it at `limit` as a cancel request would. Catch that error in a subtransaction, and tell
/// it from a real request by [`has_fired`]. Calls must not be nested.
pub fn cancel_at<T>(limit: Timestamp, body: impl FnOnce() -> T) -> T {
    // SAFETY: the timeout is registered.
    unsafe { enable_timeout_at(own_timeout(), limit.0) };
    let _armed = Armed;
    body()
}

/// Whether the last [`cancel_at`] reached its limit.
pub fn has_fired() -> bool {
    // SAFETY: it reads a variable of a registered timeout.
    unsafe { get_timeout_indicator(own_timeout(), false) }
}

struct Armed;

impl Drop for Armed {
    /// A cancel that came too late to stop the body must not stop what follows it.
    fn drop(&mut self) {
        // SAFETY: the timeout is registered, and its handler no longer runs when the flag is written.
        unsafe {
            disable_timeout(own_timeout(), true);
            if has_fired() {
                (&raw mut pg_sys::QueryCancelPending).write_volatile(0);
            }
        }
    }
}

fn own_timeout() -> c_int {
    thread_local! {
        static ID: OnceCell<c_int> = const { OnceCell::new() };
    }
    extern "C" fn request_cancel() {
        // SAFETY: what `StatementCancelHandler` does. PostgreSQL's alarm handler sets the latch.
        unsafe {
            (&raw mut pg_sys::QueryCancelPending).write_volatile(1);
            (&raw mut pg_sys::InterruptPending).write_volatile(1);
        }
    }
    // SAFETY: the handler only sets flags, so it may run in a signal handler.
    ID.with(|id| *id.get_or_init(|| unsafe { RegisterTimeout(ANY_USER_TIMEOUT, request_cancel) }))
}
