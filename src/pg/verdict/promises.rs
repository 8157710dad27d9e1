//! The offers that this transaction has committed to, which are looked at again when it commits.
//!
//! Until then a feed is free to write them. An offer that has been written since is judged anew, so a tombstone that
//! comes in between stops the transaction. Each is locked for the commit itself unless a writer has it, and nothing
//! here waits, so no order of locking can deadlock.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::latest::{Check, LatestJudge};
use crate::model::error::{Result, out_of_memory};
use crate::model::verdict::rule::Verdict;
use crate::pg::guard::access::ReadRights;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup::guard_of;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::as_table_owner;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction::{self, Listener};
use crate::pg::sys::types::Input;
use crate::pg::sys::versions::{RowLock, Version, VersionId};

/// The offers of one table or partition that one check has passed.
struct Promises {
    /// That of the subtransaction, which takes them along if it is rolled back.
    level: i32,
    check: Rc<Check>,
    table: Oid,
    /// The version of each that was judged.
    versions: Vec<VersionId>,
    /// Each one's key in the order of the guard's index, as texts that end in NUL.
    keys: String,
}

thread_local! {
    static PROMISES: RefCell<Vec<Promises>> = const { RefCell::new(Vec::new()) };
    static IS_LISTENING: Cell<bool> = const { Cell::new(false) };
}

pub fn are_none() -> bool {
    PROMISES.with_borrow(Vec::is_empty)
}

/// Remembers an offer that has just been passed.
pub fn make(check: &Rc<Check>, table: &Table, guard: &Guard, version: &Version<'_>) -> Result<()> {
    if !IS_LISTENING.replace(true) {
        transaction::listen::<Promises>();
    }
    let (row, level, mut key) = (Cells::from(version.row), transaction::level(), String::new());
    for column in key_columns(guard) {
        key += &column.kind.portable_text(row.get(column))?.unwrap_or_default();
        key.push('\0');
    }
    PROMISES
        .with_borrow_mut(|all| {
            let is_open = |one: &Promises| (one.level, one.table) == (level, table.oid()) && one.check == *check;
            // Rows alternate between a few checks and partitions, which are the last in the list.
            let place = all.iter().rev().take(64).position(is_open).map_or(all.len(), |back| all.len() - 1 - back);
            if place == all.len() {
                all.try_reserve(1).ok()?;
                all.push(Promises {
                    level,
                    check: check.clone(),
                    table: table.oid(),
                    versions: Vec::new(),
                    keys: String::new(),
                });
            }
            let promises = &mut all[place];
            promises.versions.try_reserve(1).and_then(|()| promises.keys.try_reserve(key.len())).ok()?;
            promises.versions.push(version.id());
            promises.keys += &key;
            Some(())
        })
        .ok_or_else(out_of_memory)
}

fn key_columns(guard: &Guard) -> impl Iterator<Item = &Column> {
    guard.index.columns().iter().filter_map(|&index| guard.key.iter().find(|column| column.index == index))
}

impl Listener for Promises {
    fn is_waiting() -> bool {
        !are_none()
    }

    fn before_commit() -> Result<()> {
        let mut judge = LatestJudge::default();
        PROMISES.take().iter().try_for_each(|promises| promises.keep(&mut judge))
    }

    fn ended(level: i32, committed: bool) {
        // Levels never fall along the list, so a loop of many subtransactions need not walk all of it each time.
        PROMISES.with_borrow_mut(|all| {
            let mut own = all.split_off(all.partition_point(|one| one.level < level));
            transaction::pass_up(&mut own, |one| &mut one.level, level, committed);
            all.append(&mut own);
        });
    }
}

impl Promises {
    /// Only this transaction can have dropped the table or changed its key since, and then nobody else has written it.
    fn keep(&self, judge: &mut LatestJudge) -> Result<()> {
        let Ok(table) = Table::open(self.table) else { return Ok(()) };
        let Ok(Some(guard)) = guard_of(&table) else { return Ok(()) };
        if self.keys.matches('\0').count() != self.versions.len() * guard.key.len() {
            return Ok(());
        }
        let mut inputs: Vec<Input> = key_columns(&guard).map(|column| Input::new(column.kind)).collect();
        let (mut texts, mut scratch) = (self.keys.split('\0'), Scratch::new());
        for &judged in &self.versions {
            check_for_interrupts();
            scratch.run(|memory| {
                // A domain's checks are the owner's code.
                let read = |input: &mut Input| input.read(memory, texts.next()).unwrap_or_else(|error| error.rethrow());
                let key: Vec<_> = as_table_owner(&table, || inputs.iter_mut().map(read).collect());
                let written = written_since(&table, judged, || table.versions(memory, &guard.index, &key))?;
                self.judge_anew(memory, (&table, &guard), &written, judge)
            })?;
        }
        Ok(())
    }

    fn judge_anew(
        &self,
        memory: Memory<'_>,
        (table, guard): (&Table, &Guard),
        versions: &[Version<'_>],
        judge: &mut LatestJudge,
    ) -> Result<()> {
        let Some(version) = versions.first() else { return Ok(()) };
        let assessment = judge.worst(&self.check, table, versions)?;
        if assessment.verdict == Verdict::Serve {
            return Ok(());
        }
        let key = guard.key_json(memory, &Cells::from(version.row))?;
        let may_read = ReadRights::default().may_read(guard.id(), Some(key))?;
        Err(self.check.refusal(&assessment, may_read.then(|| key.text()).as_deref()))
    }
}

/// Locks an offer if it is free, and returns the versions of it that other transactions have written since `judged`.
fn written_since<'a>(
    table: &Table,
    judged: VersionId,
    find: impl Fn() -> Result<Vec<Version<'a>>>,
) -> Result<Vec<Version<'a>>> {
    // A writer that commits just now can hide the row from one look, or replace it before it is locked.
    const LOOKS: usize = 3;
    let mut versions = Vec::new();
    for _ in 0..LOOKS {
        versions = find()?;
        let committed = versions.iter().find(|version| !version.is_uncommitted);
        if committed.map_or(Ok(false), |version| table.lock_version(version, RowLock::ShareIfFree))? {
            break;
        }
    }
    versions.retain(|version| version.id() != judged && !version.is_own());
    Ok(versions)
}
