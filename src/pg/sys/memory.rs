//! Memory contexts with lifetimes. pgrx's are unsafe to reset or switch to, and its `palloc` costs a `sigsetjmp`.

use std::any::TypeId;
use std::marker::PhantomData;

use pgrx::{PgMemoryContexts, pg_sys};

/// A memory context that is not reset during `'a`. Whatever allocates and returns a borrow takes one.
///
/// A `#[pg_extern]` function gets its own from [`super::call::Call::memory`].
#[derive(Clone, Copy)]
pub struct Memory<'a>(pub(super) pg_sys::MemoryContext, PhantomData<&'a ()>);

/// Lends the current context, for datums that `body` does not return.
#[inline(always)]
pub fn with_current<T>(body: impl FnOnce(Memory<'_>) -> T) -> T {
    // SAFETY: whoever made it current is waiting for us.
    body(unsafe { Memory::current() })
}

impl<'a> Memory<'a> {
    /// # Safety
    /// `context` is not reset during `'a`.
    #[inline(always)]
    pub(super) const unsafe fn from_raw(context: pg_sys::MemoryContext) -> Self {
        Self(context, PhantomData)
    }

    /// # Safety
    /// The current context is not reset during `'a`.
    #[inline(always)]
    pub(super) unsafe fn current() -> Self {
        // SAFETY: it reads a variable.
        Self(unsafe { pg_sys::CurrentMemoryContext }, PhantomData)
    }

    /// Uninitialised, 8-aligned bytes.
    #[inline]
    pub(super) fn allocate(self, len: usize) -> *mut u8 {
        unsafe extern "C" {
            fn MemoryContextAllocExtended(context: pg_sys::MemoryContext, size: usize, flags: i32) -> *mut u8;
        }
        #[cold]
        fn allocate_or_raise(memory: Memory<'_>, len: usize) -> *mut u8 {
            // SAFETY: it raises an error rather than return null.
            unsafe { pg_sys::MemoryContextAlloc(memory.0, len).cast() }
        }
        // SAFETY: asked like this, for a size that it allows, it returns null rather than raise an error.
        let small = || unsafe { MemoryContextAllocExtended(self.0, len, pg_sys::MCXT_ALLOC_NO_OOM as i32) };
        (len < 1 << 20).then(small).filter(|bytes| !bytes.is_null()).unwrap_or_else(|| allocate_or_raise(self, len))
    }

    /// Runs `body` with this context current.
    #[inline(always)]
    pub(super) fn enter<T>(self, body: impl FnOnce() -> T) -> T {
        struct Restore(pg_sys::MemoryContext);
        impl Drop for Restore {
            #[inline(always)]
            fn drop(&mut self) {
                // SAFETY: it was current before, and outlives `body`.
                unsafe { pg_sys::CurrentMemoryContext = self.0 }
            }
        }
        // SAFETY: the context is live.
        let _restore = Restore(unsafe { std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, self.0) });
        body()
    }

    /// Moves `value` into the context, which drops it when it is reset. [`kept`] reads it back.
    pub(super) fn keep<T: 'static>(self, value: T) -> *mut TypeId {
        let tagged = Tagged(TypeId::of::<T>(), value);
        if std::mem::needs_drop::<T>() || align_of::<Tagged<T>>() > 8 {
            return PgMemoryContexts::For(self.0).leak_and_drop_on_delete(tagged).cast();
        }
        let place = self.allocate(size_of::<Tagged<T>>()).cast::<Tagged<T>>();
        // SAFETY: it was allocated for this.
        unsafe { place.write(tagged) };
        place.cast()
    }
}

#[repr(C)]
struct Tagged<T>(TypeId, T);

/// A value that PostgreSQL held for us behind an untyped pointer. It panics unless that is a `T`.
///
/// # Safety
/// `pointer` is from [`Memory::keep`], and its context has not been reset.
#[inline(always)]
pub(super) unsafe fn kept<T: 'static>(pointer: *mut TypeId) -> *mut T {
    // SAFETY: the caller's promise; the tag comes first whatever the type.
    unsafe {
        assert!(*pointer == TypeId::of::<T>(), "state of another type");
        &raw mut (*pointer.cast::<Tagged<T>>()).1
    }
}

/// A memory context that Rust owns: for the body of a long loop, or for what a struct keeps in PostgreSQL's memory.
pub struct Scratch(pg_sys::MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        let name = c"pg_freshness".as_ptr();
        // SAFETY: `AllocSetContextCreate`, under a parent that is never reset.
        Self(unsafe { pg_sys::AllocSetContextCreateInternal(pg_sys::TopMemoryContext, name, 0, 8 << 10, 8 << 20) })
    }

    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        Memory(self.0, PhantomData)
    }

    /// Frees all that the last run made, and runs `body` in this context.
    #[inline]
    pub fn run<'a, T>(&'a mut self, body: impl FnOnce(Memory<'a>) -> T) -> T {
        // SAFETY: the exclusive borrow shows that nothing in it is still borrowed.
        unsafe { pg_sys::MemoryContextReset(self.0) };
        let memory = self.memory();
        memory.enter(|| body(memory))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // SAFETY: it is ours, and not current. A failed query may still point into it, and then the abort frees it.
        unsafe {
            match pg_sys::CurTransactionContext {
                aborting if std::thread::panicking() && !aborting.is_null() => {
                    pg_sys::MemoryContextSetParent(self.0, aborting);
                }
                _ => pg_sys::MemoryContextDelete(self.0),
            }
        }
    }
}
