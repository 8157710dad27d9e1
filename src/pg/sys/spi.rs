//! Queries from Rust. Plans are kept for the connection, and errors reach the client whole.
//!
//! pgrx's SPI loses part of each error, and takes a query as read-only exactly when the transaction has no ID yet: so
//! a volatile one needs an ID, which fails on a standby, and a stable one cannot keep its statement's snapshot.
//!
//! A query runs as the current user, with the current `search_path`: qualify every name and operator, or run it
//! under `SET search_path` or `role::as_extension_owner`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{c_char, c_int, c_long};
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum, SPIPlanPtr};

use super::datum::{Oid, ToValue};
use super::error::protect;
use super::memory::{Memory, Scratch};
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

struct KeptPlan(SPIPlanPtr);

impl Drop for KeptPlan {
    fn drop(&mut self) {
        // SAFETY: the plan was kept, and the last `Rc` says that no query runs it.
        unsafe { pg_sys::SPI_freeplan(self.0) };
    }
}

type Plans = HashMap<(String, Vec<Oid>), Rc<KeptPlan>>;

thread_local! {
    // Never dropped: at exit, PostgreSQL's memory is already gone.
    static PLANS: std::mem::ManuallyDrop<RefCell<Plans>> = Default::default();
}

/// A statement and its parameters.
pub struct Query<'a> {
    sql: &'a str,
    read_only: bool,
    parameters: Vec<Box<dyn ToValue + 'a>>,
}

impl<'a> Query<'a> {
    /// A query as in a STABLE function: it sees the calling statement's snapshot, and works in a parallel worker.
    pub fn stable(sql: &'a str) -> Self {
        Self { sql, read_only: true, parameters: Vec::new() }
    }

    /// A statement as in a VOLATILE function: it may write, and sees what was written before it.
    pub fn volatile(sql: &'a str) -> Self {
        Self { read_only: false, ..Self::stable(sql) }
    }

    /// Gives the next of `$1`, `$2`, …
    pub fn bind(mut self, value: impl ToValue + 'a) -> Self {
        self.parameters.push(Box::new(value));
        self
    }

    /// Runs it, and returns the number of rows that it wrote or found.
    pub fn run(self) -> u64 {
        let _connection = self.execute();
        // SAFETY: a plain variable.
        unsafe { pg_sys::SPI_processed }
    }

    /// Runs it, and converts each row. The whole result is in memory at once: see `stream`.
    pub fn map<T>(self, convert: impl FnMut(Row<'_>) -> Result<T>) -> Result<Vec<T>> {
        let connection = self.execute();
        connection.rows(connection.caller).map(convert).collect()
    }

    /// Runs it, and converts the first row if there is one.
    pub fn first<T>(self, convert: impl FnOnce(Row<'_>) -> Result<T>) -> Result<Option<T>> {
        let connection = self.execute();
        connection.rows(connection.caller).next().map(convert).transpose()
    }

    /// Runs it through a cursor, `size` rows at a time. The rows' memory is freed after each call of `visit`.
    pub fn stream(self, size: usize, mut visit: impl FnMut(&[Row<'_>]) -> Result<()>) -> Result<()> {
        let connection = Connection::open();
        let (kept, datums, nulls) = self.prepare(&connection);
        let (plan, datums, nulls) = (kept.0, datums.as_ptr(), nulls.as_ptr());
        let mut scratch = Scratch::new();
        // SAFETY: there is a datum of the right type for each parameter. After an error, the abort closes the cursor.
        unsafe {
            let cursor = connection.call(|| SPI_cursor_open(std::ptr::null(), plan, datums, nulls, self.read_only));
            loop {
                backend::check_for_interrupts();
                connection.call(|| SPI_cursor_fetch(cursor, true, size as c_long));
                let table = pg_sys::SPI_tuptable;
                if pg_sys::SPI_processed == 0 {
                    pg_sys::SPI_cursor_close(cursor);
                    return Ok(());
                }
                scratch.run(|memory| visit(&Vec::from_iter(connection.rows(memory))))?;
                pg_sys::SPI_freetuptable(table);
            }
        }
    }

    fn execute(&self) -> Connection {
        let connection = Connection::open();
        let (kept, datums, nulls) = self.prepare(&connection);
        let (plan, datums, nulls) = (kept.0, datums.as_ptr(), nulls.as_ptr());
        // SAFETY: there is a datum of the right type for each parameter.
        let status = unsafe { connection.call(|| SPI_execute_plan(plan, datums, nulls, self.read_only, 0)) };
        assert!(status >= 0, "SPI failed with {status} on: {}", self.sql);
        connection
    }

    /// The plan, and the parameters as SPI takes them.
    fn prepare(&self, connection: &Connection) -> (Rc<KeptPlan>, Vec<Datum>, Vec<u8>) {
        let values = self.parameters.iter().map(|parameter| parameter.to_value(connection.caller));
        let (types, datums, nulls) =
            values.map(|value| (value.type_oid, value.parts().0, if value.is_null() { b'n' } else { b' ' })).collect();
        (self.plan(connection, types), datums, nulls)
    }

    fn plan(&self, connection: &Connection, types: Vec<Oid>) -> Rc<KeptPlan> {
        let key = (self.sql.to_owned(), types);
        if let Some(plan) = PLANS.with(|plans| plans.borrow().get(&key).cloned()) {
            return plan;
        }
        let (sql, count, types) = (text::c_string(self.sql), key.1.len() as c_int, key.1.as_ptr());
        // SAFETY: there are `count` types.
        let plan = unsafe {
            let plan = connection.call(|| SPI_prepare_cursor(sql, count, types, pg_sys::CURSOR_OPT_NO_SCROLL as c_int));
            pg_sys::SPI_keepplan(plan);
            Rc::new(KeptPlan(plan))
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
    /// It is lent only while the connection lives.
    caller: Memory<'static>,
}

impl Connection {
    fn open() -> Self {
        // SAFETY: `drop` finishes it, or the abort does.
        unsafe {
            let caller = Memory::current();
            caller.enter(|| pg_sys::SPI_connect());
            Self { caller }
        }
    }

    /// # Safety
    /// As for `protect`.
    unsafe fn call<T>(&self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the caller's promise. SPI leaves its own context current.
        self.caller.enter(|| unsafe { protect(body) })
    }

    /// The rows of the last statement.
    fn rows<'a>(&'a self, memory: Memory<'a>) -> impl Iterator<Item = Row<'a>> {
        // SAFETY: the table, if there is one, has `numvals` tuples and lives until the connection ends.
        unsafe {
            let table = pg_sys::SPI_tuptable;
            let row = move |n| Row::from_raw(*(*table).vals.add(n), Shape::from_raw((*table).tupdesc), memory);
            (0..table.as_ref().map_or(0, |table| table.numvals as usize)).map(row)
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
