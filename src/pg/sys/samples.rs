//! An aggregate's state of timed values of any type. It lives in the aggregate's memory, so that a hash aggregate
//! counts it against `work_mem`.

use std::cmp::Ordering;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};

use super::call::{Any, Argument, Call, Output};
use super::datum::{Oid, base_type, varlena_bytes};
use super::error::protect;
use super::summary::in_aggregate;
use super::{memory, text};
use crate::model::error::{Kind, Result};
use crate::model::time::Timestamp;

unsafe extern "C-unwind" {
    fn FunctionCall2Coll(function: *mut pg_sys::FmgrInfo, collation: Oid, left: Datum, right: Datum) -> Datum;
}

/// As many as fit in PostgreSQL's largest allocation.
const MAX_SAMPLES: usize = 1 << 25;
/// As many as fit in 256 bytes; palloc rounds up to a power of two.
const FIRST_CAPACITY: usize = 10;

/// A value that is not NULL, of the type that its [`Order`] was made for.
#[derive(Clone, Copy, PartialEq)]
pub struct Reading(Held);

#[derive(Clone, Copy, PartialEq)]
enum Held {
    Datum(Datum),
    /// A varlena with a one-byte header, padded with zeros. Most prices fit, and cost no allocation or cache miss.
    Short(u64),
}

impl Reading {
    /// It may point into `self`.
    #[inline]
    fn datum(&self) -> Datum {
        match &self.0 {
            Held::Datum(datum) => *datum,
            Held::Short(bytes) => std::ptr::from_ref(bytes).into(),
        }
    }
}

/// How the values of one type compare. It points only to what lasts as long as the call site.
#[derive(Clone, Copy)]
pub struct Order {
    entry: *mut pg_sys::TypeCacheEntry,
    collation: Oid,
}

impl Order {
    /// For the type of a call's argument.
    pub fn of(argument: Any<'_>) -> Self {
        let wanted = pg_sys::TYPECACHE_CMP_PROC_FINFO as i32;
        // SAFETY: a catalog look-up; the type cache never frees an entry.
        unsafe {
            Self {
                entry: pg_sys::lookup_type_cache(base_type(argument.type_oid()), wanted),
                collation: (*argument.call.info).fncollation,
            }
        }
    }

    /// Whether the type can be sorted. If not, `compare` goes by the bytes.
    #[inline]
    pub fn is_defined(self) -> bool {
        // SAFETY: the entry is live.
        unsafe { (*self.entry).cmp_proc_finfo.fn_oid != Oid::INVALID }
    }

    /// Zero, for a type of number, or false. It lasts as long as the call site.
    pub fn zero(self, call: Call<'_>) -> Option<Reading> {
        use pg_sys::{BOOLOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID, NUMERICOID};
        let types = [BOOLOID, INT2OID, INT4OID, INT8OID, FLOAT4OID, FLOAT8OID, NUMERICOID, MONEYOID, INTERVALOID];
        // SAFETY: the entry is live, and each of these built-in types reads "0".
        unsafe {
            let type_oid = (*self.entry).type_id;
            types.contains(&type_oid).then(|| {
                let (mut input, mut parameter) = (Oid::INVALID, Oid::INVALID);
                pg_sys::getTypeInputInfo(type_oid, &mut input, &mut parameter);
                let read = || pg_sys::OidInputFunctionCall(input, text::c_string("0"), parameter, -1);
                Reading(Held::Datum(memory::within((*(*call.info).flinfo).fn_mcxt, read)))
            })
        }
    }

    /// Compares two arguments that are declared alike with the one that this was made for; `None` if either is NULL.
    #[inline]
    pub fn between(self, left: Any<'_>, right: Any<'_>) -> Option<Ordering> {
        Some(self.compare(Reading(Held::Datum(left.datum()?)), Reading(Held::Datum(right.datum()?))))
    }

    /// Most neighbours are identical, and cost no call.
    #[inline]
    pub fn compare(self, one: Reading, other: Reading) -> Ordering {
        if one == other {
            return Ordering::Equal;
        }
        let (left, right) = (one.datum(), other.datum());
        // SAFETY: both datums are of the entry's type.
        unsafe {
            let function = &raw mut (*self.entry).cmp_proc_finfo;
            // A signed integer's datum is sign-extended.
            if matches!((*self.entry).type_id, pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID) {
                return (left.value() as i64).cmp(&(right.value() as i64));
            }
            match (self.is_defined(), (*self.entry).typbyval) {
                (true, _) => {
                    (protect(|| FunctionCall2Coll(function, self.collation, left, right)).value() as i32).cmp(&0)
                }
                (false, true) => left.value().cmp(&right.value()),
                (false, false) => self.bytes(left).cmp(self.bytes(right)),
            }
        }
    }

    /// # Safety
    /// `datum` is of the entry's type, which is passed by reference.
    #[inline]
    unsafe fn bytes<'a>(self, datum: Datum) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe {
            match (*self.entry).typlen {
                -1 => varlena_bytes(datum),
                -2 => std::ffi::CStr::from_ptr(datum.cast_mut_ptr()).to_bytes(),
                len => std::slice::from_raw_parts(datum.cast_mut_ptr(), len as usize),
            }
        }
    }
}

/// A reading and when it was taken; `None` is NULL.
pub type Sample = (Timestamp, Option<Reading>);

struct Buffer<T> {
    settings: T,
    order: Order,
    memory: pg_sys::MemoryContext,
    samples: *mut Sample,
    len: usize,
    capacity: usize,
}

/// An `internal` state: the samples so far, and settings that the first row fixed. NULL before the first row.
pub struct Samples<'a, T>(*mut Buffer<T>, PhantomData<&'a mut T>);

impl<'a, T: Copy> Argument<'a> for Option<Samples<'a, T>> {
    #[inline(always)]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        Ok(call.datum(*position - 1).map(|datum| Samples(datum.cast_mut_ptr(), PhantomData)))
    }
}

impl<T> Output for Samples<'_, T> {
    #[inline(always)]
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(self.0.into())
    }
}

impl<'a, T: Copy> Samples<'a, T> {
    /// An empty state for the current group.
    pub fn new(call: Call<'a>, order: Order, settings: T) -> Result<Self> {
        if !in_aggregate(call) {
            return Err(Kind::Unsupported.error("transition function called outside an aggregate"));
        }
        // SAFETY: in an aggregate there is a context, which lasts as long as the state.
        unsafe {
            let mut context = std::ptr::null_mut();
            pg_sys::AggCheckCallContext(call.info, &mut context);
            memory::within(context, || {
                let buffer = memory::allocate(size_of::<Buffer<T>>()).cast::<Buffer<T>>();
                let samples = memory::allocate(FIRST_CAPACITY * size_of::<Sample>()).cast();
                buffer.write(Buffer { settings, order, memory: context, samples, len: 0, capacity: FIRST_CAPACITY });
                Ok(Self(buffer, PhantomData))
            })
        }
    }

    /// What the state was made with.
    #[inline]
    pub fn settings(&self) -> (Order, T) {
        // SAFETY: the buffer is live.
        unsafe { ((*self.0).order, (*self.0).settings) }
    }

    /// Keeps a copy of `value`, which is of the order's type.
    #[inline]
    pub fn push(&mut self, at: Timestamp, value: Any<'_>) -> Result<()> {
        // SAFETY: the buffer is live, and has room once it has grown.
        unsafe {
            if (*self.0).len == (*self.0).capacity {
                self.grow()?;
            }
            let reading = value.datum().map(|datum| self.keep(datum));
            (*self.0).samples.add((*self.0).len).write((at, reading));
            (*self.0).len += 1;
        }
        Ok(())
    }

    /// The samples, which may be reordered.
    #[inline]
    pub fn as_mut_slice(&mut self) -> &mut [Sample] {
        // SAFETY: `len` samples were written.
        unsafe { std::slice::from_raw_parts_mut((*self.0).samples, (*self.0).len) }
    }

    /// Doubles the room.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        // SAFETY: the buffer is live, and its array came from palloc.
        unsafe {
            let buffer = &mut *self.0;
            if buffer.capacity == MAX_SAMPLES {
                return Err(Kind::LimitExceeded
                    .error(format!("a group has more than {MAX_SAMPLES} samples"))
                    .hint("Group by item, or use lag() and hazard_agg, which keeps no rows."));
            }
            buffer.capacity = (buffer.capacity * 2).min(MAX_SAMPLES);
            buffer.samples = pg_sys::repalloc(buffer.samples.cast(), buffer.capacity * size_of::<Sample>()).cast();
        }
        Ok(())
    }

    /// A reading that lasts as long as the state. One that repeats the last shares its copy.
    ///
    /// # Safety
    /// `datum` is of the order's type.
    #[inline]
    unsafe fn keep(&mut self, datum: Datum) -> Reading {
        // SAFETY: the caller's promise. Only a type that is not stored plain may be given a short header, and a
        // terminator does no harm to a value of fixed length.
        unsafe {
            let (order, context) = ((*self.0).order, (*self.0).memory);
            let entry = &*order.entry;
            if entry.typbyval {
                return Reading(Held::Datum(datum));
            }
            let (bytes, mut short) = (order.bytes(datum), [0; 8]);
            if entry.typlen == -1 && entry.typstorage as u8 != pg_sys::TYPSTORAGE_PLAIN && bytes.len() < short.len() {
                short[1..=bytes.len()].copy_from_slice(bytes);
                pgrx::set_varsize_1b(short.as_mut_ptr().cast(), bytes.len() as i32 + 1);
                return Reading(Held::Short(u64::from_ne_bytes(short)));
            }
            match self.as_mut_slice().last() {
                Some(&(_, Some(last))) if order.bytes(last.datum()) == bytes => last,
                _ => Reading(Held::Datum(memory::within(context, || match entry.typlen {
                    -1 => pg_sys::pg_detoast_datum_copy(datum.cast_mut_ptr()).into(),
                    _ => text::c_bytes(bytes).into(),
                }))),
            }
        }
    }
}
