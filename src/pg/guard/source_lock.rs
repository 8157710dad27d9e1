//! Keeps a snapshot and the writers of its source apart, since what a snapshot lacks cannot be locked row by row.
//!
//! Writers share a source's lock and a snapshot has it to itself. Other sources, readers and vacuum never meet it.
//!
//! The server's table of locks is small. So a writer of many sources only waits for their snapshots, and holds one lock
//! of the whole guard instead. That keeps new snapshots from starting, but one that is under way does not hold it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use pgrx::pg_extern;

use super::{intent, lookup};
use crate::model::error::Result;
use crate::model::rate::learner::KeyHasher;
use crate::pg::shards;
use crate::pg::sys::call::{AnyArg, Call};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::lock::{self, LockMode, Taken};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;

/// Half of a transaction's usual share of the server's locks.
const MOST_SOURCES: usize = 32;

/// How often a snapshot lets go of one of its two locks to wait for the other, before it waits while holding it.
const MOST_TURNS: usize = 10;

thread_local! {
    /// A transaction, and how many sources it has locked.
    static HELD: Cell<(i64, usize)> = const { Cell::new((0, 0)) };
}

/// What a source's lock is called.
#[inline]
pub fn name(guard: i64, source: &str) -> i64 {
    KeyHasher::new().write(source.as_bytes()).finish() ^ guard
}

fn held() -> usize {
    Some(HELD.get()).filter(|held| transaction::is_own(held.0)).map_or(0, |held| held.1)
}

fn count_one() {
    HELD.set((transaction::id(), held() + 1));
}

/// For a snapshot: waits for the source's writers, and keeps them out from then on.
pub fn exclude_writers(table: &Table, guard: i64, source: &str) {
    if held() >= 4 * MOST_SOURCES {
        Query::volatile(&format!("LOCK TABLE {} IN SHARE ROW EXCLUSIVE MODE", table.sql_name())).run();
        return;
    }
    // A writer may have either lock and want the other.
    let mut locks = [(name(guard, source), LockMode::Exclusive), (guard, LockMode::Intent)];
    for turn in 1.. {
        let [(first, first_mode), (second, second_mode)] = locks;
        lock::take(first, first_mode, true);
        if lock::take(second, second_mode, turn >= MOST_TURNS) != Taken::Busy {
            break;
        }
        lock::release(first, first_mode);
        locks.reverse();
    }
    lock::release(guard, LockMode::Intent);
    count_one();
}

/// The sources that one statement has asked for, and whether it has each.
#[derive(Default)]
pub struct Shares(RefCell<BTreeMap<i64, bool>>);

impl Shares {
    /// For a writer: keeps snapshots of the source out. Unless it is to `wait`, it goes without if one is under way.
    #[inline]
    pub fn take(&self, guard: i64, source: &str, wait: bool) {
        let name = name(guard, source);
        if !self.0.borrow().get(&name).is_some_and(|&has| has || !wait) {
            let has = share(guard, name, wait);
            self.0.borrow_mut().insert(name, has);
        }
    }
}

fn share(guard: i64, name: i64, wait: bool) -> bool {
    let is_wide = held() >= MOST_SOURCES;
    if is_wide && lock::take(guard, LockMode::Share, wait) == Taken::Busy {
        return false;
    }
    let taken = lock::take(name, LockMode::Share, wait);
    match taken {
        Taken::Now if is_wide => lock::release(name, LockMode::Share),
        Taken::Now => count_one(),
        Taken::Already | Taken::Busy => {}
    }
    taken != Taken::Busy
}

/// An UPDATE or a DELETE locks its row before any trigger fires, and must not then wait for a snapshot that needs the
/// row. So `sys::rewrite` has it call this first, with the row's source. Any other call does nothing.
#[pg_extern(sql = false)]
fn join_source(call: Call<'_>, target: Option<Oid>, source: AnyArg<'_>) -> SqlResult<bool> {
    let Some(target) = target.filter(|_| source.is_from_table() && !intent::is_declared()) else { return Ok(false) };
    Ok(call.with_site(|(guard, shares): &mut (Option<_>, Shares)| -> Result<bool> {
        let guard = match guard {
            Some(guard) => guard,
            None => guard.insert(lookup::required_anywhere(&Table::open(target)?)?),
        };
        let name = guard.source.as_ref().map(|column| column.source_text(source.value())).transpose()?;
        shares.take(guard.id(), &name.unwrap_or_default(), true);
        Ok(true)
    })?)
}

/// For a table whose writers are to call that: the place of its source column, if it has one.
pub fn source_column(table: &Table) -> Option<Option<usize>> {
    let guard = lookup::guard_of(table).ok()??;
    // A table that Citus distributes takes no snapshots, and its queries no volatile calls.
    (shards::is_sharded(table.oid()) == Ok(false)).then(|| guard.source.as_ref().map(|column| column.index))
}
