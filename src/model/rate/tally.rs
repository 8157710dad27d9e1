//! What a profile is learnt from: for each hour of a local fortnight, the time watched and the changes seen.
//!
//! The words are three tracks of integer cells, and then the time zone's name. A cell holds its difference from the
//! cell before, modulo 2⁶⁴, so a gap of any length is spread with a few additions, and in any order.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::hazard::check_gap;
use super::local_time::{HOURS, Stretch, Zone, position, stretches};
use super::profile::{Profile, check_zone, pack_zone, unpack_zone};
use super::weights::{self, CELLS, Cell};
use crate::model::error::{Error, Kind, Result};
use crate::model::summary::{Flaw, Merge, Summary, Words, ensure};
use crate::model::time::{Span, Timestamp};

// Where each track starts. Times are in microseconds.
const WATCHED: usize = 0;
const CHANGED_TIME: usize = CELLS;
const CHANGES: usize = 2 * CELLS;
const ZONE: usize = 3 * CELLS;
/// One change, in the units of its track.
const CHANGE: f64 = (1 << 26) as f64;

/// A tally over its own words, borrowed ones, or an aggregate's state. With no words it is empty and has no zone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally<W = Vec<u64>>(pub W);

impl Tally {
    /// A tally with a zone and no gaps yet.
    pub fn new(time_zone: &str) -> Self {
        let mut tally = Self::default();
        tally.start(time_zone);
        tally
    }
}

impl<W: Words> Tally<W> {
    /// Gives an empty tally its zone.
    pub fn start(&mut self, time_zone: &str) {
        let zone: Vec<u64> = pack_zone(time_zone).collect();
        self.0.set_len(ZONE + zone.len());
        self.0[ZONE..].copy_from_slice(&zone);
    }

    /// Records the gap between two polls, in the rules of the tally's zone. A change is spread evenly over it; one in
    /// a gap of no length is an event.
    pub fn add(&mut self, since: Timestamp, until: Timestamp, changed: bool, zone: &impl Zone) -> Result<()> {
        let gap = if since.is_finite() && until.is_finite() { until - since } else { Span::INFINITY };
        check_gap(gap)?;
        if changed && gap == Span::ZERO {
            self.spread(CHANGES, Stretch { position: position(since, zone.offset(since).0), length: 1 }, CHANGE);
        }
        for stretch in stretches(since, until, zone) {
            self.spread(WATCHED, stretch, 1.0);
            if changed {
                self.spread(CHANGED_TIME, stretch, 1.0);
                self.spread(CHANGES, stretch, CHANGE / gap.0 as f64);
            }
        }
        Ok(())
    }

    /// Adds `density` for each microsecond of a stretch.
    #[inline]
    fn spread(&mut self, track: usize, Stretch { position, length }: Stretch, density: f64) {
        let cells = &mut self.0[track..track + CELLS];
        let mut add = |from: i64, to: i64, micros_each: i64| {
            let (from, to, amount) = (from as usize, to as usize, (micros_each as f64 * density + 0.5) as i64 as u64);
            cells[from % CELLS] = cells[from % CELLS].wrapping_add(amount);
            cells[to % CELLS] = cells[to % CELLS].wrapping_sub(amount);
            cells[0] = cells[0].wrapping_add(amount.wrapping_mul((to / CELLS - from / CELLS) as u64));
        };
        let hour = Span::HOUR.0;
        let (first, last) = (position / hour, (position + length) / hour);
        if first == last {
            add(first, first + 1, length);
        } else {
            add(first, first + 1, hour - position % hour);
            add(first + 1, last, hour);
            add(last, last + 1, (position + length) % hour);
        }
    }
}

impl<W: Deref<Target = [u64]>> Tally<W> {
    /// The zone's name as it is stored; `None` if the tally is empty.
    pub fn zone_words(&self) -> Option<&[u64]> {
        self.0.get(ZONE..)
    }

    /// The rhythm that the tally shows; `None` if it is empty.
    pub fn profile(&self) -> Option<Profile> {
        let time_zone = unpack_zone(self.zone_words()?);
        let mut totals = [0_u64; 3];
        let cells = std::array::from_fn(|cell| {
            for (total, track) in totals.iter_mut().zip([WATCHED, CHANGED_TIME, CHANGES]) {
                *total = total.wrapping_add(self.0[track + cell]);
            }
            let [watched, changed_time, changes] = totals.map(|total| total as f64);
            Cell { watched, changed_time, changes: changes / CHANGE }
        });
        let weights: [f64; HOURS] = weights::fit(&cells);
        Some(Profile::new(&weights, &time_zone))
    }
}

/// The error for rows of one group that name different zones.
#[cold]
pub fn mixed_zones(one: &[u64], other: &str) -> Error {
    Kind::InvalidParameter
        .error(format!("time_zone changes from \"{}\" to \"{other}\" within a group", unpack_zone(one)))
        .hint("A profile has one time zone. Group by it.")
}

/// The text form.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Text {
    time_zone: String,
    cells: Vec<i64>,
}

impl Summary for Tally {
    const NAME: &'static str = "profile_tally";
    type Text = Text;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        ensure(words.is_empty() || words.len() > ZONE, "It must be empty, or have 1008 cells and a time zone.")?;
        Tally(words).zone_words().map_or(Ok(()), check_zone)
    }

    fn to_text(words: &[u64]) -> Text {
        let time_zone = Tally(words).zone_words().map(unpack_zone).unwrap_or_default();
        Text { time_zone, cells: words.iter().take(ZONE).map(|&word| word as i64).collect() }
    }

    fn from_text(Text { time_zone, cells }: Text) -> Result<Vec<u64>, Flaw> {
        ensure(cells.len() == if time_zone.is_empty() { 0 } else { ZONE }, "It has the wrong number of cells.")?;
        Ok(cells.into_iter().map(|cell| cell as u64).chain(pack_zone(&time_zone)).collect())
    }
}

impl Merge for Tally {
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()> {
        let Some(zone) = other.get(ZONE..) else { return Ok(()) };
        if into.is_empty() {
            into.set_len(other.len());
            into[ZONE..].copy_from_slice(zone);
        }
        if into[ZONE..] != *zone {
            return Err(mixed_zones(&into[ZONE..], &unpack_zone(zone)));
        }
        into[..ZONE].iter_mut().zip(other).for_each(|(cell, &amount)| *cell = cell.wrapping_add(amount));
        Ok(())
    }
}
