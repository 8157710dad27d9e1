//! PostgreSQL's external sort: any number of rows in `work_mem`. pgrx has none.

use std::ptr::null_mut;

use pgrx::pg_sys;

use super::cells::Cells;
use super::datum::{Oid, Value, base_type};
use super::memory::{Memory, Scratch};
use super::resource::Owner;
use super::rows::Shape;

/// Rows in, then rows out.
pub struct Sorter {
    state: *mut pg_sys::Tuplesortstate,
    input: *mut pg_sys::TupleTableSlot,
    output: *mut pg_sys::TupleTableSlot,
    sorted: bool,
    at_row: bool,
    owner: Owner,
    _memory: Scratch,
}

impl Sorter {
    /// For rows with columns of these types, to be ordered by the first `keys` of them. Text goes in byte order.
    pub fn new(types: &[Oid], keys: usize) -> Self {
        let (mut numbers, home): (Vec<i16>, _) = ((1..=types[..keys].len() as i16).collect(), Scratch::new());
        let (mut operators, mut collations, mut nulls_first) =
            (vec![Oid::INVALID; keys], vec![pg_sys::C_COLLATION_OID; keys], vec![false; keys]);
        // SAFETY: each array has a place for each key; a type with no order raises an error.
        let (state, [input, output]) = home.memory().enter(|| unsafe {
            let (desc, none) = (pg_sys::CreateTemplateTupleDesc(types.len() as i32), null_mut());
            for (column, &type_oid) in types.iter().enumerate() {
                pg_sys::TupleDescInitEntry(desc, column as i16 + 1, std::ptr::null(), type_oid, -1, 0);
            }
            for (less, &type_oid) in operators.iter_mut().zip(types) {
                pg_sys::get_sort_group_operators(base_type(type_oid), true, false, false, less, none, none, null_mut());
            }
            let (by, less, collate) = (numbers.as_mut_ptr(), operators.as_mut_ptr(), collations.as_mut_ptr());
            let (keys, nulls, room) = (keys as i32, nulls_first.as_mut_ptr(), pg_sys::work_mem);
            let state = pg_sys::tuplesort_begin_heap(desc, keys, by, less, collate, nulls, room, null_mut(), 0);
            let kinds = [&raw const pg_sys::TTSOpsVirtual, &raw const pg_sys::TTSOpsMinimalTuple];
            (state, kinds.map(|kind| pg_sys::MakeSingleTupleTableSlot(desc, kind)))
        });
        Self { state, input, output, sorted: false, at_row: false, owner: Owner::current(), _memory: home }
    }

    /// Adds a copy of a row.
    pub fn push(&mut self, values: &[Value<'_>]) {
        self.owner.check();
        // SAFETY: the slot's arrays have a place for each column, and each value's type is checked.
        unsafe {
            let slot = &mut *self.input;
            let shape = Shape::from_raw(slot.tts_tupleDescriptor);
            assert!(!self.sorted && values.len() == shape.len());
            for (column, &value) in values.iter().enumerate() {
                (*slot.tts_values.add(column), *slot.tts_isnull.add(column)) = shape.checked(column, value);
            }
            slot.tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            slot.tts_nvalid = values.len() as i16;
            pg_sys::tuplesort_puttupleslot(self.state, slot);
        }
    }

    /// Ends the input, and moves to the first row.
    pub fn sort(&mut self) {
        self.owner.check();
        assert!(!std::mem::replace(&mut self.sorted, true));
        // SAFETY: the sort has not run yet.
        unsafe { pg_sys::tuplesort_performsort(self.state) };
        self.advance();
    }

    /// The row at hand; `None` past the last.
    pub fn peek<'a>(&'a self, memory: Memory<'a>) -> Option<Cells<'a>> {
        // SAFETY: the row stays in the slot until `advance`, which the borrow rules out.
        self.at_row.then(|| unsafe { Cells::from_slot(self.output, memory) })
    }

    pub fn advance(&mut self) {
        self.owner.check();
        assert!(self.sorted);
        // SAFETY: the sort has run.
        self.at_row = unsafe { pg_sys::tuplesort_gettupleslot(self.state, true, false, self.output, null_mut()) };
    }
}

impl Drop for Sorter {
    fn drop(&mut self) {
        if self.owner.must_close() {
            // SAFETY: it is ours.
            unsafe { pg_sys::tuplesort_end(self.state) }
        }
    }
}
