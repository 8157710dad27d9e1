//! The alarms on a level that should stay low: `stale_writes`, `clamps`, `pipeline_lag` and `budget_violations`.

use super::episodes::Episodes;
use super::{Symptom, WEEK};
use crate::model::error::{Result, invalid};
use crate::model::monitor::rise::{Measure, RiseTest};
use crate::model::monitor::series::{BaselinePeriods, Series, slot, start};
use crate::model::monitor::words::{duration, percent};
use crate::model::time::{Span, Timestamp};

/// One total over another.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    alarm: &'static str,
    measure: Measure,
    /// No level up to this is a rise, however low the usual one.
    harmless: f64,
    /// The words before and after the last hour's level.
    words: (&'static str, &'static str),
}

const LEVELS: [Level; 4] = [
    Level::share("stale_writes", 0.02, " of the last hour's writes were dropped as stale, conflicting or future"),
    Level::share("clamps", 0.001, " of the last hour's writes were dated in the future"),
    Level::share("budget_violations", 0.05, " of the last hour's reads were over budget"),
    Level {
        alarm: "pipeline_lag",
        measure: Measure::Mean,
        harmless: 60.0,
        words: ("Messages took ", " to arrive in the last hour"),
    },
];

/// The longest mean lag that is spelled out, in seconds, however absurd the source's clock.
const LONGEST_LAG: f64 = 1e12;

impl Level {
    const fn share(alarm: &'static str, harmless: f64, words: &'static str) -> Self {
        Self { alarm, measure: Measure::Share, harmless, words: ("", words) }
    }

    /// The level that an alarm watches.
    pub fn of(alarm: &str) -> Result<Self> {
        let found = LEVELS.into_iter().find(|level| level.alarm == alarm);
        found.ok_or_else(|| invalid("alarm", "one that watches a level", alarm))
    }

    /// Whether the last hour's totals are high enough for the whole history to be worth reading. `days` may have the
    /// same hour's level on the last seven days. The usual level is at least their median, unless one was an incident.
    pub fn is_suspect(self, part: f64, whole: f64, mut days: Vec<f64>, episodes: &Episodes, at: Timestamp) -> bool {
        days.sort_unstable_by(|one, other| other.total_cmp(one));
        let is_clean = episodes.incidents(at).all(|incident| incident.end < at - WEEK - Span::DAY);
        let usual = days.get(3).filter(|_| is_clean).copied().unwrap_or(0.0);
        part > self.measure.limit(usual).max(self.harmless) * whole
    }

    /// Each slot has its time, its part and its whole.
    pub fn check(self, slots: &[(Timestamp, f64, f64)], episodes: &Episodes, at: Timestamp) -> Option<Symptom> {
        let known_from = slots.iter().map(|slot| slot.0).min()?;
        let test = RiseTest {
            measure: self.measure,
            parts: &Series::new(slots.iter().map(|&(time, part, _)| (time, part))),
            wholes: &Series::new(slots.iter().map(|&(time, _, whole)| (time, whole))),
            baseline: &BaselinePeriods::new(known_from, episodes.incidents(at)),
            harmless: self.harmless,
        };
        let rise = test.rise(slot(at))?;
        let [seen, usual] = [rise.seen, rise.usual].map(|level| match self.measure {
            Measure::Share => percent(level),
            Measure::Mean => duration(level.min(LONGEST_LAG)),
        });
        let (before, after) = self.words;
        let problem = format!("{before}{seen}{after}; {usual} is usual.");
        Some(Symptom { alarm: self.alarm, since: start(rise.since), problem })
    }
}
