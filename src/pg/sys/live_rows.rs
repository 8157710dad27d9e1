//! Gives a write the conditions that its author had no need of without a guard, so that it takes no tombstone for a row.
//!
//! A MERGE, or an INSERT with NOT EXISTS, would do nothing. An UPDATE of the keys that a subquery finds would revive
//! them. A statement that uses the tombstone column is left alone.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};

use pgrx::pg_guard;
use pgrx::pg_sys::BoolExprType::{AND_EXPR, OR_EXPR};
use pgrx::pg_sys::BoolTestType::{self, IS_NOT_TRUE, IS_TRUE};
use pgrx::pg_sys::{self, Bitmapset, CmdType, Node, NodeTag, Query};

use super::composite::nodes;
use super::datum::Oid;
use super::plan::{is_matched, may_skip_a_match};
use super::rewrite::{constant, entry, list, parts, variable};
use super::table::Table;
use super::{memory, text, usage};
use crate::pg::guard::tombstones;

pub(super) struct Mender {
    statement: *mut Query,
    /// Whether the statement, as it was written, uses each table's tombstone column.
    uses: HashMap<Oid, bool>,
    /// The part of it at hand, and whether that has had a reading of its own table mended.
    write: *mut Query,
    has_mended: bool,
}

impl Mender {
    pub(super) fn new(statement: *mut Query) -> Self {
        Self { statement, uses: HashMap::new(), write: statement, has_mended: false }
    }

    /// # Safety
    /// `write` is an INSERT, an UPDATE or a MERGE, and one of the `parts` of a statement that is not yet planned.
    pub(super) unsafe fn mend(&mut self, write: *mut Query) {
        (self.write, self.has_mended) = (write, false);
        // SAFETY: the caller's promise. The walk ends before this borrow is used again.
        unsafe {
            if (*write).commandType == CmdType::CMD_MERGE {
                self.mend_merge();
            }
            let feeders = if write == self.statement { write.cast() } else { (*self.statement).cteList.cast() };
            mend_reads(feeders, std::ptr::from_mut(self).cast());
            // A statement writes a row only once, so an UPDATE leaves the tombstones to an INSERT of what is missing.
            let inserts_missing = self.has_mended && (*write).commandType == CmdType::CMD_INSERT;
            for other in parts(self.statement).filter(|_| inserts_missing) {
                if (*other).commandType == CmdType::CMD_UPDATE
                    && target(other) == target(write)
                    && brings_versions(other)
                    && let Some(is_live) = self.live_test(other, (*other).resultRelation)
                {
                    (*(*other).jointree).quals = pg_sys::make_and_qual((*(*other).jointree).quals, is_live);
                }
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
                if (*member).type_ != NodeTag::T_RangeTblRef {
                    self.mend_join(query, member);
                    continue;
                }
                let index = (*member.cast::<pg_sys::RangeTblRef>()).rtindex;
                let entry = entry(query, index);
                let is_own = index != (*query).resultRelation && (*entry).relid == target(self.write);
                let test = (is_own && brings_versions(self.write)).then(|| self.live_test(query, index));
                let Some(is_live) = test.flatten() else { continue };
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

    /// The condition that a row of this entry is live, if it is a guarded table whose tombstone column is not used.
    unsafe fn live_test(&mut self, query: *mut Query, index: c_int) -> Option<*mut Node> {
        // SAFETY: the caller passes a query of the statement, and an index into its range table.
        unsafe {
            let entry = entry(query, index);
            let table =
                Table::open((*entry).relid).ok().filter(|_| (*entry).rtekind == pg_sys::RTEKind::RTE_RELATION)?;
            let (column, [read, ..]) = (tombstones::columns_of(&table)?.tombstone, columns(query, index)?);
            let is_used =
                self.uses.entry(table.oid()).or_insert_with(|| usage::uses(self.statement, table.oid(), column));
            if *is_used && (has(read, None) || has(read, Some(column))) {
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

/// Mends the FROM list of each SELECT and UPDATE in a tree, for a [`Mender`].
#[pg_guard]
extern "C-unwind" fn mend_reads(node: *mut Node, context: *mut c_void) -> bool {
    // SAFETY: the walkers pass null or a node, which is cast as its tag says, and the context that they were given.
    unsafe {
        if node.is_null() || (*node).type_ != NodeTag::T_Query {
            return !node.is_null() && pg_sys::expression_tree_walker(node, Some(mend_reads), context);
        }
        let (query, mender) = (node.cast::<Query>(), &mut *context.cast::<Mender>());
        // The highest version or key so far may well be a tombstone's. For an UPDATE, a LIMIT chooses a batch.
        let takes_first = !(*query).sortClause.is_null()
            && !(*query).limitCount.is_null()
            && (*mender.write).commandType == CmdType::CMD_INSERT;
        let takes_highest = takes_first || (*query).hasAggs && has_extreme((*query).targetList.cast(), context);
        if matches!((*query).commandType, CmdType::CMD_SELECT | CmdType::CMD_UPDATE) && !takes_highest {
            mender.mend_join(query, (*query).jointree.cast());
        }
        pg_sys::query_tree_walker(query, Some(mend_reads), context, 0)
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

/// Whether a write may insert or revive a row without saying so. An edit of local columns is for tombstones too.
unsafe fn brings_versions(write: *mut Query) -> bool {
    // SAFETY: the caller passes a write.
    unsafe {
        let guard = Table::open(target(write)).ok().and_then(|table| tombstones::columns_of(&table));
        let (Some(guard), Some([_, inserted, updated])) = (guard, columns(write, (*write).resultRelation)) else {
            return false;
        };
        !inserted.is_null() || has(updated, Some(guard.version)) && !has(updated, Some(guard.tombstone))
    }
}

unsafe fn target(write: *mut Query) -> Oid {
    // SAFETY: the caller passes a query that writes.
    unsafe { (*entry(write, (*write).resultRelation)).relid }
}

/// The columns of a table in the range table that are selected, inserted and updated.
unsafe fn columns(query: *mut Query, index: c_int) -> Option<[*mut Bitmapset; 3]> {
    // SAFETY: the caller passes an index into the query's range table.
    unsafe {
        let rights = entry(query, index);
        #[cfg(not(feature = "pg15"))]
        let rights =
            ((*rights).perminfoindex > 0).then(|| pg_sys::getRTEPermissionInfo((*query).rteperminfos, rights))?;
        rights.as_ref().map(|rights| [rights.selectedCols, rights.insertedCols, rights.updatedCols])
    }
}

/// Whether such a set has a column, or with `None` the whole row.
unsafe fn has(set: *mut Bitmapset, column: Option<usize>) -> bool {
    let number = column.map_or(0, |column| column as c_int + 1);
    // SAFETY: the caller passes a set, or null for an empty one.
    unsafe { pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, set) }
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
