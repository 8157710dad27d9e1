//! Reads a row as an observation of one field class, with all that the database knows of it.

use super::derived::DerivedReader;
use super::evaluate::Question;
use super::guarded::GuardedReader;
use super::knowledge::Knowledge;
use super::layout::{Layout, Usual};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::time::Timestamp;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::explanation::Notes;
use crate::model::verdict::policy::Policy;
use crate::model::verdict::rule::Observation;
use crate::pg::monitor::reads::Identity;
use crate::pg::sys::datum::Value;
use crate::pg::sys::memory::Memory;

/// A row, and what is known of it.
#[derive(Clone, Copy, Default)]
pub struct Reading<'k> {
    pub seen: Observation,
    pub learnt: Learnt<'k>,
    /// Whether the breaker of its endpoint is open.
    pub is_down: bool,
}

impl From<Observation> for Reading<'_> {
    #[inline(always)]
    fn from(seen: Observation) -> Self {
        Self { seen, ..Self::default() }
    }
}

/// What a row is read for.
#[derive(Clone, Copy)]
pub enum Purpose<'q> {
    Verdict(Question<'q>),
    /// The verdict under this policy, with no need of the budget or the risk.
    VerdictAlone(Question<'q>, &'q Policy),
    /// The age at this instant of its oldest class.
    Label(Timestamp),
}

impl<'q> Purpose<'q> {
    #[inline(always)]
    pub fn field_class(self) -> Option<&'q str> {
        match self {
            Self::Verdict(question) | Self::VerdictAlone(question, _) => Some(question.field_class.0),
            Self::Label(_) => None,
        }
    }

    #[inline(always)]
    pub fn at(self) -> Timestamp {
        match self {
            Self::Verdict(question) | Self::VerdictAlone(question, _) => question.at,
            Self::Label(at) => at,
        }
    }
}

/// Reads the rows of one layout, for one statement.
pub enum Reader {
    Usual(Usual),
    Guarded(Box<GuardedReader>),
    Derived(Box<DerivedReader>),
}

impl Reader {
    pub fn new(layout: Layout, is_from_table: bool) -> Result<Self> {
        Ok(match layout {
            Layout::Usual(usual) => Self::Usual(usual),
            Layout::Guarded(mapping) => {
                Self::Guarded(Box::new(GuardedReader::new(mapping, is_from_table, Knowledge::of)?))
            }
            Layout::Derived(derived) => Self::Derived(Box::new(DerivedReader::new(derived, is_from_table)?)),
        })
    }

    /// `pick` gives the row's columns by their places. Given `notes`, it writes down what it finds.
    #[inline(always)]
    pub fn read<'a>(
        &mut self,
        pick: impl Fn(usize) -> Value<'a>,
        purpose: Purpose<'_>,
        notes: Option<&mut Notes>,
    ) -> Result<Reading<'_>> {
        match self {
            Self::Usual(usual) => {
                let seen = usual.observe(pick, purpose.field_class())?;
                if let Some(notes) = notes {
                    notes.dates = dates_of(&seen);
                }
                Ok(seen.into())
            }
            Self::Guarded(guarded) => guarded.read(pick, purpose, notes),
            Self::Derived(derived) => derived.read(&pick, purpose, notes),
        }
    }

    /// Which of its table's rows this is. An outer join's miss is none.
    pub fn identify<'a, 'm>(&mut self, memory: Memory<'m>, pick: impl Fn(usize) -> Value<'a>) -> Result<Identity<'m>> {
        let (usual, stored) = match self {
            Self::Guarded(guarded) => {
                return Ok(guarded.key(memory, pick)?.map_or(Identity::Unknown, Identity::Stored));
            }
            Self::Usual(usual) => (*usual, None),
            Self::Derived(derived) => (derived.usual, derived.key(memory, &pick)?),
        };
        Ok(match stored {
            Some(key) => Identity::Stored(key),
            None if usual.columns().all(|place| pick(place).is_null()) => Identity::Unknown,
            None => Identity::Unguarded,
        })
    }
}

pub fn dates_of(seen: &Observation) -> Dates {
    Dates { observed_at: seen.observed_at, source_as_of: seen.source_as_of }
}
