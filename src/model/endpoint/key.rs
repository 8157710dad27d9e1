//! A row's key as its queue item has it: the text of its one column, or else a JSON array of those of several.
//! The source column is left out. It is a stored format.

use std::borrow::Cow;

/// In bytes: an index entry holds 2,700.
pub const LONGEST_KEY: usize = 2_000;
/// A listing is one item.
pub const LISTING: &str = crate::model::names::EMPTY;

pub fn join(mut parts: Vec<String>) -> String {
    if parts.len() == 1 { parts.remove(0) } else { serde_json::to_string(&parts).unwrap_or_default() }
}

/// The parts of a key that has this many.
pub fn split(key: &str, count: usize) -> Vec<Cow<'_, str>> {
    if count == 1 {
        return vec![key.into()];
    }
    let mut parts: Vec<Cow<'_, str>> = serde_json::from_str(key).unwrap_or_default();
    parts.resize(count, Cow::Borrowed(LISTING));
    parts
}
