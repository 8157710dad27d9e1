//! One run of the learner on one bucket: its items go through one by one, and then a forecast comes out.
//!
//! A quiet item's record is not rewritten at every run. Its latest quiet time is *deferred*: it counts toward this
//! run's forecast, but enters the stored sums only when the record takes it in.

use serde::{Deserialize, Serialize};

use super::batches;
use super::bucket::{Bucket, BucketSums};
use super::check::{CHECK_HALF_LIFE, Check, MARGIN};
use super::clock::{Clock, HOUR};
use super::evidence::{Change, Event};
use super::fit::{Learnt, fit};
use super::forecast::{Forecast, Outlook, SHELF_LIFE};
use super::freeze::Census;
use super::harm_trials::{Filing, Move, Rule, Trials, Wait};
use super::record::ItemRecord;
use super::scope::{Scope, Watch};
use super::series::{Additions, LONGEST};
use super::spell::{self, Count};
use crate::model::error::Result;
use crate::model::rate::likelihood::time_to_change;
use crate::model::rate::local_time::Zone;
use crate::model::rate::prior::{Gamma, Prior};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// Quiet time is deferred until it is this share of the item's spell, and for no longer than this.
const DEFERRED_SHARE: f64 = 0.25;
const LONGEST_DEFERRAL: Span = Span::seconds(4 * 86_400);
/// How often a sample is gone through, when much of a bucket's history is new.
const REHEARSALS: usize = 5;
/// The hidden changes that are allowed for, for each undone one beyond half.
const FLICKER: f64 = 1.5;
/// If every look finds a change, no rate is too high to explain that. This many times the likeliest is allowed for.
const SATURATED: f64 = 10.0;
/// Only for the first rehearsal, which learns nothing but the real prior.
const NO_PRIOR: Gamma = Gamma { mean: 1.0 / 86_400.0, shape: 1.0 };
/// An item counts in the series for no more than this many mean items.
const RESTLESS: f64 = 3.0;
/// In trials of harm, time that is less busy than this share of the mean counts for less than its length.
const QUIET: f64 = 0.5;

/// An item, on its way through a run.
#[derive(Clone, Debug)]
pub struct OpenItem {
    pub record: ItemRecord,
    /// What verdicts have gone by since the last run.
    promised: Option<Outlook>,
    /// Whether the record must be stored.
    pub is_changed: bool,
    is_live: bool,
    /// The last change that an earlier run counted; `None` if it had no record.
    counted: Option<Timestamp>,
}

/// What a run has gathered.
#[derive(Clone, Serialize, Deserialize)]
struct Gathered {
    hours: Additions,
    sums: BucketSums,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    scope: Scope,
    bucket: Bucket,
    watch: Watch,
    /// The last forecast, which exposure is measured by.
    last: Forecast,
    /// Its clock between batches, if it expects any.
    lulls: Option<Clock>,
    /// The most changes that may fail to come before an item is taken to be stuck.
    longest_silence: Option<f64>,
    check: Option<Check>,
    settled: Gathered,
    deferred: Gathered,
    rates: Prior,
    census: Census,
    rehearsals: usize,
}

impl Run {
    /// The bucket's activity must already hold the run's changes.
    pub fn new(mut bucket: Bucket, last: Option<Forecast>, scope: Scope) -> Self {
        bucket.activity.forget_old();
        let watch = Watch::new(&scope, &bucket);
        let until = watch.end();
        let known = (bucket.until - bucket.series.start).as_seconds();
        let is_new = bucket.prior.is_none() || (until - bucket.until).as_seconds() > (0.25 * known).min(3.0 * 86_400.0);
        let mut harms = std::mem::take(&mut bucket.sums.harms);
        bucket.sums.harms =
            scope.rules.iter().map(|rule| (rule.id, harms.remove(&rule.id).unwrap_or_default())).collect();
        bucket.series.cover(scope.window.start, until);
        if until > bucket.until {
            let passed = (until - bucket.until).as_seconds();
            let kept = (-passed / scope.half_life.as_seconds()).exp2();
            bucket.sums.fade(kept, (-passed / CHECK_HALF_LIFE.as_seconds()).exp2(), &BucketSums::default());
            bucket.until = until;
        }
        let check = last.as_ref().map(|last| Check::new(bucket.promised.as_ref(), last, scope.window.end));
        bucket.promised = check.as_ref().map(|check| check.promised().clone());
        // If a rush that was forecast did not come, items must not be credited with having sat through it.
        let is_rushed = last.as_ref().is_some_and(|last| {
            last.likeliest.exposure(last.made_at, until) > 2.0 * bucket.level * (until - last.made_at).as_seconds()
        });
        let empty = Gathered { hours: Additions::to(&bucket.series), sums: BucketSums::default() };
        let last = last.unwrap_or_else(|| Forecast::plain(until, 0.0, Clock::steady(bucket.series.start)));
        Self {
            lulls: batches::lulls(&last.likeliest, bucket.level),
            longest_silence: bucket.sums.silences.longest(),
            census: Census::new(until, bucket.frozen_since),
            scope,
            bucket,
            watch,
            last,
            check,
            settled: empty.clone(),
            deferred: empty,
            rates: Prior::default(),
            rehearsals: if is_new { REHEARSALS } else { is_rushed.into() },
        }
    }

    /// Whether [`Self::rehearse`] has anything to do.
    pub fn needs_rehearsal(&self) -> bool {
        self.rehearsals > 0
    }

    /// Fits the bucket to a sample of its items, which `feed` puts through the run that it is given. Items are
    /// judged against their bucket, so after a long history that must come first.
    pub fn rehearse(&mut self, zone: &impl Zone, mut feed: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        for _ in 0..std::mem::take(&mut self.rehearsals) {
            let mut trial = self.clone();
            feed(&mut trial)?;
            let learnt = trial.finish_over(self.bucket.series.window(), zone);
            if let Some(forecast) = learnt.forecast.filter(|_| self.bucket.prior.is_some()) {
                (self.last, self.bucket.level) = (forecast, learnt.bucket.level);
                self.lulls = batches::lulls(&self.last.likeliest, self.bucket.level);
                self.longest_silence = learnt.bucket.sums.silences.longest();
            }
            (self.bucket.prior, self.bucket.usual) = (learnt.bucket.prior, learnt.bucket.usual);
            (self.bucket.frozen_since, self.watch.frozen_since) =
                (learnt.bucket.frozen_since, learnt.bucket.frozen_since);
        }
        Ok(())
    }

    /// Begins an item, from what is stored of it. One with no record is new if its first event says so.
    pub fn begin(&self, record: Option<ItemRecord>, promised: Option<Outlook>, values: &[f64]) -> OpenItem {
        let counted = record.as_ref().map(|record| record.changed_at);
        let mut record = record.unwrap_or_else(|| ItemRecord::new(self.scope.watched_since));
        let trials = |(rule, &value): (&Rule, &f64)| {
            let running = record.trials.iter().find(|trials| trials.rule == rule.id);
            running.cloned().unwrap_or_else(|| Trials::new(rule.id, value))
        };
        record.trials = self.scope.rules.iter().zip(values).map(trials).collect();
        OpenItem { record, promised, is_changed: counted.is_none(), is_live: true, counted }
    }

    /// Counts an item's next event. One that an earlier run has counted is passed over.
    pub fn add(&mut self, item: &mut OpenItem, event: Event, moves: &[Move]) {
        match event {
            Event::Restarted(at, gaps) => {
                *item = OpenItem { is_changed: true, ..self.begin(Some(ItemRecord::from_gaps(gaps, at)), None, &[]) };
            }
            _ if Some(event.at()) <= item.counted || event.at() > self.scope.window.end => {}
            Event::Appeared(at) if item.counted.is_none() || at > item.record.until || !item.is_live => {
                (item.record.until, item.is_live, item.is_changed) = (at, true, true);
                (item.record.is_stuck, item.record.values.1) = (false, 0);
                for (trials, &change) in item.record.trials.iter_mut().zip(moves) {
                    trials.apply(change);
                    trials.restart();
                }
            }
            Event::Unwatched(since, until) => {
                item.is_changed = true;
                let until_then = self.believed_until(item, self.watch.trusted_until(&item.record, since).min(since));
                self.add_quiet(item, until_then);
                item.record.until = item.record.until.max(until);
            }
            Event::Changed(change) | Event::Deleted(change) if item.is_live => {
                if matches!(event, Event::Changed(_)) {
                    item.record.pushed = item.record.pushed.max(Some(change.last_seen.is_none()));
                }
                item.record.trials.iter_mut().zip(moves).for_each(|(trials, &change)| trials.expect(change));
                self.add_change(item, change, moves);
                if matches!(event, Event::Deleted(_)) {
                    for (trials, rule) in item.record.trials.iter_mut().zip(&self.scope.rules) {
                        trials.fail(rule.harm, self.settled.sums.harms.entry(rule.id).or_default());
                    }
                }
                (item.is_live, item.is_changed) = (matches!(event, Event::Changed(_)), true);
            }
            _ => {}
        }
    }

    /// Ends an item whose value was last seen at `as_of`, and gives its outlook.
    pub fn end(&mut self, item: &mut OpenItem, as_of: Option<Timestamp>) -> Result<Outlook> {
        let until = as_of.map_or(Timestamp::NEG_INFINITY, |as_of| self.watch.trusted_until(&item.record, as_of));
        let (since, until) = (item.record.until, self.believed_until(item, until));
        if item.is_live && until > since {
            item.is_changed |= until - since > LONGEST_DEFERRAL
                || self.last.likeliest.exposure(since, until) > DEFERRED_SHARE * f64::from(item.record.spell);
        }
        // An outlook also moves with its bucket's prior.
        let moved = |promised: Outlook| {
            let now = self.outlook(&item.record);
            (now.rate / promised.rate - 1.0).abs() > 0.1 || now.proneness != promised.proneness
        };
        item.is_changed = item.is_changed || self.prior().is_some() && item.promised.is_none_or(moved);
        if item.is_live {
            self.add_quiet(item, until);
        }
        self.count_rate(&item.record)?;
        if let Some(((usual, prior), as_of)) = self.bucket.usual.as_ref().zip(self.prior()).zip(as_of) {
            let record = &item.record;
            self.census.add(record, record.rate(prior), self.watch.watched_until(record, as_of), usual);
        }
        Ok(item.promised.filter(|_| !item.is_changed).unwrap_or_else(|| self.outlook(&item.record)))
    }

    /// Counts an item toward the distribution of the bucket's rates.
    pub(super) fn count_rate(&mut self, record: &ItemRecord) -> Result<()> {
        self.rates.add(&record.evidence())
    }

    /// The distribution that items' rates are shrunk toward; `None` if nothing has been watched.
    pub fn prior(&self) -> Option<Gamma> {
        self.bucket.prior()
    }

    /// A look finds no change if the value has come back meanwhile, which is likelier the more often it changes in
    /// a gap, and the more of the feed's changes are undone. For a random walk this is about exact.
    fn outlook(&self, record: &ItemRecord) -> Outlook {
        let rate =
            record.promised_rate(self.prior().unwrap_or(NO_PRIOR)) * self.bucket.sums.values.factor(record.values.1);
        let undone = self.bucket.sums.undone.faded(1.0, self.settled.sums.undone);
        let (undone, gap) = (undone.seen / (undone.expected + 5.0), record.changed_gap());
        let changes = (rate * self.last.factors.sum(record.tier.max(1), 0.0, gap).max(gap)).min(1.5);
        // A random walk undoes half of its changes. More than that is flicker, most of which no look sees.
        let hidden = undone * changes * (1.0 + changes) / 2.0 + FLICKER * (undone - 0.5).max(0.0);
        let unbounded = if record.is_saturated() { SATURATED } else { 1.0 };
        // A stuck item gains nothing from the calm of a long spell.
        let calm = if record.is_stuck { self.last.factors.at(record.tier, record.spell).min(1.0) } else { 1.0 };
        Outlook { spell: record.spell, tier: record.tier, ..Outlook::steady(rate * (1.0 + hidden) * unbounded / calm) }
            .with_proneness(record.trials.iter().map(Trials::proneness))
    }

    /// How much of an item's silence up to `until` is believed. If not all, it is stuck until it changes.
    fn believed_until(&self, item: &mut OpenItem, until: Timestamp) -> Timestamp {
        let (record, clock) = (&mut item.record, &self.last.likeliest);
        if record.is_stuck {
            return until.min(record.until);
        }
        // Between batches all items are silent alike, and would all seem stuck at once.
        let Some(longest) = self.longest_silence.filter(|_| record.changed_at.is_finite() && self.lulls.is_none())
        else {
            return until;
        };
        let left = (longest / record.rate(self.prior().unwrap_or(NO_PRIOR)) - f64::from(record.spell)).max(0.0);
        if clock.exposure(record.until, until) <= left {
            return until;
        }
        (record.is_stuck, item.is_changed) = (true, true);
        record.until + clock.look_ahead(record.until, left)
    }

    /// Counts the time up to `until` as quiet.
    fn add_quiet(&mut self, item: &mut OpenItem, until: Timestamp) {
        for part in self.watch.parts(item.record.until, until) {
            let changes = self.add_gap(item, part, false);
            self.run_trials(item, part, changes, &[]);
        }
        item.record.until = item.record.until.max(until);
    }

    fn add_change(&mut self, item: &mut OpenItem, Change { at, last_seen, values }: Change, moves: &[Move]) {
        item.is_changed = true;
        let since = last_seen.unwrap_or(at).min(at);
        // Time before a change in a silent feed, such as an edit by hand, is no better known than the rest.
        let trusted = self.watch.trusted_until(&item.record, since).min(since);
        if item.record.changed_at.is_finite() {
            let silence = f64::from(item.record.spell) + self.last.likeliest.exposure(item.record.until, trusted);
            self.settled.sums.silences.add(silence * item.record.rate(self.prior().unwrap_or(NO_PRIOR)));
        }
        // An item that is stuck twice in a row has slowed down.
        let believed = self.believed_until(item, trusted);
        self.add_quiet(item, if item.record.was_stuck { trusted } else { believed });
        let since = since.max(item.record.until.min(at));
        if self.watch.counts(at, last_seen.is_some()) {
            let changes = self.add_gap(item, Window { start: since.max(at - LONGEST), end: at }, true);
            self.run_trials(item, Window { start: since, end: at }, changes, moves);
            let hours = Count { seen: ((at - since).as_seconds() / HOUR).min(48.0), expected: 1.0 };
            self.settled.sums.gap_hours = hours.faded(1.0, self.settled.sums.gap_hours);
            self.settled.sums.minutes.add(Window { start: since, end: at });
            if item.record.values.0 != 0 {
                let seen = f64::from(values.1 == item.record.values.0);
                self.settled.sums.undone = Count { seen, expected: 1.0 }.faded(1.0, self.settled.sums.undone);
            }
        }
        item.record.trials.iter_mut().zip(moves).for_each(|(trials, &change)| trials.apply(change));
        (item.record.until, item.record.values) = (item.record.until.max(at), values);
        item.record.note_change(since, at, self.prior().unwrap_or(NO_PRIOR));
    }

    /// Counts a gap, in the record and in the bucket. A changed one counts only for as long as the first change is
    /// expected to have taken. Returns the changes that were expected in all of it.
    fn add_gap(&mut self, item: &mut OpenItem, gap: Window, changed: bool) -> f64 {
        let (prior, clock, factors) = (self.prior().unwrap_or(NO_PRIOR), &self.last.likeliest, &self.last.factors);
        let gathered = if item.is_changed { &mut self.settled } else { &mut self.deferred };
        if let Some((check, promised)) = self.check.as_ref().zip(item.promised) {
            check.score(&mut gathered.sums, promised, gap, changed);
        }
        let (record, level, half_life) = (&mut item.record, self.bucket.level, self.scope.half_life.as_seconds());
        let (tier, shift) = (record.tier, (clock.start() - self.bucket.series.start).as_seconds());
        let [mut since, until] = [gap.start, gap.end].map(|at| (at - clock.start()).as_seconds());
        let (start, end) = (clock.reading_after(since), clock.reading_after(until));
        let (first, mut rate) = (f64::from(record.spell), record.rate(prior));
        let expected = rate * factors.sum(tier, first, end - start);
        // A few restless items must not set the rhythm and the pace for all the rest.
        let say = (RESTLESS * prior.mean / rate).min(1.0);
        let is_event = changed && expected < 1e-9;
        let (seen, at_risk) =
            if changed && !is_event { (expected.recip(), time_to_change(expected, 1.0)) } else { (0.0, 1.0) };
        if is_event {
            gathered.hours.event(until + shift, say);
            gathered.sums.spells[usize::from(tier)][spell::bin(first).0].seen += 1.0;
        }
        let (mut spell, last, mut changes) = (first, first + (end - start), 0.0);
        while spell < last && !is_event {
            let (bin, bin_end) = spell::bin(spell);
            let next = if bin_end < last { clock.seconds_to(start + bin_end - first) } else { until };
            let (exposure, factor) = (bin_end.min(last) - spell, factors.get(tier, bin));
            let mut mean = rate;
            if !changed {
                record.add((next - since) / half_life, exposure / level, false);
                rate = record.rate(prior);
                mean = (mean * rate).sqrt();
            }
            let cell = &mut gathered.sums.spells[usize::from(tier)][bin];
            *cell = Count { seen: seen * factor, expected: at_risk }.faded(mean * exposure, *cell);
            // The factors stay out of what the hours expect. They depend on the clock, and the two would chase each other.
            let each = Count { seen: say * seen * mean * factor, expected: say * at_risk * mean };
            gathered.hours.spread(since + shift, next + shift, each);
            (spell, since, changes) = (bin_end, next, changes + mean * factor * exposure);
        }
        record.spell = last as f32;
        if changed {
            record.add(gap.length().as_seconds() / half_life, (end - start) / level, true);
        }
        gathered.sums.values.add(record.values.1, Count { seen: changed.into(), expected: changes * at_risk });
        self.add_lull(record, gap, changed);
        changes * self.bucket.sums.values.factor(record.values.1)
    }

    /// Counts what a gap says of the time between batches. A change is the batch's if most of its gap was.
    fn add_lull(&self, record: &mut ItemRecord, gap: Window, changed: bool) {
        let Some(lulls) = &self.lulls else { return record.forget_lulls() };
        let since = gap.start.min(gap.end - Span::seconds(1));
        let [lull, whole] = [lulls, &self.last.likeliest].map(|clock| clock.exposure(since, gap.end));
        if !changed || lull > whole / 2.0 {
            let factor = self.last.factors.at(record.tier, record.spell) * f64::from(self.last.correction) / MARGIN;
            record.add_lull(gap.length().as_seconds() / self.scope.half_life.as_seconds(), lull * factor, changed);
        }
    }

    /// Lets an item's values stand for a gap in which this many changes were expected. If a look then found a harmful
    /// move, the gap counts only for as long as that is expected to have taken.
    fn run_trials(&mut self, item: &mut OpenItem, gap: Window, changes: f64, moves: &[Move]) {
        if item.record.trials.is_empty() || changes <= 0.0 {
            return;
        }
        let (outlook, seconds) = (self.outlook(&item.record), gap.length().as_seconds());
        // A promise is for each item and hour alike, so the many trials of a busy one count for less.
        let busyness = changes / (seconds * self.prior().unwrap_or(NO_PRIOR).mean * self.bucket.level);
        let (weight, kept) =
            ((1.0 + QUIET) / (busyness + QUIET), (-seconds / self.scope.half_life.as_seconds()).exp2());
        let (gathered, last) = (if item.is_changed { &mut self.settled } else { &mut self.deferred }, &self.last);
        for (number, (trials, &rule)) in item.record.trials.iter_mut().zip(&self.scope.rules).enumerate() {
            let mut changes = changes * f64::from(last.correction) / MARGIN;
            let is_hurt = moves.get(number).is_some_and(|&change| trials.is_hurt_by(rule.harm, change));
            let harmful = last.harm_curve(rule, outlook, trials.value).harmful(changes);
            // A promise is for each value alike, so the few that often come to harm must not set the hours for all.
            let say = (changes / harmful).sqrt();
            let at_risk = if is_hurt { time_to_change(harmful, 1.0) } else { 1.0 };
            let count = Count { seen: say * f64::from(is_hurt), expected: say * harmful * at_risk };
            gathered.sums.harm_hours.add(gap, &last.likeliest, count);
            changes *= at_risk;
            let filing = Filing { peers: last.peers(outlook, trials.proneness()), weight: weight as f32 };
            let curves = last.harms.iter().find(|(id, _)| *id == rule.id).map(|(_, curves)| curves);
            trials.wait(
                rule.harm,
                &Wait { changes, kept, filing },
                curves,
                gathered.sums.harms.entry(rule.id).or_default(),
            );
        }
    }

    /// Fits the bucket.
    pub fn finish(self, zone: &impl Zone) -> Learnt {
        let end = self.scope.window.end;
        self.finish_over(Window { start: end - SHELF_LIFE, end }, zone)
    }

    /// The forecast's clock lists the hours of `listed`, and those ahead of it.
    fn finish_over(self, listed: Window, zone: &impl Zone) -> Learnt {
        let mut bucket = self.bucket;
        bucket.series.add(&self.settled.hours, &self.last.likeliest);
        bucket.sums.fade(1.0, 1.0, &self.settled.sums);
        bucket.prior = self.rates.fit().map(|prior| (prior.mean, prior.shape));
        let (mut series, mut sums) = (bucket.series.clone(), bucket.sums.clone());
        series.add(&self.deferred.hours, &self.last.likeliest);
        sums.fade(1.0, 1.0, &self.deferred.sums);
        let was_frozen =
            std::mem::replace(&mut bucket.frozen_since, self.census.frozen_since(&bucket.activity)).is_some();
        // Until now, the frozen items' silence was taken for calm.
        if let Some(since) = bucket.frozen_since.filter(|_| !was_frozen) {
            [&mut series, &mut bucket.series].into_iter().for_each(|series| series.erase_from(since));
            (sums.uncorrected, bucket.sums.uncorrected) = Default::default();
        }
        series.trim();
        bucket.series.keep_from(series.start);
        fit(bucket, &series, &sums, listed, &self.census, self.scope.half_life, zone)
    }
}
