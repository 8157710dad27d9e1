//! The rows of answers that are kept: a listing's earlier pages, and content that a 304 may vouch for.
//! Only the holder of an item's lock touches them.

use crate::model::error::Result;
use crate::model::queue::item::QueueItem;
use crate::model::time::Timestamp;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{Memory, Scratch};

/// `endpoint_page`, open for writing.
pub struct Pages(Heap);

impl Pages {
    pub fn open() -> Result<Self> {
        Heap::open("endpoint_page").map(Self)
    }

    pub fn cursor(&self) -> Result<Cursor<'_>> {
        self.0.cursor("endpoint_page_pkey", 3)
    }

    /// A page's rows, and when they were produced. Pages count from 0.
    pub fn read<'m, 'c: 'm>(
        memory: Memory<'m>,
        cursor: &mut Cursor<'c>,
        item: &QueueItem<'_>,
        page: u32,
    ) -> Result<Option<(Json<'m>, Timestamp)>> {
        let row = cursor.seek(&[item.class_id.into(), item.id.into(), (page as i32).into()]).next(memory);
        row.map(|row| Ok((row.get("rows")?, row.get("produced_at")?))).transpose()
    }

    /// Adds or replaces a page.
    pub fn save(
        &self,
        memory: Memory<'_>,
        cursor: &mut Cursor<'_>,
        item: &QueueItem<'_>,
        page: u32,
        (rows, produced_at): (Json<'_>, Timestamp),
    ) -> Result<()> {
        let page = page as i32;
        let fields = [
            ("item_id", &item.id as _),
            ("produced_at", &produced_at as _),
            ("class_id", &item.class_id as _),
            ("page", &page as _),
            ("rows", &rows as _),
        ];
        match cursor.lock(memory, &[item.class_id.into(), item.id.into(), page.into()], true, |_| Ok(true))? {
            Locked::Yes(row) => self.0.update(row, &fields),
            _ => self.0.insert(&fields),
        };
        Ok(())
    }
}

/// Deletes an item's rows from a table whose key begins with its class and its id.
pub fn forget(table: &str, class_id: i32, item_id: i64) -> Result<()> {
    let (index, table, mut scratch) = (format!("{table}_pkey"), Heap::open(table)?, Scratch::new());
    let mut cursor = table.cursor(&index, 2)?;
    cursor.seek(&[class_id.into(), item_id.into()]);
    while scratch.run(|memory| cursor.next(memory).map(|row| table.delete(row)).is_some()) {}
    Ok(())
}
