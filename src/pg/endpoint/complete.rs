//! `complete_request` and `complete_requests`: the table, the validators and the queue are written together.
//!
//! Items are locked first, then rows, then gates. Only the delete for a 404 comes after the gate, which must first say
//! whether to believe it.

use std::collections::{BTreeMap, HashSet};

use pgrx::pg_extern;

use super::definition::Endpoint;
use super::request::{Finding, Held, Request, Response};
use super::target::Target;
use super::{canary, closing, duty, keyed, listing};
use crate::model::error::{Kind, Result};
use crate::model::queue::blame::Precedent;
use crate::model::queue::http::StatusKind;
use crate::model::queue::item::Answer;
use crate::model::time::Timestamp;
use crate::pg::queue::hearing::Heard;
use crate::pg::queue::items::Items;
use crate::pg::queue::settle::Settlement;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;

const MOST_ANSWERS: usize = 100_000;
/// A listing stands for all its rows and is retried slowly, so its refusal counts as this many.
const LISTING_WEIGHT: i32 = 4;

/// Each outcome of an answer, and its count.
type Counts = Vec<(&'static str, i64)>;

#[pg_extern(sql = false)]
fn complete_request<'a>(
    call: Call<'a>,
    ticket: NotNull<i64>,
    status: Option<i32>,
    headers: Option<Json<'a>>,
    body: Option<Text<'a>>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    duty::require("complete_request", "complete")?;
    let at = write_time(at)?;
    if status == Some(0) {
        // Many clients report a failure to connect so.
        StatusKind::of(status, false)?;
    }
    let response = Response::read(0, ticket.0, status, headers, body.map(|body| body.0.as_bytes()), at)?;
    let mut rows = Rows::new(call);
    for (outcome, count) in settle(vec![response], at)?.concat() {
        rows.push(&[&outcome, &count]);
    }
    Ok(rows)
}

#[pg_extern(sql = false)]
fn complete_requests<'a>(
    call: Call<'a>,
    tickets: Option<Elements<i64>>,
    statuses: Option<Elements<Option<i32>>>,
    headers: Option<Elements<Option<Json<'a>>>>,
    bodies: Option<Elements<Option<&'a [u8]>>>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    duty::require("complete_requests", "complete")?;
    let (at, mut rows) = (write_time(at)?, Rows::new(call));
    // NULL is what `array_agg` makes of an empty claim.
    let Some(Elements(tickets)) = tickets else { return Ok(rows) };
    if tickets.len() > MOST_ANSWERS {
        let error = Kind::LimitExceeded.error(format!("cannot complete {} tickets at once", tickets.len()));
        raise(error.hint(format!("Pass at most {MOST_ANSWERS}.")));
    }
    let statuses = beside(&tickets, "statuses", statuses)?;
    let (headers, bodies) = (beside(&tickets, "headers", headers)?, beside(&tickets, "bodies", bodies)?);
    let read = |place: usize| Response::read(place, tickets[place], statuses[place], headers[place], bodies[place], at);
    for (ticket, counts) in tickets.iter().zip(settle((0..tickets.len()).map(read).collect::<Result<_>>()?, at)?) {
        counts.iter().for_each(|(outcome, count)| rows.push(&[ticket, outcome, count]));
    }
    Ok(rows)
}

/// An array that has an element for each ticket. NULL stands for one of NULLs.
fn beside<T: Clone>(tickets: &[i64], name: &str, given: Option<Elements<Option<T>>>) -> Result<Vec<Option<T>>> {
    let elements = given.map_or_else(|| vec![None; tickets.len()], Vec::from);
    if elements.len() != tickets.len() {
        let message = format!("{name} has {} elements for {} tickets", elements.len(), tickets.len());
        return Err(Kind::InvalidParameter.error(message).hint("Pass one for each ticket."));
    }
    Ok(elements)
}

/// Applies answers, and returns the counts of each in the order given.
fn settle(responses: Vec<Response<'_>>, at: Timestamp) -> Result<Vec<Counts>> {
    let (items, mut counts) = (Items::open()?, vec![vec![("expired", 0)]; responses.len()]);
    // A deferred trigger would fire at the commit, as the caller, and fail every answer. Any that the caller has
    // waiting must fire now, while the rights are still its own.
    Query::volatile("SET CONSTRAINTS ALL IMMEDIATE").run();
    Scratch::new().run(|memory| {
        let mut settlement = Settlement::new(&items);
        let mut groups = Vec::new();
        for (class_id, requests) in lock(memory, &items, &mut settlement, responses)? {
            groups.extend(Endpoint::of_class(class_id)?.map(|endpoint| (endpoint, requests)));
        }
        // Two calls write their tables in the same order.
        groups.sort_by_key(|(endpoint, _)| (endpoint.guard_id, endpoint.source_id, endpoint.class_id));
        let (endpoints, mut requests): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
        let targets: Vec<_> = endpoints.iter().map(Target::open).collect();
        for ((endpoint, target), requests) in endpoints.iter().zip(&targets).zip(&mut requests) {
            requests.iter_mut().for_each(|request| request.classify(endpoint));
            match target {
                Ok(target) => write(memory, target, requests, at)?,
                Err(error) => requests
                    .iter_mut()
                    .filter(|request| request.outcome().is_served() || request.outcome() == StatusKind::Absent)
                    .for_each(|request| request.spoil(error.to_string())),
            }
            requests.iter().try_for_each(|request| hear(&mut settlement, endpoint, request))?;
        }
        let doubted = settlement.tell_gates()?;
        for ((endpoint, target), mut requests) in endpoints.iter().zip(&targets).zip(requests) {
            if let Ok(target) = target {
                delete(memory, target, &mut requests, &doubted, at)?;
            }
            closing::close(&mut settlement, endpoint, target.as_ref().ok(), &mut requests, at)?;
            let mut in_doubt = requests.iter().map(|request| &request.response.answer);
            if let Some(answer) = in_doubt.rfind(|answer| doubted.binary_search(&answer.ticket).is_ok()) {
                canary::send(&items, endpoint, answer)?;
            }
            requests.into_iter().for_each(|request| counts[request.response.place] = request.counts);
        }
        settlement.finish()
    })?;
    Ok(counts)
}

/// Locks the items of each request whose ticket is out, and groups the requests by endpoint.
fn lock<'m>(
    memory: Memory<'m>,
    items: &'m Items,
    settlement: &mut Settlement<'_>,
    mut responses: Vec<Response<'m>>,
) -> Result<BTreeMap<i32, Vec<Request<'m>>>> {
    responses.sort_by_key(|response| response.answer.ticket);
    let (mut by_id, mut by_class) = (items.by_id()?, BTreeMap::<i32, Vec<Request<'m>>>::new());
    let mut seen = HashSet::new();
    for response in responses {
        let (place, answer) = (response.place, response.answer);
        if !seen.insert(answer.ticket) {
            continue;
        }
        let Some((row, item)) = settlement.lock(memory, &mut by_id, (place, &answer), true)? else { continue };
        let mut request = Request::new(response, row, item)?;
        for ticket in request.progress.members.clone().into_iter().filter(|&ticket| seen.insert(ticket)) {
            // The gate hears of a request once, by its first item.
            let answer = Answer { ticket, outcome: StatusKind::Pending, ..answer };
            if let Some((row, item)) = settlement.lock(memory, &mut by_id, (place, &answer), true)? {
                request.held.push(Held { row, item, finding: Finding::Missing });
            }
        }
        by_class.entry(request.lead().class_id).or_default().push(request);
    }
    Ok(by_class)
}

/// Writes the content that came, and looks up the rows of keys that were not found.
fn write<'m>(memory: Memory<'m>, target: &Target<'_>, requests: &mut [Request<'m>], at: Timestamp) -> Result<()> {
    let mut served: Vec<_> = requests.iter_mut().filter(|request| request.outcome().is_served()).collect();
    if target.endpoint.is_listing() {
        return served.into_iter().try_for_each(|request| listing::write(memory, target, request, at));
    }
    keyed::write(memory, target, &mut served, at)?;
    let mut absent: Vec<_> = requests.iter_mut().filter(|request| request.outcome() == StatusKind::Absent).collect();
    keyed::deletes(memory, target, &mut absent)
}

/// Tells the source's gate of a request.
fn hear(settlement: &mut Settlement<'_>, endpoint: &Endpoint, request: &Request<'_>) -> Result<()> {
    let (lead, Response { place, answer, is_unsent, .. }) = (request.lead(), &request.response);
    if *is_unsent {
        return Ok(());
    }
    let (answer, exists) = match request.is_empty_batch(endpoint) {
        true => (&Answer { outcome: StatusKind::Rejected, ..*answer }, lead.polled_at.is_some()),
        false => (answer, request.stored.is_some() || answer.outcome != StatusKind::Absent),
    };
    let precedent = match request.is_own_fault || request.is_redirect() && endpoint.redirects_work {
        true => Precedent::Expected,
        false => lead.precedent(answer, exists),
    };
    let mut heard = Heard::of(*place, answer, lead, precedent);
    // The first redirect has counted them.
    let is_counted = request.was_redirected && !endpoint.redirects_work;
    heard.refusal.items = if is_counted { 0 } else { request.held.len() as i32 };
    if endpoint.is_listing() && !request.is_redirect() {
        heard.refusal.requests = LISTING_WEIGHT;
    }
    heard.served_at = request.asked_at - request.response.headers.age();
    settlement.hear(endpoint.source_id, heard)
}

/// Deletes the rows whose 404 is believed. The others are asked for again.
fn delete<'m>(
    memory: Memory<'m>,
    target: &Target<'_>,
    requests: &mut [Request<'m>],
    doubted: &[i64],
    at: Timestamp,
) -> Result<()> {
    let mut believed = Vec::new();
    for request in requests.iter_mut().filter(|request| request.outcome() == StatusKind::Absent) {
        if request.stored.is_none() {
            request.held[0].finding = Finding::Gone;
            request.count("missing", 1);
        } else if doubted.binary_search(&request.response.answer.ticket).is_ok() {
            request.count("deferred", 1);
            request
                .spoil("so many keys in a row were not found that this one is kept until another is served".to_owned());
        } else {
            believed.push(request);
        }
    }
    keyed::delete(memory, target, &mut believed, at)
}
