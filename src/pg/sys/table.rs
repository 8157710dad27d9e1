//! Open tables, and what the catalog says of them. pgrx's `PgRelation` cannot try to open one, and closes it while
//! an error unwinds.

use std::ffi::c_int;
use std::ptr::NonNull;

use pgrx::pg_sys;

use super::array::layout;
use super::cells::copy;
use super::datum::{Oid, Value};
use super::error::protect;
use super::extension::{damaged, own_relation};
use super::memory::{Memory, Scratch};
use super::resource::Owner;
use super::role::current_user;
use super::rows::{Row, Shape};
use super::text;
use crate::model::error::{Kind, Result};

/// An open relation. Its lock is held to the end of the transaction.
pub struct Table {
    relation: pg_sys::Relation,
    /// `None` if somebody else keeps it open.
    owner: Option<Owner>,
}

/// What the catalog says of a column, beyond its name and type.
#[derive(Clone, Copy)]
pub struct Traits {
    pub not_null: bool,
    pub generated: bool,
    pub identity: bool,
}

impl Table {
    pub fn open(oid: Oid) -> Result<Self> {
        Self::try_open(oid, pg_sys::AccessShareLock).ok_or_else(|| {
            Kind::UndefinedTable
                .error(format!("relation with OID {} does not exist", oid.to_u32()))
                .hint("Name an existing table.")
        })
    }

    /// `None` if it is gone, or if opening it would mean waiting for another transaction.
    pub fn open_unless_locked(oid: Oid) -> Option<Self> {
        // SAFETY: it takes any OID.
        unsafe { pg_sys::ConditionalLockRelationOid(oid, pg_sys::AccessShareLock as c_int) }
            .then(|| Self::open(oid).ok())?
    }

    /// One of the extension's tables or indexes, to read.
    pub fn own(name: &str) -> Result<Self> {
        Self::own_under(name, pg_sys::AccessShareLock)
    }

    pub(super) fn own_under(name: &str, lock: u32) -> Result<Self> {
        Self::try_open(own_relation(name), lock).ok_or_else(|| damaged(&format!("relation freshness.{name}")))
    }

    fn try_open(oid: Oid, lock: u32) -> Option<Self> {
        // SAFETY: it returns an open relation or null.
        let relation = unsafe { pg_sys::try_relation_open(oid, lock as c_int) };
        (!relation.is_null()).then(|| Self { relation, owner: Some(Owner::current()) })
    }

    /// # Safety
    /// Somebody else keeps `relation` open while the result is used.
    pub(super) unsafe fn borrowed(relation: pg_sys::Relation) -> Self {
        Self { relation, owner: None }
    }

    #[inline]
    pub(super) fn raw(&self) -> pg_sys::Relation {
        self.owner.iter().for_each(Owner::check);
        self.relation
    }

    pub(super) fn class(&self) -> &pg_sys::FormData_pg_class {
        // SAFETY: an open relation has its catalog row.
        unsafe { &*(*self.raw()).rd_rel }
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
        self.class().relpersistence as u8 == pg_sys::RELPERSISTENCE_TEMP && unsafe { !(*self.raw()).rd_islocaltemp }
    }

    /// `pg_class.relkind`.
    pub fn kind(&self) -> u8 {
        self.class().relkind as u8
    }

    /// The name alone, for messages.
    pub fn name(&self) -> &str {
        text::name(&self.class().relname)
    }

    /// The name qualified and quoted, for queries.
    pub fn sql_name(&self) -> String {
        // SAFETY: the schema of an open relation exists.
        let schema = unsafe { text::from_c(pg_sys::get_namespace_name(self.class().relnamespace)) };
        format!("{}.{}", text::quote_identifier(&schema), text::quote_identifier(self.name()))
    }

    /// The same for a FROM clause that reads it as a foreign key does: with partitions, and without child tables.
    pub fn sql_name_as_referenced(&self) -> String {
        format!("{}{}", if self.kind() == b'p' { "" } else { "ONLY " }, self.sql_name())
    }

    pub fn shape(&self) -> Shape<'_> {
        // SAFETY: an open relation keeps its descriptor while its columns cannot change.
        unsafe { Shape::from_raw((*self.raw()).rd_att) }
    }

    pub fn traits(&self, column: usize) -> Traits {
        let attribute = self.shape().attribute(column);
        Traits {
            not_null: attribute.attnotnull,
            generated: attribute.attgenerated != 0,
            identity: attribute.attidentity != 0,
        }
    }

    /// The size of a table that has storage.
    pub fn pages(&self) -> u32 {
        assert!(self.kind() == pg_sys::RELKIND_RELATION);
        // SAFETY: the table is open.
        unsafe { pg_sys::RelationGetNumberOfBlocksInFork(self.raw(), pg_sys::ForkNumber::MAIN_FORKNUM) }
    }

    pub fn has_checks(&self) -> bool {
        self.class().relchecks > 0
    }

    /// Whether the current user owns it, directly or through a role.
    pub fn is_owned(&self) -> bool {
        // SAFETY: catalog look-ups.
        unsafe { pg_sys::has_privs_of_role(pg_sys::GetUserId(), self.owner()) }
    }

    /// Whether the current user has the SELECT privilege on the column of this name.
    pub fn may_select(&self, column: &str) -> bool {
        let (oid, user, select) = (self.oid(), current_user(), pg_sys::ACL_SELECT as pg_sys::AclMode);
        // SAFETY: catalog look-ups, of a column that exists.
        unsafe {
            pg_sys::pg_class_aclcheck(oid, user, select) == pg_sys::AclResult::ACLCHECK_OK
                || self.shape().find(column).is_some_and(|column| {
                    pg_sys::pg_attribute_aclcheck(oid, column as i16 + 1, user, select)
                        == pg_sys::AclResult::ACLCHECK_OK
                })
        }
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
    pub fn trigger_argument(&self, function: &str) -> Option<String> {
        // SAFETY: the descriptor, if any, has `numtriggers` triggers, each with `tgnargs` C strings. The look-ups
        // could rebuild it, so each trigger is read afresh, and the result is a copy.
        unsafe {
            let trigger = |index| {
                (*self.raw())
                    .trigdesc
                    .as_ref()
                    .filter(|all| index < all.numtriggers as usize)
                    .map(|all| &*all.triggers.add(index))
            };
            let ours = |oid| {
                text::from_c(pg_sys::get_func_name(oid)) == function
                    && pg_sys::get_func_namespace(oid) == pg_sys::get_namespace_oid(c"freshness".as_ptr(), true)
            };
            let index = (0..).map_while(|index| Some(trigger(index)?.tgfoid)).position(ours)?;
            trigger(index).map(|found| {
                if found.tgnargs == 1 { text::from_c(pg_sys::pstrdup(*found.tgargs)) } else { String::new() }
            })
        }
    }

    /// Deletes a row that this transaction has locked. No trigger fires, and no foreign key is checked.
    pub fn remove_tuple(&self, row: Row<'_>) {
        // SAFETY: the row is checked to be this table's.
        unsafe {
            assert!((*row.tuple).t_tableOid == self.oid());
            pg_sys::simple_table_tuple_delete(self.raw(), &raw mut (*row.tuple).t_self, pg_sys::GetActiveSnapshot());
        }
    }

    /// A column's default, ready to evaluate.
    pub fn default_of(&self, column: usize) -> Option<ColumnDefault> {
        let type_oid = self.shape().type_oid(column);
        // SAFETY: the steps by which COPY prepares a default, from a copy in a context of its own.
        unsafe {
            let expression = NonNull::new(pg_sys::build_column_default(self.raw(), column as c_int + 1))?.as_ptr();
            let (varies, home) = (pg_sys::contain_mutable_functions(expression), Scratch::new());
            let (state, context) = home.memory().enter(|| {
                let planned = pg_sys::expression_planner(pg_sys::copyObjectImpl(expression.cast()).cast());
                (pg_sys::ExecInitExpr(planned, std::ptr::null_mut()), pg_sys::CreateStandaloneExprContext())
            });
            let (len, by_value, _) = layout(type_oid);
            Some(ColumnDefault { varies, state, context, type_oid, len, by_value, _memory: home })
        }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        if self.owner.as_ref().is_some_and(Owner::must_close) {
            // SAFETY: we opened it.
            unsafe { pg_sys::relation_close(self.relation, pg_sys::NoLock as c_int) }
        }
    }
}

pub struct ColumnDefault {
    /// Whether it may give another value next time, as `now()` does.
    pub varies: bool,
    state: *mut pg_sys::ExprState,
    context: *mut pg_sys::ExprContext,
    type_oid: Oid,
    len: i16,
    by_value: bool,
    _memory: Scratch,
}

impl ColumnDefault {
    pub fn evaluate<'a>(&self, memory: Memory<'a>) -> Value<'a> {
        let mut null = false;
        // SAFETY: `ExecEvalExpr`, on an expression of the column's type. The result may point into the expression.
        unsafe {
            let datum =
                protect(|| (*self.state).evalfunc.map(|evaluate| evaluate(self.state, self.context, &mut null)));
            copy(memory, Value::from_raw(datum.filter(|_| !null), self.type_oid, memory), self.by_value, self.len).0
        }
    }
}

/// The table whose row type this is, if it is one.
pub fn of_row_type(type_oid: Oid) -> Option<Oid> {
    // SAFETY: a catalog look-up.
    Some(unsafe { pg_sys::get_typ_typrelid(type_oid) }).filter(|&oid| oid != Oid::INVALID)
}
