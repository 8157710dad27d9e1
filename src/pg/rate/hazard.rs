//! `hazard_summary`: building one, and asking it questions.

use pgrx::pg_extern;

use crate::model::confidence::Confidence;
use crate::model::error::Kind;
use crate::model::rate::hazard::{Hazard, Method};
use crate::model::time::Span;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Record;
use crate::pg::sys::summary::{Built, State, Stored};

/// Adds one poll to the aggregate's state.
#[pg_extern(sql = false)]
#[inline]
fn hazard_step(state: State<'_, Hazard>, gap: Span, changed: bool) -> SqlResult<State<'_, Hazard>> {
    let mut hazard = Hazard(state);
    hazard.add_poll(gap, changed)?;
    Ok(hazard.0)
}

/// The summary of evenly spaced polls.
#[pg_extern(sql = false)]
fn hazard_from_polls(polls: i64, changes: i64, gap: Span) -> SqlResult<Built<Hazard>> {
    Ok(Built::new(Hazard::from_polls(polls, changes, gap)?.0))
}

/// The summary of a time in which every change was seen.
#[pg_extern(sql = false)]
fn hazard_from_events(changes: i64, exposure: Span) -> SqlResult<Built<Hazard>> {
    Ok(Built::new(Hazard::from_events(changes, exposure)?.0))
}

/// The number of polls.
#[pg_extern(sql = false)]
fn polls(summary: Stored<'_, Hazard>) -> i64 {
    Hazard(summary).polls() as i64
}

/// The number of changed polls and events.
#[pg_extern(sql = false)]
fn changes(summary: Stored<'_, Hazard>) -> i64 {
    Hazard(summary).changes() as i64
}

/// The time watched.
#[pg_extern(sql = false)]
fn exposure(summary: Stored<'_, Hazard>) -> SqlResult<Span> {
    let micros = Hazard(summary).exposure();
    Ok(i64::try_from(micros).map(Span).map_err(|_| {
        Kind::DatetimeOverflow
            .error(format!("exposure of {} hours is out of range for an interval", micros / Span::HOUR.0 as u128))
            .hint("In seconds it is changes(s) / rate(s, 'naive').")
    })?)
}

/// Whether every poll found a change.
#[pg_extern(sql = false)]
fn saturated(summary: Stored<'_, Hazard>) -> bool {
    Hazard(summary).is_saturated()
}

/// The estimated rate.
#[pg_extern(sql = false)]
fn rate(summary: Option<Stored<'_, Hazard>>, method: Option<Text>) -> SqlResult<Option<f64>> {
    let method = method.as_deref().map(Method::parse).transpose()?.unwrap_or_default();
    Ok(summary.and_then(|summary| Hazard(summary).rate(method)))
}

/// The final function of `hazard`.
#[pg_extern(sql = false)]
fn hazard_final(summary: Stored<'_, Hazard>) -> Option<f64> {
    Hazard(summary).rate(Method::default())
}

/// A confidence interval for the rate.
#[pg_extern(sql = false)]
fn rate_bounds<'a>(
    call: Call<'a>,
    summary: Option<Stored<'a, Hazard>>,
    confidence: Option<f64>,
) -> SqlResult<Record<'a>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    let (low, high) = summary.and_then(|summary| Hazard(summary).bounds(confidence)).unzip();
    Ok(call.record(&[&low, &high]))
}
