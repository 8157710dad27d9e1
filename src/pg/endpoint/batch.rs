//! Claiming a batch. Its first item pays for the request and carries its ticket, and the others ride along.

use std::cmp::Ordering;

use super::definition::Endpoint;
use crate::model::endpoint::batch::{CHOICE, Merit};
use crate::model::endpoint::progress::Progress;
use crate::model::endpoint::url::{LONGEST_URL, encoded_length};
use crate::model::error::Result;
use crate::model::queue::item::{QueueItem, ticket_id};
use crate::model::time::Timestamp;
use crate::pg::queue::agenda::{Fate, Lane};
use crate::pg::queue::items;
use crate::pg::queue::lease::{Leases, Pass};
use crate::pg::queue::source::cost_of_a_round;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Row;

/// Leases the first item of a lane and fills its batch. Returns whether there was one.
pub fn claim(
    leases: &mut Leases<'_>,
    endpoint: &Endpoint,
    lane: Lane,
    pass: Pass,
    hand_out: impl FnOnce(&QueueItem<'_>, &Progress, &[&str]) -> Result<()>,
) -> Result<bool> {
    let mut first = None;
    leases.pass(lane, pass, 1, |item, _| {
        first = Some((item.id, Progress::decode(item.progress)?));
        Ok(())
    })?;
    let Some((lead_id, mut progress)) = first else { return Ok(false) };
    let candidates = match progress.is_bound {
        true => progress.members.iter().map(|&ticket| ticket_id(ticket)).collect(),
        false => choose(leases, endpoint)?,
    };
    let (items, at) = (leases.items, leases.at);
    Scratch::new().run(|memory| {
        let mut by_id = items.by_id()?;
        let Locked::Yes(lead_row) = by_id.lock(memory, &[lead_id.into()], false, |_| Ok(true))? else {
            return Ok(false);
        };
        let lead = items::read(lead_row)?;
        let (mut keys, mut length) = (vec![lead.key], endpoint.url_for(&[lead.key]).len());
        let is_free = |row: Row<'_>| Ok(row.value("claimed_at").is_null() || row.get::<Timestamp>("due_at")? <= at);
        progress.members.clear();
        for id in candidates {
            if keys.len() >= endpoint.batch as usize {
                break;
            }
            let Locked::Yes(row) = by_id.lock(memory, &[id.into()], false, is_free)? else { continue };
            let item = items::read(row)?;
            length += encoded_length(item.key) + 1;
            if length > LONGEST_URL {
                break;
            }
            let item = leases.take(QueueItem { progress: None, ..item });
            keys.push(item.key);
            progress.members.push(item.ticket());
            items.save(row, item);
        }
        hand_out(&lead, &progress, &keys)?;
        items.save(lead_row, QueueItem { progress: progress.encode().as_deref(), ..lead });
        Ok(true)
    })
}

/// The items that are next due, best first.
fn choose(leases: &Leases<'_>, endpoint: &Endpoint) -> Result<Vec<i64>> {
    let Leases { source, classes, items, at, .. } = *leases;
    let Some(class) = classes.iter().find(|class| class.id == endpoint.class_id) else { return Ok(Vec::new()) };
    let rules = source.rules(class, cost_of_a_round(classes), at)?;
    let (mut candidates, mut seen) = (Vec::new(), 0);
    let enough = CHOICE * endpoint.batch as usize;
    for lane in endpoint.lanes() {
        let (lanes, mut by_id) = (items.agenda.lanes()?, items.by_id()?);
        items.agenda.walk(lanes, lane, Timestamp::INFINITY, |memory, due_at, id| {
            // Many may be unfit, so the search has a bound of its own.
            if candidates.len() >= enough || seen >= CHOICE * enough {
                return Ok(Fate::Stop);
            }
            let Some(item) = items::entered(memory, &mut by_id, id, due_at)? else { return Ok(Fate::Gone) };
            seen += 1;
            if !Progress::decode(item.progress)?.is_bound {
                candidates.extend(Merit::of(&item, &rules, at).map(|merit| (merit, id)));
            }
            Ok(Fate::Left)
        })?;
    }
    candidates.sort_by(|one, other| other.0.partial_cmp(&one.0).unwrap_or(Ordering::Equal));
    Ok(candidates.into_iter().map(|(_, id)| id).collect())
}
