//! `jsonb`, read and built in its binary form. Numbers stay `numeric`, so no digit is lost.
//! pgrx's `JsonB` goes by way of text and of floating point.

use std::borrow::Cow;
use std::ffi::{c_char, c_int};
use std::marker::PhantomData;

use pgrx::pg_sys::JsonbIteratorToken::{self as Token, WJB_BEGIN_ARRAY, WJB_BEGIN_OBJECT, WJB_DONE, WJB_ELEM};
use pgrx::pg_sys::JsonbIteratorToken::{WJB_END_ARRAY, WJB_END_OBJECT, WJB_KEY, WJB_VALUE};
use pgrx::pg_sys::{self, Datum, JsonbParseState, JsonbValue, jbvType};

use super::call::{argument, result, sql_type};
use super::datum::{IntoDatum, Value, detoast, from_datum, into_datum};
use super::error::protect;
use super::memory::{self, Memory};
use super::text;
use super::types::{Input, Type};
use crate::model::error::{Kind, Result};
use crate::model::time::Span;

unsafe extern "C-unwind" {
    fn pushJsonbValue(state: *mut *mut JsonbParseState, token: Token::Type, value: *mut JsonbValue) -> *mut JsonbValue;
    fn JsonbValueToJsonb(value: *mut JsonbValue) -> *mut pg_sys::Jsonb;
    fn jsonb_path_query_array(call: pg_sys::FunctionCallInfo) -> Datum;
}

/// One JSON value, borrowed from a `jsonb` datum or from Rust.
#[derive(Clone, Copy)]
pub enum Json<'a> {
    Null,
    Bool(bool),
    Number(Number<'a>),
    String(&'a str),
    /// A string in the database's encoding, on its way into a `jsonb`.
    Encoded(RawText<'a>),
    Array(Container<'a>),
    Object(Container<'a>),
}

sql_type!([] Json<'_>, "jsonb");
argument!(['a] Json<'a>);
result!([] Json<'_>);
from_datum!(Json<'a>, JSONBOID, |datum, memory| Json::from_jsonb(detoast(datum, memory), memory));
into_datum!(Json<'_>, JSONBOID, |json, memory| json.jsonb(memory));

/// A compiled `jsonpath`.
#[derive(Clone, Copy)]
pub struct JsonPath<'a> {
    path: Value<'a>,
    no_variables: Json<'a>,
}

impl<'a> JsonPath<'a> {
    /// Raises PostgreSQL's own error for a bad one.
    pub fn parse(memory: Memory<'a>, text: &str) -> Self {
        let path = Input::new(Type::bare(pg_sys::JSONPATHOID)).read(memory, Some(text));
        Self { path: path.unwrap_or_else(|error| error.rethrow()), no_variables: Json::object(memory, []) }
    }

    /// What it finds in `json`. A member that is missing, or a value of the wrong type, is nothing found.
    pub fn find<'m>(self, memory: Memory<'m>, json: Json<'_>) -> Vec<Json<'m>> {
        unsafe extern "C-unwind" {
            fn DirectFunctionCall4Coll(
                function: unsafe extern "C-unwind" fn(pg_sys::FunctionCallInfo) -> Datum,
                collation: pg_sys::Oid,
                json: Datum,
                path: Datum,
                variables: Datum,
                silent: Datum,
            ) -> Datum;
        }
        let (json, variables) = (json.jsonb(memory).into(), self.no_variables.jsonb(memory).into());
        let (collation, path) = (pg_sys::DEFAULT_COLLATION_OID, self.path.parts().0);
        // SAFETY: these are the function's arguments, and it returns a `jsonb` array in the current memory context.
        let found = memory.enter(|| unsafe {
            let call =
                || DirectFunctionCall4Coll(jsonb_path_query_array, collation, json, path, variables, true.into());
            Json::from_jsonb(protect(call).cast_mut_ptr(), memory)
        });
        if let Json::Array(found) = found { found.members().map(|(_, value)| value).collect() } else { Vec::new() }
    }
}

/// A value of type `json`.
pub struct JsonText<'a>(pub &'a str);

from_datum!(JsonText<'a>, JSONOID, |datum, memory| JsonText(<&str>::from_datum(datum, memory)?));

/// Text as the database holds it, which may mean nothing in UTF-8.
#[derive(Clone, Copy)]
pub struct RawText<'a>(pub(super) &'a [u8]);

/// A `numeric`.
#[derive(Clone, Copy)]
pub struct Number<'a>(pub(super) pg_sys::Numeric, pub(super) PhantomData<&'a ()>);

/// An array or an object.
#[derive(Clone, Copy)]
pub struct Container<'a> {
    data: *mut pg_sys::JsonbContainer,
    len: c_int,
    /// Whether it is all of a datum, whose header comes just before it.
    is_whole: bool,
    memory: Memory<'a>,
}

impl<'a> Number<'a> {
    /// `None` for NaN and the infinities, which JSON has no number for.
    ///
    /// # Safety
    /// `datum` is a numeric that outlives `'a`.
    pub(super) unsafe fn finite(datum: Datum, memory: Memory<'a>) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let number = detoast(datum, memory);
            (!pg_sys::numeric_is_nan(number) && !pg_sys::numeric_is_inf(number)).then_some(Self(number, PhantomData))
        }
    }

    /// A duration in seconds, exact and without trailing zeros.
    pub fn seconds(memory: Memory<'a>, span: Span) -> Self {
        let (mut digits, mut scale) = (span.0, 6);
        while scale > 0 && digits % 10 == 0 {
            (digits, scale) = (digits / 10, scale - 1);
        }
        // SAFETY: it returns a numeric in the current memory context.
        Self(memory.enter(|| unsafe { pg_sys::int64_div_fast_to_numeric(digits, scale) }), PhantomData)
    }

    /// Its decimal spelling.
    pub fn text(self) -> String {
        // SAFETY: `numeric_out` takes a numeric and returns a C string.
        unsafe {
            let text = pgrx::direct_function_call_as_datum(pg_sys::numeric_out, &[Some(self.0.into())]);
            text.map(|text| text::from_c(text.cast_mut_ptr())).unwrap_or_default()
        }
    }
}

impl<'a> Container<'a> {
    /// An object's members, shortest key first; or an array's elements, each under the key `""`.
    pub fn members(self) -> impl Iterator<Item = (&'a str, Json<'a>)> {
        // SAFETY: the container is live.
        let mut iterator = self.memory.enter(|| unsafe { pg_sys::JsonbIteratorInit(self.data) });
        std::iter::from_fn(move || {
            let (mut key, mut value) = ("", JsonbValue::default());
            loop {
                // SAFETY: the iterator fills in `value` for keys, values and elements, and copes with being done.
                unsafe {
                    match pg_sys::JsonbIteratorNext(&mut iterator, &mut value, true) {
                        WJB_DONE => return None,
                        WJB_KEY => key = string(&value, self.memory),
                        WJB_VALUE | WJB_ELEM => return Some((key, Json::from_raw(&value, self.memory))),
                        _ => {}
                    }
                }
            }
        })
    }

    /// An object's member.
    pub fn get(self, key: &str) -> Option<Json<'a>> {
        let (key, mut value) = (text::encode(key, self.memory), JsonbValue::default());
        // SAFETY: the container is live, and the look-up is made in objects only.
        unsafe {
            if (*self.data).header & pg_sys::JB_FOBJECT == 0 {
                return None;
            }
            let found =
                pg_sys::getKeyJsonValueFromContainer(self.data, key.as_ptr().cast(), key.len() as c_int, &mut value);
            (!found.is_null()).then(|| Json::from_raw(&value, self.memory))
        }
    }
}

/// # Safety
/// `value` is a string that outlives `'a`.
unsafe fn string<'a>(value: &JsonbValue, memory: Memory<'a>) -> &'a str {
    // SAFETY: the caller's promise.
    unsafe {
        text::decode(std::slice::from_raw_parts(value.val.string.val.cast(), value.val.string.len as usize), memory)
    }
}

impl<'a> Json<'a> {
    pub fn integer(memory: Memory<'a>, value: i64) -> Self {
        // SAFETY: it returns a numeric in the current memory context.
        Self::Number(Number(memory.enter(|| unsafe { pg_sys::int64_to_numeric(value) }), PhantomData))
    }

    /// An object of copies of `members`. Only the result is put in `memory`.
    pub fn object<'m>(memory: Memory<'a>, members: impl IntoIterator<Item = (&'m str, Json<'m>)>) -> Self {
        let mut steps = Vec::with_capacity(8);
        for (key, value) in members {
            steps.extend([(WJB_KEY, Json::String(key).raw(memory)), (WJB_VALUE, value.raw(memory))]);
        }
        Self::build(memory, [WJB_BEGIN_OBJECT, WJB_END_OBJECT], steps)
    }

    /// An array of copies of `elements`.
    pub fn array<'m>(memory: Memory<'a>, elements: impl IntoIterator<Item = Json<'m>>) -> Self {
        let steps = elements.into_iter().map(|element| (WJB_ELEM, element.raw(memory)));
        Self::build(memory, [WJB_BEGIN_ARRAY, WJB_END_ARRAY], steps.collect())
    }

    /// An object's member.
    pub fn member(self, key: &str) -> Option<Self> {
        if let Self::Object(object) = self { object.get(key) } else { None }
    }

    fn build(memory: Memory<'a>, [begin, end]: [Token::Type; 2], mut steps: Vec<(Token::Type, JsonbValue)>) -> Self {
        // SAFETY: the tokens form one container, and the closure owns nothing. An error resets the current context.
        unsafe {
            let jsonb = protect(|| {
                let (mut state, current) = (std::ptr::null_mut(), pg_sys::CurrentMemoryContext);
                pushJsonbValue(&mut state, begin, std::ptr::null_mut());
                for (token, value) in &mut steps {
                    pushJsonbValue(&mut state, *token, value);
                }
                let object = pushJsonbValue(&mut state, end, std::ptr::null_mut());
                pg_sys::CurrentMemoryContext = memory.0;
                (JsonbValueToJsonb(object), pg_sys::CurrentMemoryContext = current).0
            });
            Self::from_jsonb(jsonb, memory)
        }
    }

    /// Parses JSON text with PostgreSQL's parser.
    pub fn parse(memory: Memory<'a>, json: &str) -> Result<Self> {
        // SAFETY: it is that type's input function.
        unsafe { super::types::parse(memory, pg_sys::jsonb_in, json) }
    }

    /// As a `jsonb` value.
    pub fn into_value(self, memory: Memory<'a>) -> Value<'a> {
        // SAFETY: the datum points only to what `self` borrows, or into `memory`.
        unsafe { Value::from_raw(self.to_datum(memory), Self::type_oid(), memory) }
    }

    /// As JSON text, spelled as `jsonb` prints it.
    pub fn text(self) -> String {
        let jsonb = memory::with_current(|memory| self.jsonb(memory));
        // SAFETY: it returns a C string.
        unsafe { text::from_c(pg_sys::JsonbToCString(std::ptr::null_mut(), &raw mut (*jsonb).root, 0)) }
    }

    /// As `->>` gives it: a string unquoted, null as `None`, and anything else as JSON text.
    pub fn unquoted(self) -> Option<Cow<'a, str>> {
        match self {
            Self::Null => None,
            Self::String(text) => Some(text.into()),
            Self::Number(number) => Some(number.text().into()),
            other => Some(other.text().into()),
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

    /// # Safety
    /// `jsonb` is detoasted, and outlives `'a`.
    unsafe fn from_jsonb(jsonb: *mut pg_sys::Jsonb, memory: Memory<'a>) -> Self {
        // SAFETY: the caller's promise; a scalar is stored as an array of one.
        unsafe {
            let mut value = JsonbValue { type_: jbvType::jbvBinary, ..Default::default() };
            value.val.binary.data = &raw mut (*jsonb).root;
            value.val.binary.len = pgrx::varsize_any_exhdr(jsonb.cast()) as c_int;
            if (*jsonb).root.header & pg_sys::JB_FSCALAR != 0 {
                pg_sys::JsonbExtractScalar(&raw mut (*jsonb).root, &mut value);
            }
            let mut json = Self::from_raw(&value, memory);
            if let Self::Array(container) | Self::Object(container) = &mut json {
                container.is_whole = true;
            }
            json
        }
    }

    /// # Safety
    /// `value` is a scalar or a binary container, and what it points to outlives `'a`.
    unsafe fn from_raw(value: &JsonbValue, memory: Memory<'a>) -> Self {
        // SAFETY: the tag says which field of the union is set.
        unsafe {
            match value.type_ {
                jbvType::jbvBool => Self::Bool(value.val.boolean),
                jbvType::jbvNumeric => Self::Number(Number(value.val.numeric, PhantomData)),
                jbvType::jbvString => Self::String(string(value, memory)),
                jbvType::jbvBinary => {
                    let (data, len) = (value.val.binary.data, value.val.binary.len);
                    let kind = if (*data).header & pg_sys::JB_FOBJECT != 0 { Self::Object } else { Self::Array };
                    kind(Container { data, len, is_whole: false, memory })
                }
                _ => Self::Null,
            }
        }
    }

    fn raw(self, memory: Memory<'_>) -> JsonbValue {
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
            Self::String(string) => return Json::Encoded(RawText(text::encode(string, memory))).raw(memory),
            Self::Encoded(RawText(bytes)) => {
                value.val.string.val = bytes.as_ptr().cast::<c_char>().cast_mut();
                value.val.string.len = bytes.len() as c_int;
                jbvType::jbvString
            }
            Self::Array(container) | Self::Object(container) => {
                value.val.binary.data = container.data;
                value.val.binary.len = container.len;
                jbvType::jbvBinary
            }
        };
        value
    }

    fn jsonb(self, memory: Memory<'_>) -> *mut pg_sys::Jsonb {
        if let Self::Array(container) | Self::Object(container) = self
            && container.is_whole
        {
            return container.data.wrapping_byte_sub(pg_sys::VARHDRSZ).cast();
        }
        let mut value = self.raw(memory);
        // SAFETY: `raw` made a well-formed value.
        memory.enter(|| unsafe { protect(|| JsonbValueToJsonb(&mut value)) })
    }
}
