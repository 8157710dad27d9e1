//! All that is needed to schedule an item of one field class: the source's settings and the last plan.

use super::settings::SourceSettings;
use super::timing::DAY;
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::forecast::Forecast;
use crate::model::time::{Span, Timestamp};

/// Weights that vary less than this are not worth timing polls by.
const LEAST_VARIANCE: f64 = 0.02;
/// With this much headroom, polls are timed by the whole rhythm.
const AMPLE_HEADROOM: f64 = 2.0;
const WEEK_HOURS: i64 = 168;

#[derive(Clone, Debug)]
pub struct Rules {
    pub settings: SourceSettings,
    pub cost: f64,
    /// Of a unit of cost, in weighted seconds of freshness. `None` before the first plan.
    pub price: Option<f64>,
    /// The gap at which every item would get the same share, in seconds.
    pub uniform_gap: f64,
    pub absence_interval: Span,
    pub forecast: Forecast,
    /// The mean weight of the week ahead.
    pub pace: f64,
    /// The clock that polls are timed by, if any.
    timing: Option<Clock>,
}

impl Rules {
    /// The rules at `at` with no plan, for a source whose items cost `round` to poll once each. A `pinned` clock
    /// takes the place of the forecast's.
    pub fn new(
        settings: SourceSettings,
        forecast: Option<Forecast>,
        pinned: Option<Clock>,
        (cost, round): (f64, f64),
        at: Timestamp,
    ) -> Self {
        let (shortest, longest) = (settings.min_interval.as_seconds(), settings.max_interval.as_seconds());
        let uniform_gap = (round / settings.allowance.capacity()).clamp(shortest, longest);
        let mut forecast =
            forecast.unwrap_or_else(|| Forecast::plain(at, 0.5 / uniform_gap.max(DAY), Clock::steady(at)));
        let week = Span(WEEK_HOURS * Span::HOUR.0);
        let from = forecast.made_at.max(at - week);
        let pace = forecast.likeliest.exposure(from, from + week) / week.as_seconds();
        if let Some(pinned) = pinned {
            forecast.likeliest = Clock::new(pinned.start(), pinned.weights().map(|weight| weight * pace), pace);
        }

        // Timed polls bunch up. With no room for a peak they would only queue, and leave the quiet hours' tokens unused.
        let strength = ((settings.allowance.headroom() - 1.0) / (AMPLE_HEADROOM - 1.0)).clamp(0.0, 1.0);
        let (clock, damped) = (&forecast.likeliest, |weight: f64| pace + strength * (weight - pace));
        let ahead = (0..WEEK_HOURS).map(|hour| damped(clock.weight(from + Span(hour * Span::HOUR.0))));
        let variance = ahead.map(|weight| (weight / pace - 1.0).powi(2)).sum::<f64>() / WEEK_HOURS as f64;
        let timing = (variance > LEAST_VARIANCE)
            .then(|| Clock::new(clock.start(), clock.weights().map(damped), damped(clock.usual())));
        Self {
            settings,
            cost,
            price: None,
            uniform_gap,
            absence_interval: settings.absence_ttl,
            forecast,
            pace,
            timing,
        }
    }

    /// Seconds since the forecast's clock began.
    pub fn position(&self, at: Timestamp) -> f64 {
        (at - self.forecast.likeliest.start()).as_seconds()
    }

    /// The shortest gap that can pay, in seconds.
    pub fn shortest(&self) -> f64 {
        let hourly = self.publication().map_or(Span::ZERO, |_| Span::HOUR);
        self.settings.min_interval.max(hourly).as_seconds()
    }

    /// An instant at which the source has just published, if it does so once an hour and polls can keep to that.
    pub fn publication(&self) -> Option<Timestamp> {
        let has_room = self.settings.allowance.headroom() >= AMPLE_HEADROOM && self.settings.max_interval > Span::HOUR;
        self.forecast.publication.filter(|_| has_room).map(|minute| Timestamp(i64::from(minute) * Span::MINUTE.0))
    }

    /// The clock to time polls by; `None` for even gaps.
    pub fn timing(&self) -> Option<&Clock> {
        self.timing.as_ref()
    }
}
