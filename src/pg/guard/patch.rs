//! Writes under `absent => 'keep'`, where each column is decided by its own version.

use super::arrival::Arrival;
use super::class_versions::Patches;
use super::column::{Column, Columns};
use super::draft::Draft;
use super::meeting::Meeting;
use super::stored::stored_row;
use super::writer::Writer;
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::decide::{Doubt, Presence, Ruling};
use crate::model::guard::outcome::Outcome;
use crate::model::guard::patch::{ClassVersions, Patch, overall};
use crate::model::time::Timestamp;
use crate::pg::sys::trigger::Site;

/// Fills in `class_versions` for a key that has no row. `deleted` is the version of the tombstone that it outranks.
pub fn first<'a>(
    writer: &Writer,
    site: &Site<'a>,
    draft: &mut Draft<'a>,
    arrival: Arrival,
    deleted: Option<&str>,
) -> Result<()> {
    let Some(patches) = &writer.guard.patches else { return Ok(()) };
    let (version, mut versions) = (writer.guard.comparable_version(draft)?, patches.empty());
    let patch = Patch { write: arrival.write, version: &version, dates: arrival.dates };
    versions.deleted = deleted;
    let mut unsure = Vec::new();
    let parts = patches.parts.iter().enumerate().filter(|_| arrival.write.live && arrival.dates.observed_at.is_some());
    for (part, column) in parts {
        if !writer.brings(site, draft, column) {
            // With no list of columns, a value that equals the default may have been sent. It counts, but is in doubt.
            if writer.plan.is_some() || writer.item().is_some() || draft.get(column).is_null() {
                continue;
            }
            unsure.push(column);
        }
        versions.accept(&patches.class_of, part, patch, Ruling::new(Outcome::Inserted, Doubt::Settled));
    }
    if !unsure.is_empty() && stored_row(&writer.guard, site, draft)?.is_none() {
        writer.dispute(draft, &unsure, |_| false)?;
    }
    // A row that is copied or restored has its own, and its classes must not all take the age of its last patch.
    if !draft.get(&patches.column).is_null() {
        let mut carried = patches.read(draft, &version, Dates::default())?;
        if carried.classes.iter().any(|dates| dates.observed_at.is_some()) {
            let later = carried.classes.iter_mut().filter(|dates| dates.as_of() > arrival.dates.as_of());
            later.for_each(|dates| *dates = arrival.dates);
            versions = ClassVersions { deleted: deleted.or(carried.deleted), ..carried };
        }
    }
    draft.set(Some(&patches.column), patches.write(site.memory(), &versions));
    Ok(())
}

impl<'w, 'a> Meeting<'w, 'a> {
    /// Runs `body` on the stored row's class versions, and puts what it makes of them in the draft.
    fn with_versions<T>(
        &mut self,
        patches: &Patches,
        body: impl for<'v> FnOnce(&mut Self, &mut ClassVersions<'v>, [&'v str; 2]) -> Result<T>,
    ) -> Result<T> {
        let (own, new) = (self.guard.comparable_version(&self.old)?, self.guard.comparable_version(&self.draft)?);
        let mut versions = patches.read(&self.old, &own, self.stored.dates)?;
        let result = body(self, &mut versions, [&own, &new])?;
        self.draft.set(Some(&patches.column), patches.write(self.site.memory(), &versions));
        Ok(result)
    }

    /// Spells out the class versions of a row that was written whole, before a delete moves its version and dates.
    pub fn pin_class_versions(&mut self) -> Result<()> {
        match &self.guard.patches {
            Some(patches) if self.stored.presence == Presence::Live => self.with_versions(patches, |_, _, _| Ok(())),
            _ => Ok(()),
        }
    }

    /// Takes a versioned write, given the ruling for the row as a whole. `None` if that ruling is all there is to it.
    #[inline]
    pub fn patch(&mut self, arrival: Arrival, row: Ruling, valid_until: Option<Timestamp>) -> Result<Option<bool>> {
        let Some(patches) = &self.guard.patches else { return Ok(None) };
        let is_live = self.stored.presence == Presence::Live;
        match (arrival.write.live, row.outcome) {
            (true, _) if is_live => self.patch_live_row(patches, arrival, row, valid_until).map(Some),
            (true, Outcome::Revived) => self.revive(patches, arrival, row, valid_until).map(Some),
            (false, Outcome::Stale) if is_live => self.delete_older(patches).map(Some),
            _ => Ok(None),
        }
    }

    fn patch_live_row(
        &mut self,
        patches: &'w Patches,
        arrival: Arrival,
        row: Ruling,
        valid_until: Option<Timestamp>,
    ) -> Result<bool> {
        let (writer, guard, offered) = (self.writer, self.guard, self.draft.clone());
        let stored = writer.in_context(self.stored);
        let (decided, moved) = self.with_versions(patches, |this, versions, [_, version]| {
            let (patch, before) = (Patch { write: arrival.write, version, dates: arrival.dates }, versions.clone());
            let mut decided: Vec<(&Column, Ruling)> = Vec::with_capacity(patches.parts.len());
            for (part, column) in patches.parts.iter().enumerate() {
                let ruling = this.sends(column).then(|| match writer.is_forced() {
                    true => Ruling::new(Outcome::Updated, Doubt::Settled),
                    false => before.decide(&patches.class_of, part, patch, stored, this.old.same(&offered, column)),
                });
                if !ruling.is_some_and(|ruling| ruling.outcome.is_applied()) {
                    this.draft.copy(&this.old, [column]);
                }
                let Some(ruling) = ruling else { continue };
                if ruling.outcome.is_applied() || ruling.outcome == Outcome::Confirmed {
                    versions.accept(&patches.class_of, part, patch, ruling);
                }
                decided.push((column, ruling));
            }
            Ok((decided, *versions != before))
        })?;
        let is_value = |column: &Column| !guard.valid_until.as_ref().is_some_and(|expiry| expiry.is(column));
        let having = |doubt| decided.iter().filter(move |(column, one)| one.doubt == doubt && is_value(column));
        let raised: Vec<&Column> = having(Doubt::Raised).map(|&(column, _)| column).collect();
        let settles =
            writer.dispute(&self.old, &raised, |column| having(Doubt::Settled).any(|one| one.0.is(column)))?;

        let is_newer = row.outcome == Outcome::Updated && self.stored.write_version.is_ne() || writer.is_forced();
        let parts = overall(decided.iter().map(|(_, ruling)| ruling.outcome));
        let outcome = match parts.unwrap_or(row.outcome) {
            _ if is_newer => Outcome::Updated,
            Outcome::Confirmed if !moved && !settles => Outcome::Duplicate,
            outcome => outcome,
        };
        if !matches!(outcome, Outcome::Updated | Outcome::Confirmed) {
            self.draft.copy(&offered, &patches.parts);
            return self.drop_write(outcome);
        }
        if !raised.is_empty() {
            writer.reject(Outcome::Conflict, &self.old, guard.version_text(&self.old)?)?;
        }
        // The log has the write's own version and dates. The row has those of the highest write.
        if outcome == Outcome::Updated {
            writer.log_applied(outcome, Some(&self.old), &self.draft)?;
        }
        if !is_newer {
            self.draft.copy(&self.old, guard.ordering_columns());
            let (known, takes) = (self.stored.dates, matches!(row.outcome, Outcome::Updated | Outcome::Confirmed));
            self.draft.set_dates(guard, if takes { row.dates(known, arrival.write, arrival.dates) } else { known });
        }
        if outcome == Outcome::Updated { self.report(outcome) } else { self.confirmed(valid_until) }
    }

    /// A higher version begins a new life, with nothing of the old one. The tombstone's own version takes the old up.
    fn revive(&mut self, patches: &Patches, arrival: Arrival, row: Ruling, until: Option<Timestamp>) -> Result<bool> {
        self.with_versions(patches, |this, versions, [own, version]| {
            if this.stored.write_version.is_gt() || this.writer.is_forced() {
                versions.delete(&patches.class_of, own);
                patches
                    .parts
                    .iter()
                    .filter(|column| !this.sends(column))
                    .collect::<Vec<_>>()
                    .into_iter()
                    .for_each(|column| this.reset(column));
                this.writer.dispute(&this.old, &[], |_| true)?;
            }
            let patch = Patch { write: arrival.write, version, dates: arrival.dates };
            for (part, _) in patches.parts.iter().enumerate().filter(|(_, column)| this.sends(column)) {
                versions.accept(&patches.class_of, part, patch, row);
            }
            Ok(())
        })?;
        let keeps_expiry =
            self.stored.write_version.is_eq() && !self.guard.valid_until.iter().any(|own| self.sends(own));
        self.apply(arrival, row, if keeps_expiry { self.before_delete.1 } else { until })
    }

    /// A late delete is stale for the row, but it ended the life that any older columns are from.
    fn delete_older(&mut self, patches: &Patches) -> Result<bool> {
        let (moved, voided) = self.with_versions(patches, |_, versions, [_, version]| {
            let before = versions.deleted;
            let voided = versions.delete(&patches.class_of, version);
            Ok((versions.deleted != before, voided))
        })?;
        let changed = self.drop_write(Outcome::Stale)?;
        voided.iter().for_each(|&part| self.reset(&patches.parts[part]));
        self.writer.dispute(&self.old, &[], |column| voided.iter().any(|&part| patches.parts[part].is(column)))?;
        Ok(changed || moved)
    }

    /// Gives a column what a new row would have. One that allows no null and has no default stays, and so does the source.
    fn reset(&mut self, column: &Column) {
        let value = self.writer.default_of(self.site, column);
        let is_source = self.guard.source.as_ref().is_some_and(|source| source.is(column));
        if !is_source && !(value.is_null() && (column.not_null || column.kind.is_domain())) {
            self.draft.set(Some(column), value);
        }
    }

    /// A 304 for each class at the version asked about: its outcome, and the columns that it vouches for.
    pub fn confirm_classes(
        &mut self,
        date: Timestamp,
        names_version: bool,
    ) -> Result<Option<(Outcome, Vec<&'w Column>)>> {
        let guard = self.guard;
        let Some(patches) = guard.patches.as_ref().filter(|_| self.stored.presence == Presence::Live) else {
            return Ok(None);
        };
        let decided = self.with_versions(patches, |_, versions, [_, version]| {
            Ok(versions.confirm(&patches.class_of, names_version.then_some(version), date))
        })?;
        let settled = decided.iter().zip(&guard.classes).filter(|(ruling, _)| ruling.doubt == Doubt::Settled);
        let outcome = overall(decided.iter().map(|ruling| ruling.outcome));
        Ok(outcome.map(|outcome| (outcome, settled.flat_map(|(_, (_, columns))| columns).collect())))
    }
}
