//! `learn`: reads a guard's history, fits each bucket, and replaces the stored rates.

use pgrx::pg_extern;

use super::history::{self, Source};
use super::progress::Progress;
use crate::model::error::{Kind, Result};
use crate::model::rate::history::{Class, Window, key_hash};
use crate::model::rate::learn::{Bucket, Estimate, learn_class};
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::sys::backend::{check_for_interrupts, wall_time};
use crate::pg::sys::call::{NotNull, Text};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::spool::Spool;
use crate::pg::sys::summary::Built;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

const DEFAULT_HISTORY: Span = Span::seconds(28 * 86_400);
const BATCH: usize = 1_000;

/// Learns every bucket of a table, and returns the number of rates.
#[pg_extern(sql = false)]
fn learn(
    target: NotNull<Oid>,
    history: Option<Span>,
    at: Option<Timestamp>,
    time_zone: Option<Text>,
) -> SqlResult<i64> {
    let window = Window::new(history.unwrap_or(DEFAULT_HISTORY), at.unwrap_or_else(wall_time))?;
    let named_zone = time_zone.as_deref().map(TimeZone::named).transpose()?;
    let table = Table::open(target.0)?;
    if !table.is_owned() {
        raise(
            Kind::InsufficientPrivilege
                .error(format!("must be owner of table \"{}\" to learn its rates", table.name()))
                .hint("Run this as the table's owner, or leave it to freshness.maintain()."),
        );
    }
    let guard = lookup::required(&table)?;
    let zone = as_extension_owner(|| begin(&table, &guard, window.end, named_zone))?;
    let sources = history::read(&table, &guard, window)?;
    let mut store = as_extension_owner(|| Store::emptied(&table, &guard))?;
    for (number, (name, _)) in (0..).zip(&guard.classes) {
        let feeds = sources.iter().map(|source| &source.feed);
        // Nobody noted when a column was added to a guard that takes all columns, so its first change must say.
        let first_change = || feeds.clone().filter_map(|feed| feed.first_change(number)).min();
        let since = guard.settings.logged_since(name).or_else(first_change).unwrap_or(Timestamp::INFINITY);
        let class = Class { number, since };
        let buckets = learn_class(feeds, class, &zone.name(), &zone, check_for_interrupts)?;
        for (source, bucket) in sources.iter().zip(buckets) {
            store.add(source, name, bucket)?;
        }
    }
    Ok(store.progress.done() as i64)
}

/// Waits for any other run on this guard, and settles the time zone.
fn begin(table: &Table, guard: &Guard, at: Timestamp, named_zone: Option<TimeZone>) -> Result<TimeZone> {
    if !guard.settings.log_changes {
        return Err(Kind::NotInPrerequisiteState
            .error(format!("the guard on table \"{}\" keeps no change log", table.name()))
            .hint("Call freshness.guard() again with log_changes => true."));
    }
    let sql = "SELECT FROM freshness.guard_claim WHERE guard_id = $1 AND target::oid = $2";
    if Query::stable(sql).bind(guard.id()).bind(table.oid()).run() == 0 {
        return Err(Kind::WrongObjectType
            .error(format!("the guard on \"{}\" belongs to another table", table.name()))
            .hint("Name the table that was guarded, not a partition or a copy of it."));
    }
    let sql = "INSERT INTO freshness.learning AS l VALUES ($1, $2, $3)
               ON CONFLICT (guard_id) DO UPDATE SET learnt_at = $2, time_zone = coalesce($3, l.time_zone)
               RETURNING time_zone";
    let run = Query::volatile(sql).bind(guard.id()).bind(at).bind(named_zone.map(TimeZone::name));
    let zone = run.first(|row| row.get::<Option<&str>>(0)?.map(TimeZone::named).transpose())?.flatten();
    Ok(zone.unwrap_or_else(TimeZone::current))
}

/// Where one run's results go.
struct Store {
    guard_id: i64,
    rates: Heap,
    next_bucket: i64,
    scratch: Scratch,
    progress: Progress,
}

impl Store {
    /// Deletes the last run's results.
    fn emptied(table: &Table, guard: &Guard) -> Result<Self> {
        Query::volatile("DELETE FROM freshness.learnt_rate WHERE guard_id = $1").bind(guard.id()).run();
        let sql = "WITH old AS (DELETE FROM freshness.learnt_bucket WHERE guard_id = $1 RETURNING bucket)
                   SELECT coalesce(max(bucket) + 1, 0) FROM old";
        let next_bucket = Query::volatile(sql).bind(guard.id()).first(|row| row.get(0))?.unwrap_or_default();
        Ok(Self {
            guard_id: guard.id(),
            rates: Heap::open("learnt_rate")?,
            next_bucket,
            scratch: Scratch::new(),
            progress: Progress::new(table.name(), "rates stored"),
        })
    }

    /// Stores a bucket, and the rates of its live items.
    fn add(&mut self, source: &Source, field_class: &str, bucket: Bucket) -> Result<()> {
        let live = (0..source.keys.len()).filter(|&item| source.feed.items[item].live);
        let mut live: Vec<(i64, usize)> = live.map(|item| (key_hash(&source.keys[item]), item)).collect();
        live.sort_unstable();
        let number = self.next_bucket;
        self.next_bucket += 1;
        for batch in live.chunks(BATCH) {
            check_for_interrupts();
            self.scratch.run(|memory| {
                let mut rows = Spool::default();
                for &(hash, item) in batch {
                    let estimate = bucket.estimate(item);
                    let [rate, low, high] = figures(estimate);
                    rows.push(&[
                        ("guard_id", &self.guard_id),
                        ("bucket", &number),
                        ("key_hash", &hash),
                        ("item", &(item as i64)),
                        ("rate", &rate),
                        ("low", &low),
                        ("high", &high),
                        ("saturated", &estimate.is_some_and(|estimate| estimate.saturated)),
                        ("key", &Json::parse(memory, &source.keys[item])?),
                    ]);
                }
                rows.append_to(&self.rates);
                Result::<()>::Ok(())
            })?;
            self.progress.advance(batch.len());
        }
        let sql = "INSERT INTO freshness.learnt_bucket (guard_id, bucket, items, rate, low, high, source, field_class, profile)
                   VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)";
        let query = Query::volatile(sql).bind(self.guard_id).bind(number).bind(live.len() as i64);
        let query = figures(bucket.newcomer).into_iter().fold(query, Query::bind);
        let query = query.bind(source.name.as_str()).bind(field_class).bind(Built::<Profile>::new(bucket.profile.0));
        self.scratch.run(|_| as_extension_owner(|| query.run()));
        Ok(())
    }
}

/// The columns rate, low and high.
fn figures(estimate: Option<Estimate>) -> [Option<f64>; 3] {
    estimate.map_or([None; 3], |estimate| [estimate.rate, estimate.low, estimate.high].map(Some))
}
