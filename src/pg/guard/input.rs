//! Turns the rows that users hand in, as JSON or in a staging table, into rows of the guarded table.

use super::column::{Column, Columns};
use super::field::{Field, Given, Objects};
use super::intent::{Action, Mode};
use super::layout::Guard;
use crate::model::error::{Kind, Result};
use crate::model::guard::settings::Absent;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::{ColumnDefault, Table};

/// The part that a field plays in a write.
struct Part {
    role: Role,
    default: Option<ColumnDefault>,
}

impl Part {
    fn is_needed(&self) -> bool {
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
    guard: &'t Guard,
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
            let takes_default =
                role == Role::Value || action == Action::Write && guard.valid_until.as_ref().is_some_and(is);
            let default = if takes_default { table.default_of(column.index) } else { None };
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

    /// Reads a staging table in bounded memory, and returns the number of its rows. Empty rows are passed over.
    pub fn staging(&mut self, staging: &Table, mut take: impl FnMut(i64, &Parsed<'_>) -> Result<()>) -> Result<i64> {
        if !b"rpvmf".contains(&staging.kind()) {
            let error = Kind::WrongObjectType.error(format!("\"{}\" is not a table or a view", staging.name()));
            return Err(error.hint("Load the rows into a staging table, with COPY for example."));
        }
        let columns: Vec<Column> = staging.shape().columns().map(|index| Column::at(staging, index)).collect();
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let places = self.objects.places(&names)?;
        if let Some(((field, _), _)) =
            self.fields.iter().zip(&places).find(|(field, place)| place.is_none() && self.is_needed(field))
        {
            let error = Kind::UndefinedColumn.error(format!(
                "staging table \"{}\" has no column \"{}\"",
                staging.name(),
                field.column.name
            ));
            return Err(error
                .detail(format!("Its columns are: {}.", names.join(", ")))
                .hint("Columns are matched by name. Rename them, or pass a view."));
        }
        let select = |place: &Option<usize>| place.map_or("NULL".to_owned(), |place| columns[place].sql_name());
        let sql =
            format!("SELECT {} FROM {}", places.iter().map(select).collect::<Vec<_>>().join(", "), staging.sql_name());
        let (mut number, mut taken) = (0, 0);
        Query::volatile(&sql).stream(1_000, |rows| {
            for &row in rows {
                number += 1;
                let cells = Cells::from(row);
                let given = |field: usize| {
                    places[field].map_or(Given::Missing, |place| Given::Staged(cells.value(field), columns[place].kind))
                };
                if !(0..places.len()).map(given).all(Given::is_blank) {
                    taken += 1;
                    take(number, &self.parse(row.memory(), number, given)?)?;
                }
            }
            Ok(())
        })?;
        Ok(taken)
    }

    /// Whether even a delete must bring this column.
    fn is_needed(&self, (field, part): &(Field, Part)) -> bool {
        part.is_needed() && !(self.source.is_some() && self.is_source(&field.column))
    }

    fn is_source(&self, column: &Column) -> bool {
        self.guard.source.as_ref().is_some_and(|source| source.index == column.index)
    }

    fn parse<'a>(&mut self, memory: Memory<'a>, number: i64, given: impl Fn(usize) -> Given<'a>) -> Result<Parsed<'a>>
    where
        't: 'a,
    {
        let (guard, mut row) = (self.guard, Parsed::empty(self.table));
        // The tombstone comes before the values, so each value knows whether its row is live.
        for place in 0..self.fields.len() {
            let live = self.fields[place].1.role != Role::Value || guard.is_live(&row)?;
            // A line that holds only a picture or a total has no key, and must not become the row of an empty one.
            let is_blank_key = self.fields[place].1.role == Role::Key && given(place).is_blank();
            let mut value =
                if is_blank_key { None } else { self.fields[place].0.read(memory, number, given(place), live)? };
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
                _ if part.is_needed() && value.is_none_or(Value::is_null) => {
                    let problem = match given(place) {
                        Given::Missing => "is missing",
                        Given::Json(Json::Null) => "is null",
                        _ => "is blank",
                    };
                    let hint = "Every row needs its key and its version.";
                    return Err(field.error(Kind::NullValue, number, problem, hint));
                }
                Some(value) => row.set(&field.column, value),
                None => row.leave_out(memory, guard, field, part, live),
            }
        }
        self.fill_bookkeeping(&mut row)?;
        Ok(row)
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
