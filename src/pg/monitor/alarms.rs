//! The checks behind the alarms, but for a feed's silence. Each `check_` function returns a row for each symptom.

use pgrx::pg_extern;

use super::facts::{self, Facts, symptom_rows};
use crate::model::error::Result;
use crate::model::monitor::alarms::audits::{self, AuditCounts};
use crate::model::monitor::alarms::endpoint::{self, Refusals};
use crate::model::monitor::alarms::levels::Level;
use crate::model::monitor::alarms::maintenance::{LastRun, Postponed};
use crate::model::monitor::alarms::queue::{self, Backlog, Outage};
use crate::model::monitor::alarms::snapshots::{self, Delay};
use crate::model::monitor::alarms::{self, Symptom, maintenance, stream, watermark};
use crate::model::monitor::drift::Drift;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, Encoded, NotNull, Text};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::summary::Stored;

/// Whether a level's history is worth gathering.
#[pg_extern(sql = false)]
fn level_is_suspect(
    alarm: Text,
    part: f64,
    whole: f64,
    days: Elements<f64>,
    episodes: Elements<Timestamp>,
    at: Timestamp,
) -> SqlResult<bool> {
    Ok(Level::of(&alarm)?.is_suspect(part, whole, days.0, &facts::episodes(episodes.0), at))
}

/// A rise in `parts` over `wholes`.
#[pg_extern(sql = false)]
fn check_level<'a>(
    call: Call<'a>,
    alarm: Text,
    slots: Elements<Timestamp>,
    parts: Elements<f64>,
    wholes: Elements<f64>,
    episodes: Elements<Timestamp>,
    at: Timestamp,
) -> SqlResult<Rows<'a>> {
    Ok(symptom_rows(
        call,
        Level::of(&alarm)?.check(&triples(slots.0, parts.0, wholes.0), &facts::episodes(episodes.0), at),
    )?)
}

/// One stratum's audits, newest first.
#[pg_extern(sql = false)]
fn check_drift<'a>(
    call: Call<'a>,
    starts: Elements<Timestamp>,
    summaries: Elements<Stored<'a, Drift>>,
) -> SqlResult<Rows<'a>> {
    let summaries = summaries.0.iter().inspect(|_| check_for_interrupts()).map(|summary| &summary[..]);
    Ok(symptom_rows(call, audits::check_drift(&starts.0, summaries)?)?)
}

/// One field class's audits.
#[pg_extern(sql = false)]
fn check_findings(
    call: Call<'_>,
    starts: Elements<Timestamp>,
    ends: Elements<Timestamp>,
    samples: Elements<i64>,
    losses: Elements<i64>,
    transforms: Elements<i64>,
) -> SqlResult<Rows<'_>> {
    let counts = starts.0.into_iter().zip(ends.0).zip(triples(samples.0, losses.0, transforms.0));
    let counts = counts.map(|((first, last), (samples, losses, transforms))| AuditCounts {
        first,
        last,
        samples,
        losses,
        transforms,
    });
    Ok(symptom_rows(call, audits::check_findings(&Vec::from_iter(counts)))?)
}

/// The instant around which `check_snapshots` needs last week's snapshots; NULL if it needs none.
#[pg_extern(sql = false)]
fn snapshot_last_week(times: Elements<Timestamp>, at: Timestamp) -> Option<Timestamp> {
    Delay::find(&times.0, at).map(|delay| delay.last_week())
}

/// `times` are newest first, and the counts are the newest's.
#[pg_extern(sql = false)]
fn check_snapshots(
    call: Call<'_>,
    times: Elements<Timestamp>,
    rows: NotNull<i64>,
    live_rows: NotNull<i64>,
    paused_at: Option<Timestamp>,
    resumed_at: Option<Timestamp>,
    at: Timestamp,
) -> SqlResult<Rows<'_>> {
    let last_week = paused_at.zip(resumed_at).map(|(start, end)| start..end);
    let round = times.0.first().and_then(|&last| snapshots::check_size(last, rows.0, live_rows.0));
    Ok(symptom_rows(call, round.into_iter().chain(Delay::find(&times.0, at).and_then(|delay| delay.check(last_week))))?)
}

/// One source of the queue.
#[pg_extern(sql = false)]
fn check_source<'a>(call: Call<'a>, source: Composite<'a>, at: Timestamp) -> SqlResult<Rows<'a>> {
    Ok(symptom_rows(call, source.read(|row| source_symptoms(Facts(row), at))?)?)
}

fn source_symptoms(facts: Facts<'_>, at: Timestamp) -> Result<Vec<Symptom>> {
    let mut found = Vec::new();
    let has_items = facts.get::<i64>("items")? > 0;
    if let Some(since) = facts.get("down_since")? {
        let outage = Outage {
            since,
            breaker: facts.get("breaker")?,
            last_status: facts.get("last_failure_status")?,
            next_probe_at: facts.get("next_probe_at")?,
            paused_until: facts.get("paused_until")?,
        };
        found.extend(outage.check(at));
    } else if has_items {
        found.extend(backlog(facts)?.check(at));
    }
    if let (Some(since), Some(until)) = (facts.get("paused_since")?, facts.get("paused_until")?) {
        found.extend(queue::check_pause(since, until, at));
    }
    if let Some(since) = facts.get("short_since")? {
        found.push(queue::shortfall(since, facts.get("needed_per_day")?, facts.get("allowance_per_day")?, at));
    }
    if let Some(since) = facts.get("not_modified_since")? {
        found.extend(queue::check_304s(since, facts.get("not_modified")?, at));
    }
    if let (true, Some(first), Some(latest)) = (has_items, facts.get("lapsed_since")?, facts.get("lapsed_at")?) {
        found.extend(queue::check_leases(first, latest, at));
    }
    Ok(found)
}

fn backlog(facts: Facts<'_>) -> Result<Backlog> {
    Ok(Backlog {
        due_at: facts.get("due_at")?,
        claimed_at: facts.get("claimed_at")?,
        open_since: facts.get("stopped_since")?,
        set_at: facts.get("set_at")?,
        paused_until: facts.get("paused_until")?,
        max_interval: facts.get("max_interval")?,
        cost: facts.get("cost")?,
        requests_per_second: facts.get("requests_per_second")?,
        requests_per_day: facts.get("requests_per_day")?,
        burst: facts.get("burst")?,
        reserve: facts.get("reserve")?,
        tokens: facts.get("tokens")?,
        refilled_at: facts.get("refilled_at")?,
        day_ends_at: facts.get::<Option<_>>("day_ends_at")?.unwrap_or(Timestamp::NEG_INFINITY),
        spent_today: facts.get("spent_today")?,
        claimed_today: facts.get("claimed_today")?,
    })
}

/// The endpoints of one feed.
#[pg_extern(sql = false)]
fn check_endpoint<'a>(call: Call<'a>, endpoint: Composite<'a>, at: Timestamp) -> SqlResult<Rows<'a>> {
    Ok(symptom_rows(call, endpoint.read(|row| endpoint_symptoms(Facts(row), at))?)?)
}

fn endpoint_symptoms(facts: Facts<'_>, at: Timestamp) -> Result<Vec<Symptom>> {
    let mut found = Vec::from_iter(facts.get::<Option<&str>>("problem")?.map(|cause| endpoint::misfit(cause, at)));
    if let (Some(since), Some(last_at)) = (facts.get("failing_since")?, facts.get("last_failure_at")?) {
        found.extend(
            Refusals { items: facts.get("failing")?, failures: facts.get("failures")?, since, last_at }.check(at),
        );
    }
    Ok(found)
}

/// One stream's gaps.
#[pg_extern(sql = false)]
fn check_stream(
    call: Call<'_>,
    opened_at: Elements<Timestamp>,
    first_missing: Elements<i64>,
    last_missing: Elements<i64>,
    at: Timestamp,
) -> SqlResult<Rows<'_>> {
    Ok(symptom_rows(call, stream::check(&triples(opened_at.0, first_missing.0, last_missing.0), at))?)
}

/// One feed's watermark.
#[pg_extern(sql = false)]
fn check_watermark(
    call: Call<'_>,
    as_of: Timestamp,
    advanced_at: Timestamp,
    longest_pause: Span,
    at: Timestamp,
) -> SqlResult<Rows<'_>> {
    Ok(symptom_rows(call, watermark::check(as_of, advanced_at, longest_pause, at))?)
}

/// The last run of `maintain`, if there was one.
#[pg_extern(sql = false)]
fn check_maintenance<'a>(call: Call<'a>, facts: Composite<'a>, at: Timestamp) -> SqlResult<Rows<'a>> {
    let symptom = facts.read(|row| -> Result<_> {
        let facts = Facts(row);
        Ok(maintenance::check(facts.get("needed_since")?, last_run(facts)?, at))
    })?;
    Ok(symptom_rows(call, symptom)?)
}

fn last_run(facts: Facts<'_>) -> Result<Option<LastRun>> {
    let Some(at) = facts.get("run_at")? else { return Ok(None) };
    let backlog = match (facts.get("behind_since")?, facts.get("first_postponed")?) {
        (Some(since), Some(first)) => Some(Postponed { since, tasks: facts.get("postponed")?, first }),
        _ => None,
    };
    Ok(Some(LastRun { at, failures: facts.get("problems")?, backlog }))
}

/// Whether `alarms` leaves a symptom out.
#[pg_extern(sql = false)]
fn alarm_is_routine(
    alarm: Text,
    is_of_feed: bool,
    since: Timestamp,
    episodes: Elements<Timestamp>,
    at: Timestamp,
) -> bool {
    alarms::is_routine(&alarm, is_of_feed, since, &facts::episodes(episodes.0), at)
}

/// Whose problem a symptom is.
#[pg_extern(sql = false)]
fn alarm_owner(alarm: Text, usual: Text, feed_is_silent: bool) -> Encoded<String> {
    Encoded(alarms::owner(&alarm, &usual, feed_is_silent).to_owned())
}

/// Three columns as rows.
fn triples<A, B, C>(first: Vec<A>, second: Vec<B>, third: Vec<C>) -> Vec<(A, B, C)> {
    first.into_iter().zip(second).zip(third).map(|((first, second), third)| (first, second, third)).collect()
}
