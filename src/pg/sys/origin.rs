//! Which tables' columns a row's values are from, through views, subqueries, CTEs and UNIONs. pgrx has nothing for this.

use std::ffi::{CStr, c_void};

use pgrx::pg_sys::{self, Node, NodeTag, Query, RTEKind, RangeTblEntry};

use super::backend::check_for_interrupts;
use super::composite::{nodes, range_entry};
use super::datum::Oid;
use super::table::{Table, of_row_type};

/// One reading of a table by a query. Columns of equal scans are of one row.
#[derive(Clone, PartialEq, Eq)]
pub struct TableScan {
    /// The entries of range tables that lead to it.
    path: Vec<usize>,
    /// The last of them, or null.
    pub(super) entry: *const RangeTblEntry,
    pub table: Oid,
    /// Whether the running statement reads the table. A materialized view did so earlier.
    pub is_live: bool,
    /// False for `ONLY`.
    pub with_children: bool,
}

/// One place that a value may be from. Each branch of a UNION gives its own, as does each operand of an expression.
#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    /// This column, as it is.
    Column(TableScan, usize),
    /// It is computed from this scan.
    Computed(TableScan),
    Null,
    /// A constant, a parameter or the clock.
    Made,
    /// Something that may read any table, such as a user's function.
    Unknown,
}

/// A row whose columns can be followed.
pub trait Traceable {
    fn origins(&self, column: usize) -> Vec<Origin>;

    /// Adds to the row another column of the scan that `column` is from, at the next place, if that can be done.
    fn add_beside(&mut self, _column: usize, _other: usize) -> bool {
        false
    }
}

/// A row of this relation, as a value.
impl Traceable for &Table {
    fn origins(&self, column: usize) -> Vec<Origin> {
        let mut found = Vec::new();
        let (path, entry) = (Vec::new(), std::ptr::null());
        let scan = TableScan { path, entry, table: self.oid(), is_live: false, with_children: true };
        follow_relation(scan, column, &mut found);
        found
    }
}

impl Table {
    /// Whether it has, or once had, partitions or child tables.
    pub fn has_children(&self) -> bool {
        self.class().relhassubclass
    }

    /// Whether a scan of it may give rows of child tables, which its triggers and its keys know nothing of.
    pub fn has_child_tables(&self) -> bool {
        self.has_children() && self.kind() != pg_sys::RELKIND_PARTITIONED_TABLE
    }
}

/// Adds the origins of a column of a table or a view.
fn follow_relation(scan: TableScan, column: usize, found: &mut Vec<Origin>) {
    // SAFETY: a catalog look-up.
    let kind = unsafe { pg_sys::get_rel_relkind(scan.table) } as u8;
    if kind != pg_sys::RELKIND_VIEW && kind != pg_sys::RELKIND_MATVIEW {
        return found.push(Origin::Column(scan, column));
    }
    let Ok(view) = Table::open(scan.table) else { return found.push(Origin::Unknown) };
    // SAFETY: an open relation keeps its rules, and the rule for SELECT has one query.
    let query = unsafe {
        let rules = (*view.raw()).rd_rules.as_ref();
        let rules = rules.map_or(&[][..], |rules| std::slice::from_raw_parts(rules.rules, rules.numLocks as usize));
        let select = rules.iter().find(|&&rule| (*rule).event == pg_sys::CmdType::CMD_SELECT);
        select.and_then(|&rule| nodes((*rule).actions).next())
    };
    match query {
        Some(query) => Scope { levels: vec![(query.cast(), scan.path)], is_live: false }.follow_output(column, found),
        None => found.push(Origin::Unknown),
    }
}

/// A query, after those that enclose it, each with the path that leads to it.
pub(super) struct Scope {
    levels: Vec<(*mut Query, Vec<usize>)>,
    is_live: bool,
}

impl Scope {
    /// What is round a whole statement.
    pub(super) const EMPTY: Self = Self { levels: Vec::new(), is_live: true };

    /// # Safety
    /// `query` is directly inside this scope's, and outlives the new scope.
    pub(super) unsafe fn enclosing(&self, query: *mut Query) -> Self {
        Self { levels: [&self.levels[..], &[(query, vec![0; self.levels.len()])]].concat(), ..*self }
    }

    /// # Safety
    /// `planner` is live, and outlives the scope.
    pub(super) unsafe fn of(planner: *mut pg_sys::PlannerInfo) -> Self {
        // SAFETY: the caller's promise.
        let roots = unsafe { std::iter::successors(planner.as_ref(), |root| root.parent_root.as_ref()) };
        // No entry has the number 0, so the paths of these levels are like no other.
        let mut levels: Vec<_> = roots.enumerate().map(|(depth, root)| (root.parse, vec![0; depth])).collect();
        levels.reverse();
        Self { levels, is_live: true }
    }

    fn query(&self) -> &Query {
        // SAFETY: a scope has a level, and the planner or an open view holds its query.
        unsafe { &*self.levels[self.levels.len() - 1].0 }
    }

    /// The scope of the query that is this many levels further out.
    fn outer(&self, levels_up: u32) -> Option<Self> {
        let last = self.levels.len().checked_sub(1 + levels_up as usize)?;
        Some(Self { levels: self.levels[..=last].to_vec(), ..*self })
    }

    pub(super) fn entry(&self, number: usize) -> Option<&RangeTblEntry> {
        // SAFETY: a range table is a list of entries, which count from 1.
        unsafe { range_entry(self.query().rtable, number)?.as_ref() }
    }

    fn path_to(&self, number: usize) -> Vec<usize> {
        [&self.levels[self.levels.len() - 1].1[..], &[number]].concat()
    }

    /// The SELECT that an entry of the range table stands for.
    fn inner(&self, number: usize) -> Option<Self> {
        let entry = self.entry(number)?;
        let (mut scope, query) = match entry.rtekind {
            RTEKind::RTE_SUBQUERY => (self.outer(0)?, entry.subquery),
            RTEKind::RTE_CTE if !entry.self_reference => {
                let scope = self.outer(entry.ctelevelsup)?;
                // SAFETY: the list holds CTEs, each with a name and an analysed query.
                let query = unsafe {
                    let mut all = nodes(scope.query().cteList).map(|cte| &*cte.cast::<pg_sys::CommonTableExpr>());
                    all.find(|cte| CStr::from_ptr(cte.ctename) == CStr::from_ptr(entry.ctename))?.ctequery
                };
                (scope, query.cast())
            }
            _ => return None,
        };
        scope.levels.push((Some(query).filter(|query| !query.is_null())?, self.path_to(number)));
        (scope.query().commandType == pg_sys::CmdType::CMD_SELECT).then_some(scope)
    }

    /// The columns of a subquery or CTE.
    pub(super) fn shape(&self, number: usize) -> Option<pg_sys::TupleDesc> {
        // SAFETY: it takes a target list.
        Some(unsafe { pg_sys::ExecCleanTypeFromTL(self.inner(number)?.query().targetList) })
    }

    /// Adds the origins of a column of the query's result.
    fn follow_output(&self, column: usize, found: &mut Vec<Origin>) {
        let query = self.query();
        // SAFETY: these are the query's own nodes.
        unsafe {
            if !query.setOperations.is_null() {
                return self.follow_branches(query.setOperations, column, found);
            }
            let Some(target) = nodes(query.targetList).nth(column) else { return found.push(Origin::Unknown) };
            let expression = (*target.cast::<pg_sys::TargetEntry>()).expr.cast();
            // A grouping set can null some columns of a row and leave the others.
            if query.groupingSets.is_null() {
                self.follow(expression, found);
            } else {
                self.follow_computed(vec![expression], found);
            }
        }
    }

    /// # Safety
    /// `node` is a part of this scope's tree of set operations.
    unsafe fn follow_branches(&self, node: *mut Node, column: usize, found: &mut Vec<Origin>) {
        // SAFETY: such a part is an operation or a reference to an entry. Too deep a nest raises an error.
        unsafe {
            pg_sys::check_stack_depth();
            if (*node).type_ == NodeTag::T_RangeTblRef {
                return self.follow_entry((*node.cast::<pg_sys::RangeTblRef>()).rtindex as usize, column, found);
            }
            let operation = &*node.cast::<pg_sys::SetOperationStmt>();
            self.follow_branches(operation.larg, column, found);
            if operation.op != pg_sys::SetOperation::SETOP_EXCEPT {
                self.follow_branches(operation.rarg, column, found);
            }
        }
    }

    /// Adds the origins of a column of an entry of the range table.
    pub(super) fn follow_entry(&self, number: usize, column: usize, found: &mut Vec<Origin>) {
        check_for_interrupts();
        let Some(entry) = self.entry(number) else { return found.push(Origin::Unknown) };
        // SAFETY: each list holds what its kind of entry says. A ring of views raises an error.
        unsafe {
            pg_sys::check_stack_depth();
            match entry.rtekind {
                RTEKind::RTE_RELATION => {
                    // `excluded`, in an upsert, passes for a composite type: it is no stored row.
                    let is_live = self.is_live && entry.relkind as u8 != pg_sys::RELKIND_COMPOSITE_TYPE;
                    let (path, table, with_children) = (self.path_to(number), entry.relid, entry.inh);
                    follow_relation(TableScan { path, entry, table, is_live, with_children }, column, found);
                }
                RTEKind::RTE_JOIN => match nodes(entry.joinaliasvars).nth(column).filter(|node| !node.is_null()) {
                    Some(node) => self.follow(node, found),
                    None => found.push(Origin::Unknown),
                },
                #[cfg(feature = "pg18")]
                RTEKind::RTE_GROUP => {
                    nodes(entry.groupexprs).skip(column).take(1).for_each(|node| self.follow(node, found))
                }
                RTEKind::RTE_VALUES => {
                    let cells = nodes(entry.values_lists).filter_map(|row| nodes(row.cast()).nth(column));
                    self.follow_computed(cells.collect(), found);
                }
                RTEKind::RTE_FUNCTION => self.follow_computed(nodes(entry.functions).collect(), found),
                _ => match self.inner(number) {
                    Some(inner) => inner.follow_output(column, found),
                    None => found.push(Origin::Unknown),
                },
            }
        }
    }

    /// Adds the origins of a column, or those of each column of a whole row.
    ///
    /// # Safety
    /// `variable` is of this scope's query.
    pub(super) unsafe fn follow_columns(&self, variable: *mut pg_sys::Var, found: &mut Vec<Origin>) {
        // SAFETY: the caller's promise. Every entry has a list of its columns' names.
        unsafe {
            let (number, is_whole) = ((*variable).varno as usize, (*variable).varattno == 0);
            let Some(scope) = self.outer((*variable).varlevelsup).filter(|_| is_whole) else {
                return self.follow(variable.cast(), found);
            };
            let columns = scope.entry(number).map_or(0, |entry| nodes((*entry.eref).colnames).count());
            (0..columns).for_each(|column| scope.follow_entry(number, column, found));
        }
    }

    /// Adds the origins of an expression.
    ///
    /// # Safety
    /// `node` is an expression of this scope's query.
    pub(super) unsafe fn follow(&self, node: *mut Node, found: &mut Vec<Origin>) {
        // SAFETY: each node is cast as its tag says.
        unsafe {
            pg_sys::check_stack_depth();
            match (*node).type_ {
                NodeTag::T_Const if (*node.cast::<pg_sys::Const>()).constisnull => found.push(Origin::Null),
                NodeTag::T_Var => {
                    let pg_sys::Var { varno, varattno, varlevelsup, .. } = *node.cast();
                    match self.outer(varlevelsup).filter(|_| varattno > 0) {
                        Some(scope) => scope.follow_entry(varno as usize, varattno as usize - 1, found),
                        None => found.push(Origin::Unknown),
                    }
                }
                NodeTag::T_PlaceHolderVar => {
                    let pg_sys::PlaceHolderVar { phexpr, phlevelsup, .. } = *node.cast();
                    if phlevelsup == 0 { self.follow(phexpr.cast(), found) } else { found.push(Origin::Unknown) }
                }
                NodeTag::T_SubLink | NodeTag::T_SubPlan | NodeTag::T_AlternativeSubPlan | NodeTag::T_FieldSelect => {
                    found.push(Origin::Unknown)
                }
                NodeTag::T_Param if (*node.cast::<pg_sys::Param>()).paramkind != pg_sys::ParamKind::PARAM_EXTERN => {
                    found.push(Origin::Unknown);
                }
                NodeTag::T_FuncExpr if may_give_stored_values(&*node.cast()) => {
                    found.push(Origin::Unknown);
                }
                _ => self.follow_computed(operands(node), found),
            }
        }
    }

    /// Adds the origins of a value that is computed from these operands.
    ///
    /// # Safety
    /// They are parts of this scope's query.
    unsafe fn follow_computed(&self, operands: Vec<*mut Node>, found: &mut Vec<Origin>) {
        let (mut own, before) = (Vec::new(), found.len());
        // SAFETY: the caller's promise.
        operands.into_iter().for_each(|operand| unsafe { self.follow(operand, &mut own) });
        for origin in own {
            let origin = match origin {
                Origin::Column(scan, _) => Origin::Computed(scan),
                Origin::Null | Origin::Made => continue,
                other => other,
            };
            if !found[before..].contains(&origin) {
                found.push(origin);
            }
        }
        if found.len() == before {
            found.push(Origin::Made);
        }
    }
}

/// Built-in and immutable functions give only what their arguments hold, but that may be a table's whole row.
fn may_give_stored_values(call: &pg_sys::FuncExpr) -> bool {
    // SAFETY: a catalog look-up, of a function that a query calls.
    let is_mutable = || unsafe { pg_sys::func_volatile(call.funcid) } as u8 != pg_sys::PROVOLATILE_IMMUTABLE;
    call.funcid.to_u32() >= pg_sys::FirstNormalObjectId && is_mutable() || of_row_type(call.funcresulttype).is_some()
}

/// The nodes directly under one.
///
/// # Safety
/// `node` is an expression.
unsafe fn operands(node: *mut Node) -> Vec<*mut Node> {
    unsafe extern "C-unwind" fn collect(operand: *mut Node, all: *mut c_void) -> bool {
        // SAFETY: it is given the vector below.
        unsafe { (*all.cast::<Vec<*mut Node>>()).extend(Some(operand).filter(|operand| !operand.is_null())) };
        false
    }
    let mut all = Vec::new();
    // SAFETY: the caller's promise; the vector outlives the walk.
    unsafe { pg_sys::expression_tree_walker(node, Some(collect), (&raw mut all).cast()) };
    all
}
