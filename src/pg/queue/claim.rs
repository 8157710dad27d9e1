//! `claim`: leasing the items that are due, as far as the bucket and the breaker allow.

use std::cell::Cell;

use pgrx::pg_extern;

use super::gate::Gate;
use super::items::{self, Items};
use super::source::{Class, Source};
use crate::model::error::{Result, invalid};
use crate::model::queue::item::ticket;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::{Row, Rows};

const LONGEST_LEASE: Span = Span::seconds(366 * 86_400);

/// Which items a pass over the agenda takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Due,
    /// A probe need not be due. An item that answered last time is tried first, lest one bad item keep a source down.
    HealthyProbe,
    AnyProbe,
}

/// What became of one item in an entry.
enum Fate {
    Taken,
    /// The entry no longer speaks for it.
    Lapsed,
    Left,
    /// Left, and there is no room for more.
    Full,
}

/// One call of `claim`.
struct Claim<'a, 'r> {
    source: &'a Source,
    classes: &'a [Class],
    gate: &'a mut Gate,
    rows: &'a mut Rows<'r>,
    at: Timestamp,
    lease: Span,
    room: i32,
}

/// Leases up to `max_items`, or the one probe of an open breaker.
#[pg_extern(sql = false)]
fn claim<'a>(
    call: Call<'a>,
    source: Text,
    max_items: NotNull<i32>,
    lease: Option<Span>,
    at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    let (source, lease) = (Source::named(&source)?, lease.unwrap_or(Span::MINUTE));
    if max_items.0 < 0 {
        raise(invalid("max_items", "zero or more", &max_items.0.to_string()));
    }
    if lease <= Span::ZERO || lease > LONGEST_LEASE {
        raise(invalid("lease", "above 0 and at most 366 days", &format!("{} seconds", lease.as_seconds())));
    }
    let mut rows = Rows::new(call);
    Gate::with(&source, at, |gate, classes, at| {
        gate.claimed_at = gate.claimed_at.max(at);
        if gate.is_paused() || max_items.0 == 0 {
            return Ok(());
        }
        let (closed, probing) = (gate.breaker.is_closed(), gate.breaker.wants_probe(at));
        let mut claim = Claim { source: &source, classes, gate, rows: &mut rows, at, lease, room: max_items.0 };
        match (closed, probing) {
            (true, _) => claim.pass(Pass::Due),
            (false, true) => claim.probe(),
            (false, false) => Ok(()),
        }
    })?;
    Ok(rows)
}

impl Claim<'_, '_> {
    /// Hands out the source's own probe, or else one of its items.
    fn probe(&mut self) -> Result<()> {
        let Self { source, classes, at, lease, .. } = *self;
        if let Some((key, field_class)) = &source.probe {
            let field_class = field_class.as_deref().or(classes.first().map(|class| class.name.as_str()));
            if self.gate.bucket.claim(&source.settings.allowance, field_class.map_or(1.0, |name| source.cost(name))) {
                self.gate.probes = self.gate.probes.wrapping_add(1);
                let (ticket, none) = (-ticket(source.id.into(), self.gate.probes), None::<&str>);
                self.gate.breaker.send_probe(ticket, at, lease);
                self.rows.push(&[&ticket, &key.as_str(), &field_class, &none, &none, &true]);
            }
            return Ok(());
        }
        if classes.iter().all(|class| class.items == 0) {
            // With nothing to ask for, nothing could ever close it.
            self.gate.breaker.end_probe(&source.settings.tripping, at, true);
        }
        self.room = 1;
        self.pass(Pass::HealthyProbe)?;
        self.pass(Pass::AnyProbe)
    }

    /// Goes through the agenda from its start, and clears the lapsed entries that it meets.
    fn pass(&mut self, pass: Pass) -> Result<()> {
        let (items, mut scratch) = (Items::open()?, Scratch::new());
        // In this order: an item must be seen no older than its entry, or the entry would be taken for lapsed.
        let (mut entries, mut by_id) = (items.entries(1)?, items.by_id()?);
        let (mut taken, mut remainders) = (Vec::new(), Vec::new());
        entries.seek(&[self.source.id.into()]);
        let (at, source_id, ends_at) = (self.at, self.source.id, self.at + self.lease);
        let mut visit_next = |memory: Memory<'_>| -> Result<bool> {
            let Some(entry) = (self.room > 0).then(|| entries.next(memory)).flatten() else { return Ok(false) };
            let due_at: Timestamp = entry.get("due_at")?;
            if pass == Pass::Due && due_at > at {
                return Ok(false);
            }
            let (ids, mut left) = (items::ids_in(entry)?, Vec::new());
            for &id in &ids {
                match if self.room > 0 { self.take(memory, &items, &mut by_id, id, due_at, pass)? } else { Fate::Left }
                {
                    Fate::Taken => taken.push(id),
                    Fate::Lapsed => {}
                    Fate::Left => left.push(id),
                    Fate::Full => {
                        left.push(id);
                        self.room = 0;
                    }
                }
            }
            if left.len() < ids.len() && items.agenda.try_delete(entry) && !left.is_empty() {
                remainders.push((due_at, left));
            }
            Ok(true)
        };
        while scratch.run(&mut visit_next)? {}
        taken.sort_unstable();
        for (due_at, ids) in remainders.into_iter().chain([(ends_at, taken)]) {
            items.enter(source_id, due_at, &ids);
        }
        Ok(())
    }

    /// Leases one item, if the entry for `due_at` still speaks for it and its tokens are there.
    fn take(
        &mut self,
        memory: Memory<'_>,
        items: &Items,
        by_id: &mut Cursor<'_>,
        id: i64,
        due_at: Timestamp,
        pass: Pass,
    ) -> Result<Fate> {
        let Self { source, classes, at, lease, .. } = *self;
        let (fate, paid) = (Cell::new(Fate::Lapsed), Cell::new(None));
        let wanted = |row: Row<'_>| {
            if row.get::<Timestamp>("due_at")? != due_at {
                fate.set(Fate::Lapsed);
                return Ok(false);
            }
            let leased = !row.value("claimed_at").is_null() && due_at > at;
            let unfit = pass == Pass::HealthyProbe && row.get::<i32>("attempts")? > 0;
            // A class that was committed during this call is left to the next.
            let class_id: i32 = row.get("class_id")?;
            let Some(class) = classes.iter().find(|class| class.id == class_id).filter(|_| !leased && !unfit) else {
                fate.set(Fate::Left);
                return Ok(false);
            };
            let mut bucket = self.gate.bucket;
            let granted = bucket.claim(&source.settings.allowance, class.cost);
            fate.set(if granted { Fate::Lapsed } else { Fate::Full });
            paid.set(Some((bucket, class)));
            Ok(granted)
        };
        let (row, (bucket, class)) = match (by_id.lock(memory, &[id.into()], false, wanted)?, paid.get()) {
            (Locked::Yes(row), Some(paid)) => (row, paid),
            (Locked::Busy, _) => return Ok(Fate::Left),
            _ => return Ok(fate.into_inner()),
        };
        let mut item = items::read(row)?;
        if item.claimed_at.is_some() {
            self.gate.lapses = Some((self.gate.lapses.map_or(at, |(first, _)| first), at));
        }
        item.claim(&source.settings, at, lease);
        let (probe, (etag, last_modified)) = (pass != Pass::Due, item.validators());
        if probe {
            self.gate.breaker.send_probe(item.ticket(), at, lease);
        }
        let field_class = class.name.as_str();
        self.rows.push(&[&item.ticket(), &item.key, &field_class, &etag, &last_modified, &probe]);
        items.save(row, item);
        (self.gate.bucket, self.room) = (bucket, self.room - 1);
        Ok(Fate::Taken)
    }
}
