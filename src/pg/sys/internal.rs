//! An aggregate's state of type `internal`: any Rust value, for aggregates that must keep their rows.

use pgrx::pg_sys::{self, Datum};

use super::call::{Argument, Call, Output};
use super::memory;
use crate::model::error::{Kind, Result};

/// The first argument of a transition or final function, and the former's result. It starts empty.
///
/// Every function of one aggregate must name the same `T`. The value is dropped when its group's memory is reset.
pub struct Internal<'a, T> {
    call: Call<'a>,
    value: Option<&'a mut T>,
}

impl<'a, T> Argument<'a> for Internal<'a, T> {
    #[inline]
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        // SAFETY: SQL cannot make an `internal`, so it is NULL or what this aggregate's transition function returned.
        let value = call.datum(*position - 1).and_then(|datum| unsafe { datum.cast_mut_ptr::<T>().as_mut() });
        Ok(Self { call, value })
    }
}

impl<T: Default + 'static> Internal<'_, T> {
    /// The value, unless no row has made one.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.as_deref()
    }

    /// The value, which is made on first use.
    #[inline]
    pub fn get_or_default(&mut self) -> Result<&mut T> {
        let value = match self.value.take() {
            Some(value) => value,
            // SAFETY: the aggregate's context outlives the group's last call.
            None => unsafe {
                let mut context = std::ptr::null_mut();
                if pg_sys::AggCheckCallContext(self.call.info, &mut context) == 0 {
                    return Err(Kind::WrongObjectType.error("transition function called outside an aggregate"));
                }
                &mut *memory::keep_in(context, T::default())
            },
        };
        Ok(self.value.insert(value))
    }
}

impl<T> Output for Internal<'_, T> {
    #[inline]
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        self.value.map(|value| Datum::from(std::ptr::from_mut(value)))
    }
}
