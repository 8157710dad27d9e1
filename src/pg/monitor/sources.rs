//! The sources that a guarded table holds.

use super::stored_row::is_live;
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
    let sql = format!("SELECT DISTINCT {} FROM {} t WHERE {}", source.sql_name(), table.sql_name(), is_live(&guard));
    as_maintenance(&table, || Query::stable(&sql).map(|row| Ok(source_text(source, row.value(0))?.into_owned())))
}
