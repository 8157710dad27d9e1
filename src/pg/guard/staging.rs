//! Reads a staging table in bounded memory. It has a column for each field, or one that holds whole CSV files.

use super::column::{Column, Columns};
use super::field::Given;
use super::input::{Parsed, Reader};
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::file::{File, MOST_TITLE_LINES};
use crate::model::guard::headings;
use crate::model::guard::totals::{self, Sums};
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Family;

/// Takes a row and its number.
type Take<'f> = &'f mut dyn FnMut(i64, &Parsed<'_>) -> Result<()>;

/// Reads the rows of one table or file, and may be run again.
type Sheet<'f, 't> = &'f mut dyn FnMut(&mut Reader<'t>, Take<'_>) -> Result<()>;

impl<'t> Reader<'t> {
    /// Returns the number of rows. Empty ones are passed over.
    pub fn staging(&mut self, staging: &Table, take: Take<'_>) -> Result<i64> {
        if !b"rpvmf".contains(&staging.kind()) {
            let error = Kind::WrongObjectType.error(format!("\"{}\" is not a table or a view", staging.name()));
            return Err(error.hint("Load the rows into a staging table, with COPY for example."));
        }
        let columns: Vec<Column> = staging.shape().columns().map(|index| Column::at(staging, index)).collect();
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let places = self.places(&names)?;
        match (self.lacked(&places), &columns[..]) {
            (None, _) => {
                self.read_sheet(&mut |reader, take| reader.read_columns(staging, &columns, &places, take), take)
            }
            (Some(lacked), [only])
                if only.kind.family() == Family::Text && headings::separator(&names, lacked).is_none() =>
            {
                self.read_files(staging, take)
            }
            (Some(lacked), _) => Err(self.no_column(staging, &columns, lacked)?),
        }
    }

    /// Returns the number of rows, unless the last is a line of totals.
    fn read_sheet(&mut self, sheet: Sheet<'_, 't>, take: Take<'_>) -> Result<i64> {
        let (guard, mut taken, mut labelled) = (self.guard, 0, None);
        sheet(self, &mut |number, row| {
            let is_label = |key: &Column| Given::Staged(row.get(key), key.kind).text().is_some_and(totals::is_label);
            (taken, labelled) = (taken + 1, guard.key.iter().any(is_label).then_some(number));
            take(number, row)
        })?;
        match labelled {
            Some(number) if taken > 1 && self.ends_with_totals(sheet)? => Err(Kind::BadFileFormat
                .error(format!("row {number} looks like a row of totals"))
                .hint("Remove it, or move it up if it is a real row.")),
            _ => Ok(taken),
        }
    }

    /// Whether the last row sums a column, or has an empty cell under a full one.
    fn ends_with_totals(&mut self, sheet: Sheet<'_, 't>) -> Result<bool> {
        let (guard, mut sums, mut above, mut is_total) = (self.guard, Sums::default(), Vec::new(), false);
        sheet(self, &mut |_, row| {
            let numbers: Vec<_> = guard.values.iter().map(|column| column.kind.float(row.get(column))).collect();
            let blanks: Vec<_> =
                guard.values.iter().map(|column| Given::Staged(row.get(column), column.kind).is_blank()).collect();
            let has_hole = blanks.iter().zip(&above).any(|(&blank, &above): (_, &bool)| blank && !above);
            (is_total, above) = ((sums.add(&numbers) || has_hole) && guard.is_live(row)?, blanks);
            Ok(())
        })?;
        Ok(is_total)
    }

    fn read_columns(
        &mut self,
        staging: &Table,
        columns: &[Column],
        places: &[Option<usize>],
        take: Take<'_>,
    ) -> Result<()> {
        let select = |place: &Option<usize>| place.map_or("NULL".to_owned(), |place| columns[place].sql_name());
        let sql =
            format!("SELECT {} FROM {}", places.iter().map(select).collect::<Vec<_>>().join(", "), staging.sql_name());
        let (mut number, mut scratch) = (0, Scratch::new());
        let mut read = |row: Row<'_>| -> Result<()> {
            number += 1;
            let cells = Cells::from(row);
            let given = |field: usize| {
                places[field].map_or(Given::Missing, |place| Given::Staged(cells.value(field), columns[place].kind))
            };
            if !(0..places.len()).map(given).all(Given::is_blank) {
                take(number, &self.parse(row.memory(), number, given)?)?;
            }
            Ok(())
        };
        Query::volatile(&sql)
            .stream(64, |rows| rows.iter().try_for_each(|row| scratch.run(|memory| read(row.in_memory(memory)))))?;
        Ok(())
    }

    /// A row's number is its line. Those of a second file count on from the first's.
    fn read_files(&mut self, staging: &Table, take: Take<'_>) -> Result<i64> {
        let (mut last, mut taken) = (0, 0);
        Query::volatile(&format!("TABLE {}", staging.sql_name())).stream(1, |rows| {
            let (text, first) = (rows[0].get::<Option<&str>>(0)?.unwrap_or_default(), last);
            let sheet: Sheet<'_, 't> = &mut |reader, take| reader.read_file(staging, text, first, take);
            taken += self.read_sheet(sheet, &mut |number, row| {
                last = number;
                take(number, row)
            })?;
            Ok(())
        })?;
        Ok(taken)
    }

    fn read_file(&mut self, staging: &Table, text: &str, first: i64, take: Take<'_>) -> Result<()> {
        let are_headings = |names: &[&str]| self.places(names).map_or(true, |places| self.lacked(&places).is_none());
        let mut file = File::open(text, are_headings).ok_or_else(|| self.no_headings(staging, text))?;
        let places = self.places(&file.headings.iter().map(String::as_str).collect::<Vec<_>>())?;
        let mut scratch = Scratch::new();
        while let Some(line) = file.advance()? {
            check_for_interrupts();
            let given =
                |field: usize| places[field].map_or(Given::Missing, |at| Given::Json(Json::String(file.cell(at))));
            scratch.run(|memory| take(first + line, &self.parse(memory, first + line, given)?))?;
        }
        Ok(())
    }

    fn no_headings(&self, staging: &Table, text: &str) -> Error {
        let needed: Vec<String> = self.needed().map(|name| format!("\"{name}\"")).collect();
        let first: String =
            text.lines().find(|line| !line.trim().is_empty()).unwrap_or_default().chars().take(200).collect();
        Kind::UndefinedColumn
            .error(format!(
                "staging table \"{}\" has no line of headings with {}",
                staging.name(),
                needed.join(" and ")
            ))
            .detail(format!("Its one column is read as the text of a CSV file, which begins: {first}"))
            .hint(format!("Name the file's columns as the table's. {}", self.version_hint()))
    }

    /// The error for a staging table that lacks a column, with the likeliest cause.
    fn no_column(&self, staging: &Table, columns: &[Column], lacked: &str) -> Result<Error> {
        let names: Vec<&str> = columns.iter().map(|column| column.name.as_str()).collect();
        let sql = format!("SELECT * FROM {} LIMIT {MOST_TITLE_LINES}", staging.sql_name());
        let cells = Query::volatile(&sql).map(|row| {
            let text =
                |(place, column): (usize, &Column)| column.kind.output(row.memory(), row.value(place)).transpose();
            columns.iter().enumerate().filter_map(text).map(|text| text.map(str::to_owned)).collect::<Result<Vec<_>>>()
        })?;
        let cells: Vec<&str> = cells.iter().flatten().map(String::as_str).collect();
        let usual = || format!("Columns are matched by name. Rename them, or pass a view. {}", self.hint_for(lacked));
        Ok(Kind::UndefinedColumn
            .error(format!("staging table \"{}\" has no column \"{lacked}\"", staging.name()))
            .detail(format!("Its columns are: {}.", names.join(", ")))
            .hint(headings::diagnose(&names, &cells, lacked).unwrap_or_else(usual)))
    }
}
