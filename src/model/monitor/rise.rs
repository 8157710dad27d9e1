//! Whether something that should stay low has risen: stale writes, clamps, lag or budget violations.

use std::ops::Range;

use super::bounds::share_bounds;
use super::series::{BaselinePeriods, DAY, HOUR, Series, Slot, WEEK, WEEKS};
use super::silence::median;
use crate::model::confidence::Confidence;

/// How many times its usual level a measure must reach.
const FACTOR: f64 = 3.0;
/// Fewer writes or reads than this show nothing.
const LEAST_COUNT: f64 = 5.0;
/// A larger share does not become usual just by lasting: that is a pipeline which has never worked.
const LARGEST_HABIT: f64 = 0.5;

/// What is measured, as one total over another.
#[derive(Clone, Copy, Debug)]
pub enum Measure {
    /// A share of the writes or reads, which must be above the limit with confidence.
    Share,
    /// A mean over them.
    Mean,
}

impl Measure {
    /// The highest level that is no rise. Halfway to 1 is one too, or a share that is usually a third could never alarm.
    pub fn limit(self, usual: f64) -> f64 {
        match self {
            Self::Share => (FACTOR * usual).min(usual.midpoint(1.0)),
            Self::Mean => FACTOR * usual,
        }
    }
}

/// The last hour against its like periods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub since: Slot,
    pub seen: f64,
    pub usual: f64,
}

/// A measure's history.
pub struct RiseTest<'a> {
    pub measure: Measure,
    pub parts: &'a Series,
    pub wholes: &'a Series,
    pub baseline: &'a BaselinePeriods,
    /// No level up to this is a rise, however low the usual one.
    pub harmless: f64,
}

impl RiseTest<'_> {
    /// `None` unless the last hour is over the limit.
    pub fn rise(&self, now: Slot) -> Option<Rise> {
        let hour = now - HOUR..now + 1;
        let (seen, count) = (self.level(&hour)?, self.wholes.sum(&hour));
        // A share is best at zero, but a mean has no level to be held to until it has a past.
        let usual = self.usual(&hour).or(matches!(self.measure, Measure::Share).then_some(0.0))?;
        let at_least = match self.measure {
            Measure::Share => share_bounds(seen.min(1.0), count, Confidence::ALARM).0,
            // One very late message lifts the hour's mean. A backlog lifts that of most of its quarters.
            Measure::Mean => {
                let quarters = hour.clone().filter_map(|slot| self.level(&(slot..slot + 1)));
                median(quarters.collect()).map_or(seen, |typical| typical.min(seen))
            }
        };
        let limit = self.measure.limit(usual).max(self.harmless);
        (count >= LEAST_COUNT && at_least > limit).then(|| Rise { since: self.since(now, limit), seen, usual })
    }

    /// The level at this time of day or at this time of the week, whichever is higher: a weekly replay is routine.
    fn usual(&self, hour: &Range<Slot>) -> Option<f64> {
        let at_like_times = |step: Slot, periods: usize| {
            // The worst of three hours, in case the replay slipped by one.
            let worst = |like: Range<Slot>| {
                (like.start..=like.start + 2 * HOUR)
                    .filter_map(|start| self.level(&(start..start + HOUR)))
                    .reduce(f64::max)
            };
            median(
                self.baseline.like(hour.start - HOUR..hour.end + HOUR, step).take(periods).filter_map(worst).collect(),
            )
        };
        // With no clean like period, a level that has always been there becomes the usual one after a day.
        let before_today = || {
            let level = self.level(&(self.baseline.known_from.min(hour.end - DAY)..hour.end - DAY))?;
            (matches!(self.measure, Measure::Mean) || level <= LARGEST_HABIT).then_some(level)
        };
        let levels = [at_like_times(DAY, 7), at_like_times(WEEK, WEEKS)];
        levels.into_iter().flatten().reduce(f64::max).or_else(before_today)
    }

    /// The start of the run that is furthest over the limit, and reaches past no hour that was under it.
    fn since(&self, now: Slot, limit: f64) -> Slot {
        let excess = |start: &Slot| self.parts.sum(&(*start..now + 1)) - limit * self.wholes.sum(&(*start..now + 1));
        let is_calm = |end: &Slot| self.level(&(end - HOUR..*end)).is_some_and(|level| level <= limit);
        let earliest = (now - WEEK..=now - HOUR).rfind(is_calm).map_or(now - WEEK, |end| end - HOUR);
        (earliest..=now).max_by(|one, other| excess(one).total_cmp(&excess(other))).unwrap_or(now)
    }

    /// `None` for a period with no traffic.
    fn level(&self, period: &Range<Slot>) -> Option<f64> {
        let whole = self.wholes.sum(period);
        (whole > 0.0).then(|| self.parts.sum(period) / whole)
    }
}
