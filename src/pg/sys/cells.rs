//! A row taken apart, so that any column costs one array look-up.

use pgrx::pg_sys::{self, Datum};

use super::datum::{FromDatum, Value};
use super::error::protect;
use super::memory;
use super::rows::{Row, Shape};
use crate::model::error::Result;

#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub shape: Shape<'a>,
    datums: &'a [Datum],
    nulls: &'a [bool],
}

impl<'a> Cells<'a> {
    /// # Safety
    /// `slot` holds a row, and keeps it for `'a`.
    #[inline]
    pub(super) unsafe fn from_slot(slot: *mut pg_sys::TupleTableSlot) -> Self {
        // SAFETY: `slot_getallattrs`, after which both arrays are filled.
        unsafe {
            let shape = Shape::from_raw((*slot).tts_tupleDescriptor);
            if ((*slot).tts_nvalid as usize) < shape.len() {
                pg_sys::slot_getsomeattrs_int(slot, shape.len() as i32);
            }
            Self::from_arrays(shape, (*slot).tts_values, (*slot).tts_isnull)
        }
    }

    unsafe fn from_arrays(shape: Shape<'a>, datums: *const Datum, nulls: *const bool) -> Self {
        use std::slice::from_raw_parts;
        // SAFETY: the caller passes arrays with a place for each column.
        unsafe {
            Self { shape, datums: from_raw_parts(datums, shape.len()), nulls: from_raw_parts(nulls, shape.len()) }
        }
    }

    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        // SAFETY: each datum has its column's type.
        unsafe { Value::from_raw((!self.nulls[column]).then_some(self.datums[column]), self.shape.type_oid(column)) }
    }

    /// A copy of a column in the current memory context, and its size in bytes.
    pub fn copy<'b>(self, column: usize) -> (Value<'b>, usize) {
        unsafe extern "C-unwind" {
            fn datumGetSize(value: Datum, by_value: bool, len: i32) -> usize;
            fn datumCopy(value: Datum, by_value: bool, len: i32) -> Datum;
        }
        let (value, attribute) = (self.value(column), self.shape.attribute(column));
        let (by_value, len) = (attribute.attbyval, attribute.attlen.into());
        // SAFETY: the datum has its column's layout.
        unsafe {
            let copy = value
                .datum
                .map(|datum| protect(|| (datumCopy(datum, by_value, len), datumGetSize(datum, by_value, len))));
            (Value::from_raw(copy.map(|copy| copy.0), value.type_oid), copy.map_or(0, |copy| copy.1))
        }
    }
}

impl<'a> From<Row<'a>> for Cells<'a> {
    fn from(row: Row<'a>) -> Self {
        // It checks a row value's version, and pgrx does not know that error's SQLSTATE.
        unsafe extern "C-unwind" {
            fn heap_deform_tuple(row: pg_sys::HeapTuple, shape: pg_sys::TupleDesc, into: *mut Datum, nulls: *mut bool);
        }
        let len = row.shape.len();
        let datums = memory::allocate(len * (size_of::<Datum>() + 1)).cast::<Datum>();
        // SAFETY: there is room for a datum and a flag for each column.
        unsafe {
            let nulls = datums.add(len).cast::<bool>();
            protect(|| heap_deform_tuple(row.tuple, row.shape.desc, datums, nulls));
            Self::from_arrays(row.shape, datums, nulls)
        }
    }
}

/// A row's columns, read in order.
pub struct Columns<'a> {
    cells: Cells<'a>,
    next: usize,
}

impl<'a> Columns<'a> {
    /// Starts at the first column.
    pub fn of(row: Row<'a>) -> Self {
        Self { cells: row.into(), next: 0 }
    }

    /// The next column.
    #[inline(always)]
    pub fn take<T: FromDatum<'a>>(&mut self) -> Result<T> {
        self.next += 1;
        self.cells.value(self.next - 1).get()
    }

    pub fn skip(&mut self, columns: usize) {
        self.next += columns;
    }
}
