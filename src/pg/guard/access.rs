//! What the views need: the list of guards, a row's key, and whether the current user could read a row.

use std::collections::hash_map::{Entry, HashMap};
use std::rc::Rc;

use pgrx::pg_extern;

use super::column::{Column, Columns};
use super::layout::Guard;
use super::{claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::guard::settings::Settings;
use crate::model::time::Timestamp;
use crate::pg::shards;
use crate::pg::sys::backend::statement_time;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::{as_extension_owner, current_user};
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::{self, Table};
use crate::pg::sys::types::Input;

/// A row for each guarded table, with its settings. A broken guard has a `problem`; a copied one has no id.
#[pg_extern(sql = false)]
fn guard_list(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let sql = "SELECT tgrelid FROM pg_trigger WHERE tgfoid = 'freshness.guard_row'::regproc AND tgparentid = 0 GROUP BY 1 ORDER BY 1";
    let mut output = Rows::new(call);
    for oid in as_extension_owner(|| Query::stable(sql).map(|row| row.get::<Oid>(0)))? {
        if shards::shard_number(oid)?.is_some() {
            continue;
        }
        let Some(table) = Table::open(oid).ok().filter(|table| !table.is_anothers_temporary()) else { continue };
        let mut settings = lookup::settings_of(&table).ok().flatten();
        let mut problem = match (lookup::required_anywhere(&table), &mut settings) {
            (Ok(guard), Some(settings)) => {
                settings.fields = guard.field_names();
                shards::problem(oid, guard.id())?
            }
            (guard, _) => guard.err(),
        };
        let mut id = settings.as_ref().map(|settings| settings.id);
        if let Some(holder) = id.map(claimed_by).transpose()?.flatten().filter(|&holder| holder != oid) {
            problem = problem.or(Table::open(holder).ok().map(|_| claim::copied(&table)));
            id = None;
        }
        let since = settings.as_ref().map(Settings::log_began);
        let settings = settings.map(|settings| Json::parse(call.memory(), &settings.to_json())).transpose()?;
        let (problem, fix) = problem.map(|error| (error.to_string(), error.report().hint.clone())).unzip();
        output.push(&[&id, &oid, &since, &settings, &problem, &fix.flatten()]);
    }
    Ok(output)
}

/// The table that claimed an id, as this statement's snapshot has it: a reader must not wait for a writer.
fn claimed_by(id: i64) -> Result<Option<Oid>> {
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
enum RowAccess {
    Nothing,
    Everything,
    /// Row-level security decides: this query finds a row by its key, and gives its key and source.
    Policies(Rc<Guard>, String),
}

/// What a call site knows of the current user's rights, for one statement.
#[derive(Default)]
pub struct ReadRights {
    asked: Option<(Oid, Timestamp)>,
    of_guard: HashMap<i64, RowAccess>,
}

/// Whether the current user could read the row with this key; with no key, every row.
#[pg_extern(sql = false)]
fn may_read(call: Call<'_>, id: Option<i64>, key: Option<Json<'_>>) -> SqlResult<bool> {
    Ok(id.map_or(Ok(false), |id| call.with_site(|rights: &mut ReadRights| rights.may_read(id, key)))?)
}

/// Whether the current user could read an entry of the logs. Under row-level security a key may have changed hands,
/// so the entry must be of the row's present source, and later than its last handover.
#[pg_extern(sql = false)]
fn may_read_entry(
    call: Call<'_>,
    id: Option<i64>,
    key: Option<Json<'_>>,
    source: Option<Text>,
    logged_at: Option<Timestamp>,
) -> SqlResult<bool> {
    let Some(id) = id else { return Ok(false) };
    let is_own = |guard: &Guard, row: &Found<'_, '_>| {
        let sql = "SELECT FROM freshness.handover WHERE guard_id = $1 AND key = $2 AND (at < $3) IS NOT TRUE";
        let handover = Query::stable(sql).bind(id).bind(guard.key_text(row)?).bind(logged_at);
        Ok(guard.source_of(row)? == source.as_deref().unwrap_or_default() && as_extension_owner(|| handover.run()) == 0)
    };
    Ok(call.with_site(|rights: &mut ReadRights| rights.may_read_if(id, key, is_own))?)
}

/// The key and the source of a row that the policies let through.
struct Found<'g, 'a>(&'g Guard, Cells<'a>);

impl<'a> Columns<'a> for Found<'_, 'a> {
    fn get(&self, column: &Column) -> Value<'a> {
        self.1.value(self.0.key.iter().position(|own| own.is(column)).unwrap_or(self.0.key.len()))
    }
}

impl ReadRights {
    pub fn may_read(&mut self, id: i64, key: Option<Json<'_>>) -> Result<bool> {
        self.may_read_if(id, key, |_, _| Ok(true))
    }

    /// Whether the current user may read the table at all, if only the rows that its policies let through.
    pub fn has_grants(&mut self, id: i64) -> Result<bool> {
        Ok(!matches!(self.of(id)?, RowAccess::Nothing))
    }

    fn of(&mut self, id: i64) -> Result<&RowAccess> {
        let asked = Some((current_user(), statement_time()));
        if std::mem::replace(&mut self.asked, asked) != asked {
            self.of_guard.clear();
        }
        Ok(match self.of_guard.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(visibility(id)?),
        })
    }

    /// `also` must hold of a row that row-level security lets through.
    fn may_read_if(
        &mut self,
        id: i64,
        key: Option<Json<'_>>,
        also: impl FnOnce(&Guard, &Found<'_, '_>) -> Result<bool>,
    ) -> Result<bool> {
        match (self.of(id)?, key) {
            (RowAccess::Everything, _) => Ok(true),
            (RowAccess::Policies(guard, sql), Some(Json::Object(key))) => memory::with_current(|memory| {
                let mut query = Query::stable(sql);
                for column in &guard.key {
                    let Some(text) = key.get(&column.name).and_then(Json::unquoted) else { return Ok(false) };
                    query = query.bind(
                        Input::new(column.kind).read(memory, Some(&text)).unwrap_or_else(|error| error.rethrow()),
                    );
                }
                Ok(query.first(|row| also(guard, &Found(guard, row.into())))? == Some(true))
            }),
            _ => Ok(false),
        }
    }
}

fn visibility(id: i64) -> Result<RowAccess> {
    let Some(table) = claimed_by(id)?.and_then(|oid| Table::open(oid).ok()) else { return Ok(RowAccess::Nothing) };
    let guard = lookup::guard_of(&table).ok().flatten();
    // The log shows every guarded column, so grants on columns must cover them all.
    let sql = "SELECT pg_catalog.has_schema_privilege(c.relnamespace, 'usage')
                      AND (pg_catalog.has_table_privilege($1, 'select')
                           OR (SELECT pg_catalog.bool_and(pg_catalog.has_column_privilege($1, name, 'select')) FROM pg_catalog.unnest($2) name) IS TRUE)
               FROM pg_catalog.pg_class c WHERE c.oid OPERATOR(pg_catalog.=) $1";
    let columns: Vec<String> = guard
        .iter()
        .flat_map(|guard| guard.key.iter().chain(guard.written()))
        .map(|column| column.name.clone())
        .collect();
    let granted = Query::stable(sql).bind(table.oid()).bind(columns).first(|row| row.get(0))? == Some(true);
    Ok(match guard {
        _ if granted && !table.has_row_security() => RowAccess::Everything,
        Some(guard) if granted => {
            let shown: Vec<String> = guard.key.iter().chain(&guard.source).map(Column::sql_name).collect();
            let sql = format!("SELECT {} FROM {} WHERE {}", shown.join(", "), table.sql_name(), guard.key_condition());
            RowAccess::Policies(guard, sql)
        }
        _ => RowAccess::Nothing,
    })
}
