//! Arguments of type `record`: reading one, and having the planner pass a few of its columns instead.

use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ptr::null_mut;
use std::sync::LazyLock;

use pgrx::pg_sys::{self, Datum, List, Node, NodeTag};

use super::call::{Argument, Call, Output};
use super::cells::Cells;
use super::datum::{FromDatum, Oid};
use super::error::protect;
use super::rows::{Row, Shape};
use super::{table, text};
use crate::model::error::{Result, required};

/// A row of any type.
pub struct Composite<'a>(*mut pg_sys::HeapTupleHeaderData, PhantomData<&'a ()>);

impl FromDatum<'_> for Composite<'_> {
    fn accepts(type_oid: Oid) -> bool {
        type_oid == pg_sys::RECORDOID
    }

    unsafe fn from_datum(datum: Datum) -> Result<Self> {
        // SAFETY: a composite value is a varlena, and is whole before its header is asked for.
        unsafe {
            let whole = pg_sys::pg_detoast_datum(datum.cast_mut_ptr());
            Ok(Self(ROW_HEADER.map_or(whole.cast(), |header| protect(|| header(whole.into()))), PhantomData))
        }
    }
}

type RowHeader = unsafe extern "C-unwind" fn(Datum) -> pg_sys::HeapTupleHeader;

/// `DatumGetHeapTupleHeader`, which marks a row that was stored with no version. It is a function only in the minor
/// releases that have such versions, and one build must load in all.
static ROW_HEADER: LazyLock<Option<RowHeader>> = LazyLock::new(|| {
    unsafe extern "C" {
        fn dlsym(library: *mut c_void, name: *const c_char) -> Option<RowHeader>;
    }
    // SAFETY: a null library is the program itself, in which that name has this type.
    unsafe { dlsym(null_mut(), c"DatumGetHeapTupleHeader".as_ptr()) }
});

impl Composite<'_> {
    /// Its type, and the modifier that tells anonymous row types apart.
    pub fn row_type(&self) -> (Oid, i32) {
        // SAFETY: a composite value's header names its type.
        let fields = unsafe { (*self.0).t_choice.t_datum };
        (fields.datum_typeid, fields.datum_typmod)
    }

    /// Runs `body` on the row's columns. PostgreSQL refuses a row that was made before its type was altered.
    pub fn read<R>(&self, body: impl FnOnce(Cells<'_>) -> R) -> R {
        let (type_oid, typmod) = self.row_type();
        // SAFETY: the description is pinned while `body` runs; if that unwinds, the abort unpins it.
        unsafe {
            let desc = pg_sys::lookup_rowtype_tupdesc(type_oid, typmod);
            let t_len = pgrx::varsize(self.0.cast()) as u32;
            let mut tuple = pg_sys::HeapTupleData { t_len, t_data: self.0, ..Default::default() };
            let result = body(Row::from_raw(&mut tuple, Shape::from_raw(desc)).into());
            if (*desc).tdrefcount >= 0 {
                pg_sys::DecrTupleDescRefCount(desc);
            }
            result
        }
    }
}

/// What the planner asks of a support function.
pub struct SupportRequest(*mut Node);

impl<'a> Argument<'a> for SupportRequest {
    unsafe fn take(call: Call<'a>, position: &mut usize) -> Result<Self> {
        *position += 1;
        Ok(Self(required(call.datum(*position - 1), "request")?.cast_mut_ptr()))
    }
}

/// A support function's reply: an expression to use instead of the call, or none.
pub struct Replacement(*mut Node);

impl Replacement {
    pub const NONE: Self = Self(null_mut());
}

impl Output for Replacement {
    fn finish(self, _: Call<'_>) -> Option<Datum> {
        Some(self.0.into())
    }
}

/// A call, being planned, whose first argument is a table's alias or a row constructor.
pub struct RowCall<'a> {
    planner: *mut pg_sys::PlannerInfo,
    call: *mut pg_sys::FuncExpr,
    row: *mut Node,
    pub row_type: Oid,
    pub shape: Shape<'a>,
}

impl SupportRequest {
    /// The call, if this is a request to simplify it and its row can be taken apart at no cost.
    pub fn row_call(&self) -> Option<RowCall<'_>> {
        // SAFETY: each node is cast as its tag says, and the call has its first argument.
        unsafe {
            if (*self.0).type_ != NodeTag::T_SupportRequestSimplify {
                return None;
            }
            let pg_sys::SupportRequestSimplify { root: planner, fcall: call, .. } = *self.0.cast();
            // A grouping set can null a row that it groups by, but not that row's columns.
            if !planner.as_ref()?.parse.as_ref()?.groupingSets.is_null() || (*planner).glob.is_null() {
                return None;
            }
            let row = nodes((*call).args).next()?;
            let divisible = match (*row).type_ {
                NodeTag::T_Var => matches!(*row.cast(), pg_sys::Var { varattno: 0, varlevelsup: 0, .. }),
                NodeTag::T_RowExpr => !pg_sys::expression_returns_set(row),
                _ => false,
            };
            let desc = if divisible { pg_sys::get_expr_result_tupdesc(row, true) } else { null_mut() };
            let row_type = pg_sys::getBaseType(pg_sys::exprType(row));
            (!desc.is_null()).then(|| RowCall { planner, call, row, row_type, shape: Shape::from_raw(desc) })
        }
    }
}

impl RowCall<'_> {
    pub fn function_name(&self) -> &str {
        // SAFETY: the function exists, since it is being called.
        unsafe { text::from_c(pg_sys::get_func_name((*self.call).funcid)) }
    }

    /// A call of the extension's function `name`, with `columns` in place of the row. Each is a column of the row,
    /// or `None` for NULL, and the type that the function takes; if a column has another, the call is left as it is.
    pub fn replace(&self, name: &str, columns: &[(Option<usize>, Oid)]) -> Replacement {
        // SAFETY: every node is new, or is used once, and has the type that the function declares.
        unsafe {
            let mut arguments = null_mut();
            for &(column, type_oid) in columns {
                let null = || Some(pg_sys::makeNullConst(type_oid, -1, Oid::INVALID).cast());
                match column.map_or_else(null, |column| self.column(column)) {
                    Some(argument) if pg_sys::exprType(argument) == type_oid => {
                        arguments = pg_sys::lappend(arguments, argument.cast());
                    }
                    _ => return Replacement::NONE,
                }
            }
            let arguments = pg_sys::list_concat(arguments, pg_sys::list_copy_tail((*self.call).args, 1));
            let part = |list, part| pg_sys::lappend(list, pg_sys::makeString(text::c_string(part)).cast());
            let function =
                pg_sys::LookupFuncName(part(part(null_mut(), "freshness_internal"), name), -1, null_mut(), false);

            // The choice of columns rests on the row's table, which the query itself need not read.
            if let Some(table) = table::of_row_type(self.row_type) {
                let global = (*self.planner).glob;
                (*global).relationOids = pg_sys::lappend_oid((*global).relationOids, table);
            }
            let pg_sys::FuncExpr { funcresulttype, funccollid, inputcollid, .. } = *self.call;
            let form = pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
            Replacement(pg_sys::makeFuncExpr(function, funcresulttype, arguments, funccollid, inputcollid, form).cast())
        }
    }

    /// The expression for one column of the row.
    fn column(&self, column: usize) -> Option<*mut Node> {
        let attribute = self.shape.attribute(column);
        // SAFETY: the row is of the kind that its tag says. The planner reduces a field of an alias to a plain column.
        unsafe {
            if (*self.row).type_ == NodeTag::T_RowExpr {
                return nodes((*self.row.cast::<pg_sys::RowExpr>()).args).nth(column);
            }
            let mut field = pg_sys::FieldSelect {
                xpr: pg_sys::Expr { type_: NodeTag::T_FieldSelect },
                arg: self.row.cast(),
                fieldnum: column as i16 + 1,
                resulttype: attribute.atttypid,
                resulttypmod: attribute.atttypmod,
                resultcollid: attribute.attcollation,
            };
            Some(pg_sys::eval_const_expressions(self.planner, (&raw mut field).cast()))
        }
    }
}

/// # Safety
/// `list` is a list of pointers, or null, and outlives the iterator.
pub(super) unsafe fn nodes(list: *mut List) -> impl Iterator<Item = *mut Node> {
    // SAFETY: the caller's promise; a list has `length` cells.
    unsafe {
        (0..list.as_ref().map_or(0, |list| list.length as usize))
            .map(move |n| (*(*list).elements.add(n)).ptr_value.cast())
    }
}
