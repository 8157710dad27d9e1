//! Window functions that read their whole partition, then answer row by row. pgrx has no bindings for them.

use std::any::TypeId;
use std::ffi::{c_int, c_void};

use pgrx::pg_sys::{self, Datum, NodeTag};

use super::backend::check_for_interrupts;
use super::call::{Call, argument, sql_type};
use super::datum::Value;
use super::error::{protect, raise};
use super::memory::{self, Memory, Scratch};
use crate::model::error::{Kind, Result};

/// The first fields of `WindowObjectData`, which `nodeWindowAgg.c` keeps to itself.
///
/// The public interface fetches the row again for each argument, by a step forward and a step back. Once the
/// partition has spilled past `work_mem`, each such step is a read from disk. With the arguments' expressions in
/// hand we fetch a row once. A [`WindowCall`] checks the layout by its node tags before anything relies on it.
#[repr(C)]
struct WindowObject {
    tag: NodeTag,
    node: *mut pg_sys::WindowAggState,
    arguments: *mut pg_sys::List,
}

const WINDOW_SEEK_HEAD: c_int = 1;
/// How many rows are read between frees of what their arguments allocated.
const ROWS_PER_RESET: usize = 64;

unsafe extern "C-unwind" {
    fn WinGetPartitionLocalMemory(window: *mut WindowObject, size: usize) -> *mut c_void;
    fn WinGetCurrentPosition(window: *mut WindowObject) -> i64;
    fn WinGetPartitionRowCount(window: *mut WindowObject) -> i64;
    fn WinGetFuncArgCurrent(window: *mut WindowObject, argument: c_int, is_null: *mut bool) -> Datum;
    fn WinGetFuncArgInPartition(
        window: *mut WindowObject,
        argument: c_int,
        row: c_int,
        seek: c_int,
        set_mark: bool,
        is_null: *mut bool,
        is_out: *mut bool,
    ) -> Datum;
    fn get_fn_expr_arg_stable(site: *mut pg_sys::FmgrInfo, argument: c_int) -> bool;
    fn get_fn_expr_argtype(site: *mut pg_sys::FmgrInfo, argument: c_int) -> pg_sys::Oid;
}

/// The call in progress of a window function that has `N` arguments. It is the Rust function's only argument.
pub struct WindowCall<'a, const N: usize> {
    call: Call<'a>,
    object: *mut WindowObject,
}

// A call's context is null or a node, and each field is read only once the one before has checked out.
argument!(virtual ['a, const N: usize] WindowCall<'a, N>, |call| {
    let object = (*call.info).context.cast::<WindowObject>();
    let is_known = !object.is_null()
        && (*object).tag == NodeTag::T_WindowObjectData
        && (*(*object).node).ss.ps.type_ == NodeTag::T_WindowAggState
        && (*(*object).arguments).type_ == NodeTag::T_List
        && (*(*object).arguments).length as usize == N;
    if !is_known {
        raise(Kind::WrongObjectType.error("window function called outside a window").hint("Add an OVER clause."));
    }
    WindowCall { call, object }
});

impl<'a, const N: usize> WindowCall<'a, N> {
    /// What `build` made at the partition's first row, and the current row's place in the partition, from 0.
    ///
    /// A function must always ask for the same `T`, which is dropped when the partition ends or the query fails.
    #[inline]
    pub fn per_partition<T: 'static>(self, build: impl FnOnce(Self) -> Result<T>) -> Result<(&'a T, usize)> {
        let object = self.object;
        // SAFETY: the slot starts as zeroes, is ours alone, and lives in `partcontext`, as does what it points to.
        unsafe {
            let slot = protect(|| WinGetPartitionLocalMemory(object, size_of::<usize>())).cast::<*mut TypeId>();
            if (*slot).is_null() {
                *slot = Memory::from_raw((*(*object).node).partcontext).keep(build(self)?);
            }
            Ok((&*memory::kept(*slot), WinGetCurrentPosition(object) as usize))
        }
    }

    /// How many rows the partition has. This makes PostgreSQL read them all.
    pub fn row_count(&self) -> usize {
        // SAFETY: the window is live, and the closure owns nothing.
        unsafe { protect(|| WinGetPartitionRowCount(self.object)) as usize }
    }

    /// Whether an argument can differ between rows: it is neither a constant nor a parameter of the statement.
    pub fn varies(&self, argument: usize) -> bool {
        // SAFETY: it only looks at the call's expression, and checks the position.
        unsafe { !get_fn_expr_arg_stable((*self.call.info).flinfo, argument as c_int) }
    }

    /// Shows `visit` the arguments at each row of the partition, whatever the frame. Each is evaluated once a row.
    #[inline]
    pub fn each_row(self, mut visit: impl FnMut(&[Value<'_>; N]) -> Result<()>) -> Result<()> {
        let count = c_int::try_from(self.row_count()).map_err(|_| {
            Kind::LimitExceeded.error("the partition has too many rows").hint("Use smaller partitions.")
        })?;
        let varies: [bool; N] = std::array::from_fn(|argument| self.varies(argument));
        let mut scratch = Scratch::new();
        // SAFETY: it is reset only between rows, and `visit` cannot keep what it allocates there.
        let mut values = self.constants(&varies, unsafe { Memory::from_raw(scratch.memory().0) });
        for first in (0..count).step_by(ROWS_PER_RESET) {
            check_for_interrupts();
            scratch.run(|_| {
                (first..count).take(ROWS_PER_RESET).try_for_each(|row| {
                    // SAFETY: the row exists. `visit` cannot keep the values, which the next row replaces.
                    unsafe { protect(|| self.read(row, &varies, &mut values)) };
                    visit(&values)
                })
            })?;
        }
        Ok(())
    }

    /// The arguments that do not vary, and NULL for the rest.
    fn constants(&self, varies: &[bool; N], memory: Memory<'a>) -> [Value<'a>; N] {
        // SAFETY: each position is an argument's, and a constant or a parameter outlives the call.
        unsafe {
            protect(|| {
                std::array::from_fn(|argument| {
                    let (position, mut is_null) = (argument as c_int, true);
                    let datum = (!varies[argument]).then(|| WinGetFuncArgCurrent(self.object, position, &mut is_null));
                    let type_oid = get_fn_expr_argtype((*self.call.info).flinfo, position);
                    Value::from_raw(datum.filter(|_| !is_null), type_oid, memory)
                })
            })
        }
    }

    /// Evaluates the arguments that vary at `row`.
    ///
    /// # Safety
    /// The row exists, and the caller catches PostgreSQL's errors. The values last until the next row is read.
    #[inline]
    unsafe fn read(&self, row: c_int, varies: &[bool; N], values: &mut [Value<'a>; N]) {
        let mut fetched = false;
        for argument in (0..N).filter(|&argument| varies[argument]) {
            let (mut is_null, mut is_out) = (false, false);
            // SAFETY: fetching one argument leaves its row in the node's expression context, for the rest to read.
            let datum = unsafe {
                if std::mem::replace(&mut fetched, true) {
                    let cell = (*(*self.object).arguments).elements.add(argument);
                    let expression = (*cell).ptr_value.cast::<pg_sys::ExprState>();
                    let evaluate = (*expression).evalfunc.unwrap_unchecked();
                    evaluate(expression, (*(*self.object).node).ss.ps.ps_ExprContext, &mut is_null)
                } else {
                    let (window, position) = (self.object, argument as c_int);
                    WinGetFuncArgInPartition(window, position, row, WINDOW_SEEK_HEAD, false, &mut is_null, &mut is_out)
                }
            };
            values[argument].datum = (!is_null).then_some(datum);
        }
    }
}
