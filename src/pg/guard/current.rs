//! Look-ups in the extension's own tables that see rows as they are now, and not as of any snapshot.

use crate::model::error::{Error, Kind, Result};
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::index::Index;
use crate::pg::sys::memory;
use crate::pg::sys::rows::Row;
use crate::pg::sys::table::Table;

/// Reads the row that has this primary key, waiting for whoever is writing it.
pub fn find<T>(name: &str, key: &[&dyn ToValue], read: impl FnOnce(Row<'_>) -> Result<T>) -> Result<Option<T>> {
    let table = Table::own(name)?;
    memory::with_current(|memory| {
        let key: Vec<_> = key.iter().map(|value| value.to_value(memory)).collect();
        table.find_current(memory, &Index::own(&[name, "_pkey"].concat())?, &key)?.map(read).transpose()
    })
}

/// Whether a guard has any row there, committed or not.
pub fn any(name: &str, guard: i64) -> Result<bool> {
    let table = Table::own(name)?;
    // These tables are often empty, and a file's size is cheaper to learn than what its index holds.
    Ok(table.pages() > 0 && table.may_have(&Index::own(&[name, "_pkey"].concat())?, &[guard.into()])?)
}

/// The error for a race that only a retry can settle.
pub fn concurrent_write(key: &str) -> Error {
    Kind::SerializationFailure
        .error(format!("could not serialize access due to a concurrent write of key {key}"))
        .hint("The transaction might succeed if retried.")
}
