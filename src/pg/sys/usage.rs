//! What a statement does with each of its readings of a table. To pass a column along, as `SELECT *` does, is no use of it.

use std::collections::HashSet;
use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, CmdType, Node, NodeTag, Query, RangeTblEntry, TargetEntry};

use super::composite::nodes;
use super::origin::{Origin, Scope};
use super::text;

/// Each reading goes by its entry in a range table.
#[derive(Default)]
pub(super) struct Usage {
    /// A whole row counts as a use of every column, unless it is only tested for null.
    pub columns: HashSet<(*const RangeTblEntry, usize)>,
    /// Those of which it takes a highest or lowest value: by `max`, `min` or `ORDER BY … LIMIT 1`.
    pub extremes: HashSet<*const RangeTblEntry>,
    /// The columns whose `max` or `min` it takes over all rows.
    pub overall_extremes: HashSet<(*const RangeTblEntry, usize)>,
}

/// The search of one query.
struct Search {
    usage: *mut Usage,
    scope: Scope,
    query: *mut Query,
    /// Whether a result that is a bare column is used only if the query round it uses it.
    passes: bool,
}

impl Usage {
    /// # Safety
    /// `statement` is a query that has been rewritten, and not yet planned.
    pub(super) unsafe fn of(statement: *mut Query) -> Self {
        let mut usage = Self::default();
        let outermost = Search { usage: &raw mut usage, scope: Scope::EMPTY, query: statement, passes: true };
        // SAFETY: the caller's promise.
        unsafe { outermost.enter(statement, true) };
        usage
    }
}

/// Whether a part of a query holds the conditions of policies or of security barriers, which are not its author's.
///
/// # Safety
/// `query` is a query, and `part` a node of it.
pub(super) unsafe fn is_policy(query: *mut Query, part: *mut Node) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let entries = nodes((*query).rtable).map(|entry| (*entry.cast::<RangeTblEntry>()).securityQuals);
        (*part).type_ == NodeTag::T_List && entries.chain([(*query).withCheckOptions]).any(|list| list == part.cast())
    }
}

impl Search {
    /// Searches a query inside this one.
    unsafe fn enter(&self, query: *mut Query, passes: bool) -> bool {
        // SAFETY: the caller passes a query, and the search outlives the walk.
        unsafe {
            let passes = passes && (*query).commandType == CmdType::CMD_SELECT;
            let mut inner = Self { scope: self.scope.enclosing(query), query, passes, ..*self };
            if takes_one_row(query) {
                for key in nodes((*query).sortClause) {
                    inner.note_extreme(pg_sys::get_sortgroupclause_expr(key.cast(), (*query).targetList), false);
                }
            }
            let flags = pg_sys::QTW_IGNORE_JOINALIASES as c_int;
            pg_sys::query_tree_walker(query, Some(visit), (&raw mut inner).cast(), flags)
        }
    }

    unsafe fn note_extreme(&self, expression: *mut Node, is_overall: bool) {
        let mut origins = Vec::new();
        // SAFETY: the caller passes an expression of this query. Nothing else refers to the usage meanwhile.
        let usage = unsafe {
            self.scope.follow(expression, &mut origins);
            &mut *self.usage
        };
        for origin in origins {
            if let Origin::Column(scan, _) | Origin::Computed(scan) = &origin {
                usage.extremes.insert(scan.entry);
            }
            if let (Origin::Column(scan, column), true) = (origin, is_overall) {
                usage.overall_extremes.insert((scan.entry, column));
            }
        }
    }

    /// Whether the query only hands a result on.
    unsafe fn is_passed(&self, result: &TargetEntry) -> bool {
        // SAFETY: the caller passes a result, and these are the query's own lists.
        unsafe {
            let query = &*self.query;
            let is_in = |keys| !pg_sys::get_sortgroupref_clause_noerr(result.ressortgroupref, keys).is_null();
            self.passes
                && column_of(result.expr).is_some_and(|number| number != 0)
                && pg_sys::list_member_ptr(query.targetList, std::ptr::from_ref(result).cast())
                && !(result.resjunk || is_in(query.sortClause) || is_in(query.groupClause))
        }
    }
}

unsafe fn takes_one_row(query: *mut Query) -> bool {
    // SAFETY: the caller passes a query. A limit is a bigint, and folding it changes nothing.
    unsafe {
        let limit = pg_sys::eval_const_expressions(std::ptr::null_mut(), (*query).limitCount);
        limit.as_ref().is_some_and(|node| node.type_ == NodeTag::T_Const)
            && (*limit.cast::<pg_sys::Const>()).constvalue.value() == 1
    }
}

unsafe fn column_of(expression: *mut pg_sys::Expr) -> Option<i16> {
    // SAFETY: the caller passes an expression, which is cast as its tag says.
    unsafe { ((*expression).type_ == NodeTag::T_Var).then(|| (*expression.cast::<pg_sys::Var>()).varattno) }
}

#[pg_guard]
extern "C-unwind" fn visit(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, which is cast as its tag says, and the context that they were given.
    unsafe {
        let (search, Some(tag)) = (&*context.cast::<Search>(), node.as_ref().map(|node| node.type_)) else {
            return false;
        };
        let query = &*search.query;
        let is_extreme = |function| ["max", "min"].contains(&&*text::from_c(pg_sys::get_func_name(function)));
        match tag {
            NodeTag::T_Query => {
                // INTERSECT and EXCEPT compare every column.
                let operation = query.setOperations.cast::<pg_sys::SetOperationStmt>().as_ref();
                return search
                    .enter(node.cast(), operation.is_none_or(|of| of.op == pg_sys::SetOperation::SETOP_UNION));
            }
            NodeTag::T_SubLink => {
                let link = &*node.cast::<pg_sys::SubLink>();
                let passes = link.subLinkType == pg_sys::SubLinkType::EXISTS_SUBLINK;
                return visit(link.testexpr, context) || search.enter(link.subselect.cast(), passes);
            }
            NodeTag::T_Var => {
                let mut origins = Vec::new();
                search.scope.follow_columns(node.cast(), &mut origins);
                (*search.usage).columns.extend(origins.into_iter().filter_map(|origin| match origin {
                    Origin::Column(scan, column) => Some((scan.entry, column)),
                    _ => None,
                }));
            }
            NodeTag::T_Aggref if is_extreme((*node.cast::<pg_sys::Aggref>()).aggfnoid) => {
                for argument in nodes((*node.cast::<pg_sys::Aggref>()).args) {
                    search.note_extreme((*argument.cast::<TargetEntry>()).expr.cast(), query.groupClause.is_null());
                }
            }
            NodeTag::T_WindowFunc if is_extreme((*node.cast::<pg_sys::WindowFunc>()).winfnoid) => {
                nodes((*node.cast::<pg_sys::WindowFunc>()).args).for_each(|value| search.note_extreme(value, false));
            }
            NodeTag::T_TargetEntry if search.is_passed(&*node.cast()) => return false,
            NodeTag::T_NullTest if column_of((*node.cast::<pg_sys::NullTest>()).arg) == Some(0) => return false,
            // Neither ON CONFLICT nor RETURNING has a say in which rows are offered.
            NodeTag::T_OnConflictExpr => return false,
            _ if node == query.returningList.cast() || is_policy(search.query, node) => return false,
            _ => {}
        }
        pg_sys::expression_tree_walker(node, Some(visit), context)
    }
}
