//! The alarms on a source of the queue. They go by its present state, whatever the time asked for.

use super::{HOURLY_GRACE, LEAST_304S, Symptom, minutes};
use crate::model::monitor::words::{span, time};
use crate::model::time::{Span, Timestamp};

/// No worker is expected to wake more often than this, and one lost batch of leases is over within it.
const SHORTEST_GRACE: Span = minutes(10);

/// Many sources reset their limits by the hour, so waiting for that is routine.
const LONGEST_PAUSE: Span = minutes(65);

/// A source's breaker, while it is not closed.
#[derive(Clone, Debug)]
pub struct Outage {
    pub since: Timestamp,
    /// `open` or `half-open`.
    pub breaker: String,
    /// `None` for no answer.
    pub last_status: Option<i32>,
    pub next_probe_at: Option<Timestamp>,
    pub paused_until: Option<Timestamp>,
}

impl Outage {
    pub fn check(&self, at: Timestamp) -> Option<Symptom> {
        let failure = self.last_status.map_or_else(|| "no answer".to_owned(), |status| format!("status {status}"));
        let mut problem = format!("The breaker is {}; the last failure was {failure}.", self.breaker);
        if let Some(due) = self.next_probe_at.filter(|&due| Some(due).max(self.paused_until) < Some(at - HOURLY_GRACE))
        {
            problem += &format!(" No worker has sent the probe that was due {} ago.", span(at - due));
        }
        (self.since <= at).then_some(Symptom { alarm: "breaker_open", since: self.since, problem })
    }
}

/// A source that has ordered us to wait from `since` to `until`, with nothing served meanwhile.
pub fn check_pause(since: Timestamp, until: Timestamp, at: Timestamp) -> Option<Symptom> {
    ((since..until).contains(&at) && until - since > LONGEST_PAUSE).then(|| Symptom {
        alarm: "source_paused",
        since,
        problem: format!("The source has ordered a pause of {}, until {} UTC.", span(until - since), time(until)),
    })
}

/// An allowance that has been too small since `since`. The figures are requests a day.
pub fn shortfall(since: Timestamp, needed: f64, allowed: f64, at: Timestamp) -> Symptom {
    let (needed, allowed) = (needed.ceil(), allowed.floor());
    let problem =
        format!("Polling each item once in max_interval takes {needed} requests a day; the allowance gives {allowed}.");
    Symptom { alarm: "allowance", since: since.min(at), problem }
}

/// A run of `answers` that were all 304.
pub fn check_304s(since: Timestamp, answers: i64, at: Timestamp) -> Option<Symptom> {
    (since <= at - Span::DAY && answers as f64 >= LEAST_304S).then(|| Symptom {
        alarm: "only_304s",
        since,
        problem: format!("The last {answers} answers were all 304 Not Modified."),
    })
}

/// `first` and `latest` are the claims, since the last answer, that found a lease run out.
pub fn check_leases(first: Timestamp, latest: Timestamp, at: Timestamp) -> Option<Symptom> {
    (latest >= first + SHORTEST_GRACE && first <= at).then(|| Symptom {
        alarm: "leases_lapsing",
        since: first,
        problem: format!(
            "For {}, leases have run out and no request has been completed in time.",
            span(latest - first)
        ),
    })
}

/// What tells workers that have stopped from workers that must wait. The names are the queue's.
#[derive(Clone, Copy, Debug)]
pub struct Backlog {
    /// When the item that has waited longest fell due.
    pub due_at: Option<Timestamp>,
    /// The last call of `claim`.
    pub claimed_at: Timestamp,
    /// The start of the alarm, if it is open.
    pub open_since: Option<Timestamp>,
    pub set_at: Timestamp,
    pub paused_until: Option<Timestamp>,
    pub max_interval: Span,
    /// That of the dearest request.
    pub cost: f64,
    pub requests_per_second: f64,
    pub requests_per_day: Option<f64>,
    pub burst: f64,
    pub reserve: f64,
    pub tokens: f64,
    pub refilled_at: Timestamp,
    pub day_ends_at: Timestamp,
    pub spent_today: f64,
    pub claimed_today: f64,
}

impl Backlog {
    /// Only a worker ends an open alarm: `replan` puts overdue items off, and midnight or a new setting mends nothing.
    pub fn check(&self, at: Timestamp) -> Option<Symptom> {
        // A worker may wake only once an hour, unless `max_interval` says that it must not.
        let deadline = at - self.max_interval.clamp(SHORTEST_GRACE, HOURLY_GRACE);
        let still_open = self.open_since.filter(|&since| self.claimed_at <= since);
        let since = still_open.or_else(|| self.claimable_since(at).filter(|&since| since <= deadline))?;
        let problem = format!(
            "Items have been due for {}, with allowance to spare, and no worker has claimed any.",
            span(at - since)
        );
        Some(Symptom { alarm: "workers_stopped", since, problem })
    }

    /// Since when a claim would have been granted.
    fn claimable_since(&self, at: Timestamp) -> Option<Timestamp> {
        let needed = self.burst.min(self.cost + self.reserve * self.burst);
        let tokens = self.tokens + (at - self.refilled_at).as_seconds().max(0.0) * self.requests_per_second;
        let due_at = self.due_at.filter(|_| tokens >= needed)?;
        let refilled_at = self.claimed_at + Span::from_seconds(needed / self.requests_per_second);
        [due_at, self.set_at, refilled_at].into_iter().chain(self.paused_until).chain(self.quota_from()).max()
    }

    /// When the daily quota last came to allow a claim, or next will.
    fn quota_from(&self) -> Option<Timestamp> {
        let quota = self.requests_per_day?;
        if self.spent_today + self.cost > quota || self.claimed_today + self.cost > quota * (1.0 - self.reserve) {
            return Some(self.day_ends_at);
        }
        // Whether yesterday's quota ran out is forgotten.
        (self.claimed_today == 0.0).then(|| self.day_ends_at - Span::DAY)
    }
}
