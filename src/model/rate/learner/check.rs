//! The learner's check of itself. Every look is an audit: a forecast was made, and then the outcome was seen.

use serde::{Deserialize, Serialize};

use super::bucket::BucketSums;
use super::clock::{Clock, hour_of};
use super::forecast::{Forecast, Outlook, SHELF_LIFE};
use super::spell::{Count, Factors};
use crate::model::rate::likelihood::time_to_change;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// The age at which a forecast's score counts half.
pub const CHECK_HALF_LIFE: Span = Span::seconds(7 * 86_400);
/// In the check, an hour under this share of the usual weight counts less, or its noise would swamp the rest.
const QUIET_HOUR: f64 = 0.25;
/// Likewise an item under this share of the mean rate.
const QUIET_ITEM: f64 = 0.5;
/// The correction is shrunk toward 1 by this many changes.
const CHECK_DOUBT: f64 = 20.0;
/// It may lower rates only this far,
const LEAST_CORRECTION: f64 = 0.75;
/// and it aims this much above the risk that was found.
pub const MARGIN: f64 = 1.08;
/// A score is shown once the changes that were found and promised come to this many.
const FEWEST_SCORED: f64 = 40.0;

/// What the last forecast promised.
#[derive(Clone, Serialize, Deserialize)]
pub struct Check {
    promised: Clock,
    /// How much each hour counts, summed as a clock sums its weights.
    counted: Clock,
    factors: Factors,
    mean_rate: f64,
    correction: f64,
}

impl Check {
    /// For the time up to `until`. The hours from before the `last` forecast have their `earlier` promise.
    pub fn new(earlier: Option<&Clock>, last: &Forecast, until: Timestamp) -> Self {
        let promised = promised(earlier, last, until);
        // A promise is for each hour alike, so a busy hour must not outweigh a quiet one.
        let counts = |weight: f64| weight / (weight + QUIET_HOUR * promised.usual());
        let counted = Clock::new(promised.start(), promised.weights().map(counts), counts(promised.usual()));
        let (mean_rate, correction) = (last.mean_rate.into(), last.correction.into());
        Self { promised, counted, factors: last.factors.clone(), mean_rate, correction }
    }

    /// The weights of the last days, each as it was forecast before its hour began.
    pub fn promised(&self) -> &Clock {
        &self.promised
    }

    /// Scores a gap of an item that had this outlook.
    pub fn score(&self, sums: &mut BucketSums, outlook: Outlook, gap: Window, changed: bool) {
        let (clock, since) = (&self.promised, gap.start.max(self.promised.start()));
        if gap.end < since || changed && since > gap.start {
            return;
        }
        let rate = f64::from(outlook.rate) * self.factors.at(outlook.tier, outlook.spell);
        let exposure = clock.exposure(since, gap.end);
        let hours = match exposure > 0.0 {
            true => self.counted.exposure(since, gap.end) / exposure,
            false => self.counted.weight(since) / clock.weight(since),
        };
        // Nor must a busy item outweigh a quiet one. A mean item's change in a usual hour counts about 1.
        let weight = hours * clock.usual() * (1.0 + QUIET_ITEM) / (rate / self.mean_rate + QUIET_ITEM);
        let at_risk = if changed { time_to_change(rate, exposure) } else { exposure };
        let count = Count { seen: weight * f64::from(changed), expected: weight * rate * at_risk };
        sums.checked = count.faded(1.0, sums.checked);
        sums.uncorrected = Count { expected: count.expected / self.correction, ..count }.faded(1.0, sums.uncorrected);
    }
}

/// What the next forecast multiplies every rate by.
pub fn correction(sums: &BucketSums) -> f64 {
    sums.uncorrected.ratio(1.0, CHECK_DOUBT).clamp(LEAST_CORRECTION, 10.0) * MARGIN
}

/// The changes that were found, over those that the forecasts allowed for; `None` while there are few of either.
pub fn wrong_over_promised(sums: &BucketSums) -> Option<f64> {
    (sums.checked.seen + sums.checked.expected >= FEWEST_SCORED).then(|| sums.checked.ratio(1.0, 0.5))
}

/// The promised weights of the days before `until`: the `earlier` ones, and then those of the `last` forecast.
fn promised(earlier: Option<&Clock>, last: &Forecast, until: Timestamp) -> Clock {
    let (first_hour, correction) =
        (hour_of(last.made_at - Span(1), last.clock.start()) + Span::HOUR, f64::from(last.correction));
    let start = earlier.map_or(first_hour, Clock::start).max(hour_of(until - SHELF_LIFE, first_hour));
    let times = (0..).map(|hour| start + Span(hour * Span::HOUR.0)).take_while(|&at| at <= until);
    let weight = |at| match earlier {
        Some(earlier) if at < first_hour => earlier.weight(at),
        _ => last.clock.weight(at) * correction,
    };
    Clock::new(start, times.map(weight), last.clock.usual() * correction)
}
