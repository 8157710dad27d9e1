//! What a write to a guarded table needs before its triggers can fire, added to it before it is planned.
//!
//! A MERGE, or an INSERT with NOT EXISTS, would take a tombstone for a row and do nothing. So it gets the condition that
//! its author had no need of without a guard, unless it uses the tombstone column. An UPDATE or a DELETE gets a call
//! that takes each row's source's lock ahead of the row's own.

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};
use pgrx::pg_sys::BoolTestType::{self, IS_NOT_TRUE, IS_TRUE};
use pgrx::pg_sys::{self, CmdType, Node, NodeTag, ParamListInfo, PlannedStmt, Query, RangeTblEntry};

use super::call::FROM_TABLE;
use super::composite::nodes;
use super::datum::Oid;
use super::plan::{is_matched, may_skip_a_match};
use super::table::Table;
use super::{memory, text, usage};
use crate::pg::guard::{source_lock, tombstones};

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

/// Mends each of a statement's writes. They are all at its top level.
#[pg_guard]
extern "C-unwind" fn mend(statement: *mut Query) {
    // SAFETY: the caller passes a query, and each of its CTEs holds one.
    unsafe {
        let ctes = (*statement).cteList;
        let parts =
            || nodes(ctes).map(|cte| (*cte.cast::<pg_sys::CommonTableExpr>()).ctequery.cast()).chain([statement]);
        let target = |query: *mut Query| (*entry(&*query, (*query).resultRelation)).relid;
        for query in parts() {
            match (*query).commandType {
                CmdType::CMD_MERGE => mend_merge(statement, query),
                CmdType::CMD_UPDATE | CmdType::CMD_DELETE => add_source_lock(&mut *query),
                CmdType::CMD_INSERT => {
                    let mut insert = Insert { statement, table: target(query), is_mended: false };
                    mend_reads(if query == statement { query.cast() } else { ctes.cast() }, (&raw mut insert).cast());
                    let is_beside = |&other: &*mut Query| {
                        insert.is_mended && (*other).commandType == CmdType::CMD_UPDATE && target(other) == insert.table
                    };
                    parts().filter(is_beside).for_each(|update| leave_tombstones(statement, update));
                }
                _ => {}
            }
        }
    }
}

/// An INSERT whose readings of its own table are being mended.
struct Insert {
    statement: *mut Query,
    table: Oid,
    is_mended: bool,
}

/// Mends each SELECT in a tree, for an [`Insert`].
#[pg_guard]
extern "C-unwind" fn mend_reads(node: *mut Node, insert: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, which is cast as its tag says, and the context that they were given.
    unsafe {
        if node.is_null() || (*node).type_ != NodeTag::T_Query {
            return !node.is_null() && pg_sys::expression_tree_walker(node, Some(mend_reads), insert);
        }
        let query = node.cast::<Query>();
        // The highest version or key so far may well be a tombstone's.
        let takes_first = !(*query).sortClause.is_null() && !(*query).limitCount.is_null();
        let takes_highest = takes_first || (*query).hasAggs && has_extreme((*query).targetList.cast(), insert);
        if (*query).commandType == CmdType::CMD_SELECT && !takes_highest {
            mend_join(&mut *insert.cast(), query, (*query).jointree.cast());
        }
        pg_sys::query_tree_walker(query, Some(mend_reads), insert, 0)
    }
}

/// Whether an expression has the aggregate `max` or `min`.
#[pg_guard]
extern "C-unwind" fn has_extreme(node: *mut Node, unused: *mut c_void) -> bool {
    // SAFETY: the walker passes null or a node, which is cast as its tag says.
    unsafe {
        match node.as_ref().map(|node| node.type_) {
            Some(NodeTag::T_Aggref) => ["max", "min"]
                .contains(&&*text::from_c(pg_sys::get_func_name((*node.cast::<pg_sys::Aggref>()).aggfnoid))),
            Some(_) => pg_sys::expression_tree_walker(node, Some(has_extreme), unused),
            None => false,
        }
    }
}

/// An UPDATE beside an INSERT of what is missing leaves the tombstones to that: a statement writes a row only once.
unsafe fn leave_tombstones(statement: *mut Query, update: *mut Query) {
    // SAFETY: the caller passes an UPDATE that is part of the statement.
    unsafe {
        if let Some(is_live) = live_test(statement, update, (*update).resultRelation) {
            let from = (*update).jointree;
            (*from).quals = pg_sys::make_and_qual((*from).quals, is_live);
        }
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

/// A tombstone matches only if an UPDATE action would take it. Any other goes to the INSERT action.
unsafe fn mend_merge(statement: *mut Query, query: *mut Query) {
    // SAFETY: the caller passes a MERGE, whose actions' conditions are not yet planned.
    unsafe {
        let is_risky = may_skip_a_match((*query).mergeActionList);
        let Some(is_live) = is_risky.then(|| live_test(statement, query, (*query).resultRelation)).flatten() else {
            return;
        };
        let query = &mut *query;
        let actions: Vec<_> = nodes(query.mergeActionList).map(|node| &*node.cast::<pg_sys::MergeAction>()).collect();
        let is_updated =
            actions.into_iter().filter(|action| is_matched(action)).rfold(constant(false), |later, action| {
                let applies = if action.qual.is_null() {
                    constant(true)
                } else {
                    pg_sys::copyObjectImpl(action.qual.cast()).cast()
                };
                match action.commandType {
                    CmdType::CMD_UPDATE => both(OR_EXPR, test(applies, IS_TRUE), later),
                    _ => both(AND_EXPR, test(applies, IS_NOT_TRUE), later),
                }
            });
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        let condition = &mut (*query.jointree).quals;
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        let condition = &mut query.mergeJoinCondition;
        *condition = pg_sys::make_and_qual(*condition, both(OR_EXPR, is_live, is_updated));
    }
}

/// Filters the tombstones of the INSERT's table out of a FROM list or a join.
unsafe fn mend_join(insert: &mut Insert, query: *mut Query, node: *mut Node) {
    // SAFETY: the caller passes a node of the query's join tree, which is cast as its tag says.
    unsafe {
        pg_sys::check_stack_depth();
        let (condition, members): (_, Vec<(*mut Node, bool)>) = match (*node).type_ {
            NodeTag::T_FromExpr => {
                let from = &mut *node.cast::<pg_sys::FromExpr>();
                (&mut from.quals, nodes(from.fromlist).map(|member| (member, true)).collect())
            }
            NodeTag::T_JoinExpr => {
                use pg_sys::JoinType::{JOIN_INNER, JOIN_LEFT, JOIN_RIGHT};
                let join = &mut *node.cast::<pg_sys::JoinExpr>();
                let is = |outer| [JOIN_INNER, outer].contains(&join.jointype);
                let members = vec![(join.larg, is(JOIN_RIGHT)), (join.rarg, is(JOIN_LEFT))];
                (&mut join.quals, members)
            }
            _ => return,
        };
        for (member, can_filter) in members {
            let index =
                ((*member).type_ == NodeTag::T_RangeTblRef).then(|| (*member.cast::<pg_sys::RangeTblRef>()).rtindex);
            let own = index.filter(|&index| (*entry(&*query, index)).relid == insert.table);
            let Some((index, is_live)) =
                own.and_then(|index| Some((index, live_test(insert.statement, query, index)?)))
            else {
                mend_join(insert, query, member);
                continue;
            };
            insert.is_mended = true;
            if can_filter {
                *condition = pg_sys::make_and_qual(*condition, is_live);
            } else {
                // An outer join keeps rows that fail its condition. These are tested in the scan, but can cost an index.
                let entry = entry(&*query, index);
                (*entry).securityQuals = pg_sys::lappend((*entry).securityQuals, is_live.cast());
            }
        }
    }
}

unsafe fn entry(query: &Query, index: c_int) -> *mut RangeTblEntry {
    // SAFETY: the caller passes an index into the query's range table.
    unsafe { nodes(query.rtable).nth(index as usize - 1).expect("it is in the range table").cast() }
}

/// The condition that a row of this entry is live, if it is a guarded table whose tombstone column is not used.
unsafe fn live_test(statement: *mut Query, query: *mut Query, index: c_int) -> Option<*mut Node> {
    // SAFETY: the caller passes a part of the statement, and an index into its range table. The variable has its
    // column's type.
    unsafe {
        let entry = entry(&*query, index);
        let table = Table::open((*entry).relid).ok().filter(|_| (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION)?;
        let column = tombstones::column_of(&table)?;
        #[cfg(feature = "pg15")]
        let rights = entry;
        #[cfg(not(feature = "pg15"))]
        let rights =
            ((*entry).perminfoindex > 0).then(|| pg_sys::getRTEPermissionInfo((*query).rteperminfos, entry))?;
        let has = |set, number| pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, set);
        let (number, read) = (column as c_int + 1, (*rights).selectedCols);
        let is_assigned = (*query).commandType == CmdType::CMD_UPDATE && has((*rights).updatedCols, number);
        if is_assigned || (has(read, 0) || has(read, number)) && usage::uses(statement, table.oid(), column) {
            return None;
        }
        let arg = variable(&table, index, column);
        if table.shape().type_oid(column) == pg_sys::BOOLOID {
            return Some(test(arg, IS_NOT_TRUE));
        }
        let (xpr, nulltesttype) = (pg_sys::Expr { type_: NodeTag::T_NullTest }, pg_sys::NullTestType::IS_NULL);
        Some(node(pg_sys::NullTest { xpr, arg: arg.cast(), nulltesttype, argisrow: false, location: -1 }))
    }
}

fn test(condition: *mut Node, booltesttype: BoolTestType::Type) -> *mut Node {
    let xpr = pg_sys::Expr { type_: NodeTag::T_BooleanTest };
    node(pg_sys::BooleanTest { xpr, arg: condition.cast(), booltesttype, location: -1 })
}

fn constant(value: bool) -> *mut Node {
    // SAFETY: it only allocates.
    unsafe { pg_sys::makeBoolConst(value, false) }
}

/// A column of the table that has this place in the range table.
fn variable(table: &Table, index: c_int, column: usize) -> *mut Node {
    let pg_sys::FormData_pg_attribute { atttypid, atttypmod, attcollation, .. } = *table.shape().attribute(column);
    // SAFETY: it only allocates.
    unsafe { pg_sys::makeVar(index, column as i16 + 1, atttypid, atttypmod, attcollation, 0).cast() }
}

fn both(operator: pg_sys::BoolExprType::Type, left: *mut Node, right: *mut Node) -> *mut Node {
    // SAFETY: it only allocates, and keeps the pointer.
    unsafe { pg_sys::makeBoolExpr(operator, list([left, right]), -1).cast() }
}

fn list(members: [*mut Node; 2]) -> *mut pg_sys::List {
    // SAFETY: it only allocates, and keeps the pointers.
    members.into_iter().fold(std::ptr::null_mut(), |list, member| unsafe { pg_sys::lappend(list, member.cast()) })
}

/// Moves a node into the current memory context.
fn node<T: Copy>(value: T) -> *mut Node {
    let place = memory::with_current(|memory| memory.allocate(size_of::<T>())).cast::<T>();
    // SAFETY: it was allocated for this.
    unsafe { place.write(value) };
    place.cast()
}
