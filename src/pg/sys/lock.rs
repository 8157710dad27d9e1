//! Locks of our own, held until the transaction ends or they are released. They are advisory locks of a class that SQL cannot name, so no
//! user can take one to hold writers up. pgrx has nothing for this.

use pgrx::pg_sys::{self, LockAcquireResult};

use super::error::protect;

// A wait may well end in a deadlock or a time-out, and that error must reach the client whole.
unsafe extern "C-unwind" {
    fn LockAcquire(
        tag: *const pg_sys::LOCKTAG,
        mode: pg_sys::LOCKMODE,
        session: bool,
        skip: bool,
    ) -> LockAcquireResult::Type;
    fn AcceptInvalidationMessages();
}

/// `objsubid` in `pg_locks`. SQL's advisory locks have 1 or 2.
const CLASS: u16 = 0x7066;

/// Two transactions conflict unless both are `Share`, or both are `Intent`.
#[derive(Clone, Copy)]
pub enum LockMode {
    Share = pg_sys::ShareLock as isize,
    Intent = pg_sys::RowExclusiveLock as isize,
    Exclusive = pg_sys::ExclusiveLock as isize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Now,
    Already,
    Busy,
}

fn tag(name: i64) -> pg_sys::LOCKTAG {
    pg_sys::LOCKTAG {
        // SAFETY: it reads a variable.
        locktag_field1: unsafe { pg_sys::MyDatabaseId }.to_u32(),
        locktag_field2: (name >> 32) as u32,
        locktag_field3: name as u32,
        locktag_field4: CLASS,
        locktag_type: pg_sys::LockTagType::LOCKTAG_ADVISORY as u8,
        locktag_lockmethodid: pg_sys::USER_LOCKMETHOD as u8,
    }
}

/// Undoes one `take`.
pub fn release(name: i64, mode: LockMode) {
    // SAFETY: it only warns of a lock that is not held.
    unsafe { pg_sys::LockRelease(&tag(name), mode as pg_sys::LOCKMODE, false) };
}

/// As with a table's lock, whatever its last holder invalidated is known to have been by the time that it is taken.
pub fn take(name: i64, mode: LockMode, wait: bool) -> Taken {
    // SAFETY: the steps of `LockRelationOid`.
    unsafe {
        protect(|| match LockAcquire(&tag(name), mode as pg_sys::LOCKMODE, false, !wait) {
            LockAcquireResult::LOCKACQUIRE_NOT_AVAIL => Taken::Busy,
            LockAcquireResult::LOCKACQUIRE_OK => {
                AcceptInvalidationMessages();
                Taken::Now
            }
            _ => Taken::Already,
        })
    }
}
