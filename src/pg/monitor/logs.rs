//! The two writers of private tables that must know who is calling, or be cheap when they write nothing.

use pgrx::pg_extern;

use crate::model::error::Kind;
use crate::model::monitor::bounds::check_share;
use crate::model::time::{Span, Timestamp};
use crate::pg::shards;
use crate::pg::sys::backend::{is_read_only, random, wall_time};
use crate::pg::sys::call::Text;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;

/// Two such names fit in an index entry.
const LONGEST_NAME: usize = 1000;

const LOG_READ: &str =
    "INSERT INTO freshness.read_entry VALUES (freshness_internal.instant($1, NULL), $2, $3, $4, $5, $6)";

const STORE_AUDIT: &str = "
    WITH stored AS (
        INSERT INTO freshness.audit_entry
        SELECT (SELECT (freshness_internal.guard_of($1)).guard_id), freshness_internal.instant($3, NULL), coalesce(copy, 0), p_wrong, weight,
               finding, in_budget, freshness_internal.source_key(source), field_class, stratum, kept.*
        FROM jsonb_to_recordset($2) s (copy bigint, p_wrong float8, weight float8, finding freshness.finding,
            in_budget boolean, source text, field_class text, stratum text, key jsonb, served jsonb, actual jsonb)
        LEFT JOIN LATERAL (SELECT key, served, actual WHERE finding <> 'correct') kept ON true
        WHERE finding IS NOT NULL
        RETURNING *)
    -- What the reports could not sum up is refused here.
    SELECT freshness.drift_agg(finding, in_budget, p_wrong, weight), (
        SELECT count(freshness_internal.suspend_watermark(l.guard_id, l.source, l.field_class, $3))
        FROM (SELECT DISTINCT guard_id, source, field_class FROM stored WHERE finding = 'loss') l)
    FROM stored";

/// Every call checks its arguments, so that a mistake does not wait for the one call in a hundred that writes.
#[pg_extern(sql = false)]
fn log_read(
    field_class: Text,
    decision: Text,
    age: Option<Span>,
    budget: Span,
    sample: Option<f64>,
    at: Option<Timestamp>,
) -> SqlResult<()> {
    let sample = check_share(sample.unwrap_or(0.01), "sample")?;
    let longest = field_class.len().max(decision.len());
    if longest > LONGEST_NAME {
        raise(
            Kind::LimitExceeded
                .error(format!("name of {longest} bytes is too long"))
                .hint(format!("Pass a field class and a decision of at most {LONGEST_NAME} bytes each.")),
        );
    }
    if !is_read_only() && random() < sample {
        shards::require_coordinator("log a read")?;
        let query = Query::volatile(LOG_READ).bind(at.unwrap_or_else(wall_time)).bind(age).bind(budget).bind(sample);
        as_extension_owner(|| query.bind(field_class.to_lowercase()).bind(decision.to_lowercase()).run());
    }
    Ok(())
}

/// Findings about a table may come only from a role that can read it.
#[pg_extern(sql = false)]
fn store_audit(target: Oid, samples: Json, at: Timestamp) -> SqlResult<()> {
    let check = Query::stable("SELECT pg_catalog.has_table_privilege($1, 'SELECT') IS TRUE").bind(target);
    if check.first(|row| row.get(0))? != Some(true) {
        raise(
            Kind::InsufficientPrivilege
                .error(format!("permission denied to audit the table with OID {}", target.to_u32()))
                .hint("An auditor needs SELECT on the whole table."),
        );
    }
    as_extension_owner(|| Query::volatile(STORE_AUDIT).bind(target).bind(samples).bind(at).run());
    Ok(())
}
