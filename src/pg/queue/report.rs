//! Reports: what a call leaves for the next holder of a source's gate, in place of waiting for it.

use crate::model::error::Result;
use crate::model::queue::limits::Quota;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::unique_id;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;

/// A row of `queue_report`, less its source and class.
#[derive(Clone, Copy)]
pub struct GateReport {
    pub at: Timestamp,
    pub items: i64,
    pub answers: i64,
    pub not_modified: i64,
    /// Whether content came that was not just a check on a validator.
    pub modified: bool,
    /// When the newest content had left the origin.
    pub served_at: Option<Timestamp>,
    pub quota: Option<Quota>,
}

impl GateReport {
    /// A report of nothing.
    pub fn new(at: Timestamp) -> Self {
        Self { at, items: 0, answers: 0, not_modified: 0, modified: false, served_at: None, quota: None }
    }

    /// Reports that a class has this many more items, unless that is none.
    pub fn file_count(source_id: i32, class_id: i32, items: i64, at: Timestamp) -> Result<()> {
        if items == 0 { Ok(()) } else { Self { items, ..Self::new(at) }.file(source_id, class_id) }
    }

    pub fn file(self, source_id: i32, class_id: i32) -> Result<()> {
        Heap::open("queue_report")?.insert(&[
            ("source_id", &source_id),
            ("class_id", &class_id),
            ("at", &self.at),
            ("items", &self.items),
            ("answers", &self.answers),
            ("not_modified", &self.not_modified),
            ("modified", &self.modified),
            ("served_at", &self.served_at),
            ("last_request", &self.quota.map(|quota| quota.last_request)),
            ("quota_until", &self.quota.map(|quota| quota.until)),
            ("id", &unique_id()),
        ]);
        Ok(())
    }

    /// Takes out a source's reports, oldest first, each with its class.
    pub fn take_all(source_id: i32) -> Result<Vec<(i32, Self)>> {
        let (table, mut scratch, mut reports) = (Heap::open("queue_report")?, Scratch::new(), Vec::new());
        let mut cursor = table.cursor("queue_report_pkey", 1)?;
        cursor.seek(&[source_id.into()]);
        let mut take_one = |memory: Memory<'_>| -> Result<bool> {
            let Some(row) = cursor.next(memory) else { return Ok(false) };
            if table.try_delete(row) {
                reports.push((row.get("class_id")?, Self::read(row)?));
            }
            Ok(true)
        };
        while scratch.run(&mut take_one)? {}
        Ok(reports)
    }

    fn read(row: Row<'_>) -> Result<Self> {
        let mut row = ByName::of(row);
        Ok(Self {
            at: row.get("at")?,
            items: row.get("items")?,
            answers: row.get("answers")?,
            not_modified: row.get("not_modified")?,
            modified: row.get("modified")?,
            served_at: row.get("served_at")?,
            quota: read_quota(&mut row)?,
        })
    }
}

/// The two columns that a report and a gate both have.
pub fn read_quota(row: &mut ByName<'_>) -> Result<Option<Quota>> {
    let columns = row.get::<Option<i64>>("last_request")?.zip(row.get("quota_until")?);
    Ok(columns.map(|(last_request, until)| Quota { last_request, until }))
}
