//! The outcome of a write. Triggers, batches and snapshots all ask here.
//!
//! Writes are ranked by version, then date, then tombstone over live row, and the highest is kept. A maximum does not
//! depend on order or repetition, which is why the table converges.

use std::cmp::Ordering;

use super::outcome::Outcome;
use crate::model::time::Timestamp;

/// What is known of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Live,
    Tombstone,
    /// A tombstone kept beside the table. Snapshots do not stamp these, so the last one counts as having done it.
    Rowless,
}

/// The stored state of a key, and how the write's version compares with its own.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub presence: Presence,
    pub date: Timestamp,
    pub write_version: Ordering,
}

#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub live: bool,
    /// `None` for an undated message.
    pub date: Option<Timestamp>,
    /// The `as_of` of the snapshot that brings it.
    pub snapshot: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    pub outcome: Outcome,
    /// Store the write as a tombstone of this date: a later snapshot lacked its key.
    pub bury: Option<Timestamp>,
}

/// Decides a write. `horizon` gives the `as_of` of the source's last snapshot; it and `same_values` cost something,
/// so they are asked only when they matter.
#[inline]
pub fn decide(
    write: Write,
    stored: Option<Stored>,
    horizon: impl FnOnce() -> Option<Timestamp>,
    same_values: impl FnOnce() -> bool,
) -> Decision {
    let plain = |outcome| Decision { outcome, bury: None };
    match stored {
        Some(stored) if stored.write_version.is_lt() => plain(Outcome::Stale),
        Some(stored) if stored.write_version.is_eq() => plain(at_same_version(write, stored, horizon, same_values)),
        Some(Stored { presence: Presence::Live, .. }) => {
            plain(if write.live { Outcome::Updated } else { Outcome::Deleted })
        }
        _ => {
            let lacked =
                |horizon: &Timestamp| stored.is_none_or(|s| s.presence == Presence::Rowless || s.date >= *horizon);
            let date = write.date.filter(|_| write.snapshot.is_none());
            let bury = date.and_then(|date| horizon().filter(|&horizon| date < horizon).filter(lacked));
            let outcome = match stored {
                _ if !write.live || bury.is_some() => Outcome::Deleted,
                Some(_) => Outcome::Revived,
                None => Outcome::Inserted,
            };
            Decision { outcome, bury }
        }
    }
}

fn at_same_version(
    write: Write,
    stored: Stored,
    horizon: impl FnOnce() -> Option<Timestamp>,
    same_values: impl FnOnce() -> bool,
) -> Outcome {
    let later_than = |date| write.date.is_some_and(|own| own > date);
    match (stored.presence, write.live) {
        (Presence::Live, true) => match (later_than(stored.date), same_values()) {
            (true, true) => Outcome::Confirmed,
            (true, false) => Outcome::Updated,
            (false, true) => Outcome::Duplicate,
            (false, false) => Outcome::Conflict,
        },
        // A live row outlived the last snapshot, so it was there at that time, whatever date it carries.
        (Presence::Live, false) => match write.date {
            Some(date) if date < stored.date || horizon().is_some_and(|horizon| date < horizon) => Outcome::Conflict,
            _ => Outcome::Deleted,
        },
        (presence, live) => {
            let stamp = if presence == Presence::Rowless { horizon() } else { None };
            let date = stamp.map_or(stored.date, |stamp| stamp.max(stored.date));
            match live {
                true if later_than(date) || write.snapshot.is_some_and(|as_of| as_of > date) => Outcome::Revived,
                true if presence == Presence::Rowless || !same_values() => Outcome::Conflict,
                false if later_than(date) => Outcome::Confirmed,
                _ => Outcome::Duplicate,
            }
        }
    }
}

/// Decides a 304: the source says at `date` that the version asked about is still current.
pub fn confirm(date: Timestamp, stored: Option<Stored>) -> Outcome {
    match stored {
        Some(Stored { presence: Presence::Live, write_version: Ordering::Equal, date: known }) => {
            if date > known {
                Outcome::Confirmed
            } else {
                Outcome::Duplicate
            }
        }
        _ => Outcome::Mismatch,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Version, date and presence. Equal ones have equal values, so there is no conflict.
    type State = (u8, i64, bool);

    fn deliver(writes: &[State]) -> Option<State> {
        writes.iter().fold(None, |state: Option<State>, &(version, date, live)| {
            let stored = state.map(|(known, date, live)| Stored {
                presence: if live { Presence::Live } else { Presence::Tombstone },
                date: Timestamp(date),
                write_version: version.cmp(&known),
            });
            let write = Write { live, date: Some(Timestamp(date)), snapshot: None };
            let outcome = decide(write, stored, || None, || state.is_some_and(|state| state.1 == date)).outcome;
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
}
