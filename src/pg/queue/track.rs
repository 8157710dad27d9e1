//! `track`, `untrack` and `note_reads`: which items there are, and how much each matters.

use pgrx::pg_extern;

use super::report::GateReport;
use super::source::{self, Source};
use crate::model::error::{Kind, Result, invalid, required, show};
use crate::model::names::check_length;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{unique_id, write_time};
use crate::pg::sys::call::{AnyArg, Text};
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::spi::Query;

const MOST_CLASSES: usize = 200;
const HEAVIEST: f64 = 1e12;

/// New keys fall due in the order given: as many as the bucket holds at once, and the rest as fast as it refills.
const INSERT_ITEMS: &str = "
    WITH given AS (
        SELECT k.key, min(k.place) AS place FROM unnest($3) WITH ORDINALITY k (key, place) GROUP BY k.key
    ), new AS (
        SELECT g.key, row_number() OVER (ORDER BY g.place) AS place FROM given g
        WHERE NOT EXISTS (SELECT FROM freshness.queue_item i WHERE i.class_id = $2 AND i.key = g.key OFFSET 0)
    ), inserted AS (
        INSERT INTO freshness.queue_item (source_id, class_id, key, weight, due_at)
        SELECT $1, $2, key, $4, $5 + make_interval(secs => least(greatest(place - $6, 0) * $7, 3e10))
        FROM new ORDER BY key COLLATE \"C\"
        ON CONFLICT DO NOTHING RETURNING due_at, item_id
    )
    INSERT INTO freshness.queue_agenda (due_at, item_id, source_id) SELECT due_at, item_id, $1 FROM inserted ORDER BY 1";

/// In the order in which `complete_many` locks.
const SET_WEIGHT: &str = "
    UPDATE freshness.queue_item SET weight = $3 WHERE item_id = ANY (ARRAY(
        SELECT item_id FROM freshness.queue_item WHERE class_id = $1 AND key = ANY ($2) AND weight <> $3
        ORDER BY item_id FOR NO KEY UPDATE))";

/// An entry that a claim has in hand is left to lapse.
const DELETE_ITEMS: &str = "
    WITH gone AS (
        DELETE FROM freshness.queue_item WHERE item_id = ANY (ARRAY(
            SELECT item_id FROM freshness.queue_item WHERE class_id = $2 AND key = ANY ($3) ORDER BY item_id FOR UPDATE))
        RETURNING due_at, item_id
    ), entries AS (
        DELETE FROM freshness.queue_agenda WHERE ctid = ANY (ARRAY(
            SELECT a.ctid FROM freshness.queue_agenda a JOIN gone USING (due_at, item_id)
            WHERE a.source_id = $1 AND a.lane = 0 AND a.others IS NULL FOR UPDATE OF a SKIP LOCKED))
    )
    SELECT count(*) FROM gone";

/// Refuses NULL keys, and keys too long to index.
fn checked_keys(keys: AnyArg<'_>) -> Result<Value<'_>> {
    let texts: Vec<&str> = required(keys.value().get()?, "keys")?;
    texts.into_iter().try_for_each(|key| check_length("key", key)).map(|()| keys.value())
}

/// Adds the keys that are new, and sets the weight of all.
#[pg_extern(sql = false)]
fn track(source: Text, keys: AnyArg, field_class: Text, weight: Option<f64>, at: Option<Timestamp>) -> SqlResult<i64> {
    let (source, weight, at) = (Source::named(&source)?, weight.unwrap_or(1.0), write_time(at)?);
    if !(0.0..=HEAVIEST).contains(&weight) {
        raise(invalid("weight", "from 0 to 1e12", &show(weight)));
    }
    let keys = checked_keys(keys)?;
    let class_id = ensure_class(&source, &field_class)?;
    let (allowance, cost) = (source.settings.allowance, source.cost(&field_class));
    Query::volatile(SET_WEIGHT).bind(class_id).bind(keys).bind(weight).run();
    let insert = Query::volatile(INSERT_ITEMS).bind(source.id).bind(class_id).bind(keys).bind(weight).bind(at);
    let items = insert.bind((allowance.burst / cost).floor()).bind(cost / allowance.per_second).run() as i64;
    GateReport::file_count(source.id, class_id, items, at)?;
    Ok(items)
}

/// A field class's id. It also keeps the source from being dropped until the transaction ends.
fn ensure_class(source: &Source, field_class: &str) -> Result<i32> {
    check_length("field_class", field_class)?;
    let field_class = field_class.to_ascii_lowercase();
    if Query::volatile("SELECT FROM freshness.queue_source WHERE source_id = $1 FOR KEY SHARE").bind(source.id).run()
        == 0
    {
        return Err(source::unknown(&source.name));
    }
    loop {
        if let Some(class) = source.class_named(&field_class)? {
            return Ok(class.id);
        }
        if source.classes()?.len() >= MOST_CLASSES {
            return Err(Kind::LimitExceeded
                .error(format!("source \"{}\" cannot have more than {MOST_CLASSES} field classes", source.name))
                .hint("A field class is a kind of request, such as price. What it asks for goes in the key."));
        }
        let insert =
            "INSERT INTO freshness.queue_class (source_id, field_class) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        Query::volatile(insert).bind(source.id).bind(field_class.as_str()).run();
    }
}

/// Removes the keys that are tracked. Their tickets lapse.
#[pg_extern(sql = false)]
fn untrack(source: Text, keys: AnyArg, field_class: Text) -> SqlResult<i64> {
    let source = Source::named(&source)?;
    let keys = checked_keys(keys)?;
    let Some(class) = source.class_named(&field_class)? else { return Ok(0) };
    let delete = Query::volatile(DELETE_ITEMS).bind(source.id).bind(class.id).bind(keys);
    let items: i64 = delete.first(|row| row.get(0))?.unwrap_or(0);
    GateReport::file_count(source.id, class.id, -items, write_time(None)?)?;
    Ok(items)
}

/// Appends one row. Keys that are not tracked count for nothing.
#[pg_extern(sql = false)]
fn note_reads(source: Text, keys: AnyArg, field_class: Text, at: Option<Timestamp>) -> SqlResult<()> {
    let (source, at) = (Source::named(&source)?, write_time(at)?);
    let keys = checked_keys(keys)?;
    if let Some(class) = source.class_named(&field_class)? {
        Heap::open("queue_read")?.insert(&[
            ("class_id", &class.id),
            ("at", &at),
            ("keys", &keys),
            ("id", &unique_id()),
        ]);
    }
    Ok(())
}
