//! A write that meets a stored row: UPDATE, MERGE, or the second half of INSERT … ON CONFLICT.

use std::cmp::Ordering;

use super::beside::concurrent_write;
use super::draft::Draft;
use super::intent::Action;
use super::layout::{Column, Columns, Guard};
use super::writer::Writer;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{self, Presence, Stored, Write};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::trigger::{Reply, Trigger};

struct Update<'w, 'a> {
    writer: &'w Writer,
    guard: &'w Guard,
    trigger: &'w Trigger<'a>,
    old: Cells<'a>,
    new: Cells<'a>,
    draft: Draft<'a>,
    old_dates: Dates,
    stored: Stored,
}

#[inline]
pub fn before<'a>(writer: &Writer, trigger: &Trigger<'a>) -> Result<Reply<'a>> {
    let (guard, old, new) = (&*writer.guard, trigger.row(), trigger.new_row());
    writer.log_repair(&new, "update")?;
    let moved_key = guard.key.iter().find(|column| !old.same(&new, column));
    if writer.foreign_key_action.is_some() || writer.repair.is_some() && writer.batch().is_none() {
        // The log has nothing under the new key, which must not pass for an item that never changed.
        if moved_key.is_some() && guard.settings.log_changes {
            writer.log_change(new.memory(), Outcome::Inserted, None, None, &new)?;
        }
        return Ok(trigger.proceed(&[]));
    }
    if let Some(column) = moved_key {
        return Err(violation(
            trigger,
            format!("cannot change key column \"{}\"", column.name),
            "Delete the old key and insert the new one.",
        ));
    }
    if let Some(key) = writer.buried.take().filter(|key| guard.key_text(&old).as_ref() == Ok(key)) {
        return Err(concurrent_write(&key));
    }
    let old_dates = guard.dates(&old)?;
    let presence = if guard.is_live(&old)? { Presence::Live } else { Presence::Tombstone };
    let stored = Stored { presence, date: old_dates.stored(), write_version: guard.compare_versions(&new, &old) };
    let update = Update { writer, guard, trigger, old, new, draft: Draft::new(new), old_dates, stored };
    match writer.action() {
        Action::Confirm => update.confirm_by_batch(),
        Action::Lack => update.lack(),
        Action::Write if update.is_pollers_confirmation() => {
            Update { stored: Stored { write_version: Ordering::Equal, ..stored }, ..update }.unversioned()
        }
        Action::Write
            if stored.write_version.is_ne() || guard.ordering_columns().any(|column| trigger.assigns(column.index)) =>
        {
            update.versioned()
        }
        Action::Write => update.unversioned(),
    }
}

impl<'a> Update<'_, 'a> {
    fn changes(&self, column: &Column) -> bool {
        !self.old.same(&self.new, column)
    }

    /// An earlier trigger's change counts as an assignment too.
    #[inline]
    fn assigns(&self, column: &Column) -> bool {
        self.changes(column) || self.trigger.assigns(column.index)
    }

    /// Where `observed_at` is the version, to move it alone says nothing new, and must not revive a tombstone.
    #[inline]
    fn is_pollers_confirmation(&self) -> bool {
        let guard = self.guard;
        guard.version_is_observed_at()
            && self.stored.write_version.is_gt()
            && !guard.values.is_empty()
            && !guard.values.iter().chain(&guard.tombstone).chain(&guard.epoch).any(|column| self.assigns(column))
    }

    #[inline]
    fn versioned(mut self) -> Result<Reply<'a>> {
        let (writer, guard) = (self.writer, self.guard);
        let mut draft = Draft::new(self.new);
        let arrival = writer.arrival(&mut draft, |column| self.assigns(column))?;
        self.draft = draft;
        writer.clamped.set(None);
        if arrival.future {
            return self.drop_write(Outcome::Future);
        }
        if let Some(item) = writer.batch().and_then(|batch| batch.item()) {
            let keeps = |column: &&Column| item.keeps.contains(&column.index);
            self.draft.copy(&self.old, guard.values.iter().filter(keeps));
        }
        let decision = writer
            .decide(arrival.write, &self.draft, Some(self.stored), || guard.same_values(&self.old, &self.draft))?;
        let valid_until = self
            .new
            .time(guard.valid_until.as_ref())?
            .filter(|_| guard.valid_until.as_ref().is_some_and(|column| self.assigns(column)));
        match (decision.outcome, arrival.write.date) {
            (Outcome::Confirmed, Some(date)) => {
                let own = arrival.dates.source_as_of.is_some();
                let dates =
                    if own { arrival.dates } else { arrival.dates.dated(date, self.old_dates.source_as_of.is_some()) };
                self.restart_age(dates, valid_until)
            }
            (outcome, _) if outcome.is_applied() => {
                self.draft.set(guard.valid_until.as_ref(), valid_until);
                if let Some(date) = decision.bury {
                    self.draft.bury(guard, date)?;
                }
                self.apply(outcome)
            }
            (outcome, _) => self.drop_write(outcome),
        }
    }

    /// An UPDATE that does not assign the version: a local edit, a tombstone or a confirmation.
    fn unversioned(self) -> Result<Reply<'a>> {
        let guard = self.guard;
        let hint = format!(
            "Assign a newer \"{}\" in the same statement. To correct data by hand, SET LOCAL freshness.repair = 'the reason' as the table's owner.",
            guard.version.name
        );
        let refuse = |what: String| Err(violation(self.trigger, format!("cannot {what} without a version"), &hint));
        if let Some(column) = guard.values.iter().find(|column| self.changes(column)) {
            return refuse(format!("change feed column \"{}\"", column.name));
        }
        let dates = guard.dates(&self.new)?;
        let valid_until = self.new.time(guard.valid_until.as_ref())?;
        match (self.stored.presence, guard.is_live(&self.new)?) {
            (Presence::Tombstone, true) => refuse("revive a tombstone".to_owned()),
            (Presence::Live, false) => self.tombstone(dates),
            _ if dates != self.old_dates => self.confirm_by_update(dates, valid_until),
            _ if expiry(valid_until) > expiry(self.old.time(guard.valid_until.as_ref())?) => {
                refuse("extend a row's expiry".to_owned())
            }
            _ => Ok(self.draft.proceed(self.trigger)),
        }
    }

    /// Tombstones the row at its stored version, as of now unless the statement says when.
    fn tombstone(mut self, dates: Dates) -> Result<Reply<'a>> {
        let given = dates.observed_at.filter(|_| dates.observed_at != self.old_dates.observed_at);
        if self.writer.is_future(given) {
            return self.drop_write(Outcome::Future);
        }
        let date = given.unwrap_or(self.writer.now()).max(self.stored.date);
        self.draft.set_dates(self.guard, dates.dated(date, false));
        self.draft.set(self.guard.valid_until.as_ref(), None::<Timestamp>);
        self.apply(Outcome::Deleted)
    }

    fn confirm_by_update(self, mut dates: Dates, valid_until: Option<Timestamp>) -> Result<Reply<'a>> {
        if dates.source_as_of == self.old_dates.source_as_of || dates.needs_clamp() {
            dates.source_as_of = None;
        }
        // Clearing `source_as_of`, or moving `observed_at` back, is no news from the source.
        if dates.source_as_of.is_none() && dates.observed_at <= self.old_dates.observed_at {
            return self.drop_write(Outcome::Duplicate);
        }
        self.confirm(dates, valid_until)
    }

    fn confirm_by_batch(mut self) -> Result<Reply<'a>> {
        let mut dates = Dates { observed_at: self.new.time(Some(&self.guard.observed_at))?, source_as_of: None };
        // A poller's `observed_at` is the version that it asked about. If it names none, the stored one is meant.
        if self.guard.version_is_observed_at() {
            dates.observed_at = Some(self.writer.now());
            let item = self.writer.batch().and_then(|batch| batch.item());
            if item.is_some_and(|item| item.keeps.contains(&self.guard.observed_at.index)) {
                self.stored.write_version = Ordering::Equal;
            }
        }
        let valid_until = self.new.time(self.guard.valid_until.as_ref())?;
        self.confirm(dates, valid_until)
    }

    fn confirm(self, dates: Dates, valid_until: Option<Timestamp>) -> Result<Reply<'a>> {
        let date = dates.stored();
        match decide::confirm(date, Some(self.stored)) {
            _ if self.writer.is_future(dates.observed_at) => self.drop_write(Outcome::Future),
            Outcome::Confirmed => {
                let keep = dates.source_as_of.or(self.old_dates.source_as_of).is_some();
                let observed_at = dates.observed_at.max(self.old_dates.observed_at);
                self.restart_age(Dates { observed_at, ..dates }.dated(date, keep), valid_until)
            }
            outcome => self.drop_write(outcome),
        }
    }

    /// The snapshot lacks this row: a delete at its stored version, dated by the snapshot.
    fn lack(mut self) -> Result<Reply<'a>> {
        let (writer, guard) = (self.writer, self.guard);
        let Some(as_of) = writer.batch().and_then(|batch| batch.mode.snapshot) else { return Ok(Reply::SKIP) };
        let write = Write { live: false, date: Some(as_of), snapshot: Some(as_of) };
        let stored = Stored { write_version: Ordering::Equal, ..self.stored };
        let outcome = decide::decide(write, Some(stored), || None, || true).outcome;
        self.draft.copy(&self.old, guard.written());
        self.draft.bury(guard, as_of)?;
        if outcome == Outcome::Deleted {
            self.draft.set(guard.valid_until.as_ref(), None::<Timestamp>);
            return self.apply(outcome);
        }
        let stamp = (guard.key_text(&self.old)?, guard.source_of(&self.old)?.into_owned(), stored.date, as_of);
        writer.note(|pending| pending.stamps.push(stamp));
        Ok(self.draft.proceed(self.trigger))
    }

    #[inline]
    fn apply(mut self, outcome: Outcome) -> Result<Reply<'a>> {
        if outcome == Outcome::Deleted {
            self.draft.complete_tombstone(self.guard);
        }
        self.writer.log_applied(outcome, Some(&self.old), &self.draft)?;
        self.report(outcome, &self.draft)?;
        Ok(self.draft.proceed(self.trigger))
    }

    /// Keeps the stored row with new dates. An expiry stays unless the write brings another.
    fn restart_age(mut self, dates: Dates, valid_until: Option<Timestamp>) -> Result<Reply<'a>> {
        let guard = self.guard;
        self.draft.copy(&self.old, guard.written());
        self.draft.set_dates(guard, dates);
        if valid_until.is_some() {
            self.draft.set(guard.valid_until.as_ref(), valid_until);
        }
        self.writer.log_unapplied(Outcome::Confirmed, &self.draft, || Ok(None))?;
        self.report(Outcome::Confirmed, &self.draft)?;
        Ok(self.draft.proceed(self.trigger))
    }

    /// Keeps the stored row. Edits to local columns still go through, and so does saving a row as it was read.
    fn drop_write(mut self, outcome: Outcome) -> Result<Reply<'a>> {
        let guard = self.guard;
        self.writer.log_unapplied(outcome, &self.draft, || guard.version_text(&self.old))?;
        self.report(outcome, &self.old)?;
        let edited = |column: &Column| {
            if self.stored.write_version.is_eq() { self.assigns(column) } else { self.changes(column) }
        };
        if !guard.local.iter().any(edited) {
            return Ok(Reply::SKIP);
        }
        self.draft.copy(&self.old, guard.written());
        Ok(self.draft.proceed(self.trigger))
    }

    #[inline]
    fn report(&self, outcome: Outcome, stored: &impl Columns<'a>) -> Result<()> {
        self.writer.report(outcome, self.stored.presence == Presence::Live, || self.guard.version_text(stored))
    }
}

fn expiry(valid_until: Option<Timestamp>) -> Timestamp {
    valid_until.unwrap_or(Timestamp::INFINITY)
}

fn violation(trigger: &Trigger<'_>, message: String, hint: &str) -> Error {
    Kind::GuardViolation.error(message).detail(format!("Table \"{}\" is guarded.", trigger.table().name())).hint(hint)
}
