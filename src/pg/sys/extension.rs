//! The extension's own objects, found by schema: pgrx finds types by `search_path`.

use std::cell::RefCell;

use pgrx::pg_sys::{self, Datum, SysCacheIdentifier};

use super::datum::{Name, Oid};
use super::error::raise;
use super::snapshot::{ReadSnapshot, scan};
use super::{invalidation, text};
use crate::model::error::{Error, Kind};

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub(super) fn schema() -> Oid {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::get_namespace_oid(c"freshness".as_ptr(), false) }
}

/// One of the extension's types.
pub fn own_type(name: &str) -> Oid {
    // SAFETY: the cache's keys are a name and a schema.
    unsafe { cached_oid(SysCacheIdentifier::TYPENAMENSP, text::c_string(name).into(), schema().into()) }
}

/// The OID, which is the first column, of a catalog row.
///
/// # Safety
/// The datums are the cache's two keys.
pub(super) unsafe fn cached_oid(cache: SysCacheIdentifier::Type, first: Datum, second: Datum) -> Oid {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::GetSysCacheOid(cache as i32, 1, first, second, Datum::null(), Datum::null()) }
}

/// Whether `pg_catalog` has a table of this name.
pub fn catalog_exists(name: &str) -> bool {
    relation_in(pg_sys::PG_CATALOG_NAMESPACE.into(), name) != Oid::INVALID
}

fn relation_in(schema: Oid, name: &str) -> Oid {
    // SAFETY: a catalog look-up.
    unsafe { pg_sys::get_relname_relid(text::c_string(name), schema) }
}

/// One of the extension's tables or indexes. Every way to them leads through here, so this is where a library refuses
/// the tables of another version.
pub fn own_relation(name: &str) -> Oid {
    thread_local! {
        static KNOWN: RefCell<(u64, Vec<(String, Oid)>)> = const { RefCell::new((0, Vec::new())) };
    }
    // SAFETY: it reads a variable.
    if unsafe { pg_sys::creating_extension } {
        return relation_in(schema(), name);
    }
    let now = invalidation::count();
    let known = KNOWN.with_borrow(|(checked_at, known)| {
        (*checked_at == now).then(|| known.iter().find(|(other, _)| other == name).map(|found| found.1))
    });
    if known.is_none() {
        if let Some(other) = installed_version().filter(|version| version != VERSION) {
            raise(other_version(&other));
        }
        KNOWN.set((now, Vec::new()));
    }
    known.flatten().unwrap_or_else(|| {
        let oid = relation_in(schema(), name);
        KNOWN.with_borrow_mut(|(_, known)| known.push((name.to_owned(), oid)));
        oid
    })
}

/// `None` if the extension has been dropped.
pub(super) fn installed_version() -> Option<String> {
    let mut version = None;
    let found = scan(pg_sys::ExtensionRelationId, ReadSnapshot::Latest, |row| {
        if row.get::<Name>("extname")?.0 == "pg_freshness" {
            version = row.get("extversion")?;
        }
        Ok(())
    });
    found.map_or_else(|error| raise(error), |()| version)
}

/// The error for SQL that this library was not built with.
pub(super) fn other_version(installed: &str) -> Error {
    Kind::NotInPrerequisiteState
        .error(format!("the pg_freshness library is version {VERSION}, but this database has version {installed}"))
        .hint("Run ALTER EXTENSION pg_freshness UPDATE. If that has been done, reconnect.")
}

/// The error for one of the extension's relations that is not as it was installed.
#[cold]
pub(super) fn damaged(what: &str) -> Error {
    Kind::NotInPrerequisiteState
        .error(format!("{what} is missing or unusable"))
        .hint("If it was renamed or altered, undo that. If it is an invalid index, REINDEX it.")
}
