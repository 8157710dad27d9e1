//! A write that meets a stored row. It comes by an UPDATE, or by an INSERT of a key that has a tombstone.

use super::arrival::{Arrival, Bookkeeping};
use super::column::{Column, Columns};
use super::draft::Draft;
use super::layout::Guard;
use super::writer::{Offer, Writer};
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{Doubt, Presence, Ruling, Stored};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::transaction_time;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::trigger::Site;

/// Its methods leave in `draft` the row as it is to be, and say whether that differs from the stored one.
pub struct Meeting<'w, 'a> {
    pub writer: &'w Writer,
    pub guard: &'w Guard,
    pub site: &'w Site<'a>,
    /// The stored row; as it was before, if the write takes back a DELETE.
    pub old: Draft<'a>,
    pub new: Draft<'a>,
    pub draft: Draft<'a>,
    pub stored: Stored,
    /// The columns that the statement assigns, by their places.
    assigned: &'w [bool],
    /// Those that were taken from the row that an upsert offered.
    taken: Vec<usize>,
    undeleted: bool,
    is_offered: bool,
    /// The row's dates and expiry before a DELETE with no version made it a tombstone.
    pub before_delete: (Dates, Option<Timestamp>),
}

impl<'w, 'a> Meeting<'w, 'a> {
    #[inline]
    pub fn new(
        writer: &'w Writer,
        site: &'w Site<'a>,
        old: Cells<'a>,
        new: Cells<'a>,
        assigned: &'w [bool],
    ) -> Result<Self> {
        let (guard, old, mut draft, new) = (&*writer.guard, Draft::new(old), Draft::new(new), Draft::new(new));
        let presence = if guard.is_live(&old)? { Presence::Live } else { Presence::Tombstone };
        let stored = Stored::new(presence, guard.dates(&old)?, guard.compare_versions(&new, &old));
        draft.copy(&old, guard.patches.as_ref().map(|patches| &patches.column));
        Ok(Self {
            writer,
            guard,
            site,
            old,
            new,
            draft,
            stored,
            assigned,
            taken: Vec::new(),
            undeleted: false,
            is_offered: false,
            before_delete: Default::default(),
        })
    }

    /// For an INSERT, whose row has defaults where an UPDATE's has the stored values.
    pub fn keeping(mut self, columns: &[&Column]) -> Self {
        self.new.copy(&self.old, columns.iter().copied());
        self.draft.copy(&self.old, columns.iter().copied());
        self
    }

    pub fn changes(&self, column: &Column) -> bool {
        !self.old.same(&self.new, column)
    }

    /// An earlier trigger's change counts as an assignment too.
    #[inline]
    pub fn assigns(&self, column: &Column) -> bool {
        self.assigned[column.index] || self.taken.contains(&column.index) || self.changes(column)
    }

    /// Whether the write brings a column, and does not merely leave it as it was, as an upsert may where it offered null.
    #[inline]
    pub fn sends(&self, column: &Column) -> bool {
        let withholds = || {
            (self.writer.coalesces(column) || !self.changes(column) && !self.old.get(column).is_null())
                && self.writer.offered_row.borrow().read(self.site).get(column).is_null()
        };
        match self.writer.item() {
            Some(item) => !item.keeps.contains(&column.index),
            None => self.assigns(column) && !(self.is_offered && withholds()),
        }
    }

    /// A write that carries a version.
    #[inline]
    pub fn versioned(&mut self, offer: Option<Offer>) -> Result<bool> {
        let (writer, guard) = (self.writer, self.guard);
        self.is_offered = offer.is_some();
        let (said, valid_until) = self.bookkeeping(offer.as_ref())?;
        let arrival = writer.arrival(&mut self.draft, said, offer.as_ref().map(|offer| &offer.arrival))?;
        self.stored.write_version = guard.compare_versions(&self.draft, &self.old);
        if self.stored.presence == Presence::Tombstone {
            self.meet_tombstone(arrival)?;
        }
        if arrival.future {
            return self.drop_write(Outcome::Future);
        }
        if let Some(item) = writer.item() {
            self.draft.copy(&self.old, guard.values.iter().filter(|column| item.keeps.contains(&column.index)));
        }
        let same_values = || guard.same_values(&self.old, &self.draft);
        let ruling = writer.decide(arrival.write, &self.draft, Some(self.stored), same_values)?;
        if let Some(changed) = self.patch(arrival, ruling, valid_until)? {
            return Ok(changed);
        }
        match ruling.outcome {
            Outcome::Confirmed => self.confirm_by_write(arrival, ruling, valid_until),
            outcome if outcome.is_applied() => self.apply(arrival, ruling, valid_until),
            Outcome::Stale if arrival.write.live && self.stored.presence == Presence::Live => self.drop_stale(),
            outcome => self.drop_write(outcome),
        }
    }

    /// What the statement says of the write's presence and times. What an upsert leaves out of SET is as it offered it,
    /// and what an UPDATE leaves out is reset.
    #[inline]
    fn bookkeeping(&mut self, offer: Option<&Offer>) -> Result<(Bookkeeping, Option<Timestamp>)> {
        let (writer, guard) = (self.writer, self.guard);
        let offered = offer.map(|offer| offer.arrival);
        let is_dead = self.stored.presence == Presence::Tombstone;
        let is_omitted = |own: &Column| !self.assigns(own) && !own.is(&guard.observed_at);
        if let Some(offered) = offered.filter(|_| writer.batch().is_none())
            && (is_dead || !offered.write.live || guard.ordering_columns().any(is_omitted))
        {
            let row = writer.offered_row.borrow().read(self.site);
            let version = guard.ordering_columns().filter(|own| is_dead || is_omitted(own));
            let tombstone = guard.tombstone.iter().filter(|_| is_dead || !offered.write.live);
            // With no guard a deleted key would have no row, and the upsert would insert all that it offered.
            let brought = |column: &&Column| guard.patches.is_none() || writer.brings(self.site, &row, column);
            let values = guard.values.iter().filter(|_| is_dead && offered.write.live).filter(brought);
            let taken: Vec<&Column> = version.chain(tombstone).filter(|own| !self.assigns(own)).chain(values).collect();
            self.draft.copy(&row, taken.iter().copied());
            self.taken.extend(taken.iter().map(|column| column.index));
        }
        let time = |column: Option<&Column>, offered: Option<Timestamp>| match column {
            Some(column) if self.assigns(column) => self.new.time(Some(column)),
            _ => Ok(offered),
        };
        let dates = offered.map(|offered| offered.dates).unwrap_or_default();
        let mut dates = Dates {
            observed_at: time(Some(&guard.observed_at), dates.observed_at)?,
            source_as_of: time(guard.source_as_of.as_ref(), dates.source_as_of)?,
        };
        // `now()` stands still, so a look that it dates comes after whatever its own transaction has stamped.
        if writer.look()
            && dates.observed_at < self.stored.dates.observed_at
            && dates.observed_at == Some(transaction_time())
            && self.site.row_is_own()
        {
            dates.observed_at = self.stored.dates.observed_at;
        }
        let valid_until = time(guard.valid_until.as_ref(), offer.and_then(|offer| offer.valid_until))?;
        let live = guard.is_live(&self.draft)? || !guard.tombstone.as_ref().is_some_and(|column| self.assigns(column));
        let observed = dates.observed_at.is_some() || self.assigns(&guard.observed_at);
        if guard.version_is_observed_at() {
            self.draft.set_time(Some(&guard.version), dates.observed_at);
        }
        Ok((Bookkeeping { live, dates, observed }, valid_until))
    }

    /// Finds out whether a DELETE with no version made the tombstone. A write takes back its own transaction's.
    fn meet_tombstone(&mut self, arrival: Arrival) -> Result<()> {
        let (writer, guard) = (self.writer, self.guard);
        let Some(deletion) = writer.deletion_of(&self.old)? else { return Ok(()) };
        self.undeleted = deletion.is_own;
        if self.undeleted {
            self.old.set_presence(guard, None)?;
            self.old.set_dates(guard, deletion.dates);
            self.old.set_time(guard.valid_until.as_ref(), deletion.valid_until);
            self.stored = Stored::new(Presence::Live, deletion.dates, guard.compare_versions(&self.draft, &self.old));
            return writer.unlog_deletion(&self.old, guard.key_text(&self.old)?);
        }
        // Where the version is the time, the DELETE has given itself one, and a replay of the put has the old one.
        if guard.version_is_observed_at() && arrival.dates.observed_at >= deletion.dates.observed_at {
            self.stored.write_version = self.stored.write_version.max(std::cmp::Ordering::Equal);
        }
        self.stored.unversioned = true;
        self.before_delete = (deletion.dates, deletion.valid_until);
        Ok(())
    }

    /// Stores the write.
    #[inline]
    pub fn apply(&mut self, arrival: Arrival, ruling: Ruling, valid_until: Option<Timestamp>) -> Result<bool> {
        let (writer, guard) = (self.writer, self.guard);
        self.draft.set_time(guard.valid_until.as_ref(), valid_until);
        self.end_deletion()?;
        if let Some(date) = ruling.bury {
            self.draft.bury(guard, date)?;
        }
        if ruling.outcome == Outcome::Deleted {
            return self.delete();
        }
        match ruling.doubt {
            Doubt::Raised => self.raise_doubt(arrival, ruling)?,
            Doubt::Settled => drop(writer.dispute(&self.old, &[], |column| self.assigns(column))?),
            Doubt::Unchanged => {}
        }
        writer.log_applied(ruling.outcome, Some(&self.old), &self.draft)?;
        self.report(ruling.outcome)
    }

    /// Only arrival put this write after the stored one. It makes the row no younger, and the loser is kept.
    fn raise_doubt(&mut self, arrival: Arrival, ruling: Ruling) -> Result<()> {
        let (writer, guard) = (self.writer, self.guard);
        let revives = ruling.outcome == Outcome::Revived;
        let known = if self.stored.unversioned { self.before_delete.0 } else { self.stored.dates };
        if !revives || self.stored.unversioned && arrival.write.date.is_none() {
            self.draft.set_dates(guard, ruling.dates(known, arrival.write, arrival.dates));
        }
        if revives {
            return writer.dispute(&self.old, &guard.whole_row(), |_| false).map(drop);
        }
        let differing: Vec<&Column> =
            guard.values.iter().filter(|column| !self.old.same(&self.draft, column)).collect();
        writer.dispute(&self.old, &differing, |_| false)?;
        writer.reject(Outcome::Conflict, &self.old, guard.version_text(&self.old)?)
    }

    /// Stores `draft` as the tombstone of a delete that is sure of its version.
    pub fn delete(&mut self) -> Result<bool> {
        self.draft.complete_tombstone(self.guard)?;
        self.pin_class_versions()?;
        self.writer.dispute(&self.old, &[], |_| true)?;
        self.writer.log_applied(Outcome::Deleted, Some(&self.old), &self.draft)?;
        self.report(Outcome::Deleted)
    }

    /// The tombstone no longer rests on a DELETE with no version.
    pub fn end_deletion(&self) -> Result<()> {
        if self.stored.unversioned { self.writer.forget_deletion(&self.old) } else { Ok(()) }
    }

    /// A write of the stored version and values, that is later. It is a duplicate if it has nothing to add.
    fn confirm_by_write(&mut self, arrival: Arrival, ruling: Ruling, valid_until: Option<Timestamp>) -> Result<bool> {
        let dates = ruling.dates(self.stored.dates, arrival.write, arrival.dates);
        let settles =
            ruling.doubt == Doubt::Settled && self.writer.dispute(&self.old, &[], |column| self.assigns(column))?;
        if dates == self.stored.dates && !settles {
            return self.drop_write(Outcome::Duplicate);
        }
        self.end_deletion()?;
        self.draft.copy(&self.old, self.guard.written());
        self.draft.set_dates(self.guard, dates);
        self.confirmed(valid_until)
    }

    /// Ends a confirmation. An expiry stays unless the write brings another.
    pub fn confirmed(&mut self, valid_until: Option<Timestamp>) -> Result<bool> {
        if valid_until.is_some() {
            self.draft.set_time(self.guard.valid_until.as_ref(), valid_until);
        }
        self.writer.log_unapplied(Outcome::Confirmed, &self.draft, || Ok(None))?;
        self.report(Outcome::Confirmed)
    }

    /// A later write need not have brought the columns of a late patch, so those that it contradicts are in doubt.
    #[inline]
    fn drop_stale(&mut self) -> Result<bool> {
        let guard = self.guard;
        if !guard.classes.iter().flat_map(|(_, columns)| columns).all(|column| self.sends(column)) {
            let lost: Vec<&Column> = guard.values.iter().filter(|column| !self.old.same(&self.draft, column)).collect();
            self.writer.dispute(&self.old, &lost, |_| false)?;
        }
        self.drop_write(Outcome::Stale)
    }

    /// Keeps the stored row. Edits to local columns still go through, and so does saving a row as it was read.
    pub fn drop_write(&mut self, outcome: Outcome) -> Result<bool> {
        let guard = self.guard;
        self.writer.note_held(&self.draft, self.stored)?;
        self.writer.log_unapplied(outcome, &self.draft, || guard.version_text(&self.old))?;
        if outcome == Outcome::Duplicate && !guard.is_live(&self.draft)? {
            self.end_deletion()?;
        }
        let edited = |column: &Column| {
            if self.stored.write_version.is_eq() { self.assigns(column) } else { self.changes(column) }
        };
        let changed = self.undeleted || guard.local.iter().any(edited);
        self.draft.copy(&self.old, guard.written());
        self.report(outcome).map(|_| changed)
    }

    /// Tells a batch the outcome, and says that the row is to be written.
    #[inline]
    pub fn report(&self, outcome: Outcome) -> Result<bool> {
        let was_live = self.stored.presence == Presence::Live;
        self.writer.report(outcome, was_live, || self.guard.version_text(&self.draft)).map(|()| true)
    }
}

pub fn violation(site: &Site<'_>, message: String, hint: &str) -> Error {
    Kind::GuardViolation.error(message).detail(format!("Table \"{}\" is guarded.", site.table().name())).hint(hint)
}
