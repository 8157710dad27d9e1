//! An aggregate's state of timed values of any type. It lives in the aggregate's memory, so that a hash aggregate
//! counts it against `work_mem`, as it would not a `Vec`.

use std::cmp::Ordering;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};

use super::call::{AnyArg, argument, result, sql_type};
use super::datum::{Oid, Value, base_type, varlena_bytes};
use super::error::protect;
use super::internal::Internal;
use super::memory::Memory;
use super::text;
use crate::model::error::{Kind, Result};
use crate::model::time::Timestamp;

unsafe extern "C-unwind" {
    fn FunctionCall2Coll(function: *mut pg_sys::FmgrInfo, collation: Oid, left: Datum, right: Datum) -> Datum;
}

/// As many as fit in PostgreSQL's largest allocation.
const MAX_SAMPLES: usize = 1 << 25;
/// As many as fit in 256 bytes; palloc rounds up to a power of two.
const FIRST_CAPACITY: usize = 10;

/// A value that is not NULL. `'r` stands for one state's readings, so that they meet no others.
#[derive(Clone, Copy, PartialEq)]
pub struct Sampled<'r>(Held, PhantomData<fn(&'r ()) -> &'r ()>);

#[derive(Clone, Copy, PartialEq)]
enum Held {
    Datum(Datum),
    /// A varlena with a one-byte header, padded with zeros. Most prices fit, and cost no allocation or cache miss.
    Short(u64),
}

impl Held {
    /// It may point into `self`.
    #[inline]
    fn datum(&self) -> Datum {
        match self {
            Self::Datum(datum) => *datum,
            Self::Short(bytes) => std::ptr::from_ref(bytes).into(),
        }
    }
}

/// How the values of one type compare.
#[derive(Clone, Copy)]
pub struct Order {
    entry: *mut pg_sys::TypeCacheEntry,
    type_oid: Oid,
    collation: Oid,
}

impl Order {
    /// For the type of a call's argument.
    pub fn of(argument: AnyArg<'_>) -> Self {
        let (type_oid, wanted) = (argument.type_oid(), pg_sys::TYPECACHE_CMP_PROC_FINFO as i32);
        // SAFETY: a catalog look-up; the type cache never frees an entry.
        unsafe {
            let entry = pg_sys::lookup_type_cache(base_type(type_oid), wanted);
            Self { entry, type_oid, collation: (*argument.call.info).fncollation }
        }
    }

    /// Whether the type can be sorted. If not, values are compared by their bytes.
    #[inline]
    pub fn is_defined(self) -> bool {
        // SAFETY: the entry is live.
        unsafe { (*self.entry).cmp_proc_finfo.fn_oid != Oid::INVALID }
    }

    /// Compares two values of the type; `None` if either is NULL.
    pub fn between(self, left: Value<'_>, right: Value<'_>) -> Option<Ordering> {
        let (one, other) = (Held::Datum(left.datum?), Held::Datum(right.datum?));
        assert!([left, right].iter().all(|value| value.type_oid == self.type_oid));
        // SAFETY: the types were just checked.
        Some(unsafe { self.compare(one, other) })
    }

    /// Zero, for a type of number, or false.
    fn zero(self, memory: Memory<'_>) -> Option<Held> {
        use pg_sys::{BOOLOID, FLOAT4OID, FLOAT8OID, INT2OID, INT4OID, INT8OID, INTERVALOID, MONEYOID, NUMERICOID};
        let types = [BOOLOID, INT2OID, INT4OID, INT8OID, FLOAT4OID, FLOAT8OID, NUMERICOID, MONEYOID, INTERVALOID];
        let (type_oid, mut input, mut parameter) = (base_type(self.type_oid), Oid::INVALID, Oid::INVALID);
        // SAFETY: each of these built-in types reads "0".
        let read = || unsafe {
            pg_sys::getTypeInputInfo(type_oid, &mut input, &mut parameter);
            Held::Datum(pg_sys::OidInputFunctionCall(input, text::c_string("0"), parameter, -1))
        };
        types.contains(&type_oid).then(|| memory.enter(read))
    }

    /// Most neighbours are identical, and cost no call.
    ///
    /// # Safety
    /// Both are of the type.
    #[inline]
    unsafe fn compare(self, one: Held, other: Held) -> Ordering {
        if one == other {
            return Ordering::Equal;
        }
        let (left, right) = (one.datum(), other.datum());
        // SAFETY: the caller's promise.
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
    /// `datum` is of the type, which is passed by reference. The bytes last no longer than the current context.
    #[inline]
    unsafe fn bytes<'a>(self, datum: Datum) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe {
            match (*self.entry).typlen {
                -1 => varlena_bytes(datum, Memory::current()),
                -2 => std::ffi::CStr::from_ptr(datum.cast_mut_ptr()).to_bytes(),
                len => std::slice::from_raw_parts(datum.cast_mut_ptr(), len as usize),
            }
        }
    }
}

/// A reading and when it was taken; `None` is NULL.
pub type Sample<'r> = (Timestamp, Option<Sampled<'r>>);

/// The type of one state's readings.
#[derive(Clone, Copy)]
pub struct Scale<'r> {
    order: Order,
    zero: Option<Sampled<'r>>,
    /// The call site and the argument that give the readings.
    origin: (*mut pg_sys::FmgrInfo, usize),
}

impl<'r> Scale<'r> {
    pub fn is_ordered(&self) -> bool {
        self.order.is_defined()
    }

    pub fn zero(&self) -> Option<Sampled<'r>> {
        self.zero
    }

    #[inline]
    pub fn compare(&self, one: Sampled<'r>, other: Sampled<'r>) -> Ordering {
        // SAFETY: only this state's readings have this lifetime.
        unsafe { self.order.compare(one.0, other.0) }
    }
}

struct Buffer<T> {
    settings: T,
    /// It is kept by the call site, which outlives the state.
    scale: *const Scale<'static>,
    memory: pg_sys::MemoryContext,
    samples: *mut Sample<'static>,
    len: u32,
    capacity: u32,
}

/// An `internal` state: the samples so far, and settings that the first row fixed.
pub struct Samples<'a, T>(Internal<'a, Buffer<T>>);

sql_type!([T] Samples<'_, T>, "internal");
argument!(['a, T] Samples<'a, T>, |call, position| Samples(Internal::at(call, position)));
result!([T] Samples<'_, T>, |samples| samples.0.datum());

impl<T: Copy + 'static> Samples<'_, T> {
    /// Keeps a copy of `value` if it has a time, and returns the settings, which `settle` gives at the first row.
    #[inline(always)]
    pub fn push(
        &mut self,
        at: Option<Timestamp>,
        value: AnyArg<'_>,
        settle: impl FnOnce(&Scale<'_>) -> Result<T>,
    ) -> Result<T> {
        // SAFETY: the call is in progress.
        let origin = (unsafe { (*value.call.info).flinfo }, value.position);
        let buffer = self.0.get_or_make(|memory| {
            value.call.with_site(|scale: &mut Option<Scale<'static>>| {
                let scale = scale.get_or_insert_with(|| {
                    let order = Order::of(value);
                    Scale { order, zero: order.zero(value.call.site_memory()).map(Sampled::new), origin }
                });
                let (samples, capacity) =
                    (memory.allocate(FIRST_CAPACITY * size_of::<Sample>()).cast(), FIRST_CAPACITY);
                Ok(Buffer {
                    settings: settle(scale)?,
                    scale,
                    memory: memory.0,
                    samples,
                    len: 0,
                    capacity: capacity as u32,
                })
            })
        })?;
        let Some(at) = at else { return Ok(buffer.settings) };
        // SAFETY: the value is checked to come from where the scale's did, and there is room once the array has grown.
        unsafe {
            assert!((*buffer.scale).origin == origin);
            if buffer.len == buffer.capacity {
                buffer.grow()?;
            }
            let reading = value.datum().map(|datum| Sampled::new(buffer.keep(datum)));
            buffer.samples.add(buffer.len as usize).write((at, reading));
        }
        buffer.len += 1;
        Ok(buffer.settings)
    }

    /// Lends the samples, which may be reordered; `None` before the first row.
    #[inline]
    pub fn read<R>(&mut self, body: impl for<'r> FnOnce(T, &Scale<'r>, &mut [Sample<'r>]) -> R) -> Option<R> {
        let Buffer { settings, scale, samples, len, .. } = *self.0.get()?;
        // SAFETY: the scale is live, and `len` samples were written.
        Some(unsafe { body(settings, &*scale, std::slice::from_raw_parts_mut(samples, len as usize)) })
    }
}

impl Sampled<'_> {
    #[inline(always)]
    fn new(held: Held) -> Self {
        Self(held, PhantomData)
    }
}

impl<T> Buffer<T> {
    /// Doubles the room.
    #[cold]
    fn grow(&mut self) -> Result<()> {
        if self.capacity as usize == MAX_SAMPLES {
            return Err(Kind::LimitExceeded
                .error(format!("a group has more than {MAX_SAMPLES} samples"))
                .hint("Group by item, or use lag() and hazard_agg, which keeps no rows."));
        }
        let capacity = (self.capacity as usize * 2).min(MAX_SAMPLES);
        // SAFETY: the array came from palloc.
        self.samples = unsafe { pg_sys::repalloc(self.samples.cast(), capacity * size_of::<Sample>()) }.cast();
        self.capacity = capacity as u32;
        Ok(())
    }

    /// A reading that lasts as long as the state. One that repeats the last shares its copy.
    ///
    /// # Safety
    /// `datum` is of the scale's type.
    #[inline]
    unsafe fn keep(&mut self, datum: Datum) -> Held {
        // SAFETY: the caller's promise. Only a type that is not stored plain may be given a short header, and a
        // terminator does no harm to a value of fixed length.
        unsafe {
            let (order, memory) = ((*self.scale).order, Memory::from_raw(self.memory));
            let entry = &*order.entry;
            if entry.typbyval {
                return Held::Datum(datum);
            }
            let (bytes, mut short) = (order.bytes(datum), [0; 8]);
            if entry.typlen == -1 && entry.typstorage as u8 != pg_sys::TYPSTORAGE_PLAIN && bytes.len() < short.len() {
                short[1..=bytes.len()].copy_from_slice(bytes);
                pgrx::set_varsize_1b(short.as_mut_ptr().cast(), bytes.len() as i32 + 1);
                return Held::Short(u64::from_ne_bytes(short));
            }
            match std::slice::from_raw_parts(self.samples, self.len as usize).last() {
                Some(&(_, Some(Sampled(last, _)))) if order.bytes(last.datum()) == bytes => last,
                _ if entry.typlen == -1 => {
                    Held::Datum(memory.enter(|| pg_sys::pg_detoast_datum_copy(datum.cast_mut_ptr())).into())
                }
                _ => Held::Datum(text::c_bytes(bytes, memory).into()),
            }
        }
    }
}
