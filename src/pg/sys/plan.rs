//! The plan of the statement that fired a trigger.
//!
//! PostgreSQL tells a trigger nothing of ON CONFLICT, RETURNING or the actions of a MERGE, and pgrx has no more.
//! So an executor hook pins each writing plan to its query's memory context, where the trigger's call site lives.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, CmdType, ModifyTable, NodeTag, OnConflictAction, PlannedStmt};

use super::composite::nodes;
use super::datum::Oid;
use super::text;
use super::trigger::Trigger;

/// What a statement does to one table.
pub struct WritePlan {
    /// It has ON CONFLICT DO UPDATE, and that has a WHERE clause.
    pub upsert: bool,
    pub filtered: bool,
    pub returning: bool,
    /// The columns that an INSERT names, if they were asked for.
    pub inserted: Option<Vec<String>>,
    /// The columns that each UPDATE action of a MERGE assigns.
    pub merge_updates: Vec<Vec<String>>,
}

unsafe extern "C-unwind" {
    fn standard_ExecutorStart(query: *mut pg_sys::QueryDesc, flags: c_int);
}

static PREVIOUS: OnceLock<pg_sys::ExecutorStart_hook_type> = OnceLock::new();

/// Installs the hook, once the library is loaded.
pub fn install_hook() {
    // SAFETY: the usual chaining of a hook, in a process with one thread.
    PREVIOUS.get_or_init(|| unsafe { std::ptr::replace(&raw mut pg_sys::ExecutorStart_hook, Some(start)) });
}

unsafe extern "C-unwind" fn start(query: *mut pg_sys::QueryDesc, flags: c_int) {
    // SAFETY: an error may jump over this frame, which owns nothing. The plan outlives the query's context.
    unsafe {
        PREVIOUS.get().copied().flatten().unwrap_or(standard_ExecutorStart)(query, flags);
        let (plan, state) = ((*query).plannedstmt, (*query).estate);
        if !state.is_null() && ((*plan).commandType != CmdType::CMD_SELECT || (*plan).hasModifyingCTE) {
            unsafe extern "C-unwind" {
                fn MemoryContextAlloc(context: pg_sys::MemoryContext, size: usize) -> *mut c_void;
                fn MemoryContextRegisterResetCallback(context: pg_sys::MemoryContext, pin: *mut Pin);
            }
            let pin = MemoryContextAlloc((*state).es_query_cxt, size_of::<Pin>()).cast::<Pin>();
            pin.write(Pin { func: Some(UNPIN), arg: plan.cast(), next: std::ptr::null_mut() });
            MemoryContextRegisterResetCallback((*state).es_query_cxt, pin);
        }
    }
}

type Pin = pg_sys::MemoryContextCallback;

/// Its address marks our pins, so it must do something that no other function does: the linker merges twins.
static UNPIN: unsafe extern "C-unwind" fn(*mut c_void) = {
    extern "C-unwind" fn unpin(_: *mut c_void) {
        std::hint::black_box(&PREVIOUS);
    }
    unpin
};

/// The statement that loaded the library began before the hook. If the client sent it, its portal has the plan.
unsafe fn plan_in(context: pg_sys::MemoryContext) -> Option<*mut PlannedStmt> {
    // SAFETY: the caller passes a live context. A running portal holds its plans.
    unsafe {
        let mut pins = std::iter::successors((*context).reset_cbs.as_ref(), |pin| pin.next.as_ref());
        if let Some(pin) = pins.find(|pin| pin.func.is_some_and(|func| std::ptr::fn_addr_eq(func, UNPIN))) {
            return Some(pin.arg.cast());
        }
        let portal = pg_sys::ActivePortal.as_ref().filter(|portal| portal.portalContext == (*context).parent)?;
        nodes(portal.stmts).next().filter(|_| (*portal.stmts).length == 1).map(|plan| plan.cast())
    }
}

impl WritePlan {
    /// The plan that writes the trigger's table, by its own name or as `parent`. `None` for COPY, for a statement that
    /// writes it twice, and for one inside a function if that very statement loaded the library.
    pub fn of(trigger: &Trigger<'_>, parent: Oid, with_inserted: bool) -> Option<Self> {
        // SAFETY: each node is cast as its tag or its list says, and range table indexes count from 1.
        unsafe {
            let plan = &*plan_in((*(*trigger.call().info).flinfo).fn_mcxt)?;
            let entry =
                |index: usize| nodes(plan.rtable).nth(index - 1).map(|node| node.cast::<pg_sys::RangeTblEntry>());
            let is_ours = |node: &&ModifyTable| {
                entry(node.nominalRelation as usize)
                    .is_some_and(|of| [trigger.table().oid(), parent].contains(&(*of).relid))
            };
            let mut writes = (nodes(plan.subplans).chain([plan.planTree.cast()]))
                .filter(|node| node.as_ref().is_some_and(|node| node.type_ == NodeTag::T_ModifyTable))
                .map(|node| &*node.cast::<ModifyTable>())
                .filter(is_ours);
            let node = writes.next().filter(|_| writes.next().is_none())?;

            // Column numbers are those of the first result table, which may be a partition.
            let first = entry((*(*node.resultRelations).elements).int_value as usize)?;
            let name = |number: c_int| text::from_c(pg_sys::get_attname((*first).relid, number as i16, false));
            let assigned = |action: &pg_sys::MergeAction| {
                let numbers = action.updateColnos.as_ref();
                let numbers =
                    numbers.map_or(&[][..], |list| std::slice::from_raw_parts(list.elements, list.length as usize));
                numbers.iter().map(|cell| name(cell.int_value)).collect()
            };
            let actions = nodes(node.mergeActionLists).take(1).flat_map(|list| nodes(list.cast()));
            let actions = actions.map(|action| &*action.cast::<pg_sys::MergeAction>());
            let inserted = || {
                #[cfg(feature = "pg15")]
                let set = (*first).insertedCols;
                #[cfg(not(feature = "pg15"))]
                let set = (*pg_sys::getRTEPermissionInfo(plan.permInfos, first)).insertedCols;
                let next = |&last: &c_int| Some(pg_sys::bms_next_member(set, last)).filter(|&member| member >= 0);
                let members = std::iter::successors(next(&-1), next);
                members.map(|member| name(member + pg_sys::FirstLowInvalidHeapAttributeNumber)).collect()
            };
            Some(Self {
                upsert: node.onConflictAction == OnConflictAction::ONCONFLICT_UPDATE,
                filtered: !node.onConflictWhere.is_null(),
                returning: !node.returningLists.is_null(),
                inserted: (with_inserted && node.operation == CmdType::CMD_INSERT).then(inserted),
                merge_updates: actions
                    .filter(|action| action.commandType == CmdType::CMD_UPDATE)
                    .map(assigned)
                    .collect(),
            })
        }
    }
}
