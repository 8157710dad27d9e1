//! The queue's side of the learner: workers log what their polls find, and `replan` folds that into the store.

use super::source::{Class, Source};
use crate::model::error::Result;
use crate::model::queue::history::History;
use crate::model::queue::log::{self, Events};
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::clock::Clock;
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

/// What an item's record is filed under. The sort goes quickest by the high bits. `replan` joins on this.
fn key_hash(item_id: i64) -> i64 {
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

/// Learns from a class's polls since the last replan, and returns the number of its items.
pub fn learn(source: &Source, class: &Class, at: Timestamp) -> Result<i64> {
    let (id, mut intake) = (class.bucket(), Intake::new());
    let sql = "SELECT item_id, polled_at, history FROM freshness.queue_item WHERE class_id = $1";
    let mut items = 0.0;
    Query::volatile(sql).bind(class.id).stream(BATCH, |rows| {
        items += rows.len() as f64;
        rows.iter().try_for_each(|row| {
            let past = History::decode(row.get(2)?)?.released;
            let item = Standing { key: "null".to_owned(), as_of: row.get(1)?, is_live: true, past, values: Vec::new() };
            intake.add_item(ITEMS, key_hash(row.get(0)?), item);
            Ok(())
        })
    })?;
    // These come second, so that no poll is seen without the change that it found.
    let (sql, mut latest) = ("DELETE FROM freshness.queue_gap WHERE class_id = $1 RETURNING events", at);
    Query::volatile(sql).bind(class.id).stream(100, |rows| {
        for row in rows {
            for (item_id, event) in row.get::<Option<&[u8]>>(0)?.map(log::decode).transpose()?.unwrap_or_default() {
                if !is_far_ahead(event.at(), at) {
                    latest = latest.max(event.at());
                    intake.add_event(ITEMS, key_hash(item_id), (event, Vec::new()), false);
                    intake.add_activity(ACTIVITY, 0, event);
                }
            }
        }
        Ok(())
    })?;
    intake.sort()?;

    let mut stored = id.load()?;
    if stored.take_if(|(_, last)| last.as_ref().is_some_and(|last| is_far_ahead(last.made_at, at))).is_some() {
        id.forget();
    }
    let (mut bucket, last) = match stored {
        Some(stored) => stored,
        None => (first_bucket(source, class, items, at)?, None),
    };
    intake.take_activity(ACTIVITY, |_, burst| bucket.activity.add(burst))?;
    let end = last.as_ref().map_or(latest, |last| last.made_at.max(latest));
    let scope = Scope {
        window: Window { start: end - HORIZON, end },
        half_life: source.settings.half_life,
        watched_since: end,
        source_alive: None,
        pushed: false,
        outages: Vec::from_iter((!is_logging(source, at)).then(|| Window { start: logs_until(source), end })),
        watermark: None,
        rules: Vec::new(),
    };
    let mut run = Run::new(bucket, last, scope);
    let items = intake.learn(ITEMS, id, &mut run, &source.zone)?;
    let (field_class, time_zone) = (&class.name, &source.zone.name());
    id.save(
        &BucketLabel { source: &source.name, field_class, time_zone, items, read_until: None },
        &run.finish(&source.zone),
    );
    Ok(items)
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
