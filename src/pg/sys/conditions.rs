//! Which columns an UPDATE or a DELETE chooses its rows by, read from its plan.

use std::ffi::c_int;

use pgrx::pg_sys::{self, List, Node, NodeTag, Plan};

use super::composite::nodes;
use super::text;

/// A column of a table in the range table, in a condition.
pub(super) struct Test {
    pub table: c_int,
    pub column: i16,
    /// Whether the condition names its values, by `=`, `IN` or a join.
    pub is_named: bool,
}

/// The tests of a plan node and of those beneath it.
///
/// # Safety
/// `plan` is null, or a node of a finished plan.
pub(super) unsafe fn tests(plan: *mut Plan, found: &mut Vec<Test>) {
    // SAFETY: the caller's promise, and each node is cast as its tag says.
    unsafe {
        let Some(node) = plan.as_ref() else { return };
        let join = || (*plan.cast::<pg_sys::Join>()).joinqual;
        let own = match node.type_ {
            NodeTag::T_IndexScan => vec![(*plan.cast::<pg_sys::IndexScan>()).indexqualorig],
            NodeTag::T_BitmapHeapScan => vec![(*plan.cast::<pg_sys::BitmapHeapScan>()).bitmapqualorig],
            NodeTag::T_HashJoin => vec![join(), (*plan.cast::<pg_sys::HashJoin>()).hashclauses],
            NodeTag::T_MergeJoin => vec![join(), (*plan.cast::<pg_sys::MergeJoin>()).mergeclauses],
            NodeTag::T_NestLoop => {
                for parameter in nodes((*plan.cast::<pg_sys::NestLoop>()).nestParams) {
                    add(plan, (*parameter.cast::<pg_sys::NestLoopParam>()).paramval.cast(), true, found);
                }
                vec![join()]
            }
            NodeTag::T_TidScan => {
                let (table, column) =
                    ((*plan.cast::<pg_sys::Scan>()).scanrelid as c_int, pg_sys::SelfItemPointerAttributeNumber as i16);
                found.push(Test { table, column, is_named: true });
                Vec::new()
            }
            _ => Vec::new(),
        };
        own.into_iter()
            .chain([node.qual])
            .flat_map(|list| nodes(list))
            .for_each(|clause| add_clause(plan, clause, found));
        pg_sys::check_stack_depth();
        nodes(members(plan))
            .map(|member| member.cast())
            .chain([node.lefttree, node.righttree])
            .for_each(|child| tests(child, found));
    }
}

/// The plans that an Append or a MergeAppend joins end to end.
unsafe fn members(plan: *mut Plan) -> *mut List {
    // SAFETY: the caller passes a plan, which is cast as its tag says.
    unsafe {
        match (*plan).type_ {
            NodeTag::T_Append => (*plan.cast::<pg_sys::Append>()).appendplans,
            NodeTag::T_MergeAppend => (*plan.cast::<pg_sys::MergeAppend>()).mergeplans,
            _ => std::ptr::null_mut(),
        }
    }
}

unsafe fn add_clause(plan: *mut Plan, clause: *mut Node, found: &mut Vec<Test>) {
    // SAFETY: the caller passes an expression of the plan, which is cast as its tag says.
    unsafe {
        let sides = |operator, sides| nodes(sides).filter(move |_| text::from_c(pg_sys::get_opname(operator)) == "=");
        let named: Vec<*mut Node> = match (*clause).type_ {
            NodeTag::T_BoolExpr if (*clause.cast::<pg_sys::BoolExpr>()).boolop != pg_sys::BoolExprType::NOT_EXPR => {
                return nodes((*clause.cast::<pg_sys::BoolExpr>()).args).for_each(|part| add_clause(plan, part, found));
            }
            NodeTag::T_OpExpr => {
                sides((*clause.cast::<pg_sys::OpExpr>()).opno, (*clause.cast::<pg_sys::OpExpr>()).args).collect()
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let any = &*clause.cast::<pg_sys::ScalarArrayOpExpr>();
                sides(any.opno, any.args).collect()
            }
            NodeTag::T_SubPlan => return add(plan, clause, true, found),
            _ => Vec::new(),
        };
        let bare = named.into_iter().map(|side| pg_sys::strip_implicit_coercions(side));
        bare.filter(|&side| (*side).type_ == NodeTag::T_Var).for_each(|side| add(plan, side, true, found));
        add(plan, clause, false, found);
    }
}

/// Adds the columns that an expression reads, following each down to the scan that gives it.
unsafe fn add(plan: *mut Plan, expression: *mut Node, is_named: bool, found: &mut Vec<Test>) {
    const ANY: u32 =
        pg_sys::PVC_RECURSE_AGGREGATES | pg_sys::PVC_RECURSE_WINDOWFUNCS | pg_sys::PVC_RECURSE_PLACEHOLDERS;
    // SAFETY: the caller passes an expression of the plan, in which a variable is a scan's or a child's output.
    unsafe {
        for var in nodes(pg_sys::pull_var_clause(expression, ANY as c_int)).map(|var| &*var.cast::<pg_sys::Var>()) {
            let child = match var.varno {
                pg_sys::OUTER_VAR => nodes(members(plan)).next().map_or((*plan).lefttree, |first| first.cast()),
                pg_sys::INNER_VAR => (*plan).righttree,
                table => {
                    found.push(Test { table, column: var.varattno, is_named });
                    continue;
                }
            };
            let output =
                child.as_ref().and_then(|child| nodes(child.targetlist).nth((var.varattno as usize).checked_sub(1)?));
            output.inspect(|entry| add(child, (*entry.cast::<pg_sys::TargetEntry>()).expr.cast(), is_named, found));
        }
    }
}
