//! Queries from Rust. Plans are kept for the connection, and errors reach the client whole.
//!
//! A query runs as the current user, with the current `search_path`: qualify every name and operator, or run it
//! under `SET search_path` or `backend::as_extension_owner`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_long};
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, SPIPlanPtr};

use super::datum::{Oid, Value};
use super::error::protect;
use super::memory::{self, Scratch};
use super::rows::{Row, Shape};
use super::{backend, text};
use crate::model::error::Result;

unsafe extern "C-unwind" {
    fn SPI_prepare_cursor(sql: *const c_char, count: c_int, types: *const Oid, options: c_int) -> SPIPlanPtr;
    fn SPI_execute_plan(plan: SPIPlanPtr, values: *const Datum, nulls: *const u8, read: bool, limit: c_long) -> c_int;
    fn SPI_cursor_open(
        name: *const c_char,
        plan: SPIPlanPtr,
        values: *const Datum,
        nulls: *const u8,
        read: bool,
    ) -> pg_sys::Portal;
    fn SPI_cursor_fetch(portal: pg_sys::Portal, forward: bool, count: c_long);
}

/// Queries on users' tables are built at run time, so the kept plans need a bound.
const KEPT_PLANS: usize = 256;

struct Plan(SPIPlanPtr);

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: the plan was kept, and the last `Rc` says that no query runs it.
        unsafe { pg_sys::SPI_freeplan(self.0) };
    }
}

type Plans = HashMap<(String, Vec<Oid>), Rc<Plan>>;

thread_local! {
    // Never dropped: at exit, PostgreSQL's memory is already gone.
    static PLANS: std::mem::ManuallyDrop<RefCell<Plans>> = Default::default();
}

/// A statement and its parameters.
pub struct Query<'a> {
    sql: &'a str,
    read_only: bool,
    datums: Vec<Datum>,
    nulls: Vec<u8>,
    types: Vec<Oid>,
}

impl<'a> Query<'a> {
    /// A query as in a STABLE function: it sees the calling statement's snapshot, and works in a parallel worker.
    pub fn stable(sql: &'a str) -> Self {
        Self { sql, read_only: true, datums: Vec::new(), nulls: Vec::new(), types: Vec::new() }
    }

    /// A statement as in a VOLATILE function: it may write, and sees what was written before it.
    pub fn volatile(sql: &'a str) -> Self {
        Self { read_only: false, ..Self::stable(sql) }
    }

    /// Gives the next of `$1`, `$2`, …
    pub fn bind(mut self, value: impl Into<Value<'a>>) -> Self {
        let value = value.into();
        self.datums.push(value.datum.unwrap_or(Datum::from(0)));
        self.nulls.push(if value.is_null() { b'n' } else { b' ' });
        self.types.push(value.type_oid);
        self
    }

    /// Runs it, and returns the number of rows that it wrote or found.
    pub fn run(self) -> u64 {
        let connection = Connection::open();
        self.execute(&connection);
        // SAFETY: a plain variable.
        unsafe { pg_sys::SPI_processed }
    }

    /// Runs it, and converts each row. The whole result is in memory at once: see `stream`.
    pub fn map<T>(self, convert: impl FnMut(Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        let connection = Connection::open();
        self.execute(&connection);
        connection.rows().into_iter().map(convert).collect()
    }

    /// Runs it, and converts the first row if there is one.
    pub fn first<T>(self, convert: impl FnOnce(Row<'_>) -> Result<T>) -> Result<Option<T>> {
        let connection = Connection::open();
        self.execute(&connection);
        connection.rows().into_iter().next().map(convert).transpose()
    }

    /// Runs it through a cursor, `size` rows at a time. Datums made by `visit` are freed after each call.
    pub fn stream(self, size: usize, mut visit: impl FnMut(&[Row<'_>]) -> Result<()>) -> Result<()> {
        let connection = Connection::open();
        let plan = self.plan(&connection);
        let (plan, datums, nulls) = (plan.0, self.datums.as_ptr(), self.nulls.as_ptr());
        let mut scratch = Scratch::new();
        // SAFETY: there is a datum of the right type for each parameter. After an error, the abort closes the cursor.
        unsafe {
            let cursor = connection.call(|| SPI_cursor_open(std::ptr::null(), plan, datums, nulls, self.read_only));
            loop {
                backend::check_for_interrupts();
                connection.call(|| SPI_cursor_fetch(cursor, true, size as c_long));
                let (table, rows) = (pg_sys::SPI_tuptable, connection.rows());
                if rows.is_empty() {
                    pg_sys::SPI_cursor_close(cursor);
                    return Ok(());
                }
                scratch.run(|| visit(&rows))?;
                pg_sys::SPI_freetuptable(table);
            }
        }
    }

    fn execute(&self, connection: &Connection) {
        let kept = self.plan(connection);
        let (plan, datums, nulls) = (kept.0, self.datums.as_ptr(), self.nulls.as_ptr());
        // SAFETY: there is a datum of the right type for each parameter.
        let status = unsafe { connection.call(|| SPI_execute_plan(plan, datums, nulls, self.read_only, 0)) };
        assert!(status >= 0, "SPI failed with {status} on: {}", self.sql);
    }

    fn plan(&self, connection: &Connection) -> Rc<Plan> {
        let key = (self.sql.to_owned(), self.types.clone());
        if let Some(plan) = PLANS.with(|plans| plans.borrow().get(&key).cloned()) {
            return plan;
        }
        let (sql, count, types) = (text::c_string(self.sql), self.types.len() as c_int, self.types.as_ptr());
        // SAFETY: there are `count` types.
        let plan = unsafe {
            let plan = connection.call(|| SPI_prepare_cursor(sql, count, types, pg_sys::CURSOR_OPT_NO_SCROLL as c_int));
            pg_sys::SPI_keepplan(plan);
            Rc::new(Plan(plan))
        };
        PLANS.with(|plans| {
            let mut plans = plans.borrow_mut();
            if plans.len() >= KEPT_PLANS {
                plans.clear();
            }
            plans.insert(key, plan.clone());
        });
        plan
    }
}

/// An SPI connection that leaves the caller's memory context current, so that the caller's datums outlive it.
struct Connection {
    caller: pg_sys::MemoryContext,
}

impl Connection {
    fn open() -> Self {
        // SAFETY: `drop` finishes it, or the abort does.
        unsafe {
            let caller = pg_sys::CurrentMemoryContext;
            pg_sys::SPI_connect();
            pg_sys::CurrentMemoryContext = caller;
            Self { caller }
        }
    }

    /// # Safety
    /// As for `protect`.
    unsafe fn call<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the caller's promise. SPI leaves its own context current.
        unsafe { memory::within(self.caller, || protect(body)) }
    }

    /// The rows of the last statement.
    fn rows(&self) -> Vec<Row<'_>> {
        // SAFETY: the table, if there is one, has `numvals` tuples and lives until the connection ends.
        unsafe {
            let Some(table) = pg_sys::SPI_tuptable.as_ref() else { return Vec::new() };
            let shape = Shape::from_raw(table.tupdesc);
            (0..table.numvals as usize).map(|index| Row::from_raw(*table.vals.add(index), shape)).collect()
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: this is the innermost connection, and its rows are no longer borrowed.
            unsafe { pg_sys::SPI_finish() };
        }
    }
}
