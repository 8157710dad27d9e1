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

/// Those in a range of pages, of the table or of each partition, spelled as the guard counts them. Even planning a
/// query can run the owner's code, so it runs as the owner.
#[pg_extern(sql = false)]
fn sources_in_pages(target: Oid, first: i64, end: i64) -> SqlResult<Encoded<Vec<String>>> {
    let table = Table::open(target)?;
    let guard = lookup::required(&table)?;
    let Some(source) = &guard.source else { return Ok(Encoded(Vec::new())) };
    let (column, name, is_live) = (source.sql_name(), table.sql_name(), is_live(&guard));
    let sql =
        format!("SELECT DISTINCT {column} FROM {name} t WHERE t.ctid >= $1::tid AND t.ctid < $2::tid AND {is_live}");
    let query = Query::stable(&sql).bind(format!("({first},0)")).bind(format!("({end},0)"));
    Ok(Encoded(as_maintenance(&table, || query.map(|row| Ok(source.source_text(row.value(0))?.into_owned())))?))
}
