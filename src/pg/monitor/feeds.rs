//! `silence`, and what is asked of a row of `feed_history`.

use pgrx::pg_extern;

use super::facts::{Facts, episodes, symptom_rows};
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::monitor::alarms::feed::{FeedHistory, PassedSilence};
use crate::model::monitor::packing;
use crate::model::monitor::series::{self, Series, slot, start};
use crate::model::monitor::silence::{Baseline, check_count};
use crate::model::time::Timestamp;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, NotNull};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::{Record, Rows};

/// `(expected, floor, silent)`. A NULL `seen` is what a sum over no rows gives, so it is zero: the deadest of feeds.
#[pg_extern(sql = false)]
fn silence<'a>(
    call: Call<'a>,
    seen: Option<i64>,
    history: Option<Elements<Option<i64>>>,
    confidence: Option<f64>,
) -> SqlResult<Record<'a>> {
    let confidence = confidence.map_or(Ok(Confidence::ALARM), Confidence::new)?;
    let seen = check_count(seen.unwrap_or(0), "seen")?;
    let history = history.map(Vec::from).into_iter().flatten().flatten().map(|count| check_count(count, "history"));
    let baseline = Baseline::of(&history.collect::<Result<Vec<_>>>()?);
    let (expected, floor) = baseline.map(|baseline| (baseline.expected, baseline.floor(confidence))).unzip();
    Ok(call.record(&[&expected, &floor.map(|floor| floor as i64), &floor.is_some_and(|floor| seen < floor)]))
}

/// How far back a history must be gathered.
#[pg_extern(sql = false)]
fn baseline_start(at: Timestamp, open_since: Option<Timestamp>) -> Timestamp {
    series::baseline_start(at, open_since)
}

/// A week's packed changes, with the counts of these slots set anew.
#[pg_extern(sql = false)]
fn pack_week(old: Option<&[u8]>, slots: Elements<Timestamp>, changed: Elements<f64>) -> SqlResult<Vec<u8>> {
    Ok(packing::pack(old, slots.0.into_iter().map(slot).zip(changed.0))?)
}

/// From a row of `feed_history`.
fn history(feed: Composite<'_>) -> Result<FeedHistory> {
    feed.read(|row| {
        let facts = Facts(row);
        let at = facts.get("until")?;
        // Slots from `unpacked_from` on may have grown since they were packed, and come as rows.
        let packed_until = slot(facts.get("unpacked_from")?).min(slot(at) + 1);
        let mut changes = Vec::new();
        for week in facts.get::<Vec<&[u8]>>("weeks")?.into_iter().rev() {
            changes.extend(packing::unpack(week)?);
        }
        changes.retain(|change| change.0 < packed_until);
        let (slots, changed): (Vec<Timestamp>, Vec<f64>) = (facts.get("slots")?, facts.get("changed")?);
        changes.extend(slots.into_iter().map(slot).zip(changed));
        let changes = Series::of_slots(changes);
        Ok(FeedHistory {
            first_seen: facts.get("first_seen")?,
            // The exact time is known unless its slot has been pruned.
            last_change: changes.entries().last().map(|last| start(last.0)).max(facts.get("last_change")?),
            changes,
            idle_slots: facts.get::<Vec<Timestamp>>("idle_slots")?.into_iter().map(slot).collect(),
            since: facts.get("since")?,
            episodes: episodes(facts.get("episodes")?),
            at,
        })
    })
}

/// `(state, window_start, seen, expected, floor, usual_day)`.
#[pg_extern(sql = false)]
fn judge_feed<'a>(call: Call<'a>, feed: Composite<'_>, checked_at: Option<Timestamp>) -> SqlResult<Record<'a>> {
    let history = history(feed)?;
    let health = history.health(checked_at);
    Ok(call.record(&[
        &health.state,
        &health.window.map(|window| start(window.from)),
        &health.window.map(|window| window.seen),
        &health.window.map(|window| window.expected),
        &health.window.map(|window| window.floor),
        &history.usual_day(),
    ]))
}

/// `confirmed` and `changed` are the last day's counts.
#[pg_extern(sql = false)]
fn check_feed<'a>(
    call: Call<'a>,
    feed: Composite<'a>,
    confirmed: NotNull<f64>,
    changed: NotNull<f64>,
    checked_at: Option<Timestamp>,
) -> SqlResult<Rows<'a>> {
    let history = history(feed)?;
    Ok(symptom_rows(
        call,
        history.health(checked_at).silence.into_iter().chain(history.only_304s(confirmed.0, changed.0)),
    )?)
}

/// A row of `(since, raised_at, cleared_at, problem)` for each silence that has come and gone since `checked_at`.
#[pg_extern(sql = false)]
fn passed_silences<'a>(call: Call<'a>, feed: Composite<'a>, checked_at: Timestamp) -> SqlResult<Rows<'a>> {
    let mut rows = Rows::new(call);
    for PassedSilence { symptom, open } in history(feed)?.passed_silences(checked_at) {
        rows.push(&[&symptom.since, &open.start, &open.end, &symptom.problem]);
    }
    Ok(rows)
}

/// A row of `(hour, seen, usual)` for each whole hour.
#[pg_extern(sql = false)]
fn feed_hours<'a>(call: Call<'a>, feed: Composite<'a>) -> SqlResult<Rows<'a>> {
    let mut rows = Rows::new(call);
    for (hour, seen, usual) in history(feed)?.hours() {
        check_for_interrupts();
        rows.push(&[&hour, &seen, &usual]);
    }
    Ok(rows)
}
