//! UPDATE, MERGE, and the second half of INSERT … ON CONFLICT.

use std::cmp::Ordering;

use super::column::{Column, Columns};
use super::current::concurrent_write;
use super::intent::{Action, Mode};
use super::meeting::{Meeting, violation};
use super::on_delete::refuse_blind_sweep;
use super::writer::{Offer, Writer};
use super::{source_lock, watermark};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{self, Doubt, Presence};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::trigger::{Reply, Trigger};

#[inline]
pub fn before<'a>(writer: &Writer, trigger: &Trigger<'a>) -> Result<Reply<'a>> {
    let (guard, old, new) = (&*writer.guard, trigger.row(), trigger.new_row());
    writer.join_source(&old, false)?;
    writer.log_repair(&new, "update")?;
    let moved_key = guard.key.iter().find(|column| !old.same(&new, column));
    if writer.foreign_key_action.is_some() || writer.repair.is_some() && writer.batch().is_none() {
        // The log has nothing under the new key, which must not pass for an item that never changed.
        if moved_key.is_some() && guard.settings.log_changes {
            writer.log_sighting(&new)?;
        } else if guard.settings.log_changes {
            writer.log_edit(&old, &new)?;
        }
        // A watermark would vouch for an old row that is put back, though its stream has gone past it.
        if guard.compare_versions(&new, &old).is_lt() && !guard.same_values(&old, &new) && watermark::any(guard)? {
            writer.dispute(&new, &guard.whole_row(), |_| false)?;
        }
        writer.note_handover(&old, moved_key.is_none().then_some(&new))?;
        return Ok(trigger.proceed(&[]));
    }
    if let Some(column) = moved_key {
        let message = format!("cannot change key column \"{}\"", column.name);
        return Err(violation(trigger, message, "Delete the old key and insert the new one."));
    }
    let offer = offer_for(writer, trigger, &old)?;
    let action = writer.merge_action(&old, &new)?;
    let mut meeting = Meeting::new(writer, trigger, old, new, action.as_deref().unwrap_or(writer.set_list(trigger)))?;
    let updates_tombstone = meeting.stored.presence == Presence::Tombstone && offer.is_none();
    let keep = match writer.action() {
        Action::Confirm => meeting.confirm_by_batch(),
        Action::Lack => meeting.lack(),
        Action::Write
            if !meeting.is_pollers_confirmation(offer.is_some()) && meeting.carries_version(offer.as_ref()) =>
        {
            // With no guard, a broad UPDATE would find no row of a deleted key.
            if updates_tombstone && writer.passes_tombstone(trigger)? {
                return Ok(Reply::SKIP);
            }
            meeting.versioned(offer)
        }
        Action::Write => {
            if updates_tombstone {
                writer.check_edit_of_tombstone(trigger)?;
            }
            meeting.stored.write_version = Ordering::Equal;
            meeting.unversioned()
        }
    }?;
    if !keep && !meeting.is_awaited(offer.is_some()) {
        return Ok(Reply::SKIP);
    }
    writer.note_handover(&old, Some(&meeting.draft))?;
    Ok(meeting.draft.proceed(trigger))
}

/// The row that an upsert offered, if this update is its second half.
#[inline]
fn offer_for<'a>(writer: &Writer, trigger: &Trigger<'a>, old: &Cells<'a>) -> Result<Option<Offer>> {
    let Some(offer) = writer.offer.take() else { return Ok(None) };
    let (guard, known) = (&*writer.guard, writer.is_upsert());
    if !known || writer.constraints.order_matters {
        let offered = writer.offered_row.borrow().read(trigger);
        if !guard.key.iter().all(|column| old.same(&offered, column)) {
            // Without its plan, this may as well be a MERGE that inserted one row and updates another.
            if !known {
                return Ok(None);
            }
            let message = format!("key {} collides with the row of another key", guard.key_text(&offered)?);
            return Err(violation(
                trigger,
                message,
                "Another unique index takes the two for one. Delete the old key first.",
            ));
        }
    }
    writer.met_conflict.set(true);
    if offer.buried { Err(concurrent_write(&guard.key_text(old)?)) } else { Ok(Some(offer)) }
}

/// The writes that only an UPDATE can be. Each says whether the row is to be written.
impl Meeting<'_, '_> {
    /// Where `observed_at` is the version, to move it alone says nothing new, and must not revive a tombstone.
    #[inline]
    fn is_pollers_confirmation(&self, offered: bool) -> bool {
        let guard = self.guard;
        guard.version_is_observed_at()
            && self.stored.write_version.is_gt()
            && !guard.values.is_empty()
            && !(offered && self.stored.presence == Presence::Tombstone)
            && !guard.values.iter().chain(&guard.tombstone).chain(&guard.epoch).any(|column| self.assigns(column))
    }

    /// An upsert offers a version whatever it assigns. That counts for a delete, a deleted key or a late write, and
    /// where the version is the time.
    #[inline]
    fn carries_version(&self, offer: Option<&Offer>) -> bool {
        let guard = self.guard;
        let polls = || guard.version_is_observed_at() && guard.values.iter().any(|column| self.assigns(column));
        let is_late = || {
            !guard.version_is_observed_at()
                && guard.written().any(|column| self.assigns(column))
                && guard.compare_versions(&self.writer.offered_row.borrow().read(self.site), &self.old).is_lt()
        };
        let is_live = |offer: &Offer| offer.arrival.write.live && self.stored.presence == Presence::Live;
        self.stored.write_version.is_ne()
            || guard.ordering_columns().any(|column| self.assigns(column))
            || offer.is_some_and(|offer| !is_live(offer) || polls() || is_late())
    }

    /// Whether the client counts on hearing of this row, though nothing in it changes. That costs a new row version.
    fn is_awaited(&self, offered: bool) -> bool {
        let assigns_version = || self.guard.ordering_columns().any(|column| self.assigns(column));
        self.writer.intent.is_none() && (self.writer.may_return() && offered || !offered && assigns_version())
    }

    /// An UPDATE that does not assign the version: a local edit, a tombstone or a confirmation.
    fn unversioned(&mut self) -> Result<bool> {
        let (guard, site) = (self.guard, self.site);
        let refuse = |what: &str| {
            let hint = format!(
                "Assign a newer \"{}\" in the same statement. To correct data by hand, SET LOCAL freshness.repair = 'the reason' as the table's owner.",
                guard.version.name
            );
            Err(violation(site, format!("cannot {what} without a version"), &hint))
        };
        if let Some(column) = guard.values.iter().find(|column| self.changes(column)) {
            return refuse(&format!("change feed column \"{}\"", column.name));
        }
        let dates = guard.dates(&self.new)?;
        let valid_until = self.new.time(guard.valid_until.as_ref())?;
        match (self.stored.presence, guard.is_live(&self.new)?) {
            (Presence::Tombstone, true) => refuse("revive a tombstone"),
            (Presence::Live, false) => self.tombstone(dates),
            _ if dates != self.stored.dates => self.confirm_by_update(dates, valid_until),
            _ if expiry(valid_until) > expiry(self.old.time(guard.valid_until.as_ref())?) => {
                refuse("extend a row's expiry")
            }
            _ => Ok(true),
        }
    }

    /// Tombstones the row at its stored version, as of now unless the statement says when.
    fn tombstone(&mut self, dates: Dates) -> Result<bool> {
        refuse_blind_sweep(self.writer, self.site)?;
        let given = dates.observed_at.filter(|_| dates.observed_at != self.stored.dates.observed_at);
        if self.writer.is_future(given) {
            return self.drop_write(Outcome::Future);
        }
        let date = given.unwrap_or(self.writer.now()).max(self.stored.dates.stored());
        self.draft.set_dates(self.guard, dates.dated(date, false));
        self.draft.set_time(self.guard.valid_until.as_ref(), None);
        self.draft.complete_tombstone(self.guard)?;
        self.pin_class_versions()?;
        self.writer.log_deletion(&self.old, &self.draft)?;
        self.report(Outcome::Deleted)
    }

    fn confirm_by_update(&mut self, mut dates: Dates, valid_until: Option<Timestamp>) -> Result<bool> {
        let known = self.stored.dates;
        if dates.source_as_of != known.source_as_of && dates.is_absurd(self.writer.now()) {
            return self.drop_write(Outcome::Future);
        }
        if dates.source_as_of == known.source_as_of || dates.needs_clamp() {
            dates.source_as_of = None;
        }
        // To clear `source_as_of`, or move `observed_at` back, is nothing that the source said.
        if dates.source_as_of.is_none() && dates.observed_at <= known.observed_at {
            return self.drop_write(Outcome::Duplicate);
        }
        self.confirm(dates, valid_until, !self.guard.version_is_observed_at())
    }

    fn confirm_by_batch(&mut self) -> Result<bool> {
        let (guard, mut names_version) = (self.guard, true);
        let mut dates = Dates { observed_at: self.new.time(Some(&guard.observed_at))?, source_as_of: None };
        // A poller's `observed_at` is the version that it asked about. If it names none, the stored one is meant.
        if guard.version_is_observed_at() {
            dates.observed_at = Some(self.writer.now());
            if self.writer.item().is_some_and(|item| item.keeps.contains(&guard.observed_at.index)) {
                (self.stored.write_version, names_version) = (Ordering::Equal, false);
            }
        }
        self.confirm(dates, self.new.time(guard.valid_until.as_ref())?, names_version)
    }

    /// Keeps the stored row with new dates. An expiry stays unless the write brings another.
    fn confirm(&mut self, dates: Dates, valid_until: Option<Timestamp>, names_version: bool) -> Result<bool> {
        if self.writer.is_future(dates.observed_at) {
            return self.drop_write(Outcome::Future);
        }
        let (guard, known, date) = (self.guard, self.stored.dates, dates.stored());
        let ruling = decide::confirm(date, self.stored);
        let (outcome, settled) = match self.confirm_classes(date, names_version)? {
            Some(by_class) => by_class,
            None => (ruling.outcome, guard.values.iter().filter(|_| ruling.doubt == Doubt::Settled).collect()),
        };
        let is_settled = |column: &Column| settled.iter().any(|one| one.is(column));
        let settles = outcome != Outcome::Mismatch && self.writer.dispute(&self.old, &[], is_settled)?;
        if outcome != Outcome::Confirmed && !settles {
            return self.drop_write(outcome);
        }
        self.draft.copy(&self.old, guard.written());
        if ruling.outcome == Outcome::Confirmed {
            let keep = dates.source_as_of.or(known.source_as_of).is_some();
            let observed_at = dates.observed_at.max(known.observed_at);
            self.draft.set_dates(guard, Dates { observed_at, ..dates }.dated(date, keep));
        }
        self.confirmed(valid_until)
    }

    /// The snapshot lacks this row: a delete at its stored version, dated by the snapshot. An UPDATE may have got to
    /// the row since the snapshot read it, and made it newer, or another source's.
    pub fn lack(&mut self) -> Result<bool> {
        let guard = self.guard;
        let Some(Mode { snapshot: Some(as_of), source, .. }) = self.writer.batch().map(|batch| batch.mode) else {
            return Ok(false);
        };
        let is_own = source_lock::name(guard.id(), &guard.source_of(&self.old)?) == source;
        if !is_own || self.stored.presence != Presence::Live || self.stored.dates.stored() >= as_of {
            return Ok(false);
        }
        self.draft.copy(&self.old, guard.written());
        self.draft.bury(guard, as_of)?;
        self.draft.set_time(guard.valid_until.as_ref(), None);
        self.delete()
    }
}

fn expiry(valid_until: Option<Timestamp>) -> Timestamp {
    valid_until.unwrap_or(Timestamp::INFINITY)
}
