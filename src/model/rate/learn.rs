//! Learns buckets. A bucket is one source's items, for one field class.
//!
//! An item changes at its own rate × the profile's weight × the day's pace. The two shared factors are fitted first
//! and turned into a clock that runs faster when the feed is busier. By that clock each item's rate is constant, so
//! the usual likelihood and prior apply; and it ticks in seconds at today's pace, so they give today's rate.

use std::f64::consts::LN_2;

use super::history::{Class, Feed, Gap};
use super::likelihood::{Evidence, time_to_change};
use super::local_time::Zone;
use super::pace::{Day, relative_paces};
use super::prior::{Gamma, Prior};
use super::profile::Profile;
use super::tally::Tally;
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::summary::Merge;
use crate::model::time::{Span, Timestamp};

/// A longer history is cut into periods of several days.
const MAX_DAYS: i64 = 64;

/// A rate, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub rate: f64,
    pub low: f64,
    pub high: f64,
    pub saturated: bool,
}

impl Estimate {
    /// An item's rate, given its bucket.
    fn new(item: &mut Evidence, bucket: Gamma) -> Self {
        let saturated = item.is_saturated();
        let rate = bucket.shrink(item);
        let (low, high) = item.bounds(0.0, Confidence::USUAL);
        Self { rate, low, high: if saturated { f64::INFINITY } else { high }, saturated }
    }
}

/// What was learnt of a bucket.
pub struct Bucket {
    pub profile: Profile,
    /// The rate of an item with no history; `None` if no item of the field class was watched, in any source.
    pub newcomer: Option<Estimate>,
    prior: Prior,
    /// One for each of the feed's items; none if no item was watched.
    estimates: Vec<Estimate>,
}

impl Bucket {
    /// The rate of one of the feed's items.
    pub fn estimate(&self, item: usize) -> Option<Estimate> {
        self.estimates.get(item).copied().or(self.newcomer)
    }
}

/// A [`Gap`] in seconds on the bucket's clock. The window starts at zero.
#[derive(Clone, Copy)]
struct Timed {
    since: f64,
    until: f64,
    changed: bool,
}

/// A bucket's gaps, on its clock.
struct Timeline {
    gaps: Vec<Timed>,
    /// Where each item's gaps start, and where the last item's end.
    starts: Vec<usize>,
    /// Likewise the days, the last of which ends with the last gap.
    days: Vec<f64>,
    /// The time watched, in half-lives of the evidence.
    half_lives: f64,
}

/// Learns one field class in each feed. A feed with no history borrows the others' mean. `tick` is called often, so
/// that the caller can cancel.
pub fn learn_class<'a>(
    feeds: impl Iterator<Item = &'a Feed>,
    class: Class,
    time_zone: &str,
    zone: &impl Zone,
    tick: impl Fn(),
) -> Result<Vec<Bucket>> {
    let mut buckets = feeds.map(|feed| learn(feed, class, time_zone, zone, &tick)).collect::<Result<Vec<_>>>()?;
    let mut all = Prior::default();
    buckets.iter().try_for_each(|bucket| Prior::merge(&mut all.0, &bucket.prior.0))?;
    for bucket in &mut buckets {
        let rates = bucket.prior.fit().or(all.fit().map(Gamma::weakened));
        bucket.newcomer = rates.map(|rates| Estimate::new(&mut Evidence::default(), rates));
    }
    Ok(buckets)
}

/// Learns one bucket, but for its newcomers.
fn learn(feed: &Feed, class: Class, time_zone: &str, zone: &impl Zone, tick: impl Fn()) -> Result<Bucket> {
    let (mut gaps, mut starts, mut tally) = (Vec::new(), vec![0], Tally::new(time_zone));
    for item in &feed.items {
        tick();
        feed.add_gaps(item, class, &mut gaps);
        starts.push(gaps.len());
    }
    for gap in gaps.iter().filter(|gap| gap.since >= feed.window.start) {
        tick();
        tally.add(gap.since, gap.until, gap.changed, zone)?;
    }
    let profile = tally.profile().unwrap_or_else(|| Profile::flat(time_zone));
    let mut timeline = Timeline::new(feed, gaps, starts, |since, until| {
        tick();
        profile.integral(since, until, zone)
    });
    if let Some(bucket) = timeline.prior(&tick)?.fit() {
        timeline.set_paces(&relative_paces(&timeline.count_days(bucket, &tick)?));
    }
    let (prior, mut estimates) = (timeline.prior(&tick)?, Vec::new());
    if let Some(bucket) = prior.fit() {
        timeline.each_item(&tick, |_, item| {
            estimates.push(Estimate::new(item, bucket));
            Ok(())
        })?;
    }
    Ok(Bucket { profile, newcomer: None, prior, estimates })
}

impl Timeline {
    /// Puts the gaps on the profile's clock, which `integral` reads between two instants.
    fn new(feed: &Feed, gaps: Vec<Gap>, starts: Vec<usize>, integral: impl Fn(Timestamp, Timestamp) -> f64) -> Self {
        let window = feed.window;
        let start = gaps.iter().map(|gap| gap.since).min().unwrap_or(window.end).max(window.start);
        let end = gaps.iter().map(|gap| gap.until).max().unwrap_or(window.end);
        let clock = |at: Timestamp| if at < start { -integral(at, start) } else { integral(start, at) };
        let day = Span::DAY.0 * (1 + (end - start).0 / (MAX_DAYS * Span::DAY.0));
        let whole_days = ((end - start).0 - 1).max(0) / day;
        let days = (0..=whole_days).rev().map(|back| clock(end - Span(back * day)));
        Self {
            days: std::iter::once(0.0).chain(days).collect(),
            gaps: gaps
                .into_iter()
                .map(|Gap { since, until, changed }| Timed { since: clock(since), until: clock(until), changed })
                .collect(),
            starts,
            half_lives: (end - start).as_seconds() / (window.end - window.start).as_seconds(),
        }
    }

    /// Visits each item's gaps, and their evidence. That fades with age, by half over the whole window.
    fn each_item(&self, tick: &impl Fn(), mut visit: impl FnMut(&[Timed], &mut Evidence) -> Result<()>) -> Result<()> {
        let end = self.days[self.days.len() - 1];
        let fading = if end > 0.0 { LN_2 * self.half_lives / end } else { 0.0 };
        let fade = |at: f64| (fading * (at.max(0.0) - end)).exp();
        let mut item = Evidence::default();
        for bounds in self.starts.windows(2) {
            tick();
            let gaps = &self.gaps[bounds[0]..bounds[1]];
            item.gaps.clear();
            (item.events, item.quiet) = (0.0, 0.0);
            // At this scale the weighted changes vary as a Poisson count does, which the prior and the bounds assume.
            let ends = gaps.first().zip(gaps.last());
            let scale = ends.map_or(1.0, |(first, last)| 2.0 / (fade(first.since) + fade(last.until)));
            for gap in gaps {
                let (length, inside) = (gap.until - gap.since, gap.until - gap.since.max(0.0));
                // The mean of an exponential over the gap, to second order.
                let weight = scale * fade(gap.until - inside / 2.0) * (1.0 + (fading * inside).powi(2) / 24.0);
                match gap.changed {
                    true => item.add_changed(if length > 0.0 { weight * inside / length } else { weight }, length),
                    false => item.quiet += weight * inside,
                }
            }
            visit(gaps, &mut item)?;
        }
        Ok(())
    }

    /// The spread of the items' rates, on the clock as it stands.
    fn prior(&self, tick: &impl Fn()) -> Result<Prior> {
        let mut prior = Prior::default();
        self.each_item(tick, |_, item| prior.add(item))?;
        Ok(prior)
    }

    /// Each day's changes, and those that the items' rates predict of its time at risk.
    fn count_days(&self, bucket: Gamma, tick: &impl Fn()) -> Result<Vec<Day>> {
        let mut counts = vec![Day::default(); self.days.len() - 1];
        self.each_item(tick, |gaps, item| {
            let rate = bucket.shrink(item);
            for gap in gaps {
                let length = gap.until - gap.since;
                let at_risk = if gap.changed { time_to_change(rate, length) } else { length };
                let (first, last) = (self.day_of(gap.since), self.day_of(gap.until));
                for (day, count) in (first..).zip(&mut counts[first..=last]) {
                    let overlap = gap.until.min(self.days[day + 1]) - gap.since.max(self.days[day]);
                    let share = if length > 0.0 { overlap.max(0.0) / length } else { 1.0 };
                    count.seen += share * f64::from(gap.changed);
                    count.expected += share * rate * at_risk;
                }
            }
            Ok(())
        })?;
        Ok(counts)
    }

    /// Makes the clock run at each day's pace.
    fn set_paces(&mut self, paces: &[f64]) {
        let mut days = vec![0.0];
        for (day, pace) in paces.iter().enumerate() {
            days.push(days[day] + pace * (self.days[day + 1] - self.days[day]));
        }
        let mut gaps = std::mem::take(&mut self.gaps);
        for at in gaps.iter_mut().flat_map(|gap| [&mut gap.since, &mut gap.until]) {
            let day = self.day_of(*at);
            *at = days[day] + paces[day] * (*at - self.days[day]);
        }
        (self.gaps, self.days) = (gaps, days);
    }

    /// The first day also takes the time before the window.
    fn day_of(&self, at: f64) -> usize {
        self.days[1..self.days.len() - 1].partition_point(|&start| start < at)
    }
}
