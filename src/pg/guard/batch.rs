//! Applies many rows: sorted by key, so that two batches cannot deadlock, and a chunk at a time, in bounded memory.

use super::column::Columns;
use super::input::Parsed;
use super::intent::{Action, Mode};
use super::layout::Guard;
use super::rehearsal::Rehearsal;
use super::upsert::{Done, Entry, STORED, Upsert};
use crate::model::error::Result;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::{IntoDatum, Oid, ToValue, Value};
use crate::pg::sys::memory::{self, Memory, Scratch};
use crate::pg::sys::sort::Sorter;
use crate::pg::sys::table::Table;
use crate::pg::sys::transaction;

const CHUNK_ROWS: usize = 1_000;
const CHUNK_BYTES: usize = 8 << 20;

/// The order in which a batch's rows are written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    ByKey,
    /// What a snapshot lacks, and then the rows as they were given.
    AsGiven,
    /// By key, and only to learn their outcomes.
    Rehearsed,
}

/// Runs a batch in key order. If one row then breaks a constraint because of another, runs it again as it was given.
pub fn in_working_order<T>(table: &Table, guard: &Guard, mut run: impl FnMut(Order) -> Result<T>) -> Result<T> {
    if !guard.constraints(table.oid())?.order_matters {
        return run(Order::ByKey);
    }
    match transaction::attempt(|| run(Order::ByKey), Result::is_ok) {
        Err(error) if ["23505", "23P01", "23503", "23R02"].iter().any(|code| error.is(code)) => run(Order::AsGiven),
        result => result.unwrap_or_else(|error| error.rethrow()),
    }
}

pub struct Sorted<'t> {
    table: &'t Table,
    guard: &'t Guard,
    upsert: Upsert<'t>,
    /// Each row is its key, its number, the columns that it left out, whether it is live, and the whole of it.
    sorter: Sorter,
    /// The first row of the key at hand, and whether that met a stored row, if the key goes on into the next chunk.
    unfinished: Option<(i64, bool)>,
}

/// Marks a column that is absent, where the others that a row left out are kept.
const ABSENT: u16 = 1 << 15;

impl<'t> Sorted<'t> {
    pub fn new(table: &'t Table, guard: &'t Guard, mode: Mode, action: Action) -> Result<Self> {
        let sorter = Sorter::new(&row_types(table, guard), guard.key.len() + 1);
        Ok(Self { table, guard, upsert: Upsert::new(table, guard, mode, action)?, sorter, unfinished: None })
    }

    pub fn add(&mut self, number: i64, row: &Parsed<'_>) -> Result<()> {
        let left_out = pack(&row.keeps, &row.absent);
        let left_out = Some(left_out.as_slice()).filter(|left_out| !left_out.is_empty());
        memory::with_current(|memory| {
            let whole = self.table.shape().form(memory, row.values.iter().copied());
            let rest = [number.into(), left_out.to_value(memory), self.guard.is_live(row)?.into(), whole];
            self.sorter.push(&self.guard.key.iter().map(|column| row.get(column)).chain(rest).collect::<Vec<_>>());
            Ok(())
        })
    }

    /// Writes every row, and tells `done` of each.
    pub fn apply(mut self, order: Order, mut done: impl FnMut(Done)) -> Result<()> {
        let mut scratch = Scratch::new();
        self.sorter.sort();
        let mut given = if order == Order::AsGiven { Some(self.sort_as_given()?) } else { None };
        while scratch.run(|memory| -> Result<bool> {
            let mut chunk = match &mut given {
                Some(given) => self.next_as_given(memory, given)?,
                None => self.next_by_key(memory, order)?,
            };
            self.write(memory, &mut chunk, order)?;
            let more = !chunk.is_empty();
            chunk.into_iter().for_each(|entry| done(entry.done));
            Ok(more)
        })? {}
        Ok(())
    }

    /// The next rows. A stored row stays only if no other row has its key, so a chunk never ends on a guess.
    /// A rehearsal remembers only its own chunk, so there a chunk ends only with a key.
    fn next_by_key<'a>(&mut self, memory: Memory<'a>, order: Order) -> Result<Vec<Entry<'a>>> {
        let (guard, mut chunk, mut bytes) = (self.guard, Vec::<Entry<'a>>::new(), 0);
        while let Some(cells) = self.sorter.peek(memory) {
            check_for_interrupts();
            let same_key = |last: &&mut Entry<'a>| {
                (0..guard.key.len()).all(|n| guard.key[n].kind.same(last.key[n], cells.value(n)))
            };
            let mut replaces = false;
            if let Some(Entry { done, .. }) = chunk.last_mut().filter(same_key) {
                (replaces, done.is_last) = (done.number == STORED, false);
                self.unfinished = Some((done.first, done.meets_stored)).filter(|_| !replaces);
            }
            if replaces {
                chunk.pop();
            } else if (chunk.len() >= CHUNK_ROWS || bytes >= CHUNK_BYTES)
                && (order != Order::Rehearsed || self.unfinished.is_none())
            {
                break;
            }
            let (mut entry, size) = read_entry(memory, guard, cells, 0)?;
            (entry.done.first, entry.done.meets_stored) =
                self.unfinished.take().unwrap_or((entry.done.number, replaces));
            chunk.push(entry);
            bytes += size;
            self.sorter.advance();
        }
        Ok(chunk)
    }

    /// Sorts the rows again by their numbers, each with what the order by key has shown of it.
    fn sort_as_given(&mut self) -> Result<Sorter> {
        let shown = [i64::type_oid(), i64::type_oid(), bool::type_oid(), bool::type_oid()];
        let (mut given, mut scratch) =
            (Sorter::new(&[&shown[..], &row_types(self.table, self.guard)].concat(), 1), Scratch::new());
        while scratch.run(|memory| -> Result<bool> {
            let chunk = self.next_by_key(memory, Order::ByKey)?;
            for Entry { key, row, keeps, absent, done } in &chunk {
                let packed = pack(keeps, absent);
                let left_out = packed.as_slice();
                let shown = [done.number.into(), done.first.into(), done.is_last.into(), done.meets_stored.into()];
                let rest = [done.number.into(), left_out.to_value(memory), done.live.into(), *row];
                given.push(&[&shown[..], key, &rest].concat());
            }
            Ok(!chunk.is_empty())
        })? {}
        given.sort();
        Ok(given)
    }

    fn next_as_given<'a>(&self, memory: Memory<'a>, given: &mut Sorter) -> Result<Vec<Entry<'a>>> {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while let Some(cells) = given.peek(memory).filter(|_| chunk.len() < CHUNK_ROWS && bytes < CHUNK_BYTES) {
            let (mut entry, size) = read_entry(memory, self.guard, cells, 4)?;
            let done = &mut entry.done;
            (done.first, done.is_last, done.meets_stored) =
                (cells.value(1).get()?, cells.value(2).get()?, cells.value(3).get()?);
            chunk.push(entry);
            bytes += size;
            given.advance();
        }
        Ok(chunk)
    }

    /// One statement cannot write a row twice. By key, the first row of every key goes in one round, and the second in
    /// the next. As given, each row that repeats a key begins a round.
    fn write(&mut self, memory: Memory<'_>, chunk: &mut [Entry<'_>], order: Order) -> Result<()> {
        let (mut rounds, mut round) = (Vec::<Vec<&mut Entry<'_>>>::new(), 0);
        for entry in chunk {
            round = match (entry.done.is_first(), order) {
                (true, Order::ByKey | Order::Rehearsed) => 0,
                (true, Order::AsGiven) => round,
                (false, _) => (round + 1).min(rounds.len()),
            };
            if entry.done.number == STORED && self.guard.tombstone.is_none() && order != Order::Rehearsed {
                self.upsert.delete(entry);
            } else if let Some(round) = rounds.get_mut(round) {
                round.push(entry);
            } else {
                rounds.push(vec![entry]);
            }
        }
        let mut rehearsal = (order == Order::Rehearsed).then(|| Rehearsal::new(memory, self.table));
        rounds.iter_mut().try_for_each(|round| self.upsert.write(memory, round, rehearsal.as_mut()))
    }
}

fn row_types(table: &Table, guard: &Guard) -> Vec<Oid> {
    let rest = [i64::type_oid(), <&[u8]>::type_oid(), bool::type_oid(), table.row_type()];
    guard.key.iter().map(|column| column.kind.oid()).chain(rest).collect()
}

fn pack(keeps: &[usize], absent: &[usize]) -> Vec<u8> {
    let absent = absent.iter().map(|&column| column as u16 | ABSENT);
    keeps.iter().map(|&column| column as u16).chain(absent).flat_map(u16::to_le_bytes).collect()
}

/// A copy of the row that begins at `start`, as if it were alone in having its key, and its size in bytes.
fn read_entry<'a>(memory: Memory<'a>, guard: &Guard, cells: Cells<'_>, start: usize) -> Result<(Entry<'a>, usize)> {
    let rest = start + guard.key.len();
    let (number, live) = (cells.value(rest).get()?, cells.value(rest + 2).get()?);
    let (mut keeps, mut absent) = (Vec::new(), Vec::new());
    for pair in cells.value(rest + 1).get::<Option<&[u8]>>()?.unwrap_or_default().chunks_exact(2) {
        let column = u16::from_le_bytes([pair[0], pair[1]]);
        if column & ABSENT == 0 { &mut keeps } else { &mut absent }.push(usize::from(column & !ABSENT));
    }
    let key: Vec<Value<'a>> = (start..rest).map(|column| cells.copy(memory, column).0).collect();
    let (row, size) = cells.copy(memory, rest + 3);
    let done = Done { number, live, first: number, is_last: true, meets_stored: false, report: None };
    Ok((Entry { key, row, keeps, absent, done }, size))
}
