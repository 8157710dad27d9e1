//! Rust's allocator, made to fail as PostgreSQL's does. Left alone, a failed allocation aborts the process, and the
//! postmaster then restarts every connection.
//!
//! Stable Rust cannot unwind from an allocation. So as the heap grows, this looks ahead for room, and when there is
//! little the next check for interrupts raises error 53200. If an allocation fails even so, and its caller has not
//! used `try_reserve`, the same error ends this one connection.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_int;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};

use super::backend::statement_time;
use super::error;
use crate::model::error::out_of_memory;

/// It looks ahead each time that the heap has grown by this many bytes, and wants this many to spare.
const STEP: usize = 8 << 20;
const MARGIN: usize = 40 << 20;

// A backend has one thread, so these need no more than loads and stores.
static GROWTH: AtomicUsize = AtomicUsize::new(0);
/// The room that was last found lacking; zero if there was enough. It counts only in the statement that found so.
static LACKED: AtomicUsize = AtomicUsize::new(0);
static LACKED_IN: AtomicI64 = AtomicI64::new(0);
/// The statement in which an allocation last failed.
static FAILED_IN: AtomicI64 = AtomicI64::new(0);

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

// SAFETY: every request is passed on as it is.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        watched(unsafe { System.alloc(layout) }, layout.size())
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        watched(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        watched(unsafe { System.realloc(old, layout, size) }, size)
    }

    #[inline]
    unsafe fn dealloc(&self, old: *mut u8, layout: Layout) {
        GROWTH.store(GROWTH.load(Relaxed).saturating_sub(layout.size()), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(old, layout) }
    }
}

#[inline(always)]
fn watched(bytes: *mut u8, size: usize) -> *mut u8 {
    let growth = GROWTH.load(Relaxed).saturating_add(size);
    GROWTH.store(growth, Relaxed);
    if growth >= STEP || bytes.is_null() {
        look_ahead(size, bytes.is_null());
    }
    bytes
}

#[cold]
fn look_ahead(size: usize, failed: bool) {
    GROWTH.store(0, Relaxed);
    if failed {
        FAILED_IN.store(statement_time().0, Relaxed);
        return catch_abort();
    }
    // A vector that is this large will next double.
    let wanted = MARGIN.saturating_add(size.saturating_mul(2));
    if !has_room(wanted) {
        LACKED.store(wanted, Relaxed);
        LACKED_IN.store(statement_time().0, Relaxed);
    }
}

fn has_room(size: usize) -> bool {
    let Ok(layout) = Layout::from_size_align(size, 1) else { return false };
    // SAFETY: the size is not zero, and the bytes are freed untouched.
    unsafe {
        let bytes = std::hint::black_box(System.alloc(layout));
        (!bytes.is_null()).then(|| System.dealloc(bytes, layout)).is_some()
    }
}

/// An abort in a later statement has another cause, and goes on when the handler returns.
fn catch_abort() {
    const SIGABRT: c_int = 6;
    unsafe extern "C" {
        fn signal(number: c_int, handler: extern "C" fn(c_int)) -> usize;
    }
    extern "C" fn aborted(_: c_int) {
        if FAILED_IN.load(Relaxed) == statement_time().0 {
            error::end_connection(b"53200", c"out of memory");
        }
    }
    // SAFETY: the signal is raised by the failed allocation's own caller, so no other code is interrupted.
    unsafe { signal(SIGABRT, aborted) };
}

/// Raises the error if room was found lacking, and still is.
#[inline(always)]
pub(super) fn check() {
    #[cold]
    fn check_again() {
        if !has_room(LACKED.swap(0, Relaxed)) && LACKED_IN.load(Relaxed) == statement_time().0 {
            error::raise(out_of_memory());
        }
    }
    if LACKED.load(Relaxed) != 0 {
        check_again();
    }
}
