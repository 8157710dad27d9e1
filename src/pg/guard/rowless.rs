//! Tombstones that have no row in their table.
//!
//! One races with an insert of its key, and no unique index spans the two tables. So each side writes first and then
//! looks for the other, committed or not, as exclusion constraints do.

use std::cmp::Ordering;

use super::column::{Column, Columns};
use super::current::{self, concurrent_write};
use super::deletion::Deletion;
use super::layout::Guard;
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{Presence, Stored};
use crate::model::guard::key;
use crate::model::time::Timestamp;
use crate::pg::sys::datum::Value;
use crate::pg::sys::dirty::KeyProbe;
use crate::pg::sys::index::Index;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Input;

pub struct Rowless {
    /// Tells this tombstone from one that replaces it.
    pub place: u64,
    key: String,
    epoch: Option<String>,
    pub version: String,
    pub as_of: Timestamp,
}

impl Rowless {
    /// Whether the guard has any, committed or not.
    pub fn any(guard: &Guard) -> Result<bool> {
        current::any("tombstone", guard.id())
    }

    /// For a batch, which looks for every key.
    pub fn watch() -> Result<KeyProbe> {
        KeyProbe::new(Table::own("tombstone")?, &Index::own("tombstone_pkey")?)
    }

    /// The tombstone of a row's key. `rules_out` may know more cheaply that a spelling has none.
    pub fn find<'a>(guard: &Guard, row: &impl Columns<'a>, rules_out: impl Fn(&str) -> bool) -> Result<Option<Self>> {
        // Release 0.1.0 stored long keys in full, if they fitted the index.
        let full = guard.full_key_text(row)?;
        for key in key::digest(&full).iter().chain([&full]).filter(|key| !rules_out(key)) {
            let found = current::find("tombstone", &[&guard.id(), key], |row| {
                let (place, key) = (row.tid(), key.clone());
                Ok(Self {
                    place,
                    key,
                    epoch: row.get("epoch")?,
                    version: row.get("version")?,
                    as_of: row.get("as_of")?,
                })
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Its epoch or version, as a value of that column.
    pub fn value<'a>(&self, memory: Memory<'a>, guard: &Guard, column: &Column) -> Value<'a> {
        let text = if column.is(&guard.version) { Some(&self.version) } else { self.epoch.as_ref() };
        text.map_or(Value::null(column.kind.oid()), |text| {
            Input::new(column.kind).read(memory, Some(text)).unwrap_or_else(|error| error.rethrow())
        })
    }

    /// This tombstone as the stored state that `write` meets.
    pub fn against<'a>(&self, guard: &Guard, write: &impl Columns<'a>) -> Result<Stored> {
        let compare = |column: &Column| {
            memory::with_current(|memory| column.kind.compare(write.get(column), self.value(memory, guard, column)))
        };
        let order = guard.ordering_columns().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        let unversioned = order.is_eq() && Deletion::find(guard.id(), &guard.key_text(write)?, self.as_of)?.is_some();
        let dates = Dates { observed_at: Some(self.as_of), source_as_of: None };
        Ok(Stored { unversioned, ..Stored::new(Presence::Rowless, dates, order) })
    }

    /// Keeps `row`'s key and version as a tombstone, in place of `old`. False if somebody else wrote it first.
    pub fn store<'a>(guard: &Guard, row: &impl Columns<'a>, old: Option<&Self>) -> Result<bool> {
        let sql = "INSERT INTO freshness.tombstone AS t VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (guard_id, key) DO UPDATE SET epoch = $3, version = $4, as_of = $5
                   WHERE (t.epoch, t.version, t.as_of) IS NOT DISTINCT FROM ($6, $7, $8)";
        let epoch =
            guard.epoch.as_ref().map(|column| column.kind.portable_text(row.get(column))).transpose()?.flatten();
        let key = old.map_or_else(|| guard.key_text(row), |old| Ok(old.key.clone()))?;
        let query = Query::volatile(sql).bind(guard.id()).bind(key);
        let query = query.bind(epoch).bind(guard.version_text(row)?).bind(guard.dates(row)?.stored());
        let query = query
            .bind(old.and_then(|old| old.epoch.clone()))
            .bind(old.map(|old| old.version.clone()))
            .bind(old.map(|old| old.as_of));
        Ok(as_extension_owner(|| query.run()) == 1)
    }

    /// Removes it, since its key now has a row. That row keeps others from changing it meanwhile.
    pub fn remove(&self, guard: &Guard) -> Result<()> {
        let query = Query::volatile("DELETE FROM freshness.tombstone WHERE guard_id = $1 AND key = $2")
            .bind(guard.id())
            .bind(self.key.as_str());
        if as_extension_owner(|| query.run()) == 1 { Ok(()) } else { Err(concurrent_write(&self.key)) }
    }
}
