//! The hash under which a row's learnt rate is filed, straight from its columns.
//!
//! It is the hash of the key as `jsonb` prints it, and to build and print that would cost ten times the verdict.

use super::column::{Column, Columns};
use crate::model::error::Result;
use crate::model::rate::learner::KeyHasher;
use crate::pg::sys::types::Family;

pub struct KeyHash {
    /// The state after the text that comes before the first value.
    start: KeyHasher,
    /// Each column in the order of `jsonb`, and the text after its value. Empty if some column needs the long way.
    parts: Vec<(Column, String)>,
}

impl KeyHash {
    pub fn new(mut key: Vec<Column>) -> Self {
        key.sort_by(|left, right| (left.name.len(), &left.name).cmp(&(right.name.len(), &right.name)));
        let suits = |column: &Column| {
            matches!(column.kind.family(), Family::Text | Family::Integer)
                && column.name.is_ascii()
                && is_plain(&column.name)
        };
        let quote = |column: &Column| if column.kind.family() == Family::Text { "\"" } else { "" };
        let opening = |column: &Column| format!("\"{}\": {}", column.name, quote(column));
        let part = |(place, column): (usize, &Column)| {
            let next = key.get(place + 1).map_or("}".to_owned(), |next| format!(", {}", opening(next)));
            (column.clone(), format!("{}{next}", quote(column)))
        };
        Self {
            start: KeyHasher::new().write(format!("{{{}", opening(&key[0])).as_bytes()),
            parts: if key.iter().all(suits) { key.iter().enumerate().map(part).collect() } else { Vec::new() },
        }
    }

    /// `None` if this key needs the long way.
    #[inline(always)]
    pub fn of<'a>(&self, row: &impl Columns<'a>) -> Result<Option<i64>> {
        let mut hasher = Some(self.start).filter(|_| !self.parts.is_empty());
        for (column, after) in &self.parts {
            let (value, mut digits) = (row.get(column), itoa::Buffer::new());
            let text = match column.kind.family() {
                Family::Text => value.get::<Option<&str>>()?.filter(|text| is_plain(text)),
                _ => column.kind.number(value).map(|number| digits.format(number as i64)),
            };
            hasher = hasher.zip(text).map(|(hasher, text)| hasher.write(text.as_bytes()).write(after.as_bytes()));
        }
        Ok(hasher.map(|hasher| hasher.finish()))
    }
}

/// Whether JSON spells it as it is.
#[inline(always)]
fn is_plain(text: &str) -> bool {
    text.bytes().fold(true, |plain, byte| plain & (byte >= b' ') & (byte != b'"') & (byte != b'\\'))
}
