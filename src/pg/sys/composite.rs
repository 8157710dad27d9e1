//! Arguments of type `record`: reading one, and having the planner pass a few of its columns instead.
//!
//! pgrx reads a row value without PostgreSQL's check of its version, and has nothing for planner support.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use pgrx::pg_sys::{self, Datum, List, Node, NodeTag};

use super::call::{argument, result, sql_type};
use super::cells::Cells;
use super::datum::{IntoDatum, Oid, Value, detoast};
use super::error::protect;
use super::memory::Memory;
use super::origin::{Origin, Scope, TableScan, Traceable};
use super::rows::{Row, Shape};
use super::text;

/// A row of any type.
#[derive(Clone, Copy)]
pub struct Composite<'a>(pg_sys::HeapTupleHeader, Memory<'a>);

sql_type!([] Composite<'_>, "record");
argument!(['a] Composite<'a>, |call, position| {
    let whole = detoast::<pg_sys::HeapTupleHeaderData>(call.required(position), call.memory());
    Composite(ROW_HEADER.map_or(whole, |header| protect(|| header(whole.into()))), call.memory())
});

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
            let result = body(Row::from_raw(&mut tuple, Shape::from_raw(desc), self.1).into());
            if (*desc).tdrefcount >= 0 {
                pg_sys::DecrTupleDescRefCount(desc);
            }
            result
        }
    }
}

/// What the planner asks of a support function.
pub struct SupportRequest<'a>(*mut Node, Memory<'a>);

sql_type!([] SupportRequest<'_>, "internal");
argument!(['a] SupportRequest<'a>, |call, position| SupportRequest(call.required(position).cast_mut_ptr(), call.memory()));

/// A support function's reply: an expression to use instead of the call, or none.
#[derive(Default)]
pub struct Replacement<'a>(Option<&'a mut Node>);

sql_type!([] Replacement<'_>, "internal");
result!([] Replacement<'_>, |reply| Some(Datum::from(reply.0.map_or(null_mut(), std::ptr::from_mut))));

/// A call, being planned, whose first argument is a table's alias or a row constructor.
pub struct RowCall<'a> {
    planner: *mut pg_sys::PlannerInfo,
    call: *mut pg_sys::FuncExpr,
    row: *mut Node,
    /// The same, without the wrapping that an outer join gives it.
    bare: *mut Node,
    row_type: Oid,
    shape: Shape<'a>,
    /// Columns that the row lacks, which have the places after its own.
    added: Vec<*mut Node>,
    memory: Memory<'a>,
}

/// What a rewritten call is given in place of the row.
pub enum Argument {
    /// The row's column at this place.
    Column(usize),
    Null(Oid),
    Text(String),
}

impl<'a> SupportRequest<'a> {
    /// The call, if this is a request to simplify it and its row can be taken apart at no cost.
    pub fn row_call(&self) -> Option<RowCall<'a>> {
        // SAFETY: each node is cast as its tag says, and the call has its first argument.
        self.1.enter(|| unsafe {
            if (*self.0).type_ != NodeTag::T_SupportRequestSimplify {
                return None;
            }
            let pg_sys::SupportRequestSimplify { root: planner, fcall: call, .. } = *self.0.cast();
            // A grouping set can null a row that it groups by, but not that row's columns.
            if !planner.as_ref()?.parse.as_ref()?.groupingSets.is_null() || (*planner).glob.is_null() {
                return None;
            }
            let row = nodes((*call).args).next()?;
            let is_wrapped = (*row).type_ == NodeTag::T_PlaceHolderVar;
            let bare = match is_wrapped.then(|| *row.cast::<pg_sys::PlaceHolderVar>()) {
                Some(wrapped) if wrapped.phlevelsup == 0 => wrapped.phexpr.cast(),
                _ => row,
            };
            let alias = match (*bare).type_ {
                NodeTag::T_Var => match *bare.cast() {
                    pg_sys::Var { varno, varattno: 0, varlevelsup: 0, .. } => Some(varno as usize),
                    _ => return None,
                },
                NodeTag::T_RowExpr if !pg_sys::expression_returns_set(bare) => None,
                _ => return None,
            };
            let own = pg_sys::get_expr_result_tupdesc(bare, true);
            let desc = if own.is_null() { Scope::of(planner).shape(alias?)? } else { own };
            let (row_type, shape) = (pg_sys::getBaseType(pg_sys::exprType(row)), Shape::from_raw(desc));
            Some(RowCall { planner, call, row, bare, row_type, shape, added: Vec::new(), memory: self.1 })
        })
    }
}

impl<'a> RowCall<'a> {
    pub fn row_type(&self) -> (Oid, Shape<'a>) {
        (self.row_type, self.shape)
    }

    /// The scan that the row is an alias of, if it is one.
    pub fn scan(&self) -> Option<TableScan> {
        // SAFETY: the row is a node.
        match self.origins(0).pop().filter(|_| unsafe { (*self.bare).type_ } == NodeTag::T_Var)? {
            Origin::Column(scan, _) => Some(scan),
            _ => None,
        }
    }

    /// Whether the planner will ask again. It looks at a function in FROM once before it has merged the views and
    /// subqueries beside it into the query, and once after, when it has also noted that some entry is lateral.
    pub fn is_early(&self) -> bool {
        // SAFETY: the planner has a query, whose range table is a list of entries.
        unsafe {
            let mut entries =
                nodes((*(*self.planner).parse).rtable).map(|entry| &*entry.cast::<pg_sys::RangeTblEntry>());
            !(*self.planner).hasLateralRTEs && entries.any(|entry| entry.lateral)
        }
    }

    /// The argument at this position, if it is a constant text.
    pub fn constant(&self, position: usize) -> Option<&'a str> {
        // SAFETY: the node is cast as its tag says, and a constant has a datum of its type.
        unsafe {
            let node = nodes((*self.call).args).nth(position).filter(|&node| (*node).type_ == NodeTag::T_Const)?;
            let pg_sys::Const { consttype, constvalue, constisnull, .. } = *node.cast();
            Value::from_raw((!constisnull).then_some(constvalue), consttype, self.memory).get().ok()
        }
    }

    /// Has the plan made anew if this table is altered, which the query itself need not read.
    pub fn depend_on(&self, table: Oid) {
        // SAFETY: it was checked that the planner has its global state.
        self.memory.enter(|| unsafe {
            let global = (*self.planner).glob;
            (*global).relationOids = pg_sys::list_append_unique_oid((*global).relationOids, table);
        });
    }

    pub fn function_name(&self) -> String {
        // SAFETY: the function exists, since it is being called.
        unsafe { text::from_c(pg_sys::get_func_name((*self.call).funcid)) }
    }

    /// A call of the extension's function `name` with the other arguments, then a table, then `rest`.
    /// `from_table` says that the row's key is as a scan of its table gives it.
    pub fn replace(self, name: &str, table: Option<Oid>, from_table: bool, rest: &[Argument]) -> Replacement<'a> {
        // SAFETY: every node is new, or is used once, and has the type that the function declares.
        self.memory.enter(|| unsafe {
            let (regclass, oid) = (pg_sys::REGCLASSOID, table.unwrap_or_default().into());
            let table_name = pg_sys::makeConst(regclass, -1, Oid::INVALID, 4, oid, table.is_none(), true);
            let mut arguments = pg_sys::lappend(pg_sys::list_copy_tail((*self.call).args, 1), table_name.cast());
            let types = nodes(arguments).map(|argument| pg_sys::getBaseType(pg_sys::exprType(argument)));
            let types: Vec<Oid> = types.chain([pg_sys::ANYOID]).collect();
            for argument in rest {
                let node = match argument {
                    Argument::Column(column) => self.column(*column),
                    Argument::Null(type_oid) => Some(pg_sys::makeNullConst(*type_oid, -1, Oid::INVALID).cast()),
                    Argument::Text(text) => text.to_datum(self.memory).map(|text| {
                        pg_sys::makeConst(pg_sys::TEXTOID, -1, pg_sys::C_COLLATION_OID, -1, text, false, false).cast()
                    }),
                };
                let Some(node) = node else { return Replacement(None) };
                arguments = pg_sys::lappend(arguments, node.cast());
            }
            let part = |list, part| pg_sys::lappend(list, pg_sys::makeString(text::c_string(part)).cast());
            let name = part(part(null_mut(), "freshness_internal"), name);
            let function = pg_sys::LookupFuncName(name, types.len() as i32, types.as_ptr(), false);
            assert!(pg_sys::get_func_rettype(function) == (*self.call).funcresulttype);

            let pg_sys::FuncExpr { funcresulttype, funcretset, funccollid, inputcollid, .. } = *self.call;
            let form = if from_table { super::call::FROM_TABLE } else { pg_sys::CoercionForm::COERCE_EXPLICIT_CALL };
            let call = pg_sys::makeFuncExpr(function, funcresulttype, arguments, funccollid, inputcollid, form);
            (*call).funcretset = funcretset;
            Replacement(call.cast::<Node>().as_mut())
        })
    }

    /// The expression for one column of the row.
    fn column(&self, column: usize) -> Option<*mut Node> {
        // SAFETY: the row is of the kind that its tag says. The planner reduces a field of an alias to a plain column.
        unsafe {
            if (*self.row).type_ == NodeTag::T_RowExpr {
                let own = nodes((*self.row.cast::<pg_sys::RowExpr>()).args);
                return Some(pg_sys::copyObjectImpl(own.chain(self.added.clone()).nth(column)?.cast()).cast());
            }
            let attribute = self.shape.attribute(column);
            let mut field = pg_sys::FieldSelect {
                xpr: pg_sys::Expr { type_: NodeTag::T_FieldSelect },
                arg: pg_sys::copyObjectImpl(self.row.cast()).cast(),
                fieldnum: column as i16 + 1,
                resulttype: attribute.atttypid,
                resulttypmod: attribute.atttypmod,
                resultcollid: attribute.attcollation,
            };
            Some(pg_sys::eval_const_expressions(self.planner, (&raw mut field).cast()))
        }
    }
}

impl Traceable for RowCall<'_> {
    fn origins(&self, column: usize) -> Vec<Origin> {
        let mut found = Vec::new();
        // SAFETY: the row is a constructor or an alias in the query that is being planned.
        unsafe {
            let scope = Scope::of(self.planner);
            if (*self.bare).type_ == NodeTag::T_Var {
                scope.follow_entry((*self.bare.cast::<pg_sys::Var>()).varno as usize, column, &mut found);
            } else if let Some(node) = nodes((*self.bare.cast::<pg_sys::RowExpr>()).args).nth(column) {
                scope.follow(node, &mut found);
            }
        }
        found
    }

    /// That is possible once the planner has merged the row's view or subquery into the query, unless the query groups
    /// its rows or may null this one as a whole.
    fn add_beside(&mut self, column: usize, other: usize) -> bool {
        // SAFETY: each node is cast as its tag says. The copy is given the number and the type of the other column.
        let added = self.memory.enter(|| unsafe {
            if (*self.row).type_ != NodeTag::T_RowExpr || !(*(*self.planner).parse).groupClause.is_null() {
                return None;
            }
            let var = self.column(column).filter(|&node| (*node).type_ == NodeTag::T_Var)?;
            let (var, scope) = (&mut *var.cast::<pg_sys::Var>(), Scope::of(self.planner));
            let entry = scope.entry(var.varno as usize).filter(|_| var.varlevelsup == 0)?;
            if ![pg_sys::RELKIND_RELATION, pg_sys::RELKIND_PARTITIONED_TABLE].contains(&(entry.relkind as u8))
                || entry.rtekind != pg_sys::RTEKind::RTE_RELATION
            {
                return None;
            }
            (var.varattno, var.varnosyn, var.varattnosyn) = (other as i16 + 1, var.varno as _, other as i16 + 1);
            let (type_oid, typmod, collation) = (&mut var.vartype, &mut var.vartypmod, &mut var.varcollid);
            pg_sys::get_atttypetypmodcoll(entry.relid, var.varattno, type_oid, typmod, collation);
            Some(std::ptr::from_mut(var).cast())
        });
        self.added.extend(added);
        added.is_some()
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

/// The entry with this number, counted from 1.
///
/// # Safety
/// `table` is a range table, or null.
pub(super) unsafe fn range_entry(table: *mut List, number: usize) -> Option<*mut pg_sys::RangeTblEntry> {
    // SAFETY: the caller's promise.
    unsafe { nodes(table).nth(number.checked_sub(1)?).map(<*mut Node>::cast) }
}
