//! Relation cache invalidations, which PostgreSQL sends to every connection when a change commits. pgrx has nothing
//! for this.

use std::cell::Cell;

use pgrx::pg_sys::{self, Datum};

use super::datum::Oid;

type Forget = fn(Option<Oid>);

thread_local! {
    /// Zero until the callback is registered.
    static COUNT: Cell<u64> = const { Cell::new(0) };
    static FORGET: Cell<Option<Forget>> = const { Cell::new(None) };
}

/// A number that goes up with each invalidation of any relation. Read it before what is to be remembered.
#[inline]
pub fn count() -> u64 {
    #[pgrx::pg_guard]
    extern "C-unwind" fn invalidated(_argument: Datum, relation: Oid) {
        COUNT.set(COUNT.get() + 1);
        if let Some(forget) = FORGET.get() {
            forget(Some(relation).filter(|&oid| oid != Oid::INVALID));
        }
    }
    if COUNT.get() == 0 {
        // SAFETY: the callback is a plain function, registered once.
        unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(invalidated), Datum::null()) };
        COUNT.set(1);
    }
    COUNT.get()
}

/// Has `forget` told of each invalidated relation, once `count` has been called; `None` means any relation.
pub fn on_each(forget: Forget) {
    FORGET.set(Some(forget));
}

/// Invalidates a relation: in this connection after its command, and in the others on commit.
pub fn invalidate(relation: Oid) {
    // SAFETY: it queues a message.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(relation) }
}
