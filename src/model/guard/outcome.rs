//! What can become of a write, and tallies of it.

/// The order is that of the columns of `write_count`, and is part of the log's stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Outcome {
    Inserted,
    Updated,
    Deleted,
    Revived,
    Confirmed,
    Duplicate,
    Stale,
    Conflict,
    Future,
    Mismatch,
}

impl Outcome {
    pub const ALL: [Self; 10] = [
        Self::Inserted,
        Self::Updated,
        Self::Deleted,
        Self::Revived,
        Self::Confirmed,
        Self::Duplicate,
        Self::Stale,
        Self::Conflict,
        Self::Future,
        Self::Mismatch,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Inserted => "inserted",
            Self::Updated => "updated",
            Self::Deleted => "deleted",
            Self::Revived => "revived",
            Self::Confirmed => "confirmed",
            Self::Duplicate => "duplicate",
            Self::Stale => "stale",
            Self::Conflict => "conflict",
            Self::Future => "future",
            Self::Mismatch => "mismatch",
        }
    }

    /// Whether the write's version and presence replace the stored ones.
    pub fn is_applied(self) -> bool {
        matches!(self, Self::Inserted | Self::Updated | Self::Deleted | Self::Revived)
    }
}

/// How many writes had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutcomeCounts([i64; Outcome::ALL.len()]);

impl OutcomeCounts {
    #[inline]
    pub fn add(&mut self, outcome: Outcome) {
        self.0[outcome as usize] += 1;
    }

    pub fn take_back(&mut self, outcome: Outcome) {
        self.0[outcome as usize] -= 1;
    }

    pub fn of(&self, outcome: Outcome) -> i64 {
        self.0[outcome as usize]
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut i64> {
        self.0.iter_mut()
    }

    pub fn total(&self) -> i64 {
        self.0.iter().sum()
    }

    /// The outcomes that occurred.
    pub fn entries(&self) -> impl Iterator<Item = (Outcome, i64)> {
        Outcome::ALL.into_iter().zip(self.0).filter(|&(_, count)| count > 0)
    }
}
