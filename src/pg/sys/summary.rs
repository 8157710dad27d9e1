//! Summary types as datums: a varlena header, the format tag, and then the words, aligned so that they are read and
//! changed where they lie. Declare the type with `ALIGNMENT = double`.
//!
//! An aggregate takes its state as [`State`] and returns it. Give it an empty summary as `INITCOND` and strict
//! functions, and PostgreSQL skips the rows with a NULL.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use pgrx::pg_sys::{self, Datum, NodeTag};

use super::call::{Argument, Call, Output};
use super::datum::{FromDatum, IntoDatum, Oid};
use super::{enums, memory, text};
use crate::model::error::{Result, required};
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
    life: PhantomData<&'a mut S>,
}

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
        type_oid == enums::own_type(S::NAME)
    }

    #[inline]
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the datum is a summary, so `len` words follow its header.
        unsafe {
            let (header, len) = open::<S>(datum, false)?;
            Ok(Self(std::slice::from_raw_parts(header.add(1).cast(), len), PhantomData))
        }
    }
}

impl<S> Built<S> {
    pub fn new(words: Vec<u64>) -> Self {
        Self(words, PhantomData)
    }
}

impl<S: Summary> IntoDatum for Built<S> {
    fn type_oid() -> Oid {
        enums::own_type(S::NAME)
    }

    fn into_datum(self) -> Option<Datum> {
        Some(allocate::<S>(&self.0, self.0.len()).into())
    }
}

impl<'a, S: Summary> Argument<'a> for State<'a, S> {
    #[inline(always)]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        let datum = required(call.datum(*position - 1), "state")?;
        // SAFETY: the datum is a summary, and an aggregate owns its state.
        let (header, len) = unsafe { open::<S>(datum, !in_aggregate(call)) }?;
        Ok(Self { header, len, life: PhantomData })
    }
}

impl<S> Output for State<'_, S> {
    #[inline(always)]
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(self.header.into())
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
            self.header = allocate::<S>(self, len);
        } else {
            // SAFETY: the value is ours, and only gets shorter.
            unsafe { pgrx::set_varsize_4b(self.header.cast(), ((len + 1) * WORD) as i32) };
        }
        self.len = len;
    }
}

/// `AggCheckCallContext`, without the call.
#[inline(always)]
pub(super) fn in_aggregate(call: Call<'_>) -> bool {
    // SAFETY: the context is null or a node.
    let node = unsafe { (*call.info).context.as_ref() };
    node.is_some_and(|node| matches!(node.type_, NodeTag::T_AggState | NodeTag::T_WindowAggState))
}

/// A summary's header and number of words. It is copied if it is packed or toasted, or if `copy` says so.
///
/// # Safety
/// `datum` is of type `S`.
#[inline(always)]
unsafe fn open<S: Summary>(datum: Datum, copy: bool) -> Result<(*mut Header, usize)> {
    // SAFETY: the caller's promise; a plain value is at least a header long.
    unsafe {
        let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
        if copy || !value.cast::<u64>().is_aligned() || !pgrx::varatt_is_4b_u(value) {
            value = plain_copy(value);
        }
        match (*value.cast::<Header>()).format {
            format if format == S::FORMAT => Ok((value.cast(), pgrx::varsize_4b(value) / WORD - 1)),
            format => Err(summary::unknown_format::<S>(format)),
        }
    }
}

/// Out of line, to keep pgrx's guard off the path of each row.
#[inline(never)]
unsafe fn plain_copy(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena {
    // SAFETY: the caller passes a varlena.
    unsafe { pg_sys::pg_detoast_datum_copy(value) }
}

/// A summary of `len` words in the current memory context: `words`, and then zeros.
#[inline(never)]
fn allocate<S: Summary>(words: &[u64], len: usize) -> *mut Header {
    assert!(words.len() <= len);
    let header = memory::allocate((len + 1) * WORD).cast::<Header>();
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

/// A `cstring`: the argument of an input function, or the result of an output function.
pub struct Literal(pub String);

impl FromDatum<'_> for Literal {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::CSTRINGOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the datum is a C string.
        Ok(Self(text::decode(unsafe { CStr::from_ptr(datum.cast_mut_ptr()) }.to_bytes()).to_owned()))
    }
}

impl Output for Literal {
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(text::c_string(&self.0).into())
    }
}

/// The argument of a receive function: the rest of the message, which this consumes.
pub struct Message<'a>(pub &'a [u8]);

impl<'a> Argument<'a> for Message<'a> {
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        let datum = required(call.datum(*position - 1), "message")?;
        // SAFETY: a receive function is passed a `StringInfo` whose cursor is within its data.
        unsafe {
            let buffer = &mut *datum.cast_mut_ptr::<pg_sys::StringInfoData>();
            let start = std::mem::replace(&mut buffer.cursor, buffer.len) as usize;
            Ok(Self(std::slice::from_raw_parts(buffer.data.add(start).cast(), buffer.len as usize - start)))
        }
    }
}

/// The result of a send function.
pub struct Bytes(pub Vec<u8>);

impl Output for Bytes {
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        self.0.as_slice().into_datum()
    }
}

/// Exports a summary type's input, output, receive and send functions under the given names, and then, for a type
/// that can be merged, its combine function, which is also the transition function of its `rollup`.
macro_rules! export_summary {
    ($type:ty: $input:ident, $output:ident, $receive:ident, $send:ident $(, $combine:ident)?) => {
        const _: () = {
            use $crate::model::{error::Result, summary};
            use $crate::pg::sys::summary as sys;

            fn $input(text: sys::Literal) -> Result<sys::Built<$type>> {
                summary::parse::<$type>(&text.0).map(sys::Built::new)
            }

            fn $output(value: sys::Stored<'_, $type>) -> Result<sys::Literal> {
                Ok(sys::Literal(summary::print::<$type>(&value)))
            }

            fn $receive(message: sys::Message<'_>) -> Result<sys::Built<$type>> {
                summary::decode::<$type>(message.0).map(sys::Built::new)
            }

            fn $send(value: sys::Stored<'_, $type>) -> Result<sys::Bytes> {
                Ok(sys::Bytes(summary::encode::<$type>(&value)))
            }

            $(fn $combine<'a>(
                mut state: sys::State<'a, $type>,
                other: sys::Stored<'a, $type>,
            ) -> Result<sys::State<'a, $type>> {
                <$type as summary::Merge>::merge(&mut state, &other).map(|()| state)
            })?

            $crate::pg::sys::call::export!($input, $output, $receive, $send $(, $combine)?);
        };
    };
}

pub(crate) use export_summary;
