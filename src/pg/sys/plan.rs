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
use super::trigger::{Operation, Trigger};

/// What a statement does to one table.
#[derive(Default)]
pub struct WritePlan {
    /// It has ON CONFLICT DO UPDATE, and that has a WHERE clause.
    pub upsert: bool,
    pub filtered: bool,
    pub returning: bool,
    /// The statement has another write, which may take the rows that this one returns.
    pub has_other_write: bool,
    /// The columns that an INSERT or COPY names, if they were asked for.
    pub inserted: Option<Vec<String>>,
    /// The columns that an UPDATE or DELETE reads, but for those that it returns.
    pub read: Vec<String>,
    /// The columns that ON CONFLICT sets to a COALESCE.
    pub coalesced: Vec<String>,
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
    /// The plan that writes the trigger's table, by its own name or as `parent`. `None` for a statement that writes it
    /// twice, and inside a function for COPY and for the very statement that loaded the library.
    pub fn of(trigger: &Trigger<'_>, parent: Oid, with_inserted: bool) -> Option<Self> {
        // SAFETY: each node is cast as its tag or its list says, and range table indexes count from 1.
        unsafe {
            let plan = &*plan_in((*(*trigger.call().info).flinfo).fn_mcxt)?;
            if let Some(copy) = plan.utilityStmt.as_ref().filter(|node| node.type_ == NodeTag::T_CopyStmt) {
                let (list, shape) =
                    ((*std::ptr::from_ref(copy).cast::<pg_sys::CopyStmt>()).attlist, trigger.table().shape());
                let named = nodes(list).map(|name| text::from_c((*name.cast::<pg_sys::String>()).sval));
                let all = shape.columns().filter(|_| list.is_null()).map(|column| shape.name(column).to_owned());
                return Some(Self { inserted: Some(named.chain(all).collect()), ..Self::default() });
            }
            let entry =
                |index: usize| nodes(plan.rtable).nth(index - 1).map(|node| node.cast::<pg_sys::RangeTblEntry>());
            let deletes = trigger.operation() == Operation::Delete;
            let is_ours = |node: &&ModifyTable| {
                (node.operation == CmdType::CMD_MERGE || deletes == (node.operation == CmdType::CMD_DELETE))
                    && entry(node.nominalRelation as usize)
                        .is_some_and(|of| [trigger.table().oid(), parent].contains(&(*of).relid))
            };
            let writes = || {
                (nodes(plan.subplans).chain([plan.planTree.cast()]))
                    .filter(|node| node.as_ref().is_some_and(|node| node.type_ == NodeTag::T_ModifyTable))
                    .map(|node| &*node.cast::<ModifyTable>())
            };
            let mut ours = writes().filter(is_ours);
            let node = ours.next().filter(|_| ours.next().is_none())?;

            // Column numbers are those of the first result table, which may be a partition.
            let first = entry((*(*node.resultRelations).elements).int_value as usize)?;
            let name = |number: c_int| text::from_c(pg_sys::get_attname((*first).relid, number as i16, false));
            let names = |list: *mut pg_sys::List| {
                let cells = list.as_ref().map(|list| std::slice::from_raw_parts(list.elements, list.length as usize));
                cells.unwrap_or_default().iter().map(|cell| name(cell.int_value))
            };
            let actions = nodes(node.mergeActionLists).take(1).flat_map(|list| nodes(list.cast()));
            let actions = actions.map(|action| &*action.cast::<pg_sys::MergeAction>());
            let named = entry(node.nominalRelation as usize)?;
            #[cfg(feature = "pg15")]
            let rights = named;
            #[cfg(not(feature = "pg15"))]
            let rights = pg_sys::getRTEPermissionInfo(plan.permInfos, named);
            let members = |set: *mut pg_sys::Bitmapset| {
                let next = |&last: &c_int| Some(pg_sys::bms_next_member(set, last)).filter(|&member| member >= 0);
                let numbers = std::iter::successors(next(&-1), next)
                    .map(|member| member + pg_sys::FirstLowInvalidHeapAttributeNumber);
                let name = |number| text::from_c(pg_sys::get_attname((*named).relid, number as i16, false));
                numbers.filter(|&number| number > 0).map(name).collect()
            };
            let is_coalesce =
                |set: *mut c_void| (*(*set.cast::<pg_sys::TargetEntry>()).expr).type_ == NodeTag::T_CoalesceExpr;
            let sets = nodes(node.onConflictSet).zip(names(node.onConflictCols)).filter(|_| with_inserted);
            let read = || {
                let (mut returned, mut read): (_, Vec<String>) =
                    (std::ptr::null_mut(), members((*rights).selectedCols));
                let result = (*(*node.resultRelations).elements).int_value as pg_sys::Index;
                nodes(node.returningLists).take(1).for_each(|list| pg_sys::pull_varattnos(list, result, &mut returned));
                let is_returned =
                    |number| pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, returned);
                let number_of = |column: &str| pg_sys::get_attnum((*first).relid, text::c_string(column)).into();
                read.retain(|column| !is_returned(0) && !is_returned(number_of(column)));
                read
            };
            let inserts = node.operation == CmdType::CMD_INSERT;
            Some(Self {
                upsert: node.onConflictAction == OnConflictAction::ONCONFLICT_UPDATE,
                filtered: !node.onConflictWhere.is_null(),
                returning: !node.returningLists.is_null(),
                has_other_write: writes().count() > 1,
                inserted: (with_inserted && inserts).then(|| members((*rights).insertedCols)),
                read: if inserts { Vec::new() } else { read() },
                coalesced: sets.filter(|&(set, _)| is_coalesce(set.cast())).map(|(_, name)| name).collect(),
                merge_updates: actions
                    .filter(|action| action.commandType == CmdType::CMD_UPDATE)
                    .map(|action| names(action.updateColnos).collect())
                    .collect(),
            })
        }
    }
}
