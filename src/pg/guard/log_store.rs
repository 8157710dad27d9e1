//! Writes the change log.
//!
//! Many entries go into `log_block`, packed. A statement with few puts each into a row of `recent_write`, along with
//! its counts, so that a one-row write costs one row. Upkeep packs those later.

use std::collections::BTreeMap;
use std::rc::Rc;

use pgrx::pg_extern;

use super::counts::Sums;
use super::log_layout;
use crate::model::error::Result;
use crate::model::guard::block::{Block, Builder, short_token, window_end};
use crate::model::guard::counts::Counts;
use crate::model::guard::entry::{Entry, Layout};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::unique_id;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Row;

/// Fewer entries than this are not worth a block yet, unless they are too large to write twice.
const FEWEST_PACKED: usize = 8;
const LARGEST_RECENT: usize = 4 << 10;

/// Bounds the memory of the entries that wait to be written, in bytes.
pub const MOST_BYTES: usize = 1 << 20;

/// Entries that wait to be written, by the window of their time and by their layout.
#[derive(Default)]
pub struct Unwritten {
    groups: BTreeMap<(Timestamp, i32), Vec<Entry>>,
    layouts: Vec<Rc<Layout>>,
    pub bytes: usize,
}

impl Unwritten {
    pub fn push(&mut self, layout: &Rc<Layout>, entry: Entry) {
        if !self.layouts.iter().any(|known| known.number == layout.number) {
            self.layouts.push(layout.clone());
        }
        self.push_stored(layout.number, entry);
    }

    fn push_stored(&mut self, layout: i32, entry: Entry) {
        self.bytes += entry.size();
        self.groups.entry((window_end(entry.observed_at), layout)).or_default().push(entry);
    }

    /// Writes the entries, and these counts by source.
    pub fn write(self, guard: i64, at: Timestamp, counts: BTreeMap<String, Counts>) -> Result<()> {
        self.layouts.iter().for_each(|layout| log_layout::store(guard, layout));
        let mut rows = Vec::new();
        for ((_, layout), entries) in self.groups {
            if entries.len() < FEWEST_PACKED && entries.iter().all(|entry| entry.size() < LARGEST_RECENT) {
                rows.extend(entries.into_iter().map(|entry| alone(guard, layout, entry)));
            } else {
                pack(guard, layout, entries)?;
            }
        }
        if rows.is_empty() && !counts.is_empty() {
            rows.push(Builder::default());
        }
        let Some(last) = rows.last_mut() else { return Ok(()) };
        counts.into_iter().for_each(|(source, counts)| last.count(at, &source, counts.into_sparse()));
        let recent = Heap::open("recent_write")?;
        for row in rows {
            add_recent(&recent, guard, row);
        }
        Ok(())
    }

    fn pack(self, guard: i64) -> Result<()> {
        self.groups.into_iter().try_for_each(|((_, layout), entries)| pack(guard, layout, entries))
    }
}

/// Gives each entry a row to itself, so that it can be taken back. Returns their `tid`s.
pub fn write_apart(guard: i64, entries: impl Iterator<Item = Option<(Rc<Layout>, Entry)>>) -> Result<Vec<Option<u64>>> {
    let (recent, mut stored) = (Heap::open("recent_write")?, None);
    let mut write = |(layout, entry): (Rc<Layout>, Entry)| {
        if stored.replace(layout.number) != Some(layout.number) {
            log_layout::store(guard, &layout);
        }
        add_recent(&recent, guard, alone(guard, layout.number, entry))
    };
    Ok(entries.map(|entry| entry.map(&mut write)).collect())
}

fn alone(guard: i64, layout: i32, entry: Entry) -> Builder {
    let mut row = Builder::default();
    row.add(guard, layout, entry);
    row
}

fn add_recent(recent: &Heap, guard: i64, row: Builder) -> u64 {
    let (last_at, token) = (row.last_at(), row.tokens.first().map(|&token| token as i32));
    let bytes = row.finish(last_at);
    recent.insert(&[
        ("guard_id", &guard),
        ("last_at", &last_at),
        ("id", &unique_id()),
        ("token", &token),
        ("block", &&bytes[..]),
    ])
}

/// Writes entries of one window into as few blocks as hold them.
fn pack(guard: i64, layout: i32, entries: Vec<Entry>) -> Result<()> {
    let (table, mut scratch) = (Heap::open("log_block")?, Scratch::new());
    let mut entries = entries.into_iter().peekable();
    while entries.peek().is_some() {
        let mut block = Builder::default();
        while let Some(entry) = entries.next_if(|_| block.has_room()) {
            block.add(guard, layout, entry);
        }
        let (last_at, tokens) = (block.last_at(), short_tokens(&block.tokens));
        let bytes = block.finish(last_at);
        scratch.run(|_| {
            table.insert(&[
                ("guard_id", &guard),
                ("last_at", &last_at),
                ("id", &unique_id()),
                ("tokens", &tokens),
                ("block", &&bytes[..]),
            ])
        });
    }
    Ok(())
}

pub fn short_tokens(tokens: &[u32]) -> Vec<i16> {
    tokens.iter().copied().map(short_token).collect()
}

/// Moves up to `max_rows` recent writes out: their entries into blocks, and their counts into `write_count`. It passes
/// over any that another transaction holds, and returns how many it moved.
#[pg_extern(sql = false)]
fn settle_writes(max_rows: i32) -> SqlResult<i64> {
    let (recent, mut scratch) = (Heap::open("recent_write")?, Scratch::new());
    let mut cursor = recent.cursor("recent_write_pkey", 0)?;
    let (mut moved, mut sums, mut waiting) = (0, Sums::default(), (0, Unwritten::default()));
    let mut settle = |row: Row<'_>| -> Result<i64> {
        if !recent.try_delete(row) {
            return Ok(0);
        }
        let (guard, block) = (row.get("guard_id")?, Block::read(row.get("last_at")?, row.get("block")?)?);
        if guard != waiting.0 || waiting.1.bytes >= MOST_BYTES {
            let (guard, entries) = std::mem::replace(&mut waiting, (guard, Unwritten::default()));
            entries.pack(guard)?;
        }
        block.entries()?.into_iter().for_each(|entry| waiting.1.push_stored(block.layout(), entry));
        sums.add(guard, &block);
        Ok(1)
    };
    cursor.seek(&[]);
    while moved < max_rows.into() {
        let Some(taken) = scratch.run(|memory| cursor.next(memory).map(&mut settle)) else { break };
        moved += taken?;
    }
    waiting.1.pack(waiting.0)?;
    sums.store()?;
    Ok(moved)
}
