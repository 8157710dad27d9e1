//! Statements whose own conditions would take a tombstone for a row, as they could not in a table with no guard.

use super::column::Column;
use super::deletion::Deletion;
use super::lookup;
use super::meeting::violation;
use super::writer::Writer;
use crate::model::error::Result;
use crate::pg::sys::plan;
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::Trigger;

/// The places of two of a guarded table's columns.
pub struct Places {
    pub tombstone: usize,
    pub version: usize,
}

pub fn columns_of(table: &Table) -> Option<Places> {
    let guard = lookup::guard_of(table).ok()??;
    Some(Places { tombstone: guard.tombstone.as_ref()?.index, version: guard.version.index })
}

/// The statement that loads the library was planned before `sys::live_rows` could mend it. So if it inserts only what
/// the table lacks, and may have been misled by a tombstone, it fails.
pub fn check_unmended(trigger: &Trigger<'_>) -> Result<()> {
    let (table, reads) = (trigger.table(), plan::unmended_reads(trigger));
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
            let hint = format!(
                "Make its condition read \"{}\". Or run it again in this connection, or put pg_freshness in \
                 session_preload_libraries: once the extension is loaded, it allows for tombstones itself.",
                tombstone.name
            );
            return Err(violation(trigger, "this statement may have taken a tombstone for a row".to_owned(), &hint));
        }
    }
    Ok(())
}

impl Writer {
    /// Whether the statement is an UPDATE or a MERGE that names no key, and shows no sign of knowing about tombstones.
    pub fn is_blind_to_tombstones(&self, trigger: &Trigger<'_>) -> bool {
        let (guard, Some(plan)) = (&self.guard, &self.plan) else { return false };
        let (Some(named), Some(tombstone)) = (&plan.named, &guard.tombstone) else { return false };
        let is_source =
            |column: &Column| guard.key.len() > 1 && guard.source.as_ref().is_some_and(|own| own.is(column));
        let names_key = guard.key.iter().all(|column| named.contains(&column.name) || is_source(column));
        let is_unique = |name: &String| {
            let is_local = guard.key.iter().all(|column| column.name != *name);
            name == "ctid"
                || is_local
                    && (self.constraints.surrogates.contains(name) || self.constraints.referenced.contains(name))
        };
        !names_key
            && !named.iter().any(is_unique)
            && !plan.read.contains(&tombstone.name)
            && !trigger.assigns(tombstone.index)
    }
}
