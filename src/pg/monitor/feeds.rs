//! `silence`, and what is asked of a row of `feed_histories`.

use super::facts::{Facts, episodes, symptom_rows};
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::monitor::alarms::feed::{FeedHistory, dead_since};
use crate::model::monitor::series::{self, Series, start};
use crate::model::monitor::silence::{Baseline, check_count};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::rows::{Record, Rows};

export!(silence, baseline_start, feed_dead_since, judge_feed, check_feed, feed_hours);

/// `(expected, floor, silent)`. A NULL `seen` is what a sum over no rows gives, so it is zero: the deadest of feeds.
fn silence<'a>(seen: Option<i64>, history: Option<Vec<Option<i64>>>, confidence: Option<f64>) -> Result<Record<'a, 3>> {
    let confidence = confidence.map_or(Ok(Confidence::ALARM), Confidence::new)?;
    let seen = check_count(seen.unwrap_or(0), "seen")?;
    let history = history.into_iter().flatten().flatten().map(|count| check_count(count, "history"));
    let baseline = Baseline::of(&history.collect::<Result<Vec<_>>>()?);
    let (expected, floor) = baseline.map(|baseline| (baseline.expected, baseline.floor(confidence))).unzip();
    Ok(Record([
        expected.into(),
        floor.map(|floor| floor as i64).into(),
        floor.is_some_and(|floor| seen < floor).into(),
    ]))
}

/// How far back a history must be gathered.
fn baseline_start(at: Timestamp, open_since: Option<Timestamp>) -> Result<Timestamp> {
    Ok(series::baseline_start(at, open_since))
}

/// NULL unless the feed is long dead.
fn feed_dead_since(last_change: Option<Timestamp>, at: Timestamp) -> Result<Option<Timestamp>> {
    Ok(dead_since(last_change, at))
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
fn judge_feed(feed: Composite<'_>, checked_at: Option<Timestamp>, at: Timestamp) -> Result<Record<'_, 6>> {
    let history = history(feed, at)?;
    let health = history.health(checked_at);
    Ok(Record([
        health.state.into(),
        health.window.map(|window| start(window.from)).into(),
        health.window.map(|window| window.seen).into(),
        health.window.map(|window| window.expected).into(),
        health.window.map(|window| window.floor).into(),
        history.usual_day().into(),
    ]))
}

/// `confirmed` and `changed` are the last day's counts.
fn check_feed<'a>(
    call: Call<'a>,
    feed: Composite<'a>,
    confirmed: f64,
    changed: f64,
    checked_at: Option<Timestamp>,
    at: Timestamp,
) -> Result<Rows<'a>> {
    let history = history(feed, at)?;
    symptom_rows(call, history.health(checked_at).silence.into_iter().chain(history.only_304s(confirmed, changed)))
}

/// A row of `(hour, seen, usual)` for each whole hour.
fn feed_hours<'a>(call: Call<'a>, feed: Composite<'a>, since: Timestamp, until: Timestamp) -> Result<Rows<'a>> {
    let mut rows = Rows::new(call);
    for (hour, seen, usual) in history(feed, until)?.hours(since) {
        check_for_interrupts();
        rows.push(&[hour.into(), seen.into(), usual.into()]);
    }
    Ok(rows)
}
