//! Ties a guard's id to its table.
//!
//! Anyone can read a trigger's argument and copy it to a table of their own. The id opens a guard's records, so the
//! first table to use it claims it, and no other may while that table exists. Under Citus the claim is the distributed
//! table's, on each node, and covers its shards.

use super::current;
use super::layout::Guard;
use crate::model::error::{Error, Kind, Result};
use crate::pg::shards;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// Checks that `table` may write the guard's records, and returns the table that the guard was installed on.
pub fn check(table: &Table, guard: &Guard) -> Result<Oid> {
    if let Some(target) = guard.target.get() {
        return Ok(target);
    }
    if let Some(shard) = shards::shard_number(table.oid())? {
        return check_shard(table, shard, guard.id());
    }
    let holder = holder(guard.id())?;
    let target = if holder == Some(table.oid()) { table.oid() } else { installed_on(table)? };
    if holder == Some(target) {
        guard.target.set(Some(target));
    } else if holder.is_some_and(|holder| Table::open(holder).is_ok()) {
        return Err(copied(table.name()));
    } else {
        // A dump of the schema alone has triggers and no claims. This may yet be rolled back, so it is not remembered.
        make(guard.id(), target, holder.is_some());
    }
    Ok(target)
}

/// Refuses a partition, for what speaks of a whole source.
pub fn require_whole(table: &Table, guard: &Guard) -> Result<()> {
    if check(table, guard)? == table.oid() {
        return Ok(());
    }
    let error = Kind::WrongObjectType.error(format!("\"{}\" is a partition of a guarded table", table.name()));
    Err(error.hint("Name the guarded table itself."))
}

/// A claim can be lost without any change to the shard, so the answer is not remembered.
fn check_shard(table: &Table, shard: i64, id: i64) -> Result<Oid> {
    let query = Query::volatile("SELECT WHERE freshness_internal.admit_shard($1, $2, $3)")
        .bind(shard)
        .bind(table.owner())
        .bind(id);
    if as_extension_owner(|| query.run()) == 0 { Err(copied(table.name())) } else { installed_on(table) }
}

/// The table that claimed an id. It may have been dropped.
pub fn holder(id: i64) -> Result<Option<Oid>> {
    current::find("guard_claim", &[&id], |row| row.get("target"))
}

/// Claims an id, first forgetting the records of a table that had it before.
pub fn make(id: i64, target: Oid, forget: bool) {
    as_extension_owner(|| {
        if forget {
            Query::volatile("SELECT freshness_internal.forget_guard($1)").bind(id).run();
        }
        Query::volatile("INSERT INTO freshness.guard_claim VALUES ($1, $2) ON CONFLICT DO NOTHING")
            .bind(id)
            .bind(target)
            .run();
    });
}

/// The ancestor whose trigger a partition inherits; any other table itself.
pub fn installed_on(table: &Table) -> Result<Oid> {
    let sql = "SELECT t.tgrelid FROM pg_partition_ancestors($1) a JOIN pg_trigger t ON t.tgrelid = a.relid
               WHERE t.tgfoid = 'freshness.guard_row'::regproc AND t.tgparentid = 0";
    Ok(as_extension_owner(|| Query::volatile(sql).bind(table.oid()).first(|row| row.get(0)))?.unwrap_or(table.oid()))
}

pub fn copied(table: &str) -> Error {
    Kind::NotInPrerequisiteState
        .error(format!("the guard on table \"{table}\" is broken: its trigger was copied from another table"))
        .hint("Call freshness.guard() on it, to give it a guard of its own.")
}
