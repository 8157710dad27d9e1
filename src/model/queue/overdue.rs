//! Polls that readers ask for, by reading a value that was over its budget.

use super::item::QueueItem;
use super::settings::SourceSettings;
use crate::model::time::Timestamp;

/// The share of an allowance that such polls may take. When budgets are beyond a source's means every read asks for
/// one, and the plan must still hold.
const SHARE: f64 = 0.1;
/// In seconds: what a first run counts as its own, and the most that any run does.
const FIRST_PERIOD: f64 = 300.0;
const LONGEST_PERIOD: f64 = 3600.0;

/// How many polls of this cost a run at `at` may bring forward.
pub fn quota(settings: &SourceSettings, cost: f64, last_run: Option<Timestamp>, at: Timestamp) -> i64 {
    let period = last_run.map_or(FIRST_PERIOD, |last| (at - last).as_seconds().min(LONGEST_PERIOD));
    let (per_second, now) = (SHARE * settings.allowance.capacity() / cost, (at - Timestamp(0)).as_seconds());
    // Counted from a fixed origin, so that the fractions of a small allowance add up from run to run.
    ((now * per_second).floor() - ((now - period) * per_second).floor()).min(1e9) as i64
}

impl QueueItem<'_> {
    /// Makes it due now, unless it is leased, failing, absent or was polled within `min_interval`.
    pub fn bring_forward(&mut self, settings: &SourceSettings, now: Timestamp) {
        let has_rested = self.polled_at.is_some_and(|polled_at| polled_at + settings.min_interval <= now);
        if has_rested && self.is_on_schedule() && self.absent_until.is_none() {
            self.due_at = self.due_at.min(now);
        }
    }
}
