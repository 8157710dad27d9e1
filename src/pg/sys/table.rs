//! Open tables: what the catalog says of them, and look-ups and appends that go round the planner.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use pgrx::pg_sys::{self, Datum};

use super::datum::{Oid, Value};
use super::error::protect;
use super::rows::{Row, Shape};
use super::{backend, text};
use crate::model::error::{Kind, Result};

unsafe extern "C-unwind" {
    fn ExecSimpleRelationInsert(
        table: *mut pg_sys::ResultRelInfo,
        state: *mut pg_sys::EState,
        row: *mut pg_sys::TupleTableSlot,
    );
}

/// An open relation. Its lock is held to the end of the transaction.
pub struct Table(pub(super) pg_sys::Relation);

/// What the catalog says of a column, beyond its name and type.
#[derive(Clone, Copy)]
pub struct Traits {
    pub not_null: bool,
    pub generated: bool,
    pub identity: bool,
}

/// A unique B-tree index, ready for look-ups.
pub struct Index {
    oid: Oid,
    pub primary: bool,
    /// The table's columns, in the index's order.
    pub columns: Vec<usize>,
    /// Each column's equality function and collation.
    equals: Vec<(Oid, Oid)>,
}

impl Table {
    pub fn open(oid: Oid) -> Result<Self> {
        Self::try_open(oid, pg_sys::AccessShareLock).ok_or_else(|| {
            Kind::UndefinedTable
                .error(format!("relation with OID {} does not exist", oid.to_u32()))
                .hint("Name an existing table.")
        })
    }

    /// One of the extension's tables, to append to. `None` once the extension is dropped.
    pub fn own(oid: Oid) -> Option<Self> {
        Self::try_open(oid, pg_sys::RowExclusiveLock)
    }

    fn try_open(oid: Oid, lock: u32) -> Option<Self> {
        // SAFETY: it returns an open relation or null.
        let relation = unsafe { pg_sys::try_relation_open(oid, lock as c_int) };
        (!relation.is_null()).then(|| Self(relation))
    }

    /// # Safety
    /// Somebody else keeps `relation` open while the result is used.
    pub(super) unsafe fn borrowed(relation: pg_sys::Relation) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(relation))
    }

    fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its catalog row.
        unsafe { &*(*self.0).rd_rel }
    }

    pub fn oid(&self) -> Oid {
        self.class().oid
    }

    pub fn owner(&self) -> Oid {
        self.class().relowner
    }

    pub fn row_type(&self) -> Oid {
        self.class().reltype
    }

    pub fn is_anothers_temporary(&self) -> bool {
        // SAFETY: `RELATION_IS_OTHER_TEMP`.
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP && unsafe { !(*self.0).rd_islocaltemp }
    }

    /// `pg_class.relkind`.
    pub fn kind(&self) -> u8 {
        self.class().relkind as u8
    }

    /// The name alone, for messages.
    pub fn name(&self) -> &str {
        // SAFETY: a name is a C string.
        unsafe { text::from_c(self.class().relname.data.as_ptr()) }
    }

    /// The name qualified and quoted, for queries.
    pub fn sql_name(&self) -> String {
        // SAFETY: the schema of an open relation exists.
        let schema = unsafe { text::from_c(pg_sys::get_namespace_name(self.class().relnamespace)) };
        format!("{}.{}", text::quote_identifier(schema), text::quote_identifier(self.name()))
    }

    pub fn shape(&self) -> Shape<'_> {
        // SAFETY: an open relation keeps its descriptor while its columns cannot change.
        unsafe { Shape::from_raw((*self.0).rd_att) }
    }

    pub fn traits(&self, column: usize) -> Traits {
        let attribute = self.shape().attribute(column);
        Traits {
            not_null: attribute.attnotnull,
            generated: attribute.attgenerated != 0,
            identity: attribute.attidentity != 0,
        }
    }

    pub fn has_checks(&self) -> bool {
        self.class().relchecks > 0
    }

    /// Whether the current user owns it, directly or through a role.
    pub fn is_owned(&self) -> bool {
        // SAFETY: catalog look-ups.
        unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), self.owner()) }
    }

    /// Whether row-level security applies to the current user.
    pub fn has_row_security(&self) -> bool {
        // SAFETY: catalog look-ups.
        unsafe {
            pg_sys::check_enable_rls(self.oid(), Oid::INVALID, true)
                == pg_sys::CheckEnableRlsResult::RLS_ENABLED as c_int
        }
    }

    /// The argument of its trigger that runs the extension's function of this name.
    pub fn trigger_argument(&self, function: &str) -> Option<&str> {
        // SAFETY: the descriptor, if any, has `numtriggers` triggers, each with `tgnargs` C strings. The look-ups
        // could rebuild it, so each trigger is read afresh, and the result is a copy.
        unsafe {
            let trigger = |index| {
                (*self.0)
                    .trigdesc
                    .as_ref()
                    .filter(|all| index < all.numtriggers as usize)
                    .map(|all| &*all.triggers.add(index))
            };
            let ours = |oid| {
                pg_sys::get_func_namespace(oid) == backend::schema()
                    && text::from_c(pg_sys::get_func_name(oid)) == function
            };
            let index = (0..).map_while(|index| Some(trigger(index)?.tgfoid)).position(ours)?;
            trigger(index)
                .map(|found| if found.tgnargs == 1 { text::from_c(pg_sys::pstrdup(*found.tgargs)) } else { "" })
        }
    }

    /// Its valid, immediate, whole-table unique indexes on plain columns.
    pub fn unique_indexes(&self) -> Vec<Index> {
        // SAFETY: the list is our own copy, of OIDs.
        unsafe {
            let Some(list) = pg_sys::RelationGetIndexList(self.0).as_ref() else { return Vec::new() };
            (0..list.length as usize).filter_map(|n| Index::open((*list.elements.add(n)).oid_value)).collect()
        }
    }

    /// The primary key of one of the extension's tables.
    pub fn primary_key(&self) -> Result<Rc<Index>> {
        thread_local! {
            static KNOWN: RefCell<Vec<Rc<Index>>> = const { RefCell::new(Vec::new()) };
        }
        // SAFETY: listing the indexes fills in `rd_pkindex`.
        let oid = unsafe {
            if !(*self.0).rd_indexvalid {
                pg_sys::RelationGetIndexList(self.0);
            }
            (*self.0).rd_pkindex
        };
        if let Some(index) = KNOWN.with_borrow(|known| known.iter().find(|index| index.oid == oid).cloned()) {
            return Ok(index);
        }
        let missing =
            || Kind::NotInPrerequisiteState.error(format!("table \"{}\" has lost its primary key", self.name()));
        let index = Rc::new(self.unique_indexes().into_iter().find(|index| index.primary).ok_or_else(missing)?);
        KNOWN.with_borrow_mut(|known| known.push(index.clone()));
        Ok(index)
    }

    /// The first row whose leading index columns equal `key`, as it is now and not as of any snapshot. If another
    /// transaction is writing that row, waits for it. This is how unique and exclusion constraints look.
    pub fn find_current<'a>(&'a self, index: &Index, key: &[Value<'_>]) -> Option<Row<'a>> {
        loop {
            let (row, writer) = self.find_dirty(index, key);
            let Some(writer) = writer else { return row };
            // SAFETY: no scan is open.
            unsafe { pg_sys::XactLockTableWait(writer, self.0, std::ptr::null_mut(), pg_sys::XLTW_Oper::XLTW_None) };
        }
    }

    /// Whether any row, committed or not, has these leading index columns.
    pub fn may_have(&self, index: &Index, key: &[Value<'_>]) -> bool {
        self.find_dirty(index, key).0.is_some()
    }

    fn find_dirty<'a>(&'a self, index: &Index, key: &[Value<'_>]) -> (Option<Row<'a>>, Option<pg_sys::TransactionId>) {
        let mut snapshot =
            pg_sys::SnapshotData { snapshot_type: pg_sys::SnapshotType::SNAPSHOT_DIRTY, ..Default::default() };
        let mut keys = vec![pg_sys::ScanKeyData::default(); key.len()];
        // SAFETY: each scan key has its column's type and equality function; the row is copied before the scan ends.
        unsafe {
            for (((scan_key, value), &column), &(equals, collation)) in
                keys.iter_mut().zip(key).zip(&index.columns).zip(&index.equals)
            {
                assert!(value.type_oid == self.shape().type_oid(column));
                let Some(datum) = value.datum else { return (None, None) };
                let strategy = pg_sys::BTEqualStrategyNumber as u16;
                pg_sys::ScanKeyEntryInitialize(
                    scan_key,
                    0,
                    column as i16 + 1,
                    strategy,
                    Oid::INVALID,
                    collation,
                    equals,
                    datum,
                );
            }
            let scan = pg_sys::systable_beginscan(
                self.0,
                index.oid,
                true,
                &mut snapshot,
                keys.len() as c_int,
                keys.as_mut_ptr(),
            );
            let tuple = pg_sys::systable_getnext(scan);
            let row = (!tuple.is_null()).then(|| Row::from_raw(pg_sys::heap_copytuple(tuple), self.shape()));
            pg_sys::systable_endscan(scan);
            let writers = (&raw const snapshot).read_volatile();
            (
                row,
                [writers.xmin, writers.xmax]
                    .into_iter()
                    .find(|&xid| row.is_some() && xid != pg_sys::TransactionId::INVALID),
            )
        }
    }

    /// Inserts rows and their index entries, with no privilege check and no trigger.
    pub fn append<'a, R: AsRef<[Value<'a>]>>(&self, rows: impl IntoIterator<Item = R>) {
        // SAFETY: the steps by which logical replication inserts a row; `arrays` checks the number and the types.
        unsafe {
            let (state, mut target) = (pg_sys::CreateExecutorState(), pg_sys::ResultRelInfo::default());
            pg_sys::InitResultRelInfo(&mut target, self.0, 0, std::ptr::null_mut(), 0);
            target.ri_TrigDesc = std::ptr::null_mut();
            pg_sys::ExecOpenIndices(&mut target, false);
            let slot = pg_sys::MakeSingleTupleTableSlot((*self.0).rd_att, &raw const pg_sys::TTSOpsHeapTuple);
            for row in rows {
                pg_sys::ExecStoreHeapTuple(self.shape().form(row.as_ref()).tuple, slot, true);
                protect(|| ExecSimpleRelationInsert(&mut target, state, slot));
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
            pg_sys::ExecCloseIndices(&mut target);
            pg_sys::FreeExecutorState(state);
        }
    }

    /// A column's default, ready to evaluate. It lives no longer than the current memory context.
    pub fn default_of(&self, column: usize) -> Option<ColumnDefault> {
        let type_oid = self.shape().type_oid(column);
        // SAFETY: the steps by which COPY prepares a default.
        unsafe {
            let expression = pg_sys::build_column_default(self.0, column as c_int + 1);
            (!expression.is_null()).then(|| ColumnDefault {
                varies: pg_sys::contain_mutable_functions(expression),
                state: pg_sys::ExecInitExpr(pg_sys::expression_planner(expression.cast()), std::ptr::null_mut()),
                context: pg_sys::CreateStandaloneExprContext(),
                type_oid,
            })
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we opened it. After an error, the abort closes it.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as c_int) }
        }
    }
}

impl Index {
    unsafe fn open(oid: Oid) -> Option<Self> {
        let index = Table::open(oid).ok()?;
        // SAFETY: the caller names an index; its arrays have a place for each key column.
        unsafe {
            let (relation, form) = (&*index.0, &*(*index.0).rd_index);
            let numbers = form.indkey.values.as_slice(form.indnkeyatts as usize);
            let usable =
                form.indisunique && form.indimmediate && form.indisvalid && index.class().relam == pg_sys::BTREE_AM_OID;
            if !usable
                || numbers.iter().any(|&number| number < 1)
                || !pg_sys::RelationGetIndexPredicate(index.0).is_null()
            {
                return None;
            }
            let equals = |n: usize| {
                let (family, input) = (*relation.rd_opfamily.add(n), *relation.rd_opcintype.add(n));
                let operator = pg_sys::get_opfamily_member(family, input, input, pg_sys::BTEqualStrategyNumber as i16);
                (pg_sys::get_opcode(operator), *relation.rd_indcollation.add(n))
            };
            let equals: Vec<(Oid, Oid)> = (0..numbers.len()).map(equals).collect();
            let exact = equals
                .iter()
                .all(|&(_, collation)| collation == Oid::INVALID || pg_sys::get_collation_isdeterministic(collation));
            let columns = numbers.iter().map(|&number| number as usize - 1).collect();
            exact.then_some(Self { oid, primary: form.indisprimary, columns, equals })
        }
    }
}

pub struct ColumnDefault {
    /// Whether it may give another value next time, as `now()` does.
    pub varies: bool,
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    type_oid: Oid,
}

impl ColumnDefault {
    /// The value, which is good until the next call.
    pub fn evaluate<'a>(&self) -> Value<'a> {
        let mut null = false;
        // SAFETY: `ExecEvalExpr`, on an expression of the column's type.
        unsafe {
            let datum =
                protect(|| (*self.state).evalfunc.map(|evaluate| evaluate(self.state, self.context, &mut null)));
            Value::from_raw(datum.filter(|_| !null), self.type_oid)
        }
    }
}

/// The table whose row type this is, if it is one.
pub fn of_row_type(type_oid: Oid) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    Some(unsafe { pg_sys::get_typ_typrelid(type_oid) }).filter(|&oid| oid != Oid::INVALID)
}

type Forget = fn(Option<Oid>);

/// Has `forget` called whenever a relation's definition may have changed; `None` means any relation.
pub fn on_change(forget: Forget) {
    thread_local! {
        static FORGET: Cell<Option<Forget>> = const { Cell::new(None) };
    }
    unsafe extern "C-unwind" fn changed(_: Datum, relation: Oid) {
        if let Some(forget) = FORGET.get() {
            forget(Some(relation).filter(|&oid| oid != Oid::INVALID));
        }
    }
    if FORGET.replace(Some(forget)).is_none() {
        // SAFETY: the callback is a plain function, registered once.
        unsafe { pg_sys::CacheRegisterRelcacheCallback(Some(changed), Datum::from(0)) }
    }
}
