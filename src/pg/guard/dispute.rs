//! Disputes: the columns of a row whose values only arrival chose, or that a dropped patch contradicted.

use super::column::{Column, Columns};
use super::layout::Guard;
use super::writer::Writer;
use super::{current, pending};
use crate::model::error::Result;
use crate::pg::sys::jsonb::Json;

impl Writer {
    /// Disputes the `raised` columns of a row, and no longer the `settled` ones. Says whether it settled any.
    #[inline]
    pub fn dispute<'a>(
        &self,
        row: &impl Columns<'a>,
        raised: &[&Column],
        settled: impl Fn(&Column) -> bool,
    ) -> Result<bool> {
        let guard = &*self.guard;
        let ask = || Ok(pending::has_disputes() || current::any("dispute", guard.id())?);
        if raised.is_empty() && !self.any_dispute.get_or_ask(ask)? {
            return Ok(false);
        }
        let key = guard.key_text(row)?;
        let before = match pending::dispute(guard.id(), &key) {
            Some(columns) => columns,
            None => current::find("dispute", &[&guard.id(), &key], |row| Ok(names(row.get("columns")?)))?
                .unwrap_or_default(),
        };
        // Any other name, such as that of a column since renamed, stands for the whole row.
        let is_settled = |name: &&String| match guard.values.iter().find(|column| column.name == **name) {
            Some(column) => settled(column),
            None => guard.values.iter().all(&settled),
        };
        let mut after: Vec<String> = before.iter().filter(|name| !is_settled(name)).cloned().collect();
        let settles = after.len() < before.len();
        after.extend(raised.iter().map(|column| column.name.clone()));
        after.sort_unstable();
        after.dedup();
        if after != before {
            self.note(|pending| drop(pending.disputes.insert(key, after)));
        }
        Ok(settles)
    }
}

/// The names in a stored dispute.
pub fn names(columns: Json<'_>) -> Vec<String> {
    let Json::Array(columns) = columns else { return Vec::new() };
    columns.members().filter_map(|(_, name)| name.unquoted().map(String::from)).collect()
}

/// Whether a dispute of these columns touches a class. With none, it is about the row as a whole.
pub fn touches(guard: &Guard, disputed: &[String], class: Option<usize>) -> bool {
    let is_of = |columns: &[Column], name: &String| columns.iter().any(|column| column.name == *name);
    let elsewhere = |class: usize, name| {
        !is_of(&guard.classes[class].1, name) && guard.classes.iter().any(|(_, columns)| is_of(columns, name))
    };
    disputed.iter().any(|name| class.is_none_or(|class| !elsewhere(class, name)))
}
