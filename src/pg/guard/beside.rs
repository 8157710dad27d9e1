//! What a guard keeps beside its table and must see as it is now: row-less tombstones and snapshot horizons.
//!
//! A row-less tombstone races with an insert of its key, and no unique index spans the two tables. So each side
//! writes first and then looks for the other, committed or not, as exclusion constraints do.

use std::cmp::Ordering;
use std::collections::HashMap;

use super::layout::{Column, Columns, Guard};
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::decide::{Presence, Stored};
use crate::model::time::Timestamp;
use crate::pg::sys::datum::{ToValue, Value};
use crate::pg::sys::dirty::KeyProbe;
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::index::Index;
use crate::pg::sys::invalidation;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Input;

/// Reads the row of one of the extension's tables that has this primary key, waiting for whoever is writing it.
pub fn find<T>(name: &str, key: &[&dyn ToValue], read: impl FnOnce(Row<'_>) -> Result<T>) -> Result<Option<T>> {
    let table = Table::own(name)?;
    memory::with_current(|memory| {
        let key: Vec<_> = key.iter().map(|value| value.to_value(memory)).collect();
        table.find_current(memory, &Index::own(&[name, "_pkey"].concat())?, &key)?.map(read).transpose()
    })
}

/// The horizons that a connection has read, and the count of catalog news at the time.
#[derive(Default)]
pub struct Horizons(u64, HashMap<String, Option<Timestamp>>);

/// The `as_of` of a source's last snapshot. The caller has locked the table for writing.
///
/// It can be remembered: a snapshot locks writers out and announces itself, and to get its lock is to hear the news.
pub fn horizon(guard: &Guard, source: &str) -> Result<Option<Timestamp>> {
    let (now, Horizons(read_at, known)) = (invalidation::count(), &mut *guard.horizons.borrow_mut());
    if std::mem::replace(read_at, now) != now || known.len() > 10_000 {
        known.clear();
    }
    if let Some(&horizon) = known.get(source) {
        return Ok(horizon);
    }
    let horizon = find("snapshot_horizon", &[&guard.id(), &source], |row| row.get("as_of"))?;
    known.insert(source.to_owned(), horizon);
    Ok(horizon)
}

/// Tells every connection that a horizon has moved.
pub fn announce_horizon() {
    invalidation::invalidate(own_relation("snapshot_horizon"));
}

/// A tombstone that has no row.
pub struct Rowless {
    /// Tells this tombstone from one that replaces it.
    pub place: u64,
    epoch: Option<String>,
    pub version: String,
    pub as_of: Timestamp,
}

impl Rowless {
    /// Whether the guard has any, committed or not.
    pub fn any(guard: &Guard) -> Result<bool> {
        Table::own("tombstone")?.may_have(&Index::own("tombstone_pkey")?, &[guard.id().into()])
    }

    /// For a batch, which looks for every key.
    pub fn watch() -> Result<KeyProbe> {
        KeyProbe::new(Table::own("tombstone")?, &Index::own("tombstone_pkey")?)
    }

    pub fn find(guard: &Guard, key: &str) -> Result<Option<Self>> {
        find("tombstone", &[&guard.id(), &key], |row| {
            Ok(Self {
                place: row.tid(),
                epoch: row.get("epoch")?,
                version: row.get("version")?,
                as_of: row.get("as_of")?,
            })
        })
    }

    /// Its epoch or version, as a value of that column.
    pub fn value<'a>(&self, memory: Memory<'a>, guard: &Guard, column: &Column) -> Value<'a> {
        let text = if column.index == guard.version.index { Some(&self.version) } else { self.epoch.as_ref() };
        text.map_or(Value::null(column.kind.oid()), |text| {
            Input::new(column.kind).read(memory, Some(text)).unwrap_or_else(|error| error.rethrow())
        })
    }

    /// This tombstone as the stored state that `write` meets.
    pub fn against<'a>(&self, guard: &Guard, write: &impl Columns<'a>) -> Stored {
        let compare = |column: &Column| {
            memory::with_current(|memory| column.kind.compare(write.get(column), self.value(memory, guard, column)))
        };
        let write_version =
            guard.ordering_columns().map(compare).find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        Stored { presence: Presence::Rowless, date: self.as_of, write_version }
    }

    /// Keeps `row`'s key and version as a tombstone, in place of `old`. False if somebody else wrote it first.
    pub fn store<'a>(guard: &Guard, row: &impl Columns<'a>, old: Option<&Self>) -> Result<bool> {
        let sql = "INSERT INTO freshness.tombstone AS t VALUES ($1, $2, $3, $4, $5)
                   ON CONFLICT (guard_id, key) DO UPDATE SET epoch = $3, version = $4, as_of = $5
                   WHERE (t.epoch, t.version, t.as_of) IS NOT DISTINCT FROM ($6, $7, $8)";
        let epoch =
            guard.epoch.as_ref().map(|column| column.kind.portable_text(row.get(column))).transpose()?.flatten();
        let query = Query::volatile(sql).bind(guard.id()).bind(guard.key_text(row)?);
        let query = query.bind(epoch).bind(guard.version_text(row)?).bind(guard.dates(row)?.stored());
        let query = query
            .bind(old.and_then(|old| old.epoch.clone()))
            .bind(old.map(|old| old.version.clone()))
            .bind(old.map(|old| old.as_of));
        Ok(as_extension_owner(|| query.run()) == 1)
    }

    /// Removes the tombstone of a key that now has a row. That row keeps others from changing it meanwhile.
    pub fn remove(guard: &Guard, key: &str) -> Result<()> {
        let query = Query::volatile("DELETE FROM freshness.tombstone WHERE guard_id = $1 AND key = $2")
            .bind(guard.id())
            .bind(key);
        if as_extension_owner(|| query.run()) == 1 { Ok(()) } else { Err(concurrent_write(key)) }
    }
}

/// The error for a race that only a retry can settle.
pub fn concurrent_write(key: &str) -> Error {
    Kind::SerializationFailure
        .error(format!("could not serialize access due to a concurrent write of key {key}"))
        .hint("The transaction might succeed if retried.")
}
