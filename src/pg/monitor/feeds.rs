//! `silence`, and what is asked of a row of `feed_histories`.

use pgrx::pg_extern;

use super::facts::{Facts, episodes, symptom_rows};
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::monitor::alarms::feed::{FeedHistory, dead_since};
use crate::model::monitor::series::{self, Series, start};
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

/// NULL unless the feed is long dead.
#[pg_extern(sql = false)]
fn feed_dead_since(last_change: Option<Timestamp>, at: Timestamp) -> Option<Timestamp> {
    dead_since(last_change, at)
}

fn history(feed: Composite<'_>, at: Timestamp) -> Result<FeedHistory> {
    feed.read(|row| {
        let facts = Facts(row);
        let (slots, changed): (Vec<Timestamp>, Vec<f64>) = (facts.get("slots")?, facts.get("changed")?);
        Ok(FeedHistory {
            first_seen: facts.get("first_seen")?,
            last_change: facts.get("last_change")?,
            changes: Series::new(slots.into_iter().zip(changed)),
            known_from: facts.get("known_from")?,
            episodes: episodes(facts.get("episodes")?),
            at,
        })
    })
}

/// `(state, window_start, seen, expected, floor, usual_day)`.
#[pg_extern(sql = false)]
fn judge_feed<'a>(
    call: Call<'a>,
    feed: Composite<'_>,
    checked_at: Option<Timestamp>,
    at: Timestamp,
) -> SqlResult<Record<'a>> {
    let history = history(feed, at)?;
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
    at: Timestamp,
) -> SqlResult<Rows<'a>> {
    let history = history(feed, at)?;
    Ok(symptom_rows(
        call,
        history.health(checked_at).silence.into_iter().chain(history.only_304s(confirmed.0, changed.0)),
    )?)
}

/// A row of `(hour, seen, usual)` for each whole hour.
#[pg_extern(sql = false)]
fn feed_hours<'a>(call: Call<'a>, feed: Composite<'a>, since: Timestamp, until: Timestamp) -> SqlResult<Rows<'a>> {
    let mut rows = Rows::new(call);
    for (hour, seen, usual) in history(feed, until)?.hours(since) {
        check_for_interrupts();
        rows.push(&[&hour, &seen, &usual]);
    }
    Ok(rows)
}
