//! The queue's timing for users who keep their own schedule: from a refresh rate, not from a price.

use std::collections::HashMap;

use super::plan::clear;
use super::schedule::DITHER;
use super::spread::Draws;
use super::timing::{DAY, Intensity, PollTerms};
use crate::model::error::{Result, check_not_negative};
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::forecast::Forecast;
use crate::model::rate::learner::harm_curve::HarmCurve;
use crate::model::rate::local_time::{HOURS, WEEK, position};
use crate::model::time::{Span, Timestamp};

/// Gaps outside these seconds are left even.
const TIMED: std::ops::Range<f64> = 1.0..7.0 * DAY;
/// Changes per poll are held within these. Below, the best times no longer depend on the rate.
const CHANGES: (f64, f64) = (1.0 / 16.0, 4.0);
/// No path looks further ahead than this many weeks.
const WEEKS: usize = 9;
/// A price is found on this many polls at least, and on whole weeks.
const TRIAL_POLLS: f64 = 200.0;

/// Times polls by one profile. Finding the price for a refresh rate takes a trial run, so prices are remembered,
/// for gaps rounded by up to 1% and rates by up to 20%.
pub struct PollTimer {
    /// Its clock starts with a week.
    forecast: Forecast,
    is_flat: bool,
    prices: HashMap<(i32, i32), f64>,
}

/// The even gap for a refresh rate, in seconds.
pub fn even_gap(refresh_rate: f64, rate: Option<f64>) -> Result<f64> {
    check_not_negative("refresh_rate", refresh_rate)?;
    check_not_negative("rate", rate.unwrap_or(0.0))?;
    Ok(refresh_rate.abs().recip())
}

impl PollTimer {
    /// A timetable for these hourly weights.
    pub fn new(week: [f64; HOURS]) -> Self {
        let clock = Clock::new(Timestamp(0), week.into_iter().cycle().take(WEEKS * HOURS), 1.0);
        let is_flat = week.iter().all(|&weight| weight == 1.0);
        Self { forecast: Forecast::plain(Timestamp(0), 1.0, clock), is_flat, prices: HashMap::new() }
    }

    /// The seconds from `last` to the next poll, such that over time the mean is about `gap`.
    pub fn gap(&mut self, last: Timestamp, offset: Span, gap: f64, rate: Option<f64>) -> Result<f64> {
        if !TIMED.contains(&gap) || !last.is_finite() || self.is_flat {
            return Ok(gap);
        }
        let changes = (rate.unwrap_or(0.0) * gap).clamp(CHANGES.0, CHANGES.1);
        let key = (((gap / DAY).log2() * 32.0).round() as i32, (changes.log2() * 2.0).round() as i32);
        let (gap, changes) = (DAY * (f64::from(key.0) / 32.0).exp2(), (f64::from(key.1) / 2.0).exp2());
        let terms = PollTerms {
            rate: changes / gap,
            price: 0.0,
            shortest: gap / 8.0,
            longest: 8.0 * gap,
            harm: HarmCurve::ANY_CHANGE,
        };
        let intensity = Intensity::of_clock(&self.forecast);
        let price = match self.prices.get(&key) {
            Some(&price) => price,
            None => {
                let guess = (1.0 - (1.0 + changes) * (-changes).exp()) / terms.rate;
                clear(guess, gap.recip(), |price| Ok(poll_rate(PollTerms { price, ..terms }, &intensity, gap)))?
            }
        };
        self.prices.insert(key, price);
        let position = Span(position(last, offset)).as_seconds();
        Ok(next_gap(PollTerms { price, ..terms }, &intensity, position, &mut Draws::new(last.0, 0)))
    }
}

/// One gap. A dithered price mixes, say, two polls a day with three.
fn next_gap(terms: PollTerms, intensity: &Intensity, last: f64, draws: &mut Draws) -> f64 {
    let last = last % WEEK.as_seconds();
    if !terms.needs_path() {
        return terms.paced_gap(intensity, last);
    }
    let price = terms.price * draws.between(1.0 - DITHER, 1.0 + DITHER);
    PollTerms { price, ..terms }.best_gap(intensity, last, 0.0, 0.0)
}

/// The polls a second that these terms lead to.
fn poll_rate(terms: PollTerms, intensity: &Intensity, gap: f64) -> f64 {
    let week = WEEK.as_seconds();
    if !terms.needs_path() {
        return terms.paced_rate(intensity, 0.0, week);
    }
    let span = (TRIAL_POLLS * gap / week).ceil() * week;
    let (mut at, mut polls, mut draws) = (0.0, 0.0, Draws::new(0, 0));
    while at < span {
        at += next_gap(terms, intensity, at, &mut draws);
        polls += 1.0;
    }
    polls / at
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timed_polls_keep_to_the_refresh_rate() {
        let week = std::array::from_fn(|hour| if (8..14).contains(&(hour % 24)) { 3.4 } else { 0.2 });
        let mut timetable = PollTimer::new(week);
        for per_day in [0.2, 0.7, 1.0, 1.5, 2.0, 2.5, 5.0, 12.0, 30.0, 50.0, 200.0] {
            for changes in [None, Some(0.5), Some(3.0)] {
                let (gap, mut at, mut polls) = (DAY / per_day, Timestamp(0), 0.0);
                while at < Timestamp(0) + Span::from_seconds(DAY * 28.0 + 1_000.0 * gap) {
                    let rate = changes.map(|changes| changes / gap);
                    at = at + Span::from_seconds(timetable.gap(at, Span::ZERO, gap, rate).unwrap());
                    polls += 1.0;
                }
                let ratio = polls * gap / Span(at.0).as_seconds();
                assert!((0.9..1.1).contains(&ratio), "{per_day} a day, {changes:?} changes a poll: {ratio}");
            }
        }
    }
}
