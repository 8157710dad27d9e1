//! `hazard_from_samples`: keeps a group's readings, and sorts them at its end.

use crate::model::error::{Error, Kind, Result};
use crate::model::rate::hazard::Hazard;
use crate::model::rate::samples::{Harm, summarise};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Any, Call, export};
use crate::pg::sys::datum::type_name;
use crate::pg::sys::samples::{Order, Reading, Samples};
use crate::pg::sys::summary::Built;

export!(samples_step, samples_final);

/// A group with fewer readings is finished too soon to be worth cancelling.
const LONG: usize = 1_000;

/// What the first row of a group fixes.
#[derive(Clone, Copy)]
struct Settings {
    harm: Harm,
    zero: Option<Reading>,
}

/// Keeps one reading. One with no time is skipped.
#[inline]
fn samples_step<'a>(
    call: Call<'a>,
    state: Option<Samples<'a, Settings>>,
    observed_at: Option<Timestamp>,
    value: Any<'a>,
    harm: Option<&str>,
) -> Result<Samples<'a, Settings>> {
    let asked = harm.map(Harm::parse).transpose()?.unwrap_or_default();
    let mut samples = match state {
        Some(samples) if samples.settings().1.harm == asked => samples,
        Some(_) => return Err(mixed_harms(harm)),
        None => start(call, value, asked)?,
    };
    match observed_at {
        Some(at) if at.is_finite() => samples.push(at, value)?,
        Some(at) => return Err(infinite_time(at)),
        None => {}
    }
    Ok(samples)
}

/// Checks that the type of `value` can show this harm, and makes the group's state.
fn start<'a>(call: Call<'a>, value: Any<'a>, harm: Harm) -> Result<Samples<'a, Settings>> {
    let (order, zero) = call.with_site(|site: &mut Option<(Order, Option<Reading>)>| {
        *site.get_or_insert_with(|| {
            let order = Order::of(value);
            (order, order.zero(call))
        })
    });
    let lacks = |what: &str, hint: &str| {
        Kind::DatatypeMismatch.error(format!("type {} has no {what}", type_name(value.type_oid()))).hint(hint)
    };
    match harm {
        Harm::Rise | Harm::Fall if !order.is_defined() => {
            Err(lacks("order", "For harm 'rise' or 'fall', pass a value that can be sorted."))
        }
        Harm::ToZero if zero.is_none() => Err(lacks("zero", "For harm 'to_zero', pass a number or a boolean.")),
        _ => Samples::new(call, order, Settings { harm, zero }),
    }
}

/// Sorting changes nothing that a later row depends on, so this may run again, as in a window.
fn samples_final(state: Option<Samples<'_, Settings>>) -> Result<Built<Hazard>> {
    let Some(mut samples) = state else { return Ok(Built::new(Hazard::default().0)) };
    let (order, Settings { harm, zero }) = samples.settings();
    let readings = samples.as_mut_slice();
    let long = readings.len() > LONG;
    readings.sort_unstable_by_key(|&(at, _)| {
        long.then(check_for_interrupts);
        at
    });
    let compare = |one, other| {
        long.then(check_for_interrupts);
        order.compare(one, other)
    };
    Ok(Built::new(summarise(readings, harm, zero, compare)?.0))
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
