//! `row_history`: what the table held of one key, and the writes of it that were rejected.

use std::collections::BTreeMap;

use pgrx::pg_extern;

use super::access::{self, RowAccess, Tenure};
use super::cell;
use super::column::{Column, Columns, object_of};
use super::input::Parsed;
use super::layout::Guard;
use super::log_reader::{LogReader, LoggedWrite};
use super::{claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::guard::entry::{Change, Entry};
use crate::model::guard::history::{Held, State, Step, spans};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, NotNull};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::{Oid, ToValue};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Input;

/// A write, and the name of what it did.
type Origin<'w> = (&'w Entry, &'static str);

/// The key's row as it is now.
#[derive(Default)]
struct Present {
    /// Each class's value, and when it was last known good.
    classes: BTreeMap<String, (State, Option<Timestamp>)>,
    version: Option<String>,
    source: String,
}

#[pg_extern(sql = false)]
fn key_history<'a>(call: Call<'a>, target: NotNull<Oid>, key: Json<'a>) -> SqlResult<Rows<'a>> {
    let table = Table::open(target.0)?;
    let guard = lookup::required(&table)?;
    claim::require_whole(&table, &guard)?;
    let access = access::visibility(guard.id())?;
    if matches!(access, RowAccess::Nothing) {
        let error = Kind::InsufficientPrivilege.error(format!("permission denied for table \"{}\"", table.name()));
        raise(error.hint("A row's history takes SELECT on the table, or on all of its guarded columns."));
    }
    let (row, mut output) = (read_key(call.memory(), &table, &guard, key)?, Rows::new(call));
    let key = guard.key_json(call.memory(), &row)?;
    let tenure = match access {
        RowAccess::Policies(policies) => match policies.tenure(key)? {
            None => return Ok(output),
            visible => visible,
        },
        _ => None,
    };
    let mut writes = LogReader::writes_of(guard.id(), key)?;
    writes.retain(|LoggedWrite { entry, .. }| {
        tenure.as_ref().is_none_or(|tenure| tenure.covers(&entry.source, entry.logged_at))
    });
    add_values(&mut output, &guard, &writes, present(&table, &guard, &row)?)?;
    add_rejections(&mut output, &guard, key, tenure.as_ref())?;
    Ok(output)
}

/// A row that has this key. Its values are read by their columns' types, so that "7" will do for 7.
fn read_key<'a>(memory: Memory<'a>, table: &Table, guard: &Guard, key: Json<'a>) -> Result<Parsed<'a>> {
    let mut row = Parsed::empty(table);
    for column in &guard.key {
        let given = if let Json::Object(key) = key { key.get(&column.name).and_then(Json::unquoted) } else { None };
        let Some(text) = given else {
            let error = Kind::InvalidParameter.error(format!("key {} has no \"{}\"", key.text(), column.name));
            return Err(error.hint("Pass an object with a value for each key column, as freshness.row_key() gives it."));
        };
        let value = Input::new(column.kind).read(memory, Some(&text));
        row.values[column.index] = value.unwrap_or_else(|error| error.at("key").rethrow());
    }
    Ok(row)
}

fn present(table: &Table, guard: &Guard, key: &Parsed<'_>) -> Result<Present> {
    let columns: Vec<&Column> = guard.stored_columns().collect();
    let names: Vec<String> = columns.iter().map(|column| column.sql_name()).collect();
    let sql = format!("SELECT {} FROM {} WHERE {}", names.join(", "), table.sql_name(), guard.key_condition());
    let query = guard.key.iter().fold(Query::stable(&sql), |query, column| query.bind(key.get(column)));
    let found = query.first(|row| {
        let (memory, row) = (row.memory(), Parsed::selected(table, &columns, Cells::from(row), 0));
        let mut classes = BTreeMap::new();
        for (number, (class, columns)) in guard.classes.iter().enumerate() {
            let as_of = guard.class_dates(&row, number)?.as_of();
            // Under patches, a class that was never sent holds only its defaults.
            if guard.is_live(&row)? && (as_of.is_some() || guard.patches.is_none()) {
                classes.insert(class.clone(), (State::Value(object_of(memory, &row, columns)?.text()), as_of));
            }
        }
        Ok(Present { classes, version: guard.version_text(&row)?, source: guard.source_of(&row)?.into_owned() })
    });
    Ok(found?.unwrap_or_default())
}

fn add_values(output: &mut Rows<'_>, guard: &Guard, writes: &[LoggedWrite], mut present: Present) -> Result<()> {
    let (mut scratch, mut steps) = (Scratch::new(), BTreeMap::<&str, Vec<Step<Origin<'_>>>>::new());
    steps.extend(guard.classes.iter().map(|(class, _)| (class.as_str(), Vec::new())));
    for (write, change) in writes.iter().flat_map(|write| write.entry.changes.iter().map(move |change| (write, change)))
    {
        check_for_interrupts();
        // A first sighting says nothing of a class that the log took up later.
        let was_logged = |class: &&str| guard.settings.was_logged(class, write.entry.logged_at);
        let all = guard.classes.iter().map(|(class, _)| class.as_str()).filter(was_logged);
        for class in write.class_name(change).map_or_else(|| all.collect(), |class| vec![class]) {
            steps.entry(class).or_default().push(scratch.run(|memory| step(memory, guard, write, change))?);
        }
    }
    for (class, steps) in steps {
        let (now, as_of) = present.classes.remove(class).unwrap_or((State::Deleted, None));
        for held in spans(steps, now, as_of) {
            scratch.run(|memory| add_span(memory, output, class, held, &present))?;
        }
    }
    Ok(())
}

fn step<'w>(memory: Memory<'_>, guard: &Guard, write: &'w LoggedWrite, change: &Change) -> Result<Step<Origin<'w>>> {
    let (entry, previous_as_of) = (&write.entry, change.previous_as_of);
    let state = |cells| -> Result<State> {
        Ok(write.value_json(memory, change, cells)?.map_or(State::Deleted, |json| State::Value(json.text())))
    };
    let was_never_sent = guard.patches.is_some() && previous_as_of.is_none();
    let old = match () {
        () if was_never_sent => State::Deleted,
        () if entry.is_repair => State::Unknown,
        () => state(&change.old)?,
    };
    let new = if change.outcome == Outcome::Inserted { State::Unknown } else { state(&change.new)? };
    let name = if entry.is_repair { "repaired" } else { change.outcome.name() };
    Ok(Step { at: entry.observed_at, old, new, previous_as_of, write: (entry, name) })
}

fn add_span(
    memory: Memory<'_>,
    output: &mut Rows<'_>,
    class: &str,
    held: Held<Origin<'_>>,
    present: &Present,
) -> Result<()> {
    let value = if let State::Value(text) = &held.state { Some(Json::parse(memory, text)?) } else { None };
    let (since, write) = held.origin.unzip();
    let (entry, outcome) = write.unzip();
    // Where no logged write brought the value that the row has now, the row itself still says whose it is.
    let own = Some(present).filter(|_| entry.is_none() && held.until == Some(Timestamp::INFINITY));
    let version = entry.map(|entry| cell::to_text(&entry.version)).transpose()?.or_else(|| own?.version.clone());
    let source = entry.map(|entry| entry.source.as_str()).or(own.map(|own| own.source.as_str()));
    let (source_as_of, look) = (entry.and_then(|entry| entry.source_as_of), entry.map(|entry| entry.look));
    let source = source.filter(|source| !source.is_empty());
    output.push(&[
        &class,
        &value,
        &since,
        &held.until,
        &outcome,
        &version,
        &source,
        &source_as_of,
        &held.last_as_of,
        &look,
    ]);
    Ok(())
}

fn add_rejections(output: &mut Rows<'_>, guard: &Guard, key: Json<'_>, tenure: Option<&Tenure>) -> Result<()> {
    let sql = "SELECT payload, at, outcome, version, source, logged_at FROM freshness.rejected_entry
               WHERE jsonb_hash(key) = jsonb_hash($2) AND (guard_id = $1 AND key = $2) IS TRUE ORDER BY id";
    let (no_class, no_time, no_look): (&dyn ToValue, _, _) = (&None::<&str>, &None::<Timestamp>, &None::<bool>);
    as_extension_owner(|| {
        Query::stable(sql).bind(guard.id()).bind(key).stream(64, |rows| {
            for row in rows {
                let (source, logged_at) = (row.get::<Option<&str>>(4)?.unwrap_or_default(), row.get(5)?);
                if tenure.is_none_or(|tenure| tenure.covers(source, logged_at)) {
                    let [payload, at, outcome, version, source] = [0, 1, 2, 3, 4].map(|column| row.value(column));
                    output
                        .push(&[no_class, &payload, &at, &at, &outcome, &version, &source, no_time, no_time, no_look]);
                }
            }
            Ok(())
        })
    })
}
