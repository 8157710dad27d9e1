//! The sources that a guarded table holds.

use crate::model::error::Result;
use crate::pg::guard::layout::source_text;
use crate::pg::guard::lookup;
use crate::pg::sys::call::export;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::maintenance::as_maintenance;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

export!(live_sources);

/// Spelled as the guard counts them. Even planning a query can run the owner's code, so it runs as the owner.
fn live_sources(target: Oid) -> Result<Vec<String>> {
    let table = Table::open(target)?;
    let guard = lookup::required(&table)?;
    let Some(source) = &guard.source else { return Ok(Vec::new()) };
    let dead = guard.tombstone.as_ref().map_or_else(|| "false".to_owned(), |tombstone| tombstone.sql_name());
    let sql = format!("SELECT DISTINCT {} FROM {} WHERE {dead} IS NOT TRUE", source.sql_name(), table.sql_name());
    as_maintenance(&table, || Query::stable(&sql).map(|row| Ok(source_text(source, row.value(0))?.into_owned())))
}
