//! When each alarm is raised, since when, and in what words. SQL gathers the facts, and `alarm_kinds` has the advice.

pub mod audits;
pub mod endpoint;
pub mod episodes;
pub mod feed;
pub mod levels;
mod loads;
pub mod maintenance;
pub mod queue;
pub mod snapshots;
pub mod stream;
#[cfg(test)]
mod tests;
pub mod watermark;

use std::ops::Range;

use self::episodes::Episodes;
use crate::model::time::{Span, Timestamp};

const WEEK: Span = hours(7 * 24);
/// Fewer answers of "not modified" than this show nothing.
const LEAST_304S: f64 = 10.0;
/// A job or a worker that runs hourly is not late until this has passed.
const HOURLY_GRACE: Span = minutes(90);

/// What one check found wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symptom {
    pub alarm: &'static str,
    pub since: Timestamp,
    pub problem: String,
}

const fn minutes(count: i64) -> Span {
    Span::seconds(60 * count)
}

const fn hours(count: i64) -> Span {
    minutes(60 * count)
}

/// Whether an earlier pause held both instants a week before. Such a pause, a weekend's for one, is part of the
/// timetable. This serves where only pauses are on record; counts by the slot are compared with their like periods.
fn came_last_week(pause: &Range<Timestamp>, from: Timestamp, until: Timestamp) -> bool {
    pause.start <= from - WEEK && until - WEEK <= pause.end
}

/// Whether a symptom is recorded but not shown: a run of 304s in the queue that also came a week ago, and ended.
pub fn is_routine(alarm: &str, is_of_feed: bool, since: Timestamp, episodes: &Episodes, at: Timestamp) -> bool {
    let slack = hours(2);
    alarm == "only_304s"
        && !is_of_feed
        && episodes.periods().any(|earlier| earlier.end < since && came_last_week(&earlier, at, at - slack))
}

/// Whose problem an alarm is. While a feed is silent, its drift is no fault of the policy.
pub fn owner<'a>(alarm: &str, usual: &'a str, feed_is_silent: bool) -> &'a str {
    if alarm == "drift" && feed_is_silent { "source" } else { usual }
}
