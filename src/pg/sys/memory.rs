//! PostgreSQL's memory contexts.

use pgrx::pg_sys;

/// Uninitialised, 8-aligned bytes in the current memory context.
#[inline]
pub(super) fn allocate(len: usize) -> *mut u8 {
    unsafe extern "C" {
        fn palloc_extended(size: usize, flags: i32) -> *mut u8;
    }
    #[cold]
    fn allocate_or_raise(len: usize) -> *mut u8 {
        // SAFETY: palloc raises an error rather than return null.
        unsafe { pg_sys::palloc(len).cast() }
    }
    // pgrx's guard costs more than a small allocation does.
    // SAFETY: asked like this, for a size that it allows, it returns null rather than raise an error.
    let small = (len < 1 << 20).then(|| unsafe { palloc_extended(len, pg_sys::MCXT_ALLOC_NO_OOM as i32) });
    small.filter(|bytes| !bytes.is_null()).unwrap_or_else(|| allocate_or_raise(len))
}

/// Runs `body` with `context` current.
///
/// # Safety
/// `context` is a live memory context.
#[inline]
pub(super) unsafe fn within<T>(context: pg_sys::MemoryContext, body: impl FnOnce() -> T) -> T {
    struct Restore(pg_sys::MemoryContext);
    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            // SAFETY: it was current before, and outlives `body`.
            unsafe { pg_sys::CurrentMemoryContext = self.0 }
        }
    }
    // SAFETY: the caller's promise.
    let _restore = unsafe { Restore(std::ptr::replace(&raw mut pg_sys::CurrentMemoryContext, context)) };
    body()
}

/// Moves `value` into `context`, which drops it when it is reset.
///
/// # Safety
/// `context` is a live memory context. The pointer is good until it is reset.
pub(super) unsafe fn keep_in<T>(context: pg_sys::MemoryContext, value: T) -> *mut T {
    unsafe extern "C-unwind" fn release<T>(value: *mut std::ffi::c_void) {
        // SAFETY: it was boxed below, and the callback runs once.
        drop(unsafe { Box::from_raw(value.cast::<T>()) });
    }
    // SAFETY: the callback's struct lives in the context that calls it.
    unsafe {
        let callback = pg_sys::MemoryContextAllocZero(context, size_of::<pg_sys::MemoryContextCallback>())
            .cast::<pg_sys::MemoryContextCallback>();
        let value = Box::into_raw(Box::new(value));
        (*callback).func = Some(release::<T>);
        (*callback).arg = value.cast();
        pg_sys::MemoryContextRegisterResetCallback(context, callback);
        value
    }
}

/// A memory context for the body of a long loop, so that what each turn allocates is freed.
pub struct Scratch(pg_sys::MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        // SAFETY: a child of the current context, which frees it if an error does not let us.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurrentMemoryContext,
                c"pg_freshness".as_ptr(),
                0,
                8 << 10,
                8 << 20,
            )
        })
    }

    /// Runs `body`, then frees every datum that it made. The result must borrow none of them.
    pub fn run<T: 'static>(&mut self, body: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as `self`.
        unsafe {
            let result = within(self.0, body);
            pg_sys::MemoryContextReset(self.0);
            result
        }
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // While unwinding, a failed query may still point into it; the abort frees it.
        if !std::thread::panicking() {
            // SAFETY: it is ours, and no longer current.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}
