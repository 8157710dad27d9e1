//! The record of each write: its count, its change-log entries, or its rejection.

use super::intent::Intent;
use super::layout::{Column, Columns, object_of};
use super::pending::{self, Counts, Pending};
use super::writer::Writer;
use crate::model::error::Result;
use crate::model::guard::outcome::Outcome;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};

impl Writer {
    #[inline]
    pub fn note(&self, add: impl FnOnce(&mut Pending)) {
        if !matches!(self.intent.as_deref(), Some(Intent::OwnUpdate { recorded: false })) {
            pending::note(self.guard.id(), self.batch().map(|batch| batch.mode.at), add);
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
            let (guard, source) = (&self.guard, self.guard.source_of(write)?);
            memory::with_current(|memory| -> Result<()> {
                let (key, payload) = (
                    guard.key_json(memory, write)?,
                    object_of(memory, write, guard.key.iter().chain(guard.written()))?,
                );
                let (version, stored_version) = (guard.version_text(write)?.unwrap_or_default(), stored_version()?);
                self.note(|pending| {
                    pending.rejections.push(&[
                        ("guard_id", &guard.id()),
                        ("at", &self.now()),
                        ("outcome", &outcome.name()),
                        ("source", &or_null(&source)),
                        ("key", &key),
                        ("version", &version),
                        ("stored_version", &stored_version),
                        ("payload", &payload),
                    ])
                });
                Ok(())
            })?;
        }
        self.count(write, |counts| counts.outcomes.add(outcome))
    }

    /// Counts an applied write, and logs each field class that it moved. `old` is the row, if there was one.
    #[inline]
    pub fn log_applied<'a>(&self, outcome: Outcome, old: Option<&Cells<'a>>, new: &impl Columns<'a>) -> Result<()> {
        let guard = &self.guard;
        let live_old = match old {
            Some(old) if guard.is_live(old)? => Some(old),
            _ => None,
        };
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
            counts.lag += lag.map_or(0.0, |lag| lag.as_seconds().max(0.0));
        })?;
        if changed && guard.settings.log_changes {
            memory::with_current(|memory| self.log_change(memory, outcome, old, live_old, new))?;
        }
        Ok(())
    }

    /// Logs each field class that a write moved, or a first sighting.
    pub fn log_change<'a>(
        &self,
        memory: Memory<'_>,
        outcome: Outcome,
        old: Option<&Cells<'a>>,
        live_old: Option<&Cells<'a>>,
        new: &impl Columns<'a>,
    ) -> Result<()> {
        let guard = &self.guard;
        let (dates, live) = (guard.dates(new)?, outcome != Outcome::Deleted);
        let previous_as_of = old.map(|old| guard.dates(old)).transpose()?.and_then(|dates| dates.as_of());
        let source = guard.source_of(new)?;
        let (source, key) = (or_null(&source), guard.key_json(memory, new)?);
        let version = guard.version_text(new)?.unwrap_or_default();
        let add = |class: Option<&str>, old_value: Option<Json<'_>>, new_value: Option<Json<'_>>| {
            self.note(|pending| {
                pending.changes.push(&[
                    ("guard_id", &guard.id()),
                    ("observed_at", &dates.observed_at.unwrap_or(self.now())),
                    ("source_as_of", &dates.source_as_of),
                    ("previous_as_of", &previous_as_of),
                    ("look", &self.look()),
                    ("outcome", &outcome.name()),
                    ("source", &source),
                    ("key", &key),
                    ("field_class", &class),
                    ("old_value", &old_value),
                    ("new_value", &new_value),
                    ("version", &version),
                ])
            });
        };
        if outcome == Outcome::Inserted {
            add(None, None, None);
            return Ok(());
        }
        let moved = |columns: &[Column]| {
            live_old.is_none_or(|old| !live || !columns.iter().all(|column| old.same(new, column)))
        };
        for (class, columns) in guard.classes.iter().filter(|(_, columns)| moved(columns)) {
            let old_value = live_old.map(|old| object_of(memory, old, columns)).transpose()?;
            add(Some(class), old_value, live.then(|| object_of(memory, new, columns)).transpose()?);
        }
        Ok(())
    }
}

fn or_null(source: &str) -> Option<&str> {
    Some(source).filter(|source| !source.is_empty())
}
