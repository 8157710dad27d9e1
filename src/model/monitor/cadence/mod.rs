//! Whether a feed has missed a load. The rhythm of its counts cannot tell that of a feed that is small, or slower than
//! a week, so this goes by when its loads came: anything from every quarter of an hour to every quarter of a year.

mod calendar;
#[cfg(test)]
mod tests;
pub mod timetable;

use std::ops::Range;

use self::timetable::{DAILY, Due, Timetable, WEEKLY};
use super::series::{DAY, HOUR, Slot};
use super::silence::median;

/// Changes that all came within this time may be one load. Those that took longer are a stream.
const LONGEST_FIRST_LOAD: Slot = 6 * HOUR;
/// A feed that has had one load may be loaded quarterly.
const LONGEST_PERIOD: Slot = 100 * DAY;
/// A feed that began on a Friday may rest until Monday.
const WEEKEND_GRACE: Slot = 84 * HOUR;
/// Changes that come to less than this share of a usual load are no load: an edit by hand, or a trickle.
pub const LEAST_LOAD: f64 = 0.04;

/// Changes that came close together.
#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    pub slots: Range<Slot>,
    pub changes: f64,
}

/// What the times of a feed's loads show.
#[derive(Clone, Debug, PartialEq)]
pub enum Pattern {
    OneLoad,
    /// With its longest gap.
    Irregular(Slot),
    /// With its period in words.
    Regular(String),
}

/// A feed's latest load, and when the next must come.
#[derive(Clone, Debug)]
pub struct Cadence {
    pub pattern: Pattern,
    pub last: Load,
    pub usual_size: f64,
    pub next: Due,
    /// Whether the feed is idle between rare loads, so that counts by the hour say nothing of it.
    pub is_slow: bool,
}

impl Cadence {
    /// From the slots that had changes, in order. Nothing is learnt from those of an alarm that is open since `doubted`.
    pub fn of(changes: &[(Slot, f64)], doubted: Option<Slot>) -> Option<Self> {
        let (first, latest) = (changes.first()?.0, changes.last()?.0);
        if latest - first < LONGEST_FIRST_LOAD {
            let last = Load { slots: first..latest + 1, changes: changes.iter().map(|change| change.1).sum() };
            let next = Due { at: latest, deadline: latest + LONGEST_PERIOD };
            return Some(Self { pattern: Pattern::OneLoad, usual_size: last.changes, last, next, is_slow: true });
        }
        let doubted = doubted.filter(|&since| since > first + LONGEST_FIRST_LOAD).unwrap_or(Slot::MAX);
        let mut loads =
            loads(changes, typical_gap(&changes[..changes.partition_point(|change| change.0 < doubted)]) / 5);
        let evidence = |loads: &[Load]| match loads.partition_point(|load| load.slots.start < doubted) {
            0 | 1 => loads.len(),
            trusted => trusted,
        };
        // The first load brings every row, so it is no measure of the others.
        let usual_size = median(loads.get(1..evidence(&loads))?.iter().map(|load| load.changes).collect())?;
        loads.retain(|load| load.changes >= LEAST_LOAD * usual_size);

        let (starts, known) = (Vec::from_iter(loads.iter().map(|load| load.slots.start)), evidence(&loads));
        let (timetable, last) = (Timetable::new(&starts, known)?, loads.last()?.clone());
        let lengths = loads[..known].iter().map(|load| load.slots.end - load.slots.start);
        let longest_load =
            lengths.enumerate().filter(|&(place, length)| place > 0 || length > DAY).map(|load| load.1).max()?;
        let (pattern, next, is_slow) = match timetable.next().filter(|_| longest_load <= timetable.period / 2 + 1) {
            Some(due) => {
                let next = Due { deadline: due.deadline.max(last.slots.end + timetable.period / 2), ..due };
                let is_slow = timetable.period >= DAILY && longest_load <= timetable.period / 6;
                (Pattern::Regular(timetable.words()), next, is_slow)
            }
            None => {
                let longest_gap = starts[..known].windows(2).map(|pair| pair[1] - pair[0]).max()?;
                let at = last.slots.end - 1;
                let next = Due { at, deadline: at + patience(longest_gap, known as Slot - 1) };
                (Pattern::Irregular(longest_gap), next, timetable.period >= WEEKLY && longest_load < DAY)
            }
        };
        Some(Self { pattern, last, usual_size, next, is_slow })
    }

    /// Whether the next load should have come by `now`.
    pub fn is_missed(&self, now: Slot) -> bool {
        now > self.next.deadline
    }
}

/// How long a feed that keeps no time may pause. A gap of random length seldom outdoes this, however few were seen.
fn patience(longest_gap: Slot, gaps: Slot) -> Slot {
    (2 * longest_gap + 8 * longest_gap / gaps).min(longest_gap + LONGEST_PERIOD).max(WEEKEND_GRACE)
}

/// The gap between changes in which a random instant typically falls. The many short ones within a load barely count.
fn typical_gap(changes: &[(Slot, f64)]) -> Slot {
    let mut gaps: Vec<Slot> = changes.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    gaps.sort_unstable();
    let (whole, mut passed) = (gaps.iter().sum::<Slot>(), 0);
    let reaches_half = |gap: &Slot| {
        passed += gap;
        2 * passed >= whole
    };
    gaps.into_iter().find(reaches_half).unwrap_or(0)
}

/// Joins changes that are at most `within` apart.
fn loads(changes: &[(Slot, f64)], within: Slot) -> Vec<Load> {
    let load = |run: &[(Slot, f64)]| Load {
        slots: run[0].0..run[run.len() - 1].0 + 1,
        changes: run.iter().map(|change| change.1).sum(),
    };
    changes.chunk_by(|one, next| next.0 - one.0 <= within).map(load).collect()
}
