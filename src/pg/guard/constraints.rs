//! What else the catalog says of a guarded table: its other indexes, the keys that refer to it, and its policies.

use crate::model::error::{Kind, Result};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

#[derive(Default)]
pub struct Constraints {
    /// Whether a write to one key can fail because of another key's row.
    pub order_matters: bool,
    /// Identity, serial and primary-key columns: unless they are the guard's key they are the table's own.
    pub surrogates: Vec<String>,
    /// The columns that foreign keys refer to.
    pub referenced: Vec<String>,
    /// Under row-level security, the columns that its policies read.
    pub policy_columns: Option<Vec<String>>,
}

impl Constraints {
    /// `written` are the columns that a write sets, the key's among them.
    pub fn of(table: Oid, key: Vec<String>, written: Vec<String>) -> Result<Self> {
        let sql = "SELECT order_matters, surrogates, referenced, policy_columns
                   FROM freshness_internal.guard_constraints($1, $2, $3)";
        let query = Query::volatile(sql).bind(table).bind(key).bind(written);
        let found = as_extension_owner(|| {
            query.first(|row| {
                Ok(Self {
                    order_matters: row.get(0)?,
                    surrogates: row.get(1)?,
                    referenced: row.get(2)?,
                    policy_columns: row.get(3)?,
                })
            })
        });
        Ok(found?.unwrap_or_default())
    }
}

/// Refuses to go on unless the guard's triggers will fire, on the table and on all of its partitions.
pub fn require_triggers(table: &Table) -> Result<()> {
    let query = Query::volatile("SELECT freshness_internal.silent_trigger($1)").bind(table.oid());
    let Some(cause) = as_extension_owner(|| query.first(|row| row.get::<Option<String>>(0)))?.flatten() else {
        return Ok(());
    };
    Err(Kind::NotInPrerequisiteState
        .error(format!("the guard on table \"{}\" is off: {cause}", table.name()))
        .hint("RESET session_replication_role, or call freshness.guard() again to enable its triggers."))
}
