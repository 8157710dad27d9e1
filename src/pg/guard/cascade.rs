//! Tells a foreign key's own CASCADE or SET NULL from other statements.
//!
//! PostgreSQL marks such an action, but the mark stays on for whatever the action's triggers do, and anyone can own
//! a table with such a trigger. So the statement must also look like an action on this very table.

use super::layout::Guard;
use crate::model::error::Result;
use crate::pg::sys::backend::current_user;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::foreign_key;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::{self, Trigger};

/// An action runs as the owner of the table that declares the key, and assigns only that key's columns.
pub fn is_action(trigger: &Trigger<'_>, guard: &Guard, target: Oid) -> Result<bool> {
    if !trigger::in_owner_action() {
        return Ok(false);
    }
    let owners = [trigger.table.owner(), Table::open(target)?.owner()];
    let referencing = foreign_key::referencing_columns(&trigger.table);
    let mut assigned = guard.key.iter().chain(guard.written()).filter(|column| trigger.assigns(column.index));
    Ok(owners.contains(&current_user())
        && !referencing.is_empty()
        && assigned.all(|column| referencing.contains(&column.index)))
}
