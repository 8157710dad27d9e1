//! The one place where monitoring reads a guarded row's presence and time. The SQL is about a row aliased `t`.
//!
//! A row's age comes from `assess_row`, for each field class.

use pgrx::pg_extern;

use crate::pg::guard::layout::{Column, Guard};
use crate::pg::guard::lookup;
use crate::pg::sys::call::Call;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Record;
use crate::pg::sys::table::Table;

/// A condition that holds unless the row is a tombstone. It is never NULL.
pub fn is_live(guard: &Guard) -> String {
    guard.tombstone.as_ref().map_or_else(|| "true".to_owned(), |column| column.live_condition("t"))
}

/// When the row was last written, as a `timestamptz`.
fn observed_at(guard: &Guard) -> String {
    let zone = guard.observed_at.zone.map(|zone| format!(" AT TIME ZONE '{}'", zone.name().replace('\'', "''")));
    format!("(t.{}{})", guard.observed_at.sql_name(), zone.unwrap_or_default())
}

/// The column in which an audit's reading says that the item is gone.
pub fn tombstone_column(guard: &Guard) -> Column {
    guard.tombstone.clone().unwrap_or_else(|| Column::flag("tombstoned"))
}

/// Whether a value of that column says so.
pub fn is_tombstone(value: Json<'_>) -> bool {
    !matches!(value, Json::Null | Json::Bool(false))
}

/// `(is_live, observed_at)`, for the audit's queries.
#[pg_extern(sql = false)]
fn stored_row<'a>(call: Call<'a>, target: Oid) -> SqlResult<Record<'a>> {
    let guard = lookup::required(&Table::open(target)?)?;
    Ok(call.record(&[&is_live(&guard), &observed_at(&guard)]))
}
