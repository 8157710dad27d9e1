//! The record of each write: its count, its change-log entries, or its rejection.

use super::cell::{cell_of, cells_of, key_cells};
use super::column::{Column, Columns, object_of};
use super::deletion::Deletion;
use super::intent::Intent;
use super::pending::{self, DeletionEntry, Pending};
use super::watermark;
use super::writer::Writer;
use crate::model::error::Result;
use crate::model::guard::counts::Counts;
use crate::model::guard::entry::{Change, Entry};
use crate::model::guard::outcome::Outcome;
use crate::model::names::allocated;
use crate::pg::sys::backend::{unique_id, wall_time};
use crate::pg::sys::memory;

impl Writer {
    #[inline]
    pub fn note(&self, add: impl FnOnce(&mut Pending)) {
        match self.intent.as_deref() {
            Some(Intent::OwnUpdate { recorded: false }) => {}
            Some(Intent::Batch(batch)) if batch.mode.is_rehearsal => {}
            _ => pending::note(self.guard.id(), self.batch().map(|batch| batch.mode.at), add),
        }
    }

    #[inline]
    pub fn count<'a>(&self, row: &impl Columns<'a>, count: impl FnOnce(&mut Counts)) -> Result<()> {
        let source = self.guard.source_of(row)?;
        self.note(|pending| pending.counts(&source, count));
        Ok(())
    }

    /// Counts and logs a write under `freshness.repair`.
    pub fn log_repair<'a>(&self, row: &impl Columns<'a>, operation: &'static str) -> Result<()> {
        let Some(reason) = &self.repair else { return Ok(()) };
        self.note(|pending| pending.repair(reason.clone(), operation, 1));
        self.count(row, |counts| counts.repaired += 1)
    }

    /// Counts a write that changed nothing but perhaps a date, and keeps it if it was a conflict or from the future.
    pub fn log_unapplied<'a>(
        &self,
        outcome: Outcome,
        write: &impl Columns<'a>,
        stored_version: impl FnOnce() -> Result<Option<String>>,
    ) -> Result<()> {
        if matches!(outcome, Outcome::Conflict | Outcome::Future) {
            self.reject(outcome, write, stored_version()?)?;
        }
        // Its consumer will go on to say that it has applied this change.
        if outcome == Outcome::Future && watermark::any(&self.guard)? {
            self.dispute(write, &self.guard.whole_row(), |_| false)?;
        }
        self.count(write, |counts| counts.outcomes.add(outcome))
    }

    /// Keeps a write that lost, for `rejected_writes`.
    pub fn reject<'a>(&self, outcome: Outcome, write: &impl Columns<'a>, stored_version: Option<String>) -> Result<()> {
        let (guard, source) = (&self.guard, self.guard.source_of(write)?);
        let version = guard.version_text(write)?.unwrap_or_default();
        // No log will show what becomes of the key.
        if !guard.settings.log_changes {
            self.note_unlogged(&guard.values, |_| true);
            self.note_unlogged(&guard.local, |_| true);
        }
        memory::with_current(|memory| {
            let (key, source) = (guard.key_json(memory, write)?, Some(&*source).filter(|source| !source.is_empty()));
            let payload = object_of(memory, write, guard.key.iter().chain(guard.written()))?;
            self.note(|pending| {
                pending.rejections.push(&[
                    ("guard_id", &guard.id()),
                    ("at", &self.now()),
                    ("outcome", &outcome.name()),
                    ("source", &source),
                    ("key", &key),
                    ("version", &version),
                    ("stored_version", &stored_version),
                    ("payload", &payload),
                    ("logged_at", &wall_time()),
                    ("id", &unique_id()),
                ])
            });
            Ok(())
        })
    }

    /// Logs a DELETE that carried no version, and keeps what it takes to undo it.
    pub fn log_deletion<'a>(&self, old: &impl Columns<'a>, tombstone: &impl Columns<'a>) -> Result<()> {
        let guard = &self.guard;
        let entry = self.record(Outcome::Deleted, Some(old), tombstone)?;
        let deletion = DeletionEntry {
            key: guard.key_text(old)?,
            date: guard.dates(tombstone)?.stored(),
            dates: guard.dates(old)?,
            valid_until: old.time(guard.valid_until.as_ref())?,
            logged: entry.map(|entry| (guard.log_layout().clone(), entry)),
        };
        self.note(|pending| pending.add_deletion(deletion));
        Ok(())
    }

    /// Takes such a DELETE out of the log and the counts.
    pub fn unlog_deletion<'a>(&self, row: &impl Columns<'a>, key: String) -> Result<()> {
        self.note(|pending| pending.ended_deletions.push((key, true)));
        self.count(row, |counts| {
            counts.outcomes.take_back(Outcome::Deleted);
            counts.changed -= 1;
        })
    }

    /// Forgets that a key's tombstone came from such a DELETE.
    pub fn forget_deletion<'a>(&self, row: &impl Columns<'a>) -> Result<()> {
        if self.guard.tombstone.is_some() && self.any_deletion.get_or_ask(|| Deletion::any(self.guard.id()))? {
            let key = self.guard.key_text(row)?;
            self.note(|pending| pending.ended_deletions.push((key, false)));
        }
        Ok(())
    }

    /// Under row-level security, notes that a key may be changing hands: its row goes, or a column that policies read
    /// changes. Whoever sees the row from now on is not shown what was logged of it until now.
    #[inline]
    pub fn note_handover<'a>(&self, old: &impl Columns<'a>, new: Option<&impl Columns<'a>>) -> Result<()> {
        if let Some(new) = new {
            self.note_unlogged(&self.guard.local, |column| !old.same(new, column));
        }
        let (guard, Some(read)) = (&self.guard, &self.constraints.policy_columns) else { return Ok(()) };
        let columns = || guard.values.iter().chain(&guard.local).filter(|column| read.contains(&column.name));
        if new.is_none_or(|new| columns().any(|column| !old.same(new, column))) {
            let handover = (guard.key_text(old)?, wall_time());
            self.note(|pending| pending.handovers.push(handover));
        }
        Ok(())
    }

    /// Notes the columns that `may_change` with no trace, in case a policy comes to read them. To name the row would
    /// cost a write for each. A time names no owner, and many clients set one at every save.
    #[inline]
    fn note_unlogged(&self, columns: &[Column], may_change: impl Fn(&Column) -> bool) {
        for column in columns {
            let is_read = self.constraints.policy_columns.as_ref().is_some_and(|read| read.contains(&column.name));
            if !column.kind.family().is_time() && !is_read && may_change(column) {
                self.note(|pending| pending.add_unlogged(&column.name));
            }
        }
    }

    /// Counts an applied write, and logs each field class that it moved. `old` is the row, if there was one.
    #[inline]
    pub fn log_applied<'a>(
        &self,
        outcome: Outcome,
        old: Option<&impl Columns<'a>>,
        new: &impl Columns<'a>,
    ) -> Result<()> {
        if let Some(entry) = self.record(outcome, old, new)? {
            self.note(|pending| pending.entries.push(self.guard.log_layout(), entry));
        }
        Ok(())
    }

    /// Logs that a key is watched from now on.
    pub fn log_sighting<'a>(&self, row: &impl Columns<'a>) -> Result<()> {
        let entry = self.entry(row, vec![Change::sighting(None)])?;
        self.note(|pending| pending.entries.push(self.guard.log_layout(), entry));
        Ok(())
    }

    /// Logs what a repair or a foreign key's action made of a row, so that its history does not date that back.
    pub fn log_edit<'a>(&self, old: &impl Columns<'a>, new: &impl Columns<'a>) -> Result<()> {
        let outcome = if self.guard.is_live(new)? { Outcome::Updated } else { Outcome::Deleted };
        let mut changes = self.changes(outcome, Some(old), new)?;
        changes.iter_mut().for_each(|change| change.old.clear());
        if !changes.is_empty() && (outcome == Outcome::Updated || self.guard.is_live(old)?) {
            let entry =
                Entry { is_repair: true, observed_at: self.now(), source_as_of: None, ..self.entry(new, changes)? };
            self.note(|pending| pending.entries.push(self.guard.log_layout(), entry));
        }
        Ok(())
    }

    /// Counts an applied write, and gives its log entry if it is to have one.
    #[inline]
    fn record<'a>(
        &self,
        outcome: Outcome,
        old: Option<&impl Columns<'a>>,
        new: &impl Columns<'a>,
    ) -> Result<Option<Entry>> {
        let guard = &self.guard;
        let live_old = self.if_live(old)?;
        let live = outcome != Outcome::Deleted;
        let changed = live_old.map_or(live, |old| !live || !guard.same_values(old, new));
        let dates = guard.dates(new)?;
        let lag = dates
            .observed_at
            .zip(dates.source_as_of)
            .map(|(ours, theirs)| ours - theirs)
            .filter(|lag| !self.look() && lag.is_finite());
        self.count(new, |counts| {
            counts.outcomes.add(outcome);
            counts.changed += i64::from(changed);
            counts.lagged += i64::from(lag.is_some());
            counts.lag = counts.lag.saturating_add(lag.map_or(0, |lag| lag.0.max(0)));
        })?;
        if let Some(check) = self.batch().and_then(|batch| batch.mode.watermark).filter(|_| changed) {
            self.note_losses(check, live_old, new, live)?;
        }
        if !changed || !guard.settings.log_changes {
            return Ok(None);
        }
        let changes = self.changes(outcome, old, new)?;
        (!changes.is_empty()).then(|| self.entry(new, changes)).transpose()
    }

    fn entry<'a>(&self, row: &impl Columns<'a>, changes: Vec<Change>) -> Result<Entry> {
        let (guard, dates) = (&self.guard, self.guard.dates(row)?);
        Ok(Entry {
            source: allocated(&guard.source_of(row)?),
            key: key_cells(row, &guard.key)?,
            version: cell_of(row, &guard.version)?,
            observed_at: dates.observed_at.unwrap_or(self.now()),
            source_as_of: dates.source_as_of,
            logged_at: Some(wall_time()),
            look: self.look(),
            is_repair: false,
            changes,
        })
    }

    /// Each field class that a write moved, or a first sighting.
    fn changes<'a>(
        &self,
        outcome: Outcome,
        old: Option<&impl Columns<'a>>,
        new: &impl Columns<'a>,
    ) -> Result<Vec<Change>> {
        if outcome == Outcome::Inserted {
            return Ok(vec![Change::sighting(None)]);
        }
        let (guard, live, live_old) = (&self.guard, outcome != Outcome::Deleted, self.if_live(old)?);
        let moved = |columns: &[Column]| {
            live_old.is_none_or(|old| !live || !columns.iter().all(|column| old.same(new, column)))
        };
        let mut changes = Vec::new();
        for (number, (_, columns)) in guard.classes.iter().enumerate().filter(|(_, (_, columns))| moved(columns)) {
            let known = match live_old {
                Some(old) => Some(guard.class_dates(old, number)?),
                None => old.map(|old| guard.dates(old)).transpose()?,
            };
            let (class, previous_as_of) = (Some(number as u16), known.and_then(|dates| dates.as_of()));
            // The first patch of a class is its first sighting.
            if guard.patches.is_some() && outcome == Outcome::Updated && previous_as_of.is_none() {
                changes.push(Change::sighting(class));
                continue;
            }
            let old = live_old.map_or(Ok(Vec::new()), |old| cells_of(old, columns))?;
            let new = if live { cells_of(new, columns)? } else { Vec::new() };
            changes.push(Change { class, outcome, previous_as_of, old, new });
        }
        Ok(changes)
    }

    #[inline]
    fn if_live<'a, 'r, Row: Columns<'a>>(&self, row: Option<&'r Row>) -> Result<Option<&'r Row>> {
        row.map_or(Ok(None), |row| Ok(self.guard.is_live(row)?.then_some(row)))
    }
}
