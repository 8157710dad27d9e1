//! Errors across the boundary, in both directions.
//!
//! pgrx's own boundary keeps only part of an error: it drops the context and the constraint's name, and turns an
//! SQLSTATE that it does not know into XX000. So whatever may run users' code is called through [`protect`].

use std::any::Any;
use std::ffi::{CStr, c_char, c_int};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys;

use super::text;
use crate::model::error::{Error, Result};

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    fn ReThrowError(error: *mut pg_sys::ErrorData) -> !;
}

/// Messages quote bad values, which may be huge.
const LONGEST_MESSAGE: usize = 4_000;

/// An error that PostgreSQL raised, kept whole. Rethrow it, or roll a subtransaction back.
#[must_use]
pub struct Caught(*mut pg_sys::ErrorData);

// SAFETY: a backend has one thread; a panic's payload merely has to be `Send`.
unsafe impl Send for Caught {}

impl Caught {
    /// Whether the error's SQLSTATE starts with `prefix`.
    pub fn is(&self, prefix: &str) -> bool {
        // SAFETY: the copy lives until its memory context is reset, which is after the call.
        let code = unsafe { (*self.0).sqlerrcode };
        prefix.bytes().enumerate().all(|(place, c)| (code >> (6 * place)) & 0x3F == c_int::from(c - b'0'))
    }

    /// Puts `place` in front of the message.
    pub fn at(self, place: &str) -> Self {
        // SAFETY: as in `is`; a raised error always has a message.
        unsafe {
            let message = text::decode(CStr::from_ptr((*self.0).message).to_bytes());
            (*self.0).message = text::c_string(&format!("{place}: {message}"));
        }
        self
    }

    /// Unwinds to the entry point, which hands the error back to PostgreSQL.
    pub fn rethrow(self) -> ! {
        resume_unwind(Box::new(self))
    }
}

/// Runs `body` as `PG_TRY` would.
///
/// # Safety
/// `body` must own nothing with a destructor, and must call only unguarded C functions.
#[inline]
pub(super) unsafe fn try_protect<T>(body: impl FnOnce() -> T) -> Result<T, Caught> {
    // SAFETY: the steps of PG_TRY and PG_CATCH; the caller promises that the jump skips no destructor.
    unsafe {
        let (memory, handlers, contexts) =
            (pg_sys::CurrentMemoryContext, pg_sys::PG_exception_stack, pg_sys::error_context_stack);
        let mut result = MaybeUninit::uninit();
        let jumped = cee_scape::call_with_sigsetjmp(false, |buffer| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(buffer).cast_mut().cast();
            result.write(body());
            0
        });
        pg_sys::PG_exception_stack = handlers;
        pg_sys::error_context_stack = contexts;
        if jumped == 0 {
            return Ok(result.assume_init());
        }
        // Shorter-lived contexts may be freed while Rust unwinds.
        pg_sys::CurrentMemoryContext = pg_sys::TopTransactionContext;
        let error = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        pg_sys::CurrentMemoryContext = memory;
        Err(Caught(error))
    }
}

/// Calls into C; an error raised there unwinds Rust and reaches the client unchanged.
///
/// # Safety
/// As for [`try_protect`].
#[inline]
pub(super) unsafe fn protect<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's promise.
    unsafe { try_protect(body) }.unwrap_or_else(|caught| caught.rethrow())
}

/// Runs `body`, and gives back an error that came through [`protect`].
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Caught> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|payload| match payload.downcast::<Caught>() {
        Ok(caught) => *caught,
        Err(other) => resume_unwind(other),
    })
}

/// Runs Rust that PostgreSQL called, and raises its error.
///
/// # Safety
/// No frame between here and PostgreSQL may own anything with a destructor.
#[inline(always)]
pub(super) unsafe fn enter<T>(body: impl FnOnce() -> Result<T>) -> T {
    match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => value,
        // SAFETY: the caller's promise.
        Ok(Err(error)) => unsafe { raise(error) },
        // SAFETY: the caller's promise.
        Err(payload) => unsafe { raise_unwound(payload) },
    }
}

/// Sends a WARNING to the client.
pub fn warn(warning: &Error) {
    let parts = Parts::of(warning);
    // SAFETY: `parts` is plain data, and `report` calls unguarded functions.
    unsafe { protect(|| parts.report(pg_sys::WARNING as c_int)) }
}

/// Sends a NOTICE to the client.
pub fn notice(message: &str) {
    let parts = Parts { code: 0, message: text::message(message), detail: None, hint: None };
    // SAFETY: as in `warn`.
    unsafe { protect(|| parts.report(pg_sys::NOTICE as c_int)) }
}

#[cold]
#[inline(never)]
unsafe fn raise(error: Error) -> ! {
    // SAFETY: `error` is dropped before the jump, which `enter`'s caller allows.
    unsafe {
        let parts = pg_sys::panic::pgrx_extern_c_guard(move || Parts::of(&error));
        parts.report(pg_sys::PGERROR as c_int);
    }
    unreachable!("an ERROR does not return")
}

#[cold]
#[inline(never)]
unsafe fn raise_unwound(payload: Box<dyn Any + Send>) -> ! {
    // SAFETY: the payload is consumed before the jump, which `enter`'s caller allows.
    unsafe {
        let error = match payload.downcast::<Caught>() {
            Ok(caught) => caught.0,
            Err(other) => pg_sys::panic::pgrx_extern_c_guard(move || resume_unwind(other)),
        };
        ReThrowError(error)
    }
}

/// An error's text in PostgreSQL's memory, so that raising it leaks nothing.
#[derive(Clone, Copy)]
struct Parts {
    code: c_int,
    message: *const c_char,
    detail: Option<*const c_char>,
    hint: Option<*const c_char>,
}

impl Parts {
    fn of(error: &Error) -> Self {
        let report = error.report();
        let part = |part: &str| match part.char_indices().nth(LONGEST_MESSAGE) {
            Some((end, _)) => text::message(&format!("{}...", &part[..end])),
            None => text::message(part),
        };
        Self {
            code: report.kind.sqlstate().iter().rev().fold(0, |code, c| code << 6 | c_int::from(c - b'0')),
            message: part(&report.message),
            detail: report.detail.as_deref().map(part),
            hint: report.hint.as_deref().map(part),
        }
    }

    unsafe fn report(self, level: c_int) {
        // SAFETY: the steps of `ereport`, with every string passed as an argument and none as a format.
        unsafe {
            if errstart(level, std::ptr::null()) {
                errcode(self.code);
                errmsg_internal(c"%s".as_ptr(), self.message);
                if let Some(detail) = self.detail {
                    errdetail_internal(c"%s".as_ptr(), detail);
                }
                if let Some(hint) = self.hint {
                    errhint(c"%s".as_ptr(), hint);
                }
                errfinish(c"pg_freshness".as_ptr(), 0, c"report".as_ptr());
            }
        }
    }
}
