//! The queue's side of the learner: workers log what their polls find, and `replan` folds that into the store.

use serde::{Deserialize, Serialize};

use super::source::{Class, Source};
use crate::model::error::Result;
use crate::model::queue::history::History;
use crate::model::queue::log::{self, Events};
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::evidence::Event;
use crate::model::rate::learner::run::Run;
use crate::model::rate::learner::scope::Scope;
use crate::model::rate::learner::stored;
use crate::model::rate::local_time::WEEK;
use crate::model::rate::profile::HORIZON;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::pg::rate::intake::{Intake, Standing};
use crate::pg::rate::profile::with_zone;
use crate::pg::rate::store::BucketLabel;
use crate::pg::sys::backend::{unique_id, wall_time};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::spi::Query;

const BATCH: usize = 1_000;
// The intake's slots.
const ACTIVITY: i64 = 0;
const ITEMS: i64 = 1;

/// What an item's record is filed under. The sort goes quickest by the high bits.
pub fn key_hash(item_id: i64) -> i64 {
    item_id.wrapping_shl(20)
}

/// Events are dropped from then on, so that they cannot pile up if there is no replan.
fn logs_until(source: &Source) -> Timestamp {
    source.planned_at.unwrap_or(source.set_at) + WEEK
}

/// Leaves events for the next replan.
pub fn file(class_id: i32, events: &Events) -> Result<()> {
    if !events.is_empty() {
        let events = stored::encode(events);
        Heap::open("queue_gap")?.insert(&[
            ("class_id", &class_id),
            ("events", &events.as_slice()),
            ("id", &unique_id()),
        ]);
    }
    Ok(())
}

/// Whether what a poll finds at `at` is to be filed.
pub fn is_logging(source: &Source, at: Timestamp) -> bool {
    at < logs_until(source)
}

/// A run of the learner on a class, of whose items only some may have been through.
#[derive(Serialize, Deserialize)]
pub struct ClassRun {
    run: Run,
    /// The last item that has, and the number of them.
    last_item: i64,
    items: i64,
    /// The rows of `queue_gap` that it learns from.
    logs: Vec<i64>,
}

/// Learns from the polls since the last replan of up to so many more of a class's items. Returns how many those were,
/// and the run if there may be more.
pub fn learn(
    source: &Source,
    class: &Class,
    at: Timestamp,
    begun: Option<ClassRun>,
    most: Option<i64>,
) -> Result<(i64, Option<ClassRun>)> {
    let (mut intake, after) = (Intake::new(), begun.as_ref().map_or(0, |begun| begun.last_item));
    let (mut count, mut last_item) = (0, after);
    let order = if most.is_some() { "ORDER BY item_id" } else { "" };
    let sql = format!(
        "SELECT item_id, polled_at, history FROM freshness.queue_item WHERE class_id = $1 AND item_id > $2 {order} LIMIT $3"
    );
    Query::volatile(&sql).bind(class.id).bind(after).bind(most).stream(BATCH, |rows| {
        rows.iter().try_for_each(|row| {
            let (item_id, past) = (row.get(0)?, History::decode(row.get(2)?)?.released);
            let item = Standing { key: "null".to_owned(), as_of: row.get(1)?, is_live: true, past, values: Vec::new() };
            intake.add_item(ITEMS, key_hash(item_id), item);
            (count, last_item) = (count + 1, last_item.max(item_id));
            Ok(())
        })
    })?;
    let is_last = Some(count) != most;
    let hashes = key_hash(after) + 1..=if is_last { i64::MAX } else { key_hash(last_item) };
    // These come second, so that no poll is seen without the change that it found.
    let (logs, latest) = read_logs(class, begun.as_ref().map(|begun| begun.logs.clone()), at, |item_id, event| {
        if hashes.contains(&key_hash(item_id)) {
            intake.add_event(ITEMS, key_hash(item_id), (event, Vec::new()), false);
        }
        if begun.is_none() {
            intake.add_activity(ACTIVITY, 0, event);
        }
    })?;
    intake.sort()?;

    let (mut run, earlier) = match begun {
        Some(begun) => (begun.run, begun.items),
        None => (begin(source, class, &mut intake, Window { start: at, end: latest }, count)?, 0),
    };
    let items = earlier + intake.learn(ITEMS, class.bucket(), &hashes, &mut run, &source.zone)?.0;
    if !is_last {
        return Ok((count, Some(ClassRun { run, last_item, items, logs })));
    }
    Query::volatile("DELETE FROM freshness.queue_gap WHERE class_id = $1 AND id IN (SELECT unnest($2))")
        .bind(class.id)
        .bind(logs)
        .run();
    let (field_class, time_zone) = (&class.name, &source.zone.name());
    let label = BucketLabel { source: &source.name, field_class, time_zone, items, read_until: None, peaks: None };
    class.bucket().save(&label, &run.finish(&source.zone));
    Ok((count, None))
}

/// Visits the events in some of a class's logs, or in all. Returns the logs' ids, and the latest of their times and `at`.
fn read_logs(
    class: &Class,
    only: Option<Vec<i64>>,
    at: Timestamp,
    mut visit: impl FnMut(i64, Event),
) -> Result<(Vec<i64>, Timestamp)> {
    let sql =
        "SELECT id, events FROM freshness.queue_gap WHERE class_id = $1 AND ($2 IS NULL OR id IN (SELECT unnest($2)))";
    let (mut logs, mut latest) = (Vec::new(), at);
    Query::volatile(sql).bind(class.id).bind(only).stream(100, |rows| {
        logs.try_reserve(rows.len())?;
        for row in rows {
            logs.push(row.get(0)?);
            let events = row.get::<Option<&[u8]>>(1)?.map(log::decode).transpose()?.unwrap_or_default();
            for (item_id, event) in events.into_iter().filter(|(_, event)| !is_far_ahead(event.at(), at)) {
                latest = latest.max(event.at());
                visit(item_id, event);
            }
        }
        Ok(())
    })?;
    Ok((logs, latest))
}

/// Begins a run at the start of `times`, whose latest event is at their end.
fn begin(source: &Source, class: &Class, intake: &mut Intake, times: Window, items: i64) -> Result<Run> {
    let (id, Window { start: at, end: latest }) = (class.bucket(), times);
    let mut stored = id.load()?;
    if stored.take_if(|(_, last)| last.as_ref().is_some_and(|last| is_far_ahead(last.made_at, at))).is_some() {
        id.forget();
    }
    let (mut bucket, last) = match stored {
        Some(stored) => stored,
        None => (first_bucket(source, class, items.max(class.items) as f64, at)?, None),
    };
    intake.take_activity(ACTIVITY, |_, burst| bucket.activity.add(burst))?;
    let end = last.as_ref().map_or(latest, |last| last.made_at.max(latest));
    let scope = Scope {
        half_life: source.settings.half_life,
        outages: Vec::from_iter((!is_logging(source, at)).then(|| Window { start: logs_until(source), end })),
        ..Scope::polled(Window { start: end - HORIZON, end })
    };
    Ok(Run::new(bucket, last, scope))
}

/// A day after both the plan's time and the clock's: such a date is a mistake, and must not be waited for.
fn is_far_ahead(time: Timestamp, at: Timestamp) -> bool {
    time > at + Span::DAY && time > wall_time() + Span::DAY
}

/// A class's first bucket has the rhythm that release 0.1.0 had learnt, if any.
fn first_bucket(source: &Source, class: &Class, items: f64, at: Timestamp) -> Result<Bucket> {
    let sql = "WITH tallies AS (DELETE FROM freshness.queue_tally WHERE class_id = $1)
               DELETE FROM freshness.queue_feed WHERE class_id = $1 RETURNING mean_rate, profile";
    let released = Query::volatile(sql).bind(class.id).first(|row| {
        let Some((rate, profile)) = row.get::<Option<f64>>(0)?.zip(row.get(1)?) else { return Ok(None) };
        let (profile, zone) = with_zone(profile)?;
        let changes = rate * items * Span::HOUR.as_seconds();
        Ok(Some(Bucket::with_rhythm(&Clock::weekly(&profile.weights(), &zone, at), changes, at, &source.zone)))
    });
    Ok(released?.flatten().unwrap_or_else(|| Bucket::new(at, &source.zone)))
}
