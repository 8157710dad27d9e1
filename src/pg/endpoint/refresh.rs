//! `request_refresh`: asking for keys ahead of the rest. It only appends notes, so it is safe inside a checkout.

use std::collections::HashMap;

use pgrx::pg_extern;

use super::definition::Endpoint;
use super::duty;
use super::keys::{self, Partial};
use super::notes::{News, Note};
use crate::model::endpoint::key::LISTING;
use crate::model::error::{Error, Kind, Result};
use crate::model::time::Timestamp;
use crate::pg::guard::field::{Field, Given, Objects};
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::guard::{claim, lookup};
use crate::pg::sys::backend::{check_for_interrupts, write_time};
use crate::pg::sys::call::NotNull;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_maintenance;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const MAY_INSERT: &str = "SELECT pg_catalog.has_table_privilege($1, 'insert')";

/// Wakes the workers when the transaction commits.
pub fn notify() {
    Query::volatile("NOTIFY freshness_requests").run();
}

/// Returns how many of the keys have an endpoint.
#[pg_extern(sql = false)]
fn request_refresh(target: NotNull<Oid>, keys: Json<'_>, at: Option<Timestamp>) -> SqlResult<i64> {
    let (table, at) = (Table::open(target.0)?, write_time(at)?);
    let guard = lookup::required(&table)?;
    let mut asker = Asker::new(&table, &guard)?;
    let (mut scratch, mut count) = (Scratch::new(), 0);
    for (number, key) in (1..).zip(keys.objects("keys")?) {
        check_for_interrupts();
        count += i64::from(scratch.run(|memory| {
            let given = asker.objects.read(key)?;
            let row = keys::read_key(memory, &mut asker.fields[..guard.key.len()], number, |place| given[place])?;
            let named = match (given.get(guard.key.len()), asker.fields.get_mut(guard.key.len())) {
                (Some(&given @ Given::Json(_)), Some(field)) => {
                    field.read(memory, number, given, true)?.map(|value| field.column.source_text(value)).transpose()?
                }
                _ => None,
            };
            asker.ask(key, &row, named.map(Into::into), at)
        })?);
    }
    if count > 0 {
        notify();
    }
    Ok(count)
}

/// The caller, and what it may ask for.
struct Asker<'t> {
    table: &'t Table,
    guard: &'t Guard,
    /// The key's, and then the source column's if that is not among them.
    fields: Vec<Field>,
    objects: Objects<'t>,
    may_read: bool,
    may_add: bool,
    /// Two at most, which is enough to tell if there is just one.
    some_endpoints: Vec<Endpoint>,
    by_source: HashMap<String, Vec<Endpoint>>,
}

impl<'t> Asker<'t> {
    fn new(table: &'t Table, guard: &'t Guard) -> Result<Self> {
        let loose_source = guard.source.iter().filter(|source| !guard.key.iter().any(|column| column.is(source)));
        let fields: Vec<Field> = guard.key.iter().chain(loose_source).map(Field::new).collect();
        let may_insert = Query::stable(MAY_INSERT).bind(table.oid()).first(|row| row.get(0))? == Some(true);
        let may_read = fields.iter().all(|field| table.may_select(&field.column.name));
        if !may_read && !duty::may_call("claim")? {
            let error = Kind::InsufficientPrivilege.error(format!("permission denied for table {}", table.name()));
            return Err(error.hint("To ask for a refresh, a role needs SELECT on the table's key, or the queue duty."));
        }
        claim::check(table, guard)?;
        let some_endpoints = Endpoint::of_rows(guard.id(), None)?;
        if some_endpoints.is_empty() {
            let error = Kind::NotInPrerequisiteState.error(format!("table \"{}\" has no endpoint", table.name()));
            return Err(error.hint("Give it one with freshness.set_endpoint."));
        }
        let (objects, may_add) = (Objects::new(table, fields.iter()), may_insert && !table.has_row_security());
        Ok(Self { table, guard, fields, objects, may_read, may_add, some_endpoints, by_source: HashMap::new() })
    }

    /// Leaves a note for each endpoint of the key's source, and returns whether there is any.
    fn ask(
        &mut self,
        key: Container<'_>,
        row: &Partial<'_>,
        named_source: Option<String>,
        at: Timestamp,
    ) -> Result<bool> {
        let guard = self.guard;
        let is_in_key = self.fields.len() == guard.key.len();
        // Whoever may add a key needs no row for it, unless that must tell its source.
        let source = match if is_in_key && self.may_add { None } else { self.stored_source(row)? } {
            Some(source) => source,
            None if !self.may_add => return Err(self.no_such_row(key)),
            None if is_in_key => guard.source_of(row)?.into_owned(),
            None => named_source.map_or_else(|| self.only_source(key), Ok)?,
        };
        if !self.by_source.contains_key(&source) {
            self.by_source.insert(source.clone(), Endpoint::of_rows(guard.id(), Some(&source))?);
        }
        let endpoints = &self.by_source[&source];
        for endpoint in endpoints {
            let (item, key_hash) = match endpoint.is_listing() {
                true => (LISTING.to_owned(), None),
                false => (keys::item_key(guard, row)?, Some(guard.key_hash(row)?)),
            };
            if !endpoint.can_ask_for(&item) {
                let error =
                    Kind::InvalidParameter.error(format!("key {} cannot be put in a URL", Json::Object(key).text()));
                return Err(error.hint("A key is at most 2,000 bytes, and in a path it cannot be . or .. alone."));
            }
            Note { key: item, key_hash, news: News::Requested(at) }.file(endpoint.class_id)?;
        }
        Ok(!endpoints.is_empty())
    }

    /// The source of the key's row, live or not, if the caller can see one.
    fn stored_source(&self, key: &Partial<'_>) -> Result<Option<String>> {
        let guard = self.guard;
        let source = guard.source.as_ref().map_or(String::new(), Column::sql_name);
        let sql = format!("SELECT {source} FROM {} WHERE {}", self.table.sql_name(), guard.key_condition());
        let query = guard.key.iter().fold(Query::volatile(&sql), |query, column| query.bind(key.get(column)));
        let find = || {
            query.first(|row| {
                guard.source.as_ref().map_or(Ok(String::new()), |source| Ok(source.source_text(row.value(0))?.into()))
            })
        };
        if self.may_read { find() } else { as_maintenance(self.table, find) }
    }

    /// The source of a new key that does not name one.
    fn only_source(&self, key: Container<'_>) -> Result<String> {
        let source = &self.some_endpoints[0].source_value;
        if self.some_endpoints.len() == 1 {
            return Ok(source.clone());
        }
        let error = Kind::NullValue.error(format!("new key {} does not name its source", Json::Object(key).text()));
        Err(error.hint("Add the guard's source column to the object."))
    }

    /// The same whether the row is hidden or not there.
    fn no_such_row(&self, key: Container<'_>) -> Error {
        Kind::InsufficientPrivilege
            .error(format!(
                "permission denied to fetch new key {} into table {}",
                Json::Object(key).text(),
                self.table.name()
            ))
            .hint("For a key whose row it cannot see, a role needs INSERT on the table, free of row-level security.")
    }
}
