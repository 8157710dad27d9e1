//! One column's values as users hand them in, in JSON or in a staging table.

use super::column::Column;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::headings::match_headings;
use crate::model::guard::{date_order, unix_time, wall_clock};
use crate::model::time::Timestamp;
use crate::pg::sys::datum::{IntoDatum, Value};
use crate::pg::sys::error;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::{Family, Input, Type};

const NUMBERS: &str = "Write a number with a decimal point, and with no thousands separator, unit or currency. For no \
                       value, leave the cell empty or send null.";
const TIMES: &str = "Spell a date as 2026-01-31, and a time as 2026-01-31 14:00+01. For dates such as 31/01/2026, \
                     SET datestyle = 'ISO, DMY'.";

/// One value as it was handed in.
#[derive(Clone, Copy)]
pub enum Given<'a> {
    Missing,
    Json(Json<'a>),
    Staged(Value<'a>, Type),
}

impl<'a> Given<'a> {
    /// Its text, if it is a string or a cell of text.
    #[inline]
    pub fn text(self) -> Option<&'a str> {
        match self {
            Self::Json(Json::String(text)) => Some(text),
            Self::Staged(value, kind) if kind.family() == Family::Text => value.get().ok().flatten(),
            _ => None,
        }
    }

    /// Whether it is an empty cell, which COPY gives as NULL and a CSV reader as an empty string.
    fn is_empty(self) -> bool {
        match self {
            Self::Json(Json::String(text)) => text.is_empty(),
            Self::Staged(value, kind) => value.is_null() || kind.family() == Family::Text && value.get() == Ok(""),
            _ => false,
        }
    }

    fn is_number(self) -> bool {
        match self {
            Self::Staged(_, kind) => !matches!(kind.family(), Family::Text | Family::PaddedText),
            other => matches!(other, Self::Json(Json::Number(_))),
        }
    }

    pub fn is_blank(self) -> bool {
        match self {
            Self::Missing | Self::Json(Json::Null) => true,
            Self::Json(Json::String(text)) => trim(text).is_empty(),
            Self::Json(_) => false,
            Self::Staged(value, kind) => {
                let is_spaces = |text: &str| trim(text).is_empty();
                value.is_null()
                    || match kind.family() {
                        Family::Text => value.get().is_ok_and(is_spaces),
                        Family::PaddedText => memory::with_current(|memory| {
                            kind.output(memory, value).is_ok_and(|text| text.is_some_and(is_spaces))
                        }),
                        _ => false,
                    }
            }
        }
    }
}

/// Without the spaces of any width that surround it.
#[inline]
fn trim(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

/// Whether an object is what a CSV reader makes of a spreadsheet's empty row.
pub fn is_empty_row(object: Container<'_>) -> bool {
    let mut members = object.members().peekable();
    members.peek().is_some() && members.all(|(_, value)| Given::Json(value).is_blank())
}

/// Finds the fields among headings, and among the members of objects.
pub struct Objects<'t> {
    table: &'t Table,
    wanted: Vec<String>,
    /// The last object's names, and each field's place among them. Most objects of a batch are alike.
    last: Option<(Vec<String>, Vec<Option<usize>>)>,
}

impl<'t> Objects<'t> {
    pub fn new<'f>(table: &'t Table, fields: impl Iterator<Item = &'f Field>) -> Self {
        Self { table, wanted: fields.map(|field| field.column.name.clone()).collect(), last: None }
    }

    /// Each field's place among `headings`.
    pub fn places(&self, headings: &[&str]) -> Result<Vec<Option<usize>>> {
        let wanted: Vec<&str> = self.wanted.iter().map(String::as_str).collect();
        match_headings(&wanted, headings, |name| self.table.shape().find(name).is_some())
    }

    /// What an object gives for each field.
    pub fn read<'a>(&mut self, object: Container<'a>) -> Result<Vec<Given<'a>>> {
        let mut members = Vec::with_capacity(self.wanted.len());
        members.extend(object.members());
        let names = || members.iter().map(|member| member.0);
        let (_, places) = match self.last.take().filter(|(last, _)| names().eq(last)) {
            Some(last) => self.last.insert(last),
            None => {
                let places = self.places(&names().collect::<Vec<_>>())?;
                self.last.insert((names().map(str::to_owned).collect(), places))
            }
        };
        Ok(places.iter().map(|place| place.map_or(Given::Missing, |place| Given::Json(members[place].1))).collect())
    }
}

/// A column that a row may bring.
pub struct Field {
    pub column: Column,
    input: Input,
    /// For a `timestamp` column that has a zone. Its own input function would ignore an offset.
    zoned: Option<Input>,
    has_date_order: Option<bool>,
}

impl Field {
    pub fn new(column: &Column) -> Self {
        Self {
            column: column.clone(),
            input: Input::new(column.kind),
            has_date_order: None,
            zoned: column.zone.map(|_| Input::new(Type::bare(Timestamp::type_oid()))),
        }
    }

    /// The value in the column's type; `None` if none was given.
    pub fn read<'a>(
        &mut self,
        memory: Memory<'a>,
        number: i64,
        given: Given<'a>,
        live: bool,
    ) -> Result<Option<Value<'a>>> {
        let kind = self.column.kind;
        let text = match given {
            Given::Missing => return Ok(None),
            Given::Json(Json::Null) => None,
            _ if given.is_empty() => (self.column.not_null && live && kind.may_be_empty()).then_some("".into()),
            Given::Json(json) if kind.family() == Family::Json => Some(json.text().into()),
            Given::Json(json @ (Json::Array(_) | Json::Object(_))) if kind.family() == Family::Container => {
                self.container_text(memory, number, json)?.map(Into::into)
            }
            Given::Json(json) => json.unquoted(),
            Given::Staged(value, own) if kind.holds(own) => return self.checked(number, value),
            Given::Staged(value, own) => own.output(memory, value)?.map(Into::into),
        };
        let text = text.as_deref().filter(|text| !text.trim_ascii().is_empty() || kind.may_be_empty());
        let text = text.map(|text| {
            if matches!(kind.family(), Family::Integer | Family::Bool) { without_zero_fraction(text) } else { text }
        });
        if text.is_none() && !(live && kind.is_domain()) {
            return Ok(Some(Value::null(kind.oid())));
        }
        let respelt =
            text.map(|text| self.respell_time(memory, number, text, given.is_number())).transpose()?.flatten();
        let value = self.input.read(memory, respelt.as_deref().or(text));
        let value = value.unwrap_or_else(|error| {
            let error = match error {
                _ if kind.is_number() && error.is("22P02") => error.hint(NUMBERS),
                _ if self.column.kind.family().is_time() && (error.is("22007") || error.is("22008")) => {
                    error.hint(TIMES)
                }
                _ => error,
            };
            error.at(&self.place(number, text)).rethrow()
        });
        self.checked(number, value)
    }

    /// A data frame writes NaN for an empty cell. As a price it would be above every other.
    #[inline]
    fn checked<'a>(&self, number: i64, value: Value<'a>) -> Result<Option<Value<'a>>> {
        if !self.column.kind.is_nan(value) {
            return Ok(Some(value));
        }
        let error = Kind::InvalidText.error(format!("{}: not a number", self.place(number, Some("NaN"))));
        Err(error.hint("For no value, leave the cell empty or send null."))
    }

    /// A value of a text column without the spaces round it, if it has any.
    #[inline]
    pub fn trimmed<'a>(&self, value: Value<'a>) -> Option<&'a str> {
        let text = Given::Staged(value, self.column.kind).text()?;
        Some(trim(text)).filter(|trimmed| trimmed.len() < text.len())
    }

    /// The server's own `DateStyle` says nothing of a file. It counts once somebody has chosen it.
    fn check_date_order(&mut self, number: i64, text: &str) -> Result<()> {
        let sql = "SELECT FROM pg_settings WHERE name = 'DateStyle'
                   AND (source IN ('session', 'user', 'database', 'database user') OR source = 'client' AND setting !~ 'MDY')";
        let is_chosen = || as_extension_owner(|| Query::stable(sql).run()) > 0;
        if !date_order::is_ambiguous(text) || *self.has_date_order.get_or_insert_with(is_chosen) {
            return Ok(());
        }
        Err(Kind::InvalidDatetime
            .error(format!("{}: the day or the month could come first", self.place(number, Some(text))))
            .hint("SET datestyle = 'ISO, DMY' if the day does, or 'ISO, MDY' if the month does. Or spell dates as 2026-01-31."))
    }

    /// A time that the column's input function would misread, spelt so that it will not.
    #[inline]
    fn respell_time(&mut self, memory: Memory<'_>, number: i64, text: &str, is_number: bool) -> Result<Option<String>> {
        let Column { kind, zone, .. } = self.column;
        if !self.column.kind.family().is_time() {
            return Ok(None);
        }
        self.check_date_order(number, text)?;
        let doubtful =
            |hint| Kind::DatetimeOverflow.error(format!("{}: not a time", self.place(number, Some(text)))).hint(hint);
        let mut instant = unix_time::read(text, is_number && kind.family() != Family::Date).map_err(doubtful)?;
        if let (None, Some(zone), Some(zoned)) = (instant, zone, &mut self.zoned) {
            let value = zone.as_current(|| zoned.read(memory, Some(text)));
            instant = value.unwrap_or_else(|error| error.at(&self.place(number, Some(text))).rethrow()).get()?;
        }
        Ok(instant.map(|instant| zone.map_or(instant, |zone| wall_clock::shown(instant, &zone)).to_rfc3339()))
    }

    /// A JSON array or object as the text of an SQL array or composite.
    fn container_text(&self, memory: Memory<'_>, number: i64, json: Json<'_>) -> Result<Option<String>> {
        let name = self.column.kind.name();
        let is_unix_time = |(_, member): (&str, Json<'_>)| {
            member.unquoted().is_some_and(|text| unix_time::read(&text, false) != Ok(None))
        };
        if let Json::Array(array) = json
            && (name.starts_with("timestamp") || name == "date[]")
            && array.members().any(is_unix_time)
        {
            let message = format!("{}: not an array of times", self.place(number, Some(&json.text())));
            return Err(Kind::DatetimeOverflow.error(message).hint("Spell the times in an array in ISO 8601."));
        }
        let sql = format!("SELECT v FROM pg_catalog.jsonb_to_record($1) r(v {name})");
        let query = Query::volatile(&sql).bind(Json::object(memory, [("v", json)]));
        let text =
            error::catch(|| query.first(|row| Ok(self.column.kind.output(memory, row.value(0))?.map(str::to_owned))));
        let text = text.unwrap_or_else(|error| error.at(&self.place(number, Some(&json.text()))).rethrow())?;
        Ok(text.flatten())
    }

    fn place(&self, number: i64, text: Option<&str>) -> String {
        let shown =
            text.map_or("null".to_owned(), |text| format!("\"{}\"", text.chars().take(200).collect::<String>()));
        format!("row {number}, column \"{}\", value {shown}", self.column.name)
    }

    pub fn error(&self, kind: Kind, number: i64, problem: &str, hint: &str) -> Error {
        kind.error(format!("row {number}: column \"{}\" {problem}", self.column.name)).hint(hint)
    }
}

/// "149.0" as "149": a data frame writes whole numbers so. "1.000" stays, since it may mean a thousand.
fn without_zero_fraction(number: &str) -> &str {
    match number.trim_ascii_end().split_once('.') {
        Some((whole, "0" | "00")) if whole.ends_with(|last: char| last.is_ascii_digit()) => whole,
        _ => number,
    }
}
