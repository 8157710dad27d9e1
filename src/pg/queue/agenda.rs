//! The agenda: a source's items in the order in which they fall due. It must follow every change of a due time.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::model::error::Result;
use crate::model::queue::item::QueueItem;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::unique_id;
use crate::pg::sys::cursor::Cursor;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;

/// The most items in one entry, which keeps it from being toasted.
const ENTRY_ITEMS: usize = 200;

/// A part of a source's agenda that is claimed by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    source_id: i32,
    number: i32,
}

impl Lane {
    /// The items that `track` added.
    pub fn tracked(source_id: i32) -> Self {
        Self { source_id, number: 0 }
    }

    /// An endpoint's items: those that are wanted ahead of the rest, or the rest.
    pub fn of_endpoint(source_id: i32, class_id: i32, is_wanted: bool) -> Self {
        Self { source_id, number: if is_wanted { -class_id } else { class_id } }
    }

    /// Where an item belongs as it now stands.
    pub fn of(item: &QueueItem<'_>) -> Self {
        match item.of_endpoint {
            true => {
                Self::of_endpoint(item.source_id, item.class_id, item.wanted_at.is_some() && item.claimed_at.is_none())
            }
            false => Self::tracked(item.source_id),
        }
    }

    /// The same, of a row of `queue_item`.
    pub fn of_row(row: Row<'_>) -> Result<Self> {
        let is_wanted = !row.value("wanted_at").is_null() && row.value("claimed_at").is_null();
        Ok(match row.get("of_endpoint")? {
            true => Self::of_endpoint(row.get("source_id")?, row.get("class_id")?, is_wanted),
            false => Self::tracked(row.get("source_id")?),
        })
    }
}

/// What became of one item in an entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    /// It was taken, or the entry no longer speaks for it.
    Gone,
    Left,
    /// Left, and the walk ends here.
    Stop,
}

/// `queue_agenda`, open for writing.
pub struct Agenda {
    table: Heap,
    /// The earliest time that each endpoint has been woken for, by pressing items and by others.
    woken: RefCell<HashMap<(i32, bool), Timestamp>>,
}

impl Agenda {
    pub fn open() -> Result<Self> {
        Ok(Self { table: Heap::open("queue_agenda")?, woken: RefCell::default() })
    }

    /// A cursor for [`Self::strike`].
    pub fn entries(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_agenda_order", 4)
    }

    /// A cursor for [`Self::walk`].
    pub fn lanes(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_agenda_order", 2)
    }

    /// Enters an item at its due time, and sees that `claim_requests` will look at its endpoint by then.
    pub fn place(&self, item: &QueueItem<'_>) -> Result<()> {
        self.enter(Lane::of(item), item.due_at, &[item.id]);
        let (mut woken, due_at) = (self.woken.borrow_mut(), item.due_at);
        let key = (item.class_id, item.is_pressing());
        if item.of_endpoint && woken.get(&key).is_none_or(|&woken| due_at < woken) {
            woken.insert(key, due_at);
            wake(item.class_id, due_at, Some(if item.is_pressing() { Timestamp::NEG_INFINITY } else { due_at }))?;
        }
        Ok(())
    }

    /// Enters items, and wakes nothing.
    pub fn enter(&self, lane: Lane, due_at: Timestamp, ids: &[i64]) {
        for ids in ids.chunks(ENTRY_ITEMS) {
            let others = (ids.len() > 1).then(|| ids[1..].to_vec());
            self.table.insert(&[
                ("due_at", &due_at),
                ("item_id", &ids[0]),
                ("source_id", &lane.source_id),
                ("others", &others),
                ("lane", &lane.number),
                ("id", &unique_id()),
            ]);
        }
    }

    /// Removes the entries that were made for just these items, which the caller has locked and moved. Any other is
    /// left to lapse, which costs a later claim a look at each item.
    pub fn strike(
        &self,
        memory: Memory<'_>,
        entries: &mut Cursor<'_>,
        lane: Lane,
        due_at: Timestamp,
        ids: &[i64],
    ) -> Result<()> {
        for ids in ids.chunks(ENTRY_ITEMS) {
            entries.seek(&[lane.source_id.into(), lane.number.into(), due_at.into(), ids[0].into()]);
            while let Some(entry) = entries.next(memory) {
                if ids_in(entry)? == ids {
                    self.table.try_delete(entry);
                }
            }
        }
        Ok(())
    }

    /// Goes through a lane from its start to `until`, and takes out of it the items that `visit` says are gone.
    ///
    /// `visit` must read items by a cursor that is newer than `lanes`, or it would take a new entry for a lapsed one.
    pub fn walk(
        &self,
        mut lanes: Cursor<'_>,
        lane: Lane,
        until: Timestamp,
        mut visit: impl FnMut(Memory<'_>, Timestamp, i64) -> Result<Fate>,
    ) -> Result<()> {
        lanes.seek(&[lane.source_id.into(), lane.number.into()]);
        let mut scratch = Scratch::new();
        let mut visit_entry = |memory: Memory<'_>| -> Result<bool> {
            let Some(entry) = lanes.next(memory) else { return Ok(false) };
            let due_at: Timestamp = entry.get("due_at")?;
            if due_at > until {
                return Ok(false);
            }
            let (ids, mut left, mut fate) = (ids_in(entry)?, Vec::new(), Fate::Left);
            for &id in &ids {
                if fate != Fate::Stop {
                    fate = visit(memory, due_at, id)?;
                }
                left.extend((fate != Fate::Gone).then_some(id));
            }
            if left.len() < ids.len() && self.table.try_delete(entry) {
                self.enter(lane, due_at, &left);
            }
            Ok(fate != Fate::Stop)
        };
        while scratch.run(&mut visit_entry)? {}
        Ok(())
    }
}

/// Has `claim_requests` look at an endpoint from `at` on, for a request that is due at `due_at`, if that is known.
pub fn wake(class_id: i32, at: Timestamp, due_at: Option<Timestamp>) -> Result<()> {
    Heap::open("endpoint_wake")?.insert(&[
        ("wake_at", &at),
        ("due_at", &due_at),
        ("id", &unique_id()),
        ("class_id", &class_id),
    ]);
    Ok(())
}

/// The items in an entry.
fn ids_in(entry: Row<'_>) -> Result<Vec<i64>> {
    let others = entry.get::<Option<Vec<i64>>>("others")?;
    Ok([entry.get("item_id")?].into_iter().chain(others.into_iter().flatten()).collect())
}
