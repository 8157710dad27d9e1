//! `hazard_summary`: building one, and asking it questions.

use crate::model::confidence::Confidence;
use crate::model::error::{Kind, Result};
use crate::model::rate::hazard::{Hazard, Method};
use crate::model::time::Span;
use crate::pg::sys::call::export;
use crate::pg::sys::rows::Record;
use crate::pg::sys::summary::{Built, State, Stored, export_summary};

export_summary!(
    Hazard: hazard_summary_in, hazard_summary_out, hazard_summary_recv, hazard_summary_send, hazard_combine
);
export!(hazard_step, hazard_from_polls, hazard_from_events, polls, changes, exposure, saturated, rate, rate_bounds);

/// Adds one poll to the aggregate's state.
#[inline]
fn hazard_step(state: State<'_, Hazard>, gap: Span, changed: bool) -> Result<State<'_, Hazard>> {
    let mut hazard = Hazard(state);
    hazard.add_poll(gap, changed)?;
    Ok(hazard.0)
}

/// The summary of evenly spaced polls.
fn hazard_from_polls(polls: i64, changes: i64, gap: Span) -> Result<Built<Hazard>> {
    Ok(Built::new(Hazard::from_polls(polls, changes, gap)?.0))
}

/// The summary of a time in which every change was seen.
fn hazard_from_events(changes: i64, exposure: Span) -> Result<Built<Hazard>> {
    Ok(Built::new(Hazard::from_events(changes, exposure)?.0))
}

/// The number of polls.
fn polls(summary: Stored<'_, Hazard>) -> Result<i64> {
    Ok(Hazard(summary).polls() as i64)
}

/// The number of changed polls and events.
fn changes(summary: Stored<'_, Hazard>) -> Result<i64> {
    Ok(Hazard(summary).changes() as i64)
}

/// The time watched.
fn exposure(summary: Stored<'_, Hazard>) -> Result<Span> {
    let micros = Hazard(summary).exposure();
    i64::try_from(micros).map(Span).map_err(|_| {
        Kind::DatetimeOverflow
            .error(format!("exposure of {} hours is out of range for an interval", micros / Span::HOUR.0 as u128))
            .hint("In seconds it is changes(s) / rate(s, 'naive').")
    })
}

/// Whether every poll found a change.
fn saturated(summary: Stored<'_, Hazard>) -> Result<bool> {
    Ok(Hazard(summary).is_saturated())
}

/// The estimated rate. Without its second argument, it is also the final function of `hazard`.
fn rate(summary: Option<Stored<'_, Hazard>>, method: Option<&str>) -> Result<Option<f64>> {
    let method = method.map(Method::parse).transpose()?.unwrap_or_default();
    Ok(summary.and_then(|summary| Hazard(summary).rate(method)))
}

/// A confidence interval for the rate.
fn rate_bounds<'a>(summary: Option<Stored<'a, Hazard>>, confidence: Option<f64>) -> Result<Record<'a, 2>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    let (low, high) = summary.and_then(|summary| Hazard(summary).bounds(confidence)).unzip();
    Ok(Record([low.into(), high.into()]))
}
