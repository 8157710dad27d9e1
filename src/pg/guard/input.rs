//! Turns the rows that users hand in into rows of the guarded table.

use super::column::{Column, Columns};
use super::field::{Field, Given, Objects};
use super::intent::{Action, Mode};
use super::layout::Guard;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::file::MOST_TITLE_LINES;
use crate::model::guard::headings;
use crate::model::guard::settings::Absent;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::{ColumnDefault, Table};

const BLANK: &str = "Every row needs its key and its version. Remove lines that hold only a title, a note or a total.";

/// The part that a field plays in a write.
struct Part {
    role: Role,
    default: Option<ColumnDefault>,
}

impl Part {
    fn is_never_null(&self) -> bool {
        matches!(self.role, Role::Key | Role::Version)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Key,
    /// The epoch and the version.
    Version,
    Bookkeeping,
    Value,
}

/// A row of the guarded table, with NULL in its local columns.
pub struct Parsed<'a> {
    pub values: Vec<Value<'a>>,
    /// The columns that it left out, as [`BatchRow`](super::intent::BatchRow) has them.
    pub keeps: Vec<usize>,
    pub absent: Vec<usize>,
}

impl<'a> Columns<'a> for Parsed<'a> {
    fn get(&self, column: &Column) -> Value<'a> {
        self.values[column.index]
    }
}

impl<'a> Parsed<'a> {
    pub fn empty(table: &Table) -> Self {
        let shape = table.shape();
        Self {
            values: (0..shape.len()).map(|column| Value::null(shape.type_oid(column))).collect(),
            keeps: Vec::new(),
            absent: Vec::new(),
        }
    }

    /// The row of a query that selects these columns, from its column `first` on.
    pub fn selected(table: &Table, columns: &[&Column], cells: Cells<'a>, first: usize) -> Self {
        let mut row = Self::empty(table);
        (first..).zip(columns).for_each(|(place, column)| row.set(column, cells.value(place)));
        row
    }

    fn set(&mut self, column: &Column, value: impl Into<Value<'a>>) {
        self.values[column.index] = value.into();
    }

    /// Gives a column that the row lacks its default, and notes what that is to mean for a stored row.
    fn leave_out(&mut self, memory: Memory<'a>, guard: &Guard, field: &Field, part: &Part, live: bool) {
        if let Some(default) = &part.default {
            self.set(&field.column, default.evaluate(memory));
        }
        let is_expiry = guard.valid_until.as_ref().is_some_and(|column| column.is(&field.column));
        match guard.settings.absent {
            Absent::Keep if part.role == Role::Value || is_expiry => self.keeps.push(field.column.index),
            _ if part.default.as_ref().is_some_and(|default| default.varies) => self.keeps.push(field.column.index),
            Absent::Error if part.role == Role::Value && live => self.absent.push(field.column.index),
            _ => {}
        }
    }
}

pub struct Reader<'t> {
    table: &'t Table,
    pub guard: &'t Guard,
    mode: Mode,
    action: Action,
    /// The source of a snapshot, which its rows need not repeat.
    source: Option<Value<'t>>,
    fields: Vec<(Field, Part)>,
    objects: Objects<'t>,
}

impl<'t> Reader<'t> {
    pub fn new(table: &'t Table, guard: &'t Guard, mode: Mode, action: Action, source: Option<Value<'t>>) -> Self {
        let field = |column: &Column| {
            let is = |other: &Column| other.index == column.index;
            let role = if guard.values.iter().any(is) {
                Role::Value
            } else if guard.key.iter().any(is) {
                Role::Key
            } else if guard.ordering_columns().any(is) && !is(&guard.observed_at) {
                Role::Version
            } else {
                Role::Bookkeeping
            };
            let default = match role {
                Role::Value => table.default_of(column.index),
                // Looks are ordered by their dates, so a source with no versions can stay at one.
                Role::Version if mode.look || guard.settings.polled => {
                    table.default_of(column.index).filter(|own| !own.varies)
                }
                _ if action == Action::Write && guard.valid_until.as_ref().is_some_and(is) => {
                    table.default_of(column.index)
                }
                _ => None,
            };
            (Field::new(column), Part { role, default })
        };
        let fields: Vec<_> = guard
            .key
            .iter()
            .chain(guard.written())
            .map(field)
            .filter(|(_, part)| action == Action::Write || part.role != Role::Value)
            .collect();
        let objects = Objects::new(table, fields.iter().map(|(field, _)| field));
        Self { table, guard, mode, action, source, fields, objects }
    }

    /// Reads one JSON object. Rows count from 1.
    pub fn object<'a>(&mut self, memory: Memory<'a>, number: i64, object: Container<'a>) -> Result<Parsed<'a>>
    where
        't: 'a,
    {
        let given = self.objects.read(object)?;
        self.parse(memory, number, |field| given[field]).map_err(|error| {
            let names: Vec<String> = object.members().take(50).map(|(name, _)| format!("{name:?}")).collect();
            error.detail(format!("The row has: {}.", names.join(", ")))
        })
    }

    /// Adds to the error of a row that lacks its key or version a hint of how its file was misread, if these show that.
    pub fn diagnose(&self, error: Error, objects: &[Container<'_>]) -> Error {
        let members = || objects.iter().take(MOST_TITLE_LINES).flat_map(|object| object.members());
        let names: Vec<&str> = members().map(|member| member.0).collect();
        let texts: Vec<_> = members().filter_map(|member| member.1.unquoted()).collect();
        // A CSV reader puts the cells that have no heading in an array.
        let cells: Vec<&str> = texts.iter().map(|text| text.trim_matches(['[', ']'])).collect();
        let lacked = self.needed().find(|needed| !names.iter().any(|name| headings::is_alike(name, needed)));
        match lacked.and_then(|lacked| headings::diagnose(&names, &cells, lacked)) {
            Some(hint) => error.hint(hint),
            None => error,
        }
    }

    /// Each field's place among these headings.
    pub fn places(&self, headings: &[&str]) -> Result<Vec<Option<usize>>> {
        self.objects.places(headings)
    }

    /// The columns that even a delete must bring.
    pub fn needed(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(|field| self.is_needed(field)).map(|(field, _)| field.column.name.as_str())
    }

    /// The first of them that has no place.
    pub fn lacked(&self, places: &[Option<usize>]) -> Option<&str> {
        let found = self.fields.iter().zip(places).find(|(field, place)| place.is_none() && self.is_needed(field));
        found.map(|((field, _), _)| field.column.name.as_str())
    }

    fn is_needed(&self, (field, part): &(Field, Part)) -> bool {
        part.is_never_null() && part.default.is_none() && !(self.source.is_some() && self.is_source(&field.column))
    }

    /// What to do about rows that lack this column.
    pub fn hint_for(&self, column: &str) -> &'static str {
        if column == self.guard.version.name { self.version_hint() } else { "Every row needs its key." }
    }

    pub fn version_hint(&self) -> &'static str {
        if !self.needed().any(|name| name == self.guard.version.name) {
            "Every row needs its key."
        } else if self.mode.look || self.guard.settings.polled {
            "If the source has no versions, give the version column a constant default, or guard the table with \
             version => 'observed_at'."
        } else {
            "Every message needs its version. If the source has none, give the version column a constant default and \
             pass look => true, or guard the table with version => 'observed_at'."
        }
    }

    fn is_source(&self, column: &Column) -> bool {
        self.guard.source.as_ref().is_some_and(|source| source.index == column.index)
    }

    pub fn parse<'a>(
        &mut self,
        memory: Memory<'a>,
        number: i64,
        given: impl Fn(usize) -> Given<'a>,
    ) -> Result<Parsed<'a>>
    where
        't: 'a,
    {
        let (guard, mut row, mut padded) = (self.guard, Parsed::empty(self.table), Vec::new());
        self.refuse_headings(number, &given)?;
        // The tombstone comes before the values, so each value knows whether its row is live.
        for place in 0..self.fields.len() {
            let live = self.fields[place].1.role != Role::Value || guard.is_live(&row)?;
            // A line that holds only a picture or a total has no key, and must not become the row of an empty one.
            let is_blank_key = self.fields[place].1.role == Role::Key && given(place).is_blank();
            let mut value =
                if is_blank_key { None } else { self.fields[place].0.read(memory, number, given(place), live)? };
            let names_row = self.fields[place].1.role == Role::Key || self.is_source(&self.fields[place].0.column);
            if let Some(trimmed) = value.filter(|_| names_row).and_then(|value| self.fields[place].0.trimmed(value)) {
                padded.extend(value.map(|value| (self.fields[place].0.column.index, value)));
                value = self.fields[place].0.read(memory, number, Given::Json(Json::String(trimmed)), live)?;
            }
            let (field, part) = &self.fields[place];
            if let Some(source) = self.source.filter(|_| self.is_source(&field.column)) {
                if let Some(own) = value.filter(|&own| !own.is_null() && !field.column.kind.same(own, source)) {
                    let problem = format!(
                        "is \"{}\", which is not the snapshot's source",
                        field.column.kind.output(memory, own)?.unwrap_or_default()
                    );
                    return Err(field.error(
                        Kind::InvalidParameter,
                        number,
                        &problem,
                        "Promote each source's rows as a snapshot of their own.",
                    ));
                }
                value = Some(source);
            }
            let is_required = || guard.required.iter().any(|column| column.index == field.column.index);
            if !live && value.is_none_or(|value| value.is_null() && is_required()) {
                row.keeps.push(field.column.index);
            }
            match value {
                _ if part.is_never_null()
                    && value
                        .map_or(part.default.is_none() || !matches!(given(place), Given::Missing), Value::is_null) =>
                {
                    let problem = match given(place) {
                        Given::Missing => "is missing",
                        Given::Json(Json::Null) => "is null",
                        _ => "is blank",
                    };
                    let hint = if problem == "is missing" { self.hint_for(&field.column.name) } else { BLANK };
                    return Err(field.error(Kind::NullValue, number, problem, hint));
                }
                Some(value) => row.set(&field.column, value),
                None => row.leave_out(memory, guard, field, part, live),
            }
        }
        if !padded.is_empty() {
            self.keep_stored_padding(&mut row, &padded);
        }
        self.fill_bookkeeping(&mut row)?;
        Ok(row)
    }

    /// A line of headings must not become a row.
    #[inline]
    fn refuse_headings<'a>(&self, number: i64, given: &impl Fn(usize) -> Given<'a>) -> Result<()> {
        let mut cells = self.fields.iter().enumerate().filter(|&(place, _)| !matches!(given(place), Given::Missing));
        let is_heading = |(place, (field, _)): (usize, &(Field, Part))| {
            given(place).text().is_some_and(|text| headings::is_alike(text, &field.column.name))
        };
        if cells.clone().nth(1).is_none() || !cells.all(is_heading) {
            return Ok(());
        }
        Err(Kind::BadFileFormat.error(format!("row {number} holds the file's headings")).hint(
            "Skip it, and any title above it. COPY skips one line with HEADER MATCH, and fails unless that has the headings.",
        ))
    }

    /// Spaces round a key are no part of it, unless the table has a row with just that key.
    fn keep_stored_padding<'a>(&self, row: &mut Parsed<'a>, padded: &[(usize, Value<'a>)]) {
        let guard = self.guard;
        let given = |column: &Column| padded.iter().find(|one| one.0 == column.index).map(|one| one.1);
        let sql = format!("SELECT FROM {} WHERE {}", self.table.sql_name(), guard.key_condition());
        let query = guard
            .key
            .iter()
            .fold(Query::stable(&sql), |query, column| query.bind(given(column).unwrap_or(row.get(column))));
        if query.run() > 0 {
            guard.key.iter().for_each(|column| row.set(column, given(column).unwrap_or(row.get(column))));
        }
    }

    fn fill_bookkeeping(&self, row: &mut Parsed<'_>) -> Result<()> {
        let (guard, mode) = (self.guard, self.mode);
        let mut dates = guard.dates(row)?;
        // For a poller's 304, a given `observed_at` is the version that it asked about.
        if self.action == Action::Confirm && guard.version_is_observed_at() && dates.observed_at.is_none() {
            row.keeps.push(guard.observed_at.index);
        }
        if let Some(as_of) = mode.snapshot {
            dates.source_as_of = dates.source_as_of.or(Some(as_of));
            if guard.version_is_observed_at() {
                dates.observed_at = dates.observed_at.or(Some(as_of));
            } else if guard.source_as_of.is_none() {
                dates.observed_at = Some(as_of);
            }
        }
        row.set(&guard.observed_at, guard.observed_at.value_at(dates.observed_at.or(Some(mode.at))));
        if let Some(column) = &guard.source_as_of {
            row.set(column, column.value_at(dates.source_as_of));
        }
        if let Some(column) = guard.tombstone.as_ref().filter(|column| row.get(column).is_null()) {
            row.set(column, column.presence(None));
        }
        Ok(())
    }
}
