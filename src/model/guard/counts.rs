//! How many of a source's writes had each outcome.

use super::outcome::{Outcome, OutcomeCounts};

/// A row of `write_count`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub outcomes: OutcomeCounts,
    pub clamped: i64,
    pub repaired: i64,
    /// Applied writes that moved a feed value or the row's presence.
    pub changed: i64,
    /// Applied messages that carried a `source_as_of`, and how many microseconds late they came in all.
    pub lagged: i64,
    pub lag: i64,
}

/// The counts that are not zero, each with its place. It is a stored format.
pub type Sparse = Vec<(u8, i64)>;

impl Counts {
    fn all(&mut self) -> impl Iterator<Item = &mut i64> {
        let rest = [&mut self.clamped, &mut self.repaired, &mut self.changed, &mut self.lagged, &mut self.lag];
        self.outcomes.iter_mut().chain(rest)
    }

    pub fn into_sparse(mut self) -> Sparse {
        (0..).zip(self.all().map(|count| *count)).filter(|&(_, count)| count != 0).collect()
    }

    pub fn add(&mut self, other: &Sparse) {
        for &(place, more) in other {
            if let Some(count) = self.all().nth(place.into()) {
                *count = count.saturating_add(more);
            }
        }
    }

    pub fn any_changed(counts: &Sparse) -> bool {
        let mut whole = Self::default();
        whole.add(counts);
        whole.changed > 0
    }

    /// Each column of `write_count` that is a count, in the table's order.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, i64)> {
        let rest = [
            ("clamped", self.clamped),
            ("repaired", self.repaired),
            ("changed", self.changed),
            ("lagged", self.lagged),
        ];
        Outcome::ALL.into_iter().map(|outcome| (outcome.name(), self.outcomes.of(outcome))).chain(rest)
    }
}
