//! The trigger that `guard_commitment` installs.
//!
//! It holds only the lock that the foreign key takes, so a feed's writes never wait for an order, and it adds no
//! deadlock. In place of a stronger lock it judges what a writer is about to commit as well as what is there, and
//! `promises.rs` looks again at commit.

use std::rc::Rc;

use pgrx::pg_extern;

use super::latest::{Check, LatestJudge};
use super::promises;
use crate::model::error::{Kind, Result};
use crate::model::verdict::assessment::Assessment;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Verdict;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::shards;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Encoded, Text};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::foreign_key::{self, ForeignKey};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::snapshot::ReadSnapshot;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction::attempt;
use crate::pg::sys::trigger::{Operation, Reply, Timing, Trigger, misfired};
use crate::pg::sys::types::Type;
use crate::pg::sys::versions::{RowLock, Version};

/// One way in which a commitment points at an offer.
struct Reference {
    key: ForeignKey,
    /// Finds the offer: its guard's `judged` columns, and then the table or partition that holds it.
    query: String,
    /// The columns that hold the offer's key just as its guard's index does. With those there is no need to ask.
    direct: Option<Vec<usize>>,
    check: Rc<Check>,
}

/// What came of one look at an offer.
enum Look {
    Judged(Assessment),
    /// It has waited, or the offer has moved.
    Again,
}

/// How far the check of one offer has got.
#[derive(Clone, Copy)]
struct Progress {
    /// Whether this transaction holds no offer's lock, so that no writer of offers can be waiting for it.
    may_wait: bool,
    is_locked: bool,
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
    Ok(trigger.call().with_site(|(references, judge): &mut (Vec<Reference>, LatestJudge)| -> Result<_> {
        if references.is_empty() {
            shards::require_undistributed(offers.oid(), "check commitments")?;
            let check =
                Check { offers: offers.name().to_owned(), field_class: field_class.into(), decision: decision.into() };
            *references = Reference::all(trigger.table(), &offers, Rc::new(check))?;
        }
        for reference in references.iter().filter(|reference| reference.is_new(old, new)) {
            reference.enforce(&offers, new, judge)?;
        }
        Ok(Reply::SKIP)
    })?)
}

impl Reference {
    /// One for each foreign key. With none, nothing could be checked, so nothing is let through.
    fn all(target: &Table, offers: &Table, check: Rc<Check>) -> Result<Vec<Self>> {
        let keys = foreign_key::between(target, offers);
        if keys.is_empty() {
            return Err(Kind::NotInPrerequisiteState
                .error(format!("table \"{}\" no longer has a foreign key to \"{}\"", target.name(), offers.name()))
                .hint("Add it again, or remove the commitment check with freshness.unguard()."));
        }
        let guard = lookup::required_anywhere(offers)?;
        let columns = Vec::from_iter(guard.judged.iter().map(Column::sql_name));
        let select = format!("SELECT {}, tableoid FROM {}", columns.join(", "), offers.sql_name_as_referenced());
        let direct = |key: &ForeignKey| {
            let referencing = |&wanted: &usize| {
                let &(column, _) = key.columns.iter().find(|&&(_, referenced)| referenced == wanted)?;
                (target.shape().type_oid(column) == offers.shape().type_oid(wanted)).then_some(column)
            };
            let suits = offers.kind() == b'r' && key.columns.len() == guard.key.len() && !keeps_its_snapshot();
            guard.index.columns().iter().map(referencing).collect::<Option<_>>().filter(|_| suits)
        };
        let reference = |key: ForeignKey| Self {
            query: format!("{select} WHERE {}", key.condition),
            direct: direct(&key),
            key,
            check: check.clone(),
        };
        Ok(keys.into_iter().map(reference).collect())
    }

    /// Whether the row points at an offer that it did not before. As in a foreign key, a NULL points at none.
    fn is_new(&self, old: Option<Cells<'_>>, new: Cells<'_>) -> bool {
        let mut columns = self.key.columns.iter().map(|&(column, _)| column);
        let moved = |old: Cells<'_>, column| !Type::of(new.shape(), column).same(old.value(column), new.value(column));
        columns.clone().all(|column| !new.value(column).is_null())
            && old.is_none_or(|old| columns.any(|column| moved(old, column)))
    }

    fn enforce(&self, offers: &Table, row: Cells<'_>, judge: &mut LatestJudge) -> Result<()> {
        let mut progress = Progress { may_wait: !offers.lock_for_rows() && promises::are_none(), is_locked: false };
        let mut direct = self.direct.as_ref();
        let assessment = loop {
            check_for_interrupts();
            let look = if let Some(columns) = direct.take() {
                let key = Vec::from_iter(columns.iter().map(|&column| row.value(column)));
                Some(self.look(row.memory(), (offers, &key), None, judge, &mut progress)?)
            } else {
                let look = |found: Row<'_>| self.look_at_found(found.into(), judge, &mut progress);
                as_table_owner(offers, || self.query(row).first(look))?
            };
            match look {
                Some(Look::Judged(assessment)) => break assessment,
                Some(Look::Again) => {}
                None => break judge.never_observed(&self.check)?,
            }
        };
        if assessment.verdict == Verdict::Serve {
            return Ok(());
        }
        let key = self.may_read(offers, row).then(|| self.key_json(offers, row)).transpose()?;
        Err(self.check.refusal(&assessment, key.as_deref()))
    }

    fn look_at_found(&self, found: Cells<'_>, judge: &mut LatestJudge, progress: &mut Progress) -> Result<Look> {
        let table = Table::open(found.value(found.shape().len() - 1).get()?)?;
        let key = key_of(&*lookup::required_anywhere(&table)?, found);
        self.look(found.memory(), (&table, &key), Some(found).filter(|_| keeps_its_snapshot()), judge, progress)
    }

    /// Judges an offer, and locks it if it is served. Whatever is judged is read after any wait.
    ///
    /// It fails unless the offer is still as `expected`, which is a row of the query.
    fn look(
        &self,
        memory: Memory<'_>,
        (table, key): (&Table, &[Value<'_>]),
        expected: Option<Cells<'_>>,
        judge: &mut LatestJudge,
        progress: &mut Progress,
    ) -> Result<Look> {
        let guard = lookup::required_anywhere(table)?;
        let versions = table.versions(memory, &guard.index, key)?;
        let committed = versions.iter().find(|version| !version.is_uncommitted);
        if expected.is_some_and(|found| !is_as_found(&guard, committed, found)) {
            return Err(Kind::SerializationFailure
                .error("could not serialize access due to concurrent update")
                .hint("The offer has changed since this transaction began. Retry it."));
        }
        let Some(committed) = committed else { return Ok(Look::Again) };

        let assessment = judge.worst(&self.check, table, &versions)?;
        let has_writer = versions.iter().any(|version| version.writer.is_some());
        if assessment.verdict != Verdict::Serve {
            // The writer may be confirming the offer, or may yet roll its tombstone back.
            if has_writer && std::mem::take(&mut progress.may_wait) {
                return table.find_current(memory, &guard.index, key).map(|_| Look::Again);
            }
            return Ok(Look::Judged(assessment));
        }
        if !progress.is_locked && (has_writer || !table.lock_version(committed, RowLock::KeyShareIfFree)?) {
            progress.is_locked = table.lock_version(committed, RowLock::KeyShare)?;
            progress.may_wait &= !progress.is_locked;
            return Ok(Look::Again);
        }
        promises::make(&self.check, table, &guard, committed)?;
        Ok(Look::Judged(assessment))
    }

    /// The query for the offer that `row` points at.
    fn query<'a>(&'a self, row: Cells<'a>) -> Query<'a> {
        self.key.columns.iter().fold(Query::volatile(&self.query), |query, &(column, _)| query.bind(row.value(column)))
    }

    /// Whether the current user could find out the offer's age by asking.
    fn may_read(&self, offers: &Table, row: Cells<'_>) -> bool {
        attempt(|| self.query(row).run(), |_| false).is_ok_and(|found| found > 0 || !offers.has_row_security())
    }

    /// The offer's key as JSON text, under the names of its own columns.
    fn key_json(&self, offers: &Table, row: Cells<'_>) -> Result<String> {
        let member = |&(column, referenced): &(usize, usize)| {
            Ok((offers.shape().name(referenced), Type::of(row.shape(), column).json(row.memory(), row.value(column))?))
        };
        Ok(Json::object(row.memory(), self.key.columns.iter().map(member).collect::<Result<Vec<_>>>()?).text())
    }
}

/// Whether this transaction is above READ COMMITTED.
fn keeps_its_snapshot() -> bool {
    ReadSnapshot::of_each_statement() == ReadSnapshot::Latest
}

/// The key of a row of the guard's `judged` columns, in the order of its index.
fn key_of<'a>(guard: &Guard, found: Cells<'a>) -> Vec<Value<'a>> {
    let place = |&column: &usize| guard.judged.iter().position(|judged| judged.index == column);
    guard.index.columns().iter().filter_map(place).map(|place| found.value(place)).collect()
}

/// Whether the transaction's snapshot shows the offer as it now is.
fn is_as_found(guard: &Guard, committed: Option<&Version<'_>>, found: Cells<'_>) -> bool {
    committed.map(|version| Cells::from(version.row)).is_some_and(|now| {
        guard.judged.iter().enumerate().all(|(place, column)| column.kind.same(now.get(column), found.value(place)))
    })
}

/// For the arguments of the trigger.
#[pg_extern(sql = false)]
fn fold_name(name: Text) -> Encoded<String> {
    Encoded(fold(&name))
}
