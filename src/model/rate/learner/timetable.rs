//! What repeats in a feed: its rhythm through the local week, and any timetable that is longer than a week.

use super::series::HourlySeries;
use super::spell::Count;
use crate::model::rate::local_time::{HOURS, Zone, position};
use crate::model::rate::weights::{self, CELLS, Cell};
use crate::model::time::{Span, Timestamp};

/// The periods that are tried, in days.
const PERIODS: std::ops::RangeInclusive<usize> = 8..=28;
/// A period is believed if it leaves less than this share of the days' surprise, and explains at least this much.
const UNEXPLAINED: f64 = 0.2;
const LEAST_GAIN: f64 = 20.0;
/// The share of the rate that is spread over all the days of a period, since timetables slip.
const FLOOR: f64 = 0.015;

/// Changes come in batches if the mean change falls in an hour of this weight.
const BATCHES: f64 = 8.0;
/// For a promise, an hour is as busy as the busier of two fits says. They fade this many times as fast as an item's
/// evidence, if that lasts at least this long.
const RHYTHM_FADINGS: [f64; 2] = [4.0, 8.0];
const SHORTEST_HALF_LIFE: Span = Span::seconds(14 * 86_400);
/// But a half-life holds at least this many changes.
const FEWEST_CHANGES: f64 = 200.0;

pub struct Timetable {
    /// By the hour of the local week, with a mean of 1.
    pub week: [f64; HOURS],
    /// The same, to promise by.
    cautious: [f64; HOURS],
    /// By the local day's number, modulo their count; with a mean of 1.
    days: Vec<f64>,
}

impl Timetable {
    pub fn fit(series: &HourlySeries, half_life: Span, zone: &impl Zone) -> Self {
        let places: Vec<_> = (0..series.len()).map(|hour| place(series.time(hour), zone)).collect();
        let (first_day, mut days) = (place(series.start, zone).1, Vec::new());
        for (count, &(_, day)) in series.counts().zip(&places).filter(|(count, _)| count.expected > 0.0) {
            let day = (day - first_day).max(0) as usize;
            days.resize(days.len().max(day + 1), Count::default());
            // Days are compared by the hour. What was expected of the first batches came from rates that knew of none.
            days[day] = Count { expected: 1.0, ..count }.faded(1.0, days[day]);
        }
        // The first and last days are cut short, so a batch in them is no larger for that, and a lack of one says nothing.
        let usual = Count::total(days.iter().copied()).ratio(1.0, 0.5);
        if let [first, second, .., before, last] = &mut days[..] {
            for (cut, whole) in [(first, second), (last, before)] {
                let had_a_batch = cut.seen > usual * cut.expected;
                *cut = if had_a_batch {
                    Count { expected: cut.expected.max(whole.expected), ..*cut }
                } else {
                    Count::default()
                };
            }
        }
        let mut days = long_period(&days).unwrap_or_else(|| vec![1.0]);
        let period = days.len() as i64;
        days.rotate_right(first_day.rem_euclid(period) as usize);

        let slowest = Count::total(series.counts()).seen / series.len().max(1) as f64 / FEWEST_CHANGES;
        let [slow, fast] = RHYTHM_FADINGS.map(|times| {
            let fading =
                (times * Span::HOUR.as_seconds() / half_life.max(SHORTEST_HALF_LIFE).as_seconds()).min(slowest);
            let mut cells = [Cell::default(); CELLS];
            for (hour, (count, &(cell, day))) in series.counts().zip(&places).enumerate() {
                let weight = (-fading * (series.len() - hour) as f64).exp2();
                // Under a longer period the day of the week means nothing, and it is cycles that must agree.
                let cycle = day.div_euclid(period).rem_euclid(2) as usize;
                let cell = &mut cells[if period > 1 { cycle * HOURS + cell % 24 } else { cell }];
                cell.watched += weight * count.expected * days[day.rem_euclid(period) as usize];
                cell.changes += weight * count.seen;
            }
            weights::fit(&cells)
        });
        let [week, cautious] = [slow, std::array::from_fn(|hour| slow[hour].max(fast[hour]))].map(|fitted| {
            let week: [f64; HOURS] = std::array::from_fn(|hour| fitted[if period > 1 { hour % 24 } else { hour }]);
            let mean = week.iter().sum::<f64>() / HOURS as f64;
            week.map(|weight| weight / mean)
        });
        // The last days of a longer period say nothing of its batches.
        Self { week, cautious: if period > 1 { week } else { cautious }, days }
    }

    /// Whether most changes come in a few batches.
    pub fn has_batches(&self) -> bool {
        let squares =
            |weights: &[f64]| weights.iter().map(|weight| weight * weight).sum::<f64>() / weights.len() as f64;
        squares(&self.week) * squares(&self.days) > BATCHES
    }

    /// The weight of the hour that starts at `at`.
    pub fn weight(&self, at: Timestamp, zone: &impl Zone) -> f64 {
        self.weigh(&self.week, place(at, zone))
    }

    /// The same, to promise by.
    pub fn cautious_weight(&self, at: Timestamp, zone: &impl Zone) -> f64 {
        self.weigh(&self.cautious, place(at, zone))
    }

    fn weigh(&self, week: &[f64; HOURS], (cell, day): (usize, i64)) -> f64 {
        // What even the quietest hour has is there on every day, whether or not that is a busy one.
        let least = if self.days.len() > 1 { week[..24].iter().copied().fold(1.0, f64::min) } else { 0.0 };
        least + (week[cell % HOURS] - least) * self.days[day.rem_euclid(self.days.len() as i64) as usize]
    }
}

/// The hour of the local fortnight, and the local day's number, of the hour that starts at `at`.
fn place(at: Timestamp, zone: &impl Zone) -> (usize, i64) {
    let middle = at + Span(Span::HOUR.0 / 2);
    let offset = zone.offset(middle).0;
    ((position(middle, offset) / Span::HOUR.0) as usize, (middle + offset).0.div_euclid(Span::DAY.0))
}

/// The factors of the period that best foretold each day from the like days before it, if any did so well.
fn long_period(days: &[Count]) -> Option<Vec<f64>> {
    let mean = Count::total(days.iter().copied()).ratio(1.0, 0.5);
    let factor = |count: Count| FLOOR + (1.0 - FLOOR) * (count.seen + 0.5) / (count.expected * mean + 0.5);
    let deviance = |day: Count, pace: f64| {
        let expected = (day.expected * pace).max(1e-9);
        expected - day.seen + day.seen * (day.seen / expected).max(1e-9).ln()
    };
    let tried = PERIODS.filter(|period| *period < days.len()).filter_map(|period| {
        let (mut sums, mut left, mut surprises) = (days[..period].to_vec(), 0.0, [0.0; 3]);
        for (number, &day) in days.iter().enumerate().skip(period) {
            let earlier = sums[number % period];
            sums[number % period] = day.faded(1.0, earlier);
            if earlier.expected == 0.0 {
                continue;
            }
            left += deviance(day, mean * factor(earlier));
            // The rivals follow the pace and the week, or a slow wave or a weekly batch would pass for a period.
            let rivals = [1.0, factor(days[number - 1]), factor(days[number - 7])];
            rivals.iter().zip(&mut surprises).for_each(|(rival, surprise)| *surprise += deviance(day, mean * rival));
        }
        let surprise = surprises.into_iter().fold(f64::INFINITY, f64::min);
        (left < UNEXPLAINED * surprise && surprise - left > LEAST_GAIN).then_some((surprise - left, sums))
    });
    let (_, sums) = tried.max_by(|one, other| one.0.total_cmp(&other.0))?;
    let total: f64 = sums.iter().map(|&sum| factor(sum)).sum();
    Some(sums.iter().map(|&sum| factor(sum) * sums.len() as f64 / total).collect())
}
