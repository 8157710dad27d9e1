//! Which columns of a row its statement writes.

use super::column::{Column, Columns};
use super::writer::Writer;
use crate::model::error::{Kind, Result};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::trigger::{Site, Trigger};

impl Writer {
    /// The columns that an UPDATE's SET list names, by their places.
    #[inline]
    pub fn set_list(&self, trigger: &Trigger<'_>) -> &[bool] {
        self.set_list.get_or_init(|| (0..trigger.table().shape().len()).map(|column| trigger.assigns(column)).collect())
    }

    /// Whether a row that is offered for insertion brings this column of a patch.
    ///
    /// Where the statement's own list cannot be had, a column that has its default is taken as left out.
    pub fn brings<'a>(&self, site: &Site<'_>, row: &impl Columns<'a>, column: &Column) -> bool {
        if let Some(item) = self.item() {
            return !item.keeps.contains(&column.index);
        }
        match self.plan.as_ref().and_then(|plan| plan.inserted.as_ref()) {
            Some(named) => named.contains(&column.name) && !(self.coalesces(column) && row.get(column).is_null()),
            None => !column.kind.same(row.get(column), self.default_of(site, column)),
        }
    }

    /// `SET x = coalesce(excluded.x, t.x)` is how SQL spells a patch: a null is then a column that was not sent.
    pub fn coalesces(&self, column: &Column) -> bool {
        self.plan.as_ref().is_some_and(|plan| plan.coalesced.contains(&column.name))
    }

    /// What the action of a MERGE that wrote this row assigns. PostgreSQL gives only what any of its actions do, so
    /// the action is told by the columns that changed. `None` for any other statement.
    #[inline]
    pub fn merge_action<'a>(&self, old: &Cells<'a>, new: &Cells<'a>) -> Result<Option<Vec<bool>>> {
        match &self.plan {
            Some(plan) if plan.merge_updates.len() > 1 => action(self, &plan.merge_updates, old, new).map(Some),
            _ => Ok(None),
        }
    }
}

fn action<'a>(writer: &Writer, actions: &[Vec<String>], old: &Cells<'a>, new: &Cells<'a>) -> Result<Vec<bool>> {
    let guard = &*writer.guard;
    let columns = || guard.written().chain(&guard.local);
    let in_any = |column: &Column| actions.iter().any(|action| action.contains(&column.name));
    let changed: Vec<&Column> = columns().filter(|column| in_any(column) && !old.same(new, column)).collect();
    let fits = |action: &&Vec<String>| changed.iter().all(|column| action.contains(&column.name));
    let candidates: Vec<&Vec<String>> = actions.iter().filter(fits).collect();

    let (mut assigned, versioned) = (vec![false; old.shape().len()], guard.compare_versions(new, old).is_ne());
    for column in columns() {
        let count = candidates.iter().filter(|action| action.contains(&column.name)).count();
        let is = |other: Option<&Column>| other.is_some_and(|other| other.is(column));
        let is_dead = is(guard.tombstone.as_ref()) && !guard.is_live(old)?;
        let decides = is_dead || guard.patches.is_some() && guard.values.iter().any(|value| value.is(column));
        // At the tombstone's own version, most puts would leave it as a delete does.
        let might_revive = || -> Result<bool> {
            let names_version = candidates.iter().any(|action| action.contains(&guard.version.name));
            Ok(names_version
                && (writer.look()
                    || guard.dates(new)?.source_as_of != guard.dates(old)?.source_as_of
                    || writer.deletion_of(old)?.is_some()))
        };
        if count > 0 && count < candidates.len() && decides && (versioned || is_dead && might_revive()?) {
            return Err(Kind::GuardViolation
                .error(format!("cannot tell whether this action of the MERGE assigns column \"{}\"", column.name))
                .hint("Assign it in every UPDATE action, or use INSERT ... ON CONFLICT."));
        }
        // To keep a stored time can only make the row look older.
        let is_time = !is(Some(&guard.version))
            && [Some(&guard.observed_at), guard.source_as_of.as_ref(), guard.valid_until.as_ref()].into_iter().any(is);
        assigned[column.index] = count > 0 && (count == candidates.len() || is_time || is_dead);
    }
    Ok(assigned)
}
