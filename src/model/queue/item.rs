//! A tracked item, and what a claim and an answer do to it.

use super::history::History;
use super::http::{self, StatusKind};
use super::rules::Rules;
use super::settings::SourceSettings;
use super::spread::{Draws, full_jitter};
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::learner::forecast::Outlook;
use crate::model::time::{Span, Timestamp};

/// A ticket is an id, and then this many bits of a counter.
const TURN_BITS: u32 = 20;
const RETRY_BASE: Span = Span::SECOND;
const RETRY_CAP: Span = Span::MINUTE;
/// Past its deadline, an item waits up to this many times as long as it has been failing.
const GIVING_UP: f64 = 4.0;
/// A validator is checked at least once in this many `max_interval`s.
const TRUSTED_INTERVALS: i64 = 3;

/// The ticket for the `turn`th lease of something.
pub fn ticket(id: i64, turn: i32) -> i64 {
    id << TURN_BITS | i64::from(turn) & ((1 << TURN_BITS) - 1)
}

/// What a ticket is for.
pub fn ticket_id(ticket: i64) -> i64 {
    ticket >> TURN_BITS
}

/// How many leases there have been since a ticket's, if the latest is the `turn`th.
pub fn turns_behind(ticket: i64, turn: i32) -> i32 {
    turn.wrapping_sub(ticket as i32) & ((1 << TURN_BITS) - 1)
}

/// A row of `queue_item`, which says what the fields mean.
#[derive(Clone, Debug)]
pub struct QueueItem<'a> {
    pub id: i64,
    pub class_id: i32,
    pub source_id: i32,
    pub weight: f64,
    pub due_at: Timestamp,
    pub reads: f64,
    pub rate: Option<f64>,
    pub polled_at: Option<Timestamp>,
    pub anchor: Option<Timestamp>,
    pub claimed_at: Option<Timestamp>,
    pub absent_until: Option<Timestamp>,
    pub failing_since: Option<Timestamp>,
    pub fetched_at: Option<Timestamp>,
    pub leader: Option<i64>,
    pub affinity: Option<f64>,
    pub lead_weight: f64,
    pub turn: i32,
    pub attempts: i32,
    pub failures: i32,
    pub conditionals: i32,
    pub last_status: Option<i32>,
    pub sent_validator: bool,
    pub distrusted: bool,
    pub prompted: bool,
    pub key: &'a str,
    pub etag: Option<&'a str>,
    pub last_modified: Option<&'a str>,
    pub content_hash: Option<&'a [u8]>,
    pub history: History,
    pub followers: Option<Vec<i64>>,
    pub unheard: i32,
}

/// What a worker brings back.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    pub ticket: i64,
    pub status: Option<i32>,
    pub outcome: StatusKind,
    pub changed: Option<bool>,
    pub content_hash: Option<&'a [u8]>,
    pub etag: Option<&'a str>,
    pub last_modified: Option<&'a str>,
    /// The end of its `Retry-After`.
    pub retry_at: Option<Timestamp>,
    pub at: Timestamp,
}

impl<'a> QueueItem<'a> {
    /// The ticket of its latest lease.
    pub fn ticket(&self) -> i64 {
        ticket(self.id, self.turn)
    }

    /// The draws for its present turn. Each use has its own `purpose`.
    pub(super) fn draws(&self, purpose: i64) -> Draws {
        Draws::new(self.id, i64::from(self.turn) | purpose << 32)
    }

    /// Whether its due time is that of an ordinary poll: not of a lease's end, a retry or a prompt.
    pub fn is_on_schedule(&self) -> bool {
        self.claimed_at.is_none() && self.attempts == 0 && !self.prompted
    }

    /// Leases it from `at` on.
    pub fn claim(&mut self, settings: &SourceSettings, at: Timestamp, lease: Span) {
        // The next gap counts from when this poll was due, so lateness never adds up; but by at most half a gap, so
        // a long stop is not made up for.
        self.anchor = self.polled_at.map(|polled_at| match self.is_on_schedule() {
            true => self.due_at.max(at - Span((self.due_at - polled_at).0 / 2)).min(at),
            false => at,
        });
        self.unheard = if self.claimed_at.is_some() { self.unheard.saturating_add(1) } else { 0 };
        let trusted_for = Span(settings.max_interval.0 * TRUSTED_INTERVALS);
        self.sent_validator = self.has_validator()
            && !self.distrusted
            && self.conditionals < settings.max_conditional
            && self.fetched_at.is_some_and(|fetched_at| at - fetched_at < trusted_for);
        (self.turn, self.claimed_at, self.due_at) = (self.turn.wrapping_add(1) & i32::MAX, Some(at), at + lease);
    }

    /// Whether it has an ETag or a date.
    pub fn has_validator(&self) -> bool {
        self.etag.or(self.last_modified).is_some()
    }

    /// The ETag and the date to send. A date cannot tell two changes in one second apart, so it goes only alone.
    pub fn validators(&self) -> (Option<&'a str>, Option<&'a str>) {
        if self.sent_validator { (self.etag, self.last_modified.filter(|_| self.etag.is_none())) } else { (None, None) }
    }

    /// Ends its lease and sets its due time. Returns what the learner must be told; quiet time it can work out.
    pub fn complete(&mut self, rules: &Rules, answer: &Answer<'a>) -> Option<Event> {
        let asked_at = self.claimed_at.take()?;
        let now = answer.at.max(asked_at);
        (self.last_status, self.unheard) = (answer.status, 0);
        if !matches!(answer.outcome, StatusKind::Content | StatusKind::NotModified | StatusKind::Absent) {
            self.fail(rules, answer, now);
            return None;
        }
        let changed = self.remember(answer, asked_at);
        let event = match self.polled_at.zip(changed) {
            _ if self.polled_at >= Some(asked_at) => None,
            Some((since, changed)) => self.learn(rules, since, asked_at, changed),
            None => Some(self.polled_at.map_or(Event::Appeared(asked_at), |since| Event::Unwatched(since, asked_at))),
        };
        self.polled_at = self.polled_at.max(Some(asked_at));
        (self.attempts, self.failures, self.failing_since, self.prompted) = (0, 0, None, false);
        self.rate = Some(self.mean_rate(rules));
        self.due_at = self.next_due(rules, now);
        self.absent_until = (answer.outcome == StatusKind::Absent).then(|| now + rules.settings.absence_ttl);
        if answer.outcome == StatusKind::Absent {
            let seconds = rules.absence_interval.as_seconds() * self.draws(1).between(0.9, 1.0);
            self.due_at = self.due_at.min(now + Span::from_seconds(seconds));
        }
        event
    }

    /// Adds a gap between two polls to its history.
    fn learn(&mut self, rules: &Rules, since: Timestamp, until: Timestamp, changed: bool) -> Option<Event> {
        let kept = (-(until - since).as_seconds() / rules.settings.half_life.as_seconds()).exp2();
        // Its own rate, less what its leader accounts for.
        let exposure = rules.forecast.likeliest.exposure(since, until);
        let chance = self.prompted.then(|| -(-rules.forecast.changes(self.bidder(rules).outlook, exposure)).exp_m1());
        self.history.add(exposure, changed, chance, kept);
        changed.then_some(Event::Changed(Change { at: until, last_seen: Some(since), values: (0, 0) }))
    }

    /// Its part of the forecast.
    pub fn outlook(&self, rules: &Rules) -> Outlook {
        let released = self.history.released.and(self.rate).map(Outlook::steady);
        self.history.outlook.or(released).unwrap_or_else(|| rules.forecast.newcomer())
    }

    /// Its changes a second, over a week at the feed's present pace.
    pub fn mean_rate(&self, rules: &Rules) -> f64 {
        f64::from(self.outlook(rules).rate) * rules.pace
    }

    /// Keeps the answer's validators and hash, and says whether the item changed, if that can be told.
    fn remember(&mut self, answer: &Answer<'a>, asked_at: Timestamp) -> Option<bool> {
        let (etag, last_modified) = (http::validator(answer.etag), http::validator(answer.last_modified));
        let was_absent = self.absent_until.is_some();
        if self.sent_validator || answer.outcome == StatusKind::NotModified {
            self.conditionals = self.conditionals.saturating_add(1);
        } else {
            (self.conditionals, self.fetched_at) = (0, Some(asked_at));
        }
        match answer.outcome {
            StatusKind::NotModified => {
                (self.etag, self.last_modified) = (etag.or(self.etag), last_modified.or(self.last_modified));
                Some(false)
            }
            StatusKind::Absent => {
                (self.etag, self.last_modified, self.content_hash) = (None, None, None);
                Some(!was_absent)
            }
            _ => {
                let by_content = answer.changed.or(differ(self.content_hash, answer.content_hash));
                let by_validator = differ(self.etag, etag).or(differ(self.last_modified, last_modified));
                // A validator that stood still while the content moved is not sent again until it moves.
                self.distrusted = by_validator == Some(false) && (self.distrusted || by_content == Some(true));
                (self.etag, self.last_modified, self.content_hash) = (etag, last_modified, answer.content_hash);
                let by_status = self.sent_validator.then_some(true);
                if was_absent { Some(true) } else { by_content.or(by_validator).or(by_status) }
            }
        }
    }

    /// Sets the next try: with full jitter until the deadline, and ever more seldom after it. A pause is the
    /// gate's to keep, so that it can be lifted.
    fn fail(&mut self, rules: &Rules, answer: &Answer<'_>, now: Timestamp) {
        let settings = &rules.settings;
        let failing_for = now - *self.failing_since.get_or_insert(now);
        let draw = self.draws(2).draw();
        let mut wait = full_jitter(self.attempts, RETRY_BASE, RETRY_CAP, draw);
        if answer.outcome == StatusKind::Rejected
            || Span(failing_for.0.saturating_add(wait.0)) > settings.retry_deadline
        {
            let most = GIVING_UP * failing_for.max(RETRY_CAP).as_seconds();
            wait = Span::from_seconds(most.min(settings.max_interval.as_seconds()) * (1.0 - 0.5 * draw));
        }
        self.due_at = now + wait.max(Span(1));
        self.attempts = self.attempts.saturating_add(1);
        if matches!(answer.outcome, StatusKind::Failed | StatusKind::Rejected) {
            self.failures = self.failures.saturating_add(1);
        }
    }
}

/// Whether two values differ, if both are known.
fn differ<T: PartialEq>(old: Option<T>, new: Option<T>) -> Option<bool> {
    old.zip(new).map(|(old, new)| old != new)
}
