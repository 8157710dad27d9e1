//! `maintenance`.

use super::{HOURLY_GRACE, Symptom};
use crate::model::monitor::words::span;
use crate::model::time::Timestamp;

/// `needed_since` is when there was first something to maintain. `failures` are the steps that the last run failed.
pub fn check(
    needed_since: Option<Timestamp>,
    last_run: Option<Timestamp>,
    failures: &[String],
    at: Timestamp,
) -> Option<Symptom> {
    let (since, problem) = match (needed_since, last_run) {
        (Some(since), None) => (since.min(at), "maintain has never run.".to_owned()),
        (Some(_), Some(run)) if run < at - HOURLY_GRACE => (run, format!("maintain last ran {} ago.", span(at - run))),
        (_, Some(run)) if !failures.is_empty() => (run, format!("maintain failed to {}.", failures.join("; to "))),
        _ => return None,
    };
    Some(Symptom { alarm: "maintenance", since, problem })
}
