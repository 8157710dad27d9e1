//! The part of a guard's change log that the current user may read.

use std::collections::{HashMap, HashSet};

use super::access::{self, Policies, RowAccess, Tenure};
use super::cell::key_cells;
use super::log_reader::{LogReader, LoggedWrite, Search};
use crate::model::error::Result;
use crate::model::guard::entry::{self, Cell};
use crate::pg::sys::memory::Scratch;

/// Asking the policies about one key takes a query. After this many of a source's keys proved hidden, it pays to ask
/// whether all are; and after this many in all, to list the visible ones.
const MISSES_OF_A_SOURCE: usize = 50;
const MISSES_IN_ALL: usize = 10_000;
const MOST_REMEMBERED: usize = 100_000;

pub struct ReadableLog {
    reader: LogReader,
    /// `None` if the user may read every row.
    filter: Option<Filter>,
}

struct Filter {
    policies: Policies,
    tenures: HashMap<Vec<Cell>, Option<Tenure>>,
    misses_by_source: HashMap<String, usize>,
    misses: usize,
    visible_tokens: Option<HashSet<u32>>,
}

impl ReadableLog {
    /// `None` if the user may read none of it.
    pub fn open(guard: i64, search: Search) -> Result<Option<Self>> {
        let filter = match access::visibility(guard)? {
            RowAccess::Nothing => return Ok(None),
            RowAccess::Everything => None,
            RowAccess::Policies(policies) => Some(Filter {
                policies,
                tenures: HashMap::new(),
                misses_by_source: HashMap::new(),
                misses: 0,
                visible_tokens: None,
            }),
        };
        Ok(Some(Self { reader: LogReader::new(guard, search), filter }))
    }

    pub fn next(&mut self) -> Result<Option<LoggedWrite>> {
        while let Some(write) = self.reader.next()? {
            let hidden = &mut self.reader.unwanted_sources;
            if self.filter.as_mut().map_or(Ok(true), |filter| filter.admits(&write, hidden))? {
                return Ok(Some(write));
            }
        }
        Ok(None)
    }
}

impl Filter {
    fn admits(&mut self, write: &LoggedWrite, hidden_sources: &mut HashSet<String>) -> Result<bool> {
        let (entry, guard) = (&write.entry, self.policies.guard.clone());
        let is_unlisted = |tokens: &HashSet<u32>| !tokens.contains(&entry.token(guard.id()));
        if hidden_sources.contains(&entry.source) || self.visible_tokens.as_ref().is_some_and(is_unlisted) {
            return Ok(false);
        }
        let covers =
            |tenure: &Option<Tenure>| tenure.as_ref().is_some_and(|one| one.covers(&entry.source, entry.logged_at));
        // Keys are spelt in their layout's order, and under its names.
        let is_usual = write.layout.key == guard.settings.key;
        if let Some(known) = self.tenures.get(&entry.key).filter(|_| is_usual) {
            return Ok(covers(known));
        }
        let tenure = Scratch::new().run(|memory| self.policies.tenure(write.key_json(memory)?))?;
        if tenure.is_none() {
            self.note_miss(&entry.source, hidden_sources)?;
        }
        let admits = covers(&tenure);
        if is_usual && self.tenures.len() < MOST_REMEMBERED {
            self.tenures.insert(entry.key.clone(), tenure);
        }
        Ok(admits)
    }

    fn note_miss(&mut self, source: &str, hidden_sources: &mut HashSet<String>) -> Result<()> {
        let of_source = self.misses_by_source.entry(source.to_owned()).or_default();
        (*of_source, self.misses) = (*of_source + 1, self.misses + 1);
        if *of_source == MISSES_OF_A_SOURCE && self.policies.hides_source(source)? {
            hidden_sources.insert(source.to_owned());
        }
        if self.misses == MISSES_IN_ALL {
            let (guard, mut tokens) = (self.policies.guard.clone(), HashSet::new());
            self.policies.each_row(|row| {
                tokens.try_reserve(1)?;
                tokens.insert(entry::token(guard.id(), key_cells(row, &guard.key)?.iter()));
                Ok(())
            })?;
            self.visible_tokens = Some(tokens);
        }
        Ok(())
    }
}
