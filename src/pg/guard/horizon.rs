//! A source's horizon: the `as_of` of its last snapshot.

use std::cell::RefCell;
use std::collections::HashMap;

use super::current;
use crate::model::error::Result;
use crate::model::names::allocated;
use crate::model::time::Timestamp;
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::invalidation;

/// The horizons that a connection has read of one guard, and the count of invalidations at the time.
#[derive(Default)]
pub struct Horizons(RefCell<(u64, HashMap<String, Option<Timestamp>>)>);

impl Horizons {
    /// The caller has locked the table for writing.
    ///
    /// It can be remembered: a snapshot locks writers out and sends an invalidation, which comes with the lock.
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

/// Tells every connection that a horizon has moved.
pub fn announce() {
    invalidation::invalidate(own_relation("snapshot_horizon"));
}
