//! Rows for one of the extension's tables, kept past the end of a call and appended a page at a time.
//! A statement then pays once for opening the table and its indexes, and not for each row.

use pgrx::pg_sys;

use super::datum::Value;
use super::heap::{Fields, Heap};
use super::memory::{self, Memory, Scratch};

/// Every row has the same columns.
#[derive(Default)]
pub struct Spool {
    names: Vec<&'static str>,
    /// They point into `memory`, and are lent only with it.
    values: Vec<Value<'static>>,
    memory: Option<Scratch>,
    bytes: usize,
}

impl Spool {
    /// Adds a copy of a row. Each value is passed by value, or is text or jsonb that is not toasted.
    pub fn push(&mut self, row: &Fields<'_>) {
        if self.names.is_empty() {
            self.names.extend(row.iter().map(|field| field.0));
        }
        assert!(row.len() == self.names.len());
        let home = self.memory.get_or_insert_with(Scratch::new).memory();
        // SAFETY: each datum keeps its type, and a varlena is copied whole into our own context.
        let mut keep = |mut value: Value<'_>| unsafe {
            match (value.type_oid, value.datum.map(|datum| datum.cast_mut_ptr::<pg_sys::varlena>())) {
                (pg_sys::TEXTOID | pg_sys::JSONBOID, Some(source)) if !pgrx::varatt_is_1b_e(source) => {
                    let copy = home.allocate(pgrx::varsize_any(source));
                    copy.copy_from_nonoverlapping(source.cast(), pgrx::varsize_any(source));
                    self.bytes += pgrx::varsize_any(source);
                    value.datum = Some(copy.into());
                }
                (pg_sys::BOOLOID | pg_sys::INT8OID | pg_sys::FLOAT8OID | pg_sys::TIMESTAMPTZOID, _) | (_, None) => {}
                (other, _) => unreachable!("cannot spool type {other:?}"),
            }
            Value::from_raw(value.datum, value.type_oid, Memory::from_raw(home.0))
        };
        memory::with_current(|memory| self.values.extend(row.iter().map(|field| keep(field.1.to_value(memory)))));
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.names.len().max(1)
    }

    /// How much text and `jsonb` it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn append_to(self, heap: &Heap) {
        let places = heap.places(self.names.iter().copied());
        heap.append(self.values.chunks(places.len().max(1)).map(|row| places.iter().copied().zip(row.iter().copied())))
    }
}
