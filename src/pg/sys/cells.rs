//! A tuple taken apart once, so that any column costs one array look-up. pgrx walks the tuple for each column.

use pgrx::pg_sys::{self, Datum};

use super::datum::{FromDatum, Value};
use super::error::protect;
use super::memory::Memory;
use super::rows::{Row, Shape};
use crate::model::error::Result;

unsafe extern "C-unwind" {
    fn datumGetSize(value: Datum, by_value: bool, len: i32) -> usize;
    fn datumCopy(value: Datum, by_value: bool, len: i32) -> Datum;
    // It checks a row value's version, and pgrx does not know that error's SQLSTATE.
    fn heap_deform_tuple(row: pg_sys::HeapTuple, shape: pg_sys::TupleDesc, datums: *mut Datum, nulls: *mut bool);
}

#[derive(Clone, Copy)]
pub struct Cells<'a> {
    shape: Shape<'a>,
    /// Each has a place for every column.
    pub(super) datums: *mut Datum,
    pub(super) nulls: *mut bool,
    memory: Memory<'a>,
}

impl<'a> Cells<'a> {
    /// # Safety
    /// `slot` holds a row, and keeps it for `'a`.
    #[inline]
    pub(super) unsafe fn from_slot(slot: *mut pg_sys::TupleTableSlot, memory: Memory<'a>) -> Self {
        // SAFETY: `slot_getallattrs`, after which both arrays are filled.
        unsafe {
            let shape = Shape::from_raw((*slot).tts_tupleDescriptor);
            if ((*slot).tts_nvalid as usize) < shape.len() {
                pg_sys::slot_getsomeattrs_int(slot, shape.len() as i32);
            }
            Self { shape, datums: (*slot).tts_values, nulls: (*slot).tts_isnull, memory }
        }
    }

    /// A row in which every column is NULL.
    pub(super) fn nulls(shape: Shape<'a>, memory: Memory<'a>) -> Self {
        let datums = memory.allocate(shape.len() * (size_of::<Datum>() + 1)).cast::<Datum>();
        // SAFETY: there is room for a datum and a flag for each column.
        unsafe {
            let nulls = datums.add(shape.len()).cast::<bool>();
            nulls.write_bytes(1, shape.len());
            Self { shape, datums, nulls, memory }
        }
    }

    /// A row of copies of these values, each for the column at its place. The other columns are NULL.
    pub fn copied<'v>(shape: Shape<'a>, memory: Memory<'a>, values: impl Iterator<Item = (usize, Value<'v>)>) -> Self {
        let cells = Self::nulls(shape, memory);
        for (column, value) in values {
            let (attribute, _) = (shape.attribute(column), shape.checked(column, value));
            // SAFETY: the column's bounds and the value's type were just checked.
            unsafe {
                let copy = copy(memory, value, attribute.attbyval, attribute.attlen).0;
                (*cells.datums.add(column), *cells.nulls.add(column)) = copy.parts();
            }
        }
        cells
    }

    #[inline]
    pub fn shape(self) -> Shape<'a> {
        self.shape
    }

    /// Memory that lasts as long as the row.
    #[inline]
    pub fn memory(self) -> Memory<'a> {
        self.memory
    }

    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        let type_oid = self.shape.type_oid(column);
        // SAFETY: `type_oid` checked the bounds, and each datum has its column's type.
        unsafe { Value::from_raw((!*self.nulls.add(column)).then(|| *self.datums.add(column)), type_oid, self.memory) }
    }

    /// A copy of a column, and its size in bytes.
    pub fn copy(self, memory: Memory<'_>, column: usize) -> (Value<'_>, usize) {
        let attribute = self.shape.attribute(column);
        // SAFETY: the value has its column's layout.
        unsafe { copy(memory, self.value(column), attribute.attbyval, attribute.attlen) }
    }
}

/// A copy of a value, and its size in bytes.
///
/// # Safety
/// The value's type has this layout.
pub(super) unsafe fn copy<'m>(memory: Memory<'m>, value: Value<'_>, by_value: bool, len: i16) -> (Value<'m>, usize) {
    // SAFETY: the caller's promise.
    memory.enter(|| unsafe {
        let copy =
            |datum| protect(|| (datumCopy(datum, by_value, len.into()), datumGetSize(datum, by_value, len.into())));
        let (datum, size) = value.datum.map(copy).unzip();
        (Value::from_raw(datum, value.type_oid, memory), size.unwrap_or(0))
    })
}

impl<'a> From<Row<'a>> for Cells<'a> {
    fn from(row: Row<'a>) -> Self {
        let cells = Self::nulls(row.shape, row.memory);
        // SAFETY: the tuple has this shape.
        unsafe { protect(|| heap_deform_tuple(row.tuple, row.shape.desc, cells.datums, cells.nulls)) };
        cells
    }
}

/// Reads many columns of one of the extension's rows by name. That is quickest in the table's order.
pub struct ByName<'a> {
    cells: Cells<'a>,
    next: usize,
}

impl<'a> ByName<'a> {
    pub fn of(row: Row<'a>) -> Self {
        Self::from_cells(row.into())
    }

    pub fn from_cells(cells: Cells<'a>) -> Self {
        Self { cells, next: 0 }
    }

    #[inline(always)]
    pub fn get<T: FromDatum<'a>>(&mut self, name: &str) -> Result<T> {
        self.next = self.cells.shape.own_column(name, self.next) + 1;
        self.cells.value(self.next - 1).get()
    }
}
