//! Text between the database's encoding and Rust's UTF-8.

use std::ffi::{CStr, c_char, c_int};
use std::sync::LazyLock;

use pgrx::pg_sys;

use super::memory;

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

/// Whether the database's encoding is UTF-8. A thread-local would cost a call in a shared library.
#[inline(always)]
fn is_utf8() -> bool {
    // SAFETY: it reads a variable that is set before any function runs.
    static IS_UTF8: LazyLock<bool> = LazyLock::new(|| unsafe { pg_sys::GetDatabaseEncoding() } == UTF8);
    *IS_UTF8
}

/// Database text as UTF-8. Bytes that have no meaning, as SQL_ASCII allows, raise PostgreSQL's own error.
#[inline(always)]
pub fn decode(bytes: &[u8]) -> &str {
    // SAFETY: a UTF-8 database holds nothing else.
    if is_utf8() { unsafe { std::str::from_utf8_unchecked(bytes) } } else { decode_other(bytes) }
}

/// As [`decode`], in a database of another encoding.
#[inline(never)]
fn decode_other(bytes: &[u8]) -> &str {
    if bytes.is_ascii() {
        // SAFETY: ASCII is UTF-8.
        return unsafe { std::str::from_utf8_unchecked(bytes) };
    }
    // SAFETY: the conversion validates, and returns its input or a C string in the current memory context.
    unsafe { std::str::from_utf8_unchecked(converted(bytes, |text, len| pg_sys::pg_server_to_any(text, len, UTF8))) }
}

/// UTF-8 as database text.
#[inline]
pub fn encode(text: &str) -> &[u8] {
    if is_utf8() || text.is_ascii() {
        return text.as_bytes();
    }
    // SAFETY: as in `decode`.
    unsafe { converted(text.as_bytes(), |text, len| pg_sys::pg_any_to_server(text, len, UTF8)) }
}

unsafe fn converted(bytes: &[u8], convert: impl FnOnce(*const c_char, c_int) -> *mut c_char) -> &[u8] {
    let result = convert(bytes.as_ptr().cast(), bytes.len() as c_int);
    // SAFETY: a result other than the input is a C string.
    if result.cast_const() == bytes.as_ptr().cast() { bytes } else { unsafe { CStr::from_ptr(result).to_bytes() } }
}

/// A C string in the current memory context and the database's encoding.
pub(super) fn c_string(text: &str) -> *mut c_char {
    c_bytes(encode(text))
}

/// A C string in the current memory context.
pub(super) fn c_bytes(bytes: &[u8]) -> *mut c_char {
    let copy = memory::allocate(bytes.len() + 1);
    // SAFETY: `copy` has room for the bytes and the terminator.
    unsafe {
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy.add(bytes.len()).write(0);
    }
    copy.cast()
}

/// Part of a message. A NUL, which a bad binary value may hold, would cut it short.
pub(super) fn message(text: &str) -> *const c_char {
    c_string(&text.replace('\0', "\\0"))
}

/// # Safety
/// `text` is a C string in the database's encoding that outlives `'a`.
pub(super) unsafe fn from_c<'a>(text: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    decode(unsafe { CStr::from_ptr(text) }.to_bytes())
}

/// An identifier, quoted if it needs to be.
pub fn quote_identifier(name: &str) -> String {
    // SAFETY: a C string in, a C string out.
    unsafe { from_c(pg_sys::quote_identifier(c_string(name))) }.to_owned()
}
