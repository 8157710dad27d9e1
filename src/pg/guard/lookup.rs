//! Finds a table's guard, and remembers it until the table is altered.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::layout::Guard;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::settings::Settings;
use crate::pg::shards;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::invalidation;
use crate::pg::sys::table::Table;

thread_local! {
    static GUARDS: RefCell<BTreeMap<u32, Option<Rc<Guard>>>> = const { RefCell::new(BTreeMap::new()) };
}

/// The guard of a table or partition, if it has one. A guard that no longer fits its table is an error.
pub fn guard_of(table: &Table) -> Result<Option<Rc<Guard>>> {
    let oid = table.oid().to_u32();
    if let Some(known) = GUARDS.with_borrow(|guards| guards.get(&oid).cloned()) {
        return Ok(known);
    }
    invalidation::on_each(forget);
    let changes = invalidation::count();
    let resolve = |settings| Guard::resolve(table, settings).map(Rc::new).map_err(|cause| broken(table, &cause));
    let guard = settings_of(table)?.map(resolve).transpose()?;
    // Reading the catalog can take in an invalidation, and then what was read may already be out of date.
    if invalidation::count() == changes {
        GUARDS.with_borrow_mut(|guards| guards.insert(oid, guard.clone()));
    }
    Ok(guard)
}

/// As [`guard_of`], for a table that must have one, with its rows and its records all on this server.
pub fn required(table: &Table) -> Result<Rc<Guard>> {
    shards::require_undistributed(table.oid(), "use this function")?;
    if table.kind() == b'f' {
        return Err(Kind::WrongObjectType
            .error(format!("cannot use this function on foreign table \"{}\"", table.name()))
            .hint("Call it on the server that holds the rows."));
    }
    required_anywhere(table)
}

/// As [`required`], but a Citus table or shard will do.
pub fn required_anywhere(table: &Table) -> Result<Rc<Guard>> {
    guard_of(table)?.ok_or_else(|| {
        Kind::NotInPrerequisiteState
            .error(format!("table \"{}\" is not guarded", table.name()))
            .hint("Call freshness.guard() on it first.")
    })
}

/// The settings in the table's trigger, whether or not they still fit.
pub fn settings_of(table: &Table) -> Result<Option<Settings>> {
    table.trigger_argument("guard_row").as_deref().map(Settings::parse).transpose()
}

fn forget(relation: Option<Oid>) {
    GUARDS.with_borrow_mut(|guards| match relation {
        Some(oid) => drop(guards.remove(&oid.to_u32())),
        None => guards.clear(),
    });
}

fn broken(table: &Table, cause: &Error) -> Error {
    Kind::NotInPrerequisiteState
        .error(format!("the guard on table \"{}\" is broken: {cause}", table.name()))
        .hint("Call freshness.guard() again with the table's present columns, or undo the change.")
}
