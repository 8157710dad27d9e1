//! Log entries and counts wait here, and are appended together when their statement ends.
//!
//! A partition attached after `guard` has no statement trigger, so whatever still waits is appended before commit.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::outcome::{Outcome, OutcomeCounts};
use crate::model::names::allocated;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::wall_time;
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::role::{as_extension_owner, session_user_name};
use crate::pg::sys::rows::tid_text;
use crate::pg::sys::spi::Query;
use crate::pg::sys::spool::Spool;
use crate::pg::sys::transaction::{self, Listener};

/// Bounds the memory of a long statement.
const MOST_WAITING: usize = 256;

/// A row of `write_count`.
#[derive(Default)]
pub struct Counts {
    pub outcomes: OutcomeCounts,
    pub clamped: i64,
    pub repaired: i64,
    pub changed: i64,
    pub lagged: i64,
    pub lag: f64,
}

/// What one guard has done at one subtransaction level.
#[derive(Default)]
pub struct Pending {
    level: i32,
    guard: i64,
    /// A batch's `at`; plain SQL takes the clock.
    at: Option<Timestamp>,
    counts: BTreeMap<String, Counts>,
    pub changes: Spool,
    pub rejections: Spool,
    /// Rows by reason and operation.
    repairs: BTreeMap<(String, &'static str), i64>,
    /// Keys erased under repair, as JSON.
    pub erased: Vec<String>,
    /// Tombstones that a snapshot stamped again: key, source, and the date that each had.
    pub stamps: Vec<(String, String, Timestamp, Timestamp)>,
    /// Each key's disputed columns, as they now are.
    pub disputes: BTreeMap<String, Vec<String>>,
    deletions: Vec<DeletionEntry>,
    /// The keys whose unversioned DELETE no longer counts, and whether it is to be taken out of the log too.
    pub ended_deletions: Vec<(String, bool)>,
    /// What a snapshot found lost, as JSON.
    pub losses: Vec<String>,
    pub handovers: Vec<(String, Timestamp)>,
}

/// A row of `unversioned_delete`.
pub struct DeletionEntry {
    pub key: String,
    /// The tombstone's date, and the row's times before it.
    pub date: Timestamp,
    pub dates: Dates,
    pub valid_until: Option<Timestamp>,
    /// Its entries among those that wait.
    pub changes: Range<usize>,
}

thread_local! {
    static PENDING: RefCell<Vec<Pending>> = const { RefCell::new(Vec::new()) };
    static HELD: Cell<bool> = const { Cell::new(false) };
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
    if full && !HELD.get() {
        append(false);
    }
}

/// Runs `body` so that all that it notes is appended at once.
pub fn together(body: impl FnOnce() -> Result<()>) -> Result<()> {
    struct Release;
    impl Drop for Release {
        fn drop(&mut self) {
            HELD.set(false);
        }
    }
    if PENDING.with_borrow(|all| all.iter().any(Pending::is_full)) {
        append(false);
    }
    HELD.set(true);
    let _release = Release;
    body()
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
    for one in &mut ready {
        one.append_entries();
        if finish || one.counts.len() >= MOST_WAITING {
            one.append_counts();
        }
    }
    if !finish {
        PENDING.with_borrow_mut(|all| all.append(&mut ready));
    }
}

/// Returns the `tid` of each row.
fn append_to(name: &str, spool: Spool) -> Vec<u64> {
    // The extension may have been dropped by the time of the commit.
    match (spool.len() > 0).then(|| Heap::open(name)) {
        Some(Ok(table)) => spool.append_to(&table),
        _ => Vec::new(),
    }
}

impl Pending {
    #[inline]
    fn is_full(&self) -> bool {
        // Erasing scans the log, so it is done for many keys at once.
        let waiting = self.changes.len()
            + self.rejections.len()
            + self.stamps.len()
            + self.disputes.len()
            + self.deletions.len()
            + self.ended_deletions.len()
            + self.handovers.len()
            + self.losses.len()
            + (self.counts.len() + self.erased.len()) / 256;
        waiting >= MOST_WAITING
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

    /// `logged` of the last changes are its own.
    pub fn add_deletion(&mut self, entry: DeletionEntry, logged: usize) {
        let end = self.changes.len();
        self.deletions.push(DeletionEntry { changes: end - logged..end, ..entry });
    }

    fn append_deletions(&mut self, places: &[u64]) {
        if !self.ended_deletions.is_empty() {
            let (keys, undone): (Vec<_>, Vec<_>) = self.ended_deletions.drain(..).collect();
            let query = Query::volatile("SELECT freshness_internal.end_deletions($1, $2, $3)");
            as_extension_owner(|| query.bind(self.guard).bind(keys).bind(undone).run());
        }
        if self.deletions.is_empty() {
            return;
        }
        let entries = |changes: Range<usize>| {
            let own = places.get(changes).unwrap_or_default().iter().map(|&tid| format!("\"{}\"", tid_text(tid)));
            format!("{{{}}}", own.collect::<Vec<_>>().join(","))
        };
        let row = |one: DeletionEntry| {
            (one.key, one.date, one.dates.observed_at, one.dates.source_as_of, one.valid_until, entries(one.changes))
        };
        let (keys, dates, observed, theirs, expiries, entries): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
            self.deletions.drain(..).map(row).collect();
        let sql = "INSERT INTO freshness.unversioned_delete
                   SELECT $1, key, date, $2, observed_at, source_as_of, valid_until, entries::tid[]
                   FROM unnest($3, $4, $5, $6, $7, $8) d (key, date, observed_at, source_as_of, valid_until, entries)
                   ON CONFLICT (guard_id, key) DO UPDATE
                   SET (date, transaction, observed_at, source_as_of, valid_until, entries) = (excluded.date,
                       excluded.transaction, excluded.observed_at, excluded.source_as_of, excluded.valid_until, excluded.entries)";
        let query = Query::volatile(sql).bind(self.guard).bind(transaction::id()).bind(keys).bind(dates);
        as_extension_owner(|| query.bind(observed).bind(theirs).bind(expiries).bind(entries).run());
    }

    fn append_entries(&mut self) {
        let places = append_to("change_entry", std::mem::take(&mut self.changes));
        self.append_deletions(&places);
        if !self.disputes.is_empty() {
            let disputes = serde_json::json!(std::mem::take(&mut self.disputes)).to_string();
            let query = Query::volatile("SELECT freshness_internal.set_disputes($1, $2::jsonb)");
            as_extension_owner(|| query.bind(self.guard).bind(disputes).run());
        }
        if !self.losses.is_empty() {
            super::loss::store(self.guard, self.at.unwrap_or_else(wall_time), std::mem::take(&mut self.losses));
        }
        if !self.handovers.is_empty() {
            let sql =
                "INSERT INTO freshness.handover SELECT $1, key, max(at) FROM unnest($2, $3) h (key, at) GROUP BY key
                       ON CONFLICT (guard_id, key) DO UPDATE SET at = excluded.at";
            let (keys, times): (Vec<_>, Vec<_>) = self.handovers.drain(..).collect();
            as_extension_owner(|| Query::volatile(sql).bind(self.guard).bind(keys).bind(times).run());
        }
        append_to("rejected_entry", std::mem::take(&mut self.rejections));
        if !self.erased.is_empty() {
            let query = Query::volatile("SELECT freshness_internal.forget_keys($1, $2::jsonb[])")
                .bind(self.guard)
                .bind(std::mem::take(&mut self.erased));
            as_extension_owner(|| query.run());
        }
        if !self.stamps.is_empty() {
            let sql = "INSERT INTO freshness.stamp AS s
                       SELECT $1, * FROM unnest($2, $3, $4, $5) ON CONFLICT (guard_id, key) DO UPDATE
                       SET source = excluded.source, stamped = excluded.stamped,
                           dead_since = CASE WHEN s.stamped = excluded.dead_since THEN s.dead_since ELSE excluded.dead_since END";
            let (keys, sources, dates, stamps): (Vec<_>, Vec<_>, Vec<_>, Vec<_>) = self.stamps.drain(..).collect();
            let query = Query::volatile(sql).bind(self.guard).bind(keys).bind(sources).bind(dates).bind(stamps);
            as_extension_owner(|| query.run());
        }
    }

    fn append_counts(&mut self) {
        let (guard, at) = (self.guard, self.at.unwrap_or_else(wall_time));
        let (mut counted, mut repairs) = (Spool::default(), Spool::default());
        for (source, counts) in std::mem::take(&mut self.counts) {
            let outcomes = Outcome::ALL.map(|outcome| (outcome.name(), counts.outcomes.of(outcome)));
            let source = Some(source).filter(|source| !source.is_empty());
            let mut row: Vec<(&str, &dyn ToValue)> = vec![("guard_id", &guard), ("at", &at)];
            row.extend(outcomes.iter().map(|(name, count)| (*name, count as _)));
            row.extend_from_slice(&[
                ("clamped", &counts.clamped),
                ("repaired", &counts.repaired),
                ("changed", &counts.changed),
                ("lagged", &counts.lagged),
                ("lag", &counts.lag),
                ("source", &source),
            ]);
            counted.push(&row);
        }
        for ((reason, operation), rows) in std::mem::take(&mut self.repairs) {
            repairs.push(&[
                ("guard_id", &guard),
                ("at", &at),
                ("role", &session_user_name()),
                ("reason", &reason),
                ("operation", &operation),
                ("rows", &rows),
            ]);
        }
        append_to("write_count", counted);
        append_to("repair_entry", repairs);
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
