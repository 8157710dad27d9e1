//! Rows kept in Rust's memory past the end of a call, and appended to a table together.

use pgrx::pg_sys::{self, Datum};

use super::datum::Value;
use super::table::Table;

const BLOCK_WORDS: usize = 1 << 10;
const ROWS_AT_ONCE: usize = 64;

/// Rows of `N` values.
#[derive(Default)]
pub struct Spool<const N: usize> {
    rows: Vec<[Value<'static>; N]>,
    /// What the values point to. A block never grows past its capacity, so it never moves.
    blocks: Vec<Vec<u64>>,
}

impl<const N: usize> Spool<N> {
    /// Adds a copy of a row. Each value is passed by value, or is text or jsonb that was just built.
    pub fn push(&mut self, row: [Value<'_>; N]) {
        let row = row.map(|value| {
            let datum = match value.type_oid {
                pg_sys::TEXTOID | pg_sys::JSONBOID => value.datum.map(|datum| self.copy(datum)),
                pg_sys::BOOLOID | pg_sys::INT8OID | pg_sys::FLOAT8OID | pg_sys::TIMESTAMPTZOID => value.datum,
                other => unreachable!("cannot spool type {other:?}"),
            };
            // SAFETY: the datum is of the same type, and `rows` lends it only while the blocks live.
            unsafe { Value::from_raw(datum, value.type_oid) }
        });
        self.rows.push(row);
    }

    fn copy(&mut self, varlena: Datum) -> Datum {
        let source = varlena.cast_mut_ptr::<pg_sys::varlena>();
        // SAFETY: the value is whole and in memory, and the block has room for it.
        unsafe {
            assert!(!pgrx::varatt_is_1b_e(source));
            let len = pgrx::varsize_any(source);
            let words = len.div_ceil(8);
            let mut block = match self.blocks.pop_if(|block| block.capacity() - block.len() >= words) {
                Some(block) => block,
                None => Vec::with_capacity(words.max(BLOCK_WORDS)),
            };
            let start = block.len();
            block.resize(start + words, 0);
            let copy = block.as_mut_ptr().add(start);
            copy.cast::<u8>().copy_from_nonoverlapping(source.cast(), len);
            self.blocks.push(block);
            copy.into()
        }
    }

    pub fn rows(&self) -> &[[Value<'_>; N]] {
        &self.rows
    }
}

impl Table {
    /// Inserts rows and their index entries, as COPY does, with no privilege check, constraint or trigger.
    pub fn append<'a, R: AsRef<[Value<'a>]>>(&self, rows: impl AsRef<[R]>) {
        let rows = rows.as_ref();
        // SAFETY: `form` checks the number and the types, and each slot frees its tuple.
        unsafe {
            let mut target = pg_sys::ResultRelInfo::default();
            let state = self.class().relhasindex.then(|| {
                pg_sys::InitResultRelInfo(&mut target, self.0, 0, std::ptr::null_mut(), 0);
                pg_sys::ExecOpenIndices(&mut target, false);
                pg_sys::CreateExecutorState()
            });
            let new_slot = |_| pg_sys::MakeSingleTupleTableSlot((*self.0).rd_att, &raw const pg_sys::TTSOpsHeapTuple);
            let mut slots: Vec<_> = (0..rows.len().min(ROWS_AT_ONCE)).map(new_slot).collect();
            for rows in rows.chunks(ROWS_AT_ONCE) {
                for (row, &slot) in rows.iter().zip(&slots) {
                    pg_sys::ExecStoreHeapTuple(self.shape().form(row.as_ref()).tuple, slot, true);
                }
                let command = pg_sys::GetCurrentCommandId(true);
                pg_sys::heap_multi_insert(
                    self.0,
                    slots.as_mut_ptr(),
                    rows.len() as i32,
                    command,
                    0,
                    std::ptr::null_mut(),
                );
                for (state, &slot) in state.iter().cycle().zip(&slots[..rows.len()]) {
                    pg_sys::ExecInsertIndexTuples(
                        &mut target,
                        slot,
                        *state,
                        false,
                        false,
                        std::ptr::null_mut(),
                        std::ptr::null_mut(),
                        #[cfg(not(feature = "pg15"))]
                        false,
                    );
                }
            }
            slots.into_iter().for_each(|slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            if let Some(state) = state {
                pg_sys::ExecCloseIndices(&mut target);
                pg_sys::FreeExecutorState(state);
            }
        }
    }
}
