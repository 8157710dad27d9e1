//! The trigger functions, and which part of the guard each firing goes to.

use pgrx::pg_extern;

use super::writer::{Writer, repair_reason};
use super::{claim, intent, log_erase, lookup, on_delete, on_insert, on_update, pending, tombstones};
use crate::model::error::{Kind, Result};
use crate::pg::shards;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::trigger::{Operation, Reply, Timing, Trigger, misfired};

/// BEFORE INSERT OR UPDATE OR DELETE, for each row.
#[pg_extern(sql = false)]
fn guard_row(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    Ok(with_writer(&trigger, |writer| match (trigger.timing(), trigger.operation()) {
        (Timing::BeforeRow, Operation::Insert) => on_insert::before(writer, &trigger),
        (Timing::BeforeRow, Operation::Update) => on_update::before(writer, &trigger),
        (Timing::BeforeRow, Operation::Delete) => on_delete::before(writer, &trigger),
        _ => Err(misfired()),
    })?)
}

/// AFTER INSERT, for each row: only now is it known that the row was no conflict.
#[pg_extern(sql = false)]
fn guard_inserted(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    if (trigger.timing(), trigger.operation()) != (Timing::AfterRow, Operation::Insert) {
        raise(misfired());
    }
    Ok(with_writer(&trigger, |writer| on_insert::after(writer, &trigger).map(|()| Reply::SKIP))?)
}

/// AFTER each statement that writes rows, and BEFORE TRUNCATE.
#[pg_extern(sql = false)]
fn guard_statement(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    match (trigger.timing(), trigger.operation()) {
        (Timing::Statement, Operation::Truncate) => truncate(&trigger)?,
        // A DELETE runs one such statement for each row.
        (Timing::Statement, _) if intent::in_own_update() => {}
        (Timing::Statement, operation) => {
            if operation == Operation::Insert {
                tombstones::check_unmended(&trigger)?;
            }
            pending::flush();
        }
        _ => raise(misfired()),
    }
    Ok(Reply::SKIP)
}

#[inline]
fn with_writer<'a>(trigger: &Trigger<'a>, body: impl FnOnce(&Writer) -> Result<Reply<'a>>) -> Result<Reply<'a>> {
    trigger.call().with_site(|site: &mut Option<Writer>| match site {
        Some(writer) => body(writer),
        None => body(site.insert(Writer::new(trigger)?)),
    })
}

/// Refuses, unless it is a repair. A detached partition keeps this trigger and has no guard.
fn truncate(trigger: &Trigger<'_>) -> Result<()> {
    let table = trigger.table();
    let Some(guard) = lookup::guard_of(table)? else { return Ok(()) };
    shards::require_undistributed(table.oid(), "use TRUNCATE with a guard")?;
    let target = claim::check(table, &guard)?;
    let Some(reason) = repair_reason(target)? else {
        return Err(Kind::GuardViolation
            .error(format!("cannot truncate guarded table \"{}\"", table.name()))
            .detail("With their versions gone, late messages would bring old rows back.")
            .hint("DELETE leaves tombstones. To erase for good, SET LOCAL freshness.repair = 'the reason' as the table's owner."));
    };
    if target == table.oid() {
        pending::flush();
        log_erase::erase_recent(guard.id())?;
        as_extension_owner(|| {
            Query::volatile("SELECT freshness_internal.forget_keys($1, NULL)").bind(guard.id()).run()
        });
    }
    pending::note(guard.id(), None, |pending| pending.repair(reason, "truncate", 0));
    pending::flush();
    Ok(())
}
