//! Arguments of type `time` and `tstzrange`.

use pgrx::pg_sys::{self, Datum};

use super::datum::{FromDatum, Oid};
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};

/// A `time`: how long after midnight.
pub struct TimeOfDay(pub Span);

impl FromDatum<'_> for TimeOfDay {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::TIMEOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        Ok(Self(Span(datum.value() as i64)))
    }
}

/// A `tstzrange` as its two ends, which are equal if it is empty. A missing end is infinite.
pub struct Period(pub Timestamp, pub Timestamp);

impl FromDatum<'_> for Period {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::TSTZRANGEOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        let (mut lower, mut upper, mut empty) = (pg_sys::RangeBound::default(), pg_sys::RangeBound::default(), false);
        // SAFETY: the datum is a tstzrange, and is detoasted before it is taken apart.
        unsafe {
            let entry = pg_sys::lookup_type_cache(pg_sys::TSTZRANGEOID, pg_sys::TYPECACHE_RANGE_INFO as i32);
            let range = pg_sys::pg_detoast_datum(datum.cast_mut_ptr());
            pg_sys::range_deserialize(entry, range.cast(), &mut lower, &mut upper, &mut empty);
        }
        let end = |bound: pg_sys::RangeBound, missing| match (empty, bound.infinite) {
            (true, _) => Timestamp(0),
            (_, true) => missing,
            _ => Timestamp(bound.val.value() as i64),
        };
        Ok(Self(end(lower, Timestamp::NEG_INFINITY), end(upper, Timestamp::INFINITY)))
    }
}
