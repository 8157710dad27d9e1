//! The rows of `queue_item`, and their entries in `queue_agenda`, which must follow every change of a due time.

use crate::model::error::Result;
use crate::model::queue::history::History;
use crate::model::queue::item::QueueItem;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::rows::Row;

/// The most items in one entry, which keeps it from being toasted.
const ENTRY_ITEMS: usize = 200;

/// Reads a row that has an item's columns.
pub fn read(row: Row<'_>) -> Result<QueueItem<'_>> {
    read_with(row, |row| Ok((row.get("key")?, row.get("etag")?, row.get("last_modified")?, row.get("content_hash")?)))
}

/// As [`read`], less the key, the validators and the hash, so that it can outlive the row.
pub fn read_numbers(row: Row<'_>) -> Result<QueueItem<'static>> {
    read_with(row, |_| Ok(("", None, None, None)))
}

/// An item's key, ETag, date and hash.
type Texts<'a> = (&'a str, Option<&'a str>, Option<&'a str>, Option<&'a [u8]>);

/// Reads the numbers, and leaves the texts to `texts`.
#[inline]
fn read_with<'r, 'a>(row: Row<'r>, texts: impl FnOnce(&mut ByName<'r>) -> Result<Texts<'a>>) -> Result<QueueItem<'a>> {
    let mut row = ByName::of(row);
    let mut item = QueueItem {
        id: row.get("item_id")?,
        class_id: row.get("class_id")?,
        source_id: row.get("source_id")?,
        weight: row.get("weight")?,
        due_at: row.get("due_at")?,
        reads: row.get("reads")?,
        rate: row.get("rate")?,
        polled_at: row.get("polled_at")?,
        anchor: row.get("anchor")?,
        claimed_at: row.get("claimed_at")?,
        absent_until: row.get("absent_until")?,
        failing_since: row.get("failing_since")?,
        fetched_at: row.get("fetched_at")?,
        leader: row.get("leader")?,
        affinity: row.get("affinity")?,
        lead_weight: row.get("lead_weight")?,
        turn: row.get("turn")?,
        attempts: row.get("attempts")?,
        failures: row.get("failures")?,
        conditionals: row.get("conditionals")?,
        last_status: row.get("last_status")?,
        sent_validator: row.get("sent_validator")?,
        distrusted: row.get("distrusted")?,
        prompted: row.get("prompted")?,
        key: "",
        etag: None,
        last_modified: None,
        content_hash: None,
        history: History::default(),
        followers: None,
        unheard: 0,
    };
    (item.key, item.etag, item.last_modified, item.content_hash) = texts(&mut row)?;
    (item.history, item.followers, item.unheard) =
        (History::decode(row.get("history")?)?, row.get("followers")?, row.get("unheard")?);
    Ok(item)
}

/// The items in an entry of the agenda.
pub fn ids_in(entry: Row<'_>) -> Result<Vec<i64>> {
    Ok([entry.get("item_id")?]
        .into_iter()
        .chain(entry.get::<Option<Vec<i64>>>("others")?.into_iter().flatten())
        .collect())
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
    pub fn save(&self, row: Row<'_>, item: QueueItem<'_>) {
        let history = item.history.encode();
        self.table.update(
            row,
            &[
                ("item_id", &item.id),
                ("class_id", &item.class_id),
                ("source_id", &item.source_id),
                ("weight", &item.weight),
                ("due_at", &item.due_at),
                ("reads", &item.reads),
                ("rate", &item.rate),
                ("polled_at", &item.polled_at),
                ("anchor", &item.anchor),
                ("claimed_at", &item.claimed_at),
                ("absent_until", &item.absent_until),
                ("failing_since", &item.failing_since),
                ("fetched_at", &item.fetched_at),
                ("leader", &item.leader),
                ("affinity", &item.affinity),
                ("lead_weight", &item.lead_weight),
                ("turn", &item.turn),
                ("attempts", &item.attempts),
                ("failures", &item.failures),
                ("conditionals", &item.conditionals),
                ("last_status", &item.last_status),
                ("sent_validator", &item.sent_validator),
                ("distrusted", &item.distrusted),
                ("prompted", &item.prompted),
                ("key", &item.key),
                ("etag", &item.etag),
                ("last_modified", &item.last_modified),
                ("content_hash", &item.content_hash),
                ("history", &history.as_slice()),
                ("followers", &item.followers),
                ("unheard", &item.unheard),
            ],
        );
    }

    /// Puts items on the agenda.
    pub fn enter(&self, source_id: i32, due_at: Timestamp, ids: &[i64]) {
        for ids in ids.chunks(ENTRY_ITEMS) {
            let others = (ids.len() > 1).then(|| ids[1..].to_vec());
            self.agenda.insert(&[
                ("due_at", &due_at),
                ("item_id", &ids[0]),
                ("source_id", &source_id),
                ("others", &others),
            ]);
        }
    }

    /// Removes the entries that [`Self::enter`] made for just these items, which the caller has locked and moved. Any
    /// other is left to lapse, which costs a later claim a look at each item. `entries` is on all three keys.
    pub fn strike(
        &self,
        memory: Memory<'_>,
        entries: &mut Cursor<'_>,
        source_id: i32,
        due_at: Timestamp,
        ids: &[i64],
    ) -> Result<()> {
        for ids in ids.chunks(ENTRY_ITEMS) {
            entries.seek(&[source_id.into(), due_at.into(), ids[0].into()]);
            while let Some(entry) = entries.next(memory) {
                if ids_in(entry)? == ids {
                    self.agenda.try_delete(entry);
                }
            }
        }
        Ok(())
    }

    /// Replaces a locked row, and moves its entry if its due time moved.
    pub fn save_moved(&self, entries: &mut Cursor<'_>, row: Row<'_>, item: QueueItem<'_>) -> Result<bool> {
        let old: Timestamp = row.get("due_at")?;
        let moved = item.due_at != old;
        if moved {
            self.strike(row.memory(), entries, item.source_id, old, &[item.id])?;
            self.enter(item.source_id, item.due_at, &[item.id]);
        }
        self.save(row, item);
        Ok(moved)
    }
}

/// Locks an item that is not leased, unless another transaction holds it.
pub fn lock_idle<'a, 'c: 'a>(
    memory: Memory<'a>,
    by_id: &mut Cursor<'c>,
    id: i64,
    lease_is_void: bool,
) -> Result<Option<Row<'a>>> {
    match by_id.lock(memory, &[id.into()], false, |row| Ok(lease_is_void || row.value("claimed_at").is_null()))? {
        Locked::Yes(row) => Ok(Some(row)),
        Locked::Busy | Locked::No => Ok(None),
    }
}
