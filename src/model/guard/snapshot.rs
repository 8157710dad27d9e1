//! Whether a snapshot can be believed.

use super::outcome::{Outcome, OutcomeCounts};
use crate::model::error::{Kind, Result};
use crate::model::time::Timestamp;

/// Which field classes a snapshot's live rows bring. Under patches a row may leave some out.
#[derive(Clone, Debug)]
pub struct Coverage {
    rows: i64,
    /// For each class, the rows that have none of its columns.
    lacking: Vec<i64>,
}

impl Coverage {
    pub fn new(classes: usize) -> Self {
        Self { rows: 0, lacking: vec![0; classes] }
    }

    /// Counts a row, given whether it lacks each class.
    pub fn add(&mut self, lacks: impl Iterator<Item = bool>) {
        self.rows += 1;
        self.lacking.iter_mut().zip(lacks).for_each(|(count, lacks)| *count += i64::from(lacks));
    }

    pub fn is_whole(&self) -> bool {
        self.lacking.iter().all(|&count| count == 0)
    }

    /// Whether the snapshot says anything of a class.
    pub fn brings(&self, class: usize) -> bool {
        self.lacking[class] < self.rows.max(1)
    }
}

/// What promoting a snapshot did, counted in keys of its source.
#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// Whether only what it deletes counts against `max_change`.
    pub may_grow: bool,
    pub live_before: i64,
    /// Live keys in the snapshot.
    pub held: i64,
    /// Live rows that it tombstoned, by lacking them or by marking them deleted.
    pub tombstoned: i64,
    /// Rows that it inserted or revived.
    pub added: i64,
    /// Keys that it holds and the table had last seen before its `as_of`.
    pub older: i64,
    /// Those of `older` that it holds at a lower version.
    pub backwards: i64,
    pub outcomes: OutcomeCounts,
}

impl Effect {
    /// Why the snapshot must be refused, if it must.
    pub fn refusal(&self, max_change: f64) -> Option<String> {
        let live = self.live_before;
        let too_many = |rows: i64| self.is_too_many(rows, max_change);
        let limit = format!("more than max_change ({max_change}) allows");
        let growth = self.added - self.tombstoned;
        if too_many(self.tombstoned) {
            Some(format!("it would tombstone {} of {live} live rows, {limit}", self.tombstoned))
        } else if too_many(growth) && !self.may_grow {
            Some(format!("it would take the row count from {live} to {}, {limit}", live + growth))
        } else if self.backwards > 1 && self.backwards * 2 > self.older {
            Some(format!("its versions have gone backwards for {} of {} keys", self.backwards, self.older))
        } else {
            None
        }
    }

    /// Whether a snapshot of this many rows will be refused, if they are all live and of different keys.
    pub fn is_size_doubtful(&self, rows: i64, max_change: f64) -> bool {
        let growth = rows - self.live_before;
        self.is_too_many(if self.may_grow { -growth } else { growth.abs() }, max_change)
    }

    fn is_too_many(&self, rows: i64, max_change: f64) -> bool {
        self.live_before > 0 && rows > 1 && rows as f64 > max_change * self.live_before as f64
    }

    /// Counts one write's outcome.
    pub fn count(&mut self, outcome: Outcome) {
        self.outcomes.add(outcome);
        self.added += i64::from(matches!(outcome, Outcome::Inserted | Outcome::Revived));
    }
}

/// Checks a snapshot's arguments. One from the real future would shut out every other until then, whatever `at` says.
pub fn check(as_of: Timestamp, max_change: f64, at: Timestamp, now: Timestamp) -> Result<()> {
    if max_change.is_nan() || max_change < 0.0 {
        let error = Kind::InvalidParameter.error(format!("max_change {max_change} is out of range"));
        return Err(error.hint("It is a share of the live rows: 0.05 is 5%, and 'Infinity' allows any change."));
    }
    if !as_of.is_finite() || as_of.is_ahead_of(at.min(now)) {
        let error = Kind::InvalidParameter.error(format!("as_of {} is not a time in the past", as_of.to_rfc3339()));
        return Err(error.hint("Pass the time at which the source began to read the snapshot."));
    }
    Ok(())
}
