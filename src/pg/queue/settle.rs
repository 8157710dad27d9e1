//! Ending leases. `complete` and `complete_request` both come here.
//!
//! While all goes well they leave the gate alone, so workers do not wait in line.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::agenda::Lane;
use super::gate::Gate;
use super::hearing::{self, Heard};
use super::items::{self, Items};
use super::learn;
use super::source::{self, Class, Source};
use crate::model::error::{Kind, Result};
use crate::model::queue::blame::{Credit, Precedent};
use crate::model::queue::breaker::Breaker;
use crate::model::queue::item::{Answer, QueueItem, ticket_id, turns_behind};
use crate::model::queue::log::Events;
use crate::model::queue::rules::Rules;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::window::Window;
use crate::model::time::Timestamp;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;

/// What a call has gathered for one field class.
struct ClassBatch {
    rules: Rules,
    events: Events,
    at: Timestamp,
}

/// What a call has gathered for one source.
struct SourceBatch {
    source: Source,
    classes: Vec<Class>,
    by_class: BTreeMap<i32, ClassBatch>,
    /// As the call found it.
    breaker: Breaker,
    heard: Vec<Heard>,
}

/// A change in a leader, for its followers to hear of.
struct Prompt {
    followers: Vec<i64>,
    gap: Window,
    at: Timestamp,
}

/// One call's changes to items. It ends with [`Self::tell_gates`] and then [`Self::finish`].
pub struct Settlement<'i> {
    pub items: &'i Items,
    /// In the order in which their gates are locked.
    sources: BTreeMap<i32, SourceBatch>,
    /// The items whose leases were ended, by when those would have run out.
    leases: BTreeMap<(Lane, Timestamp), Vec<i64>>,
    prompts: Vec<Prompt>,
}

impl<'i> Settlement<'i> {
    pub fn new(items: &'i Items) -> Self {
        Self { items, sources: BTreeMap::new(), leases: BTreeMap::new(), prompts: Vec::new() }
    }

    /// Locks the item that an answer is for, if its ticket is out. A lease that has run out still counts until the item
    /// is claimed again. Two calls must lock in the order of their tickets.
    pub fn lock<'m, 'c: 'm>(
        &mut self,
        memory: Memory<'m>,
        by_id: &mut Cursor<'c>,
        (place, answer): (usize, &Answer<'_>),
        of_endpoint: bool,
    ) -> Result<Option<(Row<'m>, QueueItem<'m>)>> {
        let is_awaited = |row: Row<'_>| {
            Ok(match turns_behind(answer.ticket, row.get("turn")?) {
                0 => !row.value("claimed_at").is_null(),
                // A supplier that is slower than the lease answers only replaced tickets. Its failures must be heard.
                behind => !answer.outcome.source_is_up() && behind <= row.get("unheard")?,
            })
        };
        let Locked::Yes(row) = by_id.lock(memory, &[ticket_id(answer.ticket).into()], true, is_awaited)? else {
            return Ok(None);
        };
        let item = items::read(row)?;
        if item.of_endpoint != of_endpoint {
            let (claim, complete) =
                if of_endpoint { ("claim", "complete") } else { ("claim_requests", "complete_request") };
            let error = Kind::WrongObjectType.error(format!("ticket {} came from {claim}", answer.ticket));
            return Err(error.hint(format!("Pass it to freshness.{complete}.")));
        }
        if let behind @ 1.. = turns_behind(answer.ticket, item.turn) {
            self.hear(item.source_id, Heard::of(place, answer, &item, Precedent::None))?;
            self.items.save(row, QueueItem { unheard: behind - 1, ..item });
            return Ok(None);
        }
        Ok(Some((row, item)))
    }

    /// Keeps what a source's gate must be told of one request.
    pub fn hear(&mut self, source_id: i32, heard: Heard) -> Result<()> {
        self.source(source_id)?.into_iter().for_each(|batch| batch.heard.push(heard));
        Ok(())
    }

    /// The answer to a source's own probe, which is no item. Returns whether its ticket was out.
    pub fn hear_probe(&mut self, place: usize, answer: &Answer<'_>) -> Result<bool> {
        let Ok(source_id) = i32::try_from(ticket_id(answer.ticket.saturating_neg())) else { return Ok(false) };
        let Some(batch) = self.source(source_id)? else { return Ok(false) };
        let is_new = batch.heard.iter().all(|heard| heard.ticket != answer.ticket);
        let is_out = batch.breaker.probe_ticket == Some(answer.ticket) && is_new;
        batch.heard.extend(is_out.then(|| Heard::of(place, answer, &QueueItem::default(), Precedent::None)));
        Ok(is_out)
    }

    /// Has `change` work on an item under its class's rules, and keeps what it learns. False if the class has gone.
    pub fn change<'m>(
        &mut self,
        item: &mut QueueItem<'m>,
        at: Timestamp,
        change: impl FnOnce(&mut QueueItem<'m>, &Rules) -> Option<Event>,
    ) -> Result<bool> {
        let (lease, was_leased) = ((Lane::of(item), item.due_at), item.claimed_at.is_some());
        let Some(class) = self.class(item, at)? else { return Ok(false) };
        if let Some(event) = change(item, &class.rules) {
            class.events.push((item.id, event));
            if let (Event::Changed(Change { at: end, last_seen: Some(start), .. }), Some(followers)) =
                (event, &item.followers)
            {
                self.prompts.push(Prompt { followers: followers.clone(), gap: Window { start, end }, at });
            }
        }
        if was_leased && item.claimed_at.is_none() && item.due_at != lease.1 {
            self.leases.entry(lease).or_default().push(item.id);
        }
        Ok(true)
    }

    /// Whether an item's source was down when the call began.
    pub fn is_down(&self, item: &QueueItem<'_>) -> bool {
        self.sources.get(&item.source_id).is_some_and(|batch| !batch.breaker.is_closed())
    }

    /// Whether it was, or the item's class had refused since it last served.
    pub fn is_troubled(&self, item: &QueueItem<'_>) -> bool {
        self.is_down(item) || self.credit(item).streak.requests > 0
    }

    /// Whether another item of its class has been served since this one began to fail.
    pub fn is_own_fault(&self, item: &QueueItem<'_>) -> bool {
        self.credit(item).served_at > item.failing_since
    }

    /// That of an item's class, when the call began.
    fn credit(&self, item: &QueueItem<'_>) -> Credit {
        let mut classes = self.sources.get(&item.source_id).into_iter().flat_map(|batch| &batch.classes);
        classes.find(|class| class.id == item.class_id).map(|class| class.credit).unwrap_or_default()
    }

    /// Saves an item whose lease [`Self::change`] has ended.
    pub fn save(&self, row: Row<'_>, item: QueueItem<'_>) -> Result<()> {
        self.items.agenda.place(&item)?;
        self.items.save(row, item);
        Ok(())
    }

    /// Tells each source's gate what was heard, and returns the tickets of the refusals that are in doubt.
    pub fn tell_gates(&mut self) -> Result<Vec<i64>> {
        let mut doubted = Vec::new();
        for batch in self.sources.values_mut() {
            doubted.extend(hearing::tell_gate(
                &batch.source,
                batch.breaker.probe_ticket,
                std::mem::take(&mut batch.heard),
            )?);
        }
        doubted.sort_unstable();
        Ok(doubted)
    }

    /// Tidies the agenda, prompts followers, and files what was learnt.
    pub fn finish(mut self) -> Result<()> {
        let (items, mut scratch) = (self.items, Scratch::new());
        // New cursors, which see what was just written.
        let mut entries = items.agenda.entries()?;
        for (&(lane, ends_at), ids) in &mut self.leases {
            ids.sort_unstable();
            scratch.run(|memory| items.agenda.strike(memory, &mut entries, lane, ends_at, ids))?;
        }
        if !self.prompts.is_empty() {
            let mut by_id = items.by_id()?;
            for prompt in std::mem::take(&mut self.prompts) {
                scratch.run(|memory| self.pass_on(memory, &mut by_id, &mut entries, &prompt))?;
            }
        }
        for SourceBatch { source, classes, by_class, .. } in self.sources.values() {
            for class in classes.iter().filter(|class| !class.learns_from_table()) {
                if let Some(batch) = by_class.get(&class.id).filter(|batch| learn::is_logging(source, batch.at)) {
                    learn::file(class.id, &batch.events)?;
                }
            }
        }
        Ok(())
    }

    /// Makes a leader's followers due, where that is worth a request.
    fn pass_on(
        &mut self,
        memory: Memory<'_>,
        by_id: &mut Cursor<'_>,
        entries: &mut Cursor<'_>,
        Prompt { followers, gap, at }: &Prompt,
    ) -> Result<()> {
        for &id in followers {
            let Some(row) = items::lock_idle(memory, by_id, id, false)? else { continue };
            let mut item = items::read(row)?;
            let Some(class) = self.class(&item, *at)? else { continue };
            if let Some(due_at) = item.prompt_at(&class.rules, gap.start, gap.end, *at) {
                (item.due_at, item.prompted) = (due_at, true);
                self.items.save_moved(entries, row, item)?;
            }
        }
        Ok(())
    }

    /// `None` if the source has been dropped.
    fn source(&mut self, source_id: i32) -> Result<Option<&mut SourceBatch>> {
        Ok(match self.sources.entry(source_id) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                let Some(source) = Source::with_id(source_id)? else { return Ok(None) };
                let breaker = Gate::peek(source_id)?.map_or(Breaker::CLOSED, |gate| gate.breaker);
                let (classes, by_class) = (source.classes()?, BTreeMap::new());
                Some(entry.insert(SourceBatch { source, classes, by_class, breaker, heard: Vec::new() }))
            }
        })
    }

    /// `None` if the item's class has been dropped.
    fn class(&mut self, item: &QueueItem<'_>, at: Timestamp) -> Result<Option<&mut ClassBatch>> {
        let Some(SourceBatch { source, classes, by_class, .. }) = self.source(item.source_id)? else { return Ok(None) };
        let batch = match by_class.entry(item.class_id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let Some(class) = classes.iter().find(|class| class.id == item.class_id) else { return Ok(None) };
                let rules = source.rules(class, source::cost_of_a_round(classes), at)?;
                entry.insert(ClassBatch { rules, events: Vec::new(), at })
            }
        };
        batch.at = batch.at.max(at);
        Ok(Some(batch))
    }
}
