//! Whether a run of audits shows more drift than the model expects, and still does.

use super::drift::Drift;
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::summary::Merge;

/// Given enough samples any model is wrong, so drift must beat the forecast by this factor.
const MARGIN: f64 = 1.25;

/// The latest audits that are, together, furthest above their forecast.
#[derive(Debug)]
pub struct Breach {
    /// How many of the latest audits that is.
    pub audits: usize,
    pub summary: Drift,
}

/// The latest audits, when they are no breach.
struct Recovery {
    samples: f64,
    wrong: f64,
    /// The rate that they are surely under.
    ceiling: f64,
}

/// Looks at every run of `audits`, which are newest first and unweighted, that ends with the newest.
/// A breach is over once the audits since are clearly better than the rest of it.
pub fn breach<'a>(audits: impl IntoIterator<Item = &'a [u64]>) -> Result<Option<Breach>> {
    let (mut run, mut worst, mut widest) = (Drift::default(), None, 0.0);
    let mut recoveries: Vec<Recovery> = Vec::new();
    for (older, audit) in audits.into_iter().enumerate() {
        Drift::merge(&mut run.0, audit)?;
        let (Some(rate), Some(expected)) = (run.rate(), run.expected()) else { continue };
        let (limit, samples) = (MARGIN * expected, run.in_budget_samples() as f64);
        if rate <= limit {
            let ceiling = run.bounds(Confidence::ALL_CLEAR).map_or(1.0, |(_, high)| high);
            recoveries.push(Recovery { samples, wrong: rate * samples, ceiling });
            continue;
        }
        let gap = run.bounds(Confidence::ALARM).map_or(0.0, |(low, _)| low - limit);
        let ends_it =
            |recovery: &Recovery| rate * samples - recovery.wrong > recovery.ceiling * (samples - recovery.samples);
        if gap > widest && !recoveries.iter().any(ends_it) {
            (worst, widest) = (Some(Breach { audits: older + 1, summary: run.clone() }), gap);
        }
    }
    Ok(worst)
}
