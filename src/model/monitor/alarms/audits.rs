//! `drift`, `loss` and `transform`.

use super::Symptom;
use crate::model::error::Result;
use crate::model::monitor::breach::breach;
use crate::model::monitor::words::percent;
use crate::model::time::{Span, Timestamp};

/// The samples of one stratum in one slot.
#[derive(Clone, Copy, Debug)]
pub struct AuditCounts {
    pub first: Timestamp,
    pub last: Timestamp,
    pub samples: i64,
    pub losses: i64,
    pub transforms: i64,
}

/// `drift`, for one stratum. `audits` are unweighted summaries, newest first, and `starts` has when each began.
pub fn check_drift<'a>(starts: &[Timestamp], audits: impl IntoIterator<Item = &'a [u64]>) -> Result<Option<Symptom>> {
    Ok(breach(audits)?.and_then(|breach| {
        let problem = format!(
            "{} of {} audited values were wrong inside their budget; the model expects {}.",
            percent(breach.summary.rate()?),
            breach.summary.in_budget_samples(),
            percent(breach.summary.expected()?)
        );
        Some(Symptom { alarm: "drift", since: *starts.get(breach.audits - 1)?, problem })
    }))
}

/// `loss` and `transform`, for one field class. One finding is enough, until a later audit has none.
pub fn check_findings(audits: &[AuditCounts]) -> Vec<Symptom> {
    let Some(last) = audits.iter().map(|audit| audit.last).max() else { return Vec::new() };
    let latest = || audits.iter().filter(move |audit| audit.last > last - Span::HOUR);
    let check = |alarm, count: fn(&AuditCounts) -> i64, what: &str| {
        let since = latest().filter(|audit| count(audit) > 0).map(|audit| audit.first).min()?;
        let (found, samples) = (latest().map(count).sum::<i64>(), latest().map(|audit| audit.samples).sum::<i64>());
        Some(Symptom { alarm, since, problem: format!("{found} of {samples} audited values {what}.") })
    };
    let loss = check("loss", |audit| audit.losses, "missed an update that the stream has passed");
    let transform = check("transform", |audit| audit.transforms, "differ from the source at the same version");
    loss.into_iter().chain(transform).collect()
}
