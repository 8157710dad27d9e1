//! The outcome of a write. Triggers, batches and snapshots all ask here.
//!
//! Writes are ranked by version and then by date, and the highest is kept. A maximum does not depend on order or
//! repetition, which is why the table converges. Where neither tells two writes apart, the later arrival stands, as it
//! would with no guard, and the row is disputed.

use std::cmp::Ordering;

use super::dates::Dates;
use super::outcome::Outcome;
use crate::model::time::Timestamp;

/// What is known of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Live,
    Tombstone,
    /// A tombstone that has no row.
    Rowless,
}

/// The stored state of a key, and how the write's version compares with its own.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub presence: Presence,
    pub dates: Dates,
    pub write_version: Ordering,
    /// It is the tombstone of a DELETE that carried no version, and so may have hit the wrong one.
    pub unversioned: bool,
    /// It came earlier in the write's own batch, with no date of its own.
    pub undated_in_batch: bool,
    /// It came earlier in the write's own batch.
    pub in_batch: bool,
}

impl Stored {
    #[inline]
    pub fn new(presence: Presence, dates: Dates, write_version: Ordering) -> Self {
        Self { presence, dates, write_version, unversioned: false, undated_in_batch: false, in_batch: false }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub live: bool,
    /// `None` for an undated message.
    pub date: Option<Timestamp>,
    pub origin: WriteOrigin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteOrigin {
    /// It may be a replay.
    Message,
    /// A direct reading of the source, made at this time.
    Look(Timestamp),
    /// A row of the snapshot with this `as_of`.
    Snapshot(Timestamp),
}

/// What a write does to the doubt about the values that it brings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Unchanged,
    /// Only arrival put it after the stored write.
    Raised,
    Settled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub outcome: Outcome,
    pub doubt: Doubt,
    /// Store the write as a tombstone of this date: a later snapshot lacked its key.
    pub bury: Option<Timestamp>,
}

impl Ruling {
    #[inline]
    pub fn new(outcome: Outcome, doubt: Doubt) -> Self {
        Self { outcome, doubt, bury: None }
    }

    /// The dates of a row that has taken a write of its own version, whose dates are `own`.
    ///
    /// A write that only arrival put later may be a replay, so it makes the row no younger.
    pub fn dates(self, known: Dates, write: Write, own: Dates) -> Dates {
        match write.date.filter(|_| self.doubt != Doubt::Raised) {
            None => known,
            Some(_) if self.outcome != Outcome::Confirmed => own,
            Some(date) if date <= known.stored() => {
                Dates { observed_at: known.observed_at.max(known.source_as_of.and(own.observed_at)), ..known }
            }
            Some(_) if own.source_as_of.is_some() => own,
            Some(date) => own.dated(date, known.source_as_of.is_some()),
        }
    }
}

/// Where a write stands against a stored one of its own version.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Turn {
    Earlier,
    Tie,
    Later,
}

impl Write {
    /// A source may date a row by its last change, or by the day, so a look also counts from when it was made.
    fn turn(self, stored: Stored, date: Timestamp) -> Turn {
        let seen = match stored.presence {
            Presence::Live => stored.dates.observed_at.unwrap_or(date),
            _ => stored.dates.observed_at.map_or(date, |observed_at| observed_at.max(date)),
        };
        match (self.date, self.origin) {
            (Some(own), _) if own > date => Turn::Later,
            (_, WriteOrigin::Look(made)) if made >= seen => Turn::Later,
            (_, WriteOrigin::Snapshot(as_of)) if as_of >= date => Turn::Later,
            _ if stored.undated_in_batch => Turn::Tie,
            (Some(own), WriteOrigin::Look(made)) if own == date && made == own => Turn::Later,
            (None, _) => Turn::Tie,
            (Some(own), WriteOrigin::Message) if own == date => Turn::Tie,
            (Some(_), _) => Turn::Earlier,
        }
    }

    /// The latest time at which it shows that its key was there; `None` if nothing says.
    fn seen_at(self) -> Option<Timestamp> {
        match self.origin {
            WriteOrigin::Message => self.date,
            WriteOrigin::Look(made) | WriteOrigin::Snapshot(made) => self.date.max(Some(made)),
        }
    }
}

/// Decides a write. `horizon` gives the `as_of` of the source's last snapshot; it and `same_values` cost something,
/// so they are asked only when they matter.
#[inline]
pub fn decide(
    write: Write,
    stored: Option<Stored>,
    horizon: impl FnOnce() -> Option<Timestamp>,
    same_values: impl FnOnce() -> bool,
) -> Ruling {
    match stored {
        Some(stored) if stored.write_version.is_lt() => Ruling::new(Outcome::Stale, Doubt::Unchanged),
        Some(stored) if stored.write_version.is_eq() => at_same_version(write, stored, horizon, same_values),
        Some(Stored { presence: Presence::Live, .. }) => {
            Ruling::new(if write.live { Outcome::Updated } else { Outcome::Deleted }, Doubt::Settled)
        }
        _ => {
            let seen = write.seen_at().filter(|_| !matches!(write.origin, WriteOrigin::Snapshot(_)));
            let bury = seen.and_then(|seen| horizon().filter(|&horizon| seen < horizon));
            let outcome = match stored {
                _ if !write.live || bury.is_some() => Outcome::Deleted,
                Some(_) => Outcome::Revived,
                None => Outcome::Inserted,
            };
            Ruling { outcome, doubt: Doubt::Settled, bury }
        }
    }
}

fn at_same_version(
    write: Write,
    stored: Stored,
    horizon: impl FnOnce() -> Option<Timestamp>,
    same_values: impl FnOnce() -> bool,
) -> Ruling {
    let unchanged = |outcome| Ruling::new(outcome, Doubt::Unchanged);
    let date = stored.dates.stored();
    match (stored.presence, write.live) {
        (Presence::Live, true) => {
            let later = if write.origin == WriteOrigin::Message { Doubt::Unchanged } else { Doubt::Settled };
            match (write.turn(stored, date), same_values()) {
                (Turn::Later, true) => Ruling::new(Outcome::Confirmed, later),
                (Turn::Later, false) => Ruling::new(Outcome::Updated, later),
                (Turn::Tie, false) => Ruling::new(Outcome::Updated, Doubt::Raised),
                (Turn::Earlier, false) => unchanged(Outcome::Conflict),
                (_, true) => unchanged(Outcome::Duplicate),
            }
        }
        // A live row outlived the last snapshot, so it was there at that time, whatever date it carries.
        (Presence::Live, false) => {
            let outlived = |seen| horizon().is_some_and(|horizon| seen < horizon);
            if write.turn(stored, date) == Turn::Earlier || write.seen_at().is_some_and(outlived) {
                unchanged(Outcome::Conflict)
            } else {
                Ruling::new(Outcome::Deleted, Doubt::Settled)
            }
        }
        (presence, live) => {
            // The last snapshot lacked the key, so it was still dead then.
            let stamp = horizon().filter(|&stamp| stamp > date);
            let turn = write.turn(stored, stamp.unwrap_or(date));
            // Such a DELETE is dated by its arrival, so only a snapshot, which is never a replay, can be before it.
            let doubtful = stored.unversioned && stamp.is_none() && !matches!(write.origin, WriteOrigin::Snapshot(_));
            match (live, turn) {
                (false, _) if write.date > Some(stamp.unwrap_or(date)) => unchanged(Outcome::Confirmed),
                (false, _) => unchanged(Outcome::Duplicate),
                (true, Turn::Later) => Ruling::new(Outcome::Revived, Doubt::Settled),
                (true, _) if doubtful => Ruling::new(Outcome::Revived, Doubt::Raised),
                (true, Turn::Tie) if stored.in_batch => Ruling::new(Outcome::Revived, Doubt::Raised),
                (true, Turn::Earlier) if presence == Presence::Tombstone && same_values() => {
                    unchanged(Outcome::Duplicate)
                }
                (true, _) => unchanged(Outcome::Conflict),
            }
        }
    }
}

/// Decides a 304: the source says at `date` that the version asked about is still current.
pub fn confirm(date: Timestamp, stored: Stored) -> Ruling {
    if stored.presence != Presence::Live || stored.write_version.is_ne() {
        return Ruling::new(Outcome::Mismatch, Doubt::Unchanged);
    }
    match date.cmp(&stored.dates.stored()) {
        Ordering::Greater => Ruling::new(Outcome::Confirmed, Doubt::Settled),
        Ordering::Equal => Ruling::new(Outcome::Duplicate, Doubt::Settled),
        // The source's clock is a little fast.
        Ordering::Less if stored.dates.as_of() <= Some(date) => Ruling::new(Outcome::Duplicate, Doubt::Settled),
        Ordering::Less => Ruling::new(Outcome::Duplicate, Doubt::Unchanged),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Version, date and presence. Equal ones have equal values, so there is no conflict.
    type State = (u8, i64, bool);

    fn stored(live: bool, date: i64, write_version: Ordering) -> Stored {
        let dates = Dates { observed_at: Some(Timestamp(date)), source_as_of: None };
        Stored::new(if live { Presence::Live } else { Presence::Tombstone }, dates, write_version)
    }

    fn deliver(writes: &[State]) -> Option<State> {
        writes.iter().fold(None, |state: Option<State>, &(version, date, live)| {
            let known = state.map(|(known, date, live)| stored(live, date, version.cmp(&known)));
            let write = Write { live, date: Some(Timestamp(date)), origin: WriteOrigin::Message };
            let outcome = decide(write, known, || None, || state.is_some_and(|state| state.1 == date)).outcome;
            if outcome.is_applied() || outcome == Outcome::Confirmed { Some((version, date, live)) } else { state }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_order_keeps_the_highest_write(writes in prop::collection::vec((0..3u8, 0..3i64, any::<bool>()), 1..12)) {
            let highest = writes.iter().copied().max_by_key(|&(version, date, live)| (version, date, !live));
            prop_assert_eq!(deliver(&writes), highest);
        }
    }

    #[test]
    fn a_look_counts_from_when_it_was_made() {
        let look = |made| {
            let write = Write { live: true, date: Some(Timestamp(0)), origin: WriteOrigin::Look(Timestamp(made)) };
            decide(write, Some(stored(true, 10, Ordering::Equal)), || None, || false)
        };
        assert_eq!(look(10), Ruling::new(Outcome::Updated, Doubt::Settled));
        assert_eq!(look(9), Ruling::new(Outcome::Conflict, Doubt::Unchanged));
    }
}
