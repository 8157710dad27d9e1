//! Rust values to and from the datums of rows and parameters. Unlike pgrx's traits, these tie a borrowed value to its
//! memory, and convert text to and from the database's encoding.

pub use pgrx::pg_sys::Oid;
use pgrx::pg_sys::{self, Datum};

use super::error::protect;
use super::memory::Memory;
use super::text;
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A type that a datum can be read as. `Option<T>` takes NULL too.
pub trait FromDatum<'a>: Sized {
    /// Whether a datum of this SQL type can be read.
    fn accepts(type_oid: Oid) -> bool;

    /// # Safety
    /// `datum` is a value of an accepted type, and outlives `'a`.
    unsafe fn from_datum(datum: Datum, memory: Memory<'a>) -> Result<Self>;

    /// What NULL reads as, if anything.
    #[inline]
    fn from_null() -> Option<Self> {
        None
    }
}

/// A type that can become a datum. `Option<T>` gives NULL too.
///
/// # Safety
/// The datum is of the type, and points only into `self` or `memory`.
pub unsafe trait IntoDatum {
    fn type_oid() -> Oid;

    /// `None` is NULL.
    fn to_datum(&self, memory: Memory<'_>) -> Option<Datum>;
}

/// A type whose datums point to nothing.
///
/// # Safety
/// `to_datum` does not use its memory.
pub unsafe trait ByValue: IntoDatum {}

/// A column or a parameter: a [`Value`], or a Rust value that makes one.
pub trait ToValue {
    fn to_value<'a>(&'a self, memory: Memory<'a>) -> Value<'a>;
}

impl<T: IntoDatum> ToValue for T {
    #[inline]
    fn to_value<'a>(&'a self, memory: Memory<'a>) -> Value<'a> {
        Value { datum: self.to_datum(memory), type_oid: T::type_oid(), memory }
    }
}

impl ToValue for Value<'_> {
    fn to_value<'a>(&'a self, _: Memory<'a>) -> Value<'a> {
        *self
    }
}

/// A value of any SQL type, or NULL.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) datum: Option<Datum>,
    pub(super) type_oid: Oid,
    /// Where it is detoasted or converted, if it must be.
    memory: Memory<'a>,
}

// SAFETY: it is given only to values that are NULL or passed by value, which allocate nothing.
const NO_MEMORY: Memory<'static> = unsafe { Memory::from_raw(std::ptr::null_mut()) };

impl<'a> Value<'a> {
    /// # Safety
    /// `datum` is of the type, and outlives `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(datum: Option<Datum>, type_oid: Oid, memory: Memory<'a>) -> Self {
        Self { datum, type_oid, memory }
    }

    #[inline]
    pub fn null(type_oid: Oid) -> Self {
        Self { datum: None, type_oid, memory: NO_MEMORY }
    }

    /// A copy of `text`.
    pub fn text(memory: Memory<'a>, text: &str) -> Self {
        Self { datum: text.to_datum(memory), type_oid: pg_sys::TEXTOID, memory }
    }

    #[inline]
    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.datum.is_none()
    }

    /// The datum and the flag that PostgreSQL's arrays take.
    #[inline]
    pub(super) fn parts(self) -> (Datum, bool) {
        (self.datum.unwrap_or(Datum::null()), self.is_null())
    }

    /// Reads it as `T`, if it is of that type or of a domain over it.
    #[inline(always)]
    pub fn get<T: FromDatum<'a>>(self) -> Result<T> {
        if !T::accepts(self.type_oid) {
            check_domain(self.type_oid, T::accepts)?;
        }
        match self.datum {
            // SAFETY: the type was just checked.
            Some(datum) => unsafe { T::from_datum(datum, self.memory) },
            None => T::from_null().ok_or_else(|| Kind::NullValue.error("unexpected null value")),
        }
    }
}

impl<T: ByValue> From<T> for Value<'_> {
    #[inline]
    fn from(value: T) -> Self {
        Self { datum: value.to_datum(NO_MEMORY), type_oid: T::type_oid(), memory: NO_MEMORY }
    }
}

/// Refuses a type unless it is a domain over one that is accepted. Out of line, to keep `Value::get` small.
#[inline(never)]
fn check_domain(type_oid: Oid, accepts: fn(Oid) -> bool) -> Result<()> {
    if accepts(base_type(type_oid)) {
        return Ok(());
    }
    Err(Kind::DatatypeMismatch.error(format!("unexpected value of type {}", type_name(type_oid))))
}

/// The type under any domains.
pub fn base_type(type_oid: Oid) -> Oid {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::getBaseType(type_oid) }
}

/// A type's name as users write it.
pub fn type_name(type_oid: Oid) -> String {
    // SAFETY: a catalog look-up that returns a C string.
    unsafe { text::from_c(pg_sys::format_type_be(type_oid)) }
}

/// A variable-length datum, whole and aligned. Out of line, to keep pgrx's guard off the path of each row.
///
/// # Safety
/// `datum` is a varlena.
#[inline(never)]
pub(super) unsafe fn detoast<T>(datum: Datum, memory: Memory<'_>) -> *mut T {
    // It may well run out of memory, and pgrx would then want more to report that.
    unsafe extern "C-unwind" {
        fn pg_detoast_datum(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena;
    }
    // SAFETY: the caller's promise.
    memory.enter(|| unsafe { protect(|| pg_detoast_datum(datum.cast_mut_ptr())) }.cast())
}

/// The payload of a variable-length datum, fetched and decompressed if need be. It may be unaligned.
///
/// # Safety
/// `datum` is a varlena that outlives `'a`.
#[inline(always)]
pub(super) unsafe fn varlena_bytes<'a>(datum: Datum, memory: Memory<'a>) -> &'a [u8] {
    // SAFETY: the caller's promise.
    unsafe {
        let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
        if pgrx::varatt_is_1b_e(value) || pgrx::varatt_is_4b_c(value) {
            value = detoast(datum, memory);
        }
        pgrx::varlena_to_byte_slice(value)
    }
}

#[inline]
pub(super) fn varlena(bytes: &[u8], memory: Memory<'_>) -> Datum {
    let len = bytes.len() + pg_sys::VARHDRSZ;
    let value = memory.allocate(len);
    // SAFETY: there is room for header and payload; palloc refuses what a header cannot hold.
    unsafe {
        pgrx::set_varsize_4b(value.cast(), len as i32);
        value.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
    value.into()
}

/// Implements [`FromDatum`] for the SQL types with these OIDs.
macro_rules! from_datum {
    ($type:ty, $($oid:ident)|+, |$datum:ident, $memory:tt| $read:expr) => {
        impl<'a> $crate::pg::sys::datum::FromDatum<'a> for $type {
            #[inline]
            fn accepts(type_oid: pg_sys::Oid) -> bool {
                matches!(type_oid, $(pg_sys::$oid)|+)
            }

            #[inline(always)]
            #[allow(unused_unsafe, reason = "for a type that is passed by value")]
            unsafe fn from_datum($datum: pg_sys::Datum, $memory: Memory<'a>) -> Result<Self> {
                // SAFETY: the datum is of one of those types.
                Ok(unsafe { $read })
            }
        }
    };
}

/// Implements [`IntoDatum`] for the SQL type with this OID.
macro_rules! into_datum {
    ($type:ty, $oid:ident, |$value:ident, $memory:tt| $write:expr) => {
        // SAFETY: each use makes a datum of that type.
        unsafe impl $crate::pg::sys::datum::IntoDatum for $type {
            #[inline]
            fn type_oid() -> pg_sys::Oid {
                pg_sys::$oid
            }

            #[inline(always)]
            fn to_datum(&self, $memory: Memory<'_>) -> Option<pg_sys::Datum> {
                let $value = self;
                Some($write.into())
            }
        }
    };
}

pub(super) use {from_datum, into_datum};

macro_rules! by_value {
    ($type:ty, $oid:ident $(| $also:ident)*, |$datum:ident| $read:expr, |$value:ident| $write:expr) => {
        from_datum!($type, $oid $(| $also)*, |$datum, _| $read);
        into_datum!($type, $oid, |$value, _| $write);
        // SAFETY: it is not given the memory.
        unsafe impl ByValue for $type {}
    };
}

by_value!(bool, BOOLOID, |datum| datum.value() as u8 != 0, |value| *value);
by_value!(i16, INT2OID, |datum| datum.value() as i16, |value| *value);
by_value!(i32, INT4OID, |datum| datum.value() as i32, |value| *value);
by_value!(i64, INT8OID, |datum| datum.value() as i64, |value| *value);
by_value!(f64, FLOAT8OID, |datum| f64::from_bits(datum.value() as u64), |value| value.to_bits());
by_value!(Oid, OIDOID | REGCLASSOID | REGROLEOID, |datum| Oid::from(datum.value() as u32), |value| value.to_u32());
by_value!(Timestamp, TIMESTAMPTZOID, |datum| Timestamp(datum.value() as i64), |value| value.0);
by_value!(WallClock, TIMESTAMPOID, |datum| WallClock(Timestamp(datum.value() as i64)), |value| value.0.0);
by_value!(Regclass, REGCLASSOID, |datum| Regclass(Oid::from(datum.value() as u32)), |value| value.0.to_u32());

/// A table's OID, where the type must be `regclass`.
pub struct Regclass(pub Oid);

/// A `date`: days since 2000.
pub struct Date(i32);

from_datum!(Date, DATEOID, |datum, _| Date(datum.value() as i32));

impl Date {
    /// When it begins in UTC.
    pub fn midnight(self) -> Timestamp {
        Timestamp(i64::from(self.0).saturating_mul(Span::DAY.0))
    }
}

/// A `timestamp`: what a clock in some zone shows.
pub struct WallClock(pub Timestamp);

from_datum!(Span, INTERVALOID, |datum, _| {
    let interval = &*datum.cast_mut_ptr::<pg_sys::Interval>();
    Span::from_parts(interval.month, interval.day, interval.time)
});
// All in hours: days would stretch across a daylight-saving change when added to a time.
into_datum!(Span, INTERVALOID, |span, memory| {
    let interval = memory.allocate(size_of::<pg_sys::Interval>()).cast::<pg_sys::Interval>();
    // SAFETY: it was allocated for this.
    unsafe { interval.write(pg_sys::Interval { time: span.0.max(-i64::MAX), day: 0, month: 0 }) };
    interval
});

/// A `time`: how long after midnight.
pub struct TimeOfDay(pub Span);

from_datum!(TimeOfDay, TIMEOID, |datum, _| TimeOfDay(Span(datum.value() as i64)));

/// A value of type `name`.
pub struct Name(pub String);

from_datum!(Name, NAMEOID, |datum, _| Name(text::from_c(datum.cast_mut_ptr())));
from_datum!(&'a str, TEXTOID | VARCHAROID, |datum, memory| text::decode(varlena_bytes(datum, memory), memory));
from_datum!(String, TEXTOID | VARCHAROID, |datum, memory| <&str>::from_datum(datum, memory)?.to_owned());
from_datum!(&'a [u8], BYTEAOID, |datum, memory| varlena_bytes(datum, memory));
into_datum!(&str, TEXTOID, |text, memory| varlena(text::encode(text, memory), memory));
into_datum!(String, TEXTOID, |text, memory| varlena(text::encode(text, memory), memory));
into_datum!(&[u8], BYTEAOID, |bytes, memory| varlena(bytes, memory));

impl<'a, T: FromDatum<'a>> FromDatum<'a> for Option<T> {
    #[inline]
    fn accepts(type_oid: Oid) -> bool {
        T::accepts(type_oid)
    }

    #[inline(always)]
    unsafe fn from_datum(datum: Datum, memory: Memory<'a>) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { T::from_datum(datum, memory) }.map(Some)
    }

    #[inline]
    fn from_null() -> Option<Self> {
        Some(None)
    }
}

// SAFETY: as for `T`.
unsafe impl<T: IntoDatum> IntoDatum for Option<T> {
    #[inline]
    fn type_oid() -> Oid {
        T::type_oid()
    }

    #[inline]
    fn to_datum(&self, memory: Memory<'_>) -> Option<Datum> {
        self.as_ref()?.to_datum(memory)
    }
}

// SAFETY: as for `T`.
unsafe impl<T: ByValue> ByValue for Option<T> {}
