//! One statement's dealings with one guarded table or partition.

use std::cell::Cell;
use std::rc::Rc;

use super::draft::Draft;
use super::intent::{self, Action, Batch, Intent, Report};
use super::layout::{Column, Columns, Guard};
use super::{beside, cascade, claim, lookup};
use crate::model::error::{Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{self, Decision, Stored, Write};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{setting, wall_time};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory;
use crate::pg::sys::role::caller_owns;
use crate::pg::sys::table::Table;
use crate::pg::sys::trigger::{Operation, Trigger};
use crate::pg::sys::types::Family;

pub struct Writer {
    pub guard: Rc<Guard>,
    /// The table that the guard was installed on.
    pub target: Oid,
    pub intent: Option<Rc<Intent>>,
    /// The reason given in `freshness.repair`.
    pub repair: Option<String>,
    /// What the statement does, if it is a foreign key's CASCADE or SET NULL.
    pub foreign_key_action: Option<Operation>,
    /// Whether the guard has row-less tombstones, once asked.
    pub any_rowless: Cell<Option<bool>>,
    /// INSERT … ON CONFLICT shows the update a row that the insert has corrected. These say what was done to it.
    pub clamped: Cell<Option<Timestamp>>,
    pub buried: Cell<Option<String>>,
    clock: Cell<Timestamp>,
}

/// A row as a write.
pub struct Arrival {
    pub write: Write,
    pub dates: Dates,
    pub future: bool,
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
        let clock = match intent.as_deref() {
            Some(Intent::Batch(batch)) => batch.mode.at,
            _ => wall_time(),
        };
        Ok(Self {
            repair: if as_owner { None } else { repair_reason(target)? },
            foreign_key_action,
            any_rowless: Cell::new(None),
            clamped: Cell::new(None),
            buried: Cell::new(None),
            clock: Cell::new(clock),
            guard,
            target,
            intent,
        })
    }

    #[inline]
    pub fn batch(&self) -> Option<&Batch> {
        match self.intent.as_deref() {
            Some(Intent::Batch(batch)) => Some(batch),
            _ => None,
        }
    }

    #[inline]
    pub fn action(&self) -> Action {
        self.batch().and_then(Batch::item).map_or(Action::Write, |item| item.action)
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

    /// Reads `draft` as a write. Bookkeeping columns that are not `assigned` are reset, and `source_as_of` is clamped.
    #[inline]
    pub fn arrival(&self, draft: &mut Draft<'_>, assigned: impl Fn(&Column) -> bool) -> Result<Arrival> {
        let guard = &*self.guard;
        let mut future = false;
        for column in guard.ordering_columns() {
            future |= self.check_version(draft, column)?;
        }
        let live = guard.is_live(draft)? || !guard.tombstone.as_ref().is_some_and(&assigned);
        let mut dates = guard.dates(draft)?;
        if dates.source_as_of.is_some() && !guard.source_as_of.as_ref().is_some_and(&assigned) {
            dates.source_as_of = None;
        }
        // A live row may say that it was never observed. A tombstone always needs a date.
        let observed = assigned(&guard.observed_at) && (live || dates.observed_at.is_some());
        if !observed {
            dates.observed_at = Some(self.now());
        }
        future |= self.is_future(dates.observed_at);

        let mut date = dates.of_write(self.look() && observed);
        let clamp = dates.needs_clamp() || dates.observed_at.is_none() && self.is_future(dates.source_as_of);
        // A delete needs only its key and version, even where `source_as_of` is NOT NULL.
        let fill = !live && dates.source_as_of.is_none() && guard.needs_source_as_of();
        if clamp || fill || self.clamped.take().is_some_and(|time| dates.source_as_of == Some(time)) {
            // A clamped time would be later on every replay, so it does not date the write.
            date = dates.observed_at.filter(|_| self.look() && observed);
            dates.source_as_of = dates.observed_at;
        }
        if (clamp || fill) && !future {
            self.clamped.set(dates.source_as_of);
            self.count(draft, |counts| counts.clamped += i64::from(clamp))?;
        }
        if !future {
            draft.set(guard.tombstone.as_ref(), !live);
            draft.set_dates(guard, dates);
            if !live {
                draft.complete_tombstone(guard);
            }
        }
        let snapshot = self.batch().and_then(|batch| batch.mode.snapshot);
        Ok(Arrival { write: Write { live, date, snapshot }, dates, future })
    }

    /// Refuses a version that cannot be ordered, and says whether it is a time in the future.
    #[inline]
    fn check_version(&self, draft: &Draft<'_>, column: &Column) -> Result<bool> {
        let value = draft.get(column);
        let refuse = |kind: Kind, what: &str| {
            let error = kind.error(format!("version column \"{}\" must not be {what}", column.name));
            Err(error.hint("Every write needs a version. If the source has only times, use freshness.version_from()."))
        };
        match column.kind.family() {
            _ if value.is_null() => refuse(Kind::NullValue, "null"),
            Family::Timestamptz => Ok(self.is_future(value.get()?)),
            Family::Numeric => memory::with_current(|memory| match column.kind.json(memory, value)? {
                Json::String(special) => refuse(Kind::InvalidParameter, special),
                _ => Ok(false),
            }),
            _ => Ok(false),
        }
    }

    /// Asks the model. Under repair, a batch's rows count as newer than whatever is stored.
    #[inline]
    pub fn decide<'a>(
        &self,
        write: Write,
        row: &impl Columns<'a>,
        stored: Option<Stored>,
        same_values: impl FnOnce() -> bool,
    ) -> Result<Decision> {
        let forced = self.repair.is_some() && self.action() == Action::Write;
        let stored =
            stored.map(
                |stored| if forced { Stored { write_version: std::cmp::Ordering::Greater, ..stored } } else { stored },
            );
        let mut failure = None;
        let horizon =
            || if forced { None } else { self.horizon(row).unwrap_or_else(|error| failure.replace(error).and(None)) };
        let decision = decide::decide(write, stored, horizon, same_values);
        failure.map_or(Ok(decision), Err)
    }

    fn horizon<'a>(&self, row: &impl Columns<'a>) -> Result<Option<Timestamp>> {
        beside::horizon(&self.guard, &self.guard.source_of(row)?)
    }
}
