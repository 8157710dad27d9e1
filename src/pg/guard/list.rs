//! The list of guards. It waits for no lock, so that one locked table cannot hold up the monitoring of all.

use pgrx::pg_extern;

use super::access::claimed_by;
use super::{claim, lookup};
use crate::model::error::{Error, Result};
use crate::model::guard::settings::Settings;
use crate::pg::shards;
use crate::pg::sys::call::Call;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// Each guarded table, its name, its trigger's argument, and its indexes.
const GUARDED: &str = "
    SELECT DISTINCT ON (c.oid) c.oid, c.relname::text,
           convert_from(rtrim(t.tgargs, '\\x00'), getdatabaseencoding()), ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = c.oid)
    FROM pg_trigger t JOIN pg_class c ON c.oid = t.tgrelid
    WHERE t.tgfoid = 'freshness.guard_row'::regproc AND t.tgparentid = 0 AND NOT pg_is_other_temp_schema(c.relnamespace)
    ORDER BY c.oid, t.tgname";

/// A row for each guarded table, with its settings. A broken guard has a `problem`; a copied one has no id.
#[pg_extern(sql = false)]
fn guard_list(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let guarded = || Query::stable(GUARDED).map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?)));
    let guarded: Vec<(Oid, String, String, Vec<Oid>)> = as_extension_owner(guarded)?;
    let mut output = Rows::new(call);
    for (oid, name, argument, indexes) in guarded {
        if shards::shard_number(oid)?.is_some() {
            continue;
        }
        // A table that is locked is listed with its settings as they were stored, and is not checked against them.
        let table = Table::open_unless_locked(oid)
            .filter(|_| indexes.iter().all(|&index| Table::open_unless_locked(index).is_some()));
        let (settings, mut problem) =
            table.map_or_else(|| Ok((Settings::parse(&argument).ok(), None)), |table| check(&table))?;
        let mut id = settings.as_ref().map(|settings| settings.id);
        if let Some(holder) = id.map(claimed_by).transpose()?.flatten().filter(|&holder| holder != oid) {
            let exists =
                as_extension_owner(|| Query::stable("SELECT FROM pg_class WHERE oid = $1").bind(holder).run()) > 0;
            (problem, id) = (problem.or(exists.then(|| claim::copied(&name))), None);
        }
        let since = settings.as_ref().map(Settings::log_began);
        let settings = settings.map(|settings| Json::parse(call.memory(), &settings.to_json())).transpose()?;
        let (problem, fix) = problem.map(|error| (error.to_string(), error.report().hint.clone())).unzip();
        output.push(&[&id, &oid, &since, &settings, &problem, &fix.flatten()]);
    }
    Ok(output)
}

/// A table's settings with the field classes that it now has, and what is wrong with them.
fn check(table: &Table) -> Result<(Option<Settings>, Option<Error>)> {
    Ok(match (lookup::required_anywhere(table), lookup::settings_of(table).ok().flatten()) {
        (Ok(guard), Some(settings)) => {
            (Some(Settings { fields: guard.field_names(), ..settings }), shards::problem(table.oid(), guard.id())?)
        }
        (guard, settings) => (settings, guard.err()),
    })
}
