//! PostgreSQL's external sort: any number of rows in `work_mem`.

use pgrx::pg_sys;

use super::cells::Cells;
use super::datum::{Oid, Value, base_type};
use super::rows::Shape;

/// Rows in, then rows out. It lives no longer than the memory context in which it was made.
pub struct Sorter {
    state: *mut pg_sys::Tuplesortstate,
    input: *mut pg_sys::TupleTableSlot,
    output: *mut pg_sys::TupleTableSlot,
    sorted: bool,
    at_row: bool,
}

impl Sorter {
    /// For rows with columns of these types, to be ordered by the first `keys` of them. Text goes in byte order.
    pub fn new(types: &[Oid], keys: usize) -> Self {
        let mut numbers: Vec<i16> = (1..=keys as i16).collect();
        let (mut operators, mut collations, mut nulls_first) =
            (vec![Oid::INVALID; keys], vec![pg_sys::C_COLLATION_OID; keys], vec![false; keys]);
        // SAFETY: each array has a place for each key; a type with no order raises an error.
        unsafe {
            let (desc, none) = (pg_sys::CreateTemplateTupleDesc(types.len() as i32), std::ptr::null_mut());
            for (column, &type_oid) in types.iter().enumerate() {
                pg_sys::TupleDescInitEntry(desc, column as i16 + 1, std::ptr::null(), type_oid, -1, 0);
            }
            for (operator, &type_oid) in operators.iter_mut().zip(types) {
                pg_sys::get_sort_group_operators(
                    base_type(type_oid),
                    true,
                    false,
                    false,
                    operator,
                    none,
                    none,
                    std::ptr::null_mut(),
                );
            }
            let (numbers, operators, collations) =
                (numbers.as_mut_ptr(), operators.as_mut_ptr(), collations.as_mut_ptr());
            let (nulls_first, memory) = (nulls_first.as_mut_ptr(), pg_sys::work_mem);
            Self {
                state: pg_sys::tuplesort_begin_heap(
                    desc,
                    keys as i32,
                    numbers,
                    operators,
                    collations,
                    nulls_first,
                    memory,
                    std::ptr::null_mut(),
                    0,
                ),
                input: pg_sys::MakeSingleTupleTableSlot(desc, &raw const pg_sys::TTSOpsVirtual),
                output: pg_sys::MakeSingleTupleTableSlot(desc, &raw const pg_sys::TTSOpsMinimalTuple),
                sorted: false,
                at_row: false,
            }
        }
    }

    /// Adds a copy of a row.
    pub fn push(&mut self, values: &[Value<'_>]) {
        // SAFETY: the slot's arrays have a place for each column, and each value's type is checked.
        unsafe {
            let slot = &mut *self.input;
            let shape = Shape::from_raw(slot.tts_tupleDescriptor);
            assert!(!self.sorted && values.len() == shape.len());
            for (column, value) in values.iter().enumerate() {
                assert!(value.type_oid == shape.type_oid(column));
                slot.tts_values.add(column).write(value.datum.unwrap_or(0.into()));
                slot.tts_isnull.add(column).write(value.is_null());
            }
            slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            slot.tts_nvalid = values.len() as i16;
            pg_sys::tuplesort_puttupleslot(self.state, slot);
        }
    }

    /// Ends the input, and moves to the first row.
    pub fn sort(&mut self) {
        assert!(!std::mem::replace(&mut self.sorted, true));
        // SAFETY: the sort has not run yet.
        unsafe { pg_sys::tuplesort_performsort(self.state) };
        self.advance();
    }

    /// The row at hand; `None` past the last.
    pub fn peek(&self) -> Option<Cells<'_>> {
        // SAFETY: the row stays in the slot until `advance`, which the borrow rules out.
        self.at_row.then(|| unsafe { Cells::from_slot(self.output) })
    }

    pub fn advance(&mut self) {
        assert!(self.sorted);
        // SAFETY: the sort has run.
        self.at_row =
            unsafe { pg_sys::tuplesort_gettupleslot(self.state, true, false, self.output, std::ptr::null_mut()) };
    }
}

impl Drop for Sorter {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: it is ours. After an error, the abort frees its memory and files.
            unsafe { pg_sys::tuplesort_end(self.state) }
        }
    }
}
