//! A read-only foreign table whose rows come from Rust. pgrx has no foreign-data wrappers.
//!
//! A security barrier hides from the planner both the order of a view's rows and any condition on `jsonb`. A foreign
//! scan is told of both, and needs no barrier if it returns only the rows that the user may see.

use std::any::TypeId;
use std::cell::RefCell;
use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum, ForeignScanState, List, Node, NodeTag, PlannerInfo, RelOptInfo, RestrictInfo};

use super::call::{result, sql_type};
use super::composite::nodes;
use super::datum::{Oid, Value};
use super::error::{protect, raise};
use super::memory::{self, Memory};
use super::rows::Shape;
use super::text;
use crate::model::error::Result;

/// Columns count from 0.
pub trait VirtualTable: Sized + 'static {
    /// The columns whose conditions a scan is told of. PostgreSQL checks every row against them all the same.
    const SEARCHED: &[usize];
    /// The one among them whose equality leaves few rows, and is quick.
    const KEY: usize;
    /// The `timestamptz` column that a scan can sort by, in descending order.
    const TIME: usize;

    /// About how many rows it has.
    fn size() -> Result<f64>;
    fn open(request: &Request<'_>) -> Result<Self>;
    fn next<'m>(&mut self, memory: Memory<'m>) -> Result<Option<Vec<Value<'m>>>>;
}

/// What a query wants of one scan.
pub struct Request<'a> {
    /// Each is `column OPERATOR value`, where the operator is built in and one of `=`, `<`, `<=`, `>` and `>=`;
    /// or it is `= ANY`, and the value an array.
    pub conditions: Vec<(usize, &'static str, Value<'a>)>,
    pub descending: bool,
    /// A bit for each column that is read. The others may be left NULL.
    pub columns: u32,
}

/// Of the first five, each is as far from one end as its mirror image is from the other.
const OPERATORS: [&str; 6] = ["<", "<=", "=", ">=", ">", "= ANY"];
const EQUALS: usize = 2;
const EQUALS_ANY: usize = 5;
const TIMESTAMPTZ_GREATER: u32 = 1324;
const ROWS_OF_A_KEY: f64 = 20.0;
const COST_OF_A_KEY: f64 = 50.0;
const COST_OF_A_ROW: f64 = 0.01;

/// The result of a wrapper's handler function.
pub struct Handler(*mut pg_sys::FdwRoutine);

sql_type!([] Handler, "fdw_handler");
result!([] Handler, |handler| Some(Datum::from(handler.0)));

impl Handler {
    pub fn of<T: VirtualTable>(memory: Memory<'_>) -> Self {
        let routine = memory.allocate(size_of::<pg_sys::FdwRoutine>()).cast::<pg_sys::FdwRoutine>();
        // SAFETY: it was allocated for this.
        unsafe {
            routine.write(pg_sys::FdwRoutine {
                type_: NodeTag::T_FdwRoutine,
                GetForeignRelSize: Some(estimate::<T>),
                GetForeignPaths: Some(add_paths::<T>),
                GetForeignPlan: Some(make_plan::<T>),
                BeginForeignScan: Some(begin::<T>),
                IterateForeignScan: Some(iterate::<T>),
                ReScanForeignScan: Some(restart::<T>),
                EndForeignScan: Some(restart::<T>),
                ..Default::default()
            });
        }
        Self(routine)
    }
}

/// The column of the relation that an expression is, if it is one.
unsafe fn column_of(relation: *mut RelOptInfo, mut node: *mut Node) -> Option<usize> {
    // SAFETY: the caller passes an expression, and each node is cast as its tag says.
    unsafe {
        while (*node).type_ == NodeTag::T_RelabelType {
            node = (*node.cast::<pg_sys::RelabelType>()).arg.cast();
        }
        let var = ((*node).type_ == NodeTag::T_Var).then(|| &*node.cast::<pg_sys::Var>())?;
        (var.varno as pg_sys::Index == (*relation).relid && var.varattno > 0).then(|| var.varattno as usize - 1)
    }
}

/// A clause as a searched column, an operator, and an expression that stays the same throughout a scan.
unsafe fn condition<T: VirtualTable>(relation: *mut RelOptInfo, info: *mut Node) -> Option<(usize, usize, *mut Node)> {
    // SAFETY: the caller passes a `RestrictInfo`, and its clause is cast as its tag says.
    unsafe {
        let info = &*info.cast::<RestrictInfo>();
        let (operator, arguments, suffix) = match (*info.clause).type_ {
            NodeTag::T_OpExpr => {
                let clause = &*info.clause.cast::<pg_sys::OpExpr>();
                (clause.opno, clause.args, "")
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let clause = &*info.clause.cast::<pg_sys::ScalarArrayOpExpr>();
                (clause.opno, clause.args, if clause.useOr { " ANY" } else { " ALL" })
            }
            _ => return None,
        };
        let &[left, right] = &nodes(arguments).collect::<Vec<_>>()[..] else { return None };
        let is_built_in = operator.to_u32() < pg_sys::FirstGenbkiObjectId;
        let name = is_built_in.then(|| text::from_c(pg_sys::get_opname(operator)) + suffix)?;
        let operator = OPERATORS.iter().position(|&known| known == name)?;
        if operator == EQUALS_ANY {
            let varies = pg_sys::contain_var_clause(right) || is_unsteady(right);
            return (!varies && column_of(relation, left) == Some(T::KEY)).then_some((T::KEY, operator, right));
        }
        let sides = [(left, operator, right, info.right_relids), (right, 4 - operator, left, info.left_relids)];
        sides.into_iter().find_map(|(own, operator, other, relations)| {
            let column = column_of(relation, own).filter(|column| T::SEARCHED.contains(column))?;
            let varies = pg_sys::bms_overlap(relations, (*relation).relids) || is_unsteady(other);
            (!varies).then_some((column, operator, other))
        })
    }
}

unsafe fn is_unsteady(expression: *mut Node) -> bool {
    // SAFETY: the caller passes an expression.
    unsafe { pg_sys::contain_volatile_functions(expression) || pg_sys::contain_subplans(expression) }
}

unsafe fn names_key<T: VirtualTable>(relation: *mut RelOptInfo, info: *mut Node) -> bool {
    // SAFETY: the caller passes a `RestrictInfo`.
    unsafe { condition::<T>(relation, info) }
        .is_some_and(|found| found.0 == T::KEY && matches!(found.1, EQUALS | EQUALS_ANY))
}

#[pg_guard]
extern "C-unwind" fn estimate<T: VirtualTable>(_root: *mut PlannerInfo, relation: *mut RelOptInfo, _table: Oid) {
    let size = T::size().unwrap_or_else(|error| raise(error)).max(ROWS_OF_A_KEY);
    // SAFETY: the planner passes a relation, whose list holds `RestrictInfo`s.
    unsafe {
        let has_key = nodes((*relation).baserestrictinfo).any(|info| names_key::<T>(relation, info));
        ((*relation).tuples, (*relation).rows) = (size, if has_key { ROWS_OF_A_KEY } else { size });
    }
}

#[pg_guard]
extern "C-unwind" fn add_paths<T: VirtualTable>(root: *mut PlannerInfo, relation: *mut RelOptInfo, _table: Oid) {
    extern "C-unwind" fn is_key<T: VirtualTable>(
        _root: *mut PlannerInfo,
        relation: *mut RelOptInfo,
        _class: *mut pg_sys::EquivalenceClass,
        member: *mut pg_sys::EquivalenceMember,
        _argument: *mut c_void,
    ) -> bool {
        // SAFETY: a member has an expression.
        unsafe { column_of(relation, (*member).em_expr.cast()) == Some(T::KEY) }
    }
    // SAFETY: the steps of postgres_fdw, on what the planner passes.
    unsafe {
        let (own, lateral) = ((*relation).relids, (*relation).lateral_relids);
        let add = |rows: f64, order: *mut List, outer: pg_sys::Relids| {
            let (start, total) = (COST_OF_A_KEY, COST_OF_A_KEY + rows * COST_OF_A_ROW);
            let total = if order.is_null() { total } else { total * 1.1 };
            let (all, path, list) = (null_mut(), null_mut(), null_mut());
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            let path =
                pg_sys::create_foreignscan_path(root, relation, all, rows, start, total, order, outer, path, list);
            #[cfg(feature = "pg17")]
            let path = pg_sys::create_foreignscan_path(
                root, relation, all, rows, start, total, order, outer, path, list, list,
            );
            #[cfg(feature = "pg18")]
            let path = pg_sys::create_foreignscan_path(
                root, relation, all, rows, 0, start, total, order, outer, path, list, list,
            );
            pg_sys::add_path(relation, path.cast());
        };
        add((*relation).rows, null_mut(), lateral);

        let (number, greater) = (T::TIME as i16 + 1, Oid::from(TIMESTAMPTZ_GREATER));
        let time = pg_sys::makeVar((*relation).relid as _, number, pg_sys::TIMESTAMPTZOID, -1, Oid::INVALID, 0).cast();
        #[cfg(feature = "pg15")]
        let order = pg_sys::build_expression_pathkey(root, time, null_mut(), greater, own, false);
        #[cfg(not(feature = "pg15"))]
        let order = pg_sys::build_expression_pathkey(root, time, greater, own, false);
        if !order.is_null() {
            add((*relation).rows, order, lateral);
        }

        let barred = (*relation).lateral_referencers;
        let implied =
            pg_sys::generate_implied_equalities_for_column(root, relation, Some(is_key::<T>), null_mut(), barred);
        for info in nodes((*relation).joininfo).chain(nodes(implied)).filter(|&info| names_key::<T>(relation, info)) {
            let info = info.cast::<RestrictInfo>();
            let outer = pg_sys::bms_difference(pg_sys::bms_union((*info).clause_relids, lateral), own);
            if !outer.is_null() && pg_sys::join_clause_is_movable_to(info, relation) {
                add(ROWS_OF_A_KEY, null_mut(), outer);
            }
        }
    }
}

/// The plan's private list is whether to sort, the columns that are read, and each condition's column and operator.
#[pg_guard]
extern "C-unwind" fn make_plan<T: VirtualTable>(
    _root: *mut PlannerInfo,
    relation: *mut RelOptInfo,
    _table: Oid,
    path: *mut pg_sys::ForeignPath,
    targets: *mut List,
    clauses: *mut List,
    outer: *mut pg_sys::Plan,
) -> *mut pg_sys::ForeignScan {
    // SAFETY: the steps of postgres_fdw, on what the planner passes.
    unsafe {
        let (checks, mut read) = (pg_sys::extract_actual_clauses(clauses, false), null_mut());
        pg_sys::pull_varattnos((*(*relation).reltarget).exprs.cast(), (*relation).relid, &mut read);
        pg_sys::pull_varattnos(checks.cast(), (*relation).relid, &mut read);
        let is_read = |number| pg_sys::bms_is_member(number - pg_sys::FirstLowInvalidHeapAttributeNumber, read);
        let columns = (0..31).filter(|column| is_read(0) || is_read(column + 1)).map(|column| 1 << column).sum();
        let (mut private, mut values) = (vec![c_int::from(!(*path).path.pathkeys.is_null()), columns], null_mut());
        for (column, operator, value) in nodes(clauses).filter_map(|info| condition::<T>(relation, info)) {
            private.extend([column as c_int, operator as c_int]);
            values = pg_sys::lappend(values, value.cast());
        }
        let private = private.into_iter().fold(null_mut(), |list, number| pg_sys::lappend_int(list, number));
        pg_sys::make_foreignscan(targets, checks, (*relation).relid, values, private, null_mut(), null_mut(), outer)
    }
}

/// What `fdw_state` points to. The query's memory context drops it.
struct State<T> {
    values: *mut List,
    /// It is opened at the first row, when the parameters have their values.
    scan: RefCell<Option<T>>,
}

#[pg_guard]
extern "C-unwind" fn begin<T: VirtualTable>(node: *mut ForeignScanState, _flags: c_int) {
    // SAFETY: the executor passes the state of a `ForeignScan`.
    unsafe {
        let plan = &*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>();
        let values = pg_sys::ExecInitExprList(plan.fdw_exprs, node.cast());
        let home = Memory::from_raw((*(*node).ss.ps.state).es_query_cxt);
        (*node).fdw_state = home.keep(State::<T> { values, scan: RefCell::new(None) }).cast();
    }
}

unsafe fn state_of<'a, T: VirtualTable>(node: *mut ForeignScanState) -> &'a State<T> {
    // SAFETY: the caller passes a node that has been through `begin`.
    unsafe { &*memory::kept::<State<T>>((*node).fdw_state.cast::<TypeId>()) }
}

unsafe fn request_of(node: *mut ForeignScanState, values: *mut List, memory: Memory<'_>) -> Request<'_> {
    // SAFETY: the private list is as `make_plan` made it, and each value is evaluated in the current memory context.
    unsafe {
        let private = &*(*(*node).ss.ps.plan.cast::<pg_sys::ForeignScan>()).fdw_private;
        let number = |place: usize| (*private.elements.add(place)).int_value as usize;
        let condition = |(place, state): (usize, *mut Node)| {
            let (state, context, mut null) = (state.cast::<pg_sys::ExprState>(), (*node).ss.ps.ps_ExprContext, false);
            let datum = protect(|| (*state).evalfunc.map(|evaluate| evaluate(state, context, &mut null)));
            let value = Value::from_raw(datum.filter(|_| !null), pg_sys::exprType((*state).expr.cast()), memory);
            (number(2 + 2 * place), OPERATORS[number(3 + 2 * place)], value)
        };
        let conditions = nodes(values).enumerate().map(condition).collect();
        Request { conditions, descending: number(0) != 0, columns: number(1) as u32 }
    }
}

#[pg_guard]
extern "C-unwind" fn iterate<T: VirtualTable>(node: *mut ForeignScanState) -> *mut pg_sys::TupleTableSlot {
    // SAFETY: the current memory context lasts until the next row is asked for, and each value's type is checked.
    unsafe {
        let (state, slot, memory) = (state_of::<T>(node), (*node).ss.ss_ScanTupleSlot, Memory::current());
        let row = match &mut *state.scan.borrow_mut() {
            Some(scan) => scan.next(memory),
            none => T::open(&request_of(node, state.values, memory)).and_then(|scan| none.insert(scan).next(memory)),
        };
        (*(*slot).tts_ops).clear.inspect(|clear| clear(slot));
        let Some(row) = row.unwrap_or_else(|error| raise(error)) else { return slot };
        let shape = Shape::from_raw((*slot).tts_tupleDescriptor);
        assert_eq!(row.len(), shape.len(), "wrong number of columns");
        for (column, value) in row.into_iter().enumerate() {
            (*(*slot).tts_values.add(column), *(*slot).tts_isnull.add(column)) = shape.checked(column, value);
        }
        pg_sys::ExecStoreVirtualTuple(slot)
    }
}

#[pg_guard]
extern "C-unwind" fn restart<T: VirtualTable>(node: *mut ForeignScanState) {
    // SAFETY: the executor has called `begin`.
    unsafe { state_of::<T>(node) }.scan.take();
}
