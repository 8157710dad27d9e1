//! `watermark_stalled`.

use super::Symptom;
use crate::model::time::{Span, Timestamp};

/// A consumer may be restarted without an alarm.
const GRACE: Span = Span::seconds(15 * 60);

/// A watermark has stalled when it has stood still for three times the longest of its recent pauses.
pub fn check(as_of: Timestamp, advanced_at: Timestamp, longest_pause: Span, at: Timestamp) -> Option<Symptom> {
    (at - advanced_at > GRACE.max(Span(longest_pause.0.saturating_mul(3)))).then(|| Symptom {
        alarm: "watermark_stalled",
        since: advanced_at,
        problem: format!("The watermark stands at {}, so its rows are growing old.", as_of.to_rfc3339()),
    })
}
