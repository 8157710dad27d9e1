//! The hours of the day in which changes hurt most. In a rush hour, counts do not just move faster: they move one way.

use serde::{Deserialize, Serialize};

use super::clock::{Clock, hour_of};
use super::harm_curve::HarmCurve;
use super::spell::{Count, DOUBT};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// For each hour of the UTC day, the harmful changes against those that the curves expected, over all a bucket's rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HarmHours([Count; 24]);

impl HarmHours {
    /// Shares a gap's count among its hours, by their weights. One of over a day says nothing of them.
    pub fn add(&mut self, gap: Window, clock: &Clock, count: Count) {
        let exposure = clock.exposure(gap.start, gap.end);
        let mut start = hour_of(gap.start, clock.start());
        while start < gap.end && gap.length() <= Span::DAY && exposure > 0.0 {
            let share = clock.exposure(start.max(gap.start), gap.end.min(start + Span::HOUR)) / exposure;
            self.0[place(start)] = count.faded(share, self.0[place(start)]);
            start = start + Span::HOUR;
        }
    }

    /// Keeps part of the counts, and adds others.
    pub fn fade(&mut self, kept: f64, more: &Self) {
        self.0.iter_mut().zip(more.0).for_each(|(count, more)| *count = count.faded(kept, more));
    }

    /// From the clock for any change; `None` if nothing has been counted.
    pub fn fit(&self, clock: &Clock) -> Option<HarmClock> {
        let all = Count::total(self.0);
        let overall = all.ratio(1.0, 1.0);
        let factors = self.0.map(|count| count.ratio(overall, DOUBT) / overall);
        let weights = clock.weights().zip(factors.iter().cycle().skip(place(clock.start())));
        (all.expected > 0.0).then(|| HarmClock {
            clock: Clock::new(clock.start(), weights.map(|(weight, factor)| weight * factor), clock.usual()),
            most_share: factors.into_iter().fold(1.0, f64::max).recip(),
        })
    }
}

/// A clock for harmful changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HarmClock {
    clock: Clock,
    /// With more of its changes harmful, a value would seem riskier in the worst hour than if all were.
    most_share: f64,
}

impl HarmClock {
    /// `None` if the curve must go by the clock for any change.
    #[inline]
    pub fn of(&self, curve: HarmCurve) -> Option<&Clock> {
        (curve.most_share() < self.most_share).then_some(&self.clock)
    }
}

fn place(at: Timestamp) -> usize {
    at.0.div_euclid(Span::HOUR.0).rem_euclid(24) as usize
}
