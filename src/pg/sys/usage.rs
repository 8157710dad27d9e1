//! Whether a statement makes use of a column, or only passes it along, as `SELECT *` does.

use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CmdType, List, Node, NodeTag, Query};

use super::datum::Oid;
use super::origin::{Origin, Scope};

/// The search of one query.
struct Search {
    table: Oid,
    column: usize,
    scope: Scope,
    /// The query's results. One that is a bare column is used only if the query round it uses it.
    results: *mut List,
}

/// A whole row counts as a use, unless it is only tested for null.
///
/// # Safety
/// `statement` is a query that has been rewritten, and not yet planned.
pub(super) unsafe fn uses(statement: *mut Query, table: Oid, column: usize) -> bool {
    let outermost = Search { table, column, scope: Scope::EMPTY, results: std::ptr::null_mut() };
    // SAFETY: the caller's promise.
    unsafe { outermost.enter(statement, true) }
}

impl Search {
    /// Searches a query inside this one, which `passes` its results along unless an expression takes them.
    unsafe fn enter(&self, query: *mut Query, passes: bool) -> bool {
        // SAFETY: the caller passes a query, and the search outlives the walk.
        unsafe {
            let results = match (*query).commandType {
                _ if !passes => std::ptr::null_mut(),
                CmdType::CMD_SELECT => (*query).targetList,
                _ => (*query).returningList,
            };
            let mut inner = Self { scope: self.scope.enclosing(query), results, ..*self };
            let flags = pg_sys::QTW_IGNORE_JOINALIASES as c_int;
            pg_sys::query_tree_walker(query, Some(visit), (&raw mut inner).cast(), flags)
        }
    }
}

#[pg_guard]
extern "C-unwind" fn visit(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, which is cast as its tag says, and the context that they were given.
    unsafe {
        let (search, Some(tag)) = (&*context.cast::<Search>(), node.as_ref().map(|node| node.type_)) else {
            return false;
        };
        let column_of = |expression: *mut pg_sys::Expr| {
            ((*expression).type_ == NodeTag::T_Var).then(|| (*expression.cast::<pg_sys::Var>()).varattno)
        };
        let is_passed = |result: &pg_sys::TargetEntry| {
            !result.resjunk
                && column_of(result.expr).is_some_and(|number| number != 0)
                && pg_sys::list_member_ptr(search.results, node.cast())
        };
        match tag {
            NodeTag::T_Query => search.enter(node.cast(), true),
            NodeTag::T_SubLink => {
                let link = &*node.cast::<pg_sys::SubLink>();
                let passes = link.subLinkType == pg_sys::SubLinkType::EXISTS_SUBLINK;
                visit(link.testexpr, context) || search.enter(link.subselect.cast(), passes)
            }
            NodeTag::T_Var => {
                let mut origins = Vec::new();
                search.scope.follow(node, &mut origins);
                let is_sought = |origin: &Origin| matches!(origin, Origin::Column(scan, column) if (scan.table, *column) == (search.table, search.column));
                column_of(node.cast()) == Some(0) || origins.iter().any(is_sought)
            }
            NodeTag::T_TargetEntry if is_passed(&*node.cast()) => false,
            NodeTag::T_NullTest if column_of((*node.cast::<pg_sys::NullTest>()).arg) == Some(0) => false,
            // It lists every column, and has no say in which rows are offered.
            NodeTag::T_OnConflictExpr => false,
            _ => pg_sys::expression_tree_walker(node, Some(visit), context),
        }
    }
}
