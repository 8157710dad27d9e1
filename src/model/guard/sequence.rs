//! Where a delta stream's sequence number falls. A stream is the range seen so far, less its gaps.

/// The lowest and highest numbers seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub low: i64,
    pub high: i64,
}

/// A number outside the range seen.
#[derive(Debug, PartialEq, Eq)]
pub struct Beyond {
    /// `next`, `gap` or `late`.
    pub outcome: &'static str,
    /// The first and last of the numbers that it skips.
    pub skipped: Option<(i64, i64)>,
}

impl Seen {
    /// Takes a number in. `None` if it is within the range, and so fills a gap or is a duplicate.
    pub fn widen(&mut self, number: i64) -> Option<Beyond> {
        let (below, above) = (number.min(self.high), number.max(self.low));
        let late = number < self.low;
        (self.low, self.high) = (self.low.min(number), self.high.max(number));
        (below < above).then(|| {
            let skipped = (below + 1 < above).then(|| (below + 1, above - 1));
            Beyond { outcome: if late { "late" } else { skipped.map_or("next", |_| "gap") }, skipped }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_each_place_up_to_the_ends_of_the_type() {
        let note = |number| Seen { low: 5, high: 9 }.widen(number).map(|beyond| (beyond.outcome, beyond.skipped));
        assert_eq!([5, 7, 9].map(note), [None; 3]);
        assert_eq!([10, 4].map(note), [Some(("next", None)), Some(("late", None))]);
        assert_eq!(note(i64::MAX), Some(("gap", Some((10, i64::MAX - 1)))));
        assert_eq!(note(i64::MIN), Some(("late", Some((i64::MIN + 1, 4)))));
    }
}
