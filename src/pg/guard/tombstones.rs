//! Statements whose own conditions would take a tombstone for a row, as they could not in a table with no guard.

use super::column::Column;
use super::deletion::Deletion;
use super::lookup;
use super::meeting::violation;
use super::writer::Writer;
use crate::model::error::{Error, Result};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::plan::{self, WritePlan};
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::Trigger;

/// A table's guard, and the places of two of its columns.
pub struct Places {
    pub guard: i64,
    pub tombstone: usize,
    pub version: usize,
}

pub fn columns_of(table: &Table) -> Option<Places> {
    let guard = lookup::guard_of(table).ok()??;
    Some(Places { guard: guard.id(), tombstone: guard.tombstone.as_ref()?.index, version: guard.version.index })
}

/// The statement that loads the library was planned before `sys::live_rows` could mend it. So if it inserts only what
/// the table lacks, and may have been misled by a tombstone, it fails.
pub fn check_unmended(trigger: &Trigger<'_>) -> Result<()> {
    let (table, reads) = (trigger.table(), unmended_reads(trigger));
    let Some(guard) = (!reads.is_empty()).then(|| lookup::guard_of(table)).transpose()?.flatten() else {
        return Ok(());
    };
    let Some(tombstone) = &guard.tombstone else { return Ok(()) };
    let any_tombstone = || {
        let sql = format!("SELECT FROM {} t WHERE NOT {} LIMIT 1", table.sql_name(), tombstone.live_condition("t"));
        as_table_owner(table, || Query::volatile(&sql).run()) > 0
    };
    for read in reads.iter().filter(|read| !read.contains(&tombstone.name)) {
        // A comparison of versions is misled only where a put of the tombstone's own version would revive it.
        let goes_by_version = read.contains(&guard.version.name) && !guard.settings.polled;
        if if goes_by_version { Deletion::any(guard.id())? } else { any_tombstone() } {
            return Err(misled(trigger, tombstone));
        }
    }
    Ok(())
}

fn unmended_reads(trigger: &Trigger<'_>) -> Vec<Vec<String>> {
    plan::unmended_reads(trigger, |oid| shares_guard(trigger, oid))
}

fn shares_guard(trigger: &Trigger<'_>, other: Oid) -> bool {
    let guard_of = |table: &Table| columns_of(table).map(|places| places.guard);
    Table::open(other).is_ok_and(|table| guard_of(&table) == guard_of(trigger.table()))
}

fn misled(trigger: &Trigger<'_>, tombstone: &Column) -> Error {
    let hint = format!(
        "Make its condition read \"{}\". Or run it again in this connection, or put pg_freshness in \
         session_preload_libraries: once the extension is loaded, it allows for tombstones itself.",
        tombstone.name
    );
    violation(trigger, "this statement may have taken a tombstone for a row".to_owned(), &hint)
}

impl Writer {
    /// Whether a user's UPDATE or MERGE, which has met a tombstone, would have found no row there with no guard.
    /// It fails if that cannot be told.
    pub fn passes_tombstone(&self, trigger: &Trigger<'_>) -> Result<bool> {
        let is_unaware = |column: &&Column| self.intent.is_none() && !trigger.assigns(column.index);
        let Some(tombstone) = self.guard.tombstone.as_ref().filter(is_unaware) else { return Ok(false) };
        let Some(plan) = &self.plan else {
            let message = "cannot tell whether a statement that updates this table twice means to revive a row";
            let hint = format!("Assign \"{}\" or filter by it, or use a statement for each UPDATE.", tombstone.name);
            return Err(violation(trigger, message.to_owned(), &hint));
        };
        let is_blind = self.names_no_row(plan) && !plan.read.contains(&tombstone.name);
        if !is_blind && unmended_reads(trigger).iter().any(|read| !read.contains(&tombstone.name)) {
            return Err(misled(trigger, tombstone));
        }
        Ok(is_blind)
    }

    /// For an UPDATE that has met a tombstone and brings no version. If it returns that row in an unmended statement, an
    /// INSERT beside it may take the key for done.
    pub fn check_edit_of_tombstone(&self, trigger: &Trigger<'_>) -> Result<()> {
        let (Some(tombstone), Some(plan)) = (&self.guard.tombstone, &self.plan) else { return Ok(()) };
        let is_unaware = !trigger.assigns(tombstone.index) && !plan.read.contains(&tombstone.name);
        let inserts = || plan::unmended_inserts(trigger).into_iter().any(|other| shares_guard(trigger, other));
        if plan.returning && is_unaware && inserts() { Err(misled(trigger, tombstone)) } else { Ok(()) }
    }

    fn names_no_row(&self, plan: &WritePlan) -> bool {
        let (guard, Some(named)) = (&self.guard, &plan.named) else { return false };
        let is_source =
            |column: &Column| guard.key.len() > 1 && guard.source.as_ref().is_some_and(|own| own.is(column));
        let names_key = guard.key.iter().all(|column| named.contains(&column.name) || is_source(column));
        let is_unique = |name: &String| {
            let is_local = guard.key.iter().all(|column| column.name != *name);
            name == "ctid"
                || is_local
                    && (self.constraints.surrogates.contains(name) || self.constraints.referenced.contains(name))
        };
        !names_key && !named.iter().any(is_unique)
    }
}
