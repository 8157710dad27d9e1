//! A bucket's last weeks, hour by hour: the changes seen, and those that its items' rates led one to expect.

use serde::{Deserialize, Serialize};

use super::clock::{Clock, HOUR, hour_of};
use super::spell::Count;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// Long enough to see a four-week timetable twice.
pub const LONGEST: Span = Span::seconds(8 * 7 * 86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HourlySeries {
    pub start: Timestamp,
    hours: Vec<[f32; 2]>,
}

impl HourlySeries {
    pub fn new(start: Timestamp) -> Self {
        Self { start, hours: Vec::new() }
    }

    /// From each hour's changes, seen and expected.
    pub fn of(start: Timestamp, hours: impl Iterator<Item = [f64; 2]>) -> Self {
        Self { start, hours: hours.map(|hour| hour.map(|sum| sum as f32)).collect() }
    }

    pub fn len(&self) -> usize {
        self.hours.len()
    }

    pub fn time(&self, hour: usize) -> Timestamp {
        self.start + Span(hour as i64 * Span::HOUR.0)
    }

    pub fn window(&self) -> Window {
        Window { start: self.start, end: self.time(self.len()) }
    }

    pub fn counts(&self) -> impl Iterator<Item = Count> {
        // A change in an hour that was not watched says nothing of the pace.
        let count = |&[seen, expected]: &[f32; 2]| Count { seen: seen.into(), expected: expected.into() };
        self.hours.iter().map(count).map(|count| if count.expected > 0.0 { count } else { Count::default() })
    }

    /// Makes it reach from `since`, if that is earlier, to `until`; and drops the hours that are then too old.
    pub fn cover(&mut self, since: Timestamp, until: Timestamp) {
        let end = (hour_of(until, self.start) + Span::HOUR).max(self.time(self.len()));
        let start = hour_of(since, self.start).min(self.start).max(end - LONGEST);
        let shift = (start - self.start).0 / Span::HOUR.0;
        let old = |hour: i64| self.hours.get(usize::try_from(hour + shift).ok()?).copied();
        self.hours = (0..(end - start).0 / Span::HOUR.0).map(|hour| old(hour).unwrap_or_default()).collect();
        self.start = start;
    }

    /// Drops the hours at its start in which nothing was watched.
    pub fn trim(&mut self) {
        let empty = self.hours.iter().take_while(|&&hour| hour == [0.0; 2]).count();
        self.keep_from(self.time(empty));
    }

    /// Drops the hours before one of its own.
    pub fn keep_from(&mut self, start: Timestamp) {
        self.hours.drain(..((start - self.start).0 / Span::HOUR.0) as usize);
        self.start = start;
    }

    /// Makes the hours from a time on unwatched.
    pub fn erase_from(&mut self, since: Timestamp) {
        let kept = ((since - self.start).as_seconds() / HOUR) as usize;
        self.hours.iter_mut().skip(kept).for_each(|hour| *hour = [0.0; 2]);
    }

    /// Adds a run's evidence, which was gathered by `clock`.
    pub fn add(&mut self, additions: &Additions, clock: &Clock) {
        let (mut level, start) = (Count::default(), self.start);
        for (hour, (sums, added)) in self.hours.iter_mut().zip(&additions.0).enumerate() {
            level = level.faded(1.0, added.step);
            let weight = clock.weight(start + Span(hour as i64 * Span::HOUR.0));
            // Steps that cancel leave a rounding error.
            let clean = |sum: f64| if sum > 1e-9 { sum } else { 0.0 };
            sums[0] += clean((level.seen + added.part.seen) * weight + added.events) as f32;
            sums[1] += clean(level.expected + added.part.expected) as f32;
        }
    }
}

/// What a run adds to a series. A gap of any length takes a few additions.
#[derive(Clone, Serialize, Deserialize)]
pub struct Additions(Vec<Addition>);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Addition {
    /// For this hour and all later ones.
    step: Count,
    /// For this hour alone.
    part: Count,
    events: f64,
}

impl Additions {
    pub fn to(series: &HourlySeries) -> Self {
        Self(vec![Addition::default(); series.len() + 1])
    }

    /// Adds `each` for every second between two times, which are in seconds since the series began. What is `seen` is
    /// for a second of exposure, so that a change is shared among the hours of its gap by how likely they were.
    pub fn spread(&mut self, since: f64, until: f64, each: Count) {
        let last = (self.0.len() - 1) as f64;
        for (time, sign) in [(since, HOUR), (until, -HOUR)] {
            let hours = (time / HOUR).clamp(0.0, last);
            let (added, passed) = (&mut self.0[hours as usize], hours.fract());
            added.step = each.faded(sign, added.step);
            added.part = each.faded(-sign * passed, added.part);
        }
    }

    /// Adds a change whose time is known. One on the hour belongs to the hour in which it was waited for.
    pub fn event(&mut self, at: f64, weight: f64) {
        if let Some(added) = self.0.get_mut(((at / HOUR).ceil() - 1.0) as usize).filter(|_| at > 0.0) {
            added.events += weight;
        }
    }
}
