//! The gaps between polls, as they wait for a replan to learn the feed's rhythm from them.

use super::spread::Draws;
use crate::model::error::Result;
use crate::model::rate::local_time::Zone;
use crate::model::rate::profile::Profile;
use crate::model::rate::tally::Tally;
use crate::model::time::{Span, Timestamp};

const BYTES: usize = 20;
/// A gap up to this long says in which hour its change came.
const SHARP: Span = Span::seconds(4_000);
/// A longer gap than this says nothing about the hour.
const LONGEST: Span = Span::seconds(28 * 86_400);
const MOST_CHANGES: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    pub since: Timestamp,
    pub until: Timestamp,
    /// How many changes it likely held: zero, or at least one.
    pub changes: f32,
}

impl Gap {
    /// Whether the poll that closed it found a change.
    pub fn changed(self) -> bool {
        self.changes > 0.0
    }

    /// Appends it to a stored run of gaps.
    pub fn encode(self, bytes: &mut Vec<u8>) {
        bytes.extend(self.since.0.to_le_bytes());
        bytes.extend(self.until.0.to_le_bytes());
        bytes.extend(self.changes.to_le_bytes());
    }

    /// Reads a stored run of gaps.
    pub fn decode(bytes: &[u8]) -> impl Iterator<Item = Self> {
        bytes.chunks_exact(BYTES).filter_map(|gap| {
            let (since, rest) = gap.split_first_chunk()?;
            let (until, changes) = rest.split_first_chunk()?;
            let [since, until] = [since, until].map(|&time| Timestamp(i64::from_le_bytes(time)));
            Some(Self { since, until, changes: f32::from_le_bytes(*changes.first_chunk()?) })
        })
    }

    /// Adds it to a tally. Timed polls leave long gaps, and spreading their changes evenly would blur the rhythm
    /// that they were timed by. So each change is put at a time drawn from that rhythm: a step of stochastic EM.
    pub fn add_to(self, tally: &mut Tally, profile: &Profile, zone: &impl Zone, draws: &mut Draws) -> Result<()> {
        let Self { since, until, changes } = self;
        match until - since {
            length if length > LONGEST => return Ok(()),
            length if length <= SHARP => return tally.add(since, until, self.changed(), zone),
            _ => tally.add(since, until, false, zone)?,
        }
        let mass = profile.integral(since, until, zone);
        for _ in 0..(f64::from(changes) + draws.draw()).min(MOST_CHANGES) as usize {
            let at = since + profile.span_for(since, mass * draws.draw(), zone);
            tally.add(at, at, true, zone)?;
        }
        Ok(())
    }
}

/// Stores gaps that follow one another. Unchanged ones add to a tally just as well joined, so they are.
pub fn encode_run(gaps: impl Iterator<Item = Gap>) -> Vec<u8> {
    let (mut bytes, mut open) = (Vec::new(), None::<Gap>);
    for gap in gaps {
        match &mut open {
            Some(quiet) if !quiet.changed() && !gap.changed() && gap.until - quiet.since <= Span::DAY => {
                quiet.until = gap.until
            }
            _ => open.replace(gap).into_iter().for_each(|closed| closed.encode(&mut bytes)),
        }
    }
    open.into_iter().for_each(|closed| closed.encode(&mut bytes));
    bytes
}
