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

/// Each key's disputed columns.
type ByKey = HashMap<String, Vec<String>>;

pub struct Disputes {
    guard: i64,
    probes: usize,
    /// Once they have been read; there may have been too many to keep.
    all: Option<Option<ByKey>>,
}

impl Disputes {
    /// `None` if it has none, as is usual.
    pub fn of(guard: i64) -> Result<Option<Self>> {
        let any = Table::own("dispute")?.stable_cursor("dispute_pkey", 1)?.first(&[&guard], |_| Ok(()))?;
        Ok(any.map(|()| Self { guard, probes: 0, all: None }))
    }

    /// Runs `body` on a key's disputed columns.
    pub fn with<T>(&mut self, key: &str, body: impl FnOnce(&[String]) -> T) -> Result<T> {
        self.probes += 1;
        if self.probes >= PROBES
            && let Some(all) = self.all()?
        {
            return Ok(body(all.get(key).map_or(&[], Vec::as_slice)));
        }
        let found = Table::own("dispute")?.stable_cursor("dispute_pkey", 2)?.first(&[&self.guard, &key], columns)?;
        Ok(body(&found.unwrap_or_default()))
    }

    /// Whether any key's disputed columns pass `test`. Among too many to read, some are taken to.
    pub fn any(&mut self, test: impl Fn(&[String]) -> bool) -> Result<bool> {
        Ok(self.all()?.is_none_or(|all| all.values().any(|columns| test(columns))))
    }

    fn all(&mut self) -> Result<Option<&ByKey>> {
        if self.all.is_none() {
            let (table, entry) = (Table::own("dispute")?, |row: Row<'_>| Ok((row.get("key")?, columns(row)?)));
            let loaded = table.stable_cursor("dispute_pkey", 1)?.map_some(MOST_LOADED, &[&self.guard], entry)?;
            self.all = Some((loaded.len() < MOST_LOADED).then(|| loaded.into_iter().collect()));
        }
        Ok(self.all.as_ref().and_then(Option::as_ref))
    }
}

fn columns(row: Row<'_>) -> Result<Vec<String>> {
    row.get("columns").map(names)
}
