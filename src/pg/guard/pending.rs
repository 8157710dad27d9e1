//! Log entries and counts wait here, and are appended together when their statement ends.
//!
//! A partition attached after `guard` has no statement trigger, so whatever still waits is appended before commit.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::cell::key_from_json;
use super::log_erase;
use super::log_store::{self, MOST_BYTES, Unwritten};
use crate::model::error::Result;
use crate::model::guard::counts::Counts;
use crate::model::guard::dates::Dates;
use crate::model::guard::entry::{Entry, Layout};
use crate::model::names::allocated;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{unique_id, wall_time};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::raise;
use crate::pg::sys::extension::own_relation;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Scratch};
use crate::pg::sys::role::{as_extension_owner, session_user_name};
use crate::pg::sys::rows::tid_text;
use crate::pg::sys::spi::Query;
use crate::pg::sys::spool::Spool;
use crate::pg::sys::transaction::{self, Listener};

/// Bounds the memory of a long statement. What holds a row's values is bounded by [`MOST_BYTES`] as well.
const MOST_WAITING: usize = 256;

/// What one guard has done at one subtransaction level.
#[derive(Default)]
pub struct Pending {
    level: i32,
    guard: i64,
    /// A batch's `at`; plain SQL takes the clock.
    at: Option<Timestamp>,
    counts: BTreeMap<String, Counts>,
    pub entries: Unwritten,
    pub rejections: Spool,
    /// Rows by reason and operation.
    repairs: BTreeMap<(String, &'static str), i64>,
    /// Keys erased under repair, as JSON.
    pub erased: Vec<String>,
    /// Rows of `stamp`, by key.
    pub stamps: BTreeMap<String, (String, Timestamp, Timestamp)>,
    /// Each key's disputed columns, as they now are.
    pub disputes: BTreeMap<String, Vec<String>>,
    deletions: Vec<DeletionEntry>,
    deleted_bytes: usize,
    /// The keys whose unversioned DELETE no longer counts, and whether it is to be taken out of the log too.
    pub ended_deletions: Vec<(String, bool)>,
    /// What a snapshot found lost, as JSON.
    pub losses: Vec<String>,
    pub handovers: Vec<(String, Timestamp)>,
    /// Columns for `unlogged_edit`.
    unlogged: BTreeSet<String>,
}

/// A row of `unversioned_delete`.
pub struct DeletionEntry {
    pub key: String,
    /// The tombstone's date, and the row's times before it.
    pub date: Timestamp,
    pub dates: Dates,
    pub valid_until: Option<Timestamp>,
    pub logged: Option<(Rc<Layout>, Entry)>,
}

thread_local! {
    static PENDING: RefCell<Vec<Pending>> = const { RefCell::new(Vec::new()) };
    static LISTENING: Cell<bool> = const { Cell::new(false) };
}

/// Adds to what is waiting. `add` must not call PostgreSQL.
#[inline]
pub fn note(guard: i64, at: Option<Timestamp>, add: impl FnOnce(&mut Pending)) {
    let level = transaction::level();
    let full = PENDING.with_borrow_mut(|all| {
        let place =
            all.iter().rposition(|one| (one.level, one.guard, one.at) == (level, guard, at)).unwrap_or_else(|| {
                if !LISTENING.replace(true) {
                    transaction::listen::<Pending>();
                }
                all.push(Pending { level, guard, at, ..Pending::default() });
                all.len() - 1
            });
        let one = &mut all[place];
        add(one);
        one.is_full()
    });
    if full {
        append(false);
    }
}

/// Appends any unversioned deletes that wait, so that they can be looked up.
pub fn flush_deletions() {
    if PENDING.with_borrow(|all| all.iter().any(|one| !one.deletions.is_empty())) {
        append(false);
    }
}

pub fn has_disputes() -> bool {
    PENDING.with_borrow(|all| all.iter().any(|one| !one.disputes.is_empty()))
}

/// A key's disputed columns, if a change to them is waiting.
pub fn dispute(guard: i64, key: &str) -> Option<Vec<String>> {
    PENDING.with_borrow(|all| {
        all.iter().rev().filter(|one| one.guard == guard).find_map(|one| one.disputes.get(key).cloned())
    })
}

/// Appends everything from this subtransaction. What an outer one noted must not be rolled back with this one.
pub fn flush() {
    append(true);
}

fn append(finish: bool) {
    let level = transaction::level();
    let mut ready: Vec<Pending> = PENDING.with_borrow_mut(|all| all.extract_if(.., |one| one.level >= level).collect());
    // The extension may have been dropped by the time of the commit.
    if ready.is_empty() || own_relation("recent_write") == Oid::INVALID {
        return;
    }
    for one in &mut ready {
        let appended = if finish { one.append(true) } else { Scratch::new().run(|_| one.append(false)) };
        appended.unwrap_or_else(|error| raise(error));
    }
    if !finish {
        PENDING.with_borrow_mut(|all| all.append(&mut ready));
    }
}

impl Pending {
    #[inline]
    fn is_full(&self) -> bool {
        // Erasing many keys reads the whole log, so it is done for very many at once.
        let waiting = self.rejections.len()
            + self.stamps.len()
            + self.disputes.len()
            + self.deletions.len()
            + self.ended_deletions.len()
            + self.handovers.len()
            + self.losses.len()
            + self.counts.len() / 4
            + self.erased.len() / 256;
        let losses = self.losses.iter().map(String::len).sum::<usize>();
        waiting >= MOST_WAITING
            || self.entries.bytes + self.rejections.bytes() + self.deleted_bytes + losses >= MOST_BYTES
    }

    #[inline]
    pub fn counts(&mut self, source: &str, count: impl FnOnce(&mut Counts)) {
        match self.counts.get_mut(source) {
            Some(counts) => count(counts),
            None => count(self.counts.entry(allocated(source)).or_default()),
        }
    }

    pub fn repair(&mut self, reason: String, operation: &'static str, rows: i64) {
        *self.repairs.entry((reason, operation)).or_default() += rows;
    }

    pub fn add_unlogged(&mut self, column: &str) {
        if !self.unlogged.contains(column) {
            self.unlogged.insert(column.to_owned());
        }
    }

    pub fn add_deletion(&mut self, deletion: DeletionEntry) {
        self.deleted_bytes += deletion.logged.as_ref().map_or(0, |(_, entry)| entry.size());
        self.deletions.push(deletion);
    }

    /// The counts wait for the statement's end, unless there are many.
    fn append(&mut self, finish: bool) -> Result<()> {
        let at = self.at.unwrap_or_else(wall_time);
        let has_counts = finish || self.counts.len() >= MOST_WAITING;
        let counts = if has_counts { std::mem::take(&mut self.counts) } else { BTreeMap::new() };
        std::mem::take(&mut self.entries).write(self.guard, at, counts)?;
        self.append_deletions()?;
        self.append_records(at)?;
        self.erase()?;
        if finish { self.append_repairs(at) } else { Ok(()) }
    }

    fn append_deletions(&mut self) -> Result<()> {
        if !self.ended_deletions.is_empty() {
            let (keys, undone): (Vec<_>, Vec<_>) = self.ended_deletions.drain(..).collect();
            let query = Query::volatile("SELECT freshness_internal.end_deletions($1, $2, $3)");
            as_extension_owner(|| query.bind(self.guard).bind(keys).bind(undone).run());
        }
        if self.deletions.is_empty() {
            return Ok(());
        }
        self.deleted_bytes = 0;
        let places = log_store::write_apart(self.guard, self.deletions.iter_mut().map(|one| one.logged.take()))?;
        let row = |(one, place): (DeletionEntry, Option<u64>)| {
            (one.key, one.date, one.dates.observed_at, one.dates.source_as_of, one.valid_until, place.map(tid_text))
        };
        let (keys, dates, observed, theirs, expiries, entries): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            self.deletions.drain(..).zip(places).map(row).collect();
        let sql = "INSERT INTO freshness.unversioned_delete
                   SELECT $1, key, date, $2, observed_at, source_as_of, valid_until, entry::tid
                   FROM unnest($3, $4, $5, $6, $7, $8) d (key, date, observed_at, source_as_of, valid_until, entry)
                   ON CONFLICT (guard_id, key) DO UPDATE
                   SET (date, transaction, observed_at, source_as_of, valid_until, entry) = (excluded.date,
                       excluded.transaction, excluded.observed_at, excluded.source_as_of, excluded.valid_until, excluded.entry)";
        let query = Query::volatile(sql).bind(self.guard).bind(transaction::id()).bind(keys).bind(dates);
        as_extension_owner(|| query.bind(observed).bind(theirs).bind(expiries).bind(entries).run());
        Ok(())
    }

    fn append_records(&mut self, at: Timestamp) -> Result<()> {
        if !self.disputes.is_empty() {
            let disputes = serde_json::json!(std::mem::take(&mut self.disputes)).to_string();
            let query = Query::volatile("SELECT freshness_internal.set_disputes($1, $2::jsonb)");
            as_extension_owner(|| query.bind(self.guard).bind(disputes).run());
        }
        if !self.losses.is_empty() {
            super::loss::store(self.guard, at, std::mem::take(&mut self.losses));
        }
        if !self.handovers.is_empty() {
            let sql =
                "INSERT INTO freshness.handover SELECT $1, key, max(at) FROM unnest($2, $3) h (key, at) GROUP BY key
                       ON CONFLICT (guard_id, key) DO UPDATE SET at = excluded.at";
            let (keys, times): (Vec<_>, Vec<_>) = self.handovers.drain(..).collect();
            as_extension_owner(|| Query::volatile(sql).bind(self.guard).bind(keys).bind(times).run());
        }
        for column in std::mem::take(&mut self.unlogged) {
            Heap::open("unlogged_edit")?.insert(&[
                ("guard_id", &self.guard),
                ("column_name", &column),
                ("at", &wall_time()),
                ("id", &unique_id()),
            ]);
        }
        if self.rejections.len() > 0 {
            std::mem::take(&mut self.rejections).append_to(&Heap::open("rejected_entry")?);
        }
        if !self.stamps.is_empty() {
            let sql = "INSERT INTO freshness.stamp SELECT $1, * FROM unnest($2, $3, $4, $5) ON CONFLICT (guard_id, key)
                       DO UPDATE SET (source, dead_since, stamped) = (excluded.source, excluded.dead_since, excluded.stamped)";
            let row = |(key, (source, lacked, held))| (key, source, lacked, held);
            let (keys, sources, dates, stamps): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
                std::mem::take(&mut self.stamps).into_iter().map(row).collect();
            let query = Query::volatile(sql).bind(self.guard).bind(keys).bind(sources).bind(dates).bind(stamps);
            as_extension_owner(|| query.run());
        }
        Ok(())
    }

    fn erase(&mut self) -> Result<()> {
        if self.erased.is_empty() {
            return Ok(());
        }
        let erased = std::mem::take(&mut self.erased);
        let parse = |key: &String| memory::with_current(|memory| Json::parse(memory, key).map(key_from_json));
        log_erase::erase(self.guard, erased.iter().map(parse).collect::<Result<_>>()?)?;
        let query = Query::volatile("SELECT freshness_internal.forget_keys($1, $2::jsonb[])").bind(self.guard);
        as_extension_owner(|| query.bind(erased).run());
        Ok(())
    }

    fn append_repairs(&mut self, at: Timestamp) -> Result<()> {
        for ((reason, operation), rows) in std::mem::take(&mut self.repairs) {
            Heap::open("repair_entry")?.insert(&[
                ("guard_id", &self.guard),
                ("at", &at),
                ("role", &session_user_name()),
                ("reason", &reason),
                ("operation", &operation),
                ("rows", &rows),
                ("id", &unique_id()),
            ]);
        }
        Ok(())
    }
}

impl Listener for Pending {
    fn is_waiting() -> bool {
        PENDING.with_borrow(|all| !all.is_empty())
    }

    fn before_commit() -> Result<()> {
        flush();
        Ok(())
    }

    fn ended(level: i32, committed: bool) {
        PENDING.with_borrow_mut(|all| transaction::pass_up(all, |one| &mut one.level, level, committed));
    }
}
