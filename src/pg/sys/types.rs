//! Values whose type is known only at run time: reading them from text, comparing them, and their JSON form.
//! pgrx knows types only at compile time.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, FmgrInfo};

use super::datum::{FromDatum, Oid, Value, base_type, detoast, varlena_bytes};
use super::error::{Caught, protect, try_protect};
use super::jsonb::{Json, Number, RawText};
use super::memory::{self, Memory, Scratch};
use super::rows::Shape;
use super::text;
use crate::model::error::{Result, required};
use crate::model::time::Timestamp;

unsafe extern "C-unwind" {
    fn InputFunctionCall(function: *mut FmgrInfo, text: *mut c_char, parameter: Oid, typmod: i32) -> Datum;
    fn OidOutputFunctionCall(function: Oid, value: Datum) -> *mut c_char;
    fn FunctionCall1Coll(function: *mut FmgrInfo, collation: Oid, value: Datum) -> Datum;
    fn FunctionCall2Coll(function: *mut FmgrInfo, collation: Oid, left: Datum, right: Datum) -> Datum;
    fn datum_image_eq(left: Datum, right: Datum, by_value: bool, len: c_int) -> bool;
}

/// The kinds of type that guards tell apart. A domain is of its base type's family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Bool,
    Integer,
    Numeric,
    Text,
    PaddedText,
    Bytes,
    Timestamptz,
    Timestamp,
    Date,
    Lsn,
    Json,
    /// An array or a composite.
    Container,
    /// Another type in which equal values are spelled alike under any setting.
    Plain,
    Other,
}

impl Family {
    /// Whether it is a date, with or without a time of day.
    #[inline]
    pub fn is_time(self) -> bool {
        matches!(self, Self::Timestamptz | Self::Timestamp | Self::Date)
    }
}

/// A column's type.
#[derive(Clone, Copy)]
pub struct Type {
    oid: Oid,
    family: Family,
    base: Oid,
    typmod: i32,
    collation: Oid,
    len: i16,
    by_value: bool,
}

impl Type {
    pub fn of(shape: Shape<'_>, column: usize) -> Self {
        let attribute = shape.attribute(column);
        let (typmod, collation) = (attribute.atttypmod, attribute.attcollation);
        Self { typmod, collation, ..Self::bare(attribute.atttypid) }
    }

    /// A type with no modifier or collation.
    pub fn bare(oid: Oid) -> Self {
        let (base, mut len, mut by_value) = (base_type(oid), 0, false);
        // SAFETY: a catalog look-up that writes to the two variables.
        unsafe { pg_sys::get_typlenbyval(oid, &mut len, &mut by_value) };
        let family = match base {
            pg_sys::BOOLOID => Family::Bool,
            pg_sys::INT2OID | pg_sys::INT4OID | pg_sys::INT8OID => Family::Integer,
            pg_sys::NUMERICOID => Family::Numeric,
            pg_sys::TEXTOID | pg_sys::VARCHAROID => Family::Text,
            pg_sys::BPCHAROID => Family::PaddedText,
            pg_sys::BYTEAOID => Family::Bytes,
            pg_sys::TIMESTAMPTZOID => Family::Timestamptz,
            pg_sys::TIMESTAMPOID => Family::Timestamp,
            pg_sys::PG_LSNOID => Family::Lsn,
            pg_sys::JSONOID | pg_sys::JSONBOID => Family::Json,
            pg_sys::DATEOID => Family::Date,
            pg_sys::UUIDOID | pg_sys::TIMEOID | pg_sys::NAMEOID | pg_sys::OIDOID => Family::Plain,
            pg_sys::INETOID | pg_sys::CIDROID | pg_sys::MACADDROID | pg_sys::MACADDR8OID => Family::Plain,
            // SAFETY: catalog look-ups.
            _ if unsafe { pg_sys::type_is_enum(base) } => Family::Plain,
            // SAFETY: catalog look-ups.
            _ if unsafe { pg_sys::type_is_array(base) || pg_sys::type_is_rowtype(base) } => Family::Container,
            _ => Family::Other,
        };
        Self { oid, family, base, typmod: -1, collation: Oid::INVALID, len, by_value }
    }

    #[inline]
    pub fn oid(self) -> Oid {
        self.oid
    }

    #[inline]
    pub fn family(self) -> Family {
        self.family
    }

    pub fn is_domain(self) -> bool {
        self.oid != self.base
    }

    pub fn without_domain(self) -> Self {
        Self { oid: self.base, ..self }
    }

    /// Whether a value of `other` can be stored in this type as it is.
    pub fn holds(self, other: Self) -> bool {
        self.oid == other.oid && (self.typmod == other.typmod || self.typmod < 0)
    }

    /// Whether the empty string may be a value: so it is for strings, and for other extensions' types such as `hstore`.
    pub fn may_be_empty(self) -> bool {
        let (mut category, mut is_preferred) = (0, false);
        // SAFETY: a catalog look-up that writes to the two variables.
        unsafe { pg_sys::get_type_category_preferred(self.base, &raw mut category, &raw mut is_preferred) };
        category as u8 == b'S' || category as u8 == b'U' && matches!(self.family, Family::Bytes | Family::Other)
    }

    /// Whether equal values always have the same JSON form from [`Self::key_json`].
    pub fn has_one_spelling(self) -> bool {
        // SAFETY: a catalog look-up.
        let deterministic =
            self.collation == Oid::INVALID || unsafe { pg_sys::get_collation_isdeterministic(self.collation) };
        deterministic && !matches!(self.family, Family::Json | Family::Container | Family::Other)
    }

    /// The name, qualified unless the type is built in, and without its modifier.
    pub fn name(self) -> String {
        // SAFETY: a catalog look-up that returns a C string.
        unsafe { text::from_c(pg_sys::format_type_be_qualified(self.oid)) }
    }

    fn datum(self, value: Value<'_>) -> Option<Datum> {
        assert!(value.type_oid == self.oid, "a value of another type");
        value.datum
    }

    /// A value of an integer type, `timestamptz` or `pg_lsn`, as a number that sorts like it.
    #[inline]
    fn ordinal(self, datum: Datum) -> i128 {
        match (self.family, self.len) {
            (Family::Lsn, _) => (datum.value() as u64).into(),
            (_, 2) => (datum.value() as i16).into(),
            (_, 4) => (datum.value() as i32).into(),
            _ => (datum.value() as i64).into(),
        }
    }

    /// As `ordinal`, unless the value is NULL.
    pub fn number(self, value: Value<'_>) -> Option<i128> {
        self.datum(value).map(|datum| self.ordinal(datum))
    }

    pub fn is_number(self) -> bool {
        matches!(self.family, Family::Integer | Family::Numeric)
            || matches!(self.base, pg_sys::FLOAT4OID | pg_sys::FLOAT8OID)
    }

    /// A value of a number type as a double; `None` for NULL or any other type. A `real` is as it is spelt.
    #[inline]
    pub fn float(self, value: Value<'_>) -> Option<f64> {
        let datum = self.datum(value)?;
        match (self.family, self.base) {
            (Family::Integer, _) => Some(self.ordinal(datum) as f64),
            (_, pg_sys::FLOAT8OID) => Some(f64::from_bits(datum.value() as u64)),
            (_, pg_sys::FLOAT4OID) => f32::from_bits(datum.value() as u32).to_string().parse().ok(),
            // SAFETY: it takes a numeric, and gives infinity for one that is too large.
            (Family::Numeric, _) => unsafe {
                pgrx::direct_function_call(pg_sys::numeric_float8_no_overflow, &[Some(datum)])
            },
            _ => None,
        }
    }

    #[inline]
    pub fn is_nan(self, value: Value<'_>) -> bool {
        self.datum(value).is_some_and(|datum| match self.base {
            pg_sys::FLOAT4OID => f32::from_bits(datum.value() as u32).is_nan(),
            pg_sys::FLOAT8OID => f64::from_bits(datum.value() as u64).is_nan(),
            // SAFETY: the datum is a numeric.
            pg_sys::NUMERICOID => unsafe { pg_sys::numeric_is_nan(detoast(datum, Memory::current())) },
            _ => false,
        })
    }

    /// Whether two values are one and the same datum. It is quick, and may miss that they are equal.
    #[inline]
    pub fn identical(self, left: Value<'_>, right: Value<'_>) -> bool {
        if self.by_value { self.same(left, right) } else { self.datum(left) == self.datum(right) }
    }

    /// Orders two values of an integer type, `numeric`, `timestamptz` or `pg_lsn`. NULL is lowest.
    #[inline]
    pub fn compare(self, left: Value<'_>, right: Value<'_>) -> Ordering {
        match (self.datum(left), self.datum(right)) {
            (Some(left), Some(right)) if self.family == Family::Numeric => {
                // SAFETY: both are numerics.
                unsafe { pgrx::direct_function_call::<i32>(pg_sys::numeric_cmp, &[Some(left), Some(right)]) }
                    .cmp(&Some(0))
            }
            (left, right) => left.map(|datum| self.ordinal(datum)).cmp(&right.map(|datum| self.ordinal(datum))),
        }
    }

    /// Whether two values are the same. NULL is a value, 1.0 is 1.00, and text is compared byte for byte.
    #[inline]
    pub fn same(self, left: Value<'_>, right: Value<'_>) -> bool {
        match (self.datum(left), self.datum(right)) {
            (Some(left), Some(right)) if self.by_value => self.ordinal(left) == self.ordinal(right),
            // SAFETY: both are of this type.
            (Some(left), Some(right)) => left == right || unsafe { self.same_by_reference(left, right) },
            (left, right) => left.is_none() && right.is_none(),
        }
    }

    unsafe fn same_by_reference(self, left: Datum, right: Datum) -> bool {
        // SAFETY: the caller passes two values of this type; a type cache entry lives as long as the backend.
        unsafe {
            let memory = Memory::current();
            match self.family {
                Family::Text | Family::Bytes => return varlena_bytes(left, memory) == varlena_bytes(right, memory),
                Family::PaddedText => return unpadded(left, memory) == unpadded(right, memory),
                _ if protect(|| datum_image_eq(left, right, false, self.len.into())) => return true,
                _ if self.collation != Oid::INVALID => return false,
                _ => {}
            }
            let equals =
                &raw mut (*pg_sys::lookup_type_cache(self.base, pg_sys::TYPECACHE_EQ_OPR_FINFO as c_int)).eq_opr_finfo;
            (*equals).fn_oid != Oid::INVALID
                && protect(|| FunctionCall2Coll(equals, Oid::INVALID, left, right)).value() != 0
        }
    }

    /// The value as `to_jsonb` gives it, but with times in UTC and bytes in hex whatever the connection's settings.
    pub fn json<'a>(self, memory: Memory<'a>, value: Value<'a>) -> Result<Json<'a>> {
        let Some(datum) = self.datum(value) else { return Ok(Json::Null) };
        // SAFETY: the datum is of this type, and each arm reads it as its family's representation.
        unsafe {
            Ok(match self.family {
                Family::Bool => Json::Bool(bool::from_datum(datum, memory)?),
                Family::Integer => Json::integer(memory, self.ordinal(datum) as i64),
                Family::Numeric => match Number::finite(datum, memory) {
                    Some(number) => Json::Number(number),
                    None => Json::from_datum(memory.enter(|| self.call_to_jsonb(datum)), memory)?,
                },
                Family::Text => Json::String(<&str>::from_datum(datum, memory)?),
                Family::PaddedText => Json::String(text::decode(unpadded(datum, memory), memory)),
                Family::Bytes => {
                    let hex: String = varlena_bytes(datum, memory).iter().map(|byte| format!("{byte:02x}")).collect();
                    Json::String(Value::text(memory, &format!("\\x{hex}")).get()?)
                }
                Family::Timestamptz => {
                    let time = memory.enter(|| pg_sys::JsonEncodeDateTime(std::ptr::null_mut(), datum, self.base, &0));
                    Json::String(text::borrow_c(time, memory))
                }
                _ => Json::from_datum(memory.enter(|| self.call_to_jsonb(datum)), memory)?,
            })
        }
    }

    /// As [`Self::json`], to be stored as it is. Text is not decoded, so bytes that mean nothing in UTF-8 do no harm.
    #[inline]
    pub fn stored_json<'a>(self, memory: Memory<'a>, value: Value<'a>) -> Result<Json<'a>> {
        let Some(datum) = self.datum(value).filter(|_| matches!(self.family, Family::Text | Family::PaddedText)) else {
            return self.json(memory, value);
        };
        let bytes = if self.family == Family::Text { varlena_bytes } else { unpadded };
        // SAFETY: the datum is of this type.
        Ok(Json::Encoded(RawText(unsafe { bytes(datum, memory) })))
    }

    /// As [`Self::json`], with one spelling for equal numbers.
    pub fn key_json<'a>(self, memory: Memory<'a>, value: Value<'a>) -> Result<Json<'a>> {
        Ok(match self.json(memory, value)? {
            Json::Number(number) if self.family == Family::Numeric => {
                // SAFETY: a numeric in, a numeric out.
                let trimmed = memory.enter(|| unsafe {
                    pgrx::direct_function_call_as_datum(pg_sys::numeric_trim_scale, &[Some(number.0.into())])
                });
                Json::Number(trimmed.map_or(number, |trimmed| Number(trimmed.cast_mut_ptr(), PhantomData)))
            }
            other => other,
        })
    }

    /// Text that the type's input function reads back under any setting. `None` for NULL.
    pub fn portable_text(self, value: Value<'_>) -> Result<Option<String>> {
        Ok(match self.family {
            Family::Integer => self.datum(value).map(|datum| self.ordinal(datum).to_string()),
            _ => memory::with_current(|memory| {
                self.json(memory, value).map(|json| json.unquoted().map(Cow::into_owned))
            })?,
        })
    }

    /// The value as its output function prints it. `None` for NULL.
    pub fn output<'a>(self, memory: Memory<'a>, value: Value<'a>) -> Result<Option<&'a str>> {
        let Some(datum) = self.datum(value) else { return Ok(None) };
        let (mut function, mut varlena) = (Oid::INVALID, false);
        // SAFETY: the datum is of this type, and an output function returns a C string.
        unsafe {
            if self.family == Family::Text {
                return <&str>::from_datum(datum, memory).map(Some);
            }
            pg_sys::getTypeOutputInfo(self.oid, &mut function, &mut varlena);
            Ok(Some(text::borrow_c(memory.enter(|| protect(|| OidOutputFunctionCall(function, datum))), memory)))
        }
    }

    /// `to_jsonb` learns its argument's type from the expression that calls it, so it is given one.
    unsafe fn call_to_jsonb(self, datum: Datum) -> Datum {
        // SAFETY: the expression describes a call with one argument of this type, as is then made.
        unsafe {
            let (oid, mut function) = (Oid::from(pg_sys::F_TO_JSONB), FmgrInfo::default());
            let arguments =
                pg_sys::lappend(std::ptr::null_mut(), pg_sys::makeNullConst(self.oid, -1, Oid::INVALID).cast());
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            pg_sys::fmgr_info(oid, &mut function);
            function.fn_expr =
                pg_sys::makeFuncExpr(oid, pg_sys::JSONBOID, arguments, Oid::INVALID, Oid::INVALID, form).cast();
            protect(|| FunctionCall1Coll(&mut function, Oid::INVALID, datum))
        }
    }
}

/// # Safety
/// `datum` is a `character` value that outlives `'a`.
unsafe fn unpadded<'a>(datum: Datum, memory: Memory<'a>) -> &'a [u8] {
    // SAFETY: the caller's promise.
    let bytes = unsafe { varlena_bytes(datum, memory) };
    &bytes[..bytes.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1)]
}

/// A type's input function.
pub struct Input {
    function: FmgrInfo,
    parameter: Oid,
    of: Type,
    /// Times are slow to read, and rows often share one.
    last_time: (String, Option<Datum>),
    _memory: Scratch,
}

impl Input {
    pub fn new(of: Type) -> Self {
        let (mut oid, mut parameter, mut function, home) =
            (Oid::INVALID, Oid::INVALID, FmgrInfo::default(), Scratch::new());
        // SAFETY: catalog look-ups. The function keeps its state in our own context.
        unsafe {
            pg_sys::getTypeInputInfo(of.oid, &mut oid, &mut parameter);
            pg_sys::fmgr_info_cxt(oid, &mut function, home.memory().0);
        }
        Self { function, parameter, of, last_time: Default::default(), _memory: home }
    }

    /// Reads text, or NULL, which a domain may refuse.
    pub fn read<'a>(&mut self, memory: Memory<'a>, text: Option<&str>) -> Result<Value<'a>, Caught> {
        if let Some(datum) = self.last_time.1.filter(|_| text == Some(&self.last_time.0)) {
            // SAFETY: it is of this type, and passed by value.
            return Ok(unsafe { Value::from_raw(Some(datum), self.of.oid, memory) });
        }
        // SAFETY: the input function returns a value of its type in the current memory context.
        memory.enter(|| unsafe {
            let c_text = text.map_or(std::ptr::null_mut(), text::c_string);
            let datum = try_protect(|| InputFunctionCall(&mut self.function, c_text, self.parameter, self.of.typmod))?;
            if let Some(text) = text.filter(|_| self.of.oid == pg_sys::TIMESTAMPTZOID) {
                text.clone_into(&mut self.last_time.0);
                self.last_time.1 = Some(datum);
            }
            Ok(Value::from_raw(text.map(|_| datum), self.of.oid, memory))
        })
    }
}

/// `text::timestamptz`.
pub fn parse_timestamp(text: &str) -> Result<Timestamp> {
    // SAFETY: it is that type's input function.
    memory::with_current(|memory| unsafe { parse(memory, pg_sys::timestamptz_in, text) })
}

/// `text::bytea`.
pub fn parse_bytes<'a>(memory: Memory<'a>, text: &str) -> Result<&'a [u8]> {
    // SAFETY: it is that type's input function.
    unsafe { parse(memory, pg_sys::byteain, text) }
}

/// # Safety
/// `input` is the built-in input function of `T`'s SQL type.
pub(super) unsafe fn parse<'a, T: FromDatum<'a>>(
    memory: Memory<'a>,
    input: unsafe fn(pg_sys::FunctionCallInfo) -> Datum,
    text: &str,
) -> Result<T> {
    // SAFETY: an input function takes a C string, a type and a modifier, and allocates in the current context.
    memory.enter(|| unsafe {
        let arguments = [Some(text::c_string(text).into()), Some(0.into()), Some((-1_i32).into())];
        T::from_datum(required(pgrx::direct_function_call_as_datum(input, &arguments), "the value")?, memory)
    })
}
