//! The limits that a source announces in its answers, beyond the allowance that it was declared with.

use crate::model::time::{Span, Timestamp};

/// Ends of windows that are this close are one end: servers round them to seconds.
const SAME_WINDOW: Span = Span::seconds(2);
const LONGEST_UNTIMED_PAUSE: Span = Span::seconds(300);

/// What `RateLimit` headers leave. Requests are numbered as they are claimed, so those in flight count too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    /// The number of the last request that may be sent before `until`.
    pub last_request: i64,
    pub until: Timestamp,
}

impl Quota {
    /// What two answers leave together. Within a window the lower wins, since answers come in any order.
    pub fn merge(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        let (Some(one), Some(other)) = (one, other) else { return one.or(other) };
        let later = if one.until > other.until { one } else { other };
        Some(match later.until - one.until.min(other.until) < SAME_WINDOW {
            true => Self { last_request: one.last_request.min(other.last_request), ..later },
            false => later,
        })
    }
}

/// A time during which a source has asked to be left alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    /// When it first asked, with nothing served since.
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl Pause {
    /// Heeds a request at `at` to wait until `until`. A wait of zero lasts as long again as such waits have gone on.
    pub fn extend(&mut self, until: Timestamp, at: Timestamp) {
        let since = *self.since.get_or_insert(at);
        let until = if until > at { until } else { at + (at - since).clamp(Span::SECOND, LONGEST_UNTIMED_PAUSE) };
        self.until = self.until.max(Some(until));
    }
}
