//! Columns' values to and from the cells of the change log.

use super::column::{Column, Columns};
use crate::model::error::Result;
use crate::model::guard::entry::{Cell, Key};
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::IntoDatum;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::spi::Query;
use crate::pg::sys::text::{self, RawJson};
use crate::pg::sys::types::{Family, Type};

/// These columns of a row.
pub fn cells_of<'a>(row: &impl Columns<'a>, columns: &[Column]) -> Result<Vec<Cell>> {
    columns.iter().map(|column| cell_of(row, column)).collect()
}

#[inline]
pub fn cell_of<'a>(row: &impl Columns<'a>, column: &Column) -> Result<Cell> {
    let (kind, value) = (column.kind, row.get(column));
    Ok(match kind.family() {
        _ if value.is_null() => Cell::Null,
        Family::Integer => Cell::Integer(kind.number(value).unwrap_or_default() as i64),
        Family::Timestamptz => Cell::Time(value.get()?),
        _ => memory::with_current(|memory| kind.stored_json(memory, value).map(from_json))?,
    })
}

/// A row's key. Equal keys have equal cells, which are those of [`key_from_json`].
pub fn key_cells<'a>(row: &impl Columns<'a>, key: &[Column]) -> Result<Vec<Cell>> {
    let cell = |column: &Column| match column.kind.family() {
        Family::Integer => cell_of(row, column),
        _ => memory::with_current(|memory| column.kind.key_json(memory, row.get(column)).map(from_json)),
    };
    key.iter().map(cell).collect()
}

/// A key as `row_key` spells it. What is not an object is the key of no row.
pub fn key_from_json(key: Json<'_>) -> Key {
    Key::new(members(key))
}

pub fn members(object: Json<'_>) -> Vec<(String, Cell)> {
    let Json::Object(object) = object else { return Vec::new() };
    object.members().map(|(name, value)| (name.to_owned(), from_json(value))).collect()
}

fn from_json(json: Json<'_>) -> Cell {
    match json {
        Json::Null => Cell::Null,
        Json::Number(number) => Cell::from_digits(&number.text()),
        Json::String(string) => Cell::Text(string.to_owned()),
        Json::Encoded(raw) if raw.as_utf8().is_some() => Cell::Text(raw.as_utf8().unwrap_or_default().to_owned()),
        other => match text::raw_json(other) {
            RawJson::Utf8(json) => Cell::Json(json),
            RawJson::Undecoded { encoding, bytes } => Cell::Undecoded(Box::new((encoding, bytes))),
        },
    }
}

/// `None` for a cell that only PostgreSQL can read.
fn to_json<'a>(memory: Memory<'a>, cell: &'a Cell) -> Result<Option<Json<'a>>> {
    Ok(Some(match cell {
        Cell::Null | Cell::Source => Json::Null,
        Cell::Integer(number) => Json::integer(memory, *number),
        Cell::Text(string) => Json::String(string),
        Cell::Time(time) => Type::bare(Timestamp::type_oid()).json(memory, (*time).into())?,
        Cell::Json(json) => Json::parse(memory, json)?,
        Cell::Undecoded(_) => return Ok(None),
    }))
}

/// A version, as `portable_text` gives it.
pub fn to_text(cell: &Cell) -> Result<String> {
    match cell {
        Cell::Integer(number) => Ok(number.to_string()),
        _ => memory::with_current(|memory| {
            Ok(to_json(memory, cell)?.and_then(Json::unquoted).unwrap_or_default().into_owned())
        }),
    }
}

/// `{"column": value}`, or `None` for no cells.
pub fn to_object<'m>(memory: Memory<'m>, names: &[String], cells: &[Cell]) -> Result<Option<Json<'m>>> {
    if cells.is_empty() {
        return Ok(None);
    }
    let mut object = memory::with_current(|scratch| -> Result<_> {
        let mut members = Vec::with_capacity(cells.len());
        for (name, cell) in names.iter().zip(cells) {
            members.extend(to_json(scratch, cell)?.map(|json| (name.as_str(), json)));
        }
        Ok(Json::object(memory, members))
    })?;
    for (name, cell) in names.iter().zip(cells) {
        let Cell::Undecoded(text) = cell else { continue };
        let sql = "SELECT pg_catalog.jsonb_set($1, ARRAY[$2], pg_catalog.convert_from($3, $4::pg_catalog.name)::pg_catalog.jsonb)";
        let query = Query::stable(sql).bind(object).bind(name.as_str()).bind(&text.1[..]).bind(text.0.as_str());
        object = query.first(|row| Cells::from(row).copy(memory, 0).0.get())?.unwrap_or(object);
    }
    Ok(Some(object))
}
