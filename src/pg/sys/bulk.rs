//! Reading a few numbers from every row of a large table of the extension's, with no query and no check of privileges.
//! Through pgrx, each row would cost three guarded calls.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::backend::check_for_interrupts;
use super::error::protect;
use super::table::Table;

/// Rows are read this many at a time.
const CHUNK: usize = 512;

unsafe extern "C-unwind" {
    fn slot_getsomeattrs_int(slot: *mut pg_sys::TupleTableSlot, columns: i32);
}

impl Table {
    /// Visits these `bigint` columns of each row that the active snapshot sees, unless one of them is NULL.
    pub fn scan_integers<const N: usize>(&self, names: [&str; N], mut visit: impl FnMut([i64; N])) {
        let columns = names.map(|name| self.shape().own_column(name, 0));
        assert!(columns.iter().all(|&column| self.shape().type_oid(column) == pg_sys::INT8OID));
        let (needed, mut chunk) = (columns.iter().max().map_or(0, |last| last + 1) as i32, [None; CHUNK]);
        // SAFETY: the steps of a sequential scan. Each slot is taken apart as far as the last column that is read.
        // After an error, the abort ends the scan.
        unsafe {
            let methods = &*(*self.raw()).rd_tableam;
            let (Some(begin), Some(next), Some(end)) = (methods.scan_begin, methods.scan_getnextslot, methods.scan_end)
            else {
                unreachable!("every table can be scanned");
            };
            let flags = pg_sys::ScanOptions::SO_TYPE_SEQSCAN
                | pg_sys::ScanOptions::SO_ALLOW_STRAT
                | pg_sys::ScanOptions::SO_ALLOW_PAGEMODE;
            let (table, snapshot) = (self.raw(), pg_sys::GetActiveSnapshot());
            let slot = pg_sys::table_slot_create(table, null_mut());
            let scan = protect(|| begin(table, snapshot, 0, null_mut(), null_mut(), flags));
            let read = || {
                next(scan, pg_sys::ScanDirection::ForwardScanDirection, slot).then(|| {
                    slot_getsomeattrs_int(slot, needed);
                    let is_whole = columns.iter().all(|&column| !*(*slot).tts_isnull.add(column));
                    is_whole.then(|| columns.map(|column| (*(*slot).tts_values.add(column)).value() as i64))
                })
            };
            loop {
                check_for_interrupts();
                let filled = protect(|| chunk.iter_mut().map_while(|place| read().map(|row| *place = row)).count());
                chunk[..filled].iter().flatten().for_each(|&row| visit(row));
                if filled < CHUNK {
                    break;
                }
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            protect(|| end(scan));
        }
    }
}
