//! The parts of `feed_health_at` and of the report that look at one feed at a time.
//!
//! `feed_health_at` is inlined, so that a condition on the table or the source picks its feeds before any is judged. Its
//! parts then run as the caller. Each checks that the caller may use the whole, and only then reads as the owner.

use pgrx::pg_extern;

use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::call::{AnyArg, Call};
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;

const HEALTH: &str = "freshness.feed_health_at(pg_catalog.timestamptz)";
const RHYTHM: &str = "freshness.feed_rhythm(pg_catalog.timestamptz, pg_catalog.interval)";

/// `known_feeds`.
#[pg_extern(sql = false)]
fn watched_feeds(call: Call<'_>, at: Timestamp) -> SqlResult<Rows<'_>> {
    Ok(relay(call, HEALTH, Query::stable("SELECT * FROM freshness_internal.known_feeds($1)").bind(at), 6)?)
}

/// `health_of`.
#[pg_extern(sql = false)]
fn watched_health<'a>(call: Call<'a>, feed: AnyArg<'a>, at: Timestamp) -> SqlResult<Rows<'a>> {
    let query = Query::stable("SELECT * FROM freshness_internal.health_of($1, $2)");
    Ok(relay(call, HEALTH, query.bind(feed.value()).bind(at), 13)?)
}

/// `hours_of`.
#[pg_extern(sql = false)]
fn watched_hours<'a>(call: Call<'a>, feed: AnyArg<'a>, at: Timestamp, period: Span) -> SqlResult<Rows<'a>> {
    let query = Query::stable("SELECT * FROM freshness_internal.hours_of($1, $2, $3)");
    Ok(relay(call, RHYTHM, query.bind(feed.value()).bind(at).bind(period), 3)?)
}

/// The rows of `query`, for a caller who may execute `function`.
fn relay<'a>(call: Call<'a>, function: &str, query: Query<'_>, columns: usize) -> Result<Rows<'a>> {
    let check = Query::stable("SELECT pg_catalog.has_function_privilege($1, 'EXECUTE')").bind(function);
    if check.first(|row| row.get(0))? != Some(true) {
        return Err(Kind::InsufficientPrivilege
            .error(format!("permission denied for function {function}"))
            .hint("It takes the monitor duty; see freshness.grant_duty()."));
    }
    let mut rows = Rows::new(call);
    as_extension_owner(|| {
        query.map(|row| {
            let values = Vec::from_iter((0..columns).map(|column| row.value(column)));
            rows.push(&Vec::from_iter(values.iter().map(|value| value as &dyn ToValue)));
            Ok(())
        })
    })?;
    Ok(rows)
}
