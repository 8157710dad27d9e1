//! Reads a row that one or more guarded tables may lie behind. Its times are its own, and for the rest it takes the
//! worst that any of those tables could say of it.

use std::cmp::Reverse;

use super::evaluate::Judge;
use super::guarded::{GuardedReader, class_place};
use super::knowledge::Knowledge;
use super::layout::{Derived, Usual};
use super::provenance::{Found, Provenance};
use super::reader::{Purpose, Reading, dates_of};
use crate::model::error::Result;
use crate::model::time::Span;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::explanation::{Notes, Recognition};
use crate::model::verdict::rule::{Observation, Verdict};
use crate::pg::monitor::reads::StoredKey;
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::Memory;

type Pick<'p, 'a> = &'p dyn Fn(usize) -> Value<'a>;

pub struct DerivedReader {
    pub usual: Usual,
    suspects: Vec<SuspectReader>,
    may_be_unguarded: bool,
    is_guess: bool,
    judge: Judge,
}

struct SuspectReader {
    reader: GuardedReader,
    /// False if the row merely has columns that are named like the key, and no unguarded table explains them.
    has_sure_key: bool,
}

/// What one suspect can say of a row.
enum Evidence {
    /// What is known of this key counts.
    Key(Found),
    /// It may be any of the table's rows.
    AnyRow,
    Cleared,
}

impl DerivedReader {
    pub fn new(layout: Derived, is_from_table: bool) -> Result<Self> {
        let Derived { usual, suspects, may_be_unguarded, is_guess } = layout;
        let has_sure_key = !is_guess || may_be_unguarded;
        let reader = |mapping| {
            Ok(SuspectReader { reader: GuardedReader::new(mapping, is_from_table, Knowledge::of)?, has_sure_key })
        };
        let suspects = suspects.into_iter().map(reader).collect::<Result<_>>()?;
        Ok(Self { usual, suspects, may_be_unguarded, is_guess, judge: Judge::default() })
    }

    #[inline(never)]
    pub fn read(&mut self, pick: Pick<'_, '_>, purpose: Purpose<'_>, notes: Option<&mut Notes>) -> Result<Reading<'_>> {
        let seen = self.usual.observe(pick, purpose.field_class())?;
        // A guess is no reason to think that the row is from a table that lacks its field class.
        let is_relevant = |suspect: &SuspectReader| {
            !self.is_guess
                || purpose.field_class().is_none_or(|class| class_place(&suspect.reader.mapping.guard, class).is_some())
        };
        let mut suspects: Vec<_> = self.suspects.iter_mut().filter(|suspect| is_relevant(suspect)).collect();
        if !suspects.iter().any(|suspect| suspect.could_matter()) {
            suspects.clear();
        }
        let found = suspects.iter_mut().map(|suspect| suspect.find(pick)).collect::<Result<Vec<_>>>()?;
        let is_held = suspects.iter().zip(&found).any(|(suspect, found)| suspect.holds(found.as_ref()));

        let (mut candidates, mut may_be_unguarded) = (Vec::new(), self.may_be_unguarded);
        let is_learnt = suspects.iter().any(|suspect| suspect.reader.knowledge.run.is_some());
        let unlearnt = if is_learnt { Learnt::Elsewhere } else { Learnt::Nothing };
        for (suspect, found) in suspects.into_iter().zip(found) {
            let mut noted = Notes::default();
            let (own_notes, is_undated) = (notes.is_some().then_some(&mut noted), suspect.is_undated());
            let (mut reading, is_any_row) = match (suspect.evidence(found, is_held), purpose) {
                (Evidence::Cleared, _) => continue,
                (Evidence::Key(found), _) => (suspect.inform(seen, pick, found, purpose, own_notes)?, false),
                (Evidence::AnyRow, Purpose::Verdict(question) | Purpose::VerdictAlone(question, _)) => {
                    let terms = (question.field_class.0, self.judge.changes(&question.decision)?, question.at);
                    (suspect.reader.assume_worst(seen, terms, own_notes)?, true)
                }
                (Evidence::AnyRow, Purpose::Label(_)) => {
                    may_be_unguarded = true;
                    continue;
                }
            };
            if is_undated {
                (reading.seen.disputed, noted.recognition) = (true, Recognition::Undated);
            }
            // Some of its rows may be of a source that has not been learnt.
            if is_any_row {
                candidates.push((Reading { learnt: unlearnt, ..reading }, noted.clone()));
            }
            candidates.push((reading, noted));
        }
        if may_be_unguarded || candidates.is_empty() {
            let noted = Notes { dates: dates_of(&seen), ..Notes::default() };
            candidates.push((Reading { learnt: unlearnt, ..seen.into() }, noted));
        }

        let (reading, noted) = worst(&mut self.judge, candidates, purpose)?;
        if let Some(notes) = notes {
            *notes = noted;
        }
        Ok(reading)
    }

    /// The key of the row in a table that holds it.
    pub fn key<'m>(&mut self, memory: Memory<'m>, pick: Pick<'_, '_>) -> Result<Option<StoredKey<'m>>> {
        let dated = self.suspects.iter_mut().filter(|suspect| suspect.reader.is_from_table || suspect.is_dated());
        dated.filter_map(|suspect| suspect.reader.key(memory, pick).transpose()).next().transpose()
    }
}

impl SuspectReader {
    fn could_matter(&self) -> bool {
        !self.reader.knowledge.is_empty || self.is_undated()
    }

    /// Whether its table takes patches, and the row lacks what dates each class.
    fn is_undated(&self) -> bool {
        let mapping = &self.reader.mapping;
        mapping.guard.patches.as_ref().is_some_and(|patches| !mapping.has(&patches.column))
    }

    /// Whether the row has the table's `observed_at`, so that a match is no mere match of keys.
    fn is_dated(&self) -> bool {
        self.reader.mapping.has(&self.reader.mapping.guard.observed_at)
    }

    /// `None` if the row lacks the key.
    fn find(&mut self, pick: Pick<'_, '_>) -> Result<Option<Found>> {
        self.reader.mapping.has_key().then(|| self.reader.find(pick)).transpose()
    }

    fn holds(&self, found: Option<&Found>) -> bool {
        self.is_dated() && found.is_some_and(|found| found.provenance == Provenance::Stored)
    }

    /// `is_held` says that some suspect's table holds this very row, which clears those that do not match it.
    fn evidence(&self, found: Option<Found>, is_held: bool) -> Evidence {
        let Some(found) = found else { return if is_held { Evidence::Cleared } else { Evidence::AnyRow } };
        match found.provenance {
            Provenance::Stored if self.has_sure_key || self.is_dated() => Evidence::Key(found),
            _ if is_held => Evidence::Cleared,
            Provenance::Withheld => Evidence::Key(found),
            _ if !self.has_sure_key => Evidence::AnyRow,
            Provenance::Absent => Evidence::Cleared,
            _ => Evidence::Key(found),
        }
    }

    /// A watermark vouches for the table's own times, so it counts only if the row has those and no others.
    fn inform(
        &mut self,
        seen: Observation,
        pick: Pick<'_, '_>,
        mut found: Found,
        purpose: Purpose<'_>,
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        let reader = &mut self.reader;
        let own = reader.mapping.is_complete(reader.is_from_table).then(|| reader.observe(pick, purpose.field_class()));
        let is_unaltered = own.transpose()?.is_some_and(|own| own.as_of() == seen.as_of() && !own.tombstoned);
        if found.provenance == Provenance::Stored && !is_unaltered {
            found.provenance = Provenance::Outdated;
        }
        reader.inform(seen, pick, found, purpose, notes)
    }
}

/// The candidate with the worst verdict, and then with the least of its budget left. For a label, the oldest.
fn worst<'k>(
    judge: &mut Judge,
    candidates: Vec<(Reading<'k>, Notes)>,
    purpose: Purpose<'_>,
) -> Result<(Reading<'k>, Notes)> {
    let mut weigh = |reading: &Reading<'_>| -> Result<_> {
        let (verdict, budget) = match purpose {
            Purpose::Verdict(question) | Purpose::VerdictAlone(question, _) => {
                let terms = judge.terms(reading.learnt, question)?;
                (terms.verdict(&reading.seen, question.is_down(reading), question.at), terms.budget)
            }
            Purpose::Label(_) => (Verdict::Serve, Span::ZERO),
        };
        Ok((verdict, Reverse(reading.seen.as_of().map(|as_of| as_of + budget))))
    };
    let weighed = candidates.into_iter().map(|one| Ok((weigh(&one.0)?, one))).collect::<Result<Vec<_>>>()?;
    Ok(weighed.into_iter().rev().max_by_key(|(weight, _)| *weight).expect("there is a candidate").1)
}
