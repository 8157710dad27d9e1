//! Gives a write the conditions that its author had no need of without a guard, so that it takes no tombstone for a row.
//!
//! A MERGE, or an INSERT with NOT EXISTS, would do nothing. An UPDATE of the keys that a subquery finds would revive
//! them. A reading that uses the tombstone column is left alone, and so is whatever decides which rows a user may see.

use std::ffi::{CStr, c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};
use pgrx::pg_sys::BoolTestType::{self, IS_NOT_TRUE, IS_TRUE};
use pgrx::pg_sys::{self, Bitmapset, CmdType, Node, NodeTag, Query, RangeTblEntry};

use super::composite::nodes;
use super::memory;
use super::plan::{is_matched, may_skip_a_match};
use super::rewrite::{constant, entry, list, parts, variable};
use super::table::Table;
use super::usage::{Usage, is_policy};
use crate::pg::guard::tombstones::{self, Places};

pub(super) struct Mender {
    statement: *mut Query,
    /// That of the statement as it was written, once it is needed.
    usage: Option<Usage>,
    /// The part of it at hand, the guard of its table, and whether it has had a reading of that table mended.
    write: *mut Query,
    guard: i64,
    has_mended: bool,
    /// The query that is being walked, and the statement's CTEs that have been.
    query: *mut Query,
    walked: Vec<*mut Node>,
}

impl Mender {
    pub(super) fn new(statement: *mut Query) -> Self {
        let (write, query) = (statement, statement);
        Self { statement, usage: None, write, guard: 0, has_mended: false, query, walked: Vec::new() }
    }

    /// # Safety
    /// `write` is an INSERT, an UPDATE or a MERGE, and one of the `parts` of a statement that is not yet planned.
    pub(super) unsafe fn mend(&mut self, write: *mut Query) {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(Unaware { guard, brings_versions: true }) = Unaware::of(write) else { return };
            (self.write, self.guard, self.has_mended, self.walked) = (write, guard, false, Vec::new());
            if (*write).commandType == CmdType::CMD_MERGE {
                self.mend_merge();
            }
            self.mend_query(write);
            // A statement writes a row only once, so an UPDATE leaves the tombstones to an INSERT of what is missing.
            let is_beside = |&other: &*mut Query| {
                (*other).commandType == CmdType::CMD_UPDATE && Unaware::of(other).is_some_and(|own| own.guard == guard)
            };
            let inserts_missing = (*write).commandType == CmdType::CMD_INSERT
                && (self.has_mended || self.walked.iter().any(|cte| is_beside(&cte.cast())));
            for other in parts(self.statement).filter(|other| inserts_missing && is_beside(other)) {
                if let Some(is_live) = self.live_test(other, (*other).resultRelation) {
                    (*(*other).jointree).quals = pg_sys::make_and_qual((*(*other).jointree).quals, is_live);
                }
            }
        }
    }

    /// Mends a query that feeds the write, and those that feed it in turn.
    unsafe fn mend_query(&mut self, query: *mut Query) {
        // SAFETY: the caller passes a query of the statement. Each walk ends before this borrow is used again.
        unsafe {
            pg_sys::check_stack_depth();
            for entry in nodes((*query).rtable).map(|entry| &*entry.cast::<RangeTblEntry>()) {
                match entry.rtekind {
                    pg_sys::RTEKind::RTE_SUBQUERY if entry.security_barrier => self.mend_barrier(entry.subquery),
                    pg_sys::RTEKind::RTE_SUBQUERY => self.mend_query(entry.subquery),
                    pg_sys::RTEKind::RTE_CTE => self.mend_cte(CStr::from_ptr(entry.ctename)),
                    _ => {}
                }
            }
            let around = std::mem::replace(&mut self.query, query);
            let skipped = if query == self.statement { pg_sys::QTW_IGNORE_CTE_SUBQUERIES } else { 0 };
            let flags = (skipped | pg_sys::QTW_IGNORE_RT_SUBQUERIES) as c_int;
            pg_sys::query_tree_walker(query, Some(mend_inner), std::ptr::from_mut(self).cast(), flags);
            self.query = around;
            self.mend_join(query, (*query).jointree.cast());
        }
    }

    /// A CTE of the statement may be there for another of its parts, so it is mended only if this write reads it.
    unsafe fn mend_cte(&mut self, name: &CStr) {
        // SAFETY: the list holds CTEs, each with a name and a query.
        unsafe {
            for cte in nodes((*self.statement).cteList).map(|cte| &*cte.cast::<pg_sys::CommonTableExpr>()) {
                if CStr::from_ptr(cte.ctename) == name && !self.walked.contains(&cte.ctequery) {
                    self.walked.push(cte.ctequery);
                    self.mend_query(cte.ctequery.cast());
                }
            }
        }
    }

    /// A security barrier must show no row that it otherwise would not. So only a plain view of one table is mended.
    unsafe fn mend_barrier(&mut self, view: *mut Query) {
        // SAFETY: the caller passes a view's query.
        unsafe {
            let query = &*view;
            let is_plain = !(query.hasAggs || query.hasWindowFuncs || query.hasDistinctOn)
                && query.limitCount.is_null()
                && query.limitOffset.is_null();
            if let [only] = nodes((*query.jointree).fromlist).collect::<Vec<_>>()[..]
                && is_plain
                && (*only).type_ == NodeTag::T_RangeTblRef
            {
                self.mend_join(view, query.jointree.cast());
            }
        }
    }

    /// A tombstone matches only if an UPDATE action would take it. Any other goes to the INSERT action.
    unsafe fn mend_merge(&mut self) {
        // SAFETY: the write is a MERGE, whose actions' conditions are not yet planned.
        unsafe {
            let query = self.write;
            let is_risky = may_skip_a_match((*query).mergeActionList);
            let Some(is_live) = is_risky.then(|| self.live_test(query, (*query).resultRelation)).flatten() else {
                return;
            };
            let query = &mut *query;
            let actions: Vec<_> =
                nodes(query.mergeActionList).map(|node| &*node.cast::<pg_sys::MergeAction>()).collect();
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

    /// Filters the tombstones of the written table out of a FROM list or a join.
    unsafe fn mend_join(&mut self, query: *mut Query, node: *mut Node) {
        // SAFETY: the caller passes a node of the query's join tree, which is cast as its tag says.
        unsafe {
            pg_sys::check_stack_depth();
            let (condition, members): (_, Vec<(*mut Node, bool)>) = match (*node).type_ {
                NodeTag::T_FromExpr => {
                    let from = &mut *node.cast::<pg_sys::FromExpr>();
                    // A MERGE keeps the rows of its source that fail its condition.
                    let can_filter = (*query).commandType != CmdType::CMD_MERGE;
                    (&mut from.quals, nodes(from.fromlist).map(|member| (member, can_filter)).collect())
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
                if (*member).type_ != NodeTag::T_RangeTblRef {
                    self.mend_join(query, member);
                    continue;
                }
                let index = (*member.cast::<pg_sys::RangeTblRef>()).rtindex;
                let entry = entry(query, index);
                let is_own = index != (*query).resultRelation && self.is_own_reading(entry);
                let Some(is_live) = is_own.then(|| self.live_test(query, index)).flatten() else { continue };
                self.has_mended = true;
                if can_filter {
                    *condition = pg_sys::make_and_qual(*condition, is_live);
                } else {
                    // An outer join keeps rows that fail its condition. The scan tests these, which can cost an index.
                    (*entry).securityQuals = pg_sys::lappend((*entry).securityQuals, is_live.cast());
                }
            }
        }
    }

    /// Whether an entry reads the written table, or a partition of it, for its rows.
    ///
    /// The highest version or key so far may well be a tombstone's. An UPDATE has a use for that only of the version.
    unsafe fn is_own_reading(&mut self, entry: *mut RangeTblEntry) -> bool {
        // SAFETY: the caller passes an entry of the statement.
        unsafe {
            let Some((_, places)) = guarded(entry).filter(|(_, places)| places.guard == self.guard) else {
                return false;
            };
            match columns(self.write).is_some_and(|[inserted, _]| !inserted.is_null()) {
                true => !self.usage().extremes.contains(&entry.cast_const()),
                false => !self.usage().overall_extremes.contains(&(entry, places.version)),
            }
        }
    }

    fn usage(&mut self) -> &Usage {
        // SAFETY: the statement is not yet planned, and each change to it asks for this first.
        self.usage.get_or_insert_with(|| unsafe { Usage::of(self.statement) })
    }

    /// The condition that a row of this entry is live, if it is a guarded table whose tombstone column is not used.
    unsafe fn live_test(&mut self, query: *mut Query, index: c_int) -> Option<*mut Node> {
        // SAFETY: the caller passes a query of the statement, and an index into its range table.
        unsafe {
            let entry = entry(query, index);
            let (table, Places { tombstone: column, .. }) = guarded(entry)?;
            if self.usage().columns.contains(&(entry, column)) {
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
}

/// Mends each query in an expression or a list of CTEs, for a [`Mender`].
#[pg_guard]
extern "C-unwind" fn mend_inner(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, which is cast as its tag says, and the context that they were given.
    unsafe {
        let mender = context.cast::<Mender>();
        match node.as_ref().map(|node| node.type_) {
            Some(NodeTag::T_Query) => (*mender).mend_query(node.cast()),
            Some(_) if !is_policy((*mender).query, node) => {
                pg_sys::expression_tree_walker(node, Some(mend_inner), context);
            }
            _ => {}
        }
        false
    }
}

/// A write to a guarded table, but for an UPDATE that assigns the tombstone.
struct Unaware {
    guard: i64,
    /// Whether it may insert or revive a row. An edit of local columns alone is for tombstones too.
    brings_versions: bool,
}

impl Unaware {
    unsafe fn of(write: *mut Query) -> Option<Self> {
        // SAFETY: the caller passes a write, and each set is null if it is empty.
        unsafe {
            let ((_, places), [inserted, updated]) = (guarded(entry(write, (*write).resultRelation))?, columns(write)?);
            let assigns = |column: usize| {
                pg_sys::bms_is_member(column as c_int + 1 - pg_sys::FirstLowInvalidHeapAttributeNumber, updated)
            };
            let brings_versions = !inserted.is_null() || assigns(places.version);
            (!inserted.is_null() || !assigns(places.tombstone)).then_some(Self { guard: places.guard, brings_versions })
        }
    }
}

/// The table of an entry, if it is guarded and has tombstones.
unsafe fn guarded(entry: *mut RangeTblEntry) -> Option<(Table, Places)> {
    // SAFETY: the caller passes an entry.
    let entry = Some(unsafe { &*entry }).filter(|entry| entry.rtekind == pg_sys::RTEKind::RTE_RELATION)?;
    let table = Table::open(entry.relid).ok()?;
    tombstones::columns_of(&table).map(|places| (table, places))
}

/// The columns that a write inserts, and those that it updates.
unsafe fn columns(write: *mut Query) -> Option<[*mut Bitmapset; 2]> {
    // SAFETY: the caller passes a query that writes.
    unsafe {
        let rights = entry(write, (*write).resultRelation);
        #[cfg(not(feature = "pg15"))]
        let rights =
            ((*rights).perminfoindex > 0).then(|| pg_sys::getRTEPermissionInfo((*write).rteperminfos, rights))?;
        rights.as_ref().map(|rights| [rights.insertedCols, rights.updatedCols])
    }
}

fn test(condition: *mut Node, booltesttype: BoolTestType::Type) -> *mut Node {
    let xpr = pg_sys::Expr { type_: NodeTag::T_BooleanTest };
    node(pg_sys::BooleanTest { xpr, arg: condition.cast(), booltesttype, location: -1 })
}

fn both(operator: pg_sys::BoolExprType::Type, left: *mut Node, right: *mut Node) -> *mut Node {
    // SAFETY: it only allocates, and keeps the pointer.
    unsafe { pg_sys::makeBoolExpr(operator, list([left, right]), -1).cast() }
}

/// Moves a node into the current memory context.
fn node<T: Copy>(value: T) -> *mut Node {
    let place = memory::with_current(|memory| memory.allocate(size_of::<T>())).cast::<T>();
    // SAFETY: it was allocated for this.
    unsafe { place.write(value) };
    place.cast()
}
