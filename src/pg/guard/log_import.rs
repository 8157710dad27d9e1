//! Takes the rows that are inserted into `change_entry` into the log. That is where release 0.1.0's dumps put it.

use std::rc::Rc;

use pgrx::pg_extern;

use super::{cell, pending};
use crate::model::error::{Result, invalid};
use crate::model::guard::entry::{Cell, Change, Entry, Layout};
use crate::model::guard::outcome::Outcome;
use crate::pg::sys::cells::{ByName, Cells};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::trigger::{Operation, Reply, Timing, Trigger, misfired};

/// BEFORE INSERT for each row, and AFTER the statement.
#[pg_extern(sql = false)]
fn import_change(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    if (trigger.table().oid(), trigger.operation()) != (own_relation("change_entry"), Operation::Insert) {
        raise(misfired());
    }
    if trigger.timing() == Timing::BeforeRow {
        let (guard, layout, entry) = read(trigger.row())?;
        pending::note(guard, None, |pending| pending.entries.push(&Rc::new(layout), entry));
    } else {
        pending::flush();
    }
    Ok(Reply::SKIP)
}

fn read(row: Cells<'_>) -> Result<(i64, Layout, Entry)> {
    let mut row = ByName::from_cells(row);
    let (key_names, key) = cell::members(row.get("key")?).into_iter().unzip();
    let mut values = |column| -> Result<(Vec<String>, Vec<Cell>)> {
        Ok(row.get::<Option<Json<'_>>>(column)?.map(cell::members).unwrap_or_default().into_iter().unzip())
    };
    let ((old_names, old), (new_names, new)) = (values("old_value")?, values("new_value")?);
    if !old.is_empty() && !new.is_empty() && old_names != new_names {
        return Err(invalid("new_value", "an object of the columns of old_value", &new_names.join(", ")));
    }
    let class = row.get::<Option<String>>("field_class")?.map(|class| (class, old_names.max(new_names)));
    let name: &str = row.get("outcome")?;
    let outcome = Outcome::ALL.into_iter().find(|outcome| outcome.is_applied() && outcome.name() == name);
    let outcome = outcome.ok_or_else(|| invalid("outcome", "that of an applied write", name))?;
    let change =
        Change { class: class.as_ref().map(|_| 0), outcome, previous_as_of: row.get("previous_as_of")?, old, new };
    let version: String = row.get("version")?;
    let entry = Entry {
        source: row.get::<Option<String>>("source")?.unwrap_or_default(),
        key,
        version: version
            .parse()
            .ok()
            .filter(|n: &i64| n.to_string() == version)
            .map_or(Cell::Text(version), Cell::Integer),
        observed_at: row.get("observed_at")?,
        source_as_of: row.get("source_as_of")?,
        logged_at: None,
        look: row.get("look")?,
        is_repair: false,
        changes: vec![change],
    };
    Ok((row.get("guard_id")?, Layout::new(key_names, class.into_iter().collect()), entry))
}
