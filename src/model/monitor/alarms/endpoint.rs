//! `requests_failing` and `broken_endpoint`, for the endpoints of one feed. The words quote no key and no body, since
//! a role that reads alarms need not be allowed to read rows.

use super::{Symptom, minutes};
use crate::model::monitor::words::{counted, span};
use crate::model::time::{Span, Timestamp};

/// One bad answer, and one bad retry, may be chance.
const LEAST_FAILURES: i32 = 3;
/// In a large table each key waits long for its retry, so several that fail over this long are enough.
const LONGEST_SPELL: Span = minutes(10);

/// The keys or listings whose last answer was refused.
#[derive(Clone, Copy, Debug)]
pub struct Refusals {
    pub items: i64,
    /// The most that any has had in a row.
    pub failures: i32,
    pub since: Timestamp,
    pub last_at: Timestamp,
}

impl Refusals {
    pub fn check(self, at: Timestamp) -> Option<Symptom> {
        let Self { items, failures, since, last_at } = self;
        let goes_on = failures >= LEAST_FAILURES || items >= LEAST_FAILURES.into() && last_at - since >= LONGEST_SPELL;
        (goes_on && since <= at).then(|| Symptom {
            alarm: "requests_failing",
            since,
            problem: format!(
                "For {}, the answers for {} have been refused, up to {} in a row.",
                span(at - since),
                counted(items, "item"),
                counted(failures, "time")
            ),
        })
    }
}

/// An endpoint that no longer fits its table. Nobody noted since when.
pub fn misfit(cause: &str, at: Timestamp) -> Symptom {
    let problem = format!("The endpoint cannot work: {}.", cause.trim_end_matches('.'));
    Symptom { alarm: "broken_endpoint", since: at, problem }
}
