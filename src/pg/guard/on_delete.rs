//! DELETE on a guarded table.

use std::rc::Rc;

use super::column::Column;
use super::current::concurrent_write;
use super::draft::Draft;
use super::intent::{self, Intent};
use super::layout::Guard;
use super::meeting::violation;
use super::rowless::Rowless;
use super::writer::Writer;
use super::{cascade, counts};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::outcome::Outcome;
use crate::pg::shards;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::trigger::{Reply, Site, Trigger};

/// Tombstones the row in place of deleting it, unless the row really is to go.
pub fn before<'a>(writer: &Writer, trigger: &Trigger<'a>) -> Result<Reply<'a>> {
    let (guard, row) = (&*writer.guard, trigger.row());
    let purge = matches!(writer.intent.as_deref(), Some(Intent::Purge));
    if !purge {
        writer.join_source(&row, false)?;
    }
    if writer.repair.is_some() {
        // A shard that has moved left log entries on other nodes.
        shards::require_undistributed(trigger.table().oid(), "erase rows under repair")?;
        let key = guard.key_json(row.memory(), &row)?.text();
        writer.note(|pending| pending.erased.push(key));
        writer.log_repair(&row, "delete")?;
    } else if purge {
        if !Rowless::store(guard, &row, None)? {
            return Err(concurrent_write(&guard.key_text(&row)?));
        }
    } else if cascade::removes_row(writer.foreign_key_action, trigger)? {
        // Swallowing a CASCADE would leave orphans.
    } else if let Some(tombstone) = &guard.tombstone {
        if guard.is_live(&row)? {
            refuse_blind_sweep(writer, trigger)?;
            if writer.plan.as_ref().is_some_and(|plan| plan.returning && plan.has_other_write) {
                let message = "cannot move rows with DELETE ... RETURNING, which returns none".to_owned();
                return Err(violation(trigger, message, "Use UPDATE ... RETURNING to set the tombstone."));
            }
            update_row(guard, trigger, &[(tombstone, tombstone.presence(Some(writer.now())))], true)?;
        }
        return Ok(Reply::SKIP);
    } else {
        refuse_blind_sweep(writer, trigger)?;
        let mut gone = Draft::new(row);
        gone.set_dates(guard, Dates { observed_at: Some(writer.now()), source_as_of: None });
        writer.log_applied(Outcome::Deleted, Some(&row), &gone)?;
    }
    if !purge || writer.repair.is_some() {
        writer.forget_deletion(&row)?;
    }
    writer.dispute(&row, &[], |_| true)?;
    writer.note_handover(&row, None::<&Cells<'_>>)?;
    Ok(trigger.proceed(&[]))
}

/// A repeated message does not move `observed_at`, so to delete by that column would take rows that were just sent.
pub fn refuse_blind_sweep(writer: &Writer, site: &Site<'_>) -> Result<()> {
    let (guard, column) = (&writer.guard, &writer.guard.observed_at.name);
    let sweeps = writer.plan.as_ref().is_some_and(|plan| plan.read.contains(column));
    let repeats = || counts::any_duplicate(guard.id());
    if !sweeps || guard.settings.polled || !writer.any_duplicate.get_or_ask(repeats)? {
        return Ok(());
    }
    let hint = "If each write is a fresh reading of the source, guard the table with polled => true. To go by first \
                arrival all the same, choose the keys in a subquery.";
    Err(violation(site, format!("cannot delete by \"{column}\", which repeated writes have not moved"), hint))
}

/// Writes a row-less tombstone onto the trigger's row.
pub fn deliver(guard: &Guard, trigger: &Trigger<'_>, rowless: &Rowless) -> Result<()> {
    let version =
        guard.ordering_columns().map(|column| (column, rowless.value(trigger.call().memory(), guard, column)));
    let observed_at = Some(&guard.observed_at).filter(|_| !guard.version_is_observed_at());
    let dates =
        observed_at.into_iter().chain(&guard.source_as_of).map(|column| (column, column.value_at(Some(rowless.as_of))));
    let tombstone = guard.tombstone.iter().map(|column| (column, column.presence(Some(rowless.as_of))));
    let changes: Vec<_> = version.chain(dates).chain(tombstone).collect();
    update_row(guard, trigger, &changes, false)
}

/// Updates the trigger's row through the guard. It runs as the table's owner, as a foreign key's action does: the
/// writer has shown its right to the row, and may lack the UPDATE privilege.
fn update_row(guard: &Guard, trigger: &Trigger<'_>, changes: &[(&Column, Value<'_>)], recorded: bool) -> Result<()> {
    let assign = |(n, (column, _)): (usize, &(&Column, Value<'_>))| format!("{} = ${}", column.sql_name(), n + 2);
    let assignments: Vec<String> = changes.iter().enumerate().map(assign).collect();
    let sql = format!(
        "UPDATE ONLY {} SET {} WHERE ctid OPERATOR(pg_catalog.=) $1",
        trigger.table().sql_name(),
        assignments.join(", ")
    );
    let query =
        changes.iter().fold(Query::volatile(&sql).bind(trigger.row_id()), |query, &(_, value)| query.bind(value));
    intent::declare(guard.id(), Rc::new(Intent::OwnUpdate { recorded }), || {
        as_table_owner(trigger.table(), || query.run())
    });
    Ok(())
}
