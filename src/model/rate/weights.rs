//! From hourly counts to a profile's weights.
//!
//! Starting flat, three patterns are fitted in turn: the hour of the day, the day of the week, and each hour of the
//! week. Each is believed only as far as it stands out from the noise. Real changes come in bursts, far noisier than
//! a Poisson count, so whatever odd and even weeks disagree on counts as noise too.

use super::local_time::HOURS;
use super::prior::censoring_factor;

/// The hours of an even week, and then of an odd one.
pub const CELLS: usize = 2 * HOURS;
/// The share of the rate that is spread evenly, so that no hour is free of risk.
const FLOOR: f64 = 0.01;
/// How many standard deviations above chance a pattern must be before any of it is believed.
const CAUTION: f64 = 1.5;

/// One hour of the fortnight. The two times share any unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub watched: f64,
    /// The part of `watched` that lay in a gap with a change.
    pub changed_time: f64,
    pub changes: f64,
}

/// The changes that some hours had, and those that the weights so far would give them.
#[derive(Clone, Copy, Default)]
struct GroupCount {
    seen: f64,
    expected: f64,
}

impl GroupCount {
    /// By what share there were more changes than expected.
    fn excess(self) -> f64 {
        self.seen / self.expected - 1.0
    }
}

/// The weights of the week's hours, with a mean of 1.
pub fn fit(cells: &[Cell; CELLS]) -> [f64; HOURS] {
    let cells = uncensored(cells);
    let mut weights = [1.0; HOURS];
    refine(&mut weights, &cells, |hour| hour % 24, false);
    refine(&mut weights, &cells, |hour| hour / 24, true);
    refine(&mut weights, &cells, |hour| hour, true);
    let mean = weights.iter().sum::<f64>() / HOURS as f64;
    weights.map(|weight| FLOOR + (1.0 - FLOOR) * weight / mean)
}

/// A poll finds one change however many there were. This scales each hour of the week up by what that hides.
fn uncensored(cells: &[Cell; CELLS]) -> [Cell; CELLS] {
    std::array::from_fn(|index| {
        let both = |field: fn(&Cell) -> f64| field(&cells[index]) + field(&cells[(index + HOURS) % CELLS]);
        let (watched, changed_time) = (both(|cell| cell.watched), both(|cell| cell.changed_time));
        // Half an unchanged poll keeps the factor finite where every poll changed.
        let half_a_gap = 0.5 * changed_time / both(|cell| cell.changes).max(0.5);
        let share = if changed_time > 0.0 { changed_time / (watched + half_a_gap) } else { 0.0 };
        Cell { changes: cells[index].changes * censoring_factor(share), ..cells[index] }
    })
}

/// Scales each group of hours toward what it showed. A `weekly` pattern must have had the chance to repeat.
fn refine(weights: &mut [f64; HOURS], cells: &[Cell; CELLS], group_of: fn(usize) -> usize, weekly: bool) {
    let [even, odd] = [&cells[..HOURS], &cells[HOURS..]].map(|week| counts(weights, week, group_of));
    let totals: [GroupCount; HOURS] = std::array::from_fn(|group| GroupCount {
        seen: even[group].seen + odd[group].seen,
        expected: even[group].expected + odd[group].expected,
    });
    let watched = || totals.iter().filter(|count| count.expected > 0.0);
    let (groups, expected) = (watched().count() as f64, watched().map(|count| count.expected).sum::<f64>());
    let pairs: Vec<_> =
        even.into_iter().zip(odd).filter(|(one, two)| one.expected > 0.0 && two.expected > 0.0).collect();
    let repeated = pairs.len() as f64 > 0.75 * groups;
    if weekly && !repeated {
        return;
    }
    // Pearson's χ² is split into signal and noise. Chance alone gives it about 1 for each group.
    let scatter: f64 = watched().map(|count| count.expected * count.excess().powi(2)).sum();
    let unlike_chance = scatter - groups - CAUTION * (2.0 * groups).sqrt();
    let signal = if repeated { unlike_chance.min(expected * covariance(&pairs)) } else { unlike_chance };
    if signal > 0.0 {
        // The weight of a gamma prior, in changes: at least the usual half.
        let doubt = ((scatter - signal) / groups * expected / signal).max(0.5);
        for (hour, weight) in weights.iter_mut().enumerate() {
            let count = totals[group_of(hour)];
            *weight *= (count.seen + doubt) / (count.expected + doubt);
        }
    }
}

/// One week's counts by group. The week's own pace is taken out.
fn counts(weights: &[f64; HOURS], week: &[Cell], group_of: fn(usize) -> usize) -> [GroupCount; HOURS] {
    let mut groups = [GroupCount::default(); HOURS];
    for (hour, cell) in week.iter().enumerate().filter(|(_, cell)| cell.watched > 0.0) {
        groups[group_of(hour)].seen += cell.changes;
        groups[group_of(hour)].expected += cell.watched * weights[hour];
    }
    let (seen, expected) = groups.iter().fold((0.0, 0.0), |sum, count| (sum.0 + count.seen, sum.1 + count.expected));
    let pace = if expected > 0.0 { seen / expected } else { 0.0 };
    groups.map(|count| GroupCount { expected: count.expected * pace, ..count })
}

/// How far even and odd weeks depart from the weights in the same way.
fn covariance(pairs: &[(GroupCount, GroupCount)]) -> f64 {
    let precision = |(one, two): &(GroupCount, GroupCount)| one.expected * two.expected / (one.expected + two.expected);
    let shared: f64 = pairs.iter().map(|pair| precision(pair) * pair.0.excess() * pair.1.excess()).sum();
    shared / pairs.iter().map(precision).sum::<f64>()
}
