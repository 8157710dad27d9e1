//! Text between the database's encoding and Rust's UTF-8. pgrx does not convert.

use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pgrx::pg_sys;

use super::call::sql_type;
use super::datum::{IntoDatum, into_datum, varlena};
use super::jsonb::{Json, RawText};
use super::memory::{self, Memory};
use crate::model::verdict::label::Label;

const UTF8: c_int = pg_sys::pg_enc::PG_UTF8 as c_int;

// A label is ASCII, which every server encoding spells alike.
sql_type!([] Label, "text");
into_datum!(Label, TEXTOID, |label, memory| varlena(label.as_bytes(), memory));

/// Set once the database is found to be UTF-8. A thread-local would cost a call in a shared library.
static IS_UTF8: AtomicBool = AtomicBool::new(false);

#[inline(always)]
fn is_utf8() -> bool {
    #[cold]
    fn find_out() -> bool {
        // SAFETY: it reads a variable that is set before any function runs.
        IS_UTF8.store(unsafe { pg_sys::GetDatabaseEncoding() } == UTF8, Relaxed);
        IS_UTF8.load(Relaxed)
    }
    IS_UTF8.load(Relaxed) || find_out()
}

/// A text datum as it lies, unless it must first be fetched, decompressed or converted.
///
/// # Safety
/// `datum` is text that outlives `'a`.
#[inline(always)]
pub(super) unsafe fn plain<'a>(datum: pg_sys::Datum) -> Option<&'a str> {
    let value = datum.cast_mut_ptr::<pg_sys::varlena>();
    // SAFETY: the caller's promise; a UTF-8 database holds nothing else.
    unsafe {
        let (header, size) = match () {
            () if pgrx::varatt_is_4b_u(value) => (pg_sys::VARHDRSZ, pgrx::varsize_4b(value)),
            () if pgrx::varatt_is_1b(value) && !pgrx::varatt_is_1b_e(value) => (1, pgrx::varsize_1b(value)),
            () => return None,
        };
        let bytes = std::slice::from_raw_parts(value.cast::<u8>().add(header), size - header);
        IS_UTF8.load(Relaxed).then(|| std::str::from_utf8_unchecked(bytes))
    }
}

/// Database text as UTF-8. Bytes that have no meaning, as SQL_ASCII allows, raise PostgreSQL's own error.
///
/// # Safety
/// `bytes` is text from the database.
#[inline(always)]
pub(super) unsafe fn decode<'a>(bytes: &'a [u8], memory: Memory<'a>) -> &'a str {
    let utf8 = if is_utf8() { bytes } else { convert(bytes, memory, pg_sys::pg_server_to_any) };
    // SAFETY: a UTF-8 database holds nothing else, and the conversion validates.
    unsafe { std::str::from_utf8_unchecked(utf8) }
}

/// UTF-8 as database text.
#[inline]
pub(super) fn encode<'a>(text: &'a str, memory: Memory<'a>) -> &'a [u8] {
    if is_utf8() { text.as_bytes() } else { convert(text.as_bytes(), memory, pg_sys::pg_any_to_server) }
}

impl<'a> RawText<'a> {
    /// The text, unless it would have to be converted.
    #[inline]
    pub fn as_utf8(self) -> Option<&'a str> {
        std::str::from_utf8(self.0).ok().filter(|text| is_utf8() || text.is_ascii())
    }
}

/// JSON text that has not been converted, since that may fail.
pub enum RawJson {
    Utf8(String),
    Undecoded { encoding: String, bytes: Vec<u8> },
}

/// As `jsonb` prints it.
pub fn raw_json(json: Json<'_>) -> RawJson {
    // SAFETY: an output function takes a value of its type, and both functions return a C string.
    memory::with_current(|memory| unsafe {
        let printed = pgrx::direct_function_call::<&CStr>(pg_sys::jsonb_out, &[json.to_datum(memory)]);
        let text = RawText(printed.unwrap_or_default().to_bytes());
        match text.as_utf8() {
            Some(text) => RawJson::Utf8(text.to_owned()),
            None => RawJson::Undecoded { encoding: from_c(pg_sys::GetDatabaseEncodingName()), bytes: text.0.to_vec() },
        }
    })
}

type Conversion = unsafe fn(*const c_char, c_int, c_int) -> *mut c_char;

#[inline(never)]
fn convert<'a>(bytes: &'a [u8], memory: Memory<'a>, conversion: Conversion) -> &'a [u8] {
    if bytes.is_ascii() {
        return bytes;
    }
    // SAFETY: a conversion returns its input, or a C string in the current memory context.
    unsafe {
        let result = memory.enter(|| conversion(bytes.as_ptr().cast(), bytes.len() as c_int, UTF8));
        if result.cast_const() == bytes.as_ptr().cast() { bytes } else { CStr::from_ptr(result).to_bytes() }
    }
}

/// A C string in the current memory context and the database's encoding.
pub(super) fn c_string(text: &str) -> *mut c_char {
    memory::with_current(|memory| c_bytes(encode(text, memory), memory))
}

pub(super) fn c_bytes(bytes: &[u8], memory: Memory<'_>) -> *mut c_char {
    let copy = memory.allocate(bytes.len() + 1);
    // SAFETY: `copy` has room for the bytes and the terminator.
    unsafe {
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        copy.add(bytes.len()).write(0);
    }
    copy.cast()
}

/// # Safety
/// `text` is a C string in the database's encoding that outlives `'a`.
pub(super) unsafe fn borrow_c<'a>(text: *const c_char, memory: Memory<'a>) -> &'a str {
    // SAFETY: the caller's promise.
    unsafe { decode(CStr::from_ptr(text).to_bytes(), memory) }
}

/// # Safety
/// `text` is a C string in the database's encoding.
pub(super) unsafe fn from_c(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    memory::with_current(|memory| unsafe { borrow_c(text, memory) }.to_owned())
}

/// A name from the catalog. The few that need converting are kept for the connection.
pub(super) fn name(name: &pg_sys::NameData) -> &str {
    thread_local! {
        static CONVERTED: RefCell<HashSet<&'static str>> = RefCell::default();
    }
    // SAFETY: a name is a C string in the database's encoding.
    let converted = match unsafe { CStr::from_ptr(name.data.as_ptr()) }.to_str() {
        Ok(name) if is_utf8() || name.is_ascii() => return name,
        // SAFETY: as above.
        _ => unsafe { from_c(name.data.as_ptr()) },
    };
    CONVERTED.with_borrow_mut(|known| {
        let name = known.get(converted.as_str()).copied().unwrap_or_else(|| converted.leak());
        known.insert(name);
        name
    })
}

/// An identifier, quoted if it needs to be.
pub fn quote_identifier(name: &str) -> String {
    // SAFETY: a C string in, a C string out.
    unsafe { from_c(pg_sys::quote_identifier(c_string(name))) }
}
