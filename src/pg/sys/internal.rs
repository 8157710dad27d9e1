//! An aggregate's state of type `internal`. pgrx's is unsafe to read, and is not made in the aggregate's memory.

use std::any::TypeId;
use std::marker::PhantomData;

use pgrx::pg_sys::{self, Datum};

use super::call::{Call, argument, result, sql_type};
use super::memory::{self, Memory};
use crate::model::error::{Kind, Result};

/// The first argument of a transition or final function, and the former's result. It starts empty.
///
/// Every function of one aggregate must name the same `T`. The value is dropped when its group's memory is reset.
pub struct Internal<'a, T> {
    call: Call<'a>,
    kept: *mut TypeId,
    holds: PhantomData<&'a mut T>,
}

sql_type!([T] Internal<'_, T>, "internal");
argument!(['a, T] Internal<'a, T>, |call, position| Internal::at(call, position));
result!([T] Internal<'_, T>, |state| state.datum());

impl<'a, T> Internal<'a, T> {
    /// # Safety
    /// The argument there is an aggregate's state. SQL cannot make one, so it is NULL or from `datum`.
    #[inline(always)]
    pub(super) unsafe fn at(call: Call<'a>, position: usize) -> Self {
        // SAFETY: the caller's promise.
        Self { call, kept: unsafe { call.datum(position) }.unwrap_or(Datum::null()).cast_mut_ptr(), holds: PhantomData }
    }

    #[inline(always)]
    pub(super) fn datum(self) -> Option<Datum> {
        (!self.kept.is_null()).then(|| self.kept.into())
    }
}

impl<'a, T: 'static> Internal<'a, T> {
    /// The value, unless no row has made one.
    #[inline(always)]
    pub fn get(&mut self) -> Option<&mut T> {
        // SAFETY: it is from `keep`, in a context that outlives the group's last call.
        (!self.kept.is_null()).then(|| unsafe { &mut *memory::kept(self.kept) })
    }

    /// The value, which `make` makes on first use. It is lent the group's memory.
    #[inline(always)]
    pub fn get_or_make(&mut self, make: impl FnOnce(Memory<'a>) -> Result<T>) -> Result<&mut T> {
        if self.kept.is_null() {
            let mut context = std::ptr::null_mut();
            // SAFETY: in an aggregate there is a context, which lasts as long as the state.
            let memory = match unsafe { pg_sys::AggCheckCallContext(self.call.info, &mut context) } {
                0 => return Err(Kind::WrongObjectType.error("transition function called outside an aggregate")),
                // SAFETY: as above.
                _ => unsafe { Memory::from_raw(context) },
            };
            self.kept = memory.keep(make(memory)?);
        }
        // SAFETY: as in `get`.
        Ok(unsafe { &mut *memory::kept(self.kept) })
    }
}
