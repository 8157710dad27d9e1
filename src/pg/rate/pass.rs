//! One pass of the learner over a table: source by source, and through a large source by ranges of its keys' hashes.
//!
//! A pass can stop after any share and go on in a later transaction. It keeps to the time at which it began, and
//! publishes a bucket's forecast only when all its items have been through.

use std::collections::HashSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::history::{self, History, Share, SourceRows};
use super::intake::Intake;
use super::store::{BucketId, BucketLabel};
use crate::model::error::Result;
use crate::model::rate::learner::activity::Activity;
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::bucket_number;
use crate::model::rate::learner::clock::Clock;
use crate::model::rate::learner::forecast::Forecast;
use crate::model::rate::learner::pacer::Pacer;
use crate::model::rate::learner::peak::Peaks;
use crate::model::rate::learner::run::Run;
use crate::model::rate::learner::scope::Scope;
use crate::model::rate::prior::Gamma;
use crate::model::rate::window::Window;
use crate::model::time::Timestamp;
use crate::pg::guard::watermark::vouched;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::zone::TimeZone;

/// To fit a bucket takes about as long as this many rows do.
const BUCKET_UNITS: f64 = 500.0;
const ALL_HASHES: RangeInclusive<i64> = i64::MIN..=i64::MAX;

/// How far a pass has got.
#[derive(Default, Serialize, Deserialize)]
pub struct Place {
    /// The last source that is done. They go in the order of their names.
    done: Option<String>,
    begun: Option<BegunSource>,
}

/// A source of which only some items have been through.
#[derive(Serialize, Deserialize)]
struct BegunSource {
    name: String,
    next_hash: i64,
    read_until: Option<Timestamp>,
    /// For each class, with the live items and the peaks so far.
    runs: Vec<(Run, i64, Peaks)>,
}

pub struct Pass<'a> {
    pub history: History<'a>,
    pub zone: TimeZone,
    pub place: Place,
}

impl Pass<'_> {
    /// Learns until about the deadline. Returns the number of rates that it brought up to date, and whether that was all.
    pub fn advance(&mut self, deadline: Timestamp) -> Result<(i64, bool)> {
        let (mut pacer, mut rates, classes) = (Pacer::until(deadline), 0, self.history.guard.classes.len());
        let (sources, log_start) = (self.history.sources()?, self.history.log_start()?);
        let first = sources.partition_point(|source| Some(&source.name) <= self.place.done.as_ref());
        // A source that has appeared meanwhile must not come before the one that is begun.
        let begun = self.place.begun.as_ref().filter(|begun| begun.runs.len() == classes);
        let resumed = begun.and_then(|begun| sources.iter().position(|source| source.name == begun.name));
        self.place.begun = self.place.begun.take().filter(|_| resumed.is_some());
        let mut left = &sources[resumed.unwrap_or(first)..];

        let entries = if deadline.is_finite() { self.history.new_entries(&sources)? } else { 0.0 };
        let entries_a_row = entries / sources.iter().map(|source| source.rows).sum::<f64>().max(1.0);
        let units_of =
            |source: &SourceRows| source.rows * entries_a_row + classes as f64 * (source.rows + BUCKET_UNITS);
        while let Some(next) = left.first() {
            let Some(units) = pacer.next_share(wall_time()) else { return Ok((rates, false)) };
            let (share, size) = match &self.place.begun {
                None if units_of(next) <= units => {
                    let totals = left.iter().scan(0.0, |total, source| {
                        *total += units_of(source);
                        Some(*total)
                    });
                    let (count, size) =
                        (1..).zip(totals).take_while(|&(_, total)| total <= units).last().unwrap_or((1, units));
                    (Share { sources: &left[..count], hashes: ALL_HASHES }, size)
                }
                begun => {
                    let low = begun.as_ref().map_or(i64::MIN, |begun| begun.next_hash);
                    let high = low.saturating_add_unsigned((units / units_of(next) * u64::MAX as f64) as u64);
                    let size = units_of(next) * high.abs_diff(low) as f64 / u64::MAX as f64;
                    (Share { sources: &left[..1], hashes: low..=high }, size)
                }
            };
            pacer.shrink_to(size);
            let (mut intake, mut scratch) = (self.history.read(&share)?, Scratch::new());
            for (number, source) in share.sources.iter().enumerate() {
                let slot = self.history.slot(number);
                rates += scratch.run(|_| self.learn_source(&mut intake, slot, source, &share.hashes, log_start))?;
            }
            left = if self.place.begun.is_some() { left } else { &left[share.sources.len()..] };
        }
        self.finish(&sources)?;
        Ok((rates, true))
    }

    /// Puts some of a source's items through its buckets' runs, and fits those if no more are to come.
    fn learn_source(
        &mut self,
        intake: &mut Intake,
        slot: i64,
        source: &SourceRows,
        hashes: &RangeInclusive<i64>,
        log_start: Timestamp,
    ) -> Result<i64> {
        let begun = self.place.begun.take();
        let mut begun = begun.map_or_else(|| self.begin_source(intake, slot, source, log_start), Ok)?;
        let mut rates = 0;
        for (class, (run, items, peaks)) in begun.runs.iter_mut().enumerate() {
            let (live, more) =
                intake.learn(slot + 1 + class as i64, self.id(&source.name, class), hashes, run, &self.zone)?;
            (*items, rates) = (*items + live, rates + live);
            peaks.merge(more);
        }
        if let Some(next_hash) = hashes.end().checked_add(1) {
            (0..begun.runs.len()).for_each(|class| self.id(&source.name, class).forget_peak_rate());
            self.place.begun = Some(BegunSource { next_hash, ..begun });
            return Ok(rates);
        }
        for (class, (run, items, peaks)) in begun.runs.into_iter().enumerate() {
            let (field_class, time_zone) = (&self.history.guard.classes[class].0, &self.zone.name());
            let label = BucketLabel {
                source: &source.name,
                field_class,
                time_zone,
                items,
                read_until: begun.read_until,
                peaks: Some(peaks),
            };
            self.id(&source.name, class).save(&label, &run.finish(&self.zone));
        }
        self.place.done = Some(begun.name);
        Ok(rates)
    }

    fn begin_source(
        &self,
        intake: &mut Intake,
        slot: i64,
        source: &SourceRows,
        log_start: Timestamp,
    ) -> Result<BegunSource> {
        let History { guard, harms, window, .. } = self.history;
        let stored = (0..guard.classes.len()).map(|class| {
            let stored = self.id(&source.name, class).load()?;
            Ok((stored.is_some(), stored.unwrap_or_else(|| (Bucket::new(window.end, &self.zone), None))))
        });
        let mut buckets: Vec<(bool, (Bucket, Option<Forecast>))> = stored.collect::<Result<_>>()?;
        intake.take_activity(slot, |class, burst| buckets[class].1.0.activity.add(burst))?;
        let mut activity = Activity::default();
        buckets.iter().for_each(|(_, (bucket, _))| activity.merge(&bucket.activity));
        let scope = Scope {
            // Its entries from before the bookmark have been passed over.
            watched_since: source.read_until.map_or(log_start, |until| until.max(log_start)),
            source_alive: activity.alive(),
            pushed: activity.is_pushed(),
            outages: as_extension_owner(|| history::outages(guard, &source.name))?,
            watermark: vouched(guard, &source.name)?.map(|vouched| Window { start: vouched.since, end: vouched.until }),
            ..Scope::polled(window)
        };
        let run = |(class, (is_known, (bucket, last))): (usize, (bool, (Bucket, _)))| {
            let mut scope = Scope { rules: harms[class].rules(), ..scope.clone() };
            // Nobody noted when a column was added to a guard that takes all columns, so its first change must say.
            let since = guard.settings.logged_since(&guard.classes[class].0).or(bucket.activity.first());
            let since = since.unwrap_or(Timestamp::INFINITY).min(window.end);
            scope.window.start = scope.window.start.max(since);
            // A stream of patches may never carry this class, so its silence says nothing until the class has its own.
            if guard.patches.is_some() {
                scope.pushed = bucket.activity.is_pushed();
            }
            if !is_known {
                scope.watched_since = scope.watched_since.max(since);
            }
            (Run::new(bucket, last, scope), 0, Peaks::default())
        };
        let (read_until, runs) =
            (Some(source.newest).max(source.read_until), buckets.into_iter().enumerate().map(run).collect());
        Ok(BegunSource { name: source.name.clone(), next_hash: i64::MIN, read_until, runs })
    }

    /// Forgets the buckets that have gone, and gives each source with no history the others' mean.
    fn finish(&self, sources: &[SourceRows]) -> Result<()> {
        let History { guard, window, .. } = self.history;
        let ids = |name| (0..guard.classes.len()).map(move |class| self.id(name, class).bucket);
        let present: HashSet<i64> = sources.iter().flat_map(|source| ids(&source.name)).collect();
        let sql = "SELECT bucket, rate IS NULL,
                          sum(items * rate) OVER same / nullif(sum(items::float8) FILTER (WHERE rate IS NOT NULL) OVER same, 0)
                   FROM freshness.learnt_bucket WHERE guard_id = $1 WINDOW same AS (PARTITION BY field_class)";
        let stored = Query::volatile(sql).bind(guard.id());
        let stored: Vec<(i64, bool, Option<f64>)> =
            as_extension_owner(|| stored.map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?))))?;
        for (bucket, is_unwatched, mean) in stored {
            let id = BucketId { guard_id: guard.id(), bucket };
            if !present.contains(&bucket) {
                id.forget();
            } else if let Some(mean) = mean.filter(|_| is_unwatched) {
                id.lend(
                    &Forecast::plain(window.end, mean, Clock::steady(window.end)),
                    Gamma { mean, shape: 1.0 }.weakened(),
                );
            }
        }
        Ok(())
    }

    fn id(&self, source: &str, class: usize) -> BucketId {
        let guard = self.history.guard;
        BucketId { guard_id: guard.id(), bucket: bucket_number(source, &guard.classes[class].0) }
    }
}
