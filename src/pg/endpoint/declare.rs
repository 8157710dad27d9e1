//! `set_endpoint` and `drop_endpoint`.

use pgrx::pg_extern;

use super::definition::{Endpoint, covers};
use super::duty;
use super::follow::follow_at_once;
use super::keys;
use super::notes::{News, Note};
use super::refresh::notify;
use super::sweep::sweep;
use super::target::Target;
use crate::model::endpoint::batch::LARGEST_BATCH;
use crate::model::endpoint::key::LISTING;
use crate::model::endpoint::url::Template;
use crate::model::error::{Kind, Result, invalid, show};
use crate::model::time::Timestamp;
use crate::model::verdict::name_map::fold;
use crate::pg::guard::install::require_owner;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::snapshot::read_source;
use crate::pg::guard::{claim, lookup};
use crate::pg::queue::source::Source;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{AnyArg, Call, NotNull, Text};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::{Json, JsonPath};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::{as_extension_owner, name_of};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction::with_latest_snapshot;
use crate::pg::sys::types::Type;
use crate::pg::verdict::store as policy;

const TRIGGER: &str = "freshness_endpoint";

const IS_TEMPORARY: &str = "
    SELECT FROM pg_catalog.pg_class WHERE oid OPERATOR(pg_catalog.=) $1 AND relpersistence OPERATOR(pg_catalog.=) 't'";

/// The caller's `search_path`, less its temporary schema, which in a worker's connection would be the worker's.
const SEARCH_PATH: &str = "
    SELECT pg_catalog.concat_ws(', ', pg_catalog.string_agg(pg_catalog.quote_ident(s), ', '), 'pg_temp')
    FROM pg_catalog.unnest(pg_catalog.current_schemas(true)) s WHERE NOT pg_catalog.starts_with(s::pg_catalog.text, 'pg_temp')";

#[pg_extern(sql = false)]
#[expect(clippy::too_many_arguments, reason = "the SQL signature")]
fn set_endpoint(
    call: Call<'_>,
    target: NotNull<Oid>,
    source: Text,
    url: Text,
    field_classes: Option<Elements<&str>>,
    rows: AnyArg<'_>,
    columns: Option<Json<'_>>,
    batch: Option<i32>,
    decision: Option<Text>,
    next_page: AnyArg<'_>,
    page_parameter: Option<Text>,
    max_change: Option<f64>,
    at: Option<Timestamp>,
) -> SqlResult<()> {
    // An endpoint spends its source's allowance and is sent its secrets, so owning a table is not enough.
    duty::require("set_endpoint", "set_source")?;
    let (memory, table, at) = (call.memory(), Table::open(target.0)?, write_time(at)?);
    require_owner(&table)?;
    let guard = lookup::required(&table)?;
    claim::require_whole(&table, &guard)?;
    let (source, template) = (Source::named(&source)?, Template::parse(&url)?);
    let path = |path: AnyArg<'_>| Type::bare(path.type_oid()).portable_text(path.value());
    let endpoint = Endpoint {
        class_id: 0,
        guard_id: guard.id(),
        source_id: source.id,
        source_value: source_value(memory, &guard, &source)?,
        field_classes: read_classes(&guard, field_classes)?,
        key_columns: (keys::own_columns(&guard).map(|column| column.name.clone()))
            .filter(|column| template.names().any(|name| name == column))
            .collect(),
        url: template,
        rows: path(rows)?.unwrap_or("$".to_owned()),
        columns: read_columns(memory, columns)?,
        batch: batch.unwrap_or(1),
        decision: fold(decision.as_deref().unwrap_or("listing")),
        next_page: path(next_page)?,
        page_parameter: page_parameter.map(String::from),
        max_change: max_change.unwrap_or(0.05),
        owner: name_of(table.owner()),
        search_path: Query::volatile(SEARCH_PATH).first(|row| row.get(0))?.unwrap_or_default(),
        set_at: at,
        pages: 1,
        redirects_work: false,
        hurried_until: Timestamp::NEG_INFINITY,
        swept_key: None,
    };
    policy::current()?.decisions.get(&endpoint.decision)?;
    check_shape(&endpoint)?;
    Target::open(&endpoint)?;
    if Query::volatile(IS_TEMPORARY).bind(table.oid()).run() > 0 {
        let error = Kind::WrongObjectType.error(format!("\"{}\" is a temporary table", table.name()));
        raise(error.hint("A worker's connection could not write it."));
    }

    // Items are locked before the table, as when an answer is written.
    let old = replaced(&endpoint, &table)?;
    let label = [table.name()].into_iter().chain(endpoint.field_classes.iter().flatten().map(String::as_str));
    let settings = settings_json(memory, &endpoint, &url, guard.settings.log_changes)?;
    let save = Query::volatile("SELECT * FROM freshness_internal.save_endpoint($1, $2, $3)");
    let save = save.bind(old).bind(label.collect::<Vec<_>>().join(":")).bind(settings);
    let saved = as_extension_owner(|| save.first(|row| Ok((row.get(0)?, row.get::<bool>(1)?))))?;
    let Some((class_id, is_new)) = saved else { return Ok(()) };
    let endpoint = Endpoint { class_id, ..endpoint };
    watch(&table);
    if endpoint.is_listing() {
        let note = Note { key: LISTING.to_owned(), key_hash: None, news: News::Came(None) };
        follow_at_once(&endpoint, Vec::from_iter(is_new.then_some(note)), at)?;
    } else {
        let target = Target::open(&endpoint)?;
        with_latest_snapshot(|| sweep(&target, None, i64::MAX, |notes| follow_at_once(&endpoint, notes, at)))?;
    }
    notify();
    Ok(())
}

/// Adds or mends the trigger. Its lock waits out the writers that have not seen the endpoint.
fn watch(table: &Table) {
    let name = table.sql_name();
    Query::volatile(&format!(
        "CREATE OR REPLACE TRIGGER {TRIGGER} AFTER INSERT OR UPDATE OR DELETE ON {name} FOR EACH ROW EXECUTE FUNCTION freshness.endpoint_row()"
    ))
    .run();
}

/// A source's name as the guard records it.
fn source_value(memory: Memory<'_>, guard: &Guard, source: &Source) -> Result<String> {
    Ok(read_source(memory, guard, guard.source.as_ref().map(|_| source.name.as_str()))?.1)
}

/// Sorted; `None` if they are all that the table has.
fn read_classes(guard: &Guard, given: Option<Elements<&str>>) -> Result<Option<Vec<String>>> {
    let Some(Elements(given)) = given else { return Ok(None) };
    if given.is_empty() {
        return Err(invalid("field_classes", "at least one class, or NULL for all", "{}"));
    }
    let mut classes: Vec<String> = given.into_iter().map(fold).collect();
    classes.sort_unstable();
    classes.dedup();
    Ok(Some(classes).filter(|classes| !guard.field_names().keys().eq(classes)))
}

fn read_columns(memory: Memory<'_>, columns: Option<Json<'_>>) -> Result<Vec<(String, String)>> {
    let read = |(column, path): (&str, Json<'_>)| match path {
        Json::String(path) => {
            JsonPath::parse(memory, path);
            Ok((column.to_owned(), path.to_owned()))
        }
        other => {
            Err(invalid(&format!("the path of column \"{column}\""), "a string such as \"$.price\"", &other.text()))
        }
    };
    match columns {
        None | Some(Json::Null) => Ok(Vec::new()),
        Some(Json::Object(columns)) => columns.members().map(read).collect(),
        Some(other) => Err(invalid("columns", "an object of paths", &other.text())),
    }
}

/// Refuses arguments that make no sense together.
fn check_shape(endpoint: &Endpoint) -> Result<()> {
    let refuse = |message: &str, hint: &str| Err(Kind::InvalidParameter.error(message).hint(hint));
    if !(1..=LARGEST_BATCH).contains(&endpoint.batch) {
        Err(invalid("batch", &format!("from 1 to {LARGEST_BATCH}"), &endpoint.batch.to_string()))
    } else if endpoint.max_change.is_nan() || endpoint.max_change < 0.0 {
        Err(invalid("max_change", "zero or more", &show(endpoint.max_change)))
    } else if endpoint.is_batch() && endpoint.key_columns.len() != 1 {
        refuse(
            "a batch needs a url with one key column",
            "Put {column} where the keys go. A key of several columns goes one at a time.",
        )
    } else if endpoint.next_page.is_some() && !endpoint.is_listing() {
        refuse("next_page is only for a listing", "Take the key out of the url, or leave next_page out.")
    } else if endpoint.page_parameter.as_ref().is_some_and(|name| name.is_empty() || endpoint.next_page.is_none()) {
        refuse("page_parameter needs a name, and next_page", "Give next_page the path of the cursor in the body.")
    } else {
        Ok(())
    }
}

/// The endpoint that a new one takes the place of. No two may bring the same field class of a row.
fn replaced(new: &Endpoint, table: &Table) -> Result<Option<i32>> {
    let mut same = None;
    for old in Endpoint::of_rows(new.guard_id, Some(&new.source_value))? {
        let overlaps = new
            .field_classes
            .as_ref()
            .is_none_or(|own| own.iter().any(|class| covers(old.field_classes.as_deref(), class)));
        if old.field_classes == new.field_classes && old.source_id == new.source_id {
            same = Some(old.class_id);
        } else if overlaps {
            let error = Kind::NotInPrerequisiteState.error(format!(
                "another endpoint of table \"{}\" already brings some of these field classes",
                table.name()
            ));
            return Err(
                error.hint("Drop it first with freshness.drop_endpoint. The view freshness.endpoints lists them.")
            );
        }
    }
    Ok(same)
}

/// The columns of `endpoint` that are set here.
fn settings_json<'m>(memory: Memory<'m>, endpoint: &Endpoint, url: &str, logs_changes: bool) -> Result<Json<'m>> {
    let columns: serde_json::Map<_, _> =
        endpoint.columns.iter().map(|(name, path)| (name.clone(), path.as_str().into())).collect();
    let settings = serde_json::json!({
        "guard_id": endpoint.guard_id, "source_id": endpoint.source_id, "source_value": endpoint.source_value,
        "field_classes": endpoint.field_classes, "key_columns": endpoint.key_columns, "url": url, "rows": endpoint.rows,
        "columns": columns, "batch": endpoint.batch, "decision": endpoint.decision, "next_page": endpoint.next_page,
        "page_parameter": endpoint.page_parameter, "max_change": show(endpoint.max_change), "owner": endpoint.owner,
        "search_path": endpoint.search_path, "set_at": endpoint.set_at.to_rfc3339(), "origin": endpoint.url.origin(),
        "is_logged": logs_changes && !endpoint.is_listing(),
    });
    Json::parse(memory, &settings.to_string())
}

/// Drops a source's endpoints on a table, or the one for these field classes. Returns how many there were.
#[pg_extern(sql = false)]
fn drop_endpoint(target: NotNull<Oid>, source: Text, field_classes: Option<Elements<&str>>) -> SqlResult<i64> {
    let table = Table::open(target.0)?;
    require_owner(&table)?;
    let (source, classes) =
        (Source::named(&source)?, field_classes.map(|given| given.0.into_iter().map(fold).collect::<Vec<_>>()));
    let drop = "SELECT freshness_internal.drop_class(e.class_id) FROM freshness.endpoint e JOIN freshness.guard_claim k USING (guard_id)
                WHERE k.target = $1 AND e.source_id = $2 AND (e.field_classes && $3) IS NOT FALSE";
    let left =
        "SELECT FROM freshness.endpoint e JOIN freshness.guard_claim k USING (guard_id) WHERE k.target = $1 LIMIT 1";
    let dropped = as_extension_owner(|| Query::volatile(drop).bind(target.0).bind(source.id).bind(classes).run());
    if table.trigger_argument("endpoint_row").is_some()
        && as_extension_owner(|| Query::volatile(left).bind(target.0).run()) == 0
    {
        let sql = format!("DROP TRIGGER IF EXISTS {TRIGGER} ON {}", table.sql_name());
        std::mem::drop(table);
        Query::volatile(&sql).run();
    }
    Ok(dropped as i64)
}
