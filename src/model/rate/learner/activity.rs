//! When a feed was alive. Its silence says that nothing changed only then: it may have died, or be serving old data.
//!
//! Every doubt is settled toward leaving time out, since a rate that is too high or unknown is the safe mistake.

use serde::{Deserialize, Serialize};

use super::evidence::Change;
use super::series;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// Fewer changes than this, or changes in fewer hours, may be edits by hand.
const FEWEST_CHANGES: u64 = 10;
const FEWEST_HOURS: usize = 3;
/// Changes at under this share of the feed's mean rate do not end a silence.
const TRICKLE: f64 = 0.02;
/// A silence that has ended was a stall only if it lasted this long.
const SHORTEST_STALL: Span = Span::seconds(2 * 86_400);
/// Under a watermark, a silence is believed for as long as the feed usually takes over this many changes.
const CREDIBLE_CHANGES: f64 = 20.0;
/// Well over the hours of the sixteen weeks that are ever kept.
const MOST_HOURS: usize = 4_096;

/// The changes of one hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Burst {
    /// The last of them.
    pub at: Timestamp,
    pub changes: u32,
    /// Those that messages brought.
    pub messages: u32,
}

/// The hours that had changes, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity(Vec<Burst>);

/// The time in which silence is evidence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alive {
    /// Its last sign of life.
    pub until: Timestamp,
    /// Looks that find nothing are believed until then. A stream that sends nothing is not.
    pub rests_until: Timestamp,
    /// In order of their starts.
    pub stalls: Vec<Window>,
    /// The longest silence that a watermark can vouch for. A frozen source may still send heartbeats.
    pub credible: Span,
}

impl Burst {
    pub fn of(change: Change) -> Self {
        Self { at: change.at, changes: 1, messages: change.last_seen.is_none().into() }
    }
}

impl Activity {
    /// Adds changes, in any order.
    pub fn add(&mut self, burst: Burst) {
        let hour = |burst: &Burst| burst.at.0.div_euclid(Span::HOUR.0);
        match self.0.binary_search_by_key(&hour(&burst), hour) {
            Err(place) => self.0.insert(place, burst),
            Ok(place) => {
                let Burst { at, changes, messages } = &mut self.0[place];
                (*at, *changes) = (burst.at.max(*at), changes.saturating_add(burst.changes));
                *messages = messages.saturating_add(burst.messages);
            }
        }
        if self.0.len() > MOST_HOURS {
            self.forget_old();
        }
    }

    /// Keeps the eight weeks before its last sign of life, so that a trickle never becomes the usual rate; and as many
    /// of the latest hours.
    pub(super) fn forget_old(&mut self) {
        let Some(last) = self.0.last().map(|burst| burst.at) else { return };
        let end = self.alive().map_or(last, |alive| alive.until.min(last));
        self.0.retain(|burst| {
            burst.at >= end - series::LONGEST && (burst.at <= end || burst.at > last - series::LONGEST)
        });
    }

    /// When the last so many changes began, or all of them if there are fewer.
    pub(super) fn since_last(&self, mut changes: f64) -> Timestamp {
        let is_enough = |burst: &&Burst| {
            changes -= f64::from(burst.changes);
            changes <= 0.0
        };
        self.0.iter().rev().find(is_enough).or(self.0.first()).map_or(Timestamp::INFINITY, |burst| burst.at)
    }

    pub(super) fn changes_since(&self, start: Timestamp) -> f64 {
        // An hour that may have begun earlier is left out.
        self.0
            .iter()
            .rev()
            .take_while(|burst| burst.at > start + Span::HOUR)
            .map(|burst| f64::from(burst.changes))
            .sum()
    }

    /// The first hour's last change.
    pub fn first(&self) -> Option<Timestamp> {
        self.0.first().map(|burst| burst.at)
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&burst| self.add(burst));
    }

    /// Whether enough messages came to be a stream.
    pub fn has_stream(&self) -> bool {
        self.total(|burst| burst.messages) >= FEWEST_CHANGES
    }

    /// Whether a stream brings most of the changes.
    pub fn is_pushed(&self) -> bool {
        self.has_stream() && 2 * self.total(|burst| burst.messages) >= self.total(|burst| burst.changes)
    }

    fn total(&self, of: fn(&Burst) -> u32) -> u64 {
        self.0.iter().map(|burst| u64::from(of(burst))).sum()
    }

    /// `None` if there were too few changes to tell.
    pub fn alive(&self) -> Option<Alive> {
        let changes = self.total(|burst| burst.changes);
        if changes < FEWEST_CHANGES || self.0.len() < FEWEST_HOURS {
            return None;
        }
        // A sign of life is a burst that makes up for the silence since the last sign, at a trickle's rate.
        let trickle = TRICKLE * changes as f64 / (self.0[self.0.len() - 1].at - self.0[0].at).as_seconds();
        let (mut signs, mut since_sign) = (vec![self.0[0].at], 0.0);
        for burst in &self.0[1..] {
            since_sign += f64::from(burst.changes);
            if since_sign >= trickle * (burst.at - signs[signs.len() - 1]).as_seconds() {
                signs.push(burst.at);
                since_sign = 0.0;
            }
        }
        let long = |pair: &[Timestamp]| {
            Some(Window { start: pair[0], end: pair[1] }).filter(|gap| gap.length() > SHORTEST_STALL)
        };
        let silences: Vec<Window> = signs.windows(2).filter_map(long).collect();
        let is_stall = |silence: &&Window| {
            let like_it = silences.iter().filter(|other| other.length().0 > silence.length().0 / 2).count();
            like_it < 3 && !self.came_in_batches(silence.start, silence.length())
        };
        let (stalls, last) = (silences.iter().filter(is_stall).copied().collect(), signs[signs.len() - 1]);
        // A batch stands for its hour. Cut off at the batch, that hour would look busy beyond measure.
        let is_batch = signs.iter().nth_back(1).is_some_and(|&before| last - before > Span(2 * Span::HOUR.0));
        let until = if is_batch { last + Span::HOUR } else { last };
        // Between rare batches a silence is what to expect, until the next is late.
        let habit = silences.iter().map(Window::length).max().filter(|&habit| self.came_in_batches(last, habit));
        let credible = Span::from_seconds(CREDIBLE_CHANGES * TRICKLE / trickle);
        Some(Alive { until, stalls, credible, rests_until: habit.map_or(until, |habit| last + habit) })
    }

    /// Whether nearly all the changes of the time before an instant, at least six days of it, came on two days.
    fn came_in_batches(&self, end: Timestamp, length: Span) -> bool {
        let before = Window { start: end - length.max(Span::seconds(6 * 86_400)), end };
        let bursts: Vec<Burst> = self.0.iter().copied().filter(|burst| before.holds(burst.at)).collect();
        let days = bursts.chunk_by(|one, other| one.at.0 / Span::DAY.0 == other.at.0 / Span::DAY.0);
        let mut days: Vec<f64> = days.map(|day| day.iter().map(|burst| f64::from(burst.changes)).sum()).collect();
        days.sort_by(|one, other| other.total_cmp(one));
        days.iter().take(2).sum::<f64>() >= 0.8 * days.iter().sum::<f64>()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Until which day a feed that brings these (day, changes) was alive, and its stalls.
    fn alive(batches: impl IntoIterator<Item = (i64, u32)>) -> Option<(i64, Vec<(i64, i64)>)> {
        let mut activity = Activity::default();
        for (day, changes) in batches {
            activity.add(Burst { at: Timestamp(day * Span::DAY.0), changes, messages: changes });
        }
        let (alive, day) = (activity.alive()?, |at: Timestamp| at.0 / Span::DAY.0);
        Some((day(alive.until), alive.stalls.iter().map(|stall| (day(stall.start), day(stall.end))).collect()))
    }

    #[test]
    fn a_long_silence_is_a_stall_unless_it_is_the_feeds_habit() {
        let batches = |days: &[i64]| alive(days.iter().map(|&day| (day, 100)));
        assert_eq!(batches(&[7, 14, 21, 28]), Some((28, vec![])));
        assert_eq!(batches(&[1, 2, 3, 20, 21, 22, 23]), Some((23, vec![(3, 20)])));
        assert_eq!(batches(&[13, 27]), None);
    }

    #[test]
    fn a_trickle_is_no_sign_of_life() {
        assert_eq!(alive((1..28).map(|day| (day, if day <= 10 { 500 } else { 1 }))), Some((10, vec![])));
        assert_eq!(alive((1..28).step_by(4).map(|day| (day, 1))), None);
    }
}
