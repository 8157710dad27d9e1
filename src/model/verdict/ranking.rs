//! Which values are most likely being read wrong, in memory for just those that are kept.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::budget::Case;
use super::rule::Observation;
use crate::model::error::Result;
use crate::model::time::Timestamp;

/// Of two writes that could not be ordered, either may be the wrong one.
const DISPUTED: f64 = 0.5;

/// The chance that a value is wrong. It is certain if its age cannot be known, and `None` if its rate is not.
#[inline]
pub fn risk(case: &Case<'_>, seen: &Observation, at: Timestamp) -> Result<Option<f64>> {
    if case.learnt.is_none() && !case.field_class.is_listed() {
        return Ok(None);
    }
    let by_age = seen.age(at).and(seen.as_of()).map_or(Ok(1.0), |as_of| case.p_wrong(as_of, at))?;
    Ok(Some(if seen.disputed { DISPUTED + (1.0 - DISPUTED) * by_age } else { by_age }))
}

/// Wrong reads and then risk, if that is known, and then arrival. Numbers that are not negative sort as their bits do.
type Rank = (Option<(u64, u64)>, Reverse<u64>);

/// The highest of any number of entries.
pub struct Ranking<T> {
    most: usize,
    offered: u64,
    kept: BTreeMap<Rank, T>,
    /// The rank to beat, once it is full.
    floor: Option<Rank>,
}

impl<T> Ranking<T> {
    pub fn new(most: usize) -> Self {
        Self { most, offered: 0, kept: BTreeMap::new(), floor: None }
    }

    /// `entry` is called only if it ranks among the highest so far.
    #[inline]
    pub fn offer(&mut self, reads: f64, risk: Option<f64>, entry: impl FnOnce() -> Result<T>) -> Result<()> {
        self.offered += 1;
        let rank = (risk.map(|risk| ((reads * risk).abs().to_bits(), risk.abs().to_bits())), Reverse(self.offered));
        if self.floor.is_none_or(|floor| rank > floor) {
            self.kept.insert(rank, entry()?);
            if self.kept.len() > self.most {
                self.floor = self.kept.pop_first().map(|(rank, _)| rank);
            }
        }
        Ok(())
    }

    /// Highest first.
    pub fn into_entries(self) -> impl Iterator<Item = T> {
        self.kept.into_values().rev()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wrong_reads_come_first_and_risk_orders_the_unread() {
        let mut ranking = Ranking::new(4);
        for (name, reads, risk) in
            [('a', 0.0, 0.1), ('b', 0.0, 0.9), ('c', 10.0, 0.2), ('d', 900.0, 0.01), ('e', 0.0, 0.5), ('f', 0.0, 0.5)]
        {
            ranking.offer(reads, Some(risk), || Ok(name)).unwrap();
        }
        assert_eq!(String::from_iter(ranking.into_entries()), "dcbe");
    }
}
