//! Rust values to and from datums.

use std::marker::PhantomData;

pub use pgrx::pg_sys::Oid;
use pgrx::pg_sys::{self, Datum};

use super::{memory, text};
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A type that a datum can be read as. `Option<T>` takes NULL too.
pub trait FromDatum<'a>: Sized {
    /// Whether a datum of this SQL type can be read.
    fn accepts(type_oid: Oid) -> bool;

    /// # Safety
    /// `datum` is a value of an accepted type, and outlives `'a`.
    unsafe fn from_datum(datum: Datum) -> Result<Self>;

    /// What NULL reads as, if anything.
    #[inline]
    fn from_null() -> Option<Self> {
        None
    }
}

/// A type that can become a datum. `Option<T>` gives NULL too.
pub trait IntoDatum {
    /// The SQL type.
    fn type_oid() -> Oid;

    /// `None` is NULL.
    fn into_datum(self) -> Option<Datum>;
}

/// A value of any SQL type, or NULL.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub(super) datum: Option<Datum>,
    pub(super) type_oid: Oid,
    life: PhantomData<&'a ()>,
}

impl<'a> Value<'a> {
    /// # Safety
    /// `datum` is of the type, and outlives `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(datum: Option<Datum>, type_oid: Oid) -> Self {
        Self { datum, type_oid, life: PhantomData }
    }

    #[inline]
    pub fn null(type_oid: Oid) -> Self {
        Self { datum: None, type_oid, life: PhantomData }
    }

    #[inline]
    pub fn type_oid(self) -> Oid {
        self.type_oid
    }

    #[inline]
    pub fn is_null(self) -> bool {
        self.datum.is_none()
    }

    /// Reads it as `T`, if it is of that type or of a domain over it.
    #[inline]
    pub fn get<T: FromDatum<'a>>(self) -> Result<T> {
        if !T::accepts(self.type_oid) {
            check_domain(self.type_oid, T::accepts)?;
        }
        match self.datum {
            // SAFETY: the type was just checked.
            Some(datum) => unsafe { T::from_datum(datum) },
            None => T::from_null().ok_or_else(|| Kind::NullValue.error("unexpected null value")),
        }
    }
}

impl<'a, T: IntoDatum + 'a> From<T> for Value<'a> {
    #[inline]
    fn from(value: T) -> Self {
        Self { datum: value.into_datum(), type_oid: T::type_oid(), life: PhantomData }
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
    unsafe { text::from_c(pg_sys::format_type_be(type_oid)) }.to_owned()
}

/// The payload of a variable-length datum, fetched and decompressed if need be. It may be unaligned.
///
/// # Safety
/// `datum` is a varlena that outlives `'a`.
#[inline(always)]
pub(super) unsafe fn varlena_bytes<'a>(datum: Datum) -> &'a [u8] {
    /// Out of line, to keep pgrx's guard off the path of each row.
    #[cold]
    #[inline(never)]
    unsafe fn detoast(value: *mut pg_sys::varlena) -> *mut pg_sys::varlena {
        // SAFETY: the caller passes a varlena.
        unsafe { pg_sys::pg_detoast_datum_packed(value) }
    }
    // SAFETY: the caller's promise.
    unsafe {
        let mut value = datum.cast_mut_ptr::<pg_sys::varlena>();
        if pgrx::varatt_is_1b_e(value) || pgrx::varatt_is_4b_c(value) {
            value = detoast(value);
        }
        pgrx::varlena_to_byte_slice(value)
    }
}

/// A variable-length datum in the current memory context.
#[inline]
pub(super) fn varlena(bytes: &[u8]) -> Datum {
    let len = bytes.len() + pg_sys::VARHDRSZ;
    let value = memory::allocate(len);
    // SAFETY: there is room for header and payload; palloc refuses what a header cannot hold.
    unsafe {
        pgrx::set_varsize_4b(value.cast(), len as i32);
        value.add(pg_sys::VARHDRSZ).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
    }
    value.into()
}

/// Both conversions of a type that is passed by value.
macro_rules! by_value {
    ($type:ty, [$oid:ident $(, $also:ident)*], |$bits:ident| $read:expr, |$value:ident| $write:expr) => {
        impl FromDatum<'_> for $type {
            #[inline]
            fn accepts(type_oid: Oid) -> bool {
                type_oid == pg_sys::$oid $(|| type_oid == pg_sys::$also)*
            }

            #[inline]
            unsafe fn from_datum(datum: Datum) -> Result<Self> {
                let $bits = datum.value();
                Ok($read)
            }
        }

        impl IntoDatum for $type {
            #[inline]
            fn type_oid() -> Oid {
                pg_sys::$oid
            }

            #[inline]
            fn into_datum(self) -> Option<Datum> {
                let $value = self;
                Some(Datum::from($write))
            }
        }
    };
}

by_value!(bool, [BOOLOID], |bits| bits as u8 != 0, |value| value);
by_value!(i32, [INT4OID], |bits| bits as i32, |value| value);
by_value!(i64, [INT8OID], |bits| bits as i64, |value| value);
by_value!(f64, [FLOAT8OID], |bits| f64::from_bits(bits as u64), |value| value.to_bits());
by_value!(Oid, [OIDOID, REGCLASSOID, REGROLEOID], |bits| Oid::from(bits as u32), |value| value.to_u32());
by_value!(Timestamp, [TIMESTAMPTZOID], |bits| Timestamp(bits as i64), |value| value.0);

impl FromDatum<'_> for Span {
    #[inline]
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::INTERVALOID
    }

    #[inline]
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: an interval is passed by reference.
        let interval = unsafe { &*datum.cast_mut_ptr::<pg_sys::Interval>() };
        Ok(Span::from_parts(interval.month, interval.day, interval.time))
    }
}

impl IntoDatum for Span {
    fn type_oid() -> Oid {
        pg_sys::INTERVALOID
    }

    /// All in hours: days would stretch across a daylight-saving change when added to a time.
    #[inline]
    fn into_datum(self) -> Option<Datum> {
        let interval = memory::allocate(size_of::<pg_sys::Interval>()).cast::<pg_sys::Interval>();
        // SAFETY: it was allocated for this.
        unsafe { interval.write(pg_sys::Interval { time: self.0.max(-i64::MAX), day: 0, month: 0 }) };
        Some(interval.into())
    }
}

impl<'a> FromDatum<'a> for &'a str {
    #[inline]
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::TEXTOID || type_oid == pg_sys::VARCHAROID
    }

    #[inline(always)]
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: text is a varlena.
        Ok(text::decode(unsafe { varlena_bytes(datum) }))
    }
}

impl IntoDatum for &str {
    fn type_oid() -> Oid {
        pg_sys::TEXTOID
    }

    #[inline]
    fn into_datum(self) -> Option<Datum> {
        Some(varlena(text::encode(self)))
    }
}

impl FromDatum<'_> for String {
    fn accepts(type_oid: Oid) -> bool {
        <&str>::accepts(type_oid)
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { <&str>::from_datum(datum) }.map(str::to_owned)
    }
}

impl IntoDatum for String {
    fn type_oid() -> Oid {
        pg_sys::TEXTOID
    }

    fn into_datum(self) -> Option<Datum> {
        self.as_str().into_datum()
    }
}

/// A value of type `name`.
pub struct Name(pub String);

impl FromDatum<'_> for Name {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::NAMEOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: a name is a padded C string.
        Ok(Self(unsafe { text::from_c(datum.cast_mut_ptr()) }.to_owned()))
    }
}

impl<'a> FromDatum<'a> for &'a [u8] {
    #[inline]
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::BYTEAOID
    }

    #[inline]
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: bytea is a varlena.
        Ok(unsafe { varlena_bytes(datum) })
    }
}

impl IntoDatum for &[u8] {
    fn type_oid() -> Oid {
        pg_sys::BYTEAOID
    }

    #[inline]
    fn into_datum(self) -> Option<Datum> {
        Some(varlena(self))
    }
}

impl IntoDatum for () {
    fn type_oid() -> Oid {
        pg_sys::VOIDOID
    }

    fn into_datum(self) -> Option<Datum> {
        Some(Datum::from(0))
    }
}

impl<'a, T: FromDatum<'a>> FromDatum<'a> for Option<T> {
    #[inline]
    fn accepts(type_oid: Oid) -> bool {
        T::accepts(type_oid)
    }

    #[inline(always)]
    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { T::from_datum(datum) }.map(Some)
    }

    #[inline]
    fn from_null() -> Option<Self> {
        Some(None)
    }
}

impl<T: IntoDatum> IntoDatum for Option<T> {
    #[inline]
    fn type_oid() -> Oid {
        T::type_oid()
    }

    #[inline]
    fn into_datum(self) -> Option<Datum> {
        self?.into_datum()
    }
}
