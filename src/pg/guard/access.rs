//! What the views need: a row's key and whether the current user could read a row.

use std::cell::OnceCell;
use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use pgrx::pg_extern;

use super::column::{Column, Columns};
use super::layout::Guard;
use super::log_reader::LogReader;
use super::lookup;
use crate::model::error::{Kind, Result};
use crate::model::guard::handover;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::statement_time;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::{as_extension_owner, current_user};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::{self, Table};
use crate::pg::sys::types::{Family, Input};

/// The table that claimed an id, as this statement's snapshot has it: a reader must not wait for a writer.
pub fn claimed_by(id: i64) -> Result<Option<Oid>> {
    let sql = "SELECT target FROM freshness.guard_claim WHERE guard_id = $1";
    as_extension_owner(|| Query::stable(sql).bind(id).first(|row| row.get(0)))
}

/// A guarded row's key, as the change log spells it.
#[pg_extern(sql = false)]
fn row_key<'a>(call: Call<'a>, offer: Composite<'a>) -> SqlResult<Json<'a>> {
    Ok(key_of(call.memory(), &*lookup::required_anywhere(&table_of_row(&offer)?)?, &offer)?)
}

pub fn key_of<'a>(memory: Memory<'a>, guard: &Guard, offer: &Composite<'a>) -> Result<Json<'a>> {
    offer.read(|row| guard.key_json(memory, &row))
}

/// The table that a row is from.
pub fn table_of_row(offer: &Composite<'_>) -> Result<Table> {
    let not_a_row =
        || Kind::WrongObjectType.error("offer is not a row of a table").hint("Pass the guarded table's alias.");
    Table::open(table::of_row_type(offer.row_type().0).ok_or_else(not_a_row)?)
}

/// How much of a guarded table the current user can read.
pub enum RowAccess {
    Nothing,
    Everything,
    Policies(Policies),
}

/// A guarded table in which row-level security decides.
pub struct Policies {
    pub guard: Rc<Guard>,
    /// These give the key and the source of every row, and of the one with a key.
    all: String,
    by_key: String,
    /// The columns that the policies read, but for the key's.
    watched: Vec<String>,
    columns: Vec<String>,
    unlogged_edit: OnceCell<Option<Timestamp>>,
}

/// Who has a visible row now, and since when. Its key may have changed hands before.
pub struct Tenure {
    source: String,
    since: Option<Timestamp>,
}

impl Tenure {
    /// Whether an entry of the logs is of the row's present source, and later than its last handover.
    pub fn covers(&self, source: &str, logged_at: Option<Timestamp>) -> bool {
        self.source == source && self.since.is_none_or(|since| logged_at > Some(since))
    }
}

/// The key and the source of a row that the policies let through.
pub struct Found<'g, 'a>(&'g Guard, Cells<'a>);

impl<'a> Columns<'a> for Found<'_, 'a> {
    fn get(&self, column: &Column) -> Value<'a> {
        self.1.value(self.0.key.iter().position(|own| own.is(column)).unwrap_or(self.0.key.len()))
    }
}

impl Policies {
    fn new(table: &Table, guard: Rc<Guard>) -> Result<Self> {
        let shown: Vec<String> = guard.key.iter().chain(&guard.source).map(Column::sql_name).collect();
        let all = format!("SELECT {} FROM {}", shown.join(", "), table.sql_name());
        let mut watched = guard.constraints(table.oid())?.policy_columns.clone().unwrap_or_default();
        watched.retain(|name| !guard.settings.key.contains(name));
        let columns = table.shape().columns().map(|index| table.shape().name(index).to_owned()).collect();
        let by_key = format!("{all} WHERE {}", guard.key_condition());
        Ok(Self { by_key, all, watched, columns, guard, unlogged_edit: OnceCell::new() })
    }

    /// Reads the row with this key, if the policies let it through.
    fn find<T>(&self, key: Json<'_>, read: impl FnOnce(&Found<'_, '_>) -> Result<T>) -> Result<Option<T>> {
        let Json::Object(key) = key else { return Ok(None) };
        memory::with_current(|memory| {
            let mut query = Query::stable(&self.by_key);
            for column in &self.guard.key {
                let Some(text) = key.get(&column.name).and_then(Json::unquoted) else { return Ok(None) };
                query = query
                    .bind(Input::new(column.kind).read(memory, Some(&text)).unwrap_or_else(|error| error.rethrow()));
            }
            query.first(|row| read(&Found(&self.guard, row.into())))
        })
    }

    /// `None` unless the policies let the row with this key through.
    pub fn tenure(&self, key: Json<'_>) -> Result<Option<Tenure>> {
        let guard = &self.guard;
        self.find(key, |row| {
            let (id, text, handovers) = (guard.id(), guard.key_text(row)?, Table::own("handover")?);
            let noted = handovers.stable_cursor("handover_pkey", 2)?.first(&[&id, &text], |row| row.get("at"))?;
            Ok(Tenure { source: guard.source_of(row)?.into_owned(), since: self.earlier_handover(key)?.max(noted) })
        })
    }

    /// Writers note a handover only while there are policies. Before that, the log shows it or an edit is noted.
    fn earlier_handover(&self, key: Json<'_>) -> Result<Option<Timestamp>> {
        if self.watched.is_empty() {
            return Ok(None);
        }
        let writes = LogReader::writes_of(self.guard.id(), key)?;
        let source = self.guard.source.as_ref().map(|column| column.name.as_str());
        let is_gone = |name: &str| self.guard.settings.columns().all(|(_, column)| column != name);
        let entries = writes.iter().map(|write| (&*write.layout, &write.entry));
        let last = handover::last(entries, &self.watched, source, is_gone);
        let logged = last.map(|entry| entry.logged_at.unwrap_or(Timestamp::NEG_INFINITY));
        let unowned = writes.first().and_then(|write| handover::unowned_until(&write.entry));
        // Release 0.1.0 noted no edits. Its entries are those that have no time.
        let reads_local = self.guard.local.iter().any(|column| self.watched.contains(&column.name));
        let unnoted = reads_local.then_some(Timestamp::NEG_INFINITY);
        Ok(logged.max(unowned).max(unnoted).max(self.last_unlogged_edit()?))
    }

    /// When a column that the policies read last changed in any row, with no trace. One that is gone may be renamed.
    fn last_unlogged_edit(&self) -> Result<Option<Timestamp>> {
        if let Some(&known) = self.unlogged_edit.get() {
            return Ok(known);
        }
        // It takes one step of the index for each column.
        let sql = "WITH RECURSIVE latest AS (
                       (SELECT column_name, at FROM freshness.unlogged_edit WHERE guard_id = $1 ORDER BY 1 DESC, 2 DESC LIMIT 1)
                       UNION ALL
                       SELECT e.* FROM latest l, LATERAL (
                           SELECT column_name, at FROM freshness.unlogged_edit
                           WHERE guard_id = $1 AND column_name < l.column_name ORDER BY 1 DESC, 2 DESC LIMIT 1) e)
                   SELECT max(at) FROM latest WHERE column_name = ANY ($2) OR column_name <> ALL ($3)";
        let query = Query::stable(sql).bind(self.guard.id()).bind(self.watched.clone()).bind(self.columns.clone());
        let last = as_extension_owner(|| query.first(|row| row.get::<Option<Timestamp>>(0)))?.flatten();
        Ok(*self.unlogged_edit.get_or_init(|| last))
    }

    /// Whether it is certain that they let no row of this source through.
    pub fn hides_source(&self, source: &str) -> Result<bool> {
        let is_plain = |column: &&Column| column.kind.family() == Family::Text && !source.is_empty();
        let Some(column) = self.guard.source.as_ref().filter(is_plain) else { return Ok(false) };
        let sql = format!("{} WHERE {} OPERATOR(pg_catalog.=) $1 LIMIT 1", self.all, column.sql_name());
        Ok(Query::stable(&sql).bind(source).run() == 0)
    }

    pub fn each_row(&self, mut visit: impl FnMut(&Found<'_, '_>) -> Result<()>) -> Result<()> {
        Query::stable(&self.all)
            .stream(1_000, |rows| rows.iter().try_for_each(|&row| visit(&Found(&self.guard, row.into()))))
    }
}

/// What a call site knows of the current user's rights, for one statement.
#[derive(Default)]
pub struct ReadRights {
    asked: Option<(Oid, Timestamp)>,
    of_guard: HashMap<i64, RowAccess>,
    whole: HashMap<i64, bool>,
    has_monitor_duty: Option<bool>,
}

/// Whether the current user could read the row with this key; with no key, every row.
#[pg_extern(sql = false)]
fn may_read(call: Call<'_>, id: Option<i64>, key: Option<Json<'_>>) -> SqlResult<bool> {
    Ok(id.map_or(Ok(false), |id| call.with_site(|rights: &mut ReadRights| rights.may_read(id, key)))?)
}

/// Whether the current user could read a whole table, or has the monitor duty.
#[pg_extern(sql = false)]
fn may_read_totals(call: Call<'_>, id: Option<i64>) -> SqlResult<bool> {
    Ok(call.with_site(|rights: &mut ReadRights| rights.may_read_totals(id.unwrap_or_default()))?)
}

/// Whether the current user could read an entry of the logs.
#[pg_extern(sql = false)]
fn may_read_entry(
    call: Call<'_>,
    id: Option<i64>,
    key: Option<Json<'_>>,
    source: Option<Text>,
    logged_at: Option<Timestamp>,
) -> SqlResult<bool> {
    let (Some(id), source) = (id, source.as_deref().unwrap_or_default()) else { return Ok(false) };
    Ok(call.with_site(|rights: &mut ReadRights| match (rights.of(id)?, key) {
        (RowAccess::Policies(policies), Some(key)) => {
            policies.tenure(key).map(|tenure| tenure.is_some_and(|tenure| tenure.covers(source, logged_at)))
        }
        (access, _) => Ok(matches!(access, RowAccess::Everything)),
    })?)
}

impl ReadRights {
    pub fn may_read(&mut self, id: i64, key: Option<Json<'_>>) -> Result<bool> {
        let Some(key) = key else { return self.may_read_whole(id) };
        match self.of(id)? {
            RowAccess::Policies(policies) => Ok(policies.find(key, |_| Ok(()))?.is_some()),
            access => Ok(matches!(access, RowAccess::Everything)),
        }
    }

    pub fn may_read_totals(&mut self, id: i64) -> Result<bool> {
        self.renew();
        if self.has_monitor_duty.is_none() {
            let sql = "SELECT pg_catalog.has_table_privilege('freshness.stream'::pg_catalog.regclass, 'select')";
            self.has_monitor_duty = Query::stable(sql).first(|row| row.get(0))?;
        }
        Ok(self.has_monitor_duty == Some(true) || self.may_read_whole(id)?)
    }

    fn may_read_whole(&mut self, id: i64) -> Result<bool> {
        self.renew();
        Ok(match self.whole.entry(id) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(place) => *place.insert(grant_on(id)?.is_some_and(|grant| !grant.has_policies)),
        })
    }

    /// Whether the current user may read the table at all, if only the rows that its policies let through.
    pub fn has_grants(&mut self, id: i64) -> Result<bool> {
        Ok(!matches!(self.of(id)?, RowAccess::Nothing))
    }

    fn of(&mut self, id: i64) -> Result<&RowAccess> {
        self.renew();
        Ok(match self.of_guard.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(visibility(id)?),
        })
    }

    #[inline]
    fn renew(&mut self) {
        let asked = Some((current_user(), statement_time()));
        if self.asked != asked {
            *self = Self { asked, ..Self::default() };
        }
    }
}

/// The current user's right to select from a guarded table.
struct Grant {
    target: Oid,
    has_policies: bool,
}

/// It goes by the catalog, and so waits for no lock on the table, unless the user has only some of its columns.
fn grant_on(id: i64) -> Result<Option<Grant>> {
    let Some(target) = claimed_by(id)? else { return Ok(None) };
    let sql = "SELECT pg_catalog.has_table_privilege($1, 'select') IS TRUE, pg_catalog.row_security_active($1)
               FROM pg_catalog.pg_class c WHERE c.oid OPERATOR(pg_catalog.=) $1
               AND pg_catalog.has_schema_privilege(c.relnamespace, 'usage') AND pg_catalog.has_any_column_privilege($1, 'select')";
    let found = Query::stable(sql).bind(target).first(|row| Ok((row.get(0)?, row.get(1)?)))?;
    let Some((has_table, has_policies)) = found else { return Ok(None) };
    // The log shows every guarded column, so grants on columns must cover them all.
    let has_columns = || {
        let covers = |(table, guard): (Table, Rc<Guard>)| {
            guard.key.iter().chain(guard.written()).all(|column| table.may_select(&column.name))
        };
        open_guarded(target).is_some_and(covers)
    };
    Ok((has_table || has_columns()).then_some(Grant { target, has_policies }))
}

fn open_guarded(target: Oid) -> Option<(Table, Rc<Guard>)> {
    let table = Table::open(target).ok()?;
    lookup::guard_of(&table).ok().flatten().map(|guard| (table, guard))
}

pub fn visibility(id: i64) -> Result<RowAccess> {
    Ok(match grant_on(id)? {
        None => RowAccess::Nothing,
        Some(Grant { has_policies: false, .. }) => RowAccess::Everything,
        Some(Grant { target, .. }) => match open_guarded(target) {
            Some((table, guard)) => RowAccess::Policies(Policies::new(&table, guard)?),
            None => RowAccess::Nothing,
        },
    })
}
