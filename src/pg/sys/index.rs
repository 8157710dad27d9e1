//! Look-ups by unique key that see rows as they are now, and not as of any snapshot.

use std::cell::RefCell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use pgrx::pg_sys;

use super::datum::{Oid, Value};
use super::rows::Row;
use super::table::Table;
use crate::model::error::{Kind, Result};

/// A unique B-tree index, ready for look-ups.
pub struct Index {
    oid: Oid,
    pub primary: bool,
    /// The table's columns, in the index's order.
    pub columns: Vec<usize>,
    /// Each column's equality function and collation.
    equals: Vec<(Oid, Oid)>,
}

impl Table {
    /// Its valid, immediate, whole-table unique indexes on plain columns.
    pub fn unique_indexes(&self) -> Vec<Index> {
        // SAFETY: the list is our own copy, of OIDs.
        unsafe {
            let Some(list) = pg_sys::RelationGetIndexList(self.0).as_ref() else { return Vec::new() };
            (0..list.length as usize).filter_map(|n| Index::open((*list.elements.add(n)).oid_value)).collect()
        }
    }

    /// The primary key of one of the extension's tables.
    pub fn primary_key(&self) -> Result<Rc<Index>> {
        thread_local! {
            static KNOWN: RefCell<Vec<Rc<Index>>> = const { RefCell::new(Vec::new()) };
        }
        // SAFETY: listing the indexes fills in `rd_pkindex`.
        let oid = unsafe {
            if !(*self.0).rd_indexvalid {
                pg_sys::RelationGetIndexList(self.0);
            }
            (*self.0).rd_pkindex
        };
        if let Some(index) = KNOWN.with_borrow(|known| known.iter().find(|index| index.oid == oid).cloned()) {
            return Ok(index);
        }
        let missing =
            || Kind::NotInPrerequisiteState.error(format!("table \"{}\" has lost its primary key", self.name()));
        let index = Rc::new(self.unique_indexes().into_iter().find(|index| index.primary).ok_or_else(missing)?);
        KNOWN.with_borrow_mut(|known| known.push(index.clone()));
        Ok(index)
    }

    /// The first row whose leading index columns equal `key`, as it is now and not as of any snapshot. If another
    /// transaction is writing that row, waits for it. This is how unique and exclusion constraints look.
    pub fn find_current<'a>(&'a self, index: &Index, key: &[Value<'_>]) -> Option<Row<'a>> {
        loop {
            let (row, writer) = self.find_dirty(index, key);
            let Some(writer) = writer else { return row };
            // SAFETY: no scan is open.
            unsafe { pg_sys::XactLockTableWait(writer, self.0, std::ptr::null_mut(), pg_sys::XLTW_Oper::XLTW_None) };
        }
    }

    /// Whether any row, committed or not, has these leading index columns.
    pub fn may_have(&self, index: &Index, key: &[Value<'_>]) -> bool {
        self.find_dirty(index, key).0.is_some()
    }

    fn find_dirty<'a>(&'a self, index: &Index, key: &[Value<'_>]) -> (Option<Row<'a>>, Option<pg_sys::TransactionId>) {
        let mut snapshot =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let mut keys = Vec::new();
        if !index.fill(self, &mut keys, key) {
            return (None, None);
        }
        // SAFETY: each scan key has its column's type and equality function; the row is copied before the scan ends.
        unsafe {
            keys.iter_mut().zip(&index.columns).for_each(|(key, &column)| key.sk_attno = column as i16 + 1);
            let scan = pg_sys::systable_beginscan(
                self.0,
                index.oid,
                true,
                &mut snapshot,
                keys.len() as c_int,
                keys.as_mut_ptr(),
            );
            let tuple = pg_sys::systable_getnext(scan);
            let row = (!tuple.is_null()).then(|| Row::from_raw(pg_sys::heap_copytuple(tuple), self.shape()));
            pg_sys::systable_endscan(scan);
            let writers = (&raw const snapshot).read_volatile();
            (
                row,
                [writers.xmin, writers.xmax]
                    .into_iter()
                    .find(|&xid| row.is_some() && xid != pg_sys::TransactionId::INVALID),
            )
        }
    }
}

impl Index {
    /// Sets scan keys, made on first use, to equal `key`. False if part of it is NULL.
    fn fill(&self, table: &Table, keys: &mut Vec<pg_sys::ScanKeyData>, key: &[Value<'_>]) -> bool {
        for (number, &(equals, collation)) in (1..).zip(&self.equals).take(key.len()).skip(keys.len()) {
            let (mut made, strategy) = (pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber as u16);
            // SAFETY: it fills in the struct. B-tree's own equality functions keep no state in it.
            unsafe {
                pg_sys::ScanKeyEntryInitialize(
                    &mut made,
                    0,
                    number,
                    strategy,
                    Oid::INVALID,
                    collation,
                    equals,
                    0.into(),
                )
            };
            keys.push(made);
        }
        keys.iter_mut().zip(key).zip(&self.columns).all(|((scan_key, value), &column)| {
            assert!(value.type_oid == table.shape().type_oid(column));
            value.datum.map(|datum| scan_key.sk_argument = datum).is_some()
        })
    }

    unsafe fn open(oid: Oid) -> Option<Self> {
        let index = Table::open(oid).ok()?;
        // SAFETY: the caller names an index; its arrays have a place for each key column.
        unsafe {
            let (relation, form) = (&*index.0, &*(*index.0).rd_index);
            let numbers = form.indkey.values.as_slice(form.indnkeyatts as usize);
            let usable =
                form.indisunique && form.indimmediate && form.indisvalid && index.class().relam == pg_sys::BTREE_AM_OID;
            if !usable
                || numbers.iter().any(|&number| number < 1)
                || !pg_sys::RelationGetIndexPredicate(index.0).is_null()
            {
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
            exact.then_some(Self { oid, primary: form.indisprimary, columns, equals })
        }
    }
}

/// A scan that stays open, to rule keys out at a fraction of the cost of `find_current`.
pub struct Watch {
    scan: pg_sys::IndexScanDesc,
    keys: Vec<pg_sys::ScanKeyData>,
    index: Rc<Index>,
    relations: ManuallyDrop<[Table; 2]>,
}

impl Watch {
    /// Watches the primary key of one of the extension's tables.
    pub fn new(table: Table) -> Result<Self> {
        let index = table.primary_key()?;
        let relations = ManuallyDrop::new([table, Table::open(index.oid)?]);
        // SAFETY: both relations stay open as long as the scan.
        let scan = unsafe {
            pg_sys::index_beginscan(
                relations[0].0,
                relations[1].0,
                &raw mut pg_sys::SnapshotAnyData,
                #[cfg(feature = "pg18")]
                std::ptr::null_mut(),
                index.columns.len() as c_int,
                0,
            )
        };
        Ok(Self { scan, keys: Vec::new(), index, relations })
    }

    /// False if no row, committed or not, has this key.
    pub fn may_have(&mut self, key: &[Value<'_>]) -> bool {
        // SAFETY: there is a scan key of the right type for each column. A rescan may allocate for the scan's life.
        self.index.fill(&self.relations[0], &mut self.keys, key)
            && unsafe {
                let (scan, keys) = (self.scan, &mut self.keys);
                super::memory::within(pg_sys::GetMemoryChunkContext(scan.cast()), || {
                    pg_sys::index_rescan(scan, keys.as_mut_ptr(), keys.len() as c_int, std::ptr::null_mut(), 0);
                    !pg_sys::index_getnext_tid(scan, pg_sys::ScanDirection::ForwardScanDirection).is_null()
                })
            }
    }

    /// A watch that is not closed is left to the abort, which may release it long before it is dropped.
    pub fn close(self) {
        // SAFETY: the scan is ours.
        unsafe { pg_sys::index_endscan(self.scan) };
        drop(ManuallyDrop::into_inner(self.relations));
    }
}
