//! What becomes of a request's items, once the table has been written.

use super::definition::Endpoint;
use super::follow::let_go;
use super::mapping::stores_utf8;
use super::request::{Finding, Held, Request};
use super::target::Target;
use crate::model::endpoint::body;
use crate::model::endpoint::progress::Progress;
use crate::model::error::Result;
use crate::model::queue::http::StatusKind;
use crate::model::queue::item::{Answer, QueueItem};
use crate::model::time::{Span, Timestamp};
use crate::pg::queue::settle::Settlement;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;

/// The items that are bound to another's request go by themselves this long after it should have taken them.
const LEFT_BEHIND: Span = Span::seconds(120);
/// One key may make a source answer 500, and a large batch may time out.
const FAILURES_BEFORE_CUT: i32 = 2;
/// Content that is still being made after this long counts as failing.
const LONGEST_PENDING: Span = Span::HOUR;
/// A key that has no row is given up after failing for this long.
const PATIENCE: Span = Span::seconds(7 * 86_400);

const RECORD: &str = "
    INSERT INTO freshness.endpoint_failure VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (class_id, item_id)
    DO UPDATE SET (at, status, is_lasting, problem, url, body) = ($3, $4, $5, $6, $7, $8)";

/// Ends the leases of an endpoint's requests, and completes their counts.
pub fn close(
    settlement: &mut Settlement<'_>,
    endpoint: &Endpoint,
    target: Option<&Target<'_>>,
    requests: &mut [Request<'_>],
    at: Timestamp,
) -> Result<()> {
    if let Some(target) = target.filter(|_| !endpoint.is_listing()) {
        weigh_harm(target, requests)?;
    }
    let redirected = requests
        .iter()
        .rfind(|request| request.was_redirected && !request.is_redirect() && !request.outcome().is_transient());
    if let Some(works) =
        redirected.map(|request| request.outcome().is_served()).filter(|&works| works != endpoint.redirects_work)
    {
        endpoint.try_update(&[("redirects_work", &works)])?;
    }
    for request in requests {
        let (keys, outcome) = (request.held.len() as i64, request.outcome());
        let mut closer = Closer { settlement, endpoint, target, at };
        if request.response.is_unsent {
            request.count("deferred", keys);
            closer.go_on(request)?;
        } else if request.goes_on {
            if request.is_redirect() {
                request.count("redirected", keys);
            }
            closer.go_on(request)?;
        } else if outcome.is_served() || outcome == StatusKind::Absent {
            closer.succeed(request)?;
        } else {
            if request.counts.is_empty() {
                let is_deferred = matches!(outcome, StatusKind::Pending | StatusKind::Throttled);
                request.count(if is_deferred { "deferred" } else { "failed" }, keys);
            }
            record(endpoint, request, at);
            closer.fail(request)?;
        }
    }
    Ok(())
}

/// Sets how many of each row's coming changes will hurt, given the values that it now has.
fn weigh_harm(target: &Target<'_>, requests: &mut [Request<'_>]) -> Result<()> {
    let held = requests.iter_mut().flat_map(|request| &mut request.held);
    let mut live: Vec<_> = held.filter(|held| matches!(held.finding, Finding::Live { .. })).collect();
    let mut curves = target.harm_curves(live.iter().map(|held| held.item.key))?.into_iter();
    live.iter_mut().for_each(|held| held.item.history.harm = curves.next().flatten().unwrap_or_default());
    Ok(())
}

/// Keeps a failed request to be read.
fn record(endpoint: &Endpoint, request: &Request<'_>, at: Timestamp) {
    let (status, outcome) = (request.response.answer.status, request.outcome());
    let body =
        request.response.body.map(body::excerpt).map(|text| if stores_utf8() { text } else { body::to_ascii(&text) });
    let problem = match (&request.problem, status) {
        (Some(problem), _) => problem.clone(),
        (None, Some(status)) => format!("the status was {status}"),
        (None, None) => "there was no answer".to_owned(),
    };
    // The breaker sees to a source that is down, and a key may well be forbidden for good.
    let is_lasting = match outcome {
        StatusKind::Pending => request.lead().failing_since.is_some_and(|since| at - since >= LONGEST_PENDING),
        _ => request.problem.is_some() || endpoint.is_listing() || outcome == StatusKind::Rejected,
    };
    let query = Query::volatile(RECORD).bind(endpoint.class_id).bind(request.lead().id).bind(at).bind(status);
    let query = query.bind(is_lasting).bind(problem).bind(request.url(endpoint)).bind(body);
    as_extension_owner(|| query.run());
}

struct Closer<'c, 'i> {
    settlement: &'c mut Settlement<'i>,
    endpoint: &'c Endpoint,
    target: Option<&'c Target<'c>>,
    at: Timestamp,
}

impl Closer<'_, '_> {
    /// Makes it due at once: for a redirect, the next page, or the same request if it was not sent.
    fn go_on(&mut self, request: &mut Request<'_>) -> Result<()> {
        let (at, goes_on, mut progress) = (self.at, request.goes_on, std::mem::take(&mut request.progress));
        progress.is_bound |= goes_on && self.endpoint.is_batch();
        let began_at = progress.began.map_or(request.asked_at, |(asked_at, _)| asked_at);
        for (place, Held { row, mut item, .. }) in request.held.drain(..).enumerate() {
            let is_bound = place > 0 && progress.is_bound;
            self.settlement.change(&mut item, at, |item, _| {
                item.release(if is_bound { at + LEFT_BEHIND } else { at });
                if goes_on && place == 0 {
                    item.go_on(began_at);
                }
                None
            })?;
            let own = if is_bound { &Progress::bound_to(Vec::new()) } else { &Progress::default() };
            let own = if place == 0 { &progress } else { own };
            self.settlement.save(row, QueueItem { progress: own.encode().as_deref(), ..item })?;
        }
        Ok(())
    }

    /// Counts a poll of each item that the answer spoke of.
    fn succeed(&mut self, request: &mut Request<'_>) -> Result<()> {
        let (at, progress) = (self.at, std::mem::take(&mut request.progress));
        let began_at = progress.began.map(|(asked_at, _)| asked_at);
        let (kept, given) = (progress.finished().encode(), request.response.answer);
        let is_empty_batch = request.is_empty_batch(self.endpoint);
        let plain = Answer { outcome: StatusKind::Content, etag: None, last_modified: None, ..given };
        for Held { row, mut item, finding } in std::mem::take(&mut request.held) {
            let answer = match finding {
                Finding::Live { changed } if self.endpoint.is_batch() => Answer { changed: Some(changed), ..plain },
                Finding::Live { changed } => Answer { changed: Some(changed), ..given },
                Finding::Outdated => Answer { changed: Some(false), ..plain },
                Finding::Gone => Answer { outcome: StatusKind::Absent, ..plain },
                Finding::Missing => {
                    request.count("missing", 1);
                    Answer { outcome: StatusKind::Rejected, ..plain }
                }
            };
            // A listing is as old as its first page.
            item.claimed_at = began_at.or(item.claimed_at);
            let may_be_outage = match finding {
                Finding::Gone => self.settlement.is_down(&item),
                _ => is_empty_batch && item.polled_at.is_some() && !self.settlement.is_own_fault(&item),
            };
            let mut is_spent = false;
            self.settlement.change(&mut item, at, |item, rules| {
                is_spent = item.absent_since.is_some_and(|since| at - since >= rules.settings.max_interval);
                let event = item.complete(rules, &answer);
                if may_be_outage {
                    item.limit_wait(rules, at);
                }
                event
            })?;
            // While nothing is served, its absence may be the source's fault.
            if is_spent && finding == Finding::Gone && !self.settlement.is_troubled(&item) || self.is_hopeless(&item) {
                let_go(self.settlement.items, row, at)?;
            } else {
                let progress = kept.as_deref().filter(|_| matches!(finding, Finding::Live { .. } | Finding::Outdated));
                self.settlement.save(row, QueueItem { progress, ..item })?;
            }
        }
        Ok(())
    }

    /// Sets the next try. A batch that was refused or spoilt, or keeps failing, is cut in two, until the key at fault stands alone.
    fn fail(&mut self, request: &mut Request<'_>) -> Result<()> {
        let (at, answer, mut held) = (self.at, request.response.answer, std::mem::take(&mut request.held));
        let lead = &held[0].item;
        let keeps_failing = answer.outcome == StatusKind::Failed
            && lead.failures >= FAILURES_BEFORE_CUT
            && !self.settlement.is_down(lead);
        let is_cut = self.endpoint.is_batch() && (keeps_failing || !answer.outcome.is_transient());
        let has_set_time = answer.outcome == StatusKind::Pending && answer.retry_at.is_some();
        let may_be_outage = !has_set_time && !self.settlement.is_own_fault(lead);
        let (size, is_shared) = (if is_cut { held.len().div_ceil(2) } else { held.len() }, held.len() > 1);
        while !held.is_empty() {
            let part: Vec<Held<'_>> = held.drain(..size.min(held.len())).collect();
            let mut progress = match answer.outcome.is_transient() {
                _ if is_cut => Progress::bound_to(part[1..].iter().map(|held| held.item.ticket()).collect()),
                true => std::mem::take(&mut request.progress),
                false => Progress::default(),
            };
            let mut due_at = None;
            for Held { row, mut item, .. } in part {
                self.settlement.change(&mut item, at, |item, rules| {
                    if progress.began.is_some_and(|(asked_at, _)| at - asked_at > rules.settings.max_interval) {
                        progress = Progress::default();
                    }
                    item.complete(rules, &answer);
                    if may_be_outage {
                        item.limit_wait(rules, at);
                    }
                    item.due_at = match due_at {
                        None if is_cut && is_shared => item.due_at.min(at + Span::SECOND),
                        None => item.due_at,
                        Some(due_at) if progress.is_bound => due_at + LEFT_BEHIND,
                        Some(due_at) => due_at,
                    };
                    None
                })?;
                due_at = due_at.or(Some(item.due_at));
                let rest = if progress.is_bound { Progress::bound_to(Vec::new()) } else { Progress::default() };
                let own = std::mem::replace(&mut progress, rest);
                if !is_shared && !answer.outcome.is_transient() && self.is_hopeless(&item) {
                    let_go(self.settlement.items, row, at)?;
                } else {
                    self.settlement.save(row, QueueItem { progress: own.encode().as_deref(), ..item })?;
                }
            }
        }
        Ok(())
    }

    /// Whether it is a key that was asked for, has never come, and has failed for long enough.
    fn is_hopeless(&self, item: &QueueItem<'_>) -> bool {
        let has_no_row = |target: &Target<'_>| {
            target.attempt(|| target.live_rows([item.key].into_iter(), |_| Ok(()))).is_ok_and(|rows| rows == [None])
        };
        item.failing_since.is_some_and(|since| self.at - since > PATIENCE)
            && !self.endpoint.is_listing()
            && self.target.is_some_and(has_no_row)
    }
}
