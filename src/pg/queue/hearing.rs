//! What a source's gate hears of its answers: at once if there is trouble, and otherwise by a report.

use std::collections::BTreeMap;

use super::agenda::wake;
use super::gate::Gate;
use super::report::GateReport;
use super::source::{Class, Source};
use crate::model::error::Result;
use crate::model::queue::blame::{Precedent, Streak};
use crate::model::queue::http::StatusKind;
use crate::model::queue::item::{Answer, QueueItem};
use crate::model::queue::limits::Quota;
use crate::model::time::Timestamp;

/// What the gate needs to know of one request.
#[derive(Clone, Copy)]
pub struct Heard {
    /// Among the call's answers.
    place: usize,
    pub ticket: i64,
    class_id: i32,
    of_endpoint: bool,
    status: Option<i32>,
    pub outcome: StatusKind,
    precedent: Precedent,
    /// What it adds to a streak, if it was refused.
    pub refusal: Streak,
    /// Whether it went without its validators only to check on them.
    was_check: bool,
    /// Until when the source asked to be left alone.
    pause: Option<Timestamp>,
    quota: Option<Quota>,
    /// When its content left the origin: before it was sent, if a cache answered.
    pub served_at: Timestamp,
    at: Timestamp,
}

impl Heard {
    /// For an item that is still leased.
    pub fn of(place: usize, answer: &Answer<'_>, item: &QueueItem<'_>, precedent: Precedent) -> Self {
        let Answer { ticket, status, outcome, at, .. } = *answer;
        let asked_at = item.claimed_at.unwrap_or(at);
        let exhausted = answer.remaining.filter(|&(left, until)| left == 0 && until > at).map(|(_, until)| until);
        Self {
            place,
            ticket,
            class_id: item.class_id,
            of_endpoint: item.of_endpoint,
            status,
            outcome,
            precedent,
            refusal: Streak { requests: 1, items: 1, since: Some(asked_at) },
            was_check: item.has_validator() && !item.sent_validator,
            // Retry-After has the last word.
            pause: answer.retry_at.filter(|_| !outcome.source_is_up()).or(exhausted),
            quota: answer.quota(item),
            served_at: asked_at,
            at,
        }
    }

    /// Whether it could be the source's fault.
    fn is_fault(&self) -> bool {
        let is_fruitless = self.outcome.is_refusal() || self.outcome == StatusKind::Unusable;
        !self.outcome.source_is_up() || is_fruitless && self.precedent != Precedent::Expected
    }
}

/// Returns the tickets of the refusals that are in doubt.
pub fn tell_gate(source: &Source, probe_ticket: Option<i64>, mut heard: Vec<Heard>) -> Result<Vec<i64>> {
    heard.sort_by_key(|heard| (heard.at, heard.place));
    let mut reports = BTreeMap::<i32, GateReport>::new();
    // A source's own probe has no class.
    for heard in heard.iter().filter(|heard| heard.ticket > 0) {
        let report = reports.entry(heard.class_id).or_insert(GateReport::new(heard.at));
        report.at = heard.at;
        report.answers += i64::from(heard.outcome.source_is_up() && !heard.is_fault());
        report.not_modified += i64::from(heard.outcome == StatusKind::NotModified);
        report.modified |= heard.outcome == StatusKind::Content && !heard.was_check;
        report.served_at = report.served_at.max(heard.outcome.is_served().then_some(heard.served_at));
        report.quota = Quota::merge(report.quota, heard.quota);
    }
    let is_urgent = |heard: &&Heard| heard.is_fault() || heard.pause.is_some() || probe_ticket == Some(heard.ticket);
    let Some(first) = heard.iter().find(is_urgent) else {
        return reports
            .into_iter()
            .try_for_each(|(class_id, report)| report.file(source.id, class_id))
            .map(|()| vec![]);
    };
    Gate::with(source, Some(first.at), |gate, classes, at| {
        let was_closed = gate.breaker.is_closed();
        reports.values().for_each(|report| gate.absorb(source, report));
        let doubted = heard.iter().filter(|heard| !apply(gate, source, classes, heard)).map(|heard| heard.ticket);
        let doubted = doubted.collect();
        // In whatever order they came, content in the same call shows that the source is not refusing everything.
        reports.values().filter_map(|report| report.served_at).for_each(|served_at| gate.streak.serve(served_at));
        if let Some(last) = heard.last().filter(|_| gate.is_refusing(source, classes)) {
            gate.breaker.open(&source.settings.tripping, last.at);
        }
        if !was_closed {
            classes
                .iter()
                .filter(|class| class.of_endpoint)
                .try_for_each(|class| wake(class.id, at, Some(Timestamp::NEG_INFINITY)))?;
        }
        Ok(doubted)
    })
}

/// Applies one answer to the gate and to its class's credit. Returns false if it is a refusal that is in doubt.
fn apply(gate: &mut Gate, source: &Source, classes: &mut [Class], heard: &Heard) -> bool {
    let (tripping, Heard { outcome, precedent, at, .. }) = (&source.settings.tripping, *heard);
    let is_probe = gate.breaker.probe_ticket == Some(heard.ticket);
    if is_probe {
        // Refusals opened it, so only content can close it.
        let is_served = outcome.is_served() && gate.streak.is_ended_by(heard.served_at);
        let is_back = if gate.is_refusing(source, classes) { is_served } else { outcome.source_is_up() };
        gate.breaker.end_probe(tripping, at, is_back);
        if is_back {
            gate.streak = Streak::default();
        }
    }
    if let Some(until) = heard.pause {
        gate.pause.extend(until, at);
    }
    let has_many = classes.iter().any(|class| class.id == heard.class_id && class.items > tripping.min_calls);
    let mut unclassed = Default::default();
    let credit =
        classes.iter_mut().find(|class| class.id == heard.class_id).map_or(&mut unclassed, |class| &mut class.credit);
    if outcome.is_served() {
        credit.serve(heard.served_at);
    }
    if !heard.is_fault() {
        return true;
    }
    gate.lapses = None;
    if outcome == StatusKind::Throttled {
        gate.bucket.tokens = gate.bucket.tokens.min(0.0);
    } else if credit.blames_item(precedent, at) {
        return true;
    }
    let mut is_believed = true;
    if outcome.is_refusal() {
        credit.streak.add(Streak { items: 0, ..heard.refusal }, precedent);
        is_believed = !credit.streak.is_doubtful();
        gate.streak.add(heard.refusal, precedent);
    } else if outcome == StatusKind::Unusable {
        // A login page for every key is an outage. Among a few items, it is more likely a few bad rows, until it lasts.
        if has_many {
            gate.streak.add(heard.refusal, precedent);
        } else if heard.of_endpoint {
            gate.streak.add_failure(heard.refusal, precedent, tripping, at);
        }
    } else if !is_probe && (outcome != StatusKind::Throttled || heard.pause.is_none_or(|until| until <= at)) {
        // A supplier that says when to come back is busy, not down.
        gate.breaker.record(tripping, at, 0, 1);
        if heard.of_endpoint {
            gate.streak.add_failure(heard.refusal, precedent, tripping, at);
        }
    }
    if !outcome.source_is_up() || gate.is_refusing(source, classes) {
        (gate.last_failure_at, gate.last_failure) = (Some(at), heard.status);
    }
    is_believed
}
