//! The rows of `queue_item`.

use super::agenda::{Agenda, Lane};
use crate::model::error::Result;
use crate::model::queue::history::History;
use crate::model::queue::item::QueueItem;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::rows::Row;

/// Reads a row that has an item's columns.
pub fn read(row: Row<'_>) -> Result<QueueItem<'_>> {
    let item = read_with(row, |row| {
        Ok((row.get("key")?, row.get("etag")?, row.get("last_modified")?, row.get("content_hash")?))
    })?;
    Ok(QueueItem { progress: if item.of_endpoint { row.get("progress")? } else { None }, ..item })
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
        ..QueueItem::default()
    };
    (item.key, item.etag, item.last_modified, item.content_hash) = texts(&mut row)?;
    (item.history, item.followers, item.unheard) =
        (History::decode(row.get("history")?)?, row.get("followers")?, row.get("unheard")?);
    (item.of_endpoint, item.request_number, item.absent_since) =
        (row.get("of_endpoint")?, row.get("request_number")?, row.get("absent_since")?);
    (item.wanted_at, item.key_hash) = (row.get("wanted_at")?, row.get("key_hash")?);
    Ok(item)
}

/// The items and their agenda, open for writing.
pub struct Items {
    table: Heap,
    pub agenda: Agenda,
}

impl Items {
    /// Fails in a read-only transaction.
    pub fn open() -> Result<Self> {
        Ok(Self { table: Heap::open("queue_item")?, agenda: Agenda::open()? })
    }

    /// A cursor on `item_id`.
    pub fn by_id(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_item_pkey", 1)
    }

    /// By class and key.
    pub fn by_key(&self) -> Result<Cursor<'_>> {
        self.table.cursor("queue_item_class_id_key_key", 2)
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
                ("of_endpoint", &item.of_endpoint),
                ("request_number", &item.request_number),
                ("absent_since", &item.absent_since),
                ("wanted_at", &item.wanted_at),
                ("key_hash", &item.key_hash),
                ("progress", &item.progress),
            ],
        );
    }

    /// Replaces a locked row, and moves its entry if its place on the agenda moved.
    pub fn save_moved(&self, entries: &mut Cursor<'_>, row: Row<'_>, item: QueueItem<'_>) -> Result<bool> {
        let (lane, due_at) = (Lane::of_row(row)?, row.get("due_at")?);
        let moved = (Lane::of(&item), item.due_at) != (lane, due_at);
        if moved {
            self.agenda.strike(row.memory(), entries, lane, due_at, &[item.id])?;
            self.agenda.place(&item)?;
        }
        self.save(row, item);
        Ok(moved)
    }

    /// Deletes a locked row. Its entry is left to lapse.
    pub fn delete(&self, row: Row<'_>) {
        self.table.delete(row);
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

/// The item that an entry of the agenda names, unless the entry has lapsed.
pub fn entered<'a, 'c: 'a>(
    memory: Memory<'a>,
    by_id: &mut Cursor<'c>,
    id: i64,
    due_at: Timestamp,
) -> Result<Option<QueueItem<'a>>> {
    match by_id.seek(&[id.into()]).next(memory) {
        Some(row) if row.get::<Timestamp>("due_at")? == due_at => read(row).map(Some),
        _ => Ok(None),
    }
}
