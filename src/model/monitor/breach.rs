//! Whether a run of audits shows more drift than the model expects, and still does.

use super::bounds::Confidence;
use super::drift::Drift;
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

/// Looks at every run of `audits`, which are newest first, that ends with the newest.
/// A breach is over once the audits since are clearly below it, and no breach themselves.
pub fn breach<'a>(audits: impl IntoIterator<Item = &'a [u64]>) -> Result<Option<Breach>> {
    let (mut run, mut worst, mut widest) = (Drift::default(), None, 0.0);
    // The lowest rate that some shorter run, itself no breach, is surely under.
    let mut ceiling = 1.0_f64;
    for (older, audit) in audits.into_iter().enumerate() {
        Drift::merge(&mut run.0, audit)?;
        let (Some(rate), Some(expected)) = (run.rate(), run.expected()) else { continue };
        let limit = MARGIN * expected;
        let gap = if rate > limit { run.bounds(Confidence::ALARM).map_or(0.0, |(low, _)| low - limit) } else { 0.0 };
        if gap > widest {
            (worst, widest) = (Some(Breach { audits: older + 1, summary: run.clone() }), gap);
        } else if worst.is_none() {
            ceiling = ceiling.min(run.bounds(Confidence::ALL_CLEAR).map_or(1.0, |(_, high)| high));
        }
    }
    Ok(worst.filter(|worst| worst.summary.rate().is_some_and(|rate| rate <= ceiling)))
}
