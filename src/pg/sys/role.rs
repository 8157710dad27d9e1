//! Whose rights are in force. pgrx has nothing for this.

use pgrx::pg_sys;

use super::datum::Oid;
use super::error::raise;
use super::extension::{damaged, own_relation};
use super::table::Table;
use super::text;

/// `current_user`.
pub fn current_user() -> Oid {
    // SAFETY: it reads a variable.
    unsafe { pg_sys::GetUserId() }
}

/// `session_user`.
pub fn session_user_name() -> String {
    // SAFETY: it reads a variable.
    name_of(unsafe { pg_sys::GetSessionUserId() })
}

pub fn name_of(role: Oid) -> String {
    // SAFETY: a catalog look-up that returns a C string.
    unsafe { text::from_c(pg_sys::GetUserNameFromId(role, false)) }
}

/// Whether the connection's own role owns a table, whichever SECURITY DEFINER function it is in.
pub fn caller_owns(table: &Table) -> bool {
    // SAFETY: catalog look-ups.
    unsafe { pg_sys::has_privs_of_role(pg_sys::GetOuterUserId(), table.owner()) }
}

fn as_user<T>(role: Oid, flags: u32, body: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (Oid::INVALID, 0);
    // SAFETY: the steps of `fmgr_security_definer`. If `body` unwinds, the abort restores the user.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut user, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | (flags | pg_sys::SECURITY_LOCAL_USERID_CHANGE) as i32);
        let result = body();
        pg_sys::SetUserIdAndSecContext(user, context);
        result
    }
}

/// Runs `body` as a SECURITY DEFINER function would: as the extension's owner, with a safe `search_path`.
///
/// Never query a user's table inside: its triggers, policies and domains would run with those rights.
pub fn as_extension_owner<T>(body: impl FnOnce() -> T) -> T {
    use pg_sys::{GucAction::GUC_ACTION_SAVE, GucContext::PGC_USERSET, GucSource::PGC_S_SESSION};
    // SAFETY: a catalog look-up, and the steps of a SET clause. If `body` unwinds, the abort restores the setting.
    unsafe {
        let cache = pg_sys::SysCacheIdentifier::RELOID as i32;
        let table = pg_sys::SearchSysCache1(cache, own_relation("change_entry").into());
        if table.is_null() {
            raise(damaged("relation freshness.change_entry"));
        }
        let owner = (*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_class>(table)).relowner;
        pg_sys::ReleaseSysCache(table);
        as_user(owner, 0, || {
            let (level, name, path) = (pg_sys::NewGUCNestLevel(), c"search_path", c"pg_catalog, pg_temp");
            let (name, path) = (name.as_ptr(), path.as_ptr());
            pg_sys::set_config_option(name, path, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
            let result = body();
            pg_sys::AtEOXact_GUC(true, level);
            result
        })
    }
}

/// Runs `body` as a foreign key's action runs: as the table's owner, past row-level security.
pub fn as_table_owner<T>(table: &Table, body: impl FnOnce() -> T) -> T {
    // That flag is also how a foreign key's action is known, so it is raised only where it is needed.
    as_user(table.owner(), if table.class().relforcerowsecurity { pg_sys::SECURITY_NOFORCE_RLS } else { 0 }, body)
}

/// Runs `body` as ANALYZE does: as the table's owner, and unable to leave anything behind in the caller's session.
/// A cast or an index expression is the owner's code, and the caller may be a superuser.
pub fn as_maintenance<T>(table: &Table, body: impl FnOnce() -> T) -> T {
    as_table_owner(table, || as_restricted_owner(table, None, body))
}

/// As [`as_maintenance`], but row-level security that is forced on the owner holds, and a `search_path` may be given.
pub fn as_restricted_owner<T>(table: &Table, search_path: Option<&str>, body: impl FnOnce() -> T) -> T {
    use pg_sys::{GucAction::GUC_ACTION_SAVE, GucContext::PGC_USERSET, GucSource::PGC_S_SESSION};
    // SAFETY: the steps of a SET clause. If `body` unwinds, the abort restores the settings.
    let keeping_settings = || unsafe {
        let level = pg_sys::NewGUCNestLevel();
        if let Some(path) = search_path.map(text::c_string) {
            pg_sys::set_config_option(
                c"search_path".as_ptr(),
                path,
                PGC_USERSET,
                PGC_S_SESSION,
                GUC_ACTION_SAVE,
                true,
                0,
                false,
            );
        }
        let result = body();
        pg_sys::AtEOXact_GUC(false, level);
        result
    };
    as_user(table.owner(), pg_sys::SECURITY_RESTRICTED_OPERATION, keeping_settings)
}
