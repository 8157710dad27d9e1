//! Whether the endpoint that brings a row is down, for its verdicts.

use super::definition::covers;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::pg::sys::table::Table;

/// When the breaker of a field class's endpoint opened, as the calling statement sees it.
pub fn down_since(guard_id: i64, source_value: &str, field_class: &str) -> Result<Option<Timestamp>> {
    let endpoints = Table::own("endpoint")?;
    let sources = endpoints.stable_cursor("endpoint_guard", 2)?.map(&[&guard_id, &source_value], |row| {
        let is_own = covers(row.get::<Option<Vec<String>>>("field_classes")?.as_deref(), field_class);
        Ok(is_own.then_some(row.get::<i32>("source_id")?))
    })?;
    let Some(source_id) = sources.into_iter().flatten().next() else { return Ok(None) };
    let gates = Table::own("queue_gate")?;
    Ok(gates.stable_cursor("queue_gate_pkey", 1)?.first(&[&source_id], |row| row.get("opened_at"))?.flatten())
}
