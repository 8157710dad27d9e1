//! Keys, between rows, JSON and the queue's items.

use crate::model::endpoint::key;
use crate::model::error::{Kind, Result};
use crate::pg::guard::field::{Field, Given};
use crate::pg::guard::layout::{Column, Columns, Guard};
use crate::pg::sys::datum::Value;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::types::Family;

/// The key's columns, less the source's.
pub fn own_columns(guard: &Guard) -> impl Iterator<Item = &Column> {
    guard.key.iter().filter(|column| !guard.source.as_ref().is_some_and(|source| source.is(column)))
}

/// The key of a row's item.
pub fn item_key<'a>(guard: &Guard, row: &impl Columns<'a>) -> Result<String> {
    let parts = own_columns(guard).map(|column| Ok(column.source_text(row.get(column))?.into_owned()));
    Ok(key::join(parts.collect::<Result<_>>()?))
}

/// A key column's text as `row_key` has it.
pub fn part_json<'a>(memory: Memory<'a>, column: &Column, text: &'a str) -> Result<Json<'a>> {
    Ok(match (column.kind.family(), text.parse::<i64>()) {
        (Family::Integer | Family::Numeric, Ok(number)) => Json::integer(memory, number),
        (Family::Numeric, _) if text.parse::<f64>().is_ok_and(f64::is_finite) => Json::parse(memory, text)?,
        (Family::Bool, _) => Json::Bool(text == "true"),
        _ => Json::String(text),
    })
}

/// Some columns of a row.
pub struct Partial<'a>(pub Vec<(usize, Value<'a>)>);

impl<'a> Columns<'a> for Partial<'a> {
    fn get(&self, column: &Column) -> Value<'a> {
        let found = self.0.iter().find(|(index, _)| *index == column.index);
        found.map_or(Value::null(column.kind.oid()), |&(_, value)| value)
    }
}

/// Reads a key that came as JSON into its columns' types, as `ingest` would. Rows count from 1.
pub fn read_key<'a>(
    memory: Memory<'a>,
    fields: &mut [Field],
    number: i64,
    given: impl Fn(usize) -> Given<'a>,
) -> Result<Partial<'a>> {
    let read = |(place, field): (usize, &mut Field)| {
        let value = if given(place).is_blank() { None } else { field.read(memory, number, given(place), true)? };
        let lacking = || field.error(Kind::NullValue, number, "is missing or blank", "Every row needs its whole key.");
        Ok((field.column.index, value.filter(|value| !value.is_null()).ok_or_else(lacking)?))
    };
    Ok(Partial(fields.iter_mut().enumerate().map(read).collect::<Result<_>>()?))
}
