//! Notes: what writers and readers of a table leave for its endpoints. They only append, so they never wait for a
//! worker, nor fail because of one.

use super::definition::{Endpoint, covers};
use crate::model::endpoint::key::{self, LISTING};
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{random, unique_id};
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Row;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum News {
    /// `request_refresh` was called for it then.
    Requested(Timestamp),
    /// It was read then, over its budget or disputed.
    Overdue { read_at: Timestamp, is_disputed: bool },
    /// It is a new live row, as of then.
    Came(Option<Timestamp>),
    /// Another path has written it.
    Seen { as_of: Option<Timestamp>, changed: bool },
    /// It is no longer a live row of this source.
    Gone,
}

/// A row of `endpoint_note`, less its class.
pub struct Note {
    pub key: String,
    pub key_hash: Option<i64>,
    pub news: News,
}

impl Note {
    pub fn file(&self, class_id: i32) -> Result<()> {
        let (news, at) = match self.news {
            News::Requested(at) => ("requested", Some(at)),
            News::Overdue { read_at, is_disputed } => (if is_disputed { "disputed" } else { "overdue" }, Some(read_at)),
            News::Came(as_of) => ("came", as_of),
            News::Seen { as_of, changed } => (if changed { "changed" } else { "seen" }, as_of),
            News::Gone => ("gone", None),
        };
        Heap::open("endpoint_note")?.insert(&[
            ("id", &unique_id()),
            ("at", &at),
            ("key_hash", &self.key_hash),
            ("class_id", &class_id),
            ("is_write", &!matches!(self.news, News::Requested(_) | News::Overdue { .. })),
            ("news", &news),
            ("key", &self.key.as_str()),
        ]);
        Ok(())
    }

    pub fn read(row: Row<'_>) -> Result<Self> {
        // A row may be dated at any time at all.
        let at = row.get::<Option<Timestamp>>("at")?.filter(|at| at.checked("at").is_ok());
        let news = match (row.get("news")?, at) {
            ("requested", Some(at)) => News::Requested(at),
            (news @ ("overdue" | "disputed"), Some(read_at)) => {
                News::Overdue { read_at, is_disputed: news == "disputed" }
            }
            ("came", _) => News::Came(at),
            ("gone", _) => News::Gone,
            (news, _) => News::Seen { as_of: at, changed: news == "changed" },
        };
        Ok(Self { key: row.get("key")?, key_hash: row.get("key_hash")?, news })
    }
}

/// Counts sampled reads of a row toward its endpoint's demand. One that `is_overdue` also hurries its poll.
pub fn note_read(
    guard_id: i64,
    key: Json<'_>,
    source_value: &str,
    field_class: &str,
    reads: f64,
    (is_overdue, is_disputed): (bool, bool),
    at: Timestamp,
) -> Result<()> {
    let endpoints = Endpoint::of_rows(guard_id, Some(source_value))?;
    let Some(endpoint) = endpoints.iter().find(|endpoint| covers(endpoint.field_classes.as_deref(), field_class))
    else {
        return Ok(());
    };
    let part = |name: &str| key.member(name).and_then(Json::unquoted).unwrap_or_default().into_owned();
    let key = match endpoint.is_listing() {
        true => LISTING.to_owned(),
        false => key::join(endpoint.key_columns.iter().map(|column| part(column)).collect()),
    };
    // The queue counts whole reads. Rounding at random keeps the mean.
    let (keys, counts) = (vec![key.as_str()], vec![(reads + random()) as i64]);
    Heap::open("queue_read")?.insert(&[
        ("class_id", &endpoint.class_id),
        ("at", &at),
        ("keys", &keys),
        ("counts", &counts),
        ("id", &unique_id()),
    ]);
    let news = News::Overdue { read_at: at, is_disputed };
    if is_overdue { Note { key, key_hash: None, news }.file(endpoint.class_id) } else { Ok(()) }
}
