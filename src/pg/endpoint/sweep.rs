//! Compares an endpoint's items with its table: when it is set, and then daily, for writes that no trigger saw.

use pgrx::pg_extern;

use super::definition::Endpoint;
use super::follow::follow_notes;
use super::keys::{self, item_key};
use super::notes::{News, Note};
use super::target::Target;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::pg::guard::field::{Field, Given};
use crate::pg::guard::layout::{Column, Columns};
use crate::pg::queue::items::Items;
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory;
use crate::pg::sys::role::as_maintenance;
use crate::pg::sys::spi::Query;

const CHUNK: usize = 1_000;

const DUE: &str = "SELECT class_id FROM freshness_internal.unswept_endpoints($1) class_id";

/// Reads up to `most` rows after the key `from`, and gives `emit` a note for each that the queue has wrong.
/// Returns how many it read, and the key to go on from if there may be more.
pub fn sweep(
    target: &Target<'_>,
    from: Option<&[String]>,
    most: i64,
    mut emit: impl FnMut(Vec<Note>) -> Result<()>,
) -> Result<(i64, Option<Vec<String>>)> {
    let (guard, endpoint, items) = (&*target.guard, target.endpoint, Items::open()?);
    let own: Vec<&Column> = keys::own_columns(guard).collect();
    let bounds: Vec<(&Column, &String)> = guard
        .source
        .iter()
        .map(|source| (source, &endpoint.source_value))
        .chain(own.iter().copied().zip(from.into_iter().flatten()))
        .collect();
    let order = own.iter().map(|column| column.sql_name()).collect::<Vec<_>>().join(", ");
    let mut sql = format!("{} WHERE true", target.select());
    if let Some(source) = &guard.source {
        sql += &format!(" AND {} OPERATOR(pg_catalog.=) $2", source.sql_name());
    }
    if from.is_some() {
        let marks: Vec<String> =
            (bounds.len() - own.len()..bounds.len()).map(|place| format!("${}", place + 2)).collect();
        sql += &format!(" AND ({order}) OPERATOR(pg_catalog.>) ({})", marks.join(", "));
    }
    sql += &format!(" ORDER BY {order} LIMIT $1");

    let (mut read, mut last) = (0, None);
    memory::with_current(|memory| {
        as_maintenance(&target.table, || {
            let mut fields: Vec<Field> = bounds.iter().map(|(column, _)| Field::new(column)).collect();
            let values = keys::read_key(memory, &mut fields, 1, |place| Given::Json(Json::String(bounds[place].1)))?;
            let query = values.0.iter().fold(Query::volatile(&sql).bind(most), |query, &(_, value)| query.bind(value));
            query.stream(CHUNK, |rows| {
                let (mut notes, mut by_key) = (Vec::new(), items.by_key()?);
                for &row in rows {
                    let (memory, row) = (row.memory(), target.guarded_row(row));
                    let key = item_key(guard, &row)?;
                    let item = by_key.seek(&[endpoint.class_id.into(), Value::text(memory, &key)]).next(memory);
                    let is_polled = item.is_some_and(|item| item.value("absent_until").is_null());
                    let is_wanted = item.is_some_and(|item| !item.value("wanted_at").is_null());
                    let news = match (guard.is_live(&row)?, is_polled) {
                        (true, false) if endpoint.can_ask_for(&key) => News::Came(guard.dates(&row)?.as_of()),
                        (false, true) if !is_wanted => News::Gone,
                        _ => continue,
                    };
                    notes.push(Note { key, key_hash: Some(guard.key_hash(&row)?), news });
                }
                if let Some(row) = rows.last().map(|&row| target.guarded_row(row)) {
                    let texts = own.iter().map(|column| Ok(column.source_text(row.get(column))?.into_owned()));
                    last = Some(texts.collect::<Result<_>>()?);
                }
                read += rows.len() as i64;
                emit(notes)
            })
        })
    })?;
    Ok((read, last.filter(|_| read == most)))
}

/// One share of upkeep: at most about `most` notes and rows. Returns how many it dealt with.
#[pg_extern(sql = false)]
fn follow_tables(at: Timestamp, most: i32) -> SqlResult<i64> {
    let (at, most) = (at.checked("at")?, i64::from(most.max(1)));
    Query::volatile("SELECT freshness_internal.forget_endpoints($1)").bind(at).run();
    let mut done = 0;
    for class_id in Query::volatile(DUE).bind(at).map(|row| row.get(0))? {
        if done >= most {
            break;
        }
        let Some(endpoint) = Endpoint::of_class(class_id)? else { continue };
        let Ok(Some(target)) = Target::try_open(&endpoint) else { continue };
        let file = |notes: Vec<Note>| notes.iter().try_for_each(|note| note.file(class_id));
        // One table that its owner cannot read must not stop the others. Its answers fail too, which raises an alarm.
        let swept = target.attempt(|| sweep(&target, endpoint.swept_key.as_deref(), most - done, file));
        let (read, next) = swept.unwrap_or_default();
        let is_logged = target.guard.settings.log_changes;
        endpoint.try_update(&[("is_logged", &is_logged), ("swept_at", &at), ("swept_key", &next)])?;
        done += read.max(1);
    }
    Ok(done + follow_notes(most as usize, at)?)
}
