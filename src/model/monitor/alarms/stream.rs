//! `open_gap`.

use super::Symptom;
use crate::model::time::{Span, Timestamp};

/// Messages that are merely out of order get this long to arrive.
const GRACE: Span = Span::MINUTE;

/// Each of a stream's gaps has the time that it opened, and its first and last missing numbers.
pub fn check(gaps: &[(Timestamp, i64, i64)], at: Timestamp) -> Option<Symptom> {
    let overdue = || gaps.iter().filter(|gap| gap.0 <= at - GRACE);
    let (since, first) = (overdue().map(|gap| gap.0).min()?, overdue().map(|gap| gap.1).min()?);
    let missing: i128 = overdue().map(|&(_, first, last)| i128::from(last) - i128::from(first) + 1).sum();
    let problem = format!("Sequence numbers missing: {missing}, the first being {first}.");
    Some(Symptom { alarm: "open_gap", since, problem })
}
