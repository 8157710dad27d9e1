//! What a write to a guarded table needs before its triggers can fire, added to it before it is planned.
//!
//! `live_rows` keeps it from taking a tombstone for a row. An UPDATE or a DELETE gets a call that takes each row's
//! source's lock ahead of the row's own.

use std::ffi::{c_char, c_int};
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CmdType, Node, ParamListInfo, PlannedStmt, Query, RangeTblEntry};

use super::call::FROM_TABLE;
use super::composite::{nodes, range_entry};
use super::datum::Oid;
use super::live_rows::Mender;
use super::table::Table;
use super::text;
use crate::pg::guard::source_lock;

unsafe extern "C-unwind" {
    fn standard_planner(
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        values: ParamListInfo,
    ) -> *mut PlannedStmt;
}

static PREVIOUS: OnceLock<pg_sys::planner_hook_type> = OnceLock::new();

/// Installs the hook, once the library is loaded, and has what was planned without it planned again.
pub fn install_hook() {
    // SAFETY: the usual chaining of a hook, in a process with one thread. Plans are only marked.
    PREVIOUS.get_or_init(|| unsafe {
        pg_sys::ResetPlanCache();
        std::ptr::replace(&raw mut pg_sys::planner_hook, Some(plan))
    });
}

unsafe extern "C-unwind" fn plan(
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
) -> *mut PlannedStmt {
    // SAFETY: an error may jump over this frame, which owns nothing. The planner may scribble on its query.
    unsafe {
        if (*query).resultRelation > 0 || (*query).hasModifyingCTE {
            mend(query);
        }
        PREVIOUS.get().copied().flatten().unwrap_or(standard_planner)(query, text, options, values)
    }
}

#[pg_guard]
extern "C-unwind" fn mend(statement: *mut Query) {
    let mut mender = Mender::new(statement);
    // SAFETY: the caller passes a query that is about to be planned.
    unsafe {
        for query in parts(statement) {
            if matches!((*query).commandType, CmdType::CMD_INSERT | CmdType::CMD_UPDATE | CmdType::CMD_MERGE) {
                mender.mend(query);
            }
            if matches!((*query).commandType, CmdType::CMD_UPDATE | CmdType::CMD_DELETE) {
                add_source_lock(&mut *query);
            }
        }
    }
}

/// A statement's CTEs, and itself. Nothing deeper can write.
pub(super) unsafe fn parts(statement: *mut Query) -> impl Iterator<Item = *mut Query> {
    // SAFETY: the caller passes a query, and each of its CTEs holds one.
    unsafe {
        nodes((*statement).cteList)
            .map(|cte| (*cte.cast::<pg_sys::CommonTableExpr>()).ctequery.cast())
            .chain([statement])
    }
}

/// Adds the call as a junk column, which is computed for just the rows that are to be written.
unsafe fn add_source_lock(query: &mut Query) {
    // SAFETY: the caller passes an UPDATE or a DELETE. The variable has its column's type, and the function takes any.
    unsafe {
        let Ok(table) = Table::open((*entry(query, query.resultRelation)).relid) else { return };
        let Some(column) = source_lock::source_column(&table) else { return };
        let name =
            list(["freshness_internal", "join_source"].map(|part| pg_sys::makeString(text::c_string(part)).cast()));
        // A database that has yet to be updated lacks it.
        let function = pg_sys::LookupFuncName(name, 2, [pg_sys::OIDOID, pg_sys::ANYOID].as_ptr(), true);
        if function == Oid::INVALID {
            return;
        }
        let target = pg_sys::makeConst(pg_sys::OIDOID, -1, Oid::INVALID, 4, table.oid().into(), false, true).cast();
        let source = column.map_or_else(|| constant(false), |column| variable(&table, query.resultRelation, column));
        let call = pg_sys::makeFuncExpr(
            function,
            pg_sys::BOOLOID,
            list([target, source]),
            Oid::INVALID,
            Oid::INVALID,
            FROM_TABLE,
        );
        let last = nodes(query.targetList).map(|entry| (*entry.cast::<pg_sys::TargetEntry>()).resno).max().unwrap_or(0);
        let junk = pg_sys::makeTargetEntry(call.cast(), last + 1, text::c_string("source_lock"), true);
        query.targetList = pg_sys::lappend(query.targetList, junk.cast());
    }
}

pub(super) unsafe fn entry(query: *const Query, index: c_int) -> *mut RangeTblEntry {
    // SAFETY: the caller passes an index into the query's range table.
    unsafe { range_entry((*query).rtable, index as usize).expect("it is in the range table") }
}

pub(super) fn constant(value: bool) -> *mut Node {
    // SAFETY: it only allocates.
    unsafe { pg_sys::makeBoolConst(value, false) }
}

/// A column of the table that has this place in the range table.
pub(super) fn variable(table: &Table, index: c_int, column: usize) -> *mut Node {
    let pg_sys::FormData_pg_attribute { atttypid, atttypmod, attcollation, .. } = *table.shape().attribute(column);
    // SAFETY: it only allocates.
    unsafe { pg_sys::makeVar(index, column as i16 + 1, atttypid, atttypmod, attcollation, 0).cast() }
}

pub(super) fn list(members: [*mut Node; 2]) -> *mut pg_sys::List {
    // SAFETY: it only allocates, and keeps the pointers.
    members.into_iter().fold(std::ptr::null_mut(), |list, member| unsafe { pg_sys::lappend(list, member.cast()) })
}
