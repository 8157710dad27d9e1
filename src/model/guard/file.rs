//! The text of a CSV file, as spreadsheets save it: with any usual separator, and perhaps a title above its headings.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::headings::SEPARATORS;
use crate::model::error::{Error, Kind, Result};

/// How many lines may come before the headings.
pub const MOST_TITLE_LINES: usize = 50;

pub struct File<'a> {
    pub headings: Vec<String>,
    reader: csv::Reader<&'a [u8]>,
    text: &'a str,
    record: StringRecord,
    /// Whether a space follows each separator, and so is no part of a cell.
    is_padded: bool,
    /// A place in the text, and its line.
    counted: (usize, i64),
}

impl<'a> File<'a> {
    /// Finds the first line that some separator splits into headings. `None` if there is no such line.
    pub fn open(text: &'a str, are_headings: impl Fn(&[&str]) -> bool) -> Option<Self> {
        let try_separator = |&(separator, _): &(char, &str)| {
            let mut builder = ReaderBuilder::new();
            builder.delimiter(separator as u8).has_headers(false).flexible(true).trim(Trim::None);
            let (reader, record) = (builder.from_reader(text.as_bytes()), StringRecord::new());
            let mut file = Self { headings: Vec::new(), reader, text, record, is_padded: false, counted: (0, 1) };
            for _ in 0..MOST_TITLE_LINES {
                file.reader.read_record(&mut file.record).ok().filter(|&more| more)?;
                if are_headings(&file.record.iter().collect::<Vec<_>>()) {
                    file.headings = file.record.iter().map(str::to_owned).collect();
                    file.is_padded =
                        file.headings.len() > 1 && file.headings[1..].iter().all(|one| one.starts_with(' '));
                    return Some(file);
                }
            }
            None
        };
        // A file with one column is split by none, and its heading is found by all.
        SEPARATORS.iter().filter_map(try_separator).min_by_key(|file| std::cmp::Reverse(file.headings.len()))
    }

    /// Goes to the next row that is not blank, and gives its line.
    pub fn advance(&mut self) -> Result<Option<i64>> {
        loop {
            let start = self.reader.position().byte() as usize;
            if !self.reader.read_record(&mut self.record).unwrap_or(false) {
                return Ok(None);
            }
            let raw = &self.text[start..self.reader.position().byte() as usize];
            let line = self.line_at(start + raw.len() - raw.trim_start_matches(['\r', '\n']).len());
            if self.record.iter().all(|cell| cell.trim().is_empty()) {
                continue;
            }
            if raw.matches('"').count() % 2 == 1 && raw.trim().contains('\n') {
                return Err(bad_line(
                    line,
                    "has a quote that is never closed",
                    "Double each quote inside a quoted cell.",
                ));
            }
            let (cells, wanted) = (self.record.len(), self.headings.len());
            if cells < wanted || self.record.iter().skip(wanted).any(|cell| !cell.trim().is_empty()) {
                let hint = "Quote a cell that holds the separator, as a decimal comma may. Remove notes and totals, and \
                            check that the file was not cut short.";
                let noun = if cells == 1 { "cell" } else { "cells" };
                return Err(bad_line(line, &format!("has {cells} {noun} under {wanted} headings"), hint));
            }
            return Ok(Some(line));
        }
    }

    pub fn cell(&self, place: usize) -> &str {
        if self.is_padded { self.record[place].trim_ascii() } else { &self.record[place] }
    }

    fn line_at(&mut self, place: usize) -> i64 {
        self.counted = (place, self.counted.1 + self.text[self.counted.0..place].matches('\n').count() as i64);
        self.counted.1
    }
}

fn bad_line(line: i64, problem: &str, hint: &str) -> Error {
    Kind::BadFileFormat.error(format!("line {line} of the file {problem}")).hint(hint)
}
