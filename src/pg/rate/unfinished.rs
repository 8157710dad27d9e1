//! Where a run of `learn` or `replan` keeps its place between shares.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::store::QUEUE;
use crate::model::error::Result;
use crate::model::rate::learner::stored;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;

/// A table's or a source's place. The caller holds the lock that keeps its runs apart.
#[derive(Clone, Copy)]
pub struct Unfinished {
    guard_id: i64,
    source_id: i32,
}

impl Unfinished {
    pub fn of_guard(guard_id: i64) -> Self {
        Self { guard_id, source_id: 0 }
    }

    pub fn of_source(source_id: i32) -> Self {
        Self { guard_id: QUEUE, source_id }
    }

    /// Takes out what was kept. What another release left is dropped, and the run starts again.
    pub fn take<T: DeserializeOwned>(self) -> Result<Option<T>> {
        let sql = "DELETE FROM freshness.unfinished_run WHERE (guard_id, source_id) = ($1, $2) RETURNING state";
        let query = Query::volatile(sql).bind(self.guard_id).bind(self.source_id);
        Ok(as_extension_owner(|| query.first(|row| Ok(stored::decode(row.get(0)?).ok())))?.flatten())
    }

    pub fn keep(self, state: &impl Serialize) {
        let (sql, state) = ("INSERT INTO freshness.unfinished_run VALUES ($1, $2, $3)", stored::encode(state));
        as_extension_owner(|| {
            Query::volatile(sql).bind(self.guard_id).bind(self.source_id).bind(state.as_slice()).run()
        });
    }
}
