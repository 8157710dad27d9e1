//! A tracked item, and what a claim and an answer do to it.

use super::blame::Precedent;
use super::history::History;
use super::http::{self, StatusKind};
use super::limits::Quota;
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
/// An item that waits for its source to come back may always rest this long, as a probe does by default.
const LEAST_REST: Span = Span::seconds(480);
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
#[derive(Clone, Debug, Default)]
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
    pub of_endpoint: bool,
    pub request_number: i64,
    pub absent_since: Option<Timestamp>,
    pub wanted_at: Option<Timestamp>,
    pub key_hash: Option<i64>,
    pub progress: Option<&'a [u8]>,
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
    /// The requests that its `RateLimit` headers leave, and until when.
    pub remaining: Option<(i64, Timestamp)>,
    pub at: Timestamp,
}

impl Answer<'_> {
    /// What it leaves of the source's quota, if it is the answer to `item`'s request.
    pub fn quota(&self, item: &QueueItem<'_>) -> Option<Quota> {
        self.remaining.map(|(left, until)| Quota { last_request: item.request_number.saturating_add(left), until })
    }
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

    /// Whether its due time is that of an ordinary poll: not of a lease's end, a retry, a prompt or a request.
    pub fn is_on_schedule(&self) -> bool {
        self.claimed_at.is_none() && self.attempts == 0 && !self.prompted && self.wanted_at.is_none()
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

    /// What an answer's status means for this item. A 304 vouches only for the content that was stored.
    pub fn interpret(&self, answer: &Answer<'_>) -> StatusKind {
        let is_for_other = match (self.etag, http::validator(answer.etag)) {
            (Some(stored), Some(named)) => !http::same_etag(stored, named),
            _ => false,
        };
        if answer.outcome == StatusKind::NotModified && is_for_other { StatusKind::Unusable } else { answer.outcome }
    }

    /// Whether it has had this answer before. `exists` says if anything has ever shown that it does.
    pub fn precedent(&self, answer: &Answer<'_>, exists: bool) -> Precedent {
        let is_expected = match answer.outcome {
            StatusKind::Absent => !exists || self.absent_until.is_some(),
            outcome => !exists && outcome == StatusKind::Rejected,
        };
        match self.failing_since {
            _ if is_expected => Precedent::Expected,
            Some(since) if self.last_status == answer.status => Precedent::Since(since),
            _ => Precedent::None,
        }
    }

    /// The wait before an absent item is asked for again. It doubles each time.
    pub fn absence_gap(&self, rules: &Rules, now: Timestamp) -> Span {
        let absent_for = self.absent_since.map_or(Span::ZERO, |since| (now - since).max(Span::ZERO));
        Span(rules.absence_interval.0.saturating_add(absent_for.0)).min(rules.settings.max_interval)
    }

    /// Ends its lease and sets its due time. Returns what the learner must be told; quiet time it can work out.
    pub fn complete(&mut self, rules: &Rules, answer: &Answer<'a>) -> Option<Event> {
        let asked_at = self.claimed_at.take()?;
        let now = answer.at.max(asked_at);
        if self.last_status != answer.status && answer.outcome.is_refusal() {
            // What others' answers have shown since an earlier fault says nothing of this one.
            self.failing_since = None;
        }
        (self.last_status, self.unheard) = (answer.status, 0);
        if !matches!(answer.outcome, StatusKind::Content | StatusKind::NotModified | StatusKind::Absent) {
            self.fail(rules, answer, now);
            return None;
        }
        let changed = self.remember(answer, asked_at);
        let event = self.count_poll(rules, asked_at, changed);
        (self.attempts, self.failures, self.failing_since, self.prompted) = (0, 0, None, false);
        self.rate = Some(self.mean_rate(rules));
        self.due_at = self.next_due(rules, now);
        let is_absent = answer.outcome == StatusKind::Absent;
        self.absent_until = is_absent.then(|| now + rules.settings.absence_ttl);
        self.absent_since = is_absent.then(|| self.absent_since.unwrap_or(now));
        if is_absent {
            let seconds = self.absence_gap(rules, now).as_seconds() * self.draws(1).between(0.9, 1.0);
            self.due_at = now + Span::from_seconds(seconds).max(Span(1));
        }
        // An answer that was already on its way does not meet a request for a fresh one.
        self.wanted_at = self.wanted_at.filter(|&wanted_at| wanted_at > asked_at);
        if self.wanted_at.is_some() {
            self.due_at = now;
        }
        event
    }

    /// Cuts its back-off to an ordinary gap between polls, so that it does not outlast a fault that is not its own.
    pub fn limit_wait(&mut self, rules: &Rules, now: Timestamp) {
        if self.due_at > now + LEAST_REST {
            let ordinary = Self { polled_at: Some(now), anchor: None, ..self.clone() }.next_due(rules, now);
            self.due_at = self.due_at.min(ordinary.max(now + LEAST_REST));
        }
    }

    /// Ends its lease with neither a poll nor a failure.
    pub fn release(&mut self, due_at: Timestamp) {
        (self.claimed_at, self.unheard, self.due_at) = (None, 0, due_at);
    }

    /// Makes it due ahead of the rest, for someone who asked at `asked_at`.
    pub fn want(&mut self, asked_at: Timestamp, now: Timestamp) {
        match self.claimed_at.filter(|_| self.due_at > now) {
            Some(claimed_at) if asked_at < claimed_at => {}
            Some(claimed_at) => self.wanted_at = Some(claimed_at + Span(1)),
            None => {
                let wanted_at = asked_at.min(now);
                self.due_at = if self.wanted_at.is_some() { self.due_at.min(wanted_at) } else { wanted_at };
                (self.wanted_at, self.claimed_at) = (self.wanted_at.max(Some(wanted_at)), None);
            }
        }
    }

    /// Puts it ahead of the rest, to go on with a request that began at `began_at`.
    pub fn go_on(&mut self, began_at: Timestamp) {
        self.wanted_at = self.wanted_at.or(Some(began_at));
        // A passing fault is over. Any other may come again further on, so its back-off stays.
        if self.last_status.is_none_or(|status| matches!(status, 202 | 408 | 429 | 500..)) {
            (self.attempts, self.failures, self.failing_since) = (0, 0, None);
        }
    }

    /// Whether it is wanted ahead of the rest, and is neither leased nor backing off.
    pub fn is_pressing(&self) -> bool {
        self.wanted_at.is_some() && self.claimed_at.is_none() && self.attempts == 0
    }

    /// Counts a reading as of `as_of` that the queue did not ask for.
    pub fn count_look(&mut self, rules: &Rules, as_of: Timestamp, changed: bool) -> Option<Event> {
        let was_absent = self.absent_until.take().is_some();
        self.absent_since = None;
        if changed {
            self.forget_validators();
        }
        if self.polled_at >= Some(as_of) && !was_absent {
            return None;
        }
        let event = self.count_poll(rules, as_of, Some(changed));
        self.prompted = false;
        if self.is_on_schedule() {
            self.anchor = self.anchor.and(self.polled_at);
            self.due_at = self.next_due(rules, self.polled_at.unwrap_or(as_of));
        }
        event
    }

    /// Has its next request ask for the whole content.
    pub fn forget_validators(&mut self) {
        (self.etag, self.last_modified) = (None, None);
    }

    /// Moves its last poll on to `at`.
    fn count_poll(&mut self, rules: &Rules, at: Timestamp, changed: Option<bool>) -> Option<Event> {
        let event = match self.polled_at.zip(changed) {
            _ if self.polled_at >= Some(at) => None,
            Some((since, changed)) => self.learn(rules, since, at, changed),
            None => Some(self.polled_at.map_or(Event::Appeared(at), |since| Event::Unwatched(since, at))),
        };
        self.polled_at = self.polled_at.max(Some(at));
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
                // A validator is stored only with its content.
                self.last_modified = last_modified.filter(|_| self.has_validator()).or(self.last_modified);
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
        if answer.status == Some(304) {
            self.forget_validators();
        }
        self.wanted_at = self.wanted_at.filter(|_| answer.outcome.is_transient());
        let draw = self.draws(2).draw();
        let mut wait = full_jitter(self.attempts, RETRY_BASE, RETRY_CAP, draw);
        if answer.outcome == StatusKind::Rejected
            || Span(failing_for.0.saturating_add(wait.0)) > settings.retry_deadline
        {
            let most = GIVING_UP * failing_for.max(RETRY_CAP).as_seconds();
            wait = Span::from_seconds(most.min(settings.max_interval.as_seconds()) * (1.0 - 0.5 * draw));
        }
        self.due_at = now + wait.max(Span(1));
        if let Some(ready_at) = answer.retry_at.filter(|_| answer.outcome == StatusKind::Pending) {
            self.due_at = self.due_at.max(ready_at.min(now + settings.max_interval));
        }
        self.attempts = self.attempts.saturating_add(1);
        if matches!(answer.outcome, StatusKind::Failed | StatusKind::Rejected | StatusKind::Unusable) {
            self.failures = self.failures.saturating_add(1);
        }
    }
}

/// Whether two values differ, if both are known.
fn differ<T: PartialEq>(old: Option<T>, new: Option<T>) -> Option<bool> {
    old.zip(new).map(|(old, new)| old != new)
}
