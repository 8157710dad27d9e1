//! The sources that a guarded table holds.

use pgrx::pg_extern;

use super::stored_row::is_live;
use crate::pg::guard::lookup;
use crate::pg::sys::call::Encoded;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::role::as_maintenance;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// Spelled as the guard counts them. Even planning a query can run the owner's code, so it runs as the owner.
#[pg_extern(sql = false)]
fn live_sources(target: Oid) -> SqlResult<Encoded<Vec<String>>> {
    let table = Table::open(target)?;
    let guard = lookup::required(&table)?;
    let Some(source) = &guard.source else { return Ok(Encoded(Vec::new())) };
    let sql = format!("SELECT DISTINCT {} FROM {} t WHERE {}", source.sql_name(), table.sql_name(), is_live(&guard));
    Ok(Encoded(as_maintenance(&table, || {
        Query::stable(&sql).map(|row| Ok(source.source_text(row.value(0))?.into_owned()))
    })?))
}
