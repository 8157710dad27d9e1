//! An INSERT with no ON CONFLICT DO UPDATE, of a key whose row is a tombstone.
//!
//! With no guard that key would have no row, and the INSERT would succeed, count its row and return it. A trigger that
//! updated the tombstone could do none of that. So the tombstone's tuple is removed, with no trigger or foreign key
//! told, and the INSERT goes on with the row as it is to be.

use std::cell::RefCell;

use super::column::{Column, Columns};
use super::layout::Guard;
use super::meeting::{Meeting, violation};
use super::on_insert;
use super::writer::Writer;
use crate::model::error::{Kind, Result};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::rows::{Row, tid_text};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction::{self, Listener};
use crate::pg::sys::trigger::{Reply, Trigger};

/// Decides the write against `tombstone`, which is locked. `None` if the tombstone is to stay in the INSERT's way:
/// it is hidden from the current user, or the row would be skipped anyway.
pub fn before<'a, 't>(writer: &Writer, trigger: &'a Trigger<'t>, tombstone: Row<'a>) -> Result<Option<Reply<'t>>> {
    let (guard, table, old, new) = (&*writer.guard, trigger.table(), Cells::from(tombstone), trigger.row());
    if !is_visible(writer, table, &old)? || would_be_skipped(writer, trigger, tombstone) {
        return Ok(None);
    }
    let mut assigned = vec![true; table.shape().len()];
    for column in guard.patches.iter().flat_map(|patches| &patches.parts) {
        assigned[column.index] = writer.brings(trigger, &new, column);
    }
    // A delete needs only its key and version.
    if !guard.is_live(&new)? {
        guard.required.iter().for_each(|column| assigned[column.index] &= !new.get(column).is_null());
    }
    // Rows that refer to this one must go on doing so. A local column that the INSERT leaves out keeps its value.
    let is_referenced = |column: &Column| writer.constraints.referenced.contains(&column.name);
    let stays = |column: &&Column| {
        is_referenced(column)
            || writer.constraints.surrogates.contains(&column.name)
            || !writer.brings(trigger, &new, column)
    };
    let staying: Vec<&Column> = guard.local.iter().filter(stays).collect();
    staying.iter().for_each(|column| assigned[column.index] = false);
    let staying: Vec<&Column> = guard.written().chain(&guard.local).filter(|column| !assigned[column.index]).collect();

    let mut meeting = Meeting::new(writer, trigger, old, new, &assigned)?.keeping(&staying);
    if !meeting.versioned(None)? && !writer.may_return() {
        return Ok(Some(Reply::SKIP));
    }
    if let Some(column) = guard.written().find(|column| is_referenced(column) && !old.same(&meeting.draft, column)) {
        let message = format!("cannot revive a row with another \"{}\", which a foreign key refers to", column.name);
        return Err(violation(trigger, message, "Use INSERT ... ON CONFLICT DO UPDATE."));
    }
    writer.note_handover(&old, Some(&meeting.draft))?;
    table.remove_tuple(tombstone);
    Replaced::note(guard, &old, 1)?;
    Ok(Some(meeting.draft.proceed(trigger)))
}

/// Locks a row that was just found. False if it has changed since, or is newer than the transaction's snapshot.
pub fn lock(table: &Table, row: Row<'_>) -> bool {
    let sql = format!(
        "SELECT FROM ONLY {} WHERE ctid OPERATOR(pg_catalog.=) $1::pg_catalog.tid FOR UPDATE",
        table.sql_name()
    );
    as_table_owner(table, || Query::volatile(&sql).bind(tid_text(row.tid())).run()) == 1
}

/// Whether ON CONFLICT DO NOTHING would skip the row for another index, once the tombstone had gone.
fn would_be_skipped(writer: &Writer, trigger: &Trigger<'_>, tombstone: Row<'_>) -> bool {
    let table = trigger.table();
    let replace = || {
        table.remove_tuple(tombstone);
        as_table_owner(table, || on_insert::insert_on_trial(&writer.guard, table, &trigger.row()));
    };
    writer.constraints.order_matters
        && writer.plan.as_ref().is_some_and(|plan| plan.skips_any_conflict)
        && match transaction::attempt(replace, |_| false) {
            Err(error) if error.is("57") || error.is("40") => error.rethrow(),
            trial => trial.is_err_and(|error| error.is("23505") || error.is("23P01")),
        }
}

fn is_visible(writer: &Writer, table: &Table, row: &Cells<'_>) -> Result<bool> {
    let (guard, target) = (&writer.guard, Table::open(writer.target)?);
    let Some(table) = [&target, table].into_iter().find(|table| table.has_row_security()) else { return Ok(true) };
    let sql = format!("SELECT FROM {} WHERE {}", table.sql_name(), guard.key_condition());
    Ok(guard.key.iter().fold(Query::volatile(&sql), |query, column| query.bind(row.get(column))).run() > 0)
}

/// Whether a row that was just inserted took the place of a tombstone, and so has been recorded already.
#[inline]
pub fn after(guard: &Guard, row: &Cells<'_>) -> Result<bool> {
    if Replaced::is_waiting() { Replaced::note(guard, row, -1) } else { Ok(false) }
}

/// The keys whose tombstone is gone and whose row has yet to come, for each subtransaction level.
///
/// ON CONFLICT DO NOTHING that names another index, or a later trigger, may still skip the row. Nothing may then commit.
struct Replaced;

type Keys = std::collections::HashMap<(i64, String), i64>;

thread_local! {
    static REPLACED: RefCell<Vec<(i32, Keys)>> = const { RefCell::new(Vec::new()) };
    static LISTENING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

impl Replaced {
    /// Counts a key in or out. False if it was to go out and was not in.
    fn note(guard: &Guard, row: &Cells<'_>, step: i64) -> Result<bool> {
        let (key, level) = ((guard.id(), guard.key_text(row)?), transaction::level());
        if !LISTENING.replace(true) {
            transaction::listen::<Self>();
        }
        Ok(REPLACED.with_borrow_mut(|levels| {
            let mut keys = levels.pop_if(|(own, _)| *own == level).map(|(_, keys)| keys).unwrap_or_default();
            let count = keys.remove(&key).unwrap_or(0) + step;
            keys.extend((count > 0).then_some((key, count)));
            levels.extend((!keys.is_empty()).then_some((level, keys)));
            count >= 0
        }))
    }
}

impl Listener for Replaced {
    fn is_waiting() -> bool {
        REPLACED.with_borrow(|levels| !levels.is_empty())
    }

    fn before_commit() -> Result<()> {
        let key = REPLACED.with_borrow(|levels| levels.iter().flat_map(|(_, keys)| keys.keys()).next().cloned());
        key.map_or(Ok(()), |(_, key)| {
            Err(Kind::GuardViolation
                .error(format!("the INSERT that was to revive key {key} was skipped"))
                .hint("It conflicts on another unique index, or a later trigger skipped it. Use ON CONFLICT DO UPDATE on the key."))
        })
    }

    fn ended(level: i32, committed: bool) {
        REPLACED.with_borrow_mut(|levels| transaction::pass_up(levels, |one| &mut one.0, level, committed));
    }
}
