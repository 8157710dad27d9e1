//! `maintenance`.

use super::{HOURLY_GRACE, Symptom, hours};
use crate::model::monitor::words::{counted, span};
use crate::model::time::{Span, Timestamp};

/// A migration may lock a table for this long, and a backlog may take as long to work off.
const LONGEST_BACKLOG: Span = hours(3);
/// One cause can fail a step for every source.
const MOST_NAMED: usize = 5;

/// The latest call of `maintain`.
pub struct LastRun {
    pub at: Timestamp,
    /// Each is a step, its subject and its problem.
    pub failures: Vec<String>,
    pub backlog: Option<Postponed>,
}

/// What it left for the next call, as has every call from `since` on.
pub struct Postponed {
    pub since: Timestamp,
    pub tasks: i64,
    pub first: String,
}

/// `needed_since` is when there was first something to maintain.
pub fn check(needed_since: Option<Timestamp>, last_run: Option<LastRun>, at: Timestamp) -> Option<Symptom> {
    let (since, problem) = match last_run {
        None => (needed_since?.min(at), "maintain has never run.".to_owned()),
        Some(run) if needed_since.is_some() && run.at < at - HOURLY_GRACE => {
            (run.at, format!("maintain last ran {} ago.", span(at - run.at)))
        }
        Some(run) if !run.failures.is_empty() => {
            let (named, others) = run.failures.split_at(run.failures.len().min(MOST_NAMED));
            let others = if others.is_empty() { String::new() } else { format!("; and {} more", others.len()) };
            (run.at, format!("maintain failed to {}{others}.", named.join("; to ")))
        }
        Some(run) => {
            let Postponed { since, tasks, first } = run.backlog.filter(|left| left.since < run.at - LONGEST_BACKLOG)?;
            let (behind, tasks) = (span(run.at - since), counted(tasks, "step"));
            (
                since,
                format!("For {behind}, maintain has run out of time or met a lock. It left {tasks}, such as: {first}."),
            )
        }
    };
    Some(Symptom { alarm: "maintenance", since, problem })
}
