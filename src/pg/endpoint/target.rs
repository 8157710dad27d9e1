//! An endpoint's table: whether the two still fit, and reading and writing it as its owner.

use std::rc::Rc;

use pgrx::pg_extern;

use super::definition::{Endpoint, covers};
use super::keys::{self, Partial};
use super::trigger;
use crate::model::endpoint::key;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::settings::Absent;
use crate::model::rate::learner::harm_curve::HarmCurve;
use crate::pg::guard::field::{Field, Given};
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::guard::{claim, lookup};
use crate::pg::rate::harm::EndpointHarm;
use crate::pg::sys::call::Encoded;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::{as_restricted_owner, as_table_owner, name_of};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;

/// Errors that say nothing of an answer: a lost race, a cancel, or a server in trouble. They are the caller's to retry.
const CALLERS_ERRORS: [&str; 7] = ["08", "25", "40", "53", "55P03", "57", "58"];

pub struct Target<'e> {
    pub endpoint: &'e Endpoint,
    pub table: Table,
    pub guard: Rc<Guard>,
    /// The endpoint's field classes, as places among the guard's.
    pub classes: Vec<usize>,
}

impl<'e> Target<'e> {
    /// Fails if the table has gone, or no longer fits.
    pub fn open(endpoint: &'e Endpoint) -> Result<Self> {
        Self::of(endpoint, Table::open(claim::holder(endpoint.guard_id)?.ok_or_else(unguarded)?)?)
    }

    /// As [`Self::open`], but `None` if it would have to wait for the table.
    pub fn try_open(endpoint: &'e Endpoint) -> Result<Option<Self>> {
        let table = Table::open_unless_locked(claim::holder(endpoint.guard_id)?.ok_or_else(unguarded)?);
        table.map(|table| Self::of(endpoint, table)).transpose()
    }

    fn of(endpoint: &'e Endpoint, table: Table) -> Result<Self> {
        let guard = lookup::guard_of(&table)?.filter(|guard| guard.id() == endpoint.guard_id).ok_or_else(unguarded)?;
        let classes = class_places(&guard, endpoint.field_classes.as_deref());
        let target = Self { endpoint, table, guard, classes };
        target.check()?;
        Ok(target)
    }

    /// Refuses an endpoint that names what the table lacks, or whose answers could never be written.
    fn check(&self) -> Result<()> {
        let Self { endpoint, guard, .. } = self;
        let misfit = |kind: Kind, message: String, hint: &str| Err(kind.error(message).hint(hint));
        let names = || keys::own_columns(guard).map(|column| column.name.as_str());
        let is_source = |name: &str| guard.source.as_ref().is_some_and(|source| source.name == name);
        let key = names().collect::<Vec<_>>().join("}, {");
        if let Some(name) = endpoint.url.names().find(|&name| !is_source(name) && names().all(|own| own != name)) {
            let message = format!("url names \"{name}\", which is not in the key of table \"{}\"", self.table.name());
            return misfit(Kind::UndefinedColumn, message, &format!("Its key is {{{key}}}."));
        }
        if !endpoint.is_listing() && !names().eq(&endpoint.key_columns) {
            let hint = format!("Name all of {{{key}}}, or none for a listing.");
            return misfit(Kind::InvalidParameter, "url names only a part of the key".to_owned(), &hint);
        }
        if guard.source.is_some() == endpoint.source_value.is_empty() {
            let message = "the guard's source_column has changed since the endpoint was set".to_owned();
            return misfit(Kind::NotInPrerequisiteState, message, "Drop the endpoint, and set it again.");
        }
        let is_class = |name: &&String| guard.classes.iter().any(|(class, _)| class == *name);
        if let Some(name) = endpoint.field_classes.iter().flatten().find(|name| !is_class(name)) {
            let message = format!("table \"{}\" has no field class \"{name}\"", self.table.name());
            return misfit(Kind::UndefinedObject, message, "The view freshness.guards lists its classes, in fields.");
        }
        if self.classes.len() < guard.classes.len() && guard.settings.absent != Absent::Keep {
            let message = "an endpoint for only some field classes needs a guard that keeps the others".to_owned();
            return misfit(Kind::NotInPrerequisiteState, message, "Guard the table with absent => 'keep'.");
        }
        let is_given =
            |name: &String| self.given_columns().any(|column| column.name == *name) || *name == guard.observed_at.name;
        if let Some((name, _)) = endpoint.columns.iter().find(|(name, _)| !is_given(name)) {
            let hint = "Map key, version and time columns, and the feed columns of the endpoint's field classes.";
            return misfit(
                Kind::UndefinedColumn,
                format!("columns names \"{name}\", which an answer cannot set"),
                hint,
            );
        }
        Ok(())
    }

    /// The feed columns of the endpoint's field classes.
    pub fn feed_columns(&self) -> impl Iterator<Item = &Column> {
        self.classes.iter().flat_map(|&class| &self.guard.classes[class].1)
    }

    /// The columns that an answer may bring, the key's first.
    pub fn given_columns(&self) -> impl Iterator<Item = &Column> {
        let guard = &*self.guard;
        let versions = guard.ordering_columns().filter(|column| !column.is(&guard.observed_at));
        let bookkeeping = guard.source_as_of.iter().chain(&guard.valid_until).chain(&guard.tombstone);
        keys::own_columns(guard).chain(versions).chain(bookkeeping).chain(self.feed_columns())
    }

    /// How many of each row's coming changes will hurt the endpoint's decision. Empty if any change does.
    pub fn harm_curves<'k>(&self, keys: impl Iterator<Item = &'k str>) -> Result<Vec<Option<HarmCurve>>> {
        let harm =
            EndpointHarm::load(&self.guard, &self.endpoint.source_value, &self.classes, &self.endpoint.decision)?;
        if harm.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.attempt(|| self.live_rows(keys, |row| harm.curve(row))).unwrap_or_default())
    }

    /// An item's key as `row_key` spells it.
    pub fn key_json<'m>(&self, memory: Memory<'m>, key: &str) -> Result<Json<'m>> {
        let parts = key::split(key, self.endpoint.key_columns.len());
        let (mut parts, mut members) = (parts.iter(), Vec::with_capacity(self.guard.key.len()));
        for column in &self.guard.key {
            let is_source = self.guard.source.as_ref().is_some_and(|source| source.is(column));
            let text = if is_source { None } else { parts.next() }.map_or(&*self.endpoint.source_value, |part| part);
            members.push((column.name.as_str(), keys::part_json(memory, column, text)?));
        }
        Ok(Json::object(memory, members))
    }

    /// Runs `body` as the table's owner, and undoes it if it fails. The inner error says why it did.
    ///
    /// The caller chose the connection's `search_path`, so the owner's triggers get the one that set the endpoint.
    pub fn attempt<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T, String> {
        let is_same_owner = name_of(self.table.owner()) == self.endpoint.owner;
        let path = if is_same_owner { self.endpoint.search_path.as_str() } else { "pg_catalog, pg_temp" };
        let run =
            || trigger::as_own_writes(self.endpoint.class_id, || as_restricted_owner(&self.table, Some(path), body));
        match transaction::attempt(run, Result::is_ok) {
            Ok(result) => result.map_err(|error| error.to_string()),
            Err(error) if CALLERS_ERRORS.iter().any(|code| error.is(code)) => error.rethrow(),
            Err(error) => Err(error.message()),
        }
    }

    /// The SQL for every column that the guard reads, in the order that [`Self::guarded_row`] takes.
    pub fn select(&self) -> String {
        let names: Vec<String> = self.guarded_columns().map(Column::sql_name).collect();
        format!("SELECT {} FROM {}", names.join(", "), self.table.sql_name())
    }

    pub fn guarded_row<'a>(&self, row: Row<'a>) -> Partial<'a> {
        let cells = Cells::from(row);
        Partial(self.guarded_columns().enumerate().map(|(place, column)| (column.index, cells.value(place))).collect())
    }

    /// Reads the live row of each of these items, if it has one. Call it within [`Self::attempt`].
    pub fn live_rows<'k, T>(
        &self,
        keys: impl Iterator<Item = &'k str>,
        mut read: impl FnMut(&Partial<'_>) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        let (guard, sql) = (&*self.guard, format!("{} WHERE {}", self.select(), self.guard.key_condition()));
        let mut fields: Vec<Field> = guard.key.iter().map(Field::new).collect();
        let find = |key| {
            memory::with_current(|memory| {
                let key = self.key_values(memory, &mut fields, key)?;
                let query = guard.key.iter().fold(Query::volatile(&sql), |query, column| query.bind(key.get(column)));
                let found = as_table_owner(&self.table, || {
                    query.first(|row| {
                        let row = self.guarded_row(row);
                        let is_own = guard.is_live(&row)? && guard.source_of(&row)? == self.endpoint.source_value;
                        is_own.then(|| read(&row)).transpose()
                    })
                });
                Ok(found?.flatten())
            })
        };
        keys.map(find).collect()
    }

    /// An item's key in the types of its columns, which `fields` reads.
    pub fn key_values<'m>(&self, memory: Memory<'m>, fields: &mut [Field], key: &str) -> Result<Partial<'m>> {
        let key = self.key_json(memory, key)?;
        keys::read_key(memory, fields, 1, |place| {
            key.member(&self.guard.key[place].name).map_or(Given::Missing, Given::Json)
        })
    }

    fn guarded_columns(&self) -> impl Iterator<Item = &Column> {
        self.guard.key.iter().chain(self.guard.written())
    }
}

/// The places among a guard's classes of those with these names, or of all.
pub fn class_places(guard: &Guard, field_classes: Option<&[String]>) -> Vec<usize> {
    (0..guard.classes.len()).filter(|&class| covers(field_classes, &guard.classes[class].0)).collect()
}

fn unguarded() -> Error {
    Kind::NotInPrerequisiteState.error("its table is no longer guarded").hint("Call freshness.guard() on it.")
}

/// Why an endpoint makes no requests.
#[pg_extern(sql = false)]
fn endpoint_problem(class_id: i32) -> SqlResult<Option<Encoded<String>>> {
    let Some(endpoint) = Endpoint::of_class(class_id)? else { return Ok(None) };
    Ok(Target::try_open(&endpoint).err().map(|error| Encoded(error.to_string())))
}
