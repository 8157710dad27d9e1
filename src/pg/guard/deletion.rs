//! The record of a DELETE that carried no version.
//!
//! Such a delete takes whatever version is stored, so a put of that version may be its replayed past or its future.
//! In the DELETE's own transaction the put takes it back: that is how many loaders merge.

use super::column::Columns;
use super::writer::Writer;
use super::{current, pending};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::time::Timestamp;
use crate::pg::sys::transaction;

pub struct Deletion {
    /// Whether the running transaction made it.
    pub is_own: bool,
    /// The row's times before the DELETE.
    pub dates: Dates,
    pub valid_until: Option<Timestamp>,
}

impl Writer {
    /// The DELETE with no version that made this tombstone, if one did.
    pub fn deletion_of<'a>(&self, tombstone: &impl Columns<'a>) -> Result<Option<Deletion>> {
        let guard = &self.guard;
        if !self.any_deletion.get_or_ask(|| Deletion::any(guard.id()))? {
            return Ok(None);
        }
        Deletion::find(guard.id(), &guard.key_text(tombstone)?, guard.dates(tombstone)?.stored())
    }
}

impl Deletion {
    pub fn any(guard: i64) -> Result<bool> {
        pending::flush_deletions();
        current::any("unversioned_delete", guard)
    }

    /// The DELETE that made a key's tombstone. One of another date has since been replaced.
    pub fn find(guard: i64, key: &str, tombstone_date: Timestamp) -> Result<Option<Self>> {
        pending::flush_deletions();
        let found = current::find("unversioned_delete", &[&guard, &key], |row| {
            let dates = Dates { observed_at: row.get("observed_at")?, source_as_of: row.get("source_as_of")? };
            let deletion = Self {
                is_own: transaction::is_own(row.get("transaction")?),
                dates,
                valid_until: row.get("valid_until")?,
            };
            Ok((row.get::<Timestamp>("date")? == tombstone_date).then_some(deletion))
        });
        found.map(Option::flatten)
    }
}
