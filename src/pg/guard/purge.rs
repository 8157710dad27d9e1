//! Moves old tombstones out of their table. They still block older versions.

use std::rc::Rc;

use pgrx::pg_extern;

use super::column::Column;
use super::constraints::require_triggers;
use super::install::require_owner;
use super::intent::{self, Intent};
use super::writer::repair_reason;
use super::{claim, lookup, pending};
use crate::model::error::{Kind, Result};
use crate::model::time::Span;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::call::NotNull;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const ROWS_AT_ONCE: usize = 10_000;
const FORGET: &str = "DELETE FROM freshness.tombstone WHERE guard_id = $1 AND key IN (
    SELECT key FROM freshness.tombstone WHERE guard_id = $1 AND as_of < $2 FOR UPDATE SKIP LOCKED)";

#[pg_extern(sql = false)]
fn purge_tombstones(target: NotNull<Oid>, older_than: Span) -> SqlResult<i64> {
    if older_than < Span::ZERO {
        let error = Kind::InvalidParameter
            .error(format!("older_than must not be negative: {} seconds", older_than.as_seconds()));
        raise(error.hint("Pass how long a tombstone keeps its row, such as '30 days'."));
    }
    let table = Table::open(target.0)?;
    require_owner(&table)?;
    let guard = lookup::required(&table)?;
    let installed_on = claim::check(&table, &guard)?;
    let Some(tombstone) = &guard.tombstone else { return Ok(0) };
    require_triggers(&table)?;
    let cutoff = wall_time() - older_than;

    let references = Query::volatile("SELECT freshness_internal.unreferenced_condition($1)")
        .bind(target.0)
        .first(|row| row.get::<String>(0))?;
    let is_old = |column: &Column, number| format!("t.{} OPERATOR(pg_catalog.<) ${number}", column.sql_name());
    let times = || guard.source_as_of.iter().chain([&guard.observed_at]);
    let tests: Vec<String> = times().zip(1..).map(|(column, number)| is_old(column, number)).collect();
    let (name, is_free) =
        (table.sql_name(), format!("NOT {}{}", tombstone.live_condition("t"), references.unwrap_or_default()));
    // It passes over a row that a writer holds, and so never waits while it holds others.
    let lock = format!(
        "SELECT t.tableoid, t.ctid::pg_catalog.text FROM {name} t WHERE coalesce({}, true) AND {is_free} FOR UPDATE OF t SKIP LOCKED",
        tests.join(", ")
    );
    // A statement of its own sees every reference that was made before the lock, and no more can be.
    let delete = format!(
        "DELETE FROM {name} t WHERE t.tableoid OPERATOR(pg_catalog.=) $1
         AND t.ctid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT pg_catalog.unnest($2)::pg_catalog.tid)) AND {is_free}"
    );
    let mut purged = 0;
    let locked = times().fold(Query::volatile(&lock), |query, column| query.bind(column.value_at(Some(cutoff))));
    locked.stream(ROWS_AT_ONCE, |rows| {
        let rows = rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<Vec<(Oid, &str)>>>()?;
        for part in rows.chunk_by(|left, right| left.0 == right.0) {
            let query = Query::volatile(&delete).bind(part[0].0).bind(part.iter().map(|row| row.1).collect::<Vec<_>>());
            purged += intent::declare(guard.id(), Rc::new(Intent::Purge), || query.run());
        }
        Ok(())
    })?;

    if let Some(reason) = repair_reason(installed_on)? {
        let forget = Query::volatile(FORGET).bind(guard.id()).bind(cutoff);
        let forgotten = as_extension_owner(|| forget.run()) as i64;
        pending::note(guard.id(), None, |pending| pending.repair(reason, "purge", forgotten));
        pending::flush();
        return Ok(purged as i64 + forgotten);
    }
    Ok(purged as i64)
}
