//! From a rate to the chance that a value has changed, and back to the age at which it reaches a tolerance.

use std::ops::Deref;

use super::local_time::Zone;
use super::profile::{HORIZON, Profile};
use crate::model::error::{Error, Kind, Result, check_not_negative};
use crate::model::time::{Span, Timestamp};

/// The chance of at least one change in `seconds`. A negative age counts as zero.
#[inline]
pub fn p_changed(rate: f64, seconds: f64) -> Result<f64> {
    check_not_negative("rate", rate)?;
    Ok(if rate == 0.0 || seconds <= 0.0 { 0.0 } else { -(-rate * seconds).exp_m1() })
}

/// The age at which [`p_changed`] reaches `tolerance`, capped at 100 years.
#[inline]
pub fn budget_for(rate: f64, tolerance: f64) -> Result<Span> {
    Ok(Span::from_seconds(allowed_seconds(rate, tolerance)?).min(HORIZON))
}

/// The same for a value observed at `since`, in a feed that keeps to a profile.
#[inline]
pub fn budget_from<W: Deref<Target = [u64]>>(
    rate: f64,
    tolerance: f64,
    since: Timestamp,
    profile: &Profile<W>,
    zone: &impl Zone,
) -> Result<Span> {
    Ok(profile.span_for(since, allowed_seconds(rate, tolerance)?, zone))
}

/// The uncapped budget at a constant rate.
#[inline]
fn allowed_seconds(rate: f64, tolerance: f64) -> Result<f64> {
    check_not_negative("rate", rate)?;
    if !(0.0..=1.0).contains(&tolerance) {
        return Err(bad_tolerance(tolerance));
    }
    Ok(if rate == 0.0 || tolerance == 1.0 { f64::INFINITY } else { -(-tolerance).ln_1p() / rate })
}

/// The error for a tolerance that is no probability.
#[cold]
fn bad_tolerance(tolerance: f64) -> Error {
    Kind::InvalidParameter
        .error(format!("tolerance must be between 0 and 1, not {tolerance}"))
        .hint("Pass a fraction: 0.03 for 3%.")
}
