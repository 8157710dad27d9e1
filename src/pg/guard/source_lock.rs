//! Keeps a snapshot and the writers of its source apart, since what a snapshot lacks cannot be locked row by row.
//!
//! Writers share a source's lock and a snapshot has it to itself. Other sources, readers and vacuum never meet it.

use std::cell::{Cell, RefCell};

use crate::model::rate::learner::KeyHasher;
use crate::pg::sys::lock::{self, LockMode, Taken};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;

/// The server's table of locks is small. A transaction that has this many sources goes on with one lock for all.
const MOST_SOURCES: usize = 200;

thread_local! {
    /// A transaction, and how many sources it has locked.
    static HELD: Cell<(i64, usize)> = const { Cell::new((0, 0)) };
}

/// What a source's lock is called.
#[inline]
pub fn name(guard: i64, source: &str) -> i64 {
    KeyHasher::new().write(source.as_bytes()).finish() ^ guard
}

/// `None` if the transaction has too many.
fn take_source(name: i64, mode: LockMode, wait: bool) -> Option<Taken> {
    let (own, (last, held)) = (transaction::id(), HELD.get());
    let held = if last == own { held } else { 0 };
    let taken = (held < MOST_SOURCES).then(|| lock::take(name, mode, wait))?;
    HELD.set((own, held + usize::from(taken == Taken::Now)));
    Some(taken)
}

/// For a snapshot: waits for the source's writers, and keeps them out from then on.
pub fn exclude_writers(table: &Table, guard: i64, source: &str) {
    lock::take(guard, LockMode::Intent, true);
    if take_source(name(guard, source), LockMode::Exclusive, true).is_none() {
        Query::volatile(&format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", table.sql_name())).run();
    }
}

/// The locks that one statement has asked for, and whether it has each.
#[derive(Default)]
pub struct Shares(RefCell<Vec<(i64, bool)>>);

impl Shares {
    /// For a writer: keeps snapshots of the source out. Unless it is to `wait`, it goes without if one is under way.
    #[inline]
    pub fn take(&self, guard: i64, source: &str, wait: bool) {
        let name = name(guard, source);
        if !self.0.borrow().iter().any(|&(asked, has)| (asked == name || asked == guard) && (has || !wait)) {
            let (name, taken) = match take_source(name, LockMode::Share, wait) {
                Some(taken) => (name, taken),
                None => (guard, lock::take(guard, LockMode::Share, wait)),
            };
            self.0.borrow_mut().insert(0, (name, taken != Taken::Busy));
        }
    }
}
