//! B-tree indexes, and scans of them by equality. pgrx has none.

use std::cell::RefCell;
use std::ffi::c_int;
use std::rc::Rc;

use pgrx::pg_sys;

use super::datum::{Oid, Value};
use super::extension::{damaged, own_relation};
use super::memory::Memory;
use super::resource::Owner;
use super::rows::{Row, Shape};
use super::table::Table;
use crate::model::error::Result;

/// A B-tree index on plain columns, ready for look-ups.
pub struct Index {
    oid: Oid,
    primary: bool,
    columns: Vec<usize>,
    /// Each column's equality function and collation.
    equals: Vec<(Oid, Oid)>,
}

impl Table {
    /// Its valid, immediate, whole-table unique indexes on plain columns.
    pub fn unique_indexes(&self) -> Vec<Rc<Index>> {
        // SAFETY: the list is our own copy, of the OIDs of indexes.
        unsafe {
            let Some(list) = pg_sys::RelationGetIndexList(self.raw()).as_ref() else { return Vec::new() };
            let is_key = |index: &Table| {
                let form = &*(*index.raw()).rd_index;
                form.indisunique && form.indimmediate && pg_sys::RelationGetIndexPredicate(index.raw()).is_null()
            };
            let indexes = (0..list.length as usize).filter_map(|n| Table::open((*list.elements.add(n)).oid_value).ok());
            indexes.filter(is_key).filter_map(|index| Index::of(&index)).collect()
        }
    }
}

impl Index {
    pub fn is_primary(&self) -> bool {
        self.primary
    }

    /// The table's columns, in the index's order.
    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// One of the extension's indexes. Its table is already locked.
    pub fn own(name: &str) -> Result<Rc<Self>> {
        thread_local! {
            static KNOWN: RefCell<Vec<Rc<Index>>> = const { RefCell::new(Vec::new()) };
        }
        let oid = own_relation(name);
        if let Some(index) = KNOWN.with_borrow(|known| known.iter().find(|index| index.oid == oid).cloned()) {
            return Ok(index);
        }
        let index = Self::of(&Table::own(name)?).ok_or_else(|| damaged(&format!("relation freshness.{name}")))?;
        KNOWN.with_borrow_mut(|known| known.push(index.clone()));
        Ok(index)
    }

    /// `None` unless it is a valid B-tree on plain columns, in which only the same text is equal.
    fn of(index: &Table) -> Option<Rc<Self>> {
        // SAFETY: only an index has `rd_index`, and its arrays have a place for each key column.
        unsafe {
            let (relation, form) = (&*index.raw(), (*index.raw()).rd_index.as_ref()?);
            let numbers = form.indkey.values.as_slice(form.indnkeyatts as usize);
            if !form.indisvalid || index.class().relam != pg_sys::BTREE_AM_OID || numbers.iter().any(|&n| n < 1) {
                return None;
            }
            let equals = |n: usize| {
                let (family, input) = (*relation.rd_opfamily.add(n), *relation.rd_opcintype.add(n));
                let operator = pg_sys::get_opfamily_member(family, input, input, pg_sys::BTEqualStrategyNumber as i16);
                (pg_sys::get_opcode(operator), *relation.rd_indcollation.add(n))
            };
            let equals: Vec<(Oid, Oid)> = (0..numbers.len()).map(equals).collect();
            let exact = equals
                .iter()
                .all(|&(_, collation)| collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation));
            let columns = numbers.iter().map(|&number| number as usize - 1).collect();
            exact.then(|| Rc::new(Self { oid: index.oid(), primary: form.indisprimary, columns, equals }))
        }
    }
}

/// An open scan for the rows whose leading index columns equal a key.
pub(super) struct Scan {
    scan: pg_sys::IndexScanDesc,
    keys: *mut pg_sys::ScanKeyData,
    /// Null until a row is fetched.
    slot: *mut pg_sys::TupleTableSlot,
    /// The scan allocates as it goes.
    memory: Memory<'static>,
    index: Rc<Index>,
    owner: Owner,
    _relation: Table,
}

impl Scan {
    /// A scan by the first `keys` columns of one of `table`'s indexes.
    ///
    /// # Safety
    /// `table`, `snapshot` and `memory` outlive the scan.
    pub unsafe fn new(
        table: &Table,
        index: &Rc<Index>,
        keys: usize,
        snapshot: pg_sys::Snapshot,
        memory: Memory<'_>,
    ) -> Result<Self> {
        let relation = Table::open(index.oid)?;
        // SAFETY: the index is checked to be the table's. B-tree's own equality functions keep no state in a key.
        memory.enter(|| unsafe {
            assert!((*(*relation.raw()).rd_index).indrelid == table.oid() && relation.kind() == pg_sys::RELKIND_INDEX);
            let made = memory.allocate(keys * size_of::<pg_sys::ScanKeyData>()).cast::<pg_sys::ScanKeyData>();
            for (n, &(equals, collation)) in index.equals[..keys].iter().enumerate() {
                let (column, strategy, any) = (n as i16 + 1, pg_sys::BTEqualStrategyNumber as u16, Oid::INVALID);
                pg_sys::ScanKeyEntryInitialize(made.add(n), 0, column, strategy, any, collation, equals, 0.into());
            }
            #[cfg(not(feature = "pg18"))]
            let scan = pg_sys::index_beginscan(table.raw(), relation.raw(), snapshot, keys as c_int, 0);
            #[cfg(feature = "pg18")]
            let scan =
                pg_sys::index_beginscan(table.raw(), relation.raw(), snapshot, std::ptr::null_mut(), keys as c_int, 0);
            let (slot, memory) = (std::ptr::null_mut(), Memory::from_raw(memory.0));
            Ok(Self {
                scan,
                keys: made,
                slot,
                memory,
                index: index.clone(),
                owner: Owner::current(),
                _relation: relation,
            })
        })
    }

    /// Goes to the rows with this key, which must outlive the reading of them. A NULL equals nothing.
    pub fn seek(&mut self, key: &[Value<'_>]) {
        self.owner.check();
        // SAFETY: there is a scan key for each value, and each value is checked to be of its column's type.
        unsafe {
            assert_eq!(key.len(), (*self.scan).numberOfKeys as usize);
            for (n, (value, &column)) in key.iter().zip(&self.index.columns).enumerate() {
                assert!(value.type_oid == self.shape().type_oid(column));
                (*self.keys.add(n)).sk_argument = value.datum.unwrap_or(0.into());
                (*self.keys.add(n)).sk_flags = if value.is_null() { pg_sys::SK_ISNULL as c_int } else { 0 };
            }
            let rescan = || pg_sys::index_rescan(self.scan, self.keys, key.len() as c_int, std::ptr::null_mut(), 0);
            self.memory.enter(rescan);
        }
    }

    /// Whether the index has another entry, for a row that may be dead or uncommitted.
    pub fn next_entry(&mut self) -> bool {
        self.owner.check();
        // SAFETY: the scan is open.
        unsafe { !self.memory.enter(|| pg_sys::index_getnext_tid(self.scan, FORWARD)).is_null() }
    }

    /// A copy of the next row that the snapshot sees.
    ///
    /// # Safety
    /// The table stays open during `'a`.
    pub unsafe fn next_row<'a>(&mut self, memory: Memory<'a>) -> Option<Row<'a>> {
        self.owner.check();
        // SAFETY: the scan is open. The slot is a heap's, so it hands out its tuple without a copy to free.
        unsafe {
            let found = self.memory.enter(|| {
                // Most scans that last for one look find no entry, and so need no slot.
                if self.slot.is_null() {
                    if pg_sys::index_getnext_tid(self.scan, FORWARD).is_null() {
                        return false;
                    }
                    self.slot = pg_sys::table_slot_create((*self.scan).heapRelation, std::ptr::null_mut());
                    if pg_sys::index_fetch_heap(self.scan, self.slot) {
                        return true;
                    }
                }
                pg_sys::index_getnext_slot(self.scan, FORWARD, self.slot)
            });
            found.then(|| {
                let tuple = pg_sys::ExecFetchSlotHeapTuple(self.slot, false, std::ptr::null_mut());
                Row::from_raw(memory.enter(|| pg_sys::heap_copytuple(tuple)), self.shape(), memory)
            })
        }
    }

    /// Has the rows that are sought from now on judged by another snapshot of the same kind.
    ///
    /// # Safety
    /// `snapshot` outlives the scan.
    pub unsafe fn see(&mut self, snapshot: pg_sys::Snapshot) {
        // SAFETY: the scan only reads it, when it fetches a row.
        unsafe { (*self.scan).xs_snapshot = snapshot }
    }

    fn shape<'a>(&self) -> Shape<'a> {
        // SAFETY: the promise made to `new`.
        unsafe { Shape::from_raw((*(*self.scan).heapRelation).rd_att) }
    }
}

const FORWARD: pg_sys::ScanDirection::Type = pg_sys::ScanDirection::ForwardScanDirection;

impl Drop for Scan {
    fn drop(&mut self) {
        if self.owner.must_close() {
            // SAFETY: both are ours.
            unsafe {
                if !self.slot.is_null() {
                    pg_sys::ExecDropSingleTupleTableSlot(self.slot);
                }
                pg_sys::index_endscan(self.scan);
            }
        }
    }
}
