//! The trigger that `guard_commitment` installs.

use std::rc::Rc;

use pgrx::pg_extern;

use super::knowledge::Knowledge;
use super::layout::Layout;
use super::reader::{Reader, Reading};
use super::store;
use crate::model::error::{Kind, Result};
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::budget::{Case, Learnt};
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Verdict;
use crate::pg::shards;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::call::{Encoded, Text};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::foreign_key::{self, ForeignKey};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::text::quote_identifier;
use crate::pg::sys::transaction::{attempt, with_latest_snapshot};
use crate::pg::sys::trigger::{Operation, Reply, Timing, Trigger, misfired};
use crate::pg::sys::types::Type;

/// One way in which a commitment points at an offer.
struct Reference {
    key: ForeignKey,
    /// Finds the columns that the offer's layout picks.
    query: String,
    layout: Rc<Layout>,
}

/// Refuses a row that newly points at an offer whose verdict is not `serve`.
///
/// It fires after the row is written, so that no other trigger can point it elsewhere.
#[pg_extern(sql = false)]
fn check_commitment(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    let (offers, arguments) = trigger.constraint();
    let (Some(offers), &[field_class, decision], Timing::AfterRow) = (offers, &arguments[..], trigger.timing()) else {
        raise(misfired());
    };
    let (old, new) = match trigger.operation() {
        Operation::Insert => (None, trigger.row()),
        Operation::Update => (Some(trigger.row()), trigger.new_row()),
        _ => raise(misfired()),
    };
    let offers = Table::open(offers)?;
    Ok(trigger.call().with_site(|references: &mut Vec<Reference>| -> Result<_> {
        if references.is_empty() {
            shards::require_undistributed(offers.oid(), "check commitments")?;
            *references = Reference::all(trigger.table(), &offers)?;
        }
        for reference in references.iter().filter(|reference| reference.is_new(old, new)) {
            reference.check(&offers, new, field_class, decision)?;
        }
        Ok(Reply::SKIP)
    })?)
}

impl Reference {
    /// One for each foreign key. With none, nothing could be checked, so nothing is let through.
    fn all(target: &Table, offers: &Table) -> Result<Vec<Self>> {
        let keys = foreign_key::between(target, offers);
        if keys.is_empty() {
            return Err(Kind::NotInPrerequisiteState
                .error(format!("table \"{}\" no longer has a foreign key to \"{}\"", target.name(), offers.name()))
                .hint("Add it again, or remove the commitment check with freshness.unguard()."));
        }
        let layout = Rc::new(Layout::of(offers.row_type(), offers.shape())?);
        let columns: Vec<String> =
            layout.places.iter().map(|&column| quote_identifier(offers.shape().name(column))).collect();
        let select = format!("SELECT {} FROM {}", columns.join(", "), offers.sql_name_as_referenced());
        Ok(keys
            .into_iter()
            .map(|key| Self { query: format!("{select} WHERE {}", key.condition), key, layout: layout.clone() })
            .collect())
    }

    /// Whether the row points at an offer that it did not before. As in a foreign key, a NULL points at none.
    fn is_new(&self, old: Option<Cells<'_>>, new: Cells<'_>) -> bool {
        let mut columns = self.key.columns.iter().map(|&(column, _)| column);
        let moved = |old: Cells<'_>, column| !Type::of(new.shape(), column).same(old.value(column), new.value(column));
        columns.clone().all(|column| !new.value(column).is_null())
            && old.is_none_or(|old| columns.any(|column| moved(old, column)))
    }

    /// Locks the offer and judges it. The clock and the policy are read after any wait for the lock.
    fn check(&self, offers: &Table, row: Cells<'_>, field_class: &str, decision: &str) -> Result<()> {
        let locking = format!("{} FOR SHARE", self.query);
        let assess = |Reading { seen, learnt }: Reading<'_>, at| {
            Assessment::new(
                &Case::find(&*store::latest()?, field_class, decision, None, None, learnt)?,
                &seen,
                false,
                at,
            )
        };
        // The row is locked, so even the latest watermark is not ahead of it.
        let judge = |offer: Row<'_>| {
            with_latest_snapshot(|| {
                let (mut reader, at) =
                    (Reader::new(&self.layout, true, |guard| Knowledge::read(guard).map(Rc::new))?, wall_time());
                assess(reader.read(|number| offer.value(number), Some(field_class), at)?, at)
            })
        };
        let assessment = match as_table_owner(offers, || self.query(&locking, row).first(judge))? {
            Some(assessment) => assessment,
            None => assess(Reading { learnt: Learnt::Elsewhere, ..Reading::default() }, wall_time())?,
        };
        if assessment.verdict == Verdict::Serve {
            return Ok(());
        }
        let key = self.may_read(offers, row).then(|| self.key_json(offers, row)).transpose()?;
        Err(assessment.refusal(offers.name(), field_class, decision, key.as_deref()))
    }

    /// One of the queries for the offer that `row` points at.
    fn query<'a>(&self, sql: &'a str, row: Cells<'a>) -> Query<'a> {
        self.key.columns.iter().fold(Query::volatile(sql), |query, &(column, _)| query.bind(row.value(column)))
    }

    /// Whether the current user could find out the offer's age by asking.
    fn may_read(&self, offers: &Table, row: Cells<'_>) -> bool {
        attempt(|| self.query(&self.query, row).run(), |_| false)
            .is_ok_and(|found| found > 0 || !offers.has_row_security())
    }

    /// The offer's key as JSON text, under the names of its own columns.
    fn key_json(&self, offers: &Table, row: Cells<'_>) -> Result<String> {
        let member = |&(column, referenced): &(usize, usize)| {
            Ok((offers.shape().name(referenced), Type::of(row.shape(), column).json(row.memory(), row.value(column))?))
        };
        Ok(Json::object(row.memory(), self.key.columns.iter().map(member).collect::<Result<Vec<_>>>()?).text())
    }
}

/// For the arguments of the trigger.
#[pg_extern(sql = false)]
fn fold_name(name: Text) -> Encoded<String> {
    Encoded(fold(&name))
}
