//! The rows of `queue_item`, and their entries in `queue_agenda`, which must follow every change of a due time.

use crate::model::error::Result;
use crate::model::queue::history::History;
use crate::model::queue::item::Item;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Columns;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::rows::Row;

// The columns that are tested before a row is locked.
pub const CLASS_ID: usize = 1;
pub const DUE_AT: usize = 4;
pub const CLAIMED_AT: usize = 9;
pub const TURN: usize = 16;
pub const ATTEMPTS: usize = 17;
pub const UNHEARD: usize = 30;
/// How many columns an item has.
pub const COLUMNS: usize = 31;
/// The most items in one entry, which keeps it from being toasted.
const ENTRY_ITEMS: usize = 200;

/// Reads a row that starts with an item's columns.
pub fn read(row: Row<'_>) -> Result<Item<'_>> {
    read_with(row, |row| Ok((row.take()?, row.take()?, row.take()?, row.take()?)))
}

/// As [`read`], less the key, the validators and the hash, so that it can outlive the row.
pub fn read_numbers(row: Row<'_>) -> Result<Item<'static>> {
    read_with(row, |row| {
        row.skip(4);
        Ok(("", None, None, None))
    })
}

/// An item's key, ETag, date and hash.
type Texts<'a> = (&'a str, Option<&'a str>, Option<&'a str>, Option<&'a [u8]>);

/// Reads the numbers, and leaves the texts to `texts`.
#[inline]
fn read_with<'r, 'a>(row: Row<'r>, texts: impl FnOnce(&mut Columns<'r>) -> Result<Texts<'a>>) -> Result<Item<'a>> {
    let mut row = Columns::of(row);
    let mut item = Item {
        id: row.take()?,
        class_id: row.take()?,
        source_id: row.take()?,
        weight: row.take()?,
        due_at: row.take()?,
        reads: row.take()?,
        rate: row.take()?,
        polled_at: row.take()?,
        anchor: row.take()?,
        claimed_at: row.take()?,
        absent_until: row.take()?,
        failing_since: row.take()?,
        fetched_at: row.take()?,
        leader: row.take()?,
        affinity: row.take()?,
        lead_weight: row.take()?,
        turn: row.take()?,
        attempts: row.take()?,
        failures: row.take()?,
        conditionals: row.take()?,
        last_status: row.take()?,
        sent_validator: row.take()?,
        distrusted: row.take()?,
        prompted: row.take()?,
        key: "",
        etag: None,
        last_modified: None,
        content_hash: None,
        history: History::default(),
        followers: None,
        unheard: 0,
    };
    (item.key, item.etag, item.last_modified, item.content_hash) = texts(&mut row)?;
    (item.history, item.followers, item.unheard) = (History::decode(row.take()?)?, row.take()?, row.take()?);
    Ok(item)
}

/// The items in an entry of the agenda.
pub fn ids_in(entry: Row<'_>) -> Result<Vec<i64>> {
    Ok([entry.get(1)?].into_iter().chain(entry.get::<Option<Vec<i64>>>(3)?.into_iter().flatten()).collect())
}

/// Both tables, open for writing.
pub struct Items {
    table: Heap,
    pub agenda: Heap,
}

impl Items {
    /// Fails in a read-only transaction.
    pub fn open() -> Result<Self> {
        Ok(Self { table: Heap::open("queue_item")?, agenda: Heap::open("queue_agenda")? })
    }

    /// A cursor on `item_id`.
    pub fn by_id(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_item_pkey", 1)
    }

    /// By class and key.
    pub fn by_key(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_item_class_id_key_key", 2)
    }

    /// The agenda: by source alone, or by source, time and first item.
    pub fn entries(&self, keys: usize) -> Result<Cursor<'_>> {
        self.agenda.cursor("queue_agenda_order", keys)
    }

    /// Replaces a locked row. The caller sees to the agenda.
    pub fn save(&self, row: Row<'_>, item: Item<'_>) {
        let history = item.history.encode();
        let values: [_; COLUMNS] = [
            item.id.into(),
            item.class_id.into(),
            item.source_id.into(),
            item.weight.into(),
            item.due_at.into(),
            item.reads.into(),
            item.rate.into(),
            item.polled_at.into(),
            item.anchor.into(),
            item.claimed_at.into(),
            item.absent_until.into(),
            item.failing_since.into(),
            item.fetched_at.into(),
            item.leader.into(),
            item.affinity.into(),
            item.lead_weight.into(),
            item.turn.into(),
            item.attempts.into(),
            item.failures.into(),
            item.conditionals.into(),
            item.last_status.into(),
            item.sent_validator.into(),
            item.distrusted.into(),
            item.prompted.into(),
            item.key.into(),
            item.etag.into(),
            item.last_modified.into(),
            item.content_hash.into(),
            history.as_slice().into(),
            item.followers.into(),
            item.unheard.into(),
        ];
        self.table.update(row, &values);
    }

    /// Puts items on the agenda.
    pub fn enter(&self, source_id: i32, due_at: Timestamp, ids: &[i64]) {
        for ids in ids.chunks(ENTRY_ITEMS) {
            let others = (ids.len() > 1).then(|| ids[1..].to_vec());
            self.agenda.insert(&[due_at.into(), ids[0].into(), source_id.into(), others.into()]);
        }
    }

    /// Removes the entries that [`Self::enter`] made for just these items, which the caller has locked and moved. Any
    /// other is left to lapse, which costs a later claim a look at each item. `entries` is on all three keys.
    pub fn strike(&self, entries: &mut Cursor<'_>, source_id: i32, due_at: Timestamp, ids: &[i64]) -> Result<()> {
        for ids in ids.chunks(ENTRY_ITEMS) {
            for entry in entries.seek(&[source_id.into(), due_at.into(), ids[0].into()]) {
                if ids_in(entry)? == ids {
                    self.agenda.try_delete(entry);
                }
            }
        }
        Ok(())
    }

    /// Replaces a locked row, and moves its entry if its due time moved.
    pub fn save_moved(&self, entries: &mut Cursor<'_>, row: Row<'_>, item: Item<'_>) -> Result<bool> {
        let old: Timestamp = row.get(DUE_AT)?;
        let moved = item.due_at != old;
        if moved {
            self.strike(entries, item.source_id, old, &[item.id])?;
            self.enter(item.source_id, item.due_at, &[item.id]);
        }
        self.save(row, item);
        Ok(moved)
    }
}

/// Locks an item that is not leased, unless another transaction holds it.
pub fn lock_idle<'a>(by_id: &mut Cursor<'a>, id: i64, lease_is_void: bool) -> Result<Option<Row<'a>>> {
    match by_id.lock(&[id.into()], false, |row| Ok(lease_is_void || row.value(CLAIMED_AT).is_null()))? {
        Locked::Yes(row) => Ok(Some(row)),
        Locked::Busy | Locked::No => Ok(None),
    }
}
