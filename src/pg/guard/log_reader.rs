//! Reads one guard's change log, as the calling statement sees it and with no check of privileges.

use std::cmp::Ordering;
use std::collections::{BinaryHeap, HashSet, VecDeque};
use std::rc::Rc;

use super::cell;
use super::log_layout::Layouts;
use super::log_store::MOST_BYTES;
use crate::model::error::Result;
use crate::model::guard::block::{Block, short_token, window_end};
use crate::model::guard::entry::{Cell, Change, Entry, Key, Layout};
use crate::model::guard::outcome::Outcome;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;

/// Blocks are fetched in pages that grow from the one size to the other, so that the latest few cost little.
const FIRST_PAGE: i32 = 4;
const LARGEST_PAGE: i32 = 512;

/// Which entries to read.
#[derive(Clone)]
pub struct Search {
    /// The bounds of `observed_at`, both included.
    pub from: Timestamp,
    pub until: Timestamp,
    pub key: Option<Key>,
    /// Otherwise they come about oldest first: one may come up to five minutes out of order.
    pub newest_first: bool,
    pub with_repairs: bool,
}

impl Search {
    pub const ALL: Self = Self {
        from: Timestamp::NEG_INFINITY,
        until: Timestamp::INFINITY,
        key: None,
        newest_first: false,
        with_repairs: false,
    };
}

/// An entry, with the names of its values.
pub struct LoggedWrite {
    pub layout: Rc<Layout>,
    pub entry: Entry,
}

impl LoggedWrite {
    /// As `row_key` spells it.
    pub fn key_json<'m>(&self, memory: Memory<'m>) -> Result<Json<'m>> {
        Ok(cell::to_object(memory, &self.layout.key, &self.entry.key)?.unwrap_or(Json::Null))
    }

    /// `None` for the first sighting of a whole row.
    pub fn class_name(&self, change: &Change) -> Option<&str> {
        self.layout.class_of(change).map(|class| class.0.as_str())
    }

    /// A change's old or new cells, as `{"column": value}`.
    pub fn value_json<'m>(&self, memory: Memory<'m>, change: &Change, cells: &[Cell]) -> Result<Option<Json<'m>>> {
        self.layout.class_of(change).map_or(Ok(None), |(_, columns)| cell::to_object(memory, columns, cells))
    }
}

/// An entry and its rank. The highest comes first.
struct Ranked((Timestamp, i64), LoggedWrite);

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.cmp(&other.0)
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl Eq for Ranked {}

pub struct LogReader {
    guard: i64,
    search: Search,
    layouts: Layouts,
    /// The time and id of the last block that was fetched; `None` once there are no more.
    place: Option<(Timestamp, i64)>,
    page: i32,
    fetched: VecDeque<(Timestamp, Vec<u8>)>,
    ready: BinaryHeap<Ranked>,
    count: i64,
    /// A block that has only these sources is passed over.
    pub unwanted_sources: HashSet<String>,
}

impl LogReader {
    pub fn new(guard: i64, search: Search) -> Self {
        let start = if search.newest_first { (window_end(search.until), i64::MAX) } else { (search.from, i64::MIN) };
        Self {
            guard,
            search,
            layouts: Layouts::default(),
            place: Some(start),
            page: FIRST_PAGE,
            fetched: VecDeque::new(),
            ready: BinaryHeap::new(),
            count: 0,
            unwanted_sources: HashSet::new(),
        }
    }

    /// One key's entries and repairs, in the order in which they were logged.
    pub fn writes_of(guard: i64, key: Json<'_>) -> Result<Vec<LoggedWrite>> {
        let search = Search { key: Some(cell::key_from_json(key)), with_repairs: true, ..Search::ALL };
        let (mut log, mut writes) = (Self::new(guard, search), Vec::new());
        while let Some(write) = log.next()? {
            writes.try_reserve(1)?;
            writes.push(write);
        }
        // Release 0.1.0 gave all the entries of one call the same time.
        let is_change = |entry: &Entry| entry.changes.iter().any(|change| change.outcome != Outcome::Inserted);
        writes.sort_by_key(|LoggedWrite { entry, .. }| (entry.logged_at, entry.observed_at, is_change(entry)));
        Ok(writes)
    }

    pub fn next(&mut self) -> Result<Option<LoggedWrite>> {
        loop {
            check_for_interrupts();
            if self.fetched.is_empty() && (self.search.newest_first || self.ready.is_empty()) {
                self.fetch()?;
            }
            // No block holds an entry that is later than the block's own time.
            let is_next = |Ranked((time, _), _): &Ranked| self.fetched.front().is_none_or(|block| *time >= block.0);
            if self.ready.peek().is_some_and(is_next) {
                return Ok(self.ready.pop().map(|ranked| ranked.1));
            }
            let Some((last_at, bytes)) = self.fetched.pop_front() else { return Ok(None) };
            self.unpack(&Block::read(last_at, &bytes)?)?;
        }
    }

    fn fetch(&mut self) -> Result<()> {
        let Some((last_at, id)) = self.place.take() else { return Ok(()) };
        let Search { from, until, newest_first, .. } = self.search;
        let (guard, page) = (self.guard, self.page);
        if let Some(token) = self.search.key.as_ref().map(|key| key.token(guard)) {
            let sql = "SELECT * FROM (SELECT * FROM freshness_internal.recent_with($1, ARRAY[$2])
                                      UNION ALL SELECT * FROM freshness_internal.blocks_with($1, ARRAY[$3])) b
                       WHERE last_at BETWEEN $4 AND $5 ORDER BY last_at, id";
            let query = Query::stable(sql).bind(guard).bind(token as i32).bind(short_token(token));
            let query = query.bind(from).bind(window_end(until));
            return as_extension_owner(|| {
                query.stream(64, |rows| {
                    rows.iter().try_for_each(|row| self.unpack(&Block::read(row.get(0)?, row.get(2)?)?))
                })
            });
        }
        let query = Query::stable("SELECT * FROM freshness_internal.log_page($1, $2, $3, $4, $5, $6)");
        let query = query.bind(guard).bind(last_at).bind(id).bind(if newest_first { from } else { window_end(until) });
        let mut bytes = 0;
        let keep = |row: Row<'_>| {
            if bytes < MOST_BYTES {
                let (last_at, block): (_, &[u8]) = (row.get(0)?, row.get(2)?);
                self.place = Some((last_at, row.get(1)?));
                self.fetched.push_back((last_at, block.to_vec()));
                bytes += block.len();
            }
            Ok(())
        };
        Scratch::new().run(|_| as_extension_owner(|| query.bind(newest_first).bind(page).map(keep)))?;
        self.page = (2 * self.fetched.len() as i32).clamp(FIRST_PAGE, LARGEST_PAGE);
        Ok(())
    }

    fn unpack(&mut self, block: &Block<'_>) -> Result<()> {
        if block.sources().iter().all(|source| self.unwanted_sources.contains(source)) {
            return Ok(());
        }
        let (layout, search) = (self.layouts.get(Query::stable, self.guard, block.layout())?, &self.search);
        for entry in block.entries()? {
            let is_in_time = (search.from..=search.until).contains(&entry.observed_at);
            if is_in_time
                && (search.with_repairs || !entry.is_repair)
                && search.key.as_ref().is_none_or(|key| key.is_of(&layout, &entry))
            {
                self.count += 1;
                let rank = if search.newest_first {
                    (entry.observed_at, self.count)
                } else {
                    (Timestamp::INFINITY, -self.count)
                };
                self.ready.try_reserve(1)?;
                self.ready.push(Ranked(rank, LoggedWrite { layout: layout.clone(), entry }));
            }
        }
        Ok(())
    }
}
