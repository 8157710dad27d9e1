//! Leasing the items that are due, as far as the gate allows. `claim` and `claim_requests` both come here.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::agenda::{Fate, Lane};
use super::gate::Gate;
use super::items::{self, Items};
use super::source::{Class, Source};
use crate::model::error::{Result, invalid};
use crate::model::queue::item::QueueItem;
use crate::model::queue::spread::Draws;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::rows::Row;

const LONGEST_LEASE: Span = Span::seconds(366 * 86_400);
/// A probe is drawn from among this many items at most.
const PROBE_CHOICE: i64 = 10_000;

/// Checks the two arguments that both claims have, and gives the lease its default.
pub fn check_terms(name: &str, most: i32, lease: Option<Span>) -> Result<Span> {
    let lease = lease.unwrap_or(Span::MINUTE);
    if most < 0 {
        return Err(invalid(name, "zero or more", &most.to_string()));
    }
    if lease <= Span::ZERO || lease > LONGEST_LEASE {
        return Err(invalid("lease", "above 0 and at most 366 days", &format!("{} seconds", lease.as_seconds())));
    }
    Ok(lease)
}

/// Which items a pass over a lane takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    /// Those that are due by this time.
    Due(Timestamp),
    /// A probe need not be due. This one was served last time, and comes after that many others that were.
    HealthyProbe(i64),
    AnyProbe,
}

/// One claim's work on one source, whose gate it holds.
pub struct Leases<'a> {
    pub source: &'a Source,
    pub classes: &'a [Class],
    pub gate: &'a mut Gate,
    pub items: &'a Items,
    pub at: Timestamp,
    lease: Span,
    taken: BTreeMap<Lane, Vec<i64>>,
}

impl<'a> Leases<'a> {
    /// Runs `body`, and enters the ends of the leases that it gave.
    pub fn with<T>(
        source: &'a Source,
        classes: &'a [Class],
        gate: &'a mut Gate,
        items: &'a Items,
        (at, lease): (Timestamp, Span),
        body: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        gate.claimed_at = gate.claimed_at.max(at);
        let mut leases = Self { source, classes, gate, items, at, lease, taken: BTreeMap::new() };
        let result = body(&mut leases)?;
        for (lane, mut ids) in leases.taken {
            ids.sort_unstable();
            items.agenda.enter(lane, at + lease, &ids);
        }
        Ok(result)
    }

    /// The passes that find a probe, best first, so that no bad item keeps a source down. After refusals it is drawn
    /// at random, since items that really have gone are often neighbours.
    pub fn probe_passes(&self) -> Vec<Pass> {
        let items: i64 = self.classes.iter().map(|class| class.items).sum();
        let drawn = (Draws::new(self.gate.requests, 0).draw() * items.min(PROBE_CHOICE) as f64) as i64;
        let drawn = self.gate.is_refusing(self.source, self.classes).then_some(Pass::HealthyProbe(drawn));
        drawn.into_iter().chain([Pass::HealthyProbe(0), Pass::AnyProbe]).collect()
    }

    /// Leases up to `most` items of a lane, each for a request of its own, and returns how many.
    pub fn pass(
        &mut self,
        lane: Lane,
        pass: Pass,
        most: i32,
        mut hand_out: impl FnMut(&QueueItem<'_>, &Class) -> Result<()>,
    ) -> Result<i32> {
        let Self { source, classes, items, at, .. } = *self;
        let (lanes, mut by_id) = (items.agenda.lanes()?, items.by_id()?);
        let (until, to_skip) = match pass {
            Pass::Due(until) => (until, Cell::new(0)),
            Pass::HealthyProbe(after) => (Timestamp::INFINITY, Cell::new(after)),
            Pass::AnyProbe => (Timestamp::INFINITY, Cell::new(0)),
        };
        let mut count = 0;
        items.agenda.walk(lanes, lane, until, |memory, due_at, id| {
            if count == most {
                return Ok(Fate::Stop);
            }
            let (fate, chosen) = (Cell::new(Fate::Gone), Cell::new(None));
            let is_chosen = |row: Row<'_>| {
                if row.get::<Timestamp>("due_at")? != due_at {
                    fate.set(Fate::Gone);
                    return Ok(false);
                }
                let is_leased = !row.value("claimed_at").is_null() && due_at > at;
                let is_unfit = matches!(pass, Pass::HealthyProbe(_))
                    && (row.get::<i32>("attempts")? > 0
                        || !row.value("absent_until").is_null()
                        || to_skip.replace(to_skip.get() - 1) > 0);
                // A class that was committed during this call is left to the next.
                let class_id: i32 = row.get("class_id")?;
                let class = classes.iter().find(|class| class.id == class_id).filter(|_| !is_leased && !is_unfit);
                chosen.set(class.filter(|class| self.gate.claimable_at(source, class.request_cost).is_none()));
                fate.set(if class.is_some() { Fate::Stop } else { Fate::Left });
                Ok(chosen.get().is_some())
            };
            let (row, class) = match (by_id.lock(memory, &[id.into()], false, is_chosen)?, chosen.get()) {
                (Locked::Yes(row), Some(class)) => (row, class),
                (Locked::Busy, _) => return Ok(Fate::Left),
                (_, Some(_)) => return Ok(Fate::Gone),
                (_, None) => return Ok(fate.get()),
            };
            self.gate.claim(source, class.request_cost);
            let item = self.take(items::read(row)?);
            if !matches!(pass, Pass::Due(_)) {
                self.gate.breaker.send_probe(item.ticket(), at, self.lease);
            }
            hand_out(&item, class)?;
            items.save(row, item);
            count += 1;
            Ok(Fate::Gone)
        })?;
        Ok(count)
    }

    /// Leases a locked item for the request that was last paid for. The caller saves it.
    pub fn take<'i>(&mut self, mut item: QueueItem<'i>) -> QueueItem<'i> {
        if item.claimed_at.is_some() {
            self.gate.lapses = Some((self.gate.lapses.map_or(self.at, |(first, _)| first), self.at));
        }
        item.claim(&self.source.settings, self.at, self.lease);
        item.request_number = self.gate.requests;
        self.taken.entry(Lane::of(&item)).or_default().push(item.id);
        item
    }
}
