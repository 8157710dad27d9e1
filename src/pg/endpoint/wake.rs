//! When each endpoint next has a request to make, so that a claim looks only at those that do.
//!
//! An entry is a hint, which may be early but is never late. Whoever makes an item due appends one, and the claim that
//! next serves the endpoint replaces them all with the truth.

use std::collections::HashMap;

use pgrx::pg_extern;

use super::duty;
use super::notes::{News, Note};
use crate::model::endpoint::url::split_origin;
use crate::model::error::{Result, invalid};
use crate::model::time::{Span, Timestamp};
use crate::pg::queue::source::Source;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::Text;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::{self, Scratch};
use crate::pg::sys::rows::Row;
use crate::pg::sys::table::Table;

const NOTES_SEEN: usize = 200;

/// The endpoints that a worker may serve.
pub struct Reach {
    /// Sorted; `None` for all.
    origins: Option<Vec<String>>,
    /// The source of each endpoint that has been looked up, if it is within reach.
    sources: HashMap<i32, Option<i32>>,
}

impl Reach {
    pub fn new(origins: Option<Elements<&str>>) -> Result<Self> {
        let spelt = |text: &str| {
            let origin = split_origin(text).filter(|(_, rest)| matches!(*rest, "" | "/")).map(|(origin, _)| origin);
            origin.ok_or_else(|| invalid("origins", "such as https://api.example", &format!("\"{text}\"")))
        };
        let mut origins =
            origins.map(|origins| origins.0.into_iter().map(spelt).collect::<Result<Vec<_>>>()).transpose()?;
        origins.iter_mut().for_each(|origins| origins.sort_unstable());
        Ok(Self { origins, sources: HashMap::new() })
    }

    /// An endpoint's source; `None` if it is out of reach or has been dropped.
    pub fn source_of(&mut self, class_id: i32) -> Result<Option<i32>> {
        if let Some(&known) = self.sources.get(&class_id) {
            return Ok(known);
        }
        let found = Table::own("endpoint")?.cursor("endpoint_pkey", 1)?.first(&[&class_id], |row| {
            let origin: String = row.get("origin")?;
            let is_listed = self.origins.as_ref().is_none_or(|origins| origins.binary_search(&origin).is_ok());
            Ok(is_listed.then_some(row.get("source_id")?))
        })?;
        Ok(*self.sources.entry(class_id).or_insert(found.flatten()))
    }

    /// As [`Self::source_of`], but `None` for an endpoint that has been looked up before.
    pub fn first_meeting(&mut self, class_id: i32) -> Result<Option<i32>> {
        if self.sources.contains_key(&class_id) { Ok(None) } else { self.source_of(class_id) }
    }

    /// A source's endpoints that are within reach.
    pub fn classes_of(&mut self, source: &Source) -> Result<Vec<i32>> {
        let mut classes = Vec::new();
        for class in source.classes()?.iter().filter(|class| class.of_endpoint) {
            classes.extend(self.source_of(class.id)?.map(|_| class.id));
        }
        Ok(classes)
    }
}

/// Deletes an endpoint's entries. What its lanes are then found to hold must be entered afresh.
pub fn clear(table: &Heap, class_id: i32) -> Result<()> {
    let (mut cursor, mut scratch) = (table.cursor("endpoint_wake_pkey", 1)?, Scratch::new());
    cursor.seek(&[class_id.into()]);
    while scratch.run(|memory| cursor.next(memory).map(|row| table.try_delete(row)).is_some()) {}
    Ok(())
}

/// How long a worker may sleep. With `due_by`, it counts only work that was due by then and waits only for tokens.
#[pg_extern(sql = false)]
fn next_request_in(
    source: Option<Text>,
    at: Option<Timestamp>,
    origins: Option<Elements<&str>>,
    due_by: Option<Timestamp>,
) -> SqlResult<Option<Span>> {
    duty::require("next_request_in", "claim")?;
    let (at, mut reach, table) = (write_time(at)?, Reach::new(origins)?, Table::own("endpoint_wake")?);
    let classes = source.map(|name| reach.classes_of(&Source::named(&name)?)).transpose()?;
    // That a row has gone makes no request, and that note may be waiting for a lease to end.
    let is_work = |row: Row<'_>| Ok(Note::read(row)?.news != News::Gone);
    let first_notes =
        Table::own("endpoint_note")?.cursor("endpoint_note_pkey", 0)?.map_some(NOTES_SEEN, &[], is_work)?;
    if first_notes.contains(&true) || first_notes.len() == NOTES_SEEN {
        return Ok(Some(Span::ZERO));
    }
    let time = |entry: Row<'_>| -> Result<Option<Timestamp>> {
        let due_at: Option<Timestamp> = entry.get("due_at")?;
        let counts = due_by.is_none_or(|due_by| due_at.is_some_and(|due_at| due_at <= due_by));
        Ok(counts.then_some(entry.get("wake_at")?))
    };
    let mut first = None::<Timestamp>;
    for class_id in classes.iter().flatten() {
        let times = table.cursor("endpoint_wake_pkey", 1)?.map(&[class_id], time)?;
        first = times.into_iter().flatten().chain(first).min();
    }
    if classes.is_none() {
        let mut cursor = table.cursor("endpoint_wake_order", 0)?;
        cursor.seek(&[]);
        first = memory::with_current(|memory| -> Result<_> {
            while let Some(entry) = cursor.next(memory) {
                if let Some(time) = time(entry)?
                    && reach.source_of(entry.get("class_id")?)?.is_some()
                {
                    return Ok(Some(time));
                }
            }
            Ok(None)
        })?;
    }
    Ok(first.map(|first| first.max(at) - at))
}
