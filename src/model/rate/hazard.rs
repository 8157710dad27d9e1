//! The summary of an item's history of polls and events, and the rates estimated from it.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::gaps::{self, BinText, MAX_COUNT, MAX_GAP};
use super::likelihood::Evidence;
use crate::model::confidence::Confidence;
use crate::model::error::{Error, Kind, Result};
use crate::model::names::choose;
use crate::model::summary::{Flaw, Merge, Summary, Words, add_wide, ensure, set_wide, wide};
use crate::model::time::Span;

// Where each total lies among the words. Times are in microseconds, and their sums take two words.
const POLLS: usize = 0;
const CHANGED_POLLS: usize = 1;
const EVENTS: usize = 2;
/// The shortest gap above zero; zero if there is none.
const SHORTEST: usize = 3;
const UNCHANGED_TIME: usize = 4;
const CHANGED_TIME: usize = 6;
const EVENT_TIME: usize = 8;
type Gaps = gaps::Gaps<10>;

/// The most time that the most polls can cover; events are held to the same.
const MAX_TIME: u128 = MAX_COUNT as u128 * MAX_GAP.0 as u128;

/// An estimator of the rate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    #[default]
    Smoothed,
    Mle,
    Cho,
    Naive,
}

impl Method {
    /// By its name in SQL.
    pub fn parse(name: &str) -> Result<Self> {
        let all = [("smoothed", Self::Smoothed), ("mle", Self::Mle), ("cho", Self::Cho), ("naive", Self::Naive)];
        choose("method", name, &all)
    }
}

/// A summary over its own words, borrowed ones, or an aggregate's state.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hazard<W = Vec<u64>>(pub W);

impl Default for Hazard {
    fn default() -> Self {
        Self(vec![0; Gaps::EMPTY_LEN])
    }
}

impl Hazard {
    /// An empty summary that grows without moving.
    pub fn with_room() -> Self {
        let mut words = Vec::with_capacity(Gaps::MAX_LEN);
        words.resize(Gaps::EMPTY_LEN, 0);
        Self(words)
    }

    /// Evenly spaced polls, of which `changes` found a change.
    pub fn from_polls(polls: i64, changes: i64, gap: Span) -> Result<Self> {
        let (polls, changes) = (count("polls", polls)?, count("changes", changes)?);
        if changes > polls {
            return Err(Kind::InvalidParameter
                .error(format!("changes ({changes}) must not exceed polls ({polls})"))
                .hint("A poll finds at most one change. If every change was seen, use hazard_from_events."));
        }
        let mut hazard = Self::default();
        hazard.add_polls(polls - changes, gap, false)?;
        hazard.add_polls(changes, gap, true)?;
        Ok(hazard)
    }

    /// A span of time in which every change was seen.
    pub fn from_events(changes: i64, exposure: Span) -> Result<Self> {
        if exposure < Span::ZERO || !exposure.is_finite() {
            return Err(Kind::InvalidParameter
                .error(format!("exposure must be finite and not negative, not {} seconds", exposure.as_seconds()))
                .hint("Pass the time for which the item was watched."));
        }
        let mut hazard = Self::default();
        hazard.0[EVENTS] = count("changes", changes)?;
        set_wide(&mut hazard.0, EVENT_TIME, exposure.0 as u128);
        Ok(hazard)
    }
}

impl<W: Words> Hazard<W> {
    /// Records one poll, made `gap` after the one before.
    #[inline]
    pub fn add_poll(&mut self, gap: Span, changed: bool) -> Result<()> {
        self.add_polls(1, gap, changed)
    }

    /// Records `polls` polls that were alike.
    #[inline(always)]
    fn add_polls(&mut self, polls: u64, gap: Span, changed: bool) -> Result<()> {
        check_gap(gap)?;
        let totals = &mut self.0[..Gaps::EMPTY_LEN];
        if polls == 0 {
            return Ok(());
        }
        if totals[POLLS] + polls > MAX_COUNT {
            return Err(too_large());
        }
        totals[POLLS] += polls;
        totals[CHANGED_POLLS] += polls * u64::from(changed);
        totals[SHORTEST] = shorter(totals[SHORTEST], gap.0 as u64);
        let time = if changed { CHANGED_TIME } else { UNCHANGED_TIME };
        add_wide(totals, time, u128::from(polls) * u128::from(gap.0 as u64));
        if changed && gap > Span::ZERO {
            Gaps::add(&mut self.0, gap, polls);
        }
        Ok(())
    }
}

impl<W: Deref<Target = [u64]>> Hazard<W> {
    /// Changed or not.
    pub fn polls(&self) -> u64 {
        self.0[POLLS]
    }

    /// Polls that found a change, and events.
    pub fn changes(&self) -> u64 {
        self.0[CHANGED_POLLS] + self.0[EVENTS]
    }

    /// The time watched, in microseconds.
    pub fn exposure(&self) -> u128 {
        wide(&self.0, UNCHANGED_TIME) + wide(&self.0, CHANGED_TIME) + wide(&self.0, EVENT_TIME)
    }

    /// Whether some time was watched, and a change was found in every part of it.
    pub fn is_saturated(&self) -> bool {
        self.exposure() > 0 && self.exposure() == wide(&self.0, CHANGED_TIME)
    }

    /// Changes per second; `None` if no time was watched, or the method does not apply.
    pub fn rate(&self, method: Method) -> Option<f64> {
        if self.exposure() == 0 {
            return None;
        }
        match method {
            Method::Smoothed => Some(self.smoothed().most_likely()),
            Method::Mle => Some(self.evidence().most_likely()),
            Method::Cho if self.0[EVENTS] > 0 || wide(&self.0, EVENT_TIME) > 0 => None,
            Method::Cho => {
                let polls = self.polls() as f64;
                Some(-(-(self.changes() as f64) / (polls + 0.5)).ln_1p() * polls / seconds(self.exposure()))
            }
            Method::Naive => Some(self.changes() as f64 / seconds(self.exposure())),
        }
    }

    /// A confidence interval for the rate; `None` if no time was watched.
    pub fn bounds(&self, confidence: Confidence) -> Option<(f64, f64)> {
        // With events, the correction is half an event, which is the wider one.
        let typical_gap = if wide(&self.0, EVENT_TIME) > 0 { 0.0 } else { self.mean_unchanged_gap().unwrap_or(0.0) };
        (self.exposure() > 0).then(|| self.evidence().bounds(typical_gap, confidence))
    }

    /// The history as the likelihood takes it.
    pub fn evidence(&self) -> Evidence {
        let mut evidence = Gaps::evidence(&self.0);
        // Evenly spaced polls get their exact gap back, in place of the rounded one.
        if let [only] = evidence.gaps.as_mut_slice() {
            only.seconds = seconds(wide(&self.0, CHANGED_TIME)) / only.weight;
        }
        evidence.events = (self.changes() - Gaps::count(&self.0)) as f64;
        evidence.quiet = seconds(wide(&self.0, UNCHANGED_TIME) + wide(&self.0, EVENT_TIME));
        evidence
    }

    /// The history with half a changed and half an unchanged poll more; with no polls, half an event.
    pub fn smoothed(&self) -> Evidence {
        let gap = self.mean_unchanged_gap().unwrap_or_else(|| seconds(self.0[SHORTEST].into()));
        let mut evidence = self.evidence();
        evidence.add_changed(0.5, gap);
        evidence.quiet += 0.5 * gap;
        evidence
    }

    /// In seconds; `None` unless an unchanged poll covered some time.
    fn mean_unchanged_gap(&self) -> Option<f64> {
        let time = wide(&self.0, UNCHANGED_TIME);
        (time > 0).then(|| seconds(time) / (self.polls() - self.0[CHANGED_POLLS]) as f64)
    }
}

/// From microseconds. Converting 128 bits is slow, and seldom needed.
#[inline]
fn seconds(micros: u128) -> f64 {
    i64::try_from(micros).map_or_else(|_| micros as f64, |micros| micros as f64) / 1e6
}

/// The shorter of two gaps, where zero stands for none.
#[inline]
fn shorter(one: u64, other: u64) -> u64 {
    one.wrapping_sub(1).min(other.wrapping_sub(1)).wrapping_add(1)
}

/// Checks a count that a user passed.
fn count(name: &str, value: i64) -> Result<u64> {
    match u64::try_from(value) {
        Ok(count) if count <= MAX_COUNT => Ok(count),
        Ok(_) => Err(too_large()),
        Err(_) => {
            Err(Kind::InvalidParameter.error(format!("{name} must not be negative, not {value}")).hint("Pass a count."))
        }
    }
}

/// Refuses a gap that is negative or absurdly long.
#[inline]
pub(super) fn check_gap(gap: Span) -> Result<()> {
    if (Span::ZERO..=MAX_GAP).contains(&gap) { Ok(()) } else { Err(bad_gap(gap)) }
}

/// The error for a gap that `check_gap` refuses.
#[cold]
fn bad_gap(gap: Span) -> Error {
    let length = if gap.is_finite() { format!("{} seconds", gap.as_seconds()) } else { "infinite length".to_owned() };
    if gap < Span::ZERO {
        Kind::InvalidParameter
            .error(format!("gap of {length} is negative"))
            .hint("A gap runs from one poll to the next. Order lag() by the time of the poll.")
    } else {
        Kind::OutOfRange
            .error(format!("gap of {length} is longer than 1000 years"))
            .hint("Pass NULL for a poll that has none before it.")
    }
}

/// The error for a count past the limit.
#[cold]
fn too_large() -> Error {
    Kind::LimitExceeded
        .error(format!("a hazard_summary holds at most {MAX_COUNT} polls and as many events"))
        .hint("Summarise a shorter history, or fewer items.")
}

/// The text form. Times are in microseconds.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Text {
    polls: u64,
    changed_polls: u64,
    events: u64,
    shortest_us: u64,
    unchanged_us: u128,
    changed_us: u128,
    event_us: u128,
    dropped_bits: u64,
    bins: Vec<BinText>,
}

impl Summary for Hazard {
    const NAME: &'static str = "hazard_summary";
    type Text = Text;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        Gaps::check(words)?;
        let (polls, changed, binned) = (words[POLLS], words[CHANGED_POLLS], Gaps::count(words));
        ensure(polls <= MAX_COUNT && words[EVENTS] <= MAX_COUNT, "It has too many polls or events.")?;
        ensure(binned <= changed && changed <= polls, "It has more changes than polls.")?;
        let (unchanged_time, changed_time) = (wide(words, UNCHANGED_TIME), wide(words, CHANGED_TIME));
        let (shortest, longest) = (u128::from(words[SHORTEST]), MAX_GAP.0 as u128);
        let possible = unchanged_time <= u128::from(polls - changed) * longest
            && (u128::from(binned) * shortest.max(1)..=u128::from(binned) * longest).contains(&changed_time)
            && (unchanged_time == 0 || unchanged_time >= shortest)
            && (shortest == 0) == (unchanged_time + changed_time == 0)
            && wide(words, EVENT_TIME) <= MAX_TIME;
        ensure(possible, "Its times do not fit its counts.")
    }

    fn to_text(words: &[u64]) -> Text {
        let (dropped_bits, bins) = Gaps::to_text(words);
        Text {
            polls: words[POLLS],
            changed_polls: words[CHANGED_POLLS],
            events: words[EVENTS],
            shortest_us: words[SHORTEST],
            unchanged_us: wide(words, UNCHANGED_TIME),
            changed_us: wide(words, CHANGED_TIME),
            event_us: wide(words, EVENT_TIME),
            dropped_bits,
            bins,
        }
    }

    fn from_text(text: Text) -> Result<Vec<u64>, Flaw> {
        let mut words = vec![text.polls, text.changed_polls, text.events, text.shortest_us];
        for time in [text.unchanged_us, text.changed_us, text.event_us] {
            words.extend([time as u64, (time >> 64) as u64]);
        }
        Gaps::append_text(&mut words, text.dropped_bits, &text.bins)?;
        Ok(words)
    }
}

impl Merge for Hazard {
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()> {
        let overflows = |at: usize| into[at] + other[at] > MAX_COUNT;
        if overflows(POLLS) || overflows(EVENTS) || wide(into, EVENT_TIME) + wide(other, EVENT_TIME) > MAX_TIME {
            return Err(too_large());
        }
        for at in [POLLS, CHANGED_POLLS, EVENTS] {
            into[at] += other[at];
        }
        for at in [UNCHANGED_TIME, CHANGED_TIME, EVENT_TIME] {
            add_wide(into, at, wide(other, at));
        }
        into[SHORTEST] = shorter(into[SHORTEST], other[SHORTEST]);
        Gaps::merge(into, other);
        Ok(())
    }
}
