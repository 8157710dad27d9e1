//! `silence` and `only_304s`, for one source of one guarded table.

use super::episodes::Episodes;
use super::{LEAST_304S, Symptom, WEEK, hours};
use crate::model::monitor::rhythm::{FeedState, LastCheck, SilenceTest, WindowCount};
use crate::model::monitor::series::{BaselinePeriods, HOUR, Series, Slot, slot, start};
use crate::model::monitor::words::{counted, span};
use crate::model::time::{Span, Timestamp};

/// A feed that was first loaded on a Friday may rest until Monday.
const WEEKEND_GRACE: Span = hours(84);

/// What is known of a feed at `at`.
pub struct FeedHistory {
    pub first_seen: Timestamp,
    pub last_change: Option<Timestamp>,
    /// Its changes, from `known_from` on.
    pub changes: Series,
    pub known_from: Timestamp,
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

/// When a feed died, if it has brought no change for a week. That time stays out of the baseline even if `maintain`
/// was not there to record an alarm.
pub fn dead_since(last_change: Option<Timestamp>, at: Timestamp) -> Option<Timestamp> {
    last_change.filter(|&last| last < at - WEEK).map(|last| last + hours(2))
}

impl FeedHistory {
    /// `checked_at` is when `maintain` last recorded the alarms.
    pub fn health(&self, checked_at: Option<Timestamp>) -> Health {
        let open = self.episodes.open(self.at);
        let [at, cleared] = [checked_at, self.episodes.last_cleared(self.at)].map(|time| time.map_or(Slot::MIN, slot));
        let last = LastCheck { at, raised: open.map(|open| slot(open.raised_at)), cleared };
        let test = SilenceTest { changes: &self.changes, baseline: &self.baseline() };
        let (state, began) = test.follow(last, slot(self.at));
        let (name, window) = match state {
            FeedState::Learning => ("learning", None),
            FeedState::Quiet(window) => ("quiet", Some(window)),
            FeedState::Alive(window) => ("alive", Some(window)),
            FeedState::Silent(window) => ("silent", Some(window)),
        };
        let silence = self.never_started().or_else(|| match state {
            FeedState::Silent(window) => Some(self.stall(window, open.map(|open| open.since).or(began.map(start)))),
            _ => None,
        });
        Health { state: if silence.is_some() { "silent" } else { name }, window, silence }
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
    pub fn hours(&self, since: Timestamp) -> impl Iterator<Item = (Timestamp, f64, Option<f64>)> {
        let baseline = self.baseline();
        let hour = |time| slot(time).div_euclid(HOUR);
        (hour(since.max(self.first_seen))..hour(self.at)).map(move |hour| {
            let period = hour * HOUR..(hour + 1) * HOUR;
            let test = SilenceTest { changes: &self.changes, baseline: &baseline };
            (start(period.start), self.changes.sum(&period), test.usual(period))
        })
    }

    fn baseline(&self) -> BaselinePeriods {
        let dead = dead_since(self.last_change, self.at).map(|since| since..self.at);
        BaselinePeriods::new(self.known_from, self.episodes.incidents(self.at).chain(dead))
    }

    fn quiet_since(&self) -> Timestamp {
        self.last_change.unwrap_or(self.first_seen)
    }

    /// A feed that never got going has no rhythm to fall short of.
    fn never_started(&self) -> Option<Symptom> {
        let first_day_ends = self.first_seen + Span::DAY;
        let problem = match self.last_change {
            None if self.at > first_day_ends => "The feed has never brought a change.",
            Some(last) if last < first_day_ends && self.at > last + WEEKEND_GRACE => {
                "The feed has brought no change since its first day."
            }
            _ => return None,
        };
        Some(Symptom { alarm: "silence", since: self.quiet_since(), problem: problem.to_owned() })
    }

    /// The search for a stall's start goes back only a week, so a longer one is dated from the last change.
    fn stall(&self, window: WindowCount, began: Option<Timestamp>) -> Symptom {
        let from = start(window.from);
        let mut problem = format!(
            "{} in the last {}, where like times had about {}.",
            counted(window.seen, "change"),
            span(self.at - from),
            window.expected.round_ties_even()
        );
        if let Some(last) = self.last_change.filter(|&last| last < from) {
            problem += &format!(" The last change was {} ago.", span(self.at - last));
        }
        let began = began.filter(|_| dead_since(self.last_change, self.at).is_none());
        Symptom { alarm: "silence", since: began.unwrap_or(self.quiet_since()), problem }
    }
}
