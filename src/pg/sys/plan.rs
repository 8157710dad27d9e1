//! The plan of the statement that fired a trigger.
//!
//! PostgreSQL tells a trigger nothing of ON CONFLICT, RETURNING or the actions of a MERGE, and pgrx has no more.
//! So an executor hook pins each writing plan to its query's memory context, where the trigger's call site lives.

use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_sys::{self, CmdType, ModifyTable, NodeTag, OnConflictAction, PlannedStmt};

use super::composite::{nodes, range_entry};
use super::conditions::{self, Test};
use super::datum::Oid;
use super::text;
use super::trigger::{Operation, Trigger};

/// What a statement does to one table.
#[derive(Default)]
pub struct WritePlan {
    /// It has ON CONFLICT DO UPDATE, and that has a WHERE clause.
    pub upsert: bool,
    pub filtered: bool,
    /// It has ON CONFLICT DO NOTHING, and names no index.
    pub skips_any_conflict: bool,
    pub returning: bool,
    /// It writes through a view, which may hide tombstones.
    pub through_view: bool,
    /// The statement has another write, which may take the rows that this one returns.
    pub has_other_write: bool,
    /// The columns that an INSERT or COPY names, if they were asked for.
    pub inserted: Option<Vec<String>>,
    /// The columns that an UPDATE or DELETE reads, but for those that it only returns or its view only shows.
    pub read: Vec<String>,
    /// For an UPDATE, or a MERGE that cannot insert, the columns whose values its conditions name.
    pub named: Option<Vec<String>>,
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

/// The plan that the hook pinned to a query's memory context.
unsafe fn pinned_in(context: pg_sys::MemoryContext) -> Option<*mut PlannedStmt> {
    // SAFETY: the caller passes a live context.
    let mut pins = std::iter::successors(unsafe { (*context).reset_cbs.as_ref() }, |pin| unsafe { pin.next.as_ref() });
    pins.find(|pin| pin.func.is_some_and(|func| std::ptr::fn_addr_eq(func, UNPIN))).map(|pin| pin.arg.cast())
}

/// The plan of a COPY, or of the statement that loaded the library and so began before the hook.
unsafe fn unpinned_in(context: pg_sys::MemoryContext) -> Option<*mut PlannedStmt> {
    // SAFETY: the caller passes a live context. An executor's begins a block of 8 kB, in which the first thing that it
    // allocates is its state; that is known by its tag, and by pointing back to the context. A portal holds its plans.
    unsafe {
        let is_executors =
            (*context).type_ == NodeTag::T_AllocSetContext && CStr::from_ptr((*context).name) == c"ExecutorState";
        let places = (0..512).step_by(8).map(|offset| context.byte_add(offset).cast::<pg_sys::EState>());
        let is_state = |&state: &*mut pg_sys::EState| {
            (&raw const (*state).es_query_cxt).read_volatile() == context
                && state.cast::<u32>().read_volatile() == NodeTag::T_EState as u32
        };
        let running = places.filter(|_| is_executors).find(is_state).map(|state| (*state).es_plannedstmt);
        running.filter(|plan| !plan.is_null()).or_else(|| {
            let portal = pg_sys::ActivePortal.as_ref().filter(|portal| portal.portalContext == (*context).parent)?;
            nodes(portal.stmts).next().filter(|_| (*portal.stmts).length == 1).map(|plan| plan.cast())
        })
    }
}

/// The nodes of a plan that write.
unsafe fn writes(plan: &PlannedStmt) -> impl Iterator<Item = &ModifyTable> {
    // SAFETY: the caller passes a plan, and each node is cast as its tag says.
    unsafe {
        (nodes(plan.subplans).chain([plan.planTree.cast()]))
            .filter(|node| node.as_ref().is_some_and(|node| node.type_ == NodeTag::T_ModifyTable))
            .map(|node| &*node.cast::<ModifyTable>())
    }
}

/// The names of the columns that a plan selects of one of its tables, or that it inserts.
#[cfg_attr(feature = "pg15", expect(unused_variables, reason = "from 16 on, the plan holds them and not the entry"))]
unsafe fn columns(plan: &PlannedStmt, entry: *mut pg_sys::RangeTblEntry, inserted: bool) -> Vec<String> {
    // SAFETY: the caller passes an entry of the plan's range table.
    unsafe {
        #[cfg(feature = "pg15")]
        let rights = entry;
        #[cfg(not(feature = "pg15"))]
        let rights = match (*entry).perminfoindex {
            0 => return Vec::new(),
            _ => pg_sys::getRTEPermissionInfo(plan.permInfos, entry),
        };
        let set = if inserted { (*rights).insertedCols } else { (*rights).selectedCols };
        let next = |&last: &c_int| Some(pg_sys::bms_next_member(set, last)).filter(|&member| member >= 0);
        let numbers =
            std::iter::successors(next(&-1), next).map(|member| member + pg_sys::FirstLowInvalidHeapAttributeNumber);
        let name = |number| text::from_c(pg_sys::get_attname((*entry).relid, number as i16, false));
        numbers.filter(|&number| number > 0).map(name).collect()
    }
}

pub(super) fn is_matched(action: &pg_sys::MergeAction) -> bool {
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return action.matched;
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    return action.matchKind == pg_sys::MergeMatchKind::MERGE_WHEN_MATCHED;
}

/// Whether a MERGE inserts what it does not match, and may pass over what it does match.
///
/// # Safety
/// `actions` is a list of `MergeAction`s.
pub(super) unsafe fn may_skip_a_match(actions: *mut pg_sys::List) -> bool {
    // SAFETY: the caller's promise.
    let actions = || unsafe { nodes(actions).map(|action| &*action.cast::<pg_sys::MergeAction>()) };
    let matched = || actions().filter(|action| is_matched(action));
    // A DELETE ahead of the UPDATE is for a row that the source has dropped, so it rightly leaves a tombstone dead.
    let always_writes = matched().all(|action| action.commandType != CmdType::CMD_NOTHING)
        && matched().any(|action| action.commandType == CmdType::CMD_UPDATE && action.qual.is_null());
    !always_writes && actions().any(|action| action.commandType == CmdType::CMD_INSERT)
}

/// The plan of the trigger's statement, if that was planned before the library was loaded.
fn unmended(trigger: &Trigger<'_>) -> Option<*mut PlannedStmt> {
    // SAFETY: the context of a call site outlives the call.
    unsafe {
        let context = (*(*trigger.call().info).flinfo).fn_mcxt;
        pinned_in(context).is_none().then(|| unpinned_in(context)).flatten()
    }
}

/// For such a statement: the tables that it inserts into.
pub fn unmended_inserts(trigger: &Trigger<'_>) -> Vec<Oid> {
    let Some(plan) = unmended(trigger) else { return Vec::new() };
    // SAFETY: each node is cast as its list says, and range table indexes count from 1.
    unsafe {
        let inserts = writes(&*plan).filter(|node| node.operation == CmdType::CMD_INSERT);
        let entries = inserts.filter_map(|node| range_entry((*plan).rtable, node.nominalRelation as usize));
        entries.map(|entry| (*entry).relid).collect()
    }
}

/// For a statement that was planned before the library was loaded: the columns of each reading of the trigger's table
/// that may decide which rows it inserts or updates. `is_own` knows that table by any of its parts.
pub fn unmended_reads(trigger: &Trigger<'_>, is_own: impl Fn(Oid) -> bool) -> Vec<Vec<String>> {
    // SAFETY: each node is cast as its list says, and range table indexes count from 1.
    unsafe {
        let Some(plan) = unmended(trigger) else { return Vec::new() };
        let is_at_risk = |index: u32, entry: *mut pg_sys::RangeTblEntry| {
            let is_written = |node: &&ModifyTable| {
                node.nominalRelation == index || pg_sys::list_member_int(node.resultRelations, index as c_int)
            };
            let inserts = trigger.operation() == Operation::Insert;
            (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION
                && (*entry).relkind as u8 != pg_sys::RELKIND_COMPOSITE_TYPE
                && is_own((*entry).relid)
                && writes(&*plan).find(is_written).is_none_or(|node| {
                    inserts && nodes(node.mergeActionLists).take(1).any(|actions| may_skip_a_match(actions.cast()))
                })
        };
        let entries = (1..).zip(nodes((*plan).rtable)).filter(|&(index, entry)| is_at_risk(index, entry.cast()));
        let read_of = |(index, entry): (u32, *mut pg_sys::Node)| {
            let mut read = columns(&*plan, entry.cast(), false);
            // `SELECT *` selects them all, and means nothing by it.
            if read.len() == trigger.table().shape().columns().count()
                && writes(&*plan).all(|node| node.nominalRelation != index)
            {
                let tested = tested_anywhere(&*plan);
                return Some(read.extract_if(.., |column| tested.contains(column)).collect());
            }
            Some(read).filter(|read| !read.is_empty())
        };
        entries.filter_map(read_of).collect()
    }
}

/// The names of the columns in a plan's conditions.
unsafe fn tested_anywhere(plan: &PlannedStmt) -> Vec<String> {
    let mut tests = Vec::new();
    // SAFETY: the caller passes a finished plan.
    unsafe {
        nodes(plan.subplans).chain([plan.planTree.cast()]).for_each(|tree| conditions::tests(tree.cast(), &mut tests));
        tests.iter().filter_map(|test| name_of(plan, test)).collect()
    }
}

/// `None` unless the test is of a column of a table.
unsafe fn name_of(plan: &PlannedStmt, test: &Test) -> Option<String> {
    // SAFETY: the caller passes a test of this plan, whose range table indexes count from 1.
    unsafe {
        let entry = range_entry(plan.rtable, usize::try_from(test.table).ok()?)?;
        let name = pg_sys::get_attname((*entry).relid, test.column, true);
        (!name.is_null()).then(|| text::from_c(name))
    }
}

impl WritePlan {
    /// The plan that writes the trigger's table, by its own name or as `parent`. `None` for a statement that writes it
    /// twice in the same way, and for a COPY inside a function.
    pub fn of(trigger: &Trigger<'_>, parent: Oid, with_inserted: bool) -> Option<Self> {
        // SAFETY: each node is cast as its tag or its list says, and range table indexes count from 1.
        unsafe {
            let context = (*(*trigger.call().info).flinfo).fn_mcxt;
            let plan = &*pinned_in(context).or_else(|| unpinned_in(context))?;
            if let Some(copy) = plan.utilityStmt.as_ref().filter(|node| node.type_ == NodeTag::T_CopyStmt) {
                let (list, shape) =
                    ((*std::ptr::from_ref(copy).cast::<pg_sys::CopyStmt>()).attlist, trigger.table().shape());
                let named = nodes(list).map(|name| text::from_c((*name.cast::<pg_sys::String>()).sval));
                let all = shape.columns().filter(|_| list.is_null()).map(|column| shape.name(column).to_owned());
                return Some(Self { inserted: Some(named.chain(all).collect()), ..Self::default() });
            }
            let entry = |index: usize| range_entry(plan.rtable, index);
            let deletes = trigger.operation() == Operation::Delete;
            let is_ours = |node: &&ModifyTable| {
                (node.operation == CmdType::CMD_MERGE || deletes == (node.operation == CmdType::CMD_DELETE))
                    && entry(node.nominalRelation as usize)
                        .is_some_and(|of| [trigger.table().oid(), parent].contains(&(*of).relid))
            };
            let mut ours: Vec<_> = writes(plan).filter(is_ours).collect();
            if ours.len() > 1 {
                // An upsert fires its trigger for the INSERT first.
                let other =
                    if trigger.operation() == Operation::Insert { CmdType::CMD_UPDATE } else { CmdType::CMD_INSERT };
                ours.retain(|node| node.operation != other);
            }
            let [node] = ours[..] else { return None };

            // Column numbers are those of the first result table, which may be a partition.
            let first = entry((*(*node.resultRelations).elements).int_value as usize)?;
            let name = |number: c_int| text::from_c(pg_sys::get_attname((*first).relid, number as i16, false));
            let names = |list: *mut pg_sys::List| {
                let cells = list.as_ref().map(|list| std::slice::from_raw_parts(list.elements, list.length as usize));
                cells.unwrap_or_default().iter().map(|cell| name(cell.int_value))
            };
            let actions = nodes(node.mergeActionLists).take(1).flat_map(|list| nodes(list.cast()));
            let actions: Vec<_> = actions.map(|action| &*action.cast::<pg_sys::MergeAction>()).collect();
            let named = entry(node.nominalRelation as usize)?;
            let is_coalesce =
                |set: *mut c_void| (*(*set.cast::<pg_sys::TargetEntry>()).expr).type_ == NodeTag::T_CoalesceExpr;
            let sets = nodes(node.onConflictSet).zip(names(node.onConflictCols)).filter(|_| with_inserted);
            let (inserts, mut tests) = (node.operation == CmdType::CMD_INSERT, Vec::new());
            if !inserts {
                conditions::tests(node.plan.lefttree, &mut tests);
            }
            // A condition is on a partition's own columns.
            let tested = |only_named: bool| -> Vec<String> {
                let is_own = |test: &&Test| pg_sys::list_member_int(node.resultRelations, test.table);
                let tests = tests.iter().filter(|test| test.is_named || !only_named).filter(is_own);
                tests.filter_map(|test| name_of(plan, test)).collect()
            };
            let through_view = nodes(plan.rtable).map(|entry| &*entry.cast::<pg_sys::RangeTblEntry>()).any(|entry| {
                entry.relkind as u8 == pg_sys::RELKIND_VIEW && entry.rellockmode == pg_sys::RowExclusiveLock as c_int
            });
            let read = || {
                let (mut returned, mut read) = (std::ptr::null_mut(), columns(plan, named, false));
                let result = (*(*node.resultRelations).elements).int_value as pg_sys::Index;
                nodes(node.returningLists).take(1).for_each(|list| pg_sys::pull_varattnos(list, result, &mut returned));
                let is_returned =
                    |number| pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, returned);
                let number_of = |column: &str| pg_sys::get_attnum((*first).relid, text::c_string(column)).into();
                if through_view || !returned.is_null() {
                    let tested = tested(false);
                    read.retain(|column| {
                        tested.contains(column) || !through_view && !is_returned(0) && !is_returned(number_of(column))
                    });
                }
                read
            };
            Some(Self {
                upsert: node.onConflictAction == OnConflictAction::ONCONFLICT_UPDATE,
                filtered: !node.onConflictWhere.is_null(),
                skips_any_conflict: node.onConflictAction == OnConflictAction::ONCONFLICT_NOTHING
                    && node.arbiterIndexes.is_null(),
                returning: !node.returningLists.is_null(),
                through_view,
                has_other_write: writes(plan).count() > 1,
                inserted: (with_inserted && inserts).then(|| columns(plan, named, true)),
                read: if inserts { Vec::new() } else { read() },
                named: (!inserts && !deletes && actions.iter().all(|action| action.commandType != CmdType::CMD_INSERT))
                    .then(|| tested(true)),
                coalesced: sets.filter(|&(set, _)| is_coalesce(set.cast())).map(|(_, name)| name).collect(),
                merge_updates: actions
                    .iter()
                    .filter(|action| action.commandType == CmdType::CMD_UPDATE)
                    .map(|action| names(action.updateColnos).collect())
                    .collect(),
            })
        }
    }
}
