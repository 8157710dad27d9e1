//! From hourly counts to a profile's weights.
//!
//! Starting flat, three patterns are fitted in turn: the hour of the day, the day of the week, and each hour of the
//! week. Each is believed only as far as it stands out from the noise. Real changes come in bursts, far noisier than
//! a Poisson count, so the noise is measured: it is what odd and even weeks disagree on.

use super::local_time::HOURS;
use super::prior::censoring_factor;

/// The hours of an even week, and then of an odd one.
pub const CELLS: usize = 2 * HOURS;
/// The share of the rate that is spread evenly, so that no hour is free of risk.
const FLOOR: f64 = 0.01;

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
struct Count {
    seen: f64,
    expected: f64,
}

/// The weights of the week's hours, with a mean of 1.
pub fn weights(cells: &[Cell; CELLS]) -> [f64; HOURS] {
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
    let pairs = even.iter().zip(&odd);
    let totals: Vec<Count> = pairs
        .clone()
        .map(|(one, two)| Count { seen: one.seen + two.seen, expected: one.expected + two.expected })
        .collect();
    let watched = || totals.iter().filter(|count| count.expected > 0.0);
    let disagreements: Vec<f64> =
        pairs.filter(|(one, two)| one.expected > 0.0 && two.expected > 0.0).map(disagreement).collect();
    let repeated = 4 * disagreements.len() > 3 * watched().count() && disagreements.len() > 1;
    if weekly && !repeated {
        return;
    }
    // Both are in units of a Poisson count's variance.
    let noise =
        if repeated { (disagreements.iter().sum::<f64>() / (disagreements.len() - 1) as f64).max(1.0) } else { 1.0 };
    let scatter: f64 = watched().map(|count| (count.seen - count.expected).powi(2) / count.expected).sum();
    let signal = scatter - noise * watched().count() as f64;
    if signal > 0.0 {
        // The gamma prior's weight, in changes.
        let doubt = (noise * watched().map(|count| count.expected).sum::<f64>() / signal).max(1.0);
        for (hour, weight) in weights.iter_mut().enumerate() {
            let count = totals[group_of(hour)];
            *weight *= (count.seen + doubt) / (count.expected + doubt);
        }
    }
}

/// One week's counts by group. The week's own pace is taken out.
fn counts(weights: &[f64; HOURS], week: &[Cell], group_of: fn(usize) -> usize) -> [Count; HOURS] {
    let mut groups = [Count::default(); HOURS];
    for (hour, cell) in week.iter().enumerate().filter(|(_, cell)| cell.watched > 0.0) {
        groups[group_of(hour)].seen += cell.changes;
        groups[group_of(hour)].expected += cell.watched * weights[hour];
    }
    let (seen, expected) = groups.iter().fold((0.0, 0.0), |sum, count| (sum.0 + count.seen, sum.1 + count.expected));
    let pace = if expected > 0.0 { seen / expected } else { 0.0 };
    groups.map(|count| Count { expected: count.expected * pace, ..count })
}

/// The squared difference between two measurements of one factor, over its variance for Poisson counts.
fn disagreement((one, two): (&Count, &Count)) -> f64 {
    (one.seen / one.expected - two.seen / two.expected).powi(2) / (one.expected.recip() + two.expected.recip())
}
