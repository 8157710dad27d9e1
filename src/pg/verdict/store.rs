//! Where the policy's edits are kept, and each connection's cache of the policy.
//!
//! The cache rests on nothing but the rows that a statement can see. So it needs no trigger and no message, and is
//! right after a rollback, a restore or a logical apply, on a standby and in a parallel worker alike.

use std::cell::RefCell;
use std::rc::Rc;

use crate::model::error::{Kind, Result};
use crate::model::verdict::edit::Edit;
use crate::model::verdict::policy::{Policy, must_keep};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::extension::{catalog_exists, own_relation};
use crate::pg::sys::jsonb::JsonText;
use crate::pg::sys::snapshot::{ReadSnapshot, Statement, Visibility, scan};
use crate::pg::sys::spi::Query;

/// The last policy that this connection read.
struct Cached {
    /// While this holds, the table need not be read.
    visibility: Option<Visibility>,
    /// While the table holds this text, the policy need not be built.
    edits: String,
    policy: Rc<Policy>,
}

thread_local! {
    static CACHE: RefCell<Option<Cached>> = const { RefCell::new(None) };
}

/// The policy as one call site last saw it.
#[derive(Default)]
pub struct StatementPolicy(Option<(Statement, Rc<Policy>)>);

impl StatementPolicy {
    /// The policy of the current statement, which is the same for all its rows.
    #[inline(always)]
    pub fn get(&mut self) -> Result<&Policy> {
        let statement = Statement::current();
        if self.0.as_ref().is_none_or(|(seen, _)| *seen != statement) {
            self.0 = Some((statement, current()?));
        }
        Ok(&self.0.as_ref().expect("it was just set").1)
    }
}

/// The policy as committed when this statement began.
#[inline(never)]
pub fn current() -> Result<Rc<Policy>> {
    let visibility = Some(Statement::current().visibility());
    let known = CACHE.with_borrow(|cache| {
        cache.as_ref().filter(|cached| cached.visibility == visibility).map(|cached| cached.policy.clone())
    });
    known.map_or_else(|| read(ReadSnapshot::of_each_statement(), visibility), Ok)
}

/// The policy as committed by now, for a caller that may have waited for a lock.
pub fn latest() -> Result<Rc<Policy>> {
    read(ReadSnapshot::Latest, None)
}

/// Stores the edits that `plan` makes of the latest policy, and says whether there were any. Editors take turns.
pub fn edit(plan: impl FnOnce(&Policy) -> Result<Vec<Edit>>) -> Result<bool> {
    Query::volatile("LOCK TABLE freshness.policy_edit IN SHARE ROW EXCLUSIVE MODE").run();
    let edits = plan(&*latest()?)?;
    for edit in &edits {
        let json = serde_json::to_string(edit).expect("an edit has a JSON form");
        // A drop is written too, and only then deleted. Above READ COMMITTED, a DELETE would pass over a row that is
        // too new to see, whereas this raises a serialization failure.
        Query::volatile(
            "INSERT INTO freshness.policy_edit VALUES ($1, $2::json)
             ON CONFLICT (entry) DO UPDATE SET edit = excluded.edit",
        )
        .bind(edit.entry())
        .bind(json)
        .run();
        if !must_keep(edit) {
            Query::volatile("DELETE FROM freshness.policy_edit WHERE entry = $1").bind(edit.entry()).run();
        }
    }
    Ok(!edits.is_empty())
}

/// Reads the table, and builds the policy if the edits are not the cached ones.
fn read(under: ReadSnapshot, visibility: Option<Visibility>) -> Result<Rc<Policy>> {
    let mut edits = String::new();
    scan(local_table()?, under, |row| row.get("edit").map(|JsonText(edit)| edits.push_str(edit)))?;
    let policy = match CACHE.take() {
        Some(cached) if cached.edits == edits => cached.policy,
        _ => Rc::new(Policy::new(parse(&edits)?)?),
    };
    CACHE.set(Some(Cached { visibility, edits, policy: policy.clone() }));
    Ok(policy)
}

/// Edits from their JSON forms, laid end to end.
fn parse(edits: &str) -> Result<Vec<Edit>> {
    serde_json::Deserializer::from_str(edits).into_iter().collect::<Result<_, _>>().map_err(|error| {
        Kind::NotInPrerequisiteState
            .error(format!("freshness.policy_edit holds an unreadable edit: {error}"))
            .hint("Delete that row, and change the policy through its functions only.")
    })
}

/// The table on this server that holds the edits.
///
/// Under Citus, a reference table is an empty shell and its rows are in a local shard. A worker that has no such
/// shard would judge by the shipped policy, so it refuses.
fn local_table() -> Result<Oid> {
    let table = own_relation("policy_edit");
    if !catalog_exists("pg_dist_shard") {
        return Ok(table);
    }
    let placement = Query::stable(
        "SELECT (SELECT pg_catalog.min(shardid) FROM pg_catalog.pg_dist_shard
                 WHERE logicalrelid::pg_catalog.oid OPERATOR(pg_catalog.=) $1),
                EXISTS (SELECT FROM pg_catalog.pg_dist_local_group WHERE groupid OPERATOR(pg_catalog.<>) 0)",
    )
    .bind(table)
    .first(|row| Ok((row.get::<Option<i64>>(0)?, row.get::<bool>(1)?)))?;
    let local = match placement {
        Some((Some(shard), _)) => own_relation(&format!("policy_edit_{shard}")),
        Some((None, false)) => table,
        _ => Oid::INVALID,
    };
    if local == Oid::INVALID {
        return Err(Kind::NotInPrerequisiteState
            .error("this Citus node has no copy of the freshness policy")
            .hint("Call freshness.prepare_citus() on the coordinator. For a node that has no shards yet, call replicate_reference_tables()."));
    }
    Ok(local)
}
