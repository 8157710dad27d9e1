//! All that is needed to schedule an item of one field class: the source's settings and the last plan.

use super::history::History;
use super::settings::Settings;
use super::timing::{DAY, HourlyWeights};
use crate::model::rate::local_time::{self, HOURS};
use crate::model::rate::prior::Gamma;
use crate::model::time::{Span, Timestamp};

/// A rhythm whose weights vary less than this is not worth timing polls by.
const LEAST_VARIANCE: f64 = 0.02;
/// With this much headroom, polls are timed by the whole rhythm.
const AMPLE_HEADROOM: f64 = 2.0;

/// What is known of a field class's feed.
#[derive(Clone, Debug)]
pub struct Feed {
    pub prior: Option<Gamma>,
    pub week: [f64; HOURS],
    /// Whether the user gave the rhythm, which then holds for every item.
    pub pinned: bool,
    /// How far the rhythm's clock is ahead of UTC.
    pub offset: Span,
}

#[derive(Clone, Debug)]
pub struct Rules {
    pub settings: Settings,
    pub cost: f64,
    /// Of a unit of cost, in weighted seconds of freshness. `None` before the first plan.
    pub price: Option<f64>,
    /// The gap at which every item would get the same share, in seconds.
    pub uniform_gap: f64,
    pub absence_interval: Span,
    pub prior: Gamma,
    feed: Feed,
    /// The share of the changes in each hour of the day.
    shares: [f64; 24],
    /// The rhythm that polls are timed by, if any.
    timing: Option<[f64; HOURS]>,
}

impl Rules {
    /// The rules with no plan, for a source whose items cost `round` to poll once each.
    pub fn new(settings: Settings, feed: Feed, cost: f64, round: f64) -> Self {
        let (shortest, longest) = (settings.min_interval.as_seconds(), settings.max_interval.as_seconds());
        let uniform_gap = (round / settings.allowance.capacity()).clamp(shortest, longest);
        let prior = feed.prior.unwrap_or(Gamma { mean: 0.5 / uniform_gap.max(DAY), shape: 1.0 }.weakened());
        let shares = std::array::from_fn(|hour| feed.week[hour..].iter().step_by(24).sum::<f64>() / HOURS as f64);

        // Timed polls bunch up. With no room for a peak they would only queue, and leave the quiet hours' tokens unused.
        let strength = ((settings.allowance.headroom() - 1.0) / (AMPLE_HEADROOM - 1.0)).clamp(0.0, 1.0);
        let week = feed.week.map(|weight| 1.0 + strength * (weight - 1.0));
        let variance = week.iter().map(|weight| (weight - 1.0).powi(2)).sum::<f64>() / HOURS as f64;
        let timing = (variance > LEAST_VARIANCE).then_some(week);
        Self {
            settings,
            cost,
            price: None,
            uniform_gap,
            absence_interval: settings.absence_ttl,
            prior,
            feed,
            shares,
            timing,
        }
    }

    /// Seconds since the local week began.
    pub fn position(&self, at: Timestamp) -> f64 {
        Span(local_time::position(at, self.feed.offset)).as_seconds()
    }

    /// The rhythm that an item is thought to change by.
    pub fn rhythm(&self, history: &History) -> HourlyWeights<'_> {
        HourlyWeights {
            week: &self.feed.week,
            day: if self.feed.pinned { [1.0; 24] } else { history.day(&self.shares) },
        }
    }

    /// The week to time polls by; `None` for even gaps.
    pub fn timing(&self) -> Option<&[f64; HOURS]> {
        self.timing.as_ref()
    }
}
