//! `learn`: folds what is new in a guarded table and its log into the learner's store.

use std::collections::HashSet;

use pgrx::pg_extern;

use super::harm::{Harms, LearntHarms};
use super::history::{self, Bookmark};
use super::intake::Intake;
use super::store::{BucketId, BucketLabel};
use crate::model::error::{Kind, Result};
use crate::model::rate::learner::activity::Activity;
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::bucket_number;
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::forecast::Forecast;
use crate::model::rate::learner::run::Run;
use crate::model::rate::learner::scope::Scope;
use crate::model::rate::prior::Gamma;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::guard::watermark::vouched;
use crate::pg::sys::backend::{random_id, wall_time};
use crate::pg::sys::call::{NotNull, Text};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

pub const DEFAULT_HISTORY: Span = Span::seconds(28 * 86_400);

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
    let zone = as_extension_owner(|| begin(&table, &guard, window, named_zone))?;
    let harms = Harms::latest(&guard)?;
    let harms = harms.to_learn(guard.classes.len());
    let (intake, sources) = history::read(&table, &guard, &harms, window)?;
    let log_start = as_extension_owner(|| history::log_start(&guard, window))?;
    let classes = guard.classes.iter().map(|_| ClassTotals::default()).collect();
    let mut learner = TableLearner {
        guard: &guard,
        harms: &harms,
        window,
        zone,
        log_start,
        intake,
        classes,
        buckets: HashSet::new(),
    };
    let (mut sources, mut scratch) = (Vec::from_iter(sources), Scratch::new());
    sources.sort_unstable_by_key(|(_, bookmark)| bookmark.slot);
    for (source, bookmark) in &sources {
        scratch.run(|_| learner.learn_source(source, bookmark))?;
    }
    Ok(learner.finish()?)
}

/// Waits for any other run on this guard, settles the time zone, and forgets what this run cannot build on.
fn begin(table: &Table, guard: &Guard, window: Window, named_zone: Option<TimeZone>) -> Result<TimeZone> {
    require_log(table, guard)?;
    let sql = "INSERT INTO freshness.learning AS l (guard_id, learnt_at, time_zone) VALUES ($1, $2, $3)
               ON CONFLICT (guard_id) DO UPDATE SET time_zone = coalesce($3, l.time_zone)
               RETURNING time_zone, (learnt_at <= $2 AND history = $4 AND log_began = $5) IS TRUE";
    let (history, log_began) = (window.length(), guard.settings.log_began());
    let query = Query::volatile(sql).bind(guard.id()).bind(window.end).bind(named_zone.map(TimeZone::name));
    let last = query
        .bind(history)
        .bind(log_began)
        .first(|row| Ok((row.get::<Option<&str>>(0)?.map(TimeZone::named).transpose()?, row.get::<bool>(1)?)))?;
    let (zone, carries_on) = last.unwrap_or_default();
    if !carries_on {
        Query::volatile("SELECT freshness_internal.forget_rates($1, NULL)").bind(guard.id()).run();
    }
    let sql =
        "UPDATE freshness.learning SET (learnt_at, history, log_began, run) = ($2, $3, $4, $5) WHERE guard_id = $1";
    Query::volatile(sql).bind(guard.id()).bind(window.end).bind(history).bind(log_began).bind(random_id()).run();
    Ok(zone.unwrap_or_else(TimeZone::current))
}

/// Refuses a table that has no history of its own.
pub fn require_log(table: &Table, guard: &Guard) -> Result<()> {
    if !guard.settings.log_changes {
        return Err(Kind::NotInPrerequisiteState
            .error(format!("the guard on table \"{}\" keeps no change log", table.name()))
            .hint("Call freshness.guard() again with log_changes => true."));
    }
    require_claim(table, guard)
}

/// Refuses a partition of a guarded table, and a copy of one.
pub(super) fn require_claim(table: &Table, guard: &Guard) -> Result<()> {
    let sql = "SELECT FROM freshness.guard_claim WHERE guard_id = $1 AND target::oid = $2";
    if Query::stable(sql).bind(guard.id()).bind(table.oid()).run() == 0 {
        return Err(Kind::WrongObjectType
            .error(format!("the guard on \"{}\" belongs to another table", table.name()))
            .hint("Name the table that was guarded, not a partition or a copy of it."));
    }
    Ok(())
}

/// The time in which every change of a source is known to have been applied.
fn watermark(guard: &Guard, source: &str) -> Result<Option<Window>> {
    Ok(vouched(guard, source)?.map(|vouched| Window { start: vouched.since, end: vouched.until }))
}

/// One field class, over all the sources.
#[derive(Default)]
struct ClassTotals {
    items: i64,
    /// The items in buckets that have a rate, and the sum of their rates.
    watched: f64,
    rates: f64,
    unwatched: Vec<BucketId>,
}

/// One call of `learn`.
struct TableLearner<'a> {
    guard: &'a Guard,
    /// For each class.
    harms: &'a [LearntHarms<'a>],
    window: Window,
    zone: TimeZone,
    log_start: Timestamp,
    intake: Intake,
    classes: Vec<ClassTotals>,
    /// The numbers of those that it has stored.
    buckets: HashSet<i64>,
}

impl TableLearner<'_> {
    /// Learns a source's buckets.
    fn learn_source(&mut self, source: &str, bookmark: &Bookmark) -> Result<()> {
        let (guard, window, zone) = (self.guard, self.window, self.zone);
        let id = |class: &str| BucketId { guard_id: guard.id(), bucket: bucket_number(source, class) };
        let mut buckets: Vec<_> = guard.classes.iter().map(|(class, _)| id(class).load()).collect::<Result<_>>()?;
        let known: Vec<bool> = buckets.iter().map(Option::is_some).collect();
        let new = || (Bucket::new(window.end, &zone), None);
        let mut buckets: Vec<(Bucket, Option<Forecast>)> =
            buckets.drain(..).map(|old| old.unwrap_or_else(new)).collect();
        self.intake.take_activity(bookmark.slot, |class, burst| buckets[class].0.activity.add(burst))?;
        let mut activity = Activity::default();
        buckets.iter().for_each(|(bucket, _)| activity.merge(&bucket.activity));
        let scope = Scope {
            window,
            half_life: window.length(),
            // Its entries from before the bookmark have been passed over.
            watched_since: bookmark.read_until.map_or(self.log_start, |until| until.max(self.log_start)),
            source_alive: activity.alive(),
            pushed: activity.is_pushed(),
            outages: as_extension_owner(|| history::outages(guard, source))?,
            watermark: watermark(guard, source)?,
            rules: Vec::new(),
        };
        for (class, (bucket, last)) in buckets.into_iter().enumerate() {
            let (field_class, mut scope) = (guard.classes[class].0.as_str(), scope.clone());
            scope.rules = self.harms[class].rules();
            // Nobody noted when a column was added to a guard that takes all columns, so its first change must say.
            let since = guard.settings.logged_since(field_class).or(bucket.activity.first());
            let since = since.unwrap_or(Timestamp::INFINITY).min(window.end);
            scope.window.start = scope.window.start.max(since);
            // A stream of patches may never carry this class, so its silence says nothing until the class has its own.
            if guard.patches.is_some() {
                scope.pushed = bucket.activity.is_pushed();
            }
            if !known[class] {
                scope.watched_since = scope.watched_since.max(since);
            }
            let (id, mut run) = (id(field_class), Run::new(bucket, last, scope));
            let items = self.intake.learn(bookmark.slot + 1 + class as i64, id, &mut run, &zone)?;
            let (learnt, totals) = (run.finish(&zone), &mut self.classes[class]);
            let read_until = Some(bookmark.newest).max(bookmark.read_until);
            id.save(&BucketLabel { source, field_class, time_zone: &zone.name(), items, read_until }, &learnt);
            self.buckets.insert(id.bucket);
            totals.items += items;
            match learnt.bucket.prior() {
                Some(prior) => {
                    totals.watched += items as f64;
                    totals.rates += items as f64 * prior.mean * learnt.pace;
                }
                None => totals.unwatched.push(id),
            }
        }
        Ok(())
    }

    /// Gives each source with no history the others' mean, forgets those that have gone, and counts the rates.
    fn finish(self) -> Result<i64> {
        let (guard_id, at) = (self.guard.id(), self.window.end);
        for totals in self.classes.iter().filter(|totals| totals.watched > 0.0) {
            let rates = Gamma { mean: totals.rates / totals.watched, shape: 1.0 }.weakened();
            let forecast = Forecast::plain(at, rates.mean, Clock::steady(at));
            totals.unwatched.iter().for_each(|id| id.lend(&forecast, rates));
        }
        let stored = Query::volatile("SELECT bucket FROM freshness.learnt_bucket WHERE guard_id = $1").bind(guard_id);
        let stored: Vec<i64> = as_extension_owner(|| stored.map(|row| row.get(0)))?;
        let gone = stored.into_iter().filter(|bucket| !self.buckets.contains(bucket));
        gone.for_each(|bucket| BucketId { guard_id, bucket }.forget());
        Ok(self.classes.iter().map(|totals| totals.items).sum())
    }
}
