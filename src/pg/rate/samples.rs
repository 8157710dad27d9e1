//! `hazard_from_samples`: keeps a group's readings, and sorts them at its end.

use pgrx::pg_extern;

use crate::model::error::{Error, Kind, Result};
use crate::model::rate::hazard::Hazard;
use crate::model::rate::samples::{Harm, summarise};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{AnyArg, Text};
use crate::pg::sys::datum::type_name;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::samples::{Samples, Scale};
use crate::pg::sys::summary::Built;

/// A group with fewer readings is finished too soon to be worth cancelling.
const LONG: usize = 1_000;

/// Keeps one reading, for any harm.
#[pg_extern(sql = false)]
#[inline(always)]
fn samples_step<'a>(
    state: Samples<'a, Harm>,
    observed_at: Option<Timestamp>,
    value: AnyArg<'a>,
) -> SqlResult<Samples<'a, Harm>> {
    harm_step(state, observed_at, value, None)
}

/// Keeps one reading. One with no time is skipped.
#[pg_extern(sql = false)]
#[inline(always)]
fn harm_step<'a>(
    mut state: Samples<'a, Harm>,
    observed_at: Option<Timestamp>,
    value: AnyArg<'a>,
    harm: Option<Text<'a>>,
) -> SqlResult<Samples<'a, Harm>> {
    let asked = harm.as_deref().map(Harm::parse).transpose()?.unwrap_or_default();
    if state.push(observed_at, value, |scale| check_type(scale, value, asked))? != asked {
        raise(mixed_harms(harm.as_deref()));
    }
    match observed_at {
        Some(at) if !at.is_finite() => raise(infinite_time(at)),
        _ => Ok(state),
    }
}

/// Checks that the type of `value` can show this harm.
fn check_type(scale: &Scale<'_>, value: AnyArg<'_>, harm: Harm) -> Result<Harm> {
    let lacks = |what: &str, hint: &str| {
        Kind::DatatypeMismatch.error(format!("type {} has no {what}", type_name(value.type_oid()))).hint(hint)
    };
    match harm {
        Harm::Rise | Harm::Fall if !scale.is_ordered() => {
            Err(lacks("order", "For harm 'rise' or 'fall', pass a value that can be sorted."))
        }
        Harm::ToZero if scale.zero().is_none() => Err(lacks("zero", "For harm 'to_zero', pass a number or a boolean.")),
        _ => Ok(harm),
    }
}

/// Sorting changes nothing that a later row depends on, so this may run again, as in a window.
#[pg_extern(sql = false)]
fn samples_final(mut state: Samples<'_, Harm>) -> SqlResult<Built<Hazard>> {
    let hazard = state.read(|harm, scale, readings| {
        let long = readings.len() > LONG;
        readings.sort_unstable_by_key(|&(at, _)| {
            long.then(check_for_interrupts);
            at
        });
        let compare = |one, other| {
            long.then(check_for_interrupts);
            scale.compare(one, other)
        };
        summarise(readings, harm, scale.zero(), compare)
    });
    Ok(Built::new(hazard.transpose()?.unwrap_or_default().0))
}

/// The error for rows of one group that name different harms.
#[cold]
fn mixed_harms(harm: Option<&str>) -> Error {
    Kind::InvalidParameter
        .error(format!("harm changes to \"{}\" within a group", harm.unwrap_or("any")))
        .hint("Pass a constant, or group by it.")
}

/// The error for a reading that no gap could lead to.
#[cold]
fn infinite_time(at: Timestamp) -> Error {
    Kind::OutOfRange
        .error(format!("observed_at must be finite, not {}", at.to_rfc3339()))
        .hint("Pass NULL to skip a reading.")
}
