//! Judges offers for commitments: by the wall clock, and by all that has been committed, at any isolation level.

use std::rc::Rc;

use super::evaluate::Question;
use super::guarded::GuardedReader;
use super::knowledge::Knowledge;
use super::layout::Mapping;
use super::reader::{Purpose, Reading};
use super::store;
use crate::model::error::{Error, Result};
use crate::model::time::Timestamp;
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::policy::Policy;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction::with_latest_snapshot;
use crate::pg::sys::versions::Version;

/// What one trigger asks of an offer.
#[derive(PartialEq, Eq)]
pub struct Check {
    /// The table's name, for errors.
    pub offers: String,
    pub field_class: String,
    pub decision: String,
}

/// Keeps what it has read for one statement, or until another transaction ends.
#[derive(Default)]
pub struct LatestJudge(Option<Known>);

struct Known {
    seen: Statement,
    policy: Rc<Policy>,
    /// One for each table or partition.
    readers: Vec<GuardedReader>,
}

impl Check {
    /// `key` is the offer's, as JSON text, if the user may read that row.
    pub fn refusal(&self, assessment: &Assessment, key: Option<&str>) -> Error {
        assessment.refusal(&self.offers, &self.field_class, &self.decision, key)
    }

    fn question(&self, at: Timestamp) -> Question<'_> {
        Question::plain(&self.field_class, &self.decision, at)
    }

    fn assess(&self, policy: &Policy, reading: Reading<'_>, at: Timestamp) -> Result<Assessment> {
        Assessment::new(&self.question(at).case(policy, reading.learnt)?, &reading.seen, reading.is_down, at)
    }
}

impl LatestJudge {
    /// The worst assessment of these versions of one offer. With none, it was never observed.
    pub fn worst(&mut self, check: &Check, table: &Table, versions: &[Version<'_>]) -> Result<Assessment> {
        let worst = with_latest_snapshot(|| -> Result<_> {
            let (Known { policy, readers, .. }, at) = (self.known()?, wall_time());
            let place = readers.iter().position(|reader| reader.mapping.table == table.oid()).unwrap_or(readers.len());
            if place == readers.len() {
                readers.push(GuardedReader::new(Mapping::required(table)?, true, Knowledge::read)?);
            }
            let assess = |version: &Version<'_>| {
                let cells = Cells::from(version.row);
                let reading =
                    readers[place].read(|column| cells.value(column), Purpose::Verdict(check.question(at)), None)?;
                check.assess(policy, reading, at)
            };
            Ok(versions.iter().map(assess).collect::<Result<Vec<_>>>()?.into_iter().max_by_key(|one| one.verdict))
        })?;
        worst.map_or_else(|| self.never_observed(check), Ok)
    }

    pub fn never_observed(&self, check: &Check) -> Result<Assessment> {
        check.assess(&*store::latest()?, Reading { learnt: Learnt::Elsewhere, ..Reading::default() }, wall_time())
    }

    /// As of the active snapshot, which is the latest.
    fn known(&mut self) -> Result<&mut Known> {
        let seen = Statement::current().but_for_own_writes();
        self.0.take_if(|known| known.seen != seen);
        Ok(match &mut self.0 {
            Some(known) => known,
            none => none.insert(Known { seen, policy: store::latest()?, readers: Vec::new() }),
        })
    }
}
