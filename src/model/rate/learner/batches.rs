//! Feeds in which most items change at once.
//!
//! A batch that is slept through breaks nearly every promise. Yet a few weeks hold too few batches to be sure of their
//! timetable: it may be new, a holiday may shift it, and a fortnight may become a week. So each batch has an *echo* at
//! about the same hour of every later week, and a fainter one on the days around that.

use std::collections::BTreeMap;

use super::clock::Clock;
use super::series::HourlySeries;
use crate::model::rate::local_time::HOURS;
use crate::model::time::Timestamp;

/// An hour is a batch if it is this many times as busy as the mean, with at least this many changes.
const BATCH: f64 = 24.0;
const FEWEST_CHANGES: f64 = 10.0;
/// The days from a whole number of weeks, each with its share of the batch's weight.
const ECHOES: [(isize, f64); 4] = [(-1, 0.1), (0, 0.3), (1, 0.1), (2, 0.1)];
const WEEKS: usize = 5;
/// A batch may come this many hours before it is due.
const EARLIEST: usize = 26;

/// The hours from `since` on in which a promise must allow for a batch, with their weights. At the weight
/// `per_change`, one change is expected of the whole bucket in an hour.
pub fn echoes(series: &HourlySeries, per_change: f64, since: Timestamp) -> Vec<(Timestamp, f64)> {
    let mean = series.counts().map(|count| count.seen).sum::<f64>() / series.len() as f64;
    let batches = series.counts().enumerate().filter(|(_, count)| count.seen >= FEWEST_CHANGES.max(BATCH * mean));
    let batches: Vec<(usize, f64)> = batches.map(|(hour, count)| (hour, per_change * count.seen)).collect();
    let mut echoes = BTreeMap::new();
    for &(hour, weight) in &batches {
        // A much smaller batch is not the one that is awaited.
        let is_awaited =
            |due: &usize| !batches.iter().any(|other| other.0 + EARLIEST >= *due && other.1 > weight / 2.0);
        for due in (1..=WEEKS).map(|weeks| hour + weeks * HOURS).filter(is_awaited) {
            for (days, share) in ECHOES {
                for hour in due - 1..=due + 1 {
                    let echo = echoes.entry(series.time(hour.saturating_add_signed(24 * days))).or_insert(0.0_f64);
                    *echo = echo.max(share * weight);
                }
            }
        }
    }
    echoes.split_off(&since).into_iter().collect()
}

/// If a clock expects batches, one that runs only in its hours of at most the `mean` weight.
pub fn lulls(clock: &Clock, mean: f64) -> Option<Clock> {
    let weights = clock.weights().map(|weight| if weight > mean { 0.0 } else { weight });
    clock.weights().any(|weight| weight > BATCH * mean).then(|| Clock::new(clock.start(), weights, clock.usual()))
}
