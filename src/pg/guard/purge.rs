//! Moves old tombstones out of their table. They still block older versions.

use std::rc::Rc;

use pgrx::pg_extern;

use super::constraints::require_triggers;
use super::install::require_owner;
use super::intent::{self, Intent};
use super::writer::repair_reason;
use super::{claim, lookup, pending};
use crate::model::error::Kind;
use crate::model::time::Span;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::call::NotNull;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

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
    let rows =
        format!("{} t WHERE NOT {}{}", table.sql_name(), tombstone.live_condition("t"), references.unwrap_or_default());
    // Lock first. The DELETE then sees every reference that was made meanwhile, and no more can be.
    Query::volatile(&format!("SELECT pg_catalog.count(*) FROM (SELECT FROM {rows} FOR UPDATE) locked")).run();
    let purged = intent::declare(guard.id(), Rc::new(Intent::Purge(cutoff)), || {
        Query::volatile(&format!("DELETE FROM {rows}")).run()
    });

    if let Some(reason) = repair_reason(installed_on)? {
        let forget = Query::volatile("DELETE FROM freshness.tombstone WHERE guard_id = $1 AND as_of < $2")
            .bind(guard.id())
            .bind(cutoff);
        let forgotten = as_extension_owner(|| forget.run()) as i64;
        pending::note(guard.id(), None, |pending| pending.repair(reason, "purge", forgotten));
        pending::flush();
        return Ok(purged as i64 + forgotten);
    }
    Ok(purged as i64)
}
