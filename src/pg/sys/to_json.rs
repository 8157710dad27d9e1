//! Polymorphic arguments, durations and optional members as JSON.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum, FunctionCallInfo};

use super::call::Call;
use super::datum::FromDatum;
use super::error::protect;
use super::jsonb::{Json, Number};
use crate::model::error::Result;
use crate::model::time::Span;

unsafe extern "C-unwind" {
    fn to_jsonb(call: FunctionCallInfo) -> Datum;
}

/// The call's first argument, whatever its type, as JSON.
pub fn first_argument(call: Call<'_>) -> Result<Json<'_>> {
    if call.datum(0).is_none() {
        return Ok(Json::Null);
    }
    // SAFETY: `to_jsonb` reads only the first argument, which is not NULL, and learns its type from the call.
    unsafe { Json::from_datum(protect(|| to_jsonb(call.info))) }
}

/// A duration as a number of seconds, exact and without trailing zeros.
pub fn seconds<'a>(span: Span) -> Json<'a> {
    let (mut digits, mut scale) = (span.0, 6);
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    // SAFETY: it returns a numeric in the current memory context.
    Json::Number(Number(unsafe { pg_sys::int64_div_fast_to_numeric(digits, scale) }, PhantomData))
}

/// An object of the members that have a value.
pub fn object<'a, const N: usize>(members: [(&str, Option<Json<'_>>); N]) -> Json<'a> {
    Json::object(members.into_iter().filter_map(|(key, value)| Some((key, value?)))).copied()
}
