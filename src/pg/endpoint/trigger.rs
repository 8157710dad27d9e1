//! The trigger that tells endpoints of their table's writes. Only a table that has an endpoint has it.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use pgrx::pg_extern;

use super::definition::Endpoint;
use super::keys::item_key;
use super::notes::{News, Note};
use super::target::class_places;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::pg::guard::layout::{Columns, Guard};
use crate::pg::guard::{claim, lookup};
use crate::pg::sys::cells::Cells;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::trigger::{Operation, Reply, Timing, Trigger, misfired};

thread_local! {
    /// The endpoint whose own answers are being written, and the hashes of the keys whose values they have changed.
    static WRITING: RefCell<Option<(i32, HashSet<i64>)>> = const { RefCell::new(None) };
}

/// Runs `body`, which writes an endpoint's own answers. They leave it no notes.
pub fn as_own_writes<T>(class_id: i32, body: impl FnOnce() -> T) -> T {
    struct Restore(Option<(i32, HashSet<i64>)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            WRITING.set(self.0.take());
        }
    }
    let _restore = Restore(WRITING.replace(Some((class_id, HashSet::new()))));
    body()
}

/// The hashes of the keys that those writes have changed so far. The guard's `updated` may be just a new version.
pub fn take_changes() -> HashSet<i64> {
    WRITING.with_borrow_mut(|own| own.as_mut().map(|(_, changes)| std::mem::take(changes)).unwrap_or_default())
}

/// What one statement knows of its table.
struct Watch {
    guard: Rc<Guard>,
    /// By source.
    endpoints: HashMap<String, Vec<Listener>>,
}

/// An endpoint, and the places of its field classes among the guard's.
struct Listener {
    class_id: i32,
    classes: Vec<usize>,
    is_listing: bool,
}

/// AFTER INSERT OR UPDATE OR DELETE, for each row.
#[pg_extern(sql = false)]
fn endpoint_row(trigger: Trigger<'_>) -> SqlResult<Reply<'_>> {
    if trigger.timing() != Timing::AfterRow {
        raise(misfired());
    }
    trigger.call().with_site(|site: &mut Option<Watch>| -> Result<()> {
        if site.is_none()
            && let Some(guard) = lookup::guard_of(trigger.table())?
        {
            claim::check(trigger.table(), &guard)?;
            *site = Some(Watch { guard, endpoints: HashMap::new() });
        }
        let Some(watch) = site else { return Ok(()) };
        let (old, new) = match trigger.operation() {
            Operation::Insert => (None, Some(trigger.row())),
            Operation::Update => (Some(trigger.row()), Some(trigger.new_row())),
            _ => (Some(trigger.row()), None),
        };
        watch.note(old, new)
    })?;
    Ok(Reply::SKIP)
}

impl Watch {
    fn note<'a>(&mut self, old: Option<Cells<'a>>, new: Option<Cells<'a>>) -> Result<()> {
        let guard = self.guard.clone();
        let live = |row: Option<Cells<'a>>| row.map_or(Ok(None), |row| guard.is_live(&row).map(|is| is.then_some(row)));
        let is_erased = new.is_none();
        let (before, after) = (if is_erased { old } else { live(old)? }, live(new)?);
        if let (Some(old), Some(new)) = (before, after)
            && guard.key.iter().chain(&guard.source).all(|column| old.same(&new, column))
        {
            return self.tell(&new, |classes| {
                let mut columns = classes.iter().flat_map(|&class| &guard.classes[class].1);
                let (changed, as_of) = (columns.any(|column| !old.same(&new, column)), as_of(&guard, &new, classes)?);
                Ok((changed || as_of > self::as_of(&guard, &old, classes)?).then_some(News::Seen { as_of, changed }))
            });
        }
        before.map_or(Ok(()), |old| self.tell(&old, |_| Ok(Some(News::Gone))))?;
        after.map_or(Ok(()), |new| self.tell(&new, |classes| Ok(Some(News::Came(as_of(&guard, &new, classes)?)))))
    }

    /// Leaves each endpoint of the row's source a note, if there is news for its field classes.
    fn tell(&mut self, row: &Cells<'_>, news: impl Fn(&[usize]) -> Result<Option<News>>) -> Result<()> {
        let (guard, source) = (&*self.guard, self.guard.source_of(row)?);
        if !self.endpoints.contains_key(&*source) {
            let listener = |endpoint: Endpoint| Listener {
                class_id: endpoint.class_id,
                classes: class_places(guard, endpoint.field_classes.as_deref()),
                is_listing: endpoint.is_listing(),
            };
            let endpoints = Endpoint::of_rows(guard.id(), Some(&source))?;
            self.endpoints.insert(source.to_string(), endpoints.into_iter().map(listener).collect());
        }
        for &Listener { class_id, ref classes, is_listing } in &self.endpoints[&*source] {
            let is_own = WRITING.with_borrow(|own| own.as_ref().is_some_and(|(own, _)| *own == class_id));
            match if is_own || !is_listing { news(classes)? } else { None } {
                Some(News::Seen { changed: false, .. }) if is_own => {}
                Some(_) if is_own => {
                    let key_hash = guard.key_hash(row)?;
                    WRITING.with_borrow_mut(|own| own.iter_mut().for_each(|(_, changes)| changes.extend([key_hash])));
                }
                Some(news) => {
                    Note { key: item_key(guard, row)?, key_hash: Some(guard.key_hash(row)?), news }.file(class_id)?
                }
                None => {}
            }
        }
        Ok(())
    }
}

/// When the oldest of these classes was last known to be right.
fn as_of(guard: &Guard, row: &Cells<'_>, classes: &[usize]) -> Result<Option<Timestamp>> {
    let oldest = |oldest: Option<Timestamp>, &class| Ok(oldest.min(guard.class_dates(row, class)?.as_of()));
    classes.iter().try_fold(guard.dates(row)?.as_of(), oldest)
}
