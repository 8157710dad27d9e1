//! Whether a feed has gone silent, judged against its own rhythm over the day and the week.

use std::ops::Range;

use super::series::{BaselinePeriods, DAY, HOUR, Series, Slot, WEEK, WEEKS, earlier};
use super::silence::{Baseline, median};
use crate::model::confidence::Confidence;

/// The trailing periods that are tested, shortest first. A stall leaves seven empty slots within two hours.
/// The longer ones are two hours over whole days, so that they hold a daily batch even when it is late.
const WINDOWS: [Slot; 8] =
    [HOUR, 7, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY + 2 * HOUR, 3 * DAY + 2 * HOUR, WEEK + 2 * HOUR];
/// How far a feed's timetable may slip, by a late batch or a change of the clocks, without counting as silence.
pub const SLACK: Slot = HOUR;
/// The spread that any feed is allowed. Holidays and weather halve real feeds, and a few weeks may show neither.
const LEAST_SPREAD: f64 = 0.6;
/// A feed is back once it reaches this share of its usual changes.
pub const RECOVERED: f64 = 0.25;
/// With this many like periods, one that is out of line can be told from the rest.
const ENOUGH_WEEKS: usize = 4;
/// How much of the time since a feed was last judged is gone through again: enough for a daily run that is late.
pub const LONGEST_REPLAY: Slot = DAY + 2 * HOUR;
/// Saturday and Sunday in any time zone, as slots of a week that starts on Saturday in UTC.
pub const WEEKEND: Range<Slot> = -14 * HOUR..2 * DAY + 12 * HOUR;

/// One trailing period against its like periods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WindowCount {
    pub from: Slot,
    pub seen: f64,
    pub expected: f64,
    pub floor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FeedState {
    /// There is no like period yet.
    Learning,
    /// Too few changes are expected for their absence to mean anything.
    Quiet(WindowCount),
    Alive(WindowCount),
    Silent(WindowCount),
}

/// How a feed stood when its alarm was last recorded.
#[derive(Clone, Copy, Debug)]
pub struct LastCheck {
    pub at: Slot,
    /// When the open alarm was raised, if there is one.
    pub raised: Option<Slot>,
    /// When the last one ended.
    pub cleared: Slot,
}

/// A silence that was found between two checks.
#[derive(Clone, Copy, Debug)]
pub struct Stall {
    pub since: Slot,
    pub raised: Slot,
    /// What showed it.
    pub window: WindowCount,
    pub cleared: Option<Slot>,
}

/// A feed's changes, and which of them are its baseline.
pub struct SilenceTest<'a> {
    pub changes: &'a Series,
    pub baseline: &'a BaselinePeriods,
}

impl SilenceTest<'_> {
    /// The verdict at `now` had the feed been judged in every slot since `last`, and the stalls that began meanwhile.
    /// So a stall is one alarm however seldom it is recorded.
    pub fn follow(&self, last: LastCheck, now: Slot) -> (FeedState, Vec<Stall>) {
        let LastCheck { at, mut raised, mut cleared } = last;
        let (mut baseline, mut stalls, mut state) = (self.baseline.clone(), Vec::new(), FeedState::Learning);
        for slot in (at + 1).clamp(now - LONGEST_REPLAY, now)..=now {
            let test = SilenceTest { changes: self.changes, baseline: &baseline };
            state = test.state(slot, raised);
            match (state, raised) {
                (FeedState::Silent(_), Some(_)) => {}
                // The long windows still hold a stall that is over.
                (FeedState::Silent(window), None) if window.from < cleared => state = FeedState::Quiet(window),
                (FeedState::Silent(window), None) => {
                    let since = test.silent_since(slot);
                    baseline.incidents.push(since..now + 1);
                    stalls.push(Stall { since, raised: slot, window, cleared: None });
                    raised = Some(slot);
                }
                (_, Some(_)) => {
                    stalls.last_mut().into_iter().for_each(|stall| stall.cleared = Some(slot));
                    (raised, cleared) = (None, slot);
                }
                (_, None) => {}
            }
        }
        (state, stalls)
    }

    /// As [`Self::follow`], but quicker, since it leaves out stalls that are over: life in a window ends any before it.
    pub fn catch_up(&self, mut last: LastCheck, now: Slot) -> (FeedState, Vec<Stall>) {
        if last.raised.is_none()
            && last.at < now - HOUR
            && let FeedState::Alive(window) = self.state(now, None)
        {
            last.at = last.at.max(window.from - 1);
        }
        self.follow(last, now)
    }

    /// The verdict of the shortest window that has one, so that recovery shows as soon as a stall does.
    /// Once an alarm is `raised`, only the changes from then on can end it: neither night nor a lack of history does.
    pub fn state(&self, now: Slot, raised: Option<Slot>) -> FeedState {
        let has_recovered = |window: WindowCount| {
            let from = window.from.max(raised.unwrap_or(Slot::MIN)).min(now);
            self.changes.sum(&(from..now + 1)) > RECOVERED * window.expected
        };
        let mut longest = None;
        for window in WINDOWS.iter().filter_map(|length| self.count(now - length..now)) {
            if window.seen < window.floor {
                return FeedState::Silent(window);
            }
            if window.floor > 0.0 && has_recovered(window) {
                return FeedState::Alive(window);
            }
            longest = Some(window);
        }
        match raised.map(|raised| self.count_stall(raised, now)) {
            Some(window) if !has_recovered(window) => FeedState::Silent(window),
            _ => longest.map_or(FeedState::Learning, FeedState::Quiet),
        }
    }

    /// The last week of the incident that holds `raised`. If that has no like period, as in a feed's first week,
    /// its last day is held to the pace of the leanest day before it.
    fn count_stall(&self, raised: Slot, now: Slot) -> WindowCount {
        let incidents = self.baseline.incidents.iter().filter(|incident| incident.contains(&raised));
        let since = incidents.map(|incident| incident.start).fold(raised, Slot::min);
        self.count(since.clamp(now - WEEK, now)..now).unwrap_or_else(|| {
            let from = since.clamp(now - DAY, now);
            let days = self.baseline.like(since..since + DAY, DAY).take(7).map(|day| self.changes.sum(&day));
            let expected = days.reduce(f64::min).unwrap_or(0.0) * (now - from) as f64 / DAY as f64;
            WindowCount { from, seen: self.changes.sum(&(from..now + 1)), expected, floor: 0.0 }
        })
    }

    /// When the silence that holds at `now` began: the start of the run that falls furthest short of a recovery.
    pub fn silent_since(&self, now: Slot) -> Slot {
        let (mut shortfall, mut worst, mut since) = (0.0, 0.0, now);
        for slot in ((now - WEEK).max(self.baseline.known_from)..=now).rev() {
            shortfall += RECOVERED * self.usual(slot..slot + 1).unwrap_or(0.0) - self.changes.sum(&(slot..slot + 1));
            if shortfall > worst {
                (worst, since) = (shortfall, slot);
            }
        }
        since
    }

    /// The changes that like periods had, in the middle.
    pub fn usual(&self, period: Range<Slot>) -> Option<f64> {
        median(self.like(period).iter().map(|like| self.changes.sum(like)).collect())
    }

    /// Tests one period of whole slots. What the running slot has seen so far counts in the feed's favour.
    fn count(&self, period: Range<Slot>) -> Option<WindowCount> {
        let padded = period.start - SLACK..period.end + SLACK;
        let like = self.like(padded.clone());
        let (mut expected, mut floor) = self.limits(&like)?;
        // A week or two may have had a burst by chance, so the days between must bear them out.
        if like.len() < ENOUGH_WEEKS {
            let days: Vec<_> = self.baseline.like(padded, DAY).filter(|day| day.end <= period.start).take(7).collect();
            let (daily, daily_floor) = self.limits(&days).unwrap_or((expected, floor));
            (expected, floor) = (expected.min(daily), floor.min(daily_floor));
            floor = (floor * like.len() as f64 / ENOUGH_WEEKS as f64).round();
        }
        Some(WindowCount {
            from: period.start,
            seen: self.changes.sum(&(period.start..period.end + 1)),
            expected,
            floor,
        })
    }

    /// The expected count and the floor that some periods, padded with the slack, give.
    fn limits(&self, like: &[Range<Slot>]) -> Option<(f64, f64)> {
        let mut history: Vec<f64> =
            like.iter().map(|like| self.leanest(like.start + SLACK..like.end - SLACK)).collect();
        history.sort_unstable_by(f64::total_cmp);
        let baseline = Baseline::of(&history)?.widened(LEAST_SPREAD);
        // A lull that has come twice before is part of the rhythm.
        let lull = history[usize::from(history.len() >= ENOUGH_WEEKS)];
        let floor = if lull > 0.0 { baseline.floor(Confidence::ALARM).min((RECOVERED * lull).ceil()) } else { 0.0 };
        Some((baseline.expected, floor))
    }

    /// The same period in earlier weeks. In a feed's first week, earlier days serve for a working day's hours.
    fn like(&self, period: Range<Slot>) -> Vec<Range<Slot>> {
        let weeks: Vec<_> = self.baseline.like(period.clone(), WEEK).take(WEEKS).collect();
        let into_week = (period.start - WEEKEND.start).rem_euclid(WEEK) + WEEKEND.start;
        let length = period.end - period.start;
        let working_day = into_week >= WEEKEND.end && into_week + length <= WEEK + WEEKEND.start;
        if !weeks.is_empty() || length > DAY || !working_day {
            return weeks;
        }
        let days: Vec<_> = self.baseline.like(period, DAY).take(WEEKS).collect();
        if days.len() < 2 { Vec::new() } else { days }
    }

    /// The fewest changes in `period` when it is slid by up to the slack either way.
    fn leanest(&self, period: Range<Slot>) -> f64 {
        (-SLACK..=SLACK).map(|slip| self.changes.sum(&earlier(&period, slip))).fold(f64::INFINITY, f64::min)
    }
}
