//! `learn`: folds what is new in a guarded table and its log into the learner's store.

use pgrx::pg_extern;

use super::harm::Harms;
use super::history::{History, LogMark};
use super::pass::{Pass, Place};
use super::unfinished::Unfinished;
use crate::model::error::{Kind, Result};
use crate::model::rate::learner::stored;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup;
use crate::pg::sys::backend::{random_id, unique_id, wall_time};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Record;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

pub const DEFAULT_HISTORY: Span = Span::seconds(28 * 86_400);

/// Waits for any other run on this guard, and says whether this one can build on the last.
const LOCK: &str = "
    INSERT INTO freshness.learning AS l (guard_id, learnt_at, time_zone) VALUES ($1, $2, $3)
    ON CONFLICT (guard_id) DO UPDATE SET time_zone = coalesce($3, l.time_zone)
    RETURNING time_zone, (learnt_at <= $2 AND history = $4 AND log_began = $5) IS TRUE, learnt_at, log_mark";
const SAVE: &str = "
    UPDATE freshness.learning SET (learnt_at, history, log_began, run, log_mark) = ($2, $3, $4, $5, $6) WHERE guard_id = $1";

/// What the last run left.
#[derive(Default)]
struct LastRun {
    zone: Option<TimeZone>,
    /// `None` if this run must start afresh.
    learnt_at: Option<Timestamp>,
    mark: Option<LogMark>,
}

/// Learns every bucket of a table, and returns the number of rates.
#[pg_extern(sql = false)]
fn learn(
    target: NotNull<Oid>,
    history: Option<Span>,
    at: Option<Timestamp>,
    time_zone: Option<Text>,
) -> SqlResult<i64> {
    let window = Window::new(history.unwrap_or(DEFAULT_HISTORY), at.unwrap_or_else(wall_time))?;
    let named_zone = time_zone.as_deref().map(TimeZone::named).transpose()?;
    Ok(learn_until(target.0, window, named_zone, Timestamp::INFINITY)?.0)
}

/// Learns until about a deadline, and goes on from there at the next call. Gives the rates, and whether that was all.
#[pg_extern(sql = false)]
fn learn_share(
    call: Call<'_>,
    target: Oid,
    history: Span,
    at: Timestamp,
    deadline: Timestamp,
) -> SqlResult<Record<'_>> {
    let (rates, is_done) = learn_until(target, Window::new(history, at)?, None, deadline)?;
    Ok(call.record(&[&rates, &is_done]))
}

fn learn_until(target: Oid, window: Window, named_zone: Option<TimeZone>, deadline: Timestamp) -> Result<(i64, bool)> {
    let table = Table::open(target)?;
    if !table.is_owned() {
        return Err(Kind::InsufficientPrivilege
            .error(format!("must be owner of table \"{}\" to learn its rates", table.name()))
            .hint("Run this as the table's owner, or leave it to freshness.maintain()."));
    }
    let guard = lookup::required(&table)?;
    let last = as_extension_owner(|| begin(&table, &guard, window, named_zone))?;
    // With no deadline there is no reason to go on with an earlier pass: this one covers all that it would have.
    let unfinished = Unfinished::of_guard(guard.id());
    let (window, (mark, place)) = match last.learnt_at.zip(unfinished.take()?).filter(|_| deadline.is_finite()) {
        Some((learnt_at, kept)) => (Window::new(window.length(), learnt_at)?, kept),
        None => (window, (LogMark { at: wall_time(), id: unique_id() }, Place::default())),
    };

    let harms = Harms::latest(&guard)?;
    let harms = harms.to_learn(guard.classes.len());
    let history = History { table: &table, guard: &guard, harms: &harms, window, last_pass: last.mark };
    let mut pass = Pass { history, zone: last.zone.unwrap_or_else(TimeZone::current), place };
    let (rates, is_done) = pass.advance(deadline)?;
    if !is_done {
        unfinished.keep(&(mark, &pass.place));
    }
    let mark = if is_done { Some(mark) } else { last.mark }.as_ref().map(stored::encode);
    let query = Query::volatile(SAVE).bind(guard.id()).bind(window.end).bind(window.length());
    as_extension_owner(|| query.bind(guard.settings.log_began()).bind(random_id()).bind(mark.as_deref()).run());
    Ok((rates, is_done))
}

/// Takes the guard's lock, and forgets what this run cannot build on.
fn begin(table: &Table, guard: &Guard, window: Window, named_zone: Option<TimeZone>) -> Result<LastRun> {
    require_log(table, guard)?;
    let query = Query::volatile(LOCK).bind(guard.id()).bind(window.end).bind(named_zone.map(TimeZone::name));
    let last = query.bind(window.length()).bind(guard.settings.log_began()).first(|row| {
        let zone = row.get::<Option<&str>>(0)?.map(TimeZone::named).transpose()?;
        let mark = row.get::<Option<&[u8]>>(3)?.map(stored::decode).transpose()?;
        Ok(if row.get(1)? {
            LastRun { zone, learnt_at: row.get(2)?, mark }
        } else {
            LastRun { zone, ..LastRun::default() }
        })
    });
    let last = last?.unwrap_or_default();
    if last.learnt_at.is_none() {
        Query::volatile("SELECT freshness_internal.forget_rates($1, NULL)").bind(guard.id()).run();
    }
    Ok(last)
}

/// Refuses a table that has no history of its own.
pub fn require_log(table: &Table, guard: &Guard) -> Result<()> {
    if !guard.settings.log_changes {
        return Err(Kind::NotInPrerequisiteState
            .error(format!("the guard on table \"{}\" keeps no change log", table.name()))
            .hint("Call freshness.guard() again with log_changes => true."));
    }
    require_claim(table, guard)
}

/// Refuses a partition of a guarded table, and a copy of one.
pub(super) fn require_claim(table: &Table, guard: &Guard) -> Result<()> {
    let sql = "SELECT FROM freshness.guard_claim WHERE guard_id = $1 AND target::oid = $2";
    if Query::stable(sql).bind(guard.id()).bind(table.oid()).run() == 0 {
        return Err(Kind::WrongObjectType
            .error(format!("the guard on \"{}\" belongs to another table", table.name()))
            .hint("Name the table that was guarded, not a partition or a copy of it."));
    }
    Ok(())
}
