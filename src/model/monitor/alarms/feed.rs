//! `silence` and `only_304s`, for one source of one guarded table.

use std::ops::Range;

use super::episodes::Episodes;
use super::{LEAST_304S, Symptom, WEEK, hours};
use crate::model::monitor::cadence::Cadence;
use crate::model::monitor::rhythm::{FeedState, LONGEST_REPLAY, LastCheck, SilenceTest, WindowCount};
use crate::model::monitor::series::{BaselinePeriods, HOUR, Series, Slot, baseline_start, slot, start};
use crate::model::monitor::words::{counted, span};
use crate::model::time::{Span, Timestamp};

/// A feed that has changed in this many slots, and has just changed again, has missed no load.
const BUSY_SLOTS: usize = 1_500;

/// What is known of a feed at `at`.
pub struct FeedHistory {
    pub first_seen: Timestamp,
    pub last_change: Option<Timestamp>,
    /// Its changes up to `at`: all those of the baseline, and of a slow feed some older ones.
    pub changes: Series,
    /// Some slots since its last change that had writes.
    pub idle_slots: Vec<Slot>,
    /// The earliest time that is asked about.
    pub since: Timestamp,
    /// Those of its `silence` alarm.
    pub episodes: Episodes,
    pub at: Timestamp,
}

/// Whether a feed is alive.
#[derive(Debug)]
pub struct Health {
    /// As `feed_health` spells it.
    pub state: &'static str,
    /// The trailing period that settled it.
    pub window: Option<WindowCount>,
    pub silence: Option<Symptom>,
}

/// A silence that came and went between two runs of `maintain`.
#[derive(Debug)]
pub struct PassedSilence {
    pub symptom: Symptom,
    /// From when it would have been raised until it would have cleared.
    pub open: Range<Timestamp>,
}

impl FeedHistory {
    /// `checked_at` is when `maintain` last recorded the alarms.
    pub fn health(&self, checked_at: Option<Timestamp>) -> Health {
        let Some(last_change) = self.last_change else {
            return self.never_started().unwrap_or_else(|| self.by_rhythm(checked_at));
        };
        if self.changes.entries().len() > BUSY_SLOTS && last_change > self.at - Span::HOUR {
            return self.by_rhythm(checked_at);
        }
        let cadence = Cadence::of(self.changes.entries(), self.episodes.open(self.at).map(|open| slot(open.since)));
        if let Some(cadence) = cadence.as_ref().filter(|cadence| cadence.is_slow) {
            return self.by_slow_cadence(cadence);
        }
        let by_rhythm = self.by_rhythm(checked_at);
        let missed = cadence.filter(|cadence| cadence.is_missed(slot(self.at)) && by_rhythm.silence.is_none());
        missed.map_or(by_rhythm, |cadence| self.by_cadence(&cadence, self.at))
    }

    fn by_rhythm(&self, checked_at: Option<Timestamp>) -> Health {
        let test = SilenceTest { changes: &self.changes, baseline: &self.baseline() };
        match test.catch_up(self.last_check(checked_at), slot(self.at)) {
            (FeedState::Learning, _) => Health::sound("learning", None),
            (FeedState::Quiet(window), _) => Health::sound("quiet", Some(window)),
            (FeedState::Alive(window), _) => Health::sound("alive", Some(window)),
            (FeedState::Silent(window), stalls) => {
                let began = stalls.last().filter(|stall| stall.cleared.is_none()).map(|stall| start(stall.since));
                let began = self.episodes.open(self.at).map(|open| open.since).or(began);
                // The search for a stall's start goes back only a week, so a longer one is dated from the last change.
                let since = began.filter(|_| self.dead_since().is_none()).unwrap_or(self.quiet_since());
                Health::silent(Some(window), since, stall_words(window, self.last_change, self.at))
            }
        }
    }

    /// The silences since `checked_at` that are over. Without these, a stall between two rare runs would leave no trace.
    pub fn passed_silences(&self, checked_at: Timestamp) -> Vec<PassedSilence> {
        let test = SilenceTest { changes: &self.changes, baseline: &self.baseline() };
        let is_slow = Cadence::of(self.changes.entries(), None).is_some_and(|cadence| cadence.is_slow);
        let stalls = if is_slow { Vec::new() } else { test.follow(self.last_check(Some(checked_at)), slot(self.at)).1 };
        let mut passed = Vec::from_iter(stalls.into_iter().filter_map(|stall| {
            let open = start(stall.raised)..start(stall.cleared?);
            let problem = stall_words(stall.window, None, open.start);
            Some(PassedSilence { symptom: Symptom { alarm: "silence", since: start(stall.since), problem }, open })
        }));
        for late in self.late_loads(slot(checked_at).max(slot(self.at) - LONGEST_REPLAY)) {
            let overlaps = |known: Range<Timestamp>| known.start < late.open.end && late.open.start < known.end;
            let stalls = passed.iter().map(|stall| stall.symptom.since..stall.open.end);
            if !stalls.chain(self.episodes.periods()).any(overlaps) {
                passed.push(late);
            }
        }
        passed
    }

    /// A day of confirmations and no change, unless like days are as quiet. The counts are the last day's.
    pub fn only_304s(&self, confirmed: f64, changed: f64) -> Option<Symptom> {
        let is_suspect = confirmed >= LEAST_304S && changed == 0.0 && self.first_seen <= self.at - Span::DAY;
        (is_suspect && self.usual_day().is_none_or(|usual| usual >= LEAST_304S)).then(|| Symptom {
            alarm: "only_304s",
            since: self.quiet_since(),
            problem: format!("{confirmed} confirmations and no change in the last day."),
        })
    }

    /// The changes that the last day's like periods had.
    pub fn usual_day(&self) -> Option<f64> {
        let first = slot(self.at - Span::DAY);
        SilenceTest { changes: &self.changes, baseline: &self.baseline() }.usual(first..first + 24 * HOUR)
    }

    /// Each whole hour from `since` on: its start, its changes, and those of its like periods.
    pub fn hours(&self) -> impl Iterator<Item = (Timestamp, f64, Option<f64>)> {
        let baseline = self.baseline();
        let hour = |time| slot(time).div_euclid(HOUR);
        (hour(self.since.max(self.first_seen))..hour(self.at)).map(move |hour| {
            let period = hour * HOUR..(hour + 1) * HOUR;
            let test = SilenceTest { changes: &self.changes, baseline: &baseline };
            (start(period.start), self.changes.sum(&period), test.usual(period))
        })
    }

    fn last_check(&self, checked_at: Option<Timestamp>) -> LastCheck {
        let [at, cleared] = [checked_at, self.episodes.last_cleared(self.at)].map(|time| time.map_or(Slot::MIN, slot));
        LastCheck { at, raised: self.episodes.open(self.at).map(|open| slot(open.raised_at)), cleared }
    }

    fn baseline(&self) -> BaselinePeriods {
        let stopped = self.episodes.open(self.at).map(|open| open.since).into_iter().chain(self.dead_since()).min();
        let known_from = self.first_seen.max(baseline_start(self.since, stopped));
        let dead = self.dead_since().map(|since| since..self.at);
        BaselinePeriods::new(known_from, self.episodes.incidents(self.at).chain(dead))
    }

    /// When the feed died, if it has brought no change for a week. That time stays out of the baseline even if
    /// `maintain` was not there to record an alarm.
    fn dead_since(&self) -> Option<Timestamp> {
        self.last_change.filter(|&last| last < self.at - WEEK).map(|last| last + hours(2))
    }

    fn quiet_since(&self) -> Timestamp {
        self.last_change.unwrap_or(self.first_seen)
    }

    /// A feed that never got going has neither a rhythm nor a cadence to fall short of.
    fn never_started(&self) -> Option<Health> {
        let problem = "The feed has never brought a change.";
        (self.at > self.first_seen + Span::DAY).then(|| Health::silent(None, self.first_seen, problem.to_owned()))
    }
}

impl Health {
    pub(super) fn sound(state: &'static str, window: Option<WindowCount>) -> Self {
        Self { state, window, silence: None }
    }

    pub(super) fn silent(window: Option<WindowCount>, since: Timestamp, problem: String) -> Self {
        Self { state: "silent", window, silence: Some(Symptom { alarm: "silence", since, problem }) }
    }
}

fn stall_words(window: WindowCount, last_change: Option<Timestamp>, at: Timestamp) -> String {
    let from = start(window.from);
    let mut problem = format!(
        "{} in the last {}, where like times had about {}.",
        counted(window.seen, "change"),
        span(at - from),
        window.expected.round_ties_even()
    );
    if let Some(last) = last_change.filter(|&last| last < from) {
        problem += &format!(" The last change was {} ago.", span(at - last));
    }
    problem
}
