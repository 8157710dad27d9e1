//! Times and bytes that JSON carries as text, read as a cast would read them.

use pgrx::pg_sys::{self, Datum};

use super::datum::FromDatum;
use super::text;
use crate::model::error::{Result, required};
use crate::model::time::Timestamp;

/// `text::timestamptz`.
pub fn timestamp(text: &str) -> Result<Timestamp> {
    // SAFETY: an input function, of the type that is read.
    unsafe { input(pg_sys::timestamptz_in, text) }
}

/// `text::bytea`.
pub fn bytes<'a>(text: &str) -> Result<&'a [u8]> {
    // SAFETY: as above.
    unsafe { input(pg_sys::byteain, text) }
}

/// # Safety
/// `function` is the input function of `T`'s SQL type.
unsafe fn input<'a, T: FromDatum<'a>>(function: unsafe fn(pg_sys::FunctionCallInfo) -> Datum, text: &str) -> Result<T> {
    let arguments = [Some(text::c_string(text).into()), Some(0.into()), Some((-1_i32).into())];
    // SAFETY: an input function takes a C string, a type and a modifier, and allocates in the current context.
    unsafe { T::from_datum(required(pgrx::direct_function_call_as_datum(function, &arguments), "the value")?) }
}
