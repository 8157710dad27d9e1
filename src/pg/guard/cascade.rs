//! Tells a foreign key's own CASCADE or SET NULL from other statements.
//!
//! PostgreSQL marks such an action, but the mark stays on for whatever the action's triggers do, and anyone can own
//! a table with such a trigger. So the statement must also look like an action on this very table.

use super::layout::Guard;
use crate::model::error::Result;
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::foreign_key;
use crate::pg::sys::role::{as_table_owner, current_user};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::{self, Operation, Trigger};

/// An action runs as the owner of the table that declares the key, and assigns only that key's columns.
pub fn is_action(trigger: &Trigger<'_>, guard: &Guard, target: Oid) -> Result<bool> {
    if !trigger::in_owner_action() {
        return Ok(false);
    }
    let owners = [trigger.table().owner(), Table::open(target)?.owner()];
    let referencing = foreign_key::referencing_columns(trigger.table());
    let mut assigned = guard.key.iter().chain(guard.written()).filter(|column| trigger.assigns(column.index));
    Ok(owners.contains(&current_user())
        && !referencing.is_empty()
        && assigned.all(|column| referencing.contains(&column.index)))
}

/// Whether a DELETE is part of such an action. One that updates deletes only to move a row to another partition.
pub fn removes_row(action: Option<Operation>, trigger: &Trigger<'_>) -> Result<bool> {
    action.map_or(Ok(false), |action| Ok(action == Operation::Update || is_orphan(trigger)?))
}

/// Whether the row being deleted refers to one that is gone. A DELETE assigns nothing, so only this tells a CASCADE
/// from the DELETE of an owner's trigger that runs under one.
fn is_orphan(trigger: &Trigger<'_>) -> Result<bool> {
    for oid in foreign_key::referenced_tables(trigger.table()) {
        let parent = Table::open(oid)?;
        for key in foreign_key::between(trigger.table(), &parent) {
            let values = || key.columns.iter().map(|&(column, _)| trigger.row().value(column));
            let sql = format!("SELECT FROM {} WHERE {}", parent.sql_name_as_referenced(), key.condition);
            let find = || values().fold(Query::volatile(&sql), Query::bind).run();
            if !values().any(Value::is_null) && as_table_owner(&parent, find) == 0 {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
