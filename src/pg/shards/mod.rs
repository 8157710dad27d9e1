//! More than one machine: what Citus or postgres_fdw has made of this server and its tables.

use crate::model::error::{Error, Kind, Result};
use crate::pg::sys::backend::setting;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::extension::catalog_exists;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// Whether this database has Citus.
fn has_citus() -> bool {
    catalog_exists("pg_dist_partition")
}

/// Whether Citus keeps this table's rows in shards.
pub fn is_distributed(table: Oid) -> Result<bool> {
    let sql = "SELECT FROM pg_dist_partition WHERE logicalrelid = $1::regclass";
    Ok(has_citus() && as_extension_owner(|| Query::stable(sql).bind(table).run()) > 0)
}

/// The shard that a guarded table says it is, or is a partition of. Citus ends a shard's trigger names with its
/// number, which shows even while the shard is being made.
pub fn shard_number(table: Oid) -> Result<Option<i64>> {
    if !has_citus() {
        return Ok(None);
    }
    let sql = "SELECT substring(tgname FROM '_([0-9]{1,18})$')::bigint FROM pg_trigger
               WHERE tgrelid = $1 AND tgfoid = 'freshness.guard_row'::regproc";
    Ok(as_extension_owner(|| Query::stable(sql).bind(table).first(|row| row.get(0)))?.flatten())
}

/// Whether this is a Citus table, or a guarded shard of one.
pub fn is_sharded(table: Oid) -> Result<bool> {
    Ok(is_distributed(table)? || shard_number(table)?.is_some())
}

/// Refuses an action that needs a table's rows and its guard's records on one server.
pub fn require_undistributed(table: Oid, action: &str) -> Result<()> {
    if !is_sharded(table)? {
        return Ok(());
    }
    Err(Kind::Unsupported
        .error(format!("cannot {action} on table \"{}\": it is distributed by Citus", Table::open(table)?.name()))
        .hint("A distributed table takes INSERT, UPDATE, DELETE and COPY, verdicts and aggregates. Keep a table that needs more on one server."))
}

/// Whether this server is a Citus worker.
pub fn is_worker() -> bool {
    let sql = "SELECT FROM pg_dist_local_group WHERE groupid <> 0";
    has_citus() && as_extension_owner(|| Query::stable(sql).run()) > 0
}

/// Refuses an action whose state only the coordinator keeps.
pub fn require_coordinator(action: &str) -> Result<()> {
    if !is_worker() {
        return Ok(());
    }
    Err(Kind::Unsupported
        .error(format!("cannot {action} on a Citus worker"))
        .hint("Connect to the coordinator, and call this in a statement that names no distributed table."))
}

/// Why a guard cannot work on a table's shards; `None` if it can, or if the table has none.
pub fn problem(table: Oid, id: i64) -> Result<Option<Error>> {
    if !is_distributed(table)? {
        return Ok(None);
    }
    let sql = "SELECT problem, fix FROM freshness_internal.sharding_problem($1, $2) WHERE problem IS NOT NULL";
    let query = Query::stable(sql).bind(table).bind(id);
    as_extension_owner(|| query.first(|row| Ok(Kind::Unsupported.error(row.get::<&str>(0)?).hint(row.get::<&str>(1)?))))
}

/// Refuses to take the connection's time zone for the user's, if another server made the connection.
pub fn require_own_time_zone() -> Result<()> {
    let client = setting(c"application_name").unwrap_or_default();
    if !client.starts_with("postgres_fdw") && !client.starts_with("citus_internal") {
        return Ok(());
    }
    Err(Kind::Unsupported
        .error("a shard does not know your connection's time zone")
        .hint("Name the time zone, in the last argument."))
}

/// The same checks, for the extension's SQL.
mod sql {
    use pgrx::pg_extern;

    use crate::pg::sys::call::Text;
    use crate::pg::sys::datum::Oid;
    use crate::pg::sys::error::SqlResult;

    #[pg_extern(sql = false)]
    fn is_distributed(table: Oid) -> SqlResult<bool> {
        Ok(super::is_distributed(table)?)
    }

    #[pg_extern(sql = false)]
    fn require_undistributed(table: Oid, action: Text) -> SqlResult<()> {
        Ok(super::require_undistributed(table, &action)?)
    }

    #[pg_extern(sql = false)]
    fn require_coordinator(action: Text) -> SqlResult<()> {
        Ok(super::require_coordinator(&action)?)
    }
}
