//! A guard's disputes, as one statement sees them.

use std::collections::HashMap;

use crate::model::error::Result;
use crate::pg::guard::dispute::names;
use crate::pg::sys::rows::Row;
use crate::pg::sys::table::Table;

/// A statement looks up this many rows one by one, and then takes it that more will come.
const PROBES: usize = 32;
/// With more disputes than this, it goes on looking them up.
const MOST_LOADED: usize = 100_000;

pub struct Disputes {
    guard: i64,
    probes: usize,
    /// Each key's disputed columns, once all are known.
    all: Option<HashMap<String, Vec<String>>>,
}

impl Disputes {
    /// `None` if it has none, as is usual.
    pub fn of(guard: i64) -> Result<Option<Self>> {
        let any = Table::own("dispute")?.stable_cursor("dispute_pkey", 1)?.first(&[&guard], |_| Ok(()))?;
        Ok(any.map(|()| Self { guard, probes: 0, all: None }))
    }

    /// Runs `body` on a key's disputed columns.
    pub fn with<T>(&mut self, key: &str, body: impl FnOnce(&[String]) -> T) -> Result<T> {
        let (guard, columns) = (self.guard, |row: Row<'_>| row.get("columns").map(names));
        self.probes += 1;
        if self.probes == PROBES {
            let (table, entry) = (Table::own("dispute")?, |row: Row<'_>| Ok((row.get("key")?, columns(row)?)));
            let loaded = table.stable_cursor("dispute_pkey", 1)?.map_some(MOST_LOADED, &[&guard], entry)?;
            self.all = (loaded.len() < MOST_LOADED).then(|| loaded.into_iter().collect());
        }
        if let Some(all) = &self.all {
            return Ok(body(all.get(key).map_or(&[], Vec::as_slice)));
        }
        let found = Table::own("dispute")?.stable_cursor("dispute_pkey", 2)?.first(&[&guard, &key], columns)?;
        Ok(body(&found.unwrap_or_default()))
    }
}
