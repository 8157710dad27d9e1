//! Rows that one transaction may update thousands of times, such as a counter's.
//!
//! Every version stays until the transaction ends, and an index leads through them all. So the newest one's `tid` is
//! remembered. It is only a hint: what is found there is checked. SQL would take quadratic time.

use std::cell::RefCell;
use std::collections::HashMap;
use std::hash::BuildHasher;

use pgrx::pg_sys::{self, TransactionId};

use super::cursor::Locked;
use super::datum::Value;
use super::heap::{Fields, Heap};
use super::index::Index;
use super::memory::Memory;
use super::rows::Row;
use super::table::Table;
use super::types::Type;
use crate::model::error::Result;

const MOST_REMEMBERED: usize = 10_000;

thread_local! {
    /// The last transaction to write any, and its rows' `tid`s by a hash of table and key.
    static NEWEST: RefCell<(TransactionId, HashMap<u64, u64>)> = RefCell::default();
}

/// A locked row.
pub struct HotRow<'a> {
    pub row: Row<'a>,
    heap: &'a Heap,
    name: u64,
}

impl Heap {
    /// Locks the row with this key, which is all of the unique `index`.
    pub fn lock_hot<'a>(&'a self, memory: Memory<'a>, index: &str, key: &[Value<'a>]) -> Result<Option<HotRow<'a>>> {
        let (name, own) = self.remembered(memory, index, key)?;
        let row = match own {
            Some(row) => Locked::Yes(row),
            None => self.cursor(index, key.len())?.lock(memory, key, true, |_| Ok(true))?,
        };
        Ok(if let Locked::Yes(row) = row { Some(HotRow { row, heap: self, name }) } else { None })
    }
}

impl Table {
    /// Reads such a row as a new statement would see it, and does not lock it.
    pub fn read_hot<'a>(&'a self, memory: Memory<'a>, index: &str, key: &[Value<'a>]) -> Result<Option<Row<'a>>> {
        Ok(match self.remembered(memory, index, key)?.1 {
            None => self.cursor(index, key.len())?.seek(key).next(memory),
            own => own,
        })
    }

    /// What a key is remembered under, and its row if that is where it was left.
    fn remembered<'a>(&'a self, memory: Memory<'a>, index: &str, key: &[Value<'_>]) -> Result<(u64, Option<Row<'a>>)> {
        let index = Index::own(index)?;
        let columns = || index.columns().iter().map(|&column| (column, Type::of(self.shape(), column))).zip(key);
        let texts = columns().map(|((_, kind), &value)| kind.portable_text(value)).collect::<Result<Vec<_>>>()?;
        // SAFETY: it reads a variable.
        let transaction = unsafe { pg_sys::GetTopTransactionIdIfAny() };
        let (name, tid) = NEWEST.with_borrow(|(writer, tids)| {
            let name = tids.hasher().hash_one((self.oid(), texts));
            (name, tids.get(&name).copied().filter(|_| *writer == transaction))
        });
        let has_key = |row: &Row<'_>| columns().all(|((column, kind), &value)| kind.same(row.value(column), value));
        Ok((name, tid.and_then(|tid| self.own_version(memory, tid)).filter(has_key)))
    }

    /// The row with this `tid`, if this transaction wrote it and it still stands. Nobody else can then touch it.
    fn own_version<'a>(&'a self, memory: Memory<'a>, tid: u64) -> Option<Row<'a>> {
        let (mut tuple, mut buffer) = (pg_sys::HeapTupleData::default(), 0);
        pgrx::itemptr::u64_to_item_pointer(tid, &mut tuple.t_self);
        // SAFETY: the block is checked to exist, and a tuple that is found is pinned until it has been copied.
        unsafe {
            pg_sys::CommandCounterIncrement();
            let blocks = pg_sys::RelationGetNumberOfBlocksInFork(self.raw(), pg_sys::ForkNumber::MAIN_FORKNUM);
            if pgrx::itemptr::item_pointer_get_block_number(&tuple.t_self) >= blocks
                || !pg_sys::heap_fetch(self.raw(), &raw mut pg_sys::SnapshotSelfData, &mut tuple, &mut buffer, false)
            {
                return None;
            }
            let own = pg_sys::TransactionIdIsCurrentTransactionId((*tuple.t_data).t_choice.t_heap.t_xmin);
            let row =
                own.then(|| Row::from_raw(memory.enter(|| pg_sys::heap_copytuple(&mut tuple)), self.shape(), memory));
            pg_sys::ReleaseBuffer(buffer);
            row
        }
    }
}

impl HotRow<'_> {
    /// Changes these columns.
    pub fn update(self, fields: &Fields<'_>) {
        let tid = self.heap.update(self.row, fields);
        // SAFETY: it reads a variable.
        let transaction = unsafe { pg_sys::GetTopTransactionIdIfAny() };
        NEWEST.with_borrow_mut(|(writer, tids)| {
            if std::mem::replace(writer, transaction) != transaction || tids.len() >= MOST_REMEMBERED {
                tids.clear();
            }
            tids.insert(self.name, tid);
        });
    }
}
