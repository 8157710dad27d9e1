//! News that a relation has changed, which PostgreSQL sends to every connection when the change commits.

use std::cell::Cell;

use pgrx::pg_sys::{self, Datum};

use super::datum::Oid;

type Forget = fn(Option<Oid>);

thread_local! {
    /// Zero until the callback is registered.
    static CHANGES: Cell<u64> = const { Cell::new(0) };
    static FORGET: Cell<Option<Forget>> = const { Cell::new(None) };
}

/// A number that moves on whenever news of any relation arrives. Read it before what is to be remembered.
#[inline]
pub fn changes() -> u64 {
    unsafe extern "C-unwind" fn changed(_: Datum, relation: Oid) {
        CHANGES.set(CHANGES.get() + 1);
        if let Some(forget) = FORGET.get() {
            forget(Some(relation).filter(|&oid| oid != Oid::INVALID));
        }
    }
    if CHANGES.get() == 0 {
        // SAFETY: the callback is a plain function, registered once.
        unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(changed), Datum::from(0)) };
        CHANGES.set(1);
    }
    CHANGES.get()
}

/// Has `forget` told of each relation that changes, once `changes` has been called; `None` means any relation.
pub fn on_change(forget: Forget) {
    FORGET.set(Some(forget));
}

/// Sends news of a relation: to this connection after its command, and to the others on commit.
pub fn announce(relation: Oid) {
    // SAFETY: it queues a message.
    unsafe { pg_sys::CacheInvalidateRelcacheByRelid(relation) }
}
