//! Errors that reach the client whole.
//!
//! pgrx keeps only part of an error: it drops the context and the constraint's name, reads the text as UTF-8 whatever
//! the encoding, and turns an SQLSTATE that it does not know, such as our two, into XX000. So whatever may run users'
//! code is called through [`protect`], and a `#[pg_extern]` function returns [`SqlResult`].

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::fmt;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use pgrx::pg_sys;

use super::memory::Scratch;
use super::text;
use crate::model::error::Error;

unsafe extern "C-unwind" {
    fn errstart(level: c_int, domain: *const c_char) -> bool;
    fn errcode(code: c_int) -> c_int;
    fn errmsg_internal(format: *const c_char, ...) -> c_int;
    fn errdetail_internal(format: *const c_char, ...) -> c_int;
    fn errhint(format: *const c_char, ...) -> c_int;
    fn errfinish(file: *const c_char, line: c_int, function: *const c_char);
    fn FlushErrorState();
    fn ReThrowError(error: *mut pg_sys::ErrorData) -> !;
}

/// Messages quote bad values, which may be huge.
const LONGEST_MESSAGE: usize = 4_000;

/// What a `#[pg_extern]` function returns. In it, `?` raises an [`Error`]; pgrx would make it a bare 22000.
pub type SqlResult<T> = Result<T, Raised>;

/// It has no values: to make one from an error is to raise that error.
pub enum Raised {}

impl From<Error> for Raised {
    #[inline(always)]
    fn from(error: Error) -> Self {
        raise(error)
    }
}

impl fmt::Display for Raised {
    fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {}
    }
}

/// An error that PostgreSQL raised, kept whole. Rethrow it, or roll a subtransaction back.
#[must_use]
pub struct Caught(*mut pg_sys::ErrorData, Scratch);

impl Caught {
    /// Whether the error's SQLSTATE starts with `prefix`.
    pub fn is(&self, prefix: &str) -> bool {
        // SAFETY: the copy is in our own context.
        let code = unsafe { (*self.0).sqlerrcode };
        prefix.bytes().enumerate().all(|(place, c)| (code >> (6 * place)) & 0x3F == c_int::from(c - b'0'))
    }

    /// The error's primary message.
    pub fn message(&self) -> String {
        // SAFETY: as in `is`; a raised error always has a message.
        unsafe { text::from_c((*self.0).message) }
    }

    /// Puts `place` in front of the message.
    pub fn at(self, place: &str) -> Self {
        // SAFETY: as in `is`; a raised error always has a message.
        self.1.memory().enter(|| unsafe {
            (*self.0).message = text::c_string(&format!("{place}: {}", text::from_c((*self.0).message)));
        });
        self
    }

    /// Replaces the hint.
    pub fn hint(self, hint: &str) -> Self {
        // SAFETY: as in `is`.
        self.1.memory().enter(|| unsafe { (*self.0).hint = text::c_string(hint) });
        self
    }

    /// Unwinds to pgrx's entry point, and goes on from there to PostgreSQL's handler.
    pub fn rethrow(self) -> ! {
        resume_unwind(Box::new(Thrown(Some(self))))
    }
}

/// The payload of an unwinding that carries an error.
struct Thrown(Option<Caught>);

// SAFETY: a backend has one thread; a panic's payload merely has to be `Send`.
unsafe impl Send for Thrown {}

impl Drop for Thrown {
    /// pgrx drops a payload that it does not know once every Rust frame is gone, and then raises a stand-in error.
    /// PostgreSQL shows each error to its context callbacks first, and ours swaps the real one in.
    fn drop(&mut self) {
        thread_local! {
            /// The rethrown error still points into it, so it is kept until the next.
            static LAST: ManuallyDrop<Cell<Option<Caught>>> = const { ManuallyDrop::new(Cell::new(None)) };
        }
        static mut CALLBACK: MaybeUninit<pg_sys::ErrorContextCallback> = MaybeUninit::uninit();
        unsafe extern "C-unwind" fn swap_in(error: *mut c_void) {
            // SAFETY: an error in such a callback is allowed, and the frames that it leaves expect one.
            unsafe {
                pg_sys::error_context_stack = (*pg_sys::error_context_stack).previous;
                FlushErrorState();
                ReThrowError(error.cast())
            }
        }
        let Some(caught) = self.0.take() else { return };
        let arg = caught.0.cast();
        LAST.with(|last| last.set(Some(caught)));
        // SAFETY: the callback and its error outlive the stand-in.
        unsafe {
            let (callback, previous) = ((&raw mut CALLBACK).cast(), pg_sys::error_context_stack);
            std::ptr::write(callback, pg_sys::ErrorContextCallback { previous, callback: Some(swap_in), arg });
            pg_sys::error_context_stack = callback;
        }
    }
}

/// Runs `body` as `PG_TRY` would.
///
/// # Safety
/// `body` must own nothing with a destructor, and must call only unguarded C functions.
#[inline]
pub(super) unsafe fn try_protect<T>(body: impl FnOnce() -> T) -> Result<T, Caught> {
    #[cold]
    fn take_error() -> Caught {
        let home = Scratch::new();
        // SAFETY: an error is in hand.
        let error = home.memory().enter(|| unsafe { (pg_sys::CopyErrorData(), FlushErrorState()).0 });
        Caught(error, home)
    }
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
        (pg_sys::PG_exception_stack, pg_sys::error_context_stack) = (handlers, contexts);
        if jumped == 0 {
            return Ok(result.assume_init());
        }
        pg_sys::CurrentMemoryContext = memory;
        Err(take_error())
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

/// Runs `body`, and gives back an error that was raised or came through [`protect`].
pub fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Caught> {
    catch_unwind(AssertUnwindSafe(body)).map_err(|mut payload| {
        payload.downcast_mut::<Thrown>().and_then(|thrown| thrown.0.take()).unwrap_or_else(|| resume_unwind(payload))
    })
}

/// Ends the call with an ERROR.
#[cold]
#[inline(never)]
pub fn raise(error: Error) -> ! {
    report(pg_sys::PGERROR, &error);
    unreachable!("an ERROR does not return")
}

/// Ends the connection with a FATAL error, and takes nothing from Rust's heap to do it.
pub(super) fn end_connection(sqlstate: &[u8; 5], message: &CStr) -> ! {
    // SAFETY: the steps of `ereport`.
    unsafe {
        errstart(pg_sys::FATAL as c_int, std::ptr::null());
        errcode(code_of(sqlstate));
        errmsg_internal(c"%s".as_ptr(), message.as_ptr());
        errfinish(c"pg_freshness".as_ptr(), 0, c"end_connection".as_ptr());
    }
    unreachable!("a FATAL error does not return")
}

fn code_of(sqlstate: &[u8; 5]) -> c_int {
    sqlstate.iter().rev().fold(0, |code, c| code << 6 | c_int::from(c - b'0'))
}

/// Sends a WARNING to the client.
pub fn warn(warning: &Error) {
    report(pg_sys::WARNING, warning);
}

/// Sends a NOTICE to the client.
pub fn notice(message: &str) {
    send(pg_sys::NOTICE, 0, message, None, None);
}

fn report(level: u32, error: &Error) {
    let report = error.report();
    send(level, code_of(report.kind.sqlstate()), &report.message, report.detail.as_deref(), report.hint.as_deref());
}

fn send(level: u32, code: c_int, message: &str, detail: Option<&str>, hint: Option<&str>) {
    // A NUL, which a bad binary value may hold, would cut the text short.
    let part = |part: &str| {
        let (end, rest) = part.char_indices().nth(LONGEST_MESSAGE).map_or((part.len(), ""), |(end, _)| (end, "..."));
        text::c_string(&(part[..end].replace('\0', "\\0") + rest))
    };
    let (message, detail, hint) = (part(message), detail.map(part), hint.map(part));
    // SAFETY: the steps of `ereport`, with every string passed as an argument and none as a format.
    unsafe {
        protect(|| {
            if errstart(level as c_int, std::ptr::null()) {
                errcode(code);
                errmsg_internal(c"%s".as_ptr(), message);
                detail.map(|detail| errdetail_internal(c"%s".as_ptr(), detail));
                hint.map(|hint| errhint(c"%s".as_ptr(), hint));
                errfinish(c"pg_freshness".as_ptr(), 0, c"report".as_ptr());
            }
        });
    }
}
