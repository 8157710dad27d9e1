//! Finding, locking and writing rows of the extension's own tables, as PostgreSQL does for its catalogs.
//!
//! This skips the executor, and with it privileges, triggers and CHECK constraints. Isolation is as for a VOLATILE
//! function's statements: READ COMMITTED finds the newest version of a row, and the other levels fail if it moved.

use pgrx::pg_sys::{self, LockWaitPolicy, TM_Result};

use super::datum::Value;
use super::rows::{Row, Shape};
use super::{backend, memory};
use crate::model::error::{Kind, Result};

/// An open table.
pub struct Heap {
    relation: pg_sys::Relation,
    /// Null if it is open for reading.
    indexes: pg_sys::CatalogIndexState,
}

impl Heap {
    /// Opens a table for reading.
    pub fn read(table: &str) -> Self {
        // SAFETY: it raises an error if there is no such table.
        let relation = unsafe { pg_sys::table_open(backend::own_relation(table), pg_sys::AccessShareLock as i32) };
        Self { relation, indexes: std::ptr::null_mut() }
    }

    /// Raises the usual errors on a standby and in a read-only transaction.
    pub fn write(table: &str) -> Result<Self> {
        // SAFETY: the table is locked, and `CatalogOpenIndexes` describes `ri_NumIndices` indexes.
        unsafe {
            let command = c"a write to the refresh queue".as_ptr();
            pg_sys::PreventCommandIfReadOnly(command);
            pg_sys::PreventCommandIfParallelMode(command);
            let relation = pg_sys::table_open(backend::own_relation(table), pg_sys::RowExclusiveLock as i32);
            let heap = Self { relation, indexes: pg_sys::CatalogOpenIndexes(relation) };
            for index in 0..(*heap.indexes).ri_NumIndices as usize {
                let index = &**(*heap.indexes).ri_IndexRelationInfo.add(index);
                if !index.ii_Expressions.is_null() || !index.ii_Predicate.is_null() {
                    return Err(Kind::Unsupported
                        .error(format!("table freshness.{table} has a partial or expression index"))
                        .hint("Drop that index. Indexes on plain columns are supported."));
                }
            }
            Ok(heap)
        }
    }

    /// Adds a row, given every column.
    pub fn insert(&self, values: &[Value<'_>]) {
        assert!(!self.indexes.is_null());
        // SAFETY: the tuple has the table's shape, and the indexes are open and plain.
        unsafe { pg_sys::CatalogTupleInsertWithInfo(self.relation, self.shape().form(values).tuple, self.indexes) }
    }

    /// Replaces a row that [`Cursor::lock`] gave.
    pub fn update(&self, old: Row<'_>, values: &[Value<'_>]) {
        assert!(!self.indexes.is_null() && self.holds(old));
        let new = self.shape().form(values);
        // SAFETY: as in `insert`; `old` was found in this table.
        unsafe {
            pg_sys::CatalogTupleUpdateWithInfo(self.relation, &raw mut (*old.tuple).t_self, new.tuple, self.indexes);
        }
    }

    /// Deletes a row that a cursor found, unless another transaction has got to it first. It never waits.
    pub fn try_delete(&self, row: Row<'_>) -> bool {
        assert!(!self.indexes.is_null() && self.holds(row));
        let (any_snapshot, mut failure) = (std::ptr::null_mut(), pg_sys::TM_FailureData::default());
        // SAFETY: the row was found in this table, under a snapshot that keeps it from being removed.
        unsafe {
            let (place, command) = (&raw mut (*row.tuple).t_self, pg_sys::GetCurrentCommandId(true));
            pg_sys::heap_delete(self.relation, place, command, any_snapshot, false, &mut failure, false)
                == TM_Result::TM_Ok
        }
    }

    /// A cursor over the first `keys` columns of a B-tree index. It sees this transaction's writes so far; on a
    /// table open for reading in a STABLE function, pass `fresh = false` to keep to the statement's snapshot.
    pub fn cursor(&self, index: &str, keys: usize, fresh: bool) -> Cursor<'_> {
        // SAFETY: the index is checked to be this table's, and to have that many columns.
        unsafe {
            let index = pg_sys::index_open(backend::own_relation(index), pg_sys::AccessShareLock as i32);
            let form = &*(*index).rd_index;
            assert!(form.indrelid == (*self.relation).rd_id && keys <= form.indnkeyatts as usize);
            let slot = pg_sys::table_slot_create(self.relation, std::ptr::null_mut());
            let (context, scan) = (pg_sys::CurrentMemoryContext, std::ptr::null_mut());
            let mut cursor = Cursor { heap: self, index, slot, scan, context, keys: Vec::new() };
            for column in 0..keys {
                let (family, type_oid) = (*(*index).rd_opfamily.add(column), *(*index).rd_opcintype.add(column));
                let equal = pg_sys::BTEqualStrategyNumber as u16;
                let operator = pg_sys::get_opfamily_member(family, type_oid, type_oid, equal as i16);
                let mut key = pg_sys::ScanKeyData::default();
                pg_sys::ScanKeyInit(&mut key, column as i16 + 1, equal, pg_sys::get_opcode(operator), 0.into());
                cursor.keys.push(key);
            }
            cursor.restart(fresh);
            cursor
        }
    }

    /// Its columns.
    fn shape(&self) -> Shape<'_> {
        // SAFETY: the descriptor lives while the table is open.
        unsafe { Shape::from_raw((*self.relation).rd_att) }
    }

    /// Whether a row came from this table.
    fn holds(&self, row: Row<'_>) -> bool {
        // SAFETY: both are live.
        unsafe { (*row.tuple).t_tableOid == (*self.relation).rd_id }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // While unwinding, the abort closes it.
        if !std::thread::panicking() {
            // SAFETY: no cursor borrows it any more. The lock is kept until the transaction ends.
            unsafe {
                if !self.indexes.is_null() {
                    pg_sys::CatalogCloseIndexes(self.indexes);
                }
                pg_sys::table_close(self.relation, pg_sys::NoLock as i32);
            }
        }
    }
}

/// What came of asking for a row's lock.
pub enum Locked<T> {
    Yes(T),
    /// Another transaction holds it.
    Busy,
    /// There is no such row, or it is not wanted.
    No,
}

/// Reads a table in the order of an index. The rows that it gives are copies in the current memory context.
pub struct Cursor<'a> {
    heap: &'a Heap,
    index: pg_sys::Relation,
    slot: *mut pg_sys::TupleTableSlot,
    scan: pg_sys::IndexScanDesc,
    /// The scan allocates as it goes, and must not do so in a caller's scratch context.
    context: pg_sys::MemoryContext,
    keys: Vec<pg_sys::ScanKeyData>,
}

impl<'a> Cursor<'a> {
    /// Goes to the rows whose leading columns equal `key`.
    pub fn seek(&mut self, key: &[Value<'a>]) -> &mut Self {
        assert_eq!(key.len(), self.keys.len());
        // SAFETY: each value is checked to be of its column's type.
        unsafe {
            for (column, value) in key.iter().enumerate() {
                assert_eq!(value.type_oid, *(*self.index).rd_opcintype.add(column));
                self.keys[column].sk_argument = value.datum.expect("a key is not null");
            }
            let (keys, count) = (self.keys.as_mut_ptr(), key.len() as i32);
            memory::within(self.context, || pg_sys::index_rescan(self.scan, keys, count, std::ptr::null_mut(), 0));
        }
        self
    }

    /// Locks the first row with this key, if it is `wanted` as it then stands.
    pub fn lock(
        &mut self,
        key: &[Value<'a>],
        wait: bool,
        wanted: impl Fn(Row<'_>) -> Result<bool>,
    ) -> Result<Locked<Row<'a>>> {
        let policy = if wait { LockWaitPolicy::LockWaitBlock } else { LockWaitPolicy::LockWaitSkip };
        loop {
            let Some(row) = self.seek(key).next() else { return Ok(Locked::No) };
            if !wanted(row)? {
                return Ok(Locked::No);
            }
            // SAFETY: the row was just found in this table. `heap_lock_tuple` always leaves its buffer pinned.
            let (result, repeatable) = unsafe {
                let mut place = pg_sys::HeapTupleData { t_self: (*row.tuple).t_self, ..Default::default() };
                let (mut buffer, mut failure) = (0, pg_sys::TM_FailureData::default());
                let (table, command) = (self.heap.relation, pg_sys::GetCurrentCommandId(true));
                let mode = pg_sys::LockTupleMode::LockTupleNoKeyExclusive;
                let result =
                    pg_sys::heap_lock_tuple(table, &mut place, command, mode, policy, false, &mut buffer, &mut failure);
                pg_sys::ReleaseBuffer(buffer);
                (result, pg_sys::XactIsoLevel >= pg_sys::XACT_REPEATABLE_READ as i32)
            };
            match result {
                TM_Result::TM_Ok => return Ok(Locked::Yes(row)),
                TM_Result::TM_WouldBlock => return Ok(Locked::Busy),
                TM_Result::TM_Updated | TM_Result::TM_Deleted if repeatable => {
                    return Err(Kind::SerializationFailure
                        .error("could not serialize access due to concurrent update")
                        .hint("Retry the transaction. Workers are best run at READ COMMITTED."));
                }
                _ => self.restart(true),
            }
        }
    }

    /// Starts a scan under a new snapshot, or the statement's.
    fn restart(&mut self, fresh: bool) {
        self.end();
        // SAFETY: the snapshot stays registered until `end`.
        unsafe {
            self.scan = memory::within(self.context, || {
                if fresh {
                    pg_sys::CommandCounterIncrement();
                }
                let snapshot = if fresh { pg_sys::GetTransactionSnapshot() } else { pg_sys::GetActiveSnapshot() };
                pg_sys::index_beginscan(
                    self.heap.relation,
                    self.index,
                    pg_sys::RegisterSnapshot(snapshot),
                    #[cfg(feature = "pg18")]
                    std::ptr::null_mut(),
                    self.keys.len() as i32,
                    0,
                )
            });
        }
    }

    /// Ends the scan, if one is open.
    fn end(&mut self) {
        let scan = std::mem::replace(&mut self.scan, std::ptr::null_mut());
        if !scan.is_null() {
            // SAFETY: `restart` began the scan and registered its snapshot.
            unsafe {
                let snapshot = (*scan).xs_snapshot;
                pg_sys::index_endscan(scan);
                pg_sys::UnregisterSnapshot(snapshot);
            }
        }
    }
}

impl<'a> Iterator for Cursor<'a> {
    type Item = Row<'a>;

    /// The next row with the key last sought.
    fn next(&mut self) -> Option<Row<'a>> {
        backend::check_for_interrupts();
        let forward = pg_sys::ScanDirection::ForwardScanDirection;
        // SAFETY: the scan is open. The slot is a heap's, so it hands out its tuple without a copy to free.
        unsafe {
            memory::within(self.context, || pg_sys::index_getnext_slot(self.scan, forward, self.slot)).then(|| {
                let tuple = pg_sys::ExecFetchSlotHeapTuple(self.slot, false, std::ptr::null_mut());
                Row::from_raw(pg_sys::heap_copytuple(tuple), self.heap.shape())
            })
        }
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        // While unwinding, the abort releases it all.
        if !std::thread::panicking() {
            self.end();
            // SAFETY: both were opened by `Heap::cursor`, and the scan that used them has ended.
            unsafe {
                pg_sys::ExecDropSingleTupleTableSlot(self.slot);
                pg_sys::index_close(self.index, pg_sys::NoLock as i32);
            }
        }
    }
}

/// What a statement's snapshot can see. While that stays the same, so does whatever was read under it.
pub struct View {
    bounds: [u64; 4],
    running: Vec<pg_sys::TransactionId>,
}

impl View {
    /// The active snapshot's.
    pub fn current() -> Self {
        Self::with(|bounds, running| Self { bounds, running: running.concat() })
    }

    /// Whether the active snapshot sees just the same.
    #[inline]
    pub fn is_current(&self) -> bool {
        Self::with(|bounds, running| bounds == self.bounds && running.into_iter().flatten().eq(&self.running))
    }

    /// Lends the active snapshot's bounds and its running transactions.
    #[inline]
    fn with<T>(body: impl FnOnce([u64; 4], [&[pg_sys::TransactionId]; 2]) -> T) -> T {
        // SAFETY: a function runs under an active snapshot, whose lists have the lengths that it gives.
        unsafe {
            let snapshot = &*pg_sys::GetActiveSnapshot();
            let list = |ids: *mut _, len: usize| if len == 0 { &[][..] } else { std::slice::from_raw_parts(ids, len) };
            let (xmin, xmax) = (snapshot.xmin.into_inner(), snapshot.xmax.into_inner());
            // A rollback to a savepoint changes what is seen, but only the subtransaction shows it.
            let bounds = [xmin, xmax, snapshot.curcid, pg_sys::GetCurrentSubTransactionId()].map(u64::from);
            body(bounds, [list(snapshot.xip, snapshot.xcnt as usize), list(snapshot.subxip, snapshot.subxcnt as usize)])
        }
    }
}
