//! What the extension's own statements tell the triggers that they fire, and hear back.
//!
//! It is kept in Rust's memory, so no role can forge it, and it applies at one trigger depth, so the writes of users'
//! own triggers stay ordinary writes.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use pgrx::pg_extern;

use crate::model::error::Result;
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::model::verdict::watermark::LossTest;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::datum::Value;
use crate::pg::sys::dirty::KeyProbe;
use crate::pg::sys::{memory, trigger};

pub enum Intent {
    Batch(Batch),
    /// Moves tombstones out of the table.
    Purge,
    /// The guard's own UPDATE, run as the table's owner.
    /// It is `recorded` unless it repeats a write that is already in the counts.
    OwnUpdate {
        recorded: bool,
    },
    /// An INSERT that only asks the row-level policies or the indexes, and is rolled back.
    Trial,
}

/// One statement of `ingest`, `ingest_table`, `confirm` or `promote_snapshot`.
pub struct Batch {
    pub mode: Mode,
    pub items: Vec<BatchRow>,
    /// The item whose row is being written.
    pub current: Cell<Option<usize>>,
    /// A scan of the row-less tombstones, while the statement runs.
    pub watch: RefCell<Option<KeyProbe>>,
}

#[derive(Clone, Copy)]
pub struct Mode {
    pub at: Timestamp,
    pub look: bool,
    /// A snapshot's `as_of`, and the name of its source's lock.
    pub snapshot: Option<Timestamp>,
    pub source: i64,
    /// Whether the rows are only decided, and nothing is written or recorded.
    pub is_rehearsal: bool,
    /// What a snapshot can hold against its feed's watermark.
    pub watermark: Option<LossTest>,
    /// Whether anyone will read `Report::stored_version`.
    pub reports_versions: bool,
}

impl Mode {
    pub fn new(look: Option<bool>, at: Option<Timestamp>) -> Result<Self> {
        Ok(Self {
            at: write_time(at)?,
            look: look.unwrap_or(false),
            snapshot: None,
            source: 0,
            is_rehearsal: false,
            watermark: None,
            reports_versions: false,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Write,
    Confirm,
    /// The snapshot lacks this stored row.
    Lack,
}

pub struct BatchRow {
    pub action: Action,
    /// Columns whose stored value stays: those that a delete left out, and those left to a default such as `now()`,
    /// which no replay would match.
    /// A patch keeps all that it leaves out.
    pub keeps: Vec<usize>,
    /// Feed columns that a live row left out, under `absent => 'error'`.
    pub absent: Vec<usize>,
    /// The write of this batch that gave the key its stored version, if one did.
    pub earlier: Option<Earlier>,
    /// Whether the guard's trigger fired for it, and found no date on it.
    pub seen: Cell<bool>,
    pub undated: Cell<bool>,
    pub report: Cell<Option<Report>>,
}

#[derive(Clone, Copy)]
pub struct Earlier {
    pub undated: bool,
}

/// What the trigger made of an item.
pub struct Report {
    pub outcome: Outcome,
    pub was_live: bool,
    pub stored_version: Option<String>,
}

impl Batch {
    pub fn new(mode: Mode, items: Vec<BatchRow>, watch: Option<KeyProbe>) -> Self {
        Self { mode, items, current: Cell::new(None), watch: RefCell::new(watch) }
    }

    /// Whether it is certain that this key has no row-less tombstone.
    pub fn rules_out(&self, guard: i64, key: &str) -> bool {
        memory::with_current(|memory| {
            self.watch
                .borrow_mut()
                .as_mut()
                .is_some_and(|watch| !watch.may_have(&[guard.into(), Value::text(memory, key)]))
        })
    }

    #[inline]
    pub fn item(&self) -> Option<&BatchRow> {
        self.items.get(self.current.get()?)
    }
}

struct Declared {
    guard: i64,
    depth: i32,
    intent: Rc<Intent>,
}

thread_local! {
    static DECLARED: RefCell<Vec<Declared>> = const { RefCell::new(Vec::new()) };
}

/// Runs `statement` with an intent for one guard's triggers.
pub fn declare<T>(guard: i64, intent: Rc<Intent>, statement: impl FnOnce() -> T) -> T {
    struct Withdraw;
    impl Drop for Withdraw {
        fn drop(&mut self) {
            DECLARED.with_borrow_mut(Vec::pop);
        }
    }
    let depth = trigger::depth() + 1;
    DECLARED.with_borrow_mut(|declared| declared.push(Declared { guard, depth, intent }));
    let _withdraw = Withdraw;
    statement()
}

/// The intent behind the statement that fired the running trigger.
pub fn current(guard: i64) -> Option<Rc<Intent>> {
    let (depth, intent) = DECLARED.with_borrow(|declared| {
        declared.last().filter(|last| last.guard == guard).map(|last| (last.depth, last.intent.clone()))
    })?;
    (depth == trigger::depth()).then_some(intent)
}

/// Whether any of the extension's own statements is under way.
pub fn is_declared() -> bool {
    DECLARED.with_borrow(|declared| !declared.is_empty())
}

/// Whether the guard's own UPDATE is under way, at any depth.
pub fn in_own_update() -> bool {
    DECLARED.with_borrow(|declared| declared.iter().any(|one| matches!(*one.intent, Intent::OwnUpdate { .. })))
}

/// A batch's statement calls this as each row goes by, counting from 1. It is false past the last row.
#[pg_extern(sql = false)]
fn at_row(number: i64) -> bool {
    DECLARED.with_borrow(|declared| match declared.last().map(|last| &*last.intent) {
        Some(Intent::Batch(batch)) => {
            batch
                .current
                .set(usize::try_from(number).ok().and_then(|n| n.checked_sub(1)).filter(|&n| n < batch.items.len()));
            batch.current.get().is_some()
        }
        _ => false,
    })
}
