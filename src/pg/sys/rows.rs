//! Tuples and their descriptors, and returning a record or a set.
//!
//! pgrx's `PgHeapTuple` and `TableIterator` do not convert text, and the latter holds a whole set in memory.

use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};

use super::call::{Call, result, sql_type};
use super::datum::{FromDatum, Oid, ToValue, Value};
use super::error::raise;
use super::extension::damaged;
use super::memory::{self, Memory};
use super::text;
use crate::model::error::Result;

/// The columns of a table, a record type or a query. Columns count from 0, dropped ones included.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    pub(super) desc: pg_sys::TupleDesc,
    life: PhantomData<&'a ()>,
}

impl<'a> Shape<'a> {
    /// # Safety
    /// `desc` outlives `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(desc: pg_sys::TupleDesc) -> Self {
        Self { desc, life: PhantomData }
    }

    #[inline]
    pub fn len(self) -> usize {
        // SAFETY: the descriptor is live.
        unsafe { (*self.desc).natts as usize }
    }

    #[inline]
    pub(super) fn attribute(self, column: usize) -> &'a pg_sys::FormData_pg_attribute {
        assert!(column < self.len());
        // SAFETY: `TupleDescAttr`, within bounds. From 18 on, the attributes follow their compact forms.
        unsafe {
            #[cfg(not(feature = "pg18"))]
            let first = (*self.desc).attrs.as_ptr();
            #[cfg(feature = "pg18")]
            let first = (*self.desc).compact_attrs.as_ptr().add(self.len()).cast::<pg_sys::FormData_pg_attribute>();
            &*first.add(column)
        }
    }

    /// The columns that were not dropped.
    pub fn columns(self) -> impl Iterator<Item = usize> + use<'a> {
        (0..self.len()).filter(move |&column| !self.attribute(column).attisdropped)
    }

    pub fn name(self, column: usize) -> &'a str {
        text::name(&self.attribute(column).attname)
    }

    #[inline]
    pub fn type_oid(self, column: usize) -> Oid {
        self.attribute(column).atttypid
    }

    pub fn find(self, name: &str) -> Option<usize> {
        self.columns().find(|&column| self.name(column) == name)
    }

    /// A column of one of the extension's tables or queries, whose names are ASCII. It looks at `guess` first.
    #[inline(always)]
    pub(super) fn own_column(self, name: &str, guess: usize) -> usize {
        #[inline(never)]
        fn search(shape: Shape<'_>, name: &str) -> usize {
            let found = (0..shape.len()).find(|&column| shape.is_named(column, name));
            found.unwrap_or_else(|| raise(damaged(&format!("column \"{name}\" of a table in schema freshness"))))
        }
        if guess < self.len() && self.is_named(guess, name) { guess } else { search(self, name) }
    }

    #[inline(always)]
    fn is_named(self, column: usize, name: &str) -> bool {
        // SAFETY: a name is 64 bytes, padded with zeros.
        let stored: &[u8; 64] = unsafe { &*(&raw const self.attribute(column).attname).cast() };
        let ends_alike = stored.get(name.len().wrapping_sub(1)) == name.as_bytes().last();
        ends_alike && stored.get(name.len()) == Some(&0) && stored.starts_with(name.as_bytes())
    }

    /// A value's parts, if it can be stored in this column.
    #[inline(always)]
    pub(super) fn checked(self, column: usize, value: Value<'_>) -> (Datum, bool) {
        assert!(value.type_oid == self.type_oid(column) || value.is_null(), "wrong type for {}", self.name(column));
        value.parts()
    }

    /// Splits `values`, one a column, into the arrays that PostgreSQL takes.
    #[inline]
    fn arrays<'v>(self, values: impl ExactSizeIterator<Item = Value<'v>>) -> (Vec<Datum>, Vec<bool>) {
        assert_eq!(values.len(), self.len(), "wrong number of columns");
        values.enumerate().map(|(column, value)| self.checked(column, value)).unzip()
    }

    /// A value of this composite type, made of copies of `values`.
    pub fn form<'m, 'v>(self, memory: Memory<'m>, values: impl ExactSizeIterator<Item = Value<'v>>) -> Value<'m> {
        let (mut datums, mut nulls) = self.arrays(values);
        // SAFETY: `arrays` checked the number and the types.
        memory.enter(|| unsafe {
            let tuple = pg_sys::heap_form_tuple(self.desc, datums.as_mut_ptr(), nulls.as_mut_ptr());
            Value::from_raw(Some(pg_sys::heap_copy_tuple_as_datum(tuple, self.desc)), (*self.desc).tdtypeid, memory)
        })
    }
}

/// How a column is asked for: by its place in a query, or by its name in one of the extension's tables.
pub trait ColumnRef {
    fn place(self, shape: Shape<'_>) -> usize;
}

impl ColumnRef for usize {
    #[inline(always)]
    fn place(self, _: Shape<'_>) -> usize {
        self
    }
}

impl ColumnRef for &str {
    #[inline(always)]
    fn place(self, shape: Shape<'_>) -> usize {
        shape.own_column(self, 0)
    }
}

/// A stored tuple, or one of a query's result.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) tuple: pg_sys::HeapTuple,
    pub(super) shape: Shape<'a>,
    pub(super) memory: Memory<'a>,
}

impl<'a> Row<'a> {
    /// # Safety
    /// `tuple` has this shape, and outlives `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(tuple: pg_sys::HeapTuple, shape: Shape<'a>, memory: Memory<'a>) -> Self {
        Self { tuple, shape, memory }
    }

    /// Memory that lasts as long as the row.
    pub fn memory(self) -> Memory<'a> {
        self.memory
    }

    /// The same row, whose values are detoasted into memory that is freed sooner.
    pub fn in_memory<'m>(self, memory: Memory<'m>) -> Row<'m>
    where
        'a: 'm,
    {
        Row { tuple: self.tuple, shape: self.shape, memory }
    }

    #[inline]
    pub fn value(self, column: impl ColumnRef) -> Value<'a> {
        let column = column.place(self.shape);
        let (type_oid, number) = (self.shape.type_oid(column), std::num::NonZeroUsize::MIN.saturating_add(column));
        // SAFETY: `type_oid` checked the bounds.
        unsafe { Value::from_raw(pgrx::heap_getattr_raw(self.tuple, number, self.shape.desc), type_oid, self.memory) }
    }

    #[inline]
    pub fn get<T: FromDatum<'a>>(self, column: impl ColumnRef) -> Result<T> {
        self.value(column).get()
    }

    /// Its `ctid` as a number, to tell one version of a row from another.
    pub fn tid(self) -> u64 {
        // SAFETY: the tuple is live.
        pgrx::itemptr::item_pointer_to_u64(unsafe { (*self.tuple).t_self })
    }
}

/// A `tid` as SQL spells it.
pub fn tid_text(tid: u64) -> String {
    let (page, line) = pgrx::itemptr::u64_to_item_pointer_parts(tid);
    format!("({page},{line})")
}

/// The result of a function with OUT parameters or a composite type.
pub struct Record<'a>(Value<'a>);

sql_type!([] Record<'_>, "record");
result!([] Record<'_>, |record| record.0.datum);

impl<'a> Call<'a> {
    /// The function's result, from its columns in order.
    pub fn record(self, columns: &[&dyn ToValue]) -> Record<'a> {
        // SAFETY: the descriptor is kept with the call site. A blessed one lets others read the row.
        let shape = unsafe {
            let desc = &raw mut (*self.site()).result;
            if (*desc).is_null() {
                self.site_memory().enter(|| pg_sys::get_call_result_type(self.info, std::ptr::null_mut(), desc));
                assert!(!(*desc).is_null(), "not declared to return a row");
                pg_sys::BlessTupleDesc(*desc);
            }
            Shape::from_raw(*desc)
        };
        Record(shape.form(self.memory(), columns.iter().map(|column| column.to_value(self.memory()))))
    }
}

/// The result of a function that returns a set of rows. It spills to disk past `work_mem`.
pub struct Rows<'a> {
    store: *mut pg_sys::Tuplestorestate,
    shape: Shape<'a>,
}

sql_type!([] Rows<'_>, "setof record");
result!([] Rows<'_>, |_rows| Some(Datum::null()));

impl<'a> Rows<'a> {
    pub fn new(call: Call<'a>) -> Self {
        // SAFETY: `InitMaterializedSRF` checks the caller, and fills in its `ReturnSetInfo`.
        unsafe {
            pg_sys::InitMaterializedSRF(call.info, pg_sys::MAT_SRF_BLESS);
            let result = (*call.info).resultinfo.cast::<pg_sys::ReturnSetInfo>();
            Self { store: (*result).setResult, shape: Shape::from_raw((*result).setDesc) }
        }
    }

    /// Adds a copy of a row.
    pub fn push(&mut self, columns: &[&dyn ToValue]) {
        memory::with_current(|memory| {
            let (mut datums, mut nulls) = self.shape.arrays(columns.iter().map(|column| column.to_value(memory)));
            // SAFETY: `arrays` checked the number and the types.
            unsafe {
                pg_sys::tuplestore_putvalues(self.store, self.shape.desc, datums.as_mut_ptr(), nulls.as_mut_ptr())
            }
        });
    }
}
