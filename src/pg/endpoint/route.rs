//! One source's part of a claim: its endpoints' items, in the order in which they fall due, as requests.

use super::definition::Endpoint;
use super::follow::follow_at_once;
use super::notes::{News, Note};
use super::target::Target;
use super::{batch, wake};
use crate::model::endpoint::batch::partial_at;
use crate::model::endpoint::key::LISTING;
use crate::model::endpoint::progress::Progress;
use crate::model::error::Result;
use crate::model::queue::item::QueueItem;
use crate::model::time::{Span, Timestamp};
use crate::pg::queue::agenda::{self, Fate, Lane};
use crate::pg::queue::gate::Gate;
use crate::pg::queue::items::{self, Items};
use crate::pg::queue::lease::{Leases, Pass};
use crate::pg::queue::source::{Class, Source};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory;
use crate::pg::sys::rows::Rows;

/// How long an endpoint is left alone if its table is locked, and if it no longer fits its table.
const WHILE_LOCKED: Span = Span::SECOND;
const WHILE_BROKEN: Span = Span::seconds(10);

/// What is the same for every source in a claim.
pub struct Terms<'a> {
    pub items: &'a Items,
    pub wakes: &'a Heap,
    pub at: Option<Timestamp>,
    pub lease: Span,
}

/// The first request of a lane.
#[derive(Clone, Copy)]
struct Head {
    ready_at: Timestamp,
    /// Whether it is wanted ahead of the rest, and not backing off.
    is_pressing: bool,
}

/// Adds up to `most` requests for these endpoints of a source, and returns how many.
pub fn serve(terms: &Terms<'_>, source: &Source, class_ids: &[i32], most: i32, rows: &mut Rows<'_>) -> Result<i32> {
    let endpoints =
        class_ids.iter().filter_map(|&id| Endpoint::of_class(id).transpose()).collect::<Result<Vec<_>>>()?;
    Gate::with(source, terms.at, |gate, classes, at| {
        let mut targets = Vec::new();
        for endpoint in &endpoints {
            wake::clear(terms.wakes, endpoint.class_id)?;
            match Target::try_open(endpoint) {
                Ok(Some(target)) => targets.push(target),
                Ok(None) => agenda::wake(endpoint.class_id, at + WHILE_LOCKED, Some(Timestamp::NEG_INFINITY))?,
                Err(_) => agenda::wake(endpoint.class_id, at + WHILE_BROKEN, None)?,
            }
        }
        targets.iter().try_for_each(|target| count_snapshot(target, at))?;
        let mut batched = Vec::new();
        let served = Leases::with(source, classes, gate, terms.items, (at, terms.lease), |leases| {
            let mut route = Route { leases, rows, batched: &mut batched };
            match &route.leases.gate.breaker {
                breaker if breaker.is_closed() => route.serve_due(&targets, most),
                breaker if breaker.wants_probe(at) => route.probe(&targets),
                _ => Ok(0),
            }
        })?;
        classes.iter_mut().filter(|class| batched.contains(&class.id)).for_each(|class| class.batched_at = Some(at));
        targets
            .iter()
            .try_for_each(|target| wake_when_ready(terms.items, source, classes, gate, target.endpoint, at))?;
        Ok(served)
    })
}

/// A snapshot that came by another path counts as a poll of a listing of the same columns.
fn count_snapshot(target: &Target<'_>, at: Timestamp) -> Result<()> {
    let endpoint = target.endpoint;
    if !endpoint.is_listing() || endpoint.field_classes.is_some() {
        return Ok(());
    }
    let Some(as_of) = target.guard.horizon(&endpoint.source_value)?.filter(|&as_of| as_of > endpoint.set_at) else {
        return Ok(());
    };
    let polled_at = Items::open()?.by_key()?.first(&[&endpoint.class_id, &LISTING], |row| row.get("polled_at"))?;
    if polled_at.flatten() >= Some(as_of) {
        return Ok(());
    }
    let news = News::Seen { as_of: Some(as_of), changed: true };
    follow_at_once(endpoint, vec![Note { key: LISTING.to_owned(), key_hash: None, news }], at)
}

/// Enters the time at which an endpoint can next make a request.
fn wake_when_ready(
    items: &Items,
    source: &Source,
    classes: &[Class],
    gate: &Gate,
    endpoint: &Endpoint,
    at: Timestamp,
) -> Result<()> {
    let batched_at = classes.iter().find(|class| class.id == endpoint.class_id).and_then(|class| class.batched_at);
    let mut heads = Vec::new();
    for lane in endpoint.lanes() {
        heads.extend(head(items, source, endpoint, lane, batched_at)?);
    }
    let Some(ready_at) = heads.iter().map(|head| head.ready_at).min() else { return Ok(()) };
    let is_held = !gate.breaker.is_closed()
        || gate.held_until().is_some()
        || gate.bucket.is_spent(&source.settings.allowance, 1.0);
    let due_at = if heads.iter().any(|head| head.is_pressing) { Timestamp::NEG_INFINITY } else { ready_at };
    // No earlier than now, so that it takes its place behind those that are waiting.
    let wake_at = gate.breaker.probe_at.unwrap_or(ready_at).max(gate.claimable_at(source, 1.0).unwrap_or(at));
    agenda::wake(endpoint.class_id, wake_at, Some(due_at).filter(|_| !is_held))
}

/// A lane's first request, if it has any items. Lapsed entries before it are cleared.
fn head(
    items: &Items,
    source: &Source,
    endpoint: &Endpoint,
    lane: Lane,
    batched_at: Option<Timestamp>,
) -> Result<Option<Head>> {
    let (lanes, mut by_id) = (items.agenda.lanes()?, items.by_id()?);
    let (mut head, mut keys) = (None::<Head>, 0);
    items.agenda.walk(lanes, lane, Timestamp::INFINITY, |memory, due_at, id| {
        if head.is_some_and(|head| due_at >= head.ready_at) {
            return Ok(Fate::Stop);
        }
        let Some(item) = items::entered(memory, &mut by_id, id, due_at)? else { return Ok(Fate::Gone) };
        keys += 1;
        let ready_at = if keys < endpoint.batch { partial_at(&source.settings, &item, batched_at) } else { due_at };
        let ready_at = head.map_or(ready_at, |head| head.ready_at.min(ready_at));
        head = Some(Head { ready_at, is_pressing: item.is_pressing() });
        Ok(if ready_at > due_at { Fate::Left } else { Fate::Stop })
    })?;
    Ok(head)
}

/// Hands out requests, while the gate is held.
struct Route<'r, 'l, 'o> {
    leases: &'r mut Leases<'l>,
    rows: &'r mut Rows<'o>,
    /// The classes that a batch has been claimed for.
    batched: &'r mut Vec<i32>,
}

impl Route<'_, '_, '_> {
    /// What is wanted comes first, and then what has waited longest.
    fn serve_due(&mut self, targets: &[Target<'_>], most: i32) -> Result<i32> {
        let Leases { items, source, classes, at, .. } = *self.leases;
        let mut served = 0;
        for rank in 0..2 {
            let mut ready = Vec::new();
            let mut unknown: Vec<&Target<'_>> = targets.iter().collect();
            while served < most && self.leases.gate.claimable_at(source, 1.0).is_none() {
                for target in unknown.drain(..) {
                    let Endpoint { class_id, .. } = *target.endpoint;
                    let stored = classes.iter().find(|class| class.id == class_id).and_then(|class| class.batched_at);
                    let batched_at = if self.batched.contains(&class_id) { Some(at) } else { stored };
                    let head = head(items, source, target.endpoint, target.endpoint.lanes()[rank], batched_at)?;
                    ready.extend(head.filter(|head| head.ready_at <= at).map(|head| (head.ready_at, target)));
                }
                ready.sort_by_key(|&(ready_at, _)| std::cmp::Reverse(ready_at));
                let Some((_, target)) = ready.pop() else { break };
                let until = ready.last().map_or(at, |&(ready_at, _)| ready_at);
                let count = self.hand_out(target, target.endpoint.lanes()[rank], Pass::Due(until), most - served)?;
                served += count;
                // With none, all that is due is in other transactions' hands.
                unknown.extend((count > 0).then_some(target));
            }
        }
        Ok(served)
    }

    /// One request, to find out if the source is back.
    fn probe(&mut self, targets: &[Target<'_>]) -> Result<i32> {
        let Leases { source, classes, at, .. } = *self.leases;
        self.leases.gate.close_if_idle(source, classes, at);
        // Endpoints take turns, since the fault may be one's alone.
        let first = (self.leases.gate.requests as usize).checked_rem(targets.len()).unwrap_or(0);
        let mut passes: Vec<(usize, Pass)> = vec![(0, Pass::HealthyProbe(0))];
        passes.extend(self.leases.probe_passes().into_iter().map(|pass| (1, pass)).chain([(0, Pass::AnyProbe)]));
        for (rank, pass) in passes {
            for target in targets[first..].iter().chain(&targets[..first]) {
                if self.hand_out(target, target.endpoint.lanes()[rank], pass, 1)? > 0 {
                    return Ok(1);
                }
            }
        }
        Ok(0)
    }

    /// Adds up to `most` requests from one lane, or one batch. Returns how many.
    fn hand_out(&mut self, target: &Target<'_>, lane: Lane, pass: Pass, most: i32) -> Result<i32> {
        let (source, rows) = (self.leases.source, &mut *self.rows);
        if !target.endpoint.is_batch() {
            return self.leases.pass(lane, pass, most, |item, _| {
                push(rows, source, target, item, &Progress::decode(item.progress)?, &[item.key])
            });
        }
        let claimed = batch::claim(self.leases, target.endpoint, lane, pass, |lead, progress, keys| {
            push(rows, source, target, lead, progress, keys)
        })?;
        self.batched.extend(claimed.then_some(target.endpoint.class_id));
        Ok(claimed.into())
    }
}

/// Adds the row for one request.
fn push(
    rows: &mut Rows<'_>,
    source: &Source,
    target: &Target<'_>,
    lead: &QueueItem<'_>,
    progress: &Progress,
    keys: &[&str],
) -> Result<()> {
    let url = progress.next_url().map_or_else(|| target.endpoint.url_for(keys), str::to_owned);
    let keys = if target.endpoint.is_listing() { &[] } else { keys };
    memory::with_current(|memory| {
        let (etag, last_modified) = lead.validators();
        let validators = [("If-None-Match", etag), ("If-Modified-Since", last_modified)];
        let headers =
            Json::object(memory, validators.into_iter().filter_map(|(name, text)| Some((name, Json::String(text?)))));
        let keys = keys.iter().map(|key| target.key_json(memory, key)).collect::<Result<Vec<_>>>()?;
        rows.push(&[&lead.ticket(), &source.name.as_str(), &url, &headers, &Json::array(memory, keys)]);
        Ok(())
    })
}
