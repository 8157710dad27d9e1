//! Reading a user's table on somebody else's behalf.

use pgrx::pg_sys;

use super::table::Table;
use super::transaction::as_table_owner;

/// Runs `body` as ANALYZE does: as the table's owner, and unable to leave anything behind in the caller's session.
/// A cast or an index expression is the owner's code, and the caller may be a superuser.
pub fn as_maintenance<T>(table: &Table, body: impl FnOnce() -> T) -> T {
    as_table_owner(table, || {
        let (mut user, mut context) = (pg_sys::Oid::INVALID, 0);
        // SAFETY: `as_table_owner` restores the context. If `body` unwinds, the abort restores the settings.
        unsafe {
            pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
            pg_sys::SetUserIdAndSecContext(user, context | pg_sys::SECURITY_RESTRICTED_OPERATION as i32);
            let level = pg_sys::NewGUCNestLevel();
            let result = body();
            pg_sys::AtEOXact_GUC(false, level);
            result
        }
    })
}
