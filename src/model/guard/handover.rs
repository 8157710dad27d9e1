//! When a key may have changed hands, going by its log. That covers the time before its table had its policies.

use std::collections::HashMap;

use super::entry::{Entry, Layout};
use super::outcome::Outcome;
use crate::model::time::Timestamp;

/// The last of a key's entries, given in order, that may have brought another value to a column that policies read.
///
/// An entry that lacks one of those may have it under a former name: any of its columns that `is_gone`.
pub fn last<'a>(
    entries: impl Iterator<Item = (&'a Layout, &'a Entry)>,
    watched: &[String],
    source_column: Option<&str>,
    is_gone: impl Fn(&str) -> bool,
) -> Option<&'a Entry> {
    let (mut known, mut last) = (HashMap::new(), None);
    let mut source = None;
    for (layout, entry) in entries {
        let is_logged = |name: &String| {
            source_column == Some(name) || layout.classes.iter().any(|(_, columns)| columns.contains(name))
        };
        let lacks_any = !watched.iter().all(is_logged);
        let before = source.replace(&entry.source);
        let mut may_differ = before.is_some_and(|before| *before != entry.source);
        for change in &entry.changes {
            let Some((_, columns)) = layout.class_of(change) else {
                // The key is new once more, with values that the log does not have.
                may_differ |= before.is_some();
                continue;
            };
            may_differ |= change.outcome == Outcome::Revived && lacks_any;
            let cells = columns.iter().zip(&change.old).chain(columns.iter().zip(&change.new));
            for (name, cell) in cells.filter(|(name, _)| watched.contains(name) || lacks_any && is_gone(name)) {
                // A repair does not keep the value that it replaced.
                may_differ |= known.insert(name, cell).map_or(entry.is_repair, |before| before != cell);
            }
        }
        last = may_differ.then_some(entry).or(last);
    }
    last
}

/// If a key's first entry is its row's insert, the moment before. Writes rejected until then may be anyone's.
pub fn unowned_until(first: &Entry) -> Option<Timestamp> {
    let is_insert = first.changes.iter().any(|change| change.class.is_none());
    first.logged_at.filter(|_| is_insert).map(|at| Timestamp(at.0.saturating_sub(1)))
}
