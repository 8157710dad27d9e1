//! Summary types as datums: a varlena header, the format tag, and then the words, aligned so that they are read and
//! changed where they lie. Declare the type with `ALIGNMENT = double`. pgrx's derived types decode and encode their
//! state for every row, and `PgVarlena` has a fixed size.
//!
//! An aggregate takes its state as [`State`] and returns it. Give it an empty summary as `INITCOND` and strict
//! functions, and PostgreSQL skips the rows with a NULL.

use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use pgrx::pg_sys::{self, Datum, NodeTag};

use super::call::{Call, argument, result, sql_type};
use super::datum::{FromDatum, IntoDatum, Oid};
use super::error::raise;
use super::extension::own_type;
use super::memory::Memory;
use super::text;
use crate::model::error::Result;
use crate::model::summary::{self, Summary, Words};

const WORD: usize = size_of::<u64>();

/// The word before a summary's own.
#[repr(C)]
struct Header {
    size: u32,
    format: u32,
}

/// A summary as an argument or a column.
pub struct Stored<'a, S>(&'a [u64], PhantomData<S>);

/// A new summary as a result or a parameter. The words must be valid.
pub struct Built<S>(Vec<u64>, PhantomData<S>);

/// The first argument of a transition or combine function, and its result. Outside an aggregate it is a copy.
pub struct State<'a, S> {
    header: *mut Header,
    len: usize,
    memory: Memory<'a>,
    of: PhantomData<S>,
}

sql_type!([S: Summary] Stored<'_, S>, Ok(SqlMappingRef::As(S::NAME)));
argument!(['a, S: Summary] Stored<'a, S>, |call, position| {
    call.datum(position).and_then(|datum| plain::<S>(datum)).map_or_else(|| call.read_slowly(position), |header| Stored::at(header))
});
sql_type!([S: Summary] Built<S>, Ok(SqlMappingRef::As(S::NAME)));
result!([S: Summary] Built<S>);
sql_type!([S: Summary] State<'_, S>, Ok(SqlMappingRef::As(S::NAME)));
// An aggregate owns its state, which is its first argument.
argument!(['a, S: Summary] State<'a, S>, |call, position| {
    let own = call.datum(position).filter(|_| position == 0 && in_aggregate(call)).and_then(|datum| plain::<S>(datum));
    let header = own.unwrap_or_else(|| copy_of_argument::<S>(call, position));
    State { header, len: words_in(header), memory: call.memory(), of: PhantomData }
});
result!([S] State<'_, S>, |state| Some(Datum::from(state.header)));

impl<S> Clone for Stored<'_, S> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<S> Copy for Stored<'_, S> {}

impl<S> Deref for Stored<'_, S> {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        self.0
    }
}

impl<'a, S: Summary> FromDatum<'a> for Stored<'a, S> {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == own_type(S::NAME)
    }

    #[inline]
    unsafe fn from_datum(datum: Datum, memory: Memory<'a>) -> Result<Self> {
        // SAFETY: the datum is a summary.
        unsafe { Ok(Self::at(plain::<S>(datum).map_or_else(|| copy::<S>(datum, memory), Ok)?)) }
    }
}

impl<S> Stored<'_, S> {
    /// # Safety
    /// `header` is that of a plain summary, which outlives the result.
    #[inline(always)]
    unsafe fn at(header: *mut Header) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { std::slice::from_raw_parts(header.add(1).cast(), words_in(header)) }, PhantomData)
    }
}

impl<S> Built<S> {
    pub fn new(words: Vec<u64>) -> Self {
        Self(words, PhantomData)
    }
}

// SAFETY: `allocate` lays a summary out.
unsafe impl<S: Summary> IntoDatum for Built<S> {
    fn type_oid() -> Oid {
        own_type(S::NAME)
    }

    fn to_datum(&self, memory: Memory<'_>) -> Option<Datum> {
        Some(allocate::<S>(&self.0, self.0.len(), memory).into())
    }
}

impl<S> Deref for State<'_, S> {
    type Target = [u64];

    #[inline(always)]
    fn deref(&self) -> &[u64] {
        // SAFETY: `len` aligned words follow the header.
        unsafe { std::slice::from_raw_parts(self.header.add(1).cast(), self.len) }
    }
}

impl<S> DerefMut for State<'_, S> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `deref`, and they are ours to change.
        unsafe { std::slice::from_raw_parts_mut(self.header.add(1).cast(), self.len) }
    }
}

impl<S: Summary> Words for State<'_, S> {
    /// When a function returns a new state, the executor copies it into the aggregate's memory and frees the old.
    #[inline]
    fn set_len(&mut self, len: usize) {
        if len > self.len {
            self.header = allocate::<S>(self, len, self.memory);
        } else {
            // SAFETY: the value is ours, and only gets shorter.
            unsafe { pgrx::set_varsize_4b(self.header.cast(), ((len + 1) * WORD) as i32) };
        }
        self.len = len;
    }
}

/// `AggCheckCallContext`, without the call.
#[inline(always)]
fn in_aggregate(call: Call<'_>) -> bool {
    // SAFETY: the context is null or a node.
    let node = unsafe { (*call.info).context.as_ref() };
    node.is_some_and(|node| matches!(node.type_, NodeTag::T_AggState | NodeTag::T_WindowAggState))
}

/// A summary's header, unless it is packed, toasted or of another format.
///
/// # Safety
/// `datum` is of type `S`.
#[inline(always)]
unsafe fn plain<S: Summary>(datum: Datum) -> Option<*mut Header> {
    let header = datum.cast_mut_ptr::<Header>();
    // SAFETY: the caller's promise; a plain value is at least a header long.
    unsafe { header.cast::<u64>().is_aligned() && pgrx::varatt_is_4b_u(header.cast()) && (*header).format == S::FORMAT }
        .then_some(header)
}

/// # Safety
/// `header` is that of a plain summary.
#[inline(always)]
unsafe fn words_in(header: *mut Header) -> usize {
    // SAFETY: the caller's promise.
    unsafe { pgrx::varsize_4b(header.cast()) / WORD - 1 }
}

/// A plain copy.
///
/// # Safety
/// `datum` is of type `S`.
#[inline(never)]
unsafe fn copy<S: Summary>(datum: Datum, memory: Memory<'_>) -> Result<*mut Header> {
    // SAFETY: the caller's promise.
    memory.enter(|| unsafe {
        let header = pg_sys::pg_detoast_datum_copy(datum.cast_mut_ptr()).cast::<Header>();
        if (*header).format == S::FORMAT { Ok(header) } else { Err(summary::unknown_format::<S>((*header).format)) }
    })
}

/// # Safety
/// The call has an argument of type `S` there.
#[cold]
#[inline(never)]
unsafe fn copy_of_argument<S: Summary>(call: Call<'_>, position: usize) -> *mut Header {
    // SAFETY: the caller's promise.
    unsafe { copy::<S>(call.required(position), call.memory()) }.unwrap_or_else(|error| raise(error))
}

/// A summary of `len` words: `words`, and then zeros.
#[inline(never)]
fn allocate<S: Summary>(words: &[u64], len: usize, memory: Memory<'_>) -> *mut Header {
    assert!(words.len() <= len);
    let header = memory.allocate(len.saturating_add(1).saturating_mul(WORD)).cast::<Header>();
    // SAFETY: there is room for the header and `len` words; palloc refuses what a header cannot hold.
    unsafe {
        header.write(Header { size: 0, format: S::FORMAT });
        pgrx::set_varsize_4b(header.cast(), ((len + 1) * WORD) as i32);
        let body = header.add(1).cast::<u64>();
        body.copy_from_nonoverlapping(words.as_ptr(), words.len());
        body.add(words.len()).write_bytes(0, len - words.len());
    }
    header
}

/// The argument of an input function.
pub struct Literal<'a>(pub &'a str);

sql_type!([] Literal<'_>, "cstring");
argument!(['a] Literal<'a>, |call, position| {
    Literal(text::borrow_c(call.required(position).cast_mut_ptr(), call.memory()))
});

/// The argument of a receive function: the rest of the message, which this consumes.
pub struct Message<'a>(pub &'a [u8]);

sql_type!([] Message<'_>, "internal");
// It is passed a `StringInfo` whose cursor is within its data.
argument!(['a] Message<'a>, |call, position| {
    let buffer = &mut *call.required(position).cast_mut_ptr::<pg_sys::StringInfoData>();
    let start = std::mem::replace(&mut buffer.cursor, buffer.len) as usize;
    Message(std::slice::from_raw_parts(buffer.data.add(start).cast(), buffer.len as usize - start))
});
