//! A source's horizon: the `as_of` of its last snapshot.
//!
//! A snapshot leaves alone the tombstones that it lacks. The horizon says of them all that they were still dead then.

use std::cell::RefCell;
use std::collections::HashMap;

use super::column::Columns;
use super::current;
use super::writer::Writer;
use crate::model::error::Result;
use crate::model::guard::decide::{Presence, Stored};
use crate::model::names::allocated;
use crate::model::time::Timestamp;
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::invalidation;

/// The horizons that a connection has read of one guard, and the count of invalidations at the time.
#[derive(Default)]
pub struct Horizons(RefCell<(u64, HashMap<String, Option<Timestamp>>)>);

impl Horizons {
    /// It can be remembered: a snapshot locks its source's writers out and sends an invalidation, which comes with
    /// the lock.
    pub fn get(&self, guard: i64, source: &str) -> Result<Option<Timestamp>> {
        let (now, (read_at, known)) = (invalidation::count(), &mut *self.0.borrow_mut());
        if std::mem::replace(read_at, now) != now || known.len() > 10_000 {
            known.clear();
        }
        if let Some(&horizon) = known.get(source) {
            return Ok(horizon);
        }
        let horizon = current::find("snapshot_horizon", &[&guard, &source], |row| row.get("as_of"))?;
        known.insert(allocated(source), horizon);
        Ok(horizon)
    }
}

impl Writer {
    /// The horizon, as it bears on a row's key. A snapshot that held a key says nothing of its being dead.
    pub(super) fn horizon<'a>(&self, row: &impl Columns<'a>, stored: Option<Stored>) -> Result<Option<Timestamp>> {
        self.join_source(row, true)?;
        let (guard, horizon) = (&self.guard, self.guard.horizon(&self.guard.source_of(row)?)?);
        if !stored.is_some_and(|stored| stored.presence != Presence::Live && Some(stored.dates.stored()) < horizon) {
            return Ok(horizon);
        }
        let held = current::find("stamp", &[&guard.id(), &guard.key_text(row)?], |row| {
            Ok((row.get::<Timestamp>("stamped")?, row.get::<Timestamp>("dead_since")?))
        })?;
        Ok(held.filter(|held| Some(held.0) >= horizon).map_or(horizon, |held| Some(held.1)))
    }

    /// Notes that a snapshot holds a key whose tombstone outranks it.
    pub fn note_held<'a>(&self, row: &impl Columns<'a>, stored: Stored) -> Result<()> {
        let is_older = |as_of: &Timestamp| stored.presence != Presence::Live && stored.dates.stored() < *as_of;
        if let Some(as_of) = self.snapshot().filter(is_older)
            && self.guard.is_live(row)?
        {
            let lacked = self.horizon(row, Some(stored))?.unwrap_or(Timestamp::NEG_INFINITY);
            let (key, source) = (self.guard.key_text(row)?, self.guard.source_of(row)?.into_owned());
            self.note(|pending| drop(pending.stamps.insert(key, (source, lacked, as_of))));
        }
        Ok(())
    }
}

/// Tells every connection that a horizon has moved.
pub fn announce() {
    invalidation::invalidate(own_relation("snapshot_horizon"));
}
