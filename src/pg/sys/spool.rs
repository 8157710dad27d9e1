//! Rows kept in Rust's memory past the end of a call.

use pgrx::pg_sys::{self, Datum};

use super::datum::Value;

const BLOCK_WORDS: usize = 1 << 10;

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
