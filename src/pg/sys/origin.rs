//! Which table's column a query shows as it is, through views, subqueries and CTEs. pgrx has nothing for this.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Node, NodeTag, Query, RTEKind, RangeTblEntry};

use super::composite::nodes;
use super::datum::Oid;

#[derive(Clone, PartialEq, Eq)]
pub enum Origin {
    /// Columns with equal scans are of one row of the table.
    Column {
        scan: Vec<usize>,
        table: Oid,
        column: usize,
    },
    Null,
    Other,
}

/// A query, after those that enclose it.
pub(super) struct QueryLevel(Vec<*mut Query>);

impl QueryLevel {
    /// # Safety
    /// `planner` is live, and outlives the scope.
    pub(super) unsafe fn of(planner: *mut pg_sys::PlannerInfo) -> Self {
        // SAFETY: the caller's promise.
        let roots = unsafe { std::iter::successors(planner.as_ref(), |root| root.parent_root.as_ref()) };
        let mut queries: Vec<_> = roots.map(|root| root.parse).collect();
        queries.reverse();
        Self(queries)
    }

    fn query(&self) -> Option<&Query> {
        // SAFETY: the planner holds each query.
        unsafe { self.0.last()?.as_ref() }
    }

    fn entry(&self, number: usize) -> Option<&RangeTblEntry> {
        // SAFETY: a range table is a list of entries, which count from 1.
        unsafe { nodes(self.query()?.rtable).nth(number.checked_sub(1)?)?.cast::<RangeTblEntry>().as_ref() }
    }

    /// The plain SELECT that an entry of the range table stands for.
    fn inner(&self, number: usize) -> Option<Self> {
        let entry = self.entry(number)?;
        let (level, query) = match entry.rtekind {
            RTEKind::RTE_SUBQUERY => (self.0.len() - 1, entry.subquery),
            RTEKind::RTE_CTE => {
                let level = self.0.len().checked_sub(1 + entry.ctelevelsup as usize)?;
                // SAFETY: the list holds CTEs, each with a name and an analysed query.
                unsafe {
                    let mut all = nodes((*self.0[level]).cteList).map(|cte| &*cte.cast::<pg_sys::CommonTableExpr>());
                    (
                        level,
                        all.find(|cte| CStr::from_ptr(cte.ctename) == CStr::from_ptr(entry.ctename))?.ctequery.cast(),
                    )
                }
            }
            _ => return None,
        };
        let inner = Self([&self.0[..=level], &[query]].concat());
        let query = inner.query()?;
        let is_select = query.commandType == pg_sys::CmdType::CMD_SELECT;
        (is_select && query.setOperations.is_null() && query.groupingSets.is_null()).then_some(inner)
    }

    /// The columns of a subquery or CTE.
    pub(super) fn shape(&self, number: usize) -> Option<pg_sys::TupleDesc> {
        // SAFETY: it takes a target list.
        Some(unsafe { pg_sys::ExecCleanTypeFromTL(self.inner(number)?.query()?.targetList) })
    }

    /// # Safety
    /// `node` is an expression of this scope's query, or null.
    pub(super) unsafe fn origin(&self, node: *mut Node, scan: Vec<usize>) -> Origin {
        // SAFETY: each node is cast as its tag says.
        unsafe {
            match node.as_ref().map(|node| node.type_) {
                Some(NodeTag::T_Const) if (*node.cast::<pg_sys::Const>()).constisnull => Origin::Null,
                Some(NodeTag::T_Var) => match *node.cast() {
                    pg_sys::Var { varno, varattno: number @ 1.., varlevelsup: 0, .. } => {
                        self.column(varno as usize, number as usize - 1, scan).unwrap_or(Origin::Other)
                    }
                    _ => Origin::Other,
                },
                _ => Origin::Other,
            }
        }
    }

    /// The origin of a column of an entry of the range table.
    pub(super) fn column(&self, number: usize, column: usize, mut scan: Vec<usize>) -> Option<Origin> {
        let entry = self.entry(number)?;
        // SAFETY: the lists hold expressions and target entries of their queries. Too deep a nest raises an error.
        unsafe {
            pg_sys::check_stack_depth();
            if entry.rtekind == RTEKind::RTE_JOIN {
                return Some(self.origin(nodes(entry.joinaliasvars).nth(column)?, scan));
            }
            scan.push(number);
            if entry.rtekind == RTEKind::RTE_RELATION {
                return Some(Origin::Column { scan, table: entry.relid, column });
            }
            let inner = self.inner(number)?;
            let target = nodes(inner.query()?.targetList).nth(column)?.cast::<pg_sys::TargetEntry>();
            Some(inner.origin((*target).expr.cast(), scan))
        }
    }
}
