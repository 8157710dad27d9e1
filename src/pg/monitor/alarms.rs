//! `silence`, and the judgements behind the alarms. SQL gathers each history into arrays.

use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::monitor::breach::breach;
use crate::model::monitor::drift::Drift;
use crate::model::monitor::rhythm::{Judged, Pulse, Rhythm};
use crate::model::monitor::rise::{Gauge, Measure};
use crate::model::monitor::series::{HOUR, Past, Series, Slot, slot, start};
use crate::model::monitor::silence::{Baseline, check_count};
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::rows::{Record, Rows};
use crate::pg::sys::summary::Stored;

export!(silence, judge_silence, like_periods, judge_rise, judge_drift);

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

/// Pairs each slot with its amount.
fn series(slots: &[Timestamp], amounts: Vec<f64>) -> Series {
    Series::new(slots.iter().copied().zip(amounts))
}

/// `incidents` holds a start and an end for each. The first slot may have been seen only in part.
fn past(known_from: Timestamp, incidents: &[Timestamp]) -> Past {
    let incidents = incidents.as_chunks().0.iter().map(|&[from, to]| slot(from)..slot(to) + 1).collect();
    Past { known_from: slot(known_from) + 1, incidents }
}

/// `(state, since, window_start, seen, expected, floor)`. `since` is NULL for an alarm that was already open.
#[expect(clippy::too_many_arguments, reason = "they are the SQL function's")]
fn judge_silence<'a>(
    slots: Vec<Timestamp>,
    changed: Vec<f64>,
    known_from: Timestamp,
    incidents: Vec<Timestamp>,
    judged_at: Option<Timestamp>,
    raised_at: Option<Timestamp>,
    cleared_at: Option<Timestamp>,
    at: Timestamp,
) -> Result<Record<'a, 6>> {
    let rhythm = Rhythm { changes: &series(&slots, changed), past: &past(known_from, &incidents) };
    let [judged, cleared] = [judged_at, cleared_at].map(|time| time.map_or(Slot::MIN, slot));
    let (pulse, since) = rhythm.follow(Judged { at: judged, raised: raised_at.map(slot), cleared }, slot(at));
    let (state, reading) = match pulse {
        Pulse::Learning => ("learning", None),
        Pulse::Quiet(reading) => ("quiet", Some(reading)),
        Pulse::Alive(reading) => ("alive", Some(reading)),
        Pulse::Silent(reading) => ("silent", Some(reading)),
    };
    Ok(Record([
        state.into(),
        since.map(start).into(),
        reading.map(|reading| start(reading.from)).into(),
        reading.map(|reading| reading.seen).into(),
        reading.map(|reading| reading.expected).into(),
        reading.map(|reading| reading.floor).into(),
    ]))
}

/// A row of `(start, seen, usual)` for the `hours` from each of `starts`.
fn like_periods(
    call: Call,
    slots: Vec<Timestamp>,
    changed: Vec<f64>,
    known_from: Timestamp,
    incidents: Vec<Timestamp>,
    starts: Vec<Timestamp>,
    hours: i32,
) -> Result<Rows> {
    let rhythm = Rhythm { changes: &series(&slots, changed), past: &past(known_from, &incidents) };
    let mut rows = Rows::new(call);
    for from in starts {
        check_for_interrupts();
        let period = slot(from)..slot(from) + i64::from(hours) * HOUR;
        rows.push(&[from.into(), rhythm.changes.sum(&period).into(), rhythm.usual(period).into()]);
    }
    Ok(rows)
}

/// `(since, seen, usual)`, or NULL if all is well.
#[expect(clippy::too_many_arguments, reason = "they are the SQL function's")]
fn judge_rise<'a>(
    slots: Vec<Timestamp>,
    parts: Vec<f64>,
    wholes: Vec<f64>,
    known_from: Timestamp,
    incidents: Vec<Timestamp>,
    is_share: bool,
    harmless: f64,
    at: Timestamp,
) -> Result<Option<Record<'a, 3>>> {
    let gauge = Gauge {
        measure: if is_share { Measure::Share } else { Measure::Mean },
        parts: &series(&slots, parts),
        wholes: &series(&slots, wholes),
        past: &past(known_from, &incidents),
        harmless,
    };
    Ok(gauge.rise(slot(at)).map(|rise| Record([start(rise.since).into(), rise.seen.into(), rise.usual.into()])))
}

/// `(latest, samples, rate, expected)`, or NULL if all is well.
fn judge_drift(audits: Vec<Stored<Drift>>) -> Result<Option<Record<4>>> {
    let audits = audits.iter().inspect(|_| check_for_interrupts()).map(|audit| &audit[..]);
    Ok(breach(audits)?.map(|breach| {
        let (summary, latest) = (breach.summary, breach.audits as i32);
        let samples = summary.in_budget_samples() as i64;
        Record([latest.into(), samples.into(), summary.rate().into(), summary.expected().into()])
    }))
}
