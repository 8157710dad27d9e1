//! The one place where monitoring reads a guarded row's presence and time. The SQL is about a row aliased `t`.
//!
//! A row's age comes from `assess_row`, for each field class.

use crate::model::error::Result;
use crate::pg::guard::layout::{Column, Guard};
use crate::pg::guard::lookup;
use crate::pg::sys::call::export;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Record;
use crate::pg::sys::table::Table;

export!(stored_row);

/// A condition that holds unless the row is a tombstone. It is never NULL.
pub fn is_live(guard: &Guard) -> String {
    guard
        .tombstone
        .as_ref()
        .map_or_else(|| "true".to_owned(), |column| format!("(t.{} IS NOT TRUE)", column.sql_name()))
}

/// When the row was last written, as a `timestamptz`.
fn observed_at(guard: &Guard) -> String {
    format!("t.{}", guard.observed_at.sql_name())
}

/// The column in which an audit's reading says that the item is gone.
pub fn tombstone_column(guard: &Guard) -> Column {
    guard.tombstone.clone().unwrap_or_else(|| Column::flag("tombstoned"))
}

/// Whether a value of that column says so.
pub fn is_tombstone(value: Json<'_>) -> bool {
    value.unquoted() == Some("true")
}

/// `(is_live, observed_at)`, for the audit's queries.
fn stored_row<'a>(target: Oid) -> Result<Record<'a, 2>> {
    let guard = lookup::required(&Table::open(target)?)?;
    Ok(Record([is_live(&guard).into(), observed_at(&guard).into()]))
}
