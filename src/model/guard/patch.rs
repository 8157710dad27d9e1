//! Patches: writes that bring only some of a row's columns.
//!
//! Each column keeps the version that last wrote it, and each field class its dates. A column is then decided as a
//! row of its own would be, so patches converge in any order. A delete voids every column that is no newer than it.

use super::dates::Dates;
use super::decide::{self, Doubt, Presence, Ruling, Stored, Write};
use super::outcome::Outcome;
use super::version::compare;
use crate::model::time::Timestamp;

/// What a row's `class_versions` holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClassVersions<'a> {
    /// The highest version that deleted the row before its present life.
    pub deleted: Option<&'a str>,
    /// Each column's version; `None` if it was never sent.
    pub columns: Vec<Option<&'a str>>,
    /// Each class's dates; the default if it was never sent.
    pub classes: Vec<Dates>,
}

/// A live write, as its columns meet it.
#[derive(Clone, Copy)]
pub struct Patch<'a> {
    pub write: Write,
    pub version: &'a str,
    pub dates: Dates,
}

/// Each column's class. Some, such as `valid_until`, have none.
pub type ClassOf<'l> = &'l [Option<usize>];

impl<'a> ClassVersions<'a> {
    /// Those of a row that nothing was sent for.
    pub fn empty(columns: usize, classes: usize) -> Self {
        Self { deleted: None, columns: vec![None; columns], classes: vec![Dates::default(); classes] }
    }

    /// Those of a row that was written whole.
    pub fn whole(columns: usize, classes: usize, version: &'a str, dates: Dates) -> Self {
        Self { deleted: None, columns: vec![Some(version); columns], classes: vec![dates; classes] }
    }

    fn class_version(&self, class_of: ClassOf<'_>, class: usize) -> Option<&'a str> {
        let own = self.columns.iter().zip(class_of).filter(|(_, of)| **of == Some(class));
        own.filter_map(|(version, _)| *version).max_by(|left, right| compare(left, right))
    }

    /// Takes in a delete, and returns the columns that it voids.
    pub fn delete(&mut self, class_of: ClassOf<'_>, version: &'a str) -> Vec<usize> {
        if self.deleted.is_none_or(|deleted| compare(version, deleted).is_gt()) {
            self.deleted = Some(version);
        }
        let is_void = |&column: &usize| self.columns[column].is_some_and(|own| compare(own, version).is_le());
        let voided: Vec<usize> = (0..self.columns.len()).filter(is_void).collect();
        voided.iter().for_each(|&column| self.columns[column] = None);
        for class in 0..self.classes.len() {
            if self.class_version(class_of, class).is_none() {
                self.classes[class] = Dates::default();
            }
        }
        voided
    }

    /// Decides one column of a patch to a live row. `row` is what stands for a column that has no class.
    pub fn decide(&self, class_of: ClassOf<'_>, column: usize, patch: Patch<'_>, row: Stored, same: bool) -> Ruling {
        if self.deleted.is_some_and(|deleted| compare(patch.version, deleted).is_le()) {
            return Ruling::new(Outcome::Stale, Doubt::Unchanged);
        }
        let Some(own) = self.columns[column] else { return Ruling::new(Outcome::Updated, Doubt::Settled) };
        let dates = class_of[column].map_or(row.dates, |class| self.classes[class]);
        let stored = Stored { dates, write_version: compare(patch.version, own), ..row };
        decide::decide(patch.write, Some(stored), || None, || same)
    }

    /// Notes that a column took a patch's value, or was confirmed by it.
    pub fn accept(&mut self, class_of: ClassOf<'_>, column: usize, patch: Patch<'a>, ruling: Ruling) {
        if let Some(class) = class_of[column] {
            let known = self.classes[class];
            self.classes[class] = match self.class_version(class_of, class).map(|own| compare(patch.version, own)) {
                Some(order) if order.is_lt() => known,
                Some(order) if order.is_eq() => ruling.dates(known, patch.write, patch.dates),
                _ => patch.dates,
            };
        }
        self.columns[column] = Some(patch.version);
    }

    /// Decides a 304 for each class, and restarts the age of those that it confirms. With no version it is for all.
    pub fn confirm(&mut self, class_of: ClassOf<'_>, version: Option<&str>, date: Timestamp) -> Vec<Ruling> {
        let confirm = |class: usize| {
            let Some(own) = self.class_version(class_of, class) else {
                return Ruling::new(Outcome::Mismatch, Doubt::Unchanged);
            };
            let order = compare(version.unwrap_or(own), own);
            let ruling = decide::confirm(date, Stored::new(Presence::Live, self.classes[class], order));
            if ruling.outcome == Outcome::Confirmed {
                self.classes[class] = self.classes[class].dated(date, false);
            }
            ruling
        };
        (0..class_of.iter().flatten().max().map_or(0, |last| last + 1)).map(confirm).collect()
    }
}

/// The outcome of a write as a whole: the most that any of its parts did.
pub fn overall(parts: impl Iterator<Item = Outcome>) -> Option<Outcome> {
    const RANKED: [Outcome; 6] = [
        Outcome::Mismatch,
        Outcome::Stale,
        Outcome::Duplicate,
        Outcome::Conflict,
        Outcome::Confirmed,
        Outcome::Updated,
    ];
    parts.max_by_key(|part| RANKED.iter().position(|ranked| ranked == part))
}

/// A class's dates as they are stored: `observed_at`, then any `source_as_of`, in microseconds since 2000.
pub fn dates_text(dates: Dates) -> Option<String> {
    let mut digits = itoa::Buffer::new();
    let mut text = String::with_capacity(41) + digits.format(dates.observed_at?.0);
    if let Some(theirs) = dates.source_as_of {
        text.extend([" ", digits.format(theirs.0)]);
    }
    Some(text)
}

/// What cannot be read was never observed.
pub fn parse_dates(text: &str) -> Dates {
    let time = |text: &str| text.parse().ok().map(Timestamp);
    let dates = match text.split_once(' ') {
        Some((ours, theirs)) => time(ours).zip(time(theirs)).map(|(ours, theirs)| (ours, Some(theirs))),
        None => time(text).map(|ours| (ours, None)),
    };
    dates.map_or_else(Dates::default, |(ours, source_as_of)| Dates { observed_at: Some(ours), source_as_of })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::decide::WriteOrigin;
    use super::*;

    const CLASS_OF: [Option<usize>; 3] = [Some(0), Some(0), Some(1)];
    const VERSIONS: [&str; 6] = ["0", "1", "2", "9", "10", "11"];

    /// Each write is its place in `VERSIONS`, and the columns that it brings as bits; with none it is a delete.
    fn deliver(writes: &[(usize, u8)]) -> ClassVersions<'static> {
        let mut versions = ClassVersions::empty(3, 2);
        for &(number, sent) in writes {
            let date = Some(Timestamp(number as i64));
            let write = Write { live: true, date, origin: WriteOrigin::Message };
            let dates = Dates { observed_at: date, source_as_of: date };
            let (patch, row) = (
                Patch { write, version: VERSIONS[number], dates },
                Stored::new(Presence::Live, dates, std::cmp::Ordering::Equal),
            );
            if sent == 0 {
                versions.delete(&CLASS_OF, patch.version);
            }
            for column in (0..3).filter(|column| sent >> column & 1 == 1) {
                let ruling = versions.decide(&CLASS_OF, column, patch, row, true);
                if ruling.outcome.is_applied() {
                    versions.accept(&CLASS_OF, column, patch, ruling);
                }
            }
        }
        versions
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn patches_end_as_they_would_in_order(sent in prop::array::uniform6(0..8u8),
                                              order in prop::collection::vec(0..6usize, 1..14)) {
            let mut writes: Vec<_> = order.into_iter().map(|number| (number, sent[number])).collect();
            let shuffled = deliver(&writes);
            writes.sort_unstable();
            writes.dedup();
            prop_assert_eq!(shuffled, deliver(&writes));
        }
    }

    #[test]
    fn dates_survive_their_text() {
        for source_as_of in [None, Some(Timestamp(-5))] {
            let dates = Dates { observed_at: Some(Timestamp(7)), source_as_of };
            assert_eq!(parse_dates(&dates_text(dates).unwrap()), dates);
        }
        assert_eq!(parse_dates("7 x"), Dates::default());
    }
}
