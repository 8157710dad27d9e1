//! A row offered for insertion. If its key has a row, ON CONFLICT takes it to `on_update`; the rest is decided here.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::arrival::{Arrival, Bookkeeping};
use super::class_versions::version_of;
use super::column::{Column, Columns};
use super::current::concurrent_write;
use super::draft::Draft;
use super::intent::{self, Action, Intent};
use super::layout::Guard;
use super::meeting::violation;
use super::rowless::Rowless;
use super::stored::{stored_row, stored_tuple};
use super::writer::{Offer, Writer};
use super::{on_delete, patch, replace};
use crate::model::error::{Kind, Result};
use crate::model::guard::decide::{Doubt, Ruling, Write, WriteOrigin};
use crate::model::guard::outcome::Outcome;
use crate::pg::shards;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;
use crate::pg::sys::trigger::{Reply, Trigger};

thread_local! {
    /// The places of row-less tombstones that `before` let a row take over, and how; `after` has yet to remove them.
    static MET: RefCell<HashMap<u64, Ruling>> = RefCell::default();
}

#[inline]
pub fn before<'t>(writer: &Writer, trigger: &Trigger<'t>) -> Result<Reply<'t>> {
    let guard = &*writer.guard;
    let mut draft = Draft::new(trigger.row());
    if let Some(item) = writer.item() {
        item.seen.set(true);
    }
    let unguarded =
        writer.repair.is_some() && writer.batch().is_none() || matches!(writer.intent.as_deref(), Some(Intent::Trial));
    // A null key is for the table's own constraint to refuse.
    if unguarded || guard.key.iter().any(|column| draft.get(column).is_null()) {
        return Ok(draft.proceed(trigger));
    }
    writer.join_source(&draft, true)?;
    if writer.action() != Action::Write {
        return meet_stored_row(writer, trigger, draft);
    }
    if let Some(reply) = meet_tombstone(writer, trigger)? {
        return Ok(reply);
    }
    let offer = offer(writer, &mut draft)?;
    let arrival = offer.arrival;
    if writer.is_upsert() || writer.plan.is_none() {
        writer.offer.set(Some(offer));
        writer.offered_row.borrow_mut().keep(trigger);
    }
    if arrival.future {
        return drop_future(writer, trigger, &draft);
    }
    require_absent_columns(writer, &draft, || stored_row(guard, trigger, &draft))?;
    // A delete or a patch brings few columns, and a batch no local ones. Constraints are checked before the conflict.
    let is_partial = !arrival.write.live || guard.patches.is_some();
    let lacks = |column: &Column| {
        draft.get(column).is_null() && (is_partial || guard.local.iter().any(|local| local.is(column)))
    };
    let incomplete = (is_partial || writer.batch().is_some()) && guard.required.iter().any(lacks);
    loop {
        let rowless = find_rowless(writer, &draft)?;
        let stored = rowless.as_ref().map(|rowless| rowless.against(guard, &draft)).transpose()?;
        let ruling = writer.decide(arrival.write, &draft, stored, || false)?;
        if rowless.is_none() && ruling.bury.is_none() && !incomplete {
            patch::first(writer, trigger, &mut draft, arrival, None)?;
            writer.report(ruling.outcome, false, || guard.version_text(&draft))?;
            return Ok(draft.proceed(trigger));
        }
        let unseen = Unseen { offer, ruling, rowless, incomplete };
        if let Some(reply) = unseen.settle(writer, trigger, &mut draft)? {
            return Ok(reply);
        }
    }
}

/// Reads a row as a write, and corrects it.
#[inline]
pub fn offer(writer: &Writer, draft: &mut Draft<'_>) -> Result<Offer> {
    let guard = &*writer.guard;
    let said = Bookkeeping { live: guard.is_live(draft)?, dates: guard.dates(draft)?, observed: true };
    let valid_until = draft.time(guard.valid_until.as_ref())?;
    Ok(Offer { arrival: writer.arrival(draft, said, None)?, valid_until, buried: false })
}

/// Takes a row whose key has a tombstone in the table, unless ON CONFLICT will bring it to `on_update`.
///
/// The usual WHERE clause of an upsert compares with the stored row, and could keep from it a put that revives the key.
/// And ON CONFLICT fails on a row that the statement's view hides.
#[inline]
fn meet_tombstone<'t>(writer: &Writer, trigger: &Trigger<'t>) -> Result<Option<Reply<'t>>> {
    let (guard, table, row) = (&*writer.guard, trigger.table(), trigger.row());
    let (is_filtered, through_view) =
        writer.plan.as_ref().map_or((false, false), |plan| (plan.filtered, plan.through_view));
    let is_upsert = (writer.is_upsert() || writer.met_conflict.get()) && !through_view;
    if guard.tombstone.is_none() || is_upsert && !is_filtered {
        return Ok(None);
    }
    let mut last_place = None;
    while let Some(found) = stored_tuple(guard, trigger, &row)? {
        let stored = Cells::from(found);
        let may_revive = || guard.is_live(&row).map(|live| live && guard.compare_versions(&row, &stored).is_ge());
        if guard.is_live(&stored)? || is_upsert && !may_revive()? && writer.deletion_of(&stored)?.is_none() {
            break;
        }
        if replace::lock(table, found) {
            writer.offer.set(None);
            return replace::before(writer, trigger, found);
        }
        if last_place.replace(found.tid()) == Some(found.tid()) {
            return Err(concurrent_write(&guard.key_text(&row)?));
        }
    }
    Ok(None)
}

/// Under `absent => 'error'`, a batch's row may lack a feed column only if that changes nothing.
#[inline]
pub fn require_absent_columns<'a>(
    writer: &Writer,
    draft: &Draft<'a>,
    stored: impl FnOnce() -> Result<Option<Cells<'a>>>,
) -> Result<()> {
    let Some(item) = writer.item().filter(|item| !item.absent.is_empty()) else { return Ok(()) };
    let (guard, mut stored) = (&*writer.guard, stored()?);
    // A loader that deletes and reloads has not begun a new row.
    if let Some(row) = stored
        && !guard.is_live(&row)?
        && writer.deletion_of(&row)?.is_none()
    {
        stored = None;
    }
    let would_lose = |column: &&Column| match stored {
        Some(stored) => !stored.same(draft, column),
        None => draft.get(column).is_null(),
    };
    guard.values.iter().filter(|column| item.absent.contains(&column.index)).find(would_lose).map_or(Ok(()), |column| {
        Err(Kind::NullValue.error(format!("column \"{}\" is missing", column.name)).hint(
            "Check its name, and send null if it has no value. If the source leaves out zeros and nulls, guard the table \
             with absent => 'default'; if it sends only what changed, with absent => 'keep'.",
        ))
    })
}

/// A write that needs more than a plain insert, if its key has no row.
struct Unseen {
    offer: Offer,
    ruling: Ruling,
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
        let (guard, outcome) = (&*writer.guard, self.ruling.outcome);
        if let Some(stored) = stored_row(guard, trigger, draft)? {
            return self.borrow_from(&stored, writer, trigger, draft).map(Some);
        }
        if !outcome.is_applied() && outcome != Outcome::Confirmed {
            return self.drop_write(writer, trigger, draft).map(Some);
        }
        if self.ruling.bury.is_some() && guard.tombstone.is_none() {
            return drop_write(writer, trigger, draft, Outcome::Stale, None).map(Some);
        }
        let mut row = draft.clone();
        if let Some(date) = self.ruling.bury {
            row.bury(guard, date)?;
        }
        // A client that waits for the row gets it, or the error of the constraint that rules it out.
        if guard.is_live(&row)?
            || writer.returns()
            || self.rowless.is_none() && (!self.incomplete || needs_row(guard, trigger, &row)?)
        {
            return self.insert(writer, trigger, row, self.offer.arrival).map(Some);
        }
        ask_policies(writer, trigger, &row)?;
        if !Rowless::store(guard, &row, self.rowless.as_ref())? {
            return Ok(None);
        }
        writer.any_rowless.affirm();
        if stored_row(guard, trigger, &row)?.is_some() {
            return Rowless::find(guard, &row, |_| false)?.map_or(Ok(()), |own| own.remove(guard)).map(|()| None);
        }
        writer.log_repair(&row, "insert")?;
        writer.count(&row, |counts| counts.outcomes.add(outcome))?;
        writer.report(outcome, false, || guard.version_text(&row))?;
        Ok(Some(Reply::SKIP))
    }

    /// The key has a row after all. What the write lacks is taken from it, to get past the constraints to the conflict.
    fn borrow_from<'a, 't>(
        &self,
        stored: &Cells<'a>,
        writer: &Writer,
        trigger: &'a Trigger<'t>,
        draft: &mut Draft<'a>,
    ) -> Result<Reply<'t>> {
        let (guard, live) = (&*writer.guard, self.offer.arrival.write.live);
        let left_out = |column: &&Column| !live || guard.patches.is_some() && !writer.brings(trigger, draft, column);
        let lacking = guard.local.iter().chain(guard.values.iter().filter(left_out));
        let mut missing: Vec<&Column> =
            lacking.filter(|column| self.incomplete && draft.get(column).is_null()).collect();
        // A constraint's error prints each column that the statement names. A batch names none that it cannot read.
        if writer.batch().is_none() && !missing.is_empty() {
            let target = Table::open(writer.target)?;
            missing.retain(|column| target.may_select(&column.name) || trigger.table().may_select(&column.name));
        }
        patch::first(writer, trigger, draft, self.offer.arrival, None)?;
        draft.copy(stored, missing);
        writer.report(self.ruling.outcome, false, || guard.version_text(draft))?;
        Ok(draft.proceed(trigger))
    }

    /// Lets a row in, in the place of any row-less tombstone.
    fn insert<'a, 't>(
        &self,
        writer: &Writer,
        trigger: &'a Trigger<'t>,
        mut row: Draft<'a>,
        arrival: Arrival,
    ) -> Result<Reply<'t>> {
        let guard = &*writer.guard;
        writer.offer.set(writer.offer.get().map(|offer| Offer { buried: self.ruling.bury.is_some(), ..offer }));
        let mut deleted = None;
        if let Some(rowless) = &self.rowless {
            MET.with_borrow_mut(|met| met.insert(rowless.place, self.ruling));
            deleted = Some(version_of(guard.ordering_columns(), |column| {
                rowless.value(trigger.call().memory(), guard, column)
            })?);
        }
        patch::first(writer, trigger, &mut row, arrival, deleted.as_deref())?;
        writer.report(self.ruling.outcome, false, || guard.version_text(&row))?;
        Ok(row.proceed(trigger))
    }

    /// The write lost to a row-less tombstone. If the client waits for a row, the tombstone gets one.
    fn drop_write<'a, 't>(&self, writer: &Writer, trigger: &'a Trigger<'t>, draft: &Draft<'a>) -> Result<Reply<'t>> {
        let (guard, outcome) = (&*writer.guard, self.ruling.outcome);
        let version = self.rowless.as_ref().map(|rowless| rowless.version.clone());
        if let Some(rowless) = self.rowless.as_ref().filter(|_| writer.snapshot().is_some()) {
            writer.note_held(draft, rowless.against(guard, draft)?)?;
        }
        let Some(rowless) = self.rowless.as_ref().filter(|_| writer.returns()) else {
            return drop_write(writer, trigger, draft, outcome, version);
        };
        writer.log_unapplied(outcome, draft, || Ok(version))?;
        let (mut row, mut arrival) = (draft.clone(), self.offer.arrival);
        for column in guard.ordering_columns() {
            row.set(Some(column), rowless.value(trigger.call().memory(), guard, column));
        }
        row.bury(guard, rowless.as_of)?;
        arrival.write.live = false;
        self.insert(writer, trigger, row, arrival)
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
    if replace::after(guard, &row)? {
        return Ok(());
    }
    writer.log_repair(&row, "insert")?;
    let (live, no_row) = (guard.is_live(&row)?, None::<&Cells<'_>>);
    let rowless = if any_rowless(writer)? { Rowless::find(guard, &row, |_| false)? } else { None };
    let Some(rowless) = rowless else {
        return writer.log_applied(if live { Outcome::Inserted } else { Outcome::Deleted }, no_row, &row);
    };
    rowless.remove(guard)?;
    let (date, stored) = (guard.dates(&row)?.of_write(writer.look()), rowless.against(guard, &row)?);
    let met = MET.with_borrow_mut(|met| met.remove(&rowless.place));
    let ruling = match met.filter(|met| live == (met.outcome == Outcome::Revived)) {
        // It was dropped and counted, and the row is the tombstone itself.
        Some(dropped) if !dropped.outcome.is_applied() && dropped.outcome != Outcome::Confirmed => return Ok(()),
        Some(ruling) => ruling,
        None => writer.decide(Write { live, date, origin: WriteOrigin::Message }, &row, Some(stored), || false)?,
    };
    if ruling.outcome.is_applied() {
        writer.forget_deletion(&row)?;
        let raised = if ruling.doubt == Doubt::Raised { guard.whole_row() } else { Vec::new() };
        writer.dispute(&row, &raised, |_| true)?;
        return writer.log_applied(if live { Outcome::Revived } else { Outcome::Deleted }, no_row, &row);
    }
    // The tombstone came between the two triggers and outranks the row, so it is delivered now, as a late write.
    writer.count(&row, |counts| counts.outcomes.add(ruling.outcome))?;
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
    draft.copy(&stored, missing.into_iter().chain(guard.patches.as_ref().map(|patches| &patches.column)));
    Ok(draft.proceed(trigger))
}

/// A write from the future. If the client waits for a row, or has just deleted it, it is dropped on meeting that row.
fn drop_future<'a, 't>(writer: &Writer, trigger: &'a Trigger<'t>, draft: &Draft<'a>) -> Result<Reply<'t>> {
    let (guard, stored) = (&*writer.guard, stored_row(&writer.guard, trigger, draft)?);
    let takes_back = |row: &Cells<'_>| -> Result<bool> {
        Ok(writer.is_upsert() && writer.deletion_of(row)?.is_some_and(|one| one.is_own))
    };
    if stored.as_ref().map_or(Ok(false), |row| if writer.returns() { Ok(true) } else { takes_back(row) })? {
        return Ok(draft.proceed(trigger));
    }
    let stored = stored.filter(|_| !is_under_policies(writer, trigger));
    let version = stored.map(|row| guard.version_text(&row)).transpose()?.flatten();
    drop_write(writer, trigger, draft, Outcome::Future, version)
}

/// Drops a write that has met no row. To return fewer rows would give a client that pairs them by place the wrong ones.
fn drop_write<'a, 't>(
    writer: &Writer,
    trigger: &'a Trigger<'t>,
    draft: &Draft<'a>,
    outcome: Outcome,
    stored_version: Option<String>,
) -> Result<Reply<'t>> {
    ask_policies(writer, trigger, draft)?;
    if writer.returns() {
        let message =
            format!("cannot return a row for key {}: its write is {}", writer.guard.key_text(draft)?, outcome.name());
        return Err(violation(trigger, message, "Check its version and its times. Without RETURNING it is dropped."));
    }
    writer.log_unapplied(outcome, draft, || Ok(stored_version.clone()))?;
    if matches!(outcome, Outcome::Conflict | Outcome::Future) && stored_row(&writer.guard, trigger, draft)?.is_none() {
        writer.note_handover(draft, None::<&Cells<'_>>)?;
    }
    writer.report(outcome, false, || Ok(stored_version))?;
    Ok(Reply::SKIP)
}

#[inline]
fn any_rowless(writer: &Writer) -> Result<bool> {
    writer.any_rowless.get_or_ask(|| Rowless::any(&writer.guard))
}

/// Plain SQL looks only if the guard had any when the statement began, and leaves a race to `after`. A batch always
/// looks: to wait there, with later keys already locked, could deadlock with another batch.
#[inline]
fn find_rowless(writer: &Writer, draft: &Draft<'_>) -> Result<Option<Rowless>> {
    let (guard, batch) = (&writer.guard, writer.batch());
    if guard.tombstone.is_none() || batch.is_none() && !any_rowless(writer)? {
        return Ok(None);
    }
    Rowless::find(guard, draft, |key| batch.is_some_and(|batch| batch.rules_out(guard.id(), key)))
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
    let target = Table::open(writer.target)?;
    let table = if target.has_row_security() { &target } else { trigger.table() };
    match transaction::attempt(|| insert_on_trial(&writer.guard, table, draft), |_| false) {
        Err(error) if !error.is("23") => error.rethrow(),
        _ => Ok(()),
    }
}

/// Inserts a row past the guard, in a subtransaction that the caller is to roll back.
pub fn insert_on_trial<'a>(guard: &Guard, table: &Table, row: &impl Columns<'a>) {
    let columns: Vec<&Column> = guard.key.iter().chain(guard.written()).chain(&guard.local).collect();
    let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
    let places: Vec<String> = (1..=columns.len()).map(|n| format!("${n}")).collect();
    let sql = format!(
        "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE VALUES ({})",
        table.sql_name(),
        names.join(", "),
        places.join(", ")
    );
    let query = columns.iter().fold(Query::volatile(&sql), |query, column| query.bind(row.get(column)));
    intent::declare(guard.id(), Rc::new(Intent::Trial), || query.run());
}
