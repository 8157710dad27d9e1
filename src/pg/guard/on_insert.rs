//! A row offered for insertion. If its key has a row, ON CONFLICT takes it to `on_update`; the rest is decided here.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use super::beside::{Rowless, concurrent_write};
use super::draft::Draft;
use super::intent::{self, Action, Intent};
use super::layout::{Column, Columns, Guard};
use super::on_delete;
use super::writer::Writer;
use crate::model::error::{Kind, Result};
use crate::model::guard::decide::{Decision, Write};
use crate::model::guard::outcome::Outcome;
use crate::pg::shards;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;
use crate::pg::sys::trigger::{Reply, Trigger};

thread_local! {
    /// The places of row-less tombstones that `before` found a row to beat, and `after` has yet to remove.
    static BEATEN: RefCell<HashSet<u64>> = RefCell::default();
}

#[inline]
pub fn before<'a>(writer: &Writer, trigger: &Trigger<'a>) -> Result<Reply<'a>> {
    let guard = &*writer.guard;
    let mut draft = Draft::new(trigger.row());
    let unguarded =
        writer.repair.is_some() && writer.batch().is_none() || matches!(writer.intent.as_deref(), Some(Intent::Trial));
    // A null key is for the table's own constraint to refuse.
    if unguarded || guard.key.iter().any(|column| draft.get(column).is_null()) {
        return Ok(draft.proceed(trigger));
    }
    if writer.action() != Action::Write {
        return meet_stored_row(writer, trigger, draft);
    }
    writer.clamped.set(None);
    writer.buried.set(None);
    let arrival = writer.arrival(&mut draft, |_| true)?;
    if arrival.future {
        let stored = stored_row(guard, trigger, &draft)?.filter(|_| !is_under_policies(writer, trigger));
        return drop_write(
            writer,
            trigger,
            &draft,
            Outcome::Future,
            stored.map(|row| guard.version_text(&row)).transpose()?.flatten(),
        );
    }
    // A delete brings few columns, and a batch brings no local ones. Constraints are checked before the conflict.
    let incomplete = |column: &Column| {
        draft.get(column).is_null()
            && (!arrival.write.live || guard.local.iter().any(|local| local.index == column.index))
    };
    let incomplete = (!arrival.write.live || writer.batch().is_some()) && guard.required.iter().any(incomplete);
    loop {
        let rowless = find_rowless(writer, &draft)?;
        let decision = writer.decide(
            arrival.write,
            &draft,
            rowless.as_ref().map(|rowless| rowless.against(guard, &draft)),
            || false,
        )?;
        if rowless.is_none() && decision.bury.is_none() && !incomplete {
            writer.report(decision.outcome, false, || guard.version_text(&draft))?;
            return Ok(draft.proceed(trigger));
        }
        let unseen = Unseen { decision, rowless, incomplete };
        if let Some(reply) = unseen.settle(writer, trigger, &mut draft)? {
            return Ok(reply);
        }
    }
}

/// A write that needs more than a plain insert, if its key has no row.
struct Unseen {
    decision: Decision,
    rowless: Option<Rowless>,
    incomplete: bool,
}

impl Unseen {
    /// `None` if another transaction got there first, and the write must be decided again.
    fn settle<'a, 't>(
        self,
        writer: &Writer,
        trigger: &'a Trigger<'t>,
        draft: &mut Draft<'a>,
    ) -> Result<Option<Reply<'t>>> {
        let (guard, outcome) = (&*writer.guard, self.decision.outcome);
        if let Some(stored) = stored_row(guard, trigger, draft)? {
            let wanted = |column: &&Column| self.incomplete && draft.get(column).is_null();
            let live = guard.is_live(draft)?;
            let feed = guard.values.iter().filter(|_| !live);
            let mut missing: Vec<&Column> = guard.local.iter().chain(feed).filter(wanted).collect();
            // A constraint's error prints each column that the statement names. A batch names none that it cannot read.
            if writer.batch().is_none() && !missing.is_empty() {
                let target = Table::open(writer.target)?;
                missing.retain(|column| target.may_select(&column.name) || trigger.table().may_select(&column.name));
            }
            draft.copy(&stored, missing);
            writer.report(outcome, false, || guard.version_text(draft))?;
            return Ok(Some(draft.proceed(trigger)));
        }
        let version = || self.rowless.as_ref().map(|rowless| rowless.version.clone());
        if !outcome.is_applied() && outcome != Outcome::Confirmed {
            return drop_write(writer, trigger, draft, outcome, version()).map(Some);
        }
        if self.decision.bury.is_some() && guard.tombstone.is_none() {
            return drop_write(writer, trigger, draft, Outcome::Stale, None).map(Some);
        }
        let mut row = draft.clone();
        if let Some(date) = self.decision.bury {
            row.bury(guard, date)?;
        }
        if guard.is_live(&row)? || self.rowless.is_none() && (!self.incomplete || needs_row(guard, trigger, &row)?) {
            if self.decision.bury.is_some() {
                writer.buried.set(Some(guard.key_text(&row)?));
            }
            BEATEN.with_borrow_mut(|beaten| beaten.extend(self.rowless.as_ref().map(|rowless| rowless.place)));
            writer.report(outcome, false, || guard.version_text(&row))?;
            return Ok(Some(row.proceed(trigger)));
        }
        ask_policies(writer, trigger, &row)?;
        if !Rowless::store(guard, &row, self.rowless.as_ref())? {
            return Ok(None);
        }
        writer.any_rowless.set(Some(true));
        if stored_row(guard, trigger, &row)?.is_some() {
            return Rowless::remove(guard, &guard.key_text(&row)?).map(|()| None);
        }
        writer.log_repair(&row, "insert")?;
        writer.count(&row, |counts| counts.outcomes.add(outcome))?;
        writer.report(outcome, false, || guard.version_text(&row))?;
        Ok(Some(Reply::SKIP))
    }
}

/// A shard moves with its rows alone, so there a tombstone has a row or is refused.
fn needs_row(guard: &Guard, trigger: &Trigger<'_>, row: &Draft<'_>) -> Result<bool> {
    if shards::shard_number(trigger.table().oid())?.is_none() {
        return Ok(false);
    }
    let lacks = |column: &&Column| trigger.table().traits(column.index).not_null && row.get(column).is_null();
    let Some(column) = guard.required.iter().find(lacks) else { return Ok(true) };
    Err(Kind::Unsupported
        .error(format!("cannot keep a tombstone with no row for key {} of a distributed table", guard.key_text(row)?))
        .hint(format!("Give the delete a value for column \"{}\", or let that column be null.", column.name)))
}

/// Records the new row, and settles any race with a row-less tombstone of its key.
#[inline]
pub fn after(writer: &Writer, trigger: &Trigger<'_>) -> Result<()> {
    let (guard, row) = (&*writer.guard, trigger.row());
    if matches!(writer.intent.as_deref(), Some(Intent::Trial)) {
        return Ok(());
    }
    if writer.batch().is_some_and(|batch| batch.items.first().is_some_and(|item| item.action == Action::Confirm)) {
        return Err(concurrent_write(&guard.key_text(&row)?));
    }
    writer.log_repair(&row, "insert")?;
    let live = guard.is_live(&row)?;
    let rowless = if any_rowless(writer)? { Rowless::find(guard, &guard.key_text(&row)?)? } else { None };
    let Some(rowless) = rowless else {
        return writer.log_applied(if live { Outcome::Inserted } else { Outcome::Deleted }, None, &row);
    };
    let beaten = BEATEN.with_borrow_mut(|beaten| beaten.remove(&rowless.place));
    Rowless::remove(guard, &guard.key_text(&row)?)?;
    let write = Write { live, date: guard.dates(&row)?.of_write(writer.look()), snapshot: None };
    let outcome = writer.decide(write, &row, Some(rowless.against(guard, &row)), || false)?.outcome;
    if beaten && live || outcome.is_applied() {
        return writer.log_applied(if live { Outcome::Revived } else { Outcome::Deleted }, None, &row);
    }
    // The tombstone came between the two triggers and outranks the row, so it is delivered now, as a late write.
    writer.count(&row, |counts| counts.outcomes.add(outcome))?;
    on_delete::deliver(guard, trigger, &rowless)
}

/// A confirmation or a snapshot's absence speaks of a stored row, and borrows its columns to pass the constraints.
fn meet_stored_row<'a, 't>(writer: &Writer, trigger: &'a Trigger<'t>, mut draft: Draft<'a>) -> Result<Reply<'t>> {
    let guard = &*writer.guard;
    let Some(stored) = stored_row(guard, trigger, &draft)? else {
        let version = find_rowless(writer, &draft)?.map(|rowless| rowless.version);
        return drop_write(writer, trigger, &draft, Outcome::Mismatch, version);
    };
    let times = guard.required_times().filter(|column| draft.get(column).is_null());
    let missing: Vec<&Column> = guard.local.iter().chain(&guard.values).chain(times).collect();
    draft.copy(&stored, missing);
    Ok(draft.proceed(trigger))
}

fn drop_write(
    writer: &Writer,
    trigger: &Trigger<'_>,
    draft: &Draft<'_>,
    outcome: Outcome,
    stored_version: Option<String>,
) -> Result<Reply<'static>> {
    ask_policies(writer, trigger, draft)?;
    writer.log_unapplied(outcome, draft, || Ok(stored_version.clone()))?;
    writer.report(outcome, false, || Ok(stored_version))?;
    Ok(Reply::SKIP)
}

fn stored_row<'a>(guard: &Guard, trigger: &'a Trigger<'_>, row: &impl Columns<'a>) -> Result<Option<Cells<'a>>> {
    let value = |&index: &usize| guard.key.iter().find(|column| column.index == index).map(|column| row.get(column));
    let key: Vec<_> = guard.index.columns().iter().filter_map(value).collect();
    Ok(trigger.table().find_current(trigger.call().memory(), &guard.index, &key)?.map(Cells::from))
}

#[inline]
fn any_rowless(writer: &Writer) -> Result<bool> {
    let any = writer.any_rowless.get().map_or_else(|| Rowless::any(&writer.guard), Ok)?;
    writer.any_rowless.set(Some(any));
    Ok(any)
}

/// Plain SQL looks only if the guard had any when the statement began, and leaves a race to `after`. A batch always
/// looks: to wait there, with later keys already locked, could deadlock with another batch.
#[inline]
fn find_rowless(writer: &Writer, draft: &Draft<'_>) -> Result<Option<Rowless>> {
    let (guard, batch) = (&writer.guard, writer.batch());
    if guard.tombstone.is_none() || batch.is_none() && !any_rowless(writer)? {
        return Ok(None);
    }
    let key = guard.key_text(draft)?;
    if batch.is_some_and(|batch| batch.rules_out(guard.id(), &key)) { Ok(None) } else { Rowless::find(guard, &key) }
}

fn is_under_policies(writer: &Writer, trigger: &Trigger<'_>) -> bool {
    trigger.table().has_row_security() || Table::open(writer.target).is_ok_and(|target| target.has_row_security())
}

/// Row-level policies are checked after BEFORE triggers, so they never see a row that the guard takes for itself.
/// This offers them the row, and rolls back. Constraints come after policies, so to break one is to have passed.
fn ask_policies(writer: &Writer, trigger: &Trigger<'_>, draft: &Draft<'_>) -> Result<()> {
    if !is_under_policies(writer, trigger) {
        return Ok(());
    }
    let (guard, target) = (&writer.guard, Table::open(writer.target)?);
    let table = if target.has_row_security() { &target } else { trigger.table() };
    let columns: Vec<&Column> = guard.key.iter().chain(guard.written()).chain(&guard.local).collect();
    let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
    let places: Vec<String> = (1..=columns.len()).map(|n| format!("${n}")).collect();
    let sql = format!(
        "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
        table.sql_name(),
        names.join(", "),
        places.join(", ")
    );
    let query = columns.iter().fold(Query::volatile(&sql), |query, column| query.bind(draft.get(column)));
    match transaction::attempt(|| intent::declare(guard.id(), Rc::new(Intent::Trial), || query.run()), |_| false) {
        Err(error) if !error.is("23") => error.rethrow(),
        _ => Ok(()),
    }
}
