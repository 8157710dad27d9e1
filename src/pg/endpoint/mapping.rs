//! From a body to the rows that the guard is given.

use super::keys;
use super::target::Target;
use crate::model::endpoint::{body, path};
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::settings::Absent;
use crate::model::time::Timestamp;
use crate::pg::guard::field::{Field, Given, Objects};
use crate::pg::guard::layout::Column;
use crate::pg::sys::backend::{check_for_interrupts, setting};
use crate::pg::sys::datum::IntoDatum;
use crate::pg::sys::jsonb::{Container, Json, JsonPath};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::types::{Family, Input, Type};

/// A row of an answer, under the names of the table's columns.
pub type Members<'a> = Vec<(&'a str, Json<'a>)>;

/// A column's path, and those that lead up to it.
struct ColumnPath<'a> {
    whole: JsonPath<'a>,
    ancestors: Vec<JsonPath<'a>>,
}

impl<'a> ColumnPath<'a> {
    fn parse(memory: Memory<'a>, text: &str) -> Self {
        let ancestors = path::ancestors(text).into_iter().map(|text| JsonPath::parse(memory, text));
        Self { whole: JsonPath::parse(memory, text), ancestors: ancestors.collect() }
    }

    /// The value of a path that found nothing because it ran into a null or an empty array: the source did speak.
    fn dead_end<'m>(&self, memory: Memory<'m>, column: &Column, row: Json<'_>) -> Option<Json<'m>> {
        match self.ancestors.iter().find_map(|path| path.find(memory, row).pop())? {
            Json::Null => Some(Json::Null),
            empty @ Json::Array(array) if array.members().next().is_none() => {
                Some(if column.kind.family() == Family::Container { empty } else { Json::Null })
            }
            _ => None,
        }
    }
}

pub struct Mapping<'a> {
    target: &'a Target<'a>,
    /// `None` for the whole body.
    rows: Option<JsonPath<'a>>,
    /// Each column that an answer may bring, the key's first, and its path unless it goes by name.
    columns: Vec<(&'a Column, Option<ColumnPath<'a>>)>,
    by_name: Objects<'a>,
    key_fields: Vec<Field>,
    parser: Input,
    is_utf8: bool,
}

impl<'a> Mapping<'a> {
    pub fn new(memory: Memory<'a>, target: &'a Target<'a>) -> Self {
        let (endpoint, guard) = (target.endpoint, &*target.guard);
        let path_of = |column: &Column| endpoint.columns.iter().find(|(name, _)| *name == column.name);
        // It is when we looked, so a member that merely has its name does not set it.
        let observed_at = Some(&guard.observed_at).filter(|column| path_of(column).is_some());
        let with_path = |column| (column, path_of(column).map(|(_, path)| ColumnPath::parse(memory, path)));
        let columns: Vec<_> = target.given_columns().chain(observed_at).map(with_path).collect();
        let named: Vec<Field> =
            columns.iter().filter(|(_, path)| path.is_none()).map(|(column, _)| Field::new(column)).collect();
        Self {
            target,
            rows: (endpoint.rows != "$").then(|| JsonPath::parse(memory, &endpoint.rows)),
            by_name: Objects::new(&target.table, named.iter()),
            columns,
            key_fields: keys::own_columns(guard).map(Field::new).collect(),
            parser: Input::new(Type::bare(Json::type_oid())),
            is_utf8: stores_utf8(),
        }
    }

    pub fn parse<'m>(&mut self, memory: Memory<'m>, body: &[u8]) -> Result<Json<'m>> {
        let text = body::clean(body);
        let text = if self.is_utf8 { text } else { body::to_ascii(&text).into() };
        self.parser.read(memory, Some(&text)).unwrap_or_else(|error| error.at("the body").rethrow()).get()
    }

    /// The rows in a body. A null that the path finds stands for no row, and an array for its elements, unless
    /// `columns` picks values from it by their places.
    pub fn rows<'m>(&self, memory: Memory<'m>, body: Json<'m>) -> Result<Vec<Json<'m>>> {
        let goes_by_place = self.target.endpoint.columns.iter().any(|(_, path)| path.contains("$["));
        let is_value = |(_, first)| !matches!(first, Json::Array(_) | Json::Object(_));
        let mut rows = Vec::new();
        for found in self.rows.map_or_else(|| vec![body], |path| path.find(memory, body)) {
            match found {
                Json::Array(array) if !(goes_by_place && array.members().next().is_some_and(is_value)) => {
                    rows.extend(array.members().map(|(_, row)| row));
                }
                row => rows.push(row),
            }
        }
        rows.retain(|row| !matches!(row, Json::Null));
        // An error that came with a 200 must not pass for an empty page.
        if rows.is_empty() && !self.has_place_for_rows(memory, body) {
            return Err(Kind::InvalidParameter.error(format!("the body has nothing at {}", self.target.endpoint.rows)));
        }
        Ok(rows)
    }

    /// Whether a body with no rows at least has the list that would hold them.
    fn has_place_for_rows(&self, memory: Memory<'_>, body: Json<'_>) -> bool {
        let path = &self.target.endpoint.rows;
        let end =
            ["[*]", "?(", ".*", ".keyvalue()"].iter().filter_map(|step| path.find(step)).min().unwrap_or(path.len());
        JsonPath::parse(memory, &path[..end])
            .find(memory, body)
            .iter()
            .any(|list| matches!(list, Json::Array(_) | Json::Object(_)))
    }

    /// What a row gives for each column. Rows count from 1.
    pub fn members<'m>(&mut self, memory: Memory<'m>, number: usize, row: Json<'m>) -> Result<Members<'m>>
    where
        'a: 'm,
    {
        check_for_interrupts();
        let mut named = if let Json::Object(row) = row { self.by_name.read(row)? } else { Vec::new() }.into_iter();
        let mut members = Vec::with_capacity(self.columns.len() + 3);
        let (guard, mut dead_ends) = (&self.target.guard, Vec::new());
        for &(column, ref path) in &self.columns {
            let value = match (path, path.is_none().then(|| named.next()).flatten()) {
                (Some(path), _) => one_value(memory, number, column, path.whole.find(memory, row))?,
                // Such as a repository's `owner`, which is not the name in its URL.
                (_, Some(Given::Json(Json::Object(_) | Json::Array(_))))
                    if guard.key.iter().any(|key| key.is(column)) =>
                {
                    None
                }
                (_, Some(Given::Json(value))) => Some(value),
                _ => None,
            };
            members.extend(value.map(|value| (column.name.as_str(), value)));
            if let Some(path) = path.as_ref().filter(|_| value.is_none() && guard.settings.absent != Absent::Default) {
                dead_ends.extend(path.dead_end(memory, column, row).map(|value| (column.name.as_str(), value)));
            }
        }
        // An error often comes with a null in place of its data.
        if !dead_ends.is_empty() && (self.has_values(row, &members) || !reports_error(row)) {
            members.extend(dead_ends);
        }
        Ok(members)
    }

    /// Whether a row says anything of its values. An error that came with a 200 must not pass for a row in which all is
    /// zero, or in which nothing changed.
    pub fn has_values(&self, row: Json<'_>, members: &Members<'_>) -> bool {
        let (guard, has) = (&self.target.guard, |column: &Column| members.iter().any(|(name, _)| *name == column.name));
        if self.target.feed_columns().any(has) {
            return true;
        }
        let Json::Object(row) = row else { return self.target.feed_columns().next().is_none() };
        let is_known = guard.key.iter().any(has) || row.members().next().is_none();
        let may_be_bare = guard.settings.absent == Absent::Default || self.target.feed_columns().next().is_none();
        guard.tombstone.iter().any(has) || may_be_bare && is_known && !reports_error(Json::Object(row))
    }

    /// Whether a row does not say that it has been deleted.
    pub fn is_live(&self, memory: Memory<'_>, members: &Members<'_>) -> Result<bool> {
        let Some(column) = &self.target.guard.tombstone else { return Ok(true) };
        let Some(&(_, mark)) = members.iter().find(|(name, _)| *name == column.name) else { return Ok(true) };
        Field::new(column).read(memory, 1, Given::Json(mark), true)?.map_or(Ok(true), |mark| column.says_live(mark))
    }

    /// The key of the item that a row is for; `None` if it names no part of a key.
    pub fn key(&mut self, memory: Memory<'_>, number: usize, members: &Members<'_>) -> Result<Option<String>> {
        let given: Vec<Given<'_>> = (self.key_fields.iter())
            .map(|field| members.iter().find(|(name, _)| *name == field.column.name))
            .map(|member| member.map_or(Given::Missing, |&(_, value)| Given::Json(value)))
            .collect();
        if given.iter().any(|given| matches!(given, Given::Missing)) {
            return Ok(None);
        }
        let key = keys::read_key(memory, &mut self.key_fields, number as i64, |place| given[place])?;
        keys::item_key(&self.target.guard, &key).map(Some)
    }
}

/// Whether the database can hold any character.
pub fn stores_utf8() -> bool {
    matches!(setting(c"server_encoding").as_deref(), Some("UTF8" | "SQL_ASCII"))
}

/// What a column's path found, as one value. Several fit only an array or JSON.
fn one_value<'m>(memory: Memory<'m>, number: usize, column: &Column, found: Vec<Json<'m>>) -> Result<Option<Json<'m>>> {
    let family = column.kind.family();
    match *found {
        [] => Ok(None),
        [one @ (Json::Array(_) | Json::Null)] => Ok(Some(one)),
        [one] if family != Family::Container || !column.kind.name().ends_with("[]") => Ok(Some(one)),
        _ if matches!(family, Family::Container | Family::Json) => Ok(Some(Json::array(memory, found))),
        _ => Err(Kind::InvalidParameter.error(format!(
            "row {number}: the path of column \"{}\" finds {} values",
            column.name,
            found.len()
        ))),
    }
}

/// A row as the guard takes it: of the endpoint's source, with this `key` if one is given, and dated when it was produced.
pub fn look<'m, 'j>(
    memory: Memory<'m>,
    target: &'j Target<'_>,
    members: impl IntoIterator<Item = (&'j str, Json<'j>)>,
    key: Option<Json<'j>>,
    produced_at: Timestamp,
) -> Result<Container<'m>> {
    let (guard, time) = (&*target.guard, produced_at.to_rfc3339());
    let mut members: Members<'_> = members.into_iter().collect();
    for column in [&guard.observed_at].into_iter().chain(&guard.source_as_of) {
        if !members.iter().any(|&(name, value)| name == column.name && !Given::Json(value).is_blank()) {
            members.push((&column.name, Json::String(&time)));
        }
    }
    // Of two members with one name, the later stands.
    members
        .extend(guard.source.iter().map(|column| (column.name.as_str(), Json::String(&target.endpoint.source_value))));
    if let Some(Json::Object(key)) = key {
        members.extend(key.members());
    }
    Ok(Json::object(memory, members).objects("row")?[0])
}

pub fn no_values(number: usize) -> Error {
    Kind::InvalidParameter.error(format!("row {number} has none of the table's feed columns"))
}

fn reports_error(row: Json<'_>) -> bool {
    let is_error = |(name, value)| body::names_an_error(name) && !matches!(value, Json::Null | Json::Bool(false));
    matches!(row, Json::Object(row) if row.members().any(is_error))
}
