//! One statement's dealings with one guarded table or partition.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use super::arrival::Arrival;
use super::column::{Column, Columns};
use super::constraints::Constraints;
use super::intent::{self, Action, Batch, BatchRow, Intent, Report};
use super::layout::Guard;
use super::source_lock::Shares;
use super::{cascade, claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::guard::decide::{self, Ruling, Stored, Write};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{setting, wall_time};
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::plan::WritePlan;
use crate::pg::sys::role::caller_owns;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::{KeptRow, Operation, Site, Timing, Trigger};

pub struct Writer {
    pub guard: Rc<Guard>,
    /// The table that the guard was installed on, and what else holds for it.
    pub target: Oid,
    pub constraints: Rc<Constraints>,
    pub intent: Option<Rc<Intent>>,
    /// The plan of a user's statement, if it can be had.
    pub plan: Option<WritePlan>,
    /// The reason given in `freshness.repair`.
    pub repair: Option<String>,
    /// What the statement does, if it is a foreign key's CASCADE or SET NULL.
    pub foreign_key_action: Option<Operation>,
    /// Whether the guard has any row-less tombstones, disputes, unversioned deletes or repeated writes.
    pub any_rowless: Asked,
    pub any_dispute: Asked,
    pub any_deletion: Asked,
    pub any_duplicate: Asked,
    /// What the first half of INSERT … ON CONFLICT tells the second.
    pub offer: Cell<Option<Offer>>,
    pub offered_row: RefCell<KeptRow>,
    /// Whether the statement has shown itself to be an upsert.
    pub met_conflict: Cell<bool>,
    pub(super) set_list: OnceCell<Vec<bool>>,
    shares: Shares,
    clock: Cell<Timestamp>,
}

/// A row that was offered for insertion.
#[derive(Clone, Copy)]
pub struct Offer {
    pub arrival: Arrival,
    pub valid_until: Option<Timestamp>,
    /// It was made a tombstone, in the belief that its key had no row.
    pub buried: bool,
}

/// A question that a statement asks once.
#[derive(Default)]
pub struct Asked(Cell<Option<bool>>);

impl Asked {
    #[inline]
    pub fn get_or_ask(&self, ask: impl FnOnce() -> Result<bool>) -> Result<bool> {
        let answer = self.0.get().map_or_else(ask, Ok)?;
        self.0.set(Some(answer));
        Ok(answer)
    }

    pub fn affirm(&self) {
        self.0.set(Some(true));
    }
}

/// The reason in `freshness.repair`, if it is set. Only the table's owner may set it and write.
///
/// Any role can set it, and then call a SECURITY DEFINER function of the owner's. So the caller counts too.
pub fn repair_reason(target: Oid) -> Result<Option<String>> {
    let Some(reason) = setting(c"freshness.repair") else { return Ok(None) };
    let table = Table::open(target)?;
    if !table.is_owned() || !caller_owns(&table) {
        let error =
            Kind::InsufficientPrivilege.error(format!("must be owner of table \"{}\" to repair it", table.name()));
        return Err(error.hint("RESET freshness.repair to write through the guard."));
    }
    Ok(Some(reason))
}

impl Writer {
    pub fn new(trigger: &Trigger<'_>) -> Result<Self> {
        let table = trigger.table();
        let guard = lookup::required_anywhere(table)?;
        let target = claim::check(table, &guard)?;
        let intent = intent::current(guard.id());
        let foreign_key_action = cascade::is_action(trigger, &guard, target)?.then(|| trigger.operation());
        let as_owner = foreign_key_action.is_some() || matches!(intent.as_deref(), Some(Intent::OwnUpdate { .. }));
        let installed =
            if target == table.oid() { guard.clone() } else { lookup::required_anywhere(&Table::open(target)?)? };
        let wants_plan = intent.is_none() && trigger.timing() == Timing::BeforeRow;
        let lists_columns = guard.patches.is_some() || !guard.local.is_empty();
        let plan = wants_plan.then(|| WritePlan::of(trigger, target, lists_columns)).flatten();
        let repair = if as_owner { None } else { repair_reason(target)? };
        Ok(Self {
            plan,
            repair,
            foreign_key_action,
            ..Self::bare(guard, target, installed.constraints(target)?, intent)
        })
    }

    /// For a batch that is only rehearsed.
    pub fn rehearsing(table: &Table, intent: Rc<Intent>) -> Result<Self> {
        let (guard, target) = (lookup::required(table)?, table.oid());
        let constraints = guard.constraints(target)?;
        Ok(Self { repair: repair_reason(target)?, ..Self::bare(guard, target, constraints, Some(intent)) })
    }

    #[inline]
    fn bare(guard: Rc<Guard>, target: Oid, constraints: Rc<Constraints>, intent: Option<Rc<Intent>>) -> Self {
        let clock = match intent.as_deref() {
            Some(Intent::Batch(batch)) => batch.mode.at,
            _ => wall_time(),
        };
        Self {
            constraints,
            plan: None,
            repair: None,
            foreign_key_action: None,
            any_rowless: Asked::default(),
            any_dispute: Asked::default(),
            any_deletion: Asked::default(),
            any_duplicate: Asked::default(),
            offer: Cell::new(None),
            offered_row: RefCell::default(),
            met_conflict: Cell::new(false),
            set_list: OnceCell::new(),
            shares: Shares::default(),
            clock: Cell::new(clock),
            guard,
            target,
            intent,
        }
    }

    #[inline]
    pub fn batch(&self) -> Option<&Batch> {
        match self.intent.as_deref() {
            Some(Intent::Batch(batch)) => Some(batch),
            _ => None,
        }
    }

    /// What a batch says of the row at hand.
    #[inline]
    pub fn item(&self) -> Option<&BatchRow> {
        self.batch()?.item()
    }

    #[inline]
    pub fn action(&self) -> Action {
        self.item().map_or(Action::Write, |item| item.action)
    }

    /// Whether the statement is known to have ON CONFLICT DO UPDATE.
    #[inline]
    pub fn is_upsert(&self) -> bool {
        self.plan.as_ref().map_or(self.batch().is_some(), |plan| plan.upsert)
    }

    /// Whether the statement is known to have RETURNING.
    pub fn returns(&self) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.returning)
    }

    /// Whether it might.
    #[inline]
    pub fn may_return(&self) -> bool {
        self.plan.as_ref().map_or(self.intent.is_none(), |plan| plan.returning)
    }

    /// Under repair, a batch's rows count as newer than whatever is stored.
    #[inline]
    pub fn is_forced(&self) -> bool {
        self.repair.is_some() && self.action() == Action::Write
    }

    /// What a new row has in a column that its INSERT leaves out.
    pub fn default_of<'a>(&self, site: &Site<'a>, column: &Column) -> Value<'a> {
        site.table()
            .default_of(column.index)
            .map_or(Value::null(column.kind.oid()), |default| default.evaluate(site.memory()))
    }

    /// The `as_of` of the snapshot that the statement belongs to.
    #[inline]
    pub fn snapshot(&self) -> Option<Timestamp> {
        self.batch()?.mode.snapshot
    }

    /// Keeps snapshots of a row's source out until the transaction ends.
    ///
    /// An UPDATE or a DELETE has usually done so already. If not, as in a MERGE, it holds a row that a snapshot under
    /// way may need, so it does not `wait` unless its outcome turns on the snapshot.
    #[inline]
    pub fn join_source<'a>(&self, row: &impl Columns<'a>, wait: bool) -> Result<()> {
        if self.snapshot().is_none() {
            self.shares.take(self.guard.id(), &self.guard.source_of(row)?, wait);
        }
        Ok(())
    }

    /// Whether the statement reads the source directly.
    #[inline]
    pub fn look(&self) -> bool {
        self.guard.settings.polled || self.batch().is_some_and(|batch| batch.mode.look)
    }

    /// A batch's `at`, else the clock as last read.
    #[inline]
    pub fn now(&self) -> Timestamp {
        self.clock.get()
    }

    /// The clock is read again only for a time that looks too late, since a statement may run for hours.
    #[inline]
    pub fn is_future(&self, time: Option<Timestamp>) -> bool {
        let ahead = || time.is_some_and(|time| time.is_ahead_of(self.now()));
        if ahead() && self.batch().is_none() {
            self.clock.set(wall_time());
        }
        ahead()
    }

    /// Tells a batch what became of its row. `stored` holds the version that the key now has.
    #[inline]
    pub fn report(
        &self,
        outcome: Outcome,
        was_live: bool,
        stored_version: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<()> {
        if let Some((batch, item)) = self.batch().and_then(|batch| Some((batch, batch.item()?))) {
            let stored_version = if batch.mode.reports_versions { stored_version()? } else { None };
            item.report.set(Some(Report { outcome, was_live, stored_version }));
        }
        Ok(())
    }

    /// A stored state, with what the statement knows of where it came from.
    #[inline]
    pub fn in_context(&self, mut stored: Stored) -> Stored {
        if self.is_forced() {
            stored.write_version = std::cmp::Ordering::Greater;
        }
        if let Some(earlier) = self.item().and_then(|item| item.earlier) {
            (stored.in_batch, stored.undated_in_batch) = (true, earlier.undated);
        }
        stored
    }

    /// Asks the model.
    #[inline]
    pub fn decide<'a>(
        &self,
        write: Write,
        row: &impl Columns<'a>,
        stored: Option<Stored>,
        same_values: impl FnOnce() -> bool,
    ) -> Result<Ruling> {
        let (forced, stored) = (self.is_forced(), stored.map(|stored| self.in_context(stored)));
        let mut failure = None;
        let horizon = || {
            if forced {
                None
            } else {
                self.horizon(row, stored).unwrap_or_else(|error| failure.replace(error).and(None))
            }
        };
        let ruling = decide::decide(write, stored, horizon, same_values);
        failure.map_or(Ok(ruling), Err)
    }
}
