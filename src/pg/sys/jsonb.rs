//! `jsonb`, read and built in its binary form. Numbers stay `numeric`, so no digit is lost.

use std::ffi::{c_char, c_int};
use std::marker::PhantomData;

use pgrx::pg_sys::JsonbIteratorToken::{self as Token, WJB_BEGIN_OBJECT, WJB_DONE, WJB_ELEM};
use pgrx::pg_sys::JsonbIteratorToken::{WJB_END_OBJECT, WJB_KEY, WJB_VALUE};
use pgrx::pg_sys::{self, Datum, JsonbParseState, JsonbValue, jbvType};

use super::datum::{FromDatum, IntoDatum, Oid};
use super::error::protect;
use super::text;
use crate::model::error::{Kind, Result};
use crate::model::time::Span;

unsafe extern "C-unwind" {
    fn pushJsonbValue(state: *mut *mut JsonbParseState, token: Token::Type, value: *mut JsonbValue) -> *mut JsonbValue;
    fn JsonbValueToJsonb(value: *mut JsonbValue) -> *mut pg_sys::Jsonb;
}

/// One JSON value, borrowed from a `jsonb` datum or from Rust.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number<'a>),
    String(&'a str),
    Array(Container<'a>),
    Object(Container<'a>),
}

/// A `numeric`.
#[derive(Clone, Copy)]
pub struct Number<'a>(pub(super) pg_sys::Numeric, pub(super) PhantomData<&'a ()>);

/// An array or an object: its bytes, their length, and the datum of which it is the whole, if any.
#[derive(Clone, Copy)]
pub struct Container<'a>(*mut pg_sys::JsonbContainer, c_int, Option<&'a pg_sys::Jsonb>);

impl<'a> Number<'a> {
    /// `None` for NaN and the infinities, which JSON has no number for.
    ///
    /// # Safety
    /// `datum` is a numeric that outlives `'a`.
    pub(super) unsafe fn finite(datum: Datum) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let number = pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast();
            (!pg_sys::numeric_is_nan(number) && !pg_sys::numeric_is_inf(number)).then_some(Self(number, PhantomData))
        }
    }

    /// A duration in seconds, exact and without trailing zeros.
    pub fn seconds(span: Span) -> Self {
        let (mut digits, mut scale) = (span.0, 6);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        // SAFETY: it returns a numeric in the current memory context.
        Self(unsafe { pg_sys::int64_div_fast_to_numeric(digits, scale) }, PhantomData)
    }

    /// Its decimal spelling.
    pub fn text(self) -> &'a str {
        // SAFETY: `numeric_out` takes a numeric and returns a C string.
        unsafe {
            let text = pgrx::direct_function_call_as_datum(pg_sys::numeric_out, &[Some(self.0.into())]);
            text.map_or("", |text| text::from_c(text.cast_mut_ptr()))
        }
    }
}

impl<'a> Container<'a> {
    /// An object's members, shortest key first; or an array's elements, each under the key `""`.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        // SAFETY: the container is live.
        let mut iterator = unsafe { pg_sys::JsonbIteratorInit(self.0) };
        std::iter::from_fn(move || {
            let (mut key, mut value) = ("", JsonbValue::default());
            loop {
                // SAFETY: the iterator fills in `value` for keys, values and elements, and copes with being done.
                unsafe {
                    match pg_sys::JsonbIteratorNext(&mut iterator, &mut value, true) {
                        WJB_DONE => return None,
                        WJB_KEY => key = string(&value),
                        WJB_VALUE | WJB_ELEM => return Some((key, Json::from_raw(&value))),
                        _ => {}
                    }
                }
            }
        })
    }

    /// An object's member.
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        let (key, mut value) = (text::encode(key), JsonbValue::default());
        // SAFETY: the container is live, and the look-up is made in objects only.
        unsafe {
            if (*self.0).header & pg_sys::JB_FOBJECT == 0 {
                return None;
            }
            let found =
                pg_sys::getKeyJsonValueFromContainer(self.0, key.as_ptr().cast(), key.len() as c_int, &mut value);
            (!found.is_null()).then(|| Json::from_raw(&value))
        }
    }
}

/// # Safety
/// `value` is a string that outlives `'a`.
unsafe fn string<'a>(value: &JsonbValue) -> &'a str {
    // SAFETY: the caller's promise.
    text::decode(unsafe { std::slice::from_raw_parts(value.val.string.val.cast(), value.val.string.len as usize) })
}

impl<'a> Json<'a> {
    pub fn integer(value: i64) -> Self {
        // SAFETY: it returns a numeric in the current memory context.
        Self::Number(Number(unsafe { pg_sys::int64_to_numeric(value) }, PhantomData))
    }

    pub fn object<'k>(members: impl IntoIterator<Item = (&'k str, Json<'a>)>) -> Self {
        let mut steps = Vec::with_capacity(8);
        for (key, value) in members {
            steps.extend([(WJB_KEY, Json::String(key).raw()), (WJB_VALUE, value.raw())]);
        }
        Self::build(WJB_BEGIN_OBJECT, &mut steps, WJB_END_OBJECT)
    }

    /// A copy in the current memory context, which borrows nothing.
    pub fn copied<'b>(self) -> Json<'b> {
        let mut value = self.raw();
        // SAFETY: `raw` made a well-formed value, and the result is a new datum.
        unsafe { Json::from_jsonb(protect(|| JsonbValueToJsonb(&mut value))) }
    }

    /// Parses JSON text with PostgreSQL's parser.
    pub fn parse(json: &str) -> Result<Self> {
        // SAFETY: `jsonb_in` takes a C string and returns a jsonb.
        unsafe {
            let datum = pgrx::direct_function_call_as_datum(pg_sys::jsonb_in, &[Some(text::c_string(json).into())]);
            datum.map_or(Ok(Self::Null), |datum| Self::from_datum(datum))
        }
    }

    /// As JSON text, spelled as `jsonb` prints it.
    pub fn text(self) -> &'a str {
        // SAFETY: it returns a C string in the current memory context.
        unsafe { text::from_c(pg_sys::JsonbToCString(std::ptr::null_mut(), &raw mut (*self.jsonb()).root, 0)) }
    }

    /// As `->>` gives it: a string unquoted, null as `None`, and anything else as JSON text.
    pub fn unquoted(self) -> Option<&'a str> {
        match self {
            Self::Null => None,
            Self::String(text) => Some(text),
            Self::Number(number) => Some(number.text()),
            other => Some(other.text()),
        }
    }

    /// The objects of an argument that is an object or an array of them.
    pub fn objects(self, argument: &str) -> Result<Vec<Container<'a>>> {
        let hint = "Pass an object, or an array of objects.";
        let object = |(index, (_, element)): (usize, (&str, Json<'a>))| match element {
            Self::Object(object) => Ok(object),
            other => {
                let message = format!("row {} of {argument} is not an object: {}", index + 1, other.text());
                Err(Kind::InvalidParameter.error(message).hint(hint))
            }
        };
        match self {
            Self::Object(object) => Ok(vec![object]),
            Self::Array(array) => array.members().enumerate().map(object).collect(),
            other => Err(Kind::InvalidParameter
                .error(format!("{argument} is not an object or an array: {}", other.text()))
                .hint(hint)),
        }
    }

    fn build(begin: Token::Type, steps: &mut [(Token::Type, JsonbValue)], end: Token::Type) -> Self {
        // SAFETY: the tokens form one container, and the closure owns nothing.
        unsafe {
            Self::from_jsonb(protect(|| {
                let mut state = std::ptr::null_mut();
                pushJsonbValue(&mut state, begin, std::ptr::null_mut());
                for (token, value) in steps {
                    pushJsonbValue(&mut state, *token, value);
                }
                JsonbValueToJsonb(pushJsonbValue(&mut state, end, std::ptr::null_mut()))
            }))
        }
    }

    /// # Safety
    /// `jsonb` is detoasted, and outlives `'a`.
    unsafe fn from_jsonb(jsonb: *mut pg_sys::Jsonb) -> Self {
        // SAFETY: the caller's promise; a scalar is stored as an array of one.
        unsafe {
            let mut value = JsonbValue { type_: jbvType::jbvBinary, ..Default::default() };
            value.val.binary.data = &raw mut (*jsonb).root;
            value.val.binary.len = pgrx::varsize_any_exhdr(jsonb.cast()) as c_int;
            if (*jsonb).root.header & pg_sys::JB_FSCALAR != 0 {
                pg_sys::JsonbExtractScalar(&raw mut (*jsonb).root, &mut value);
            }
            let mut json = Self::from_raw(&value);
            if let Self::Array(container) | Self::Object(container) = &mut json {
                container.2 = jsonb.as_ref();
            }
            json
        }
    }

    /// # Safety
    /// `value` is a scalar or a binary container, and what it points to outlives `'a`.
    unsafe fn from_raw(value: &JsonbValue) -> Self {
        // SAFETY: the tag says which field of the union is set.
        unsafe {
            match value.type_ {
                jbvType::jbvBool => Self::Bool(value.val.boolean),
                jbvType::jbvNumeric => Self::Number(Number(value.val.numeric, PhantomData)),
                jbvType::jbvString => Self::String(string(value)),
                jbvType::jbvBinary => {
                    let container = Container(value.val.binary.data, value.val.binary.len, None);
                    if (*container.0).header & pg_sys::JB_FOBJECT != 0 {
                        Self::Object(container)
                    } else {
                        Self::Array(container)
                    }
                }
                _ => Self::Null,
            }
        }
    }

    fn raw(self) -> JsonbValue {
        let mut value = JsonbValue::default();
        value.type_ = match self {
            Self::Null => jbvType::jbvNull,
            Self::Bool(boolean) => {
                value.val.boolean = boolean;
                jbvType::jbvBool
            }
            Self::Number(number) => {
                value.val.numeric = number.0;
                jbvType::jbvNumeric
            }
            Self::String(string) => {
                let bytes = text::encode(string);
                value.val.string.val = bytes.as_ptr().cast::<c_char>().cast_mut();
                value.val.string.len = bytes.len() as c_int;
                jbvType::jbvString
            }
            Self::Array(container) | Self::Object(container) => {
                value.val.binary.data = container.0;
                value.val.binary.len = container.1;
                jbvType::jbvBinary
            }
        };
        value
    }

    fn jsonb(self) -> *mut pg_sys::Jsonb {
        if let Self::Array(Container(.., Some(whole))) | Self::Object(Container(.., Some(whole))) = self {
            return std::ptr::from_ref(whole).cast_mut();
        }
        let mut value = self.raw();
        // SAFETY: `raw` made a well-formed value.
        unsafe { protect(|| JsonbValueToJsonb(&mut value)) }
    }
}

impl<'a> FromDatum<'a> for Json<'a> {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::JSONBOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(unsafe { Self::from_jsonb(pg_sys::pg_detoast_datum(datum.cast_mut_ptr()).cast()) })
    }
}

impl IntoDatum for Json<'_> {
    fn type_oid() -> Oid {
        pg_sys::JSONBOID
    }

    fn into_datum(self) -> Option<Datum> {
        Some(self.jsonb().into())
    }
}
