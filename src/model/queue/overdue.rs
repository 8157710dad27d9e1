//! Polls that readers ask for, by reading a value that was over its budget.

use super::item::QueueItem;
use super::rules::Rules;
use super::settings::SourceSettings;
use crate::model::time::{Span, Timestamp};

/// The share of an allowance that such polls may take. When budgets are beyond a source's means every read asks for
/// one, and the plan must still hold.
const SHARE: f64 = 0.1;
/// In seconds: what a first run counts as its own, and the most that any run does.
const FIRST_PERIOD: f64 = 300.0;
const LONGEST_PERIOD: f64 = 3600.0;
/// However small its allowance, an endpoint may have this many rows hurried at once.
const AT_ONCE: f64 = 50.0;

/// How many polls of this cost a run at `at` may bring forward.
pub fn quota(settings: &SourceSettings, cost: f64, last_run: Option<Timestamp>, at: Timestamp) -> i64 {
    let period = last_run.map_or(FIRST_PERIOD, |last| (at - last).as_seconds().min(LONGEST_PERIOD));
    let (per_second, now) = (SHARE * settings.allowance.capacity() / cost, (at - Timestamp(0)).as_seconds());
    // Counted from a fixed origin, so that the fractions of a small allowance add up from run to run.
    ((now * per_second).floor() - ((now - period) * per_second).floor()).min(1e9) as i64
}

/// Whether one more of an endpoint's rows may be hurried. `until` is how far their share has been drawn on.
pub fn admit(rules: &Rules, until: &mut Timestamp, at: Timestamp) -> bool {
    let each = rules.cost / (SHARE * rules.settings.allowance.capacity());
    let drawn = (*until).max(at);
    let is_admitted = (drawn - at).as_seconds() < LONGEST_PERIOD.max(AT_ONCE * each);
    if is_admitted {
        *until = drawn + Span::from_seconds(each);
    }
    is_admitted
}

impl QueueItem<'_> {
    /// Makes it due now, unless it is leased, failing, absent or was polled within `min_interval`.
    pub fn bring_forward(&mut self, settings: &SourceSettings, now: Timestamp) {
        if self.polled_at.is_some() && self.hurried_at(settings, now, false).is_some_and(|due_at| due_at <= now) {
            self.due_at = self.due_at.min(now);
        }
    }

    /// The soonest that a read at `read_at` may have it polled; `None` if it is leased, failing, absent or polled since.
    /// One poll settles a dispute, so that need not wait for `min_interval`.
    pub fn hurried_at(&self, settings: &SourceSettings, read_at: Timestamp, is_disputed: bool) -> Option<Timestamp> {
        let rested_at = self.polled_at.filter(|_| !is_disputed).map(|polled_at| polled_at + settings.min_interval);
        (self.polled_at <= Some(read_at) && self.is_on_schedule() && self.absent_until.is_none())
            .then_some(rested_at.unwrap_or(Timestamp::NEG_INFINITY))
    }
}
