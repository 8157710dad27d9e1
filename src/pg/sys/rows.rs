//! Rows: reading a tuple's columns, and returning a record or a set.

use std::cell::RefCell;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};

use super::call::{Call, Output};
use super::datum::{FromDatum, Oid, Value};
use super::{invalidation, memory, text};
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
        // SAFETY: a name is a C string.
        unsafe { text::from_c(self.attribute(column).attname.data.as_ptr()) }
    }

    #[inline]
    pub fn type_oid(self, column: usize) -> Oid {
        self.attribute(column).atttypid
    }

    pub fn find(self, name: &str) -> Option<usize> {
        self.columns().find(|&column| self.name(column) == name)
    }

    /// Splits `values`, one a column, into the arrays that PostgreSQL takes.
    pub(super) fn arrays(self, values: &[Value<'_>]) -> (Vec<Datum>, Vec<bool>) {
        assert_eq!(values.len(), self.len(), "wrong number of columns");
        let split = |(column, value): (usize, &Value<'_>)| {
            let fits = [self.type_oid(column), pg_sys::ANYENUMOID].contains(&value.type_oid);
            assert!(fits || value.is_null(), "wrong type for column {}", self.name(column));
            (value.datum.unwrap_or(Datum::from(0)), value.is_null())
        };
        values.iter().enumerate().map(split).unzip()
    }

    /// A tuple in the current memory context.
    pub fn form(self, values: &[Value<'_>]) -> Row<'a> {
        let (mut datums, mut nulls) = self.arrays(values);
        // SAFETY: `arrays` checked the number and the types.
        unsafe { Row::from_raw(pg_sys::heap_form_tuple(self.desc, datums.as_mut_ptr(), nulls.as_mut_ptr()), self) }
    }
}

/// A tuple and its shape.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) tuple: pg_sys::HeapTuple,
    pub shape: Shape<'a>,
}

impl<'a> Row<'a> {
    /// # Safety
    /// `tuple` has this shape, and outlives `'a`.
    #[inline]
    pub(super) unsafe fn from_raw(tuple: pg_sys::HeapTuple, shape: Shape<'a>) -> Self {
        Self { tuple, shape }
    }

    #[inline]
    pub fn value(self, column: usize) -> Value<'a> {
        let type_oid = self.shape.type_oid(column);
        let number = std::num::NonZeroUsize::MIN.saturating_add(column);
        // SAFETY: `type_oid` checked the bounds.
        unsafe { Value::from_raw(pgrx::heap_getattr_raw(self.tuple, number, self.shape.desc), type_oid) }
    }

    #[inline]
    pub fn get<T: FromDatum<'a>>(self, column: usize) -> Result<T> {
        self.value(column).get()
    }

    /// Its `ctid`.
    pub fn id(self) -> Value<'a> {
        // SAFETY: a tid is passed by reference, and the tuple outlives `'a`.
        unsafe { Value::from_raw(Some((&raw mut (*self.tuple).t_self).into()), pg_sys::TIDOID) }
    }

    /// Its place in its table, to tell one version of a row from another.
    pub fn place(self) -> u64 {
        // SAFETY: the tuple is live.
        pgrx::itemptr::item_pointer_to_u64(unsafe { (*self.tuple).t_self })
    }

    /// The row as a value of its composite type.
    pub fn into_value(self) -> Value<'a> {
        // SAFETY: the tuple has this shape.
        unsafe {
            Value::from_raw(
                Some(pg_sys::heap_copy_tuple_as_datum(self.tuple, self.shape.desc)),
                (*self.shape.desc).tdtypeid,
            )
        }
    }
}

/// The result of a function with OUT parameters or a composite type: its columns in order.
pub struct Record<'a, const N: usize>(pub [Value<'a>; N]);

impl<const N: usize> Output for Record<'_, N> {
    fn finish(self, call: Call<'_>) -> Option<Datum> {
        result_shape(call).form(&self.0).into_value().datum
    }
}

/// The row type that the called function is declared to return. It is slow to look up, so it is remembered.
fn result_shape(call: Call<'_>) -> Shape<'_> {
    thread_local! {
        static KNOWN: RefCell<Vec<(Oid, u64, pg_sys::TupleDesc)>> = const { RefCell::new(Vec::new()) };
    }
    // SAFETY: a remembered descriptor is a copy in long-lived memory, which is freed only here and used only by the
    // caller, at once. A blessed descriptor lets others read the row.
    unsafe {
        let (function, now) = ((*(*call.info).flinfo).fn_oid, invalidation::changes());
        let found =
            KNOWN.with_borrow(|known| known.iter().find(|one| (one.0, one.1) == (function, now)).map(|one| one.2));
        Shape::from_raw(found.unwrap_or_else(|| {
            let mut desc = std::ptr::null_mut();
            pg_sys::get_call_result_type(call.info, std::ptr::null_mut(), &mut desc);
            assert!(!desc.is_null(), "not declared to return a row");
            let desc = pg_sys::BlessTupleDesc(desc);
            let copy = memory::within(pg_sys::TopMemoryContext, || pg_sys::CreateTupleDescCopy(desc));
            KNOWN.with_borrow_mut(|known| {
                known.extract_if(.., |one| one.1 != now).for_each(|one| pg_sys::FreeTupleDesc(one.2));
                known.push((function, now, copy));
            });
            copy
        }))
    }
}

impl<const N: usize> Output for Option<Record<'_, N>> {
    fn finish(self, call: Call<'_>) -> Option<Datum> {
        self?.finish(call)
    }
}

/// The result of a function that returns a set of rows. It spills to disk past `work_mem`.
pub struct Rows<'a> {
    store: *mut pg_sys::Tuplestorestate,
    shape: Shape<'a>,
}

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
    pub fn push(&mut self, values: &[Value<'_>]) {
        let (mut datums, mut nulls) = self.shape.arrays(values);
        // SAFETY: `arrays` checked the number and the types.
        unsafe { pg_sys::tuplestore_putvalues(self.store, self.shape.desc, datums.as_mut_ptr(), nulls.as_mut_ptr()) }
    }
}

impl Output for Rows<'_> {
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(Datum::from(0))
    }
}
