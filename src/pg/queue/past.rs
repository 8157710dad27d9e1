//! `note_history` and `note_hazard`: starting an item from what was known before it was tracked.

use pgrx::pg_extern;

use super::items::{self, Items};
use super::learn;
use super::source::Source;
use crate::model::error::{Kind, Result, invalid};
use crate::model::queue::history::History;
use crate::model::queue::item::QueueItem;
use crate::model::queue::rules::Rules;
use crate::model::rate::hazard::{Hazard, Method};
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::learner::record::GapSums;
use crate::model::time::Timestamp;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::Text;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::memory;
use crate::pg::sys::summary::Stored;

/// Replaces what an item has learnt with what `teach` tells it.
fn start_from(
    source: &Source,
    key: &str,
    field_class: &str,
    at: Timestamp,
    teach: impl FnOnce(&mut QueueItem<'_>, &Rules) -> Result<()>,
) -> Result<()> {
    let untracked = || {
        Kind::UndefinedObject
            .error(format!("key \"{key}\" is not tracked for \"{field_class}\" at source \"{}\"", source.name))
            .hint("Call freshness.track first.")
    };
    let class = source.class_named(field_class)?.ok_or_else(untracked)?;
    // Until there is a plan, an item with a past is in no hurry.
    let (items, rules) = (Items::open()?, source.rules(&class, f64::INFINITY, at)?);
    memory::with_current(|memory| {
        let Locked::Yes(row) =
            items.by_key()?.lock(memory, &[class.id.into(), Value::text(memory, key)], true, |_| Ok(true))?
        else {
            return Err(untracked());
        };
        let mut item = items::read(row)?;
        item.history = History::default();
        teach(&mut item, &rules)?;
        items.save_moved(&mut items.agenda.entries()?, row, item).map(drop)
    })
}

/// Learns from past polls. A time in `changes` is a poll too, and NULL `changes`, as `array_agg` gives, are none.
#[pg_extern(sql = false)]
fn note_history(
    source: Text,
    key: Text,
    field_class: Text,
    polls: Elements<Timestamp>,
    changes: Option<Elements<Timestamp>>,
    at: Option<Timestamp>,
) -> SqlResult<()> {
    let (source, at) = (Source::named(&source)?, write_time(at)?);
    let changes = changes.map(Vec::from).into_iter().flatten().map(|time| (time, true));
    let mut polls: Vec<(Timestamp, bool)> = polls.0.into_iter().map(|time| (time, false)).chain(changes).collect();
    polls.sort_unstable_by_key(|&(time, changed)| (time, !changed));
    polls.dedup_by_key(|&mut (time, _)| time);
    let Some((&(first, _), &(last, _))) = polls.first().zip(polls.last()) else { return Ok(()) };
    first.checked("polls")?;
    if last.is_ahead_of(at) {
        raise(invalid("polls", "in the past", &last.to_rfc3339()));
    }
    let gaps = || polls.windows(2).map(|pair| (pair[0].0, pair[1].0, pair[1].1));
    let mut hazard = Hazard::default();
    gaps().try_for_each(|(since, until, changed)| hazard.add_poll(until - since, changed))?;

    Ok(start_from(&source, &key, &field_class, at, |item, rules| {
        item.rate = hazard.rate(Method::Smoothed).or(item.rate);
        let change = |(since, at, _)| Event::Changed(Change { at, last_seen: Some(since), values: (0, 0) });
        let changes = gaps().filter(|&(_, _, changed)| changed).map(change);
        let events = [Event::Restarted(first, GapSums::default())].into_iter().chain(changes);
        // What lies between this history and a later poll is not known.
        let resumed = item.polled_at.filter(|&polled_at| polled_at > last).map(|at| Event::Unwatched(last, at));
        if item.claimed_at.is_none() && item.attempts == 0 && item.polled_at < Some(last) {
            (item.polled_at, item.anchor) = (Some(last), None);
            item.due_at = item.next_due(rules, at);
        }
        learn::file(item.class_id, &events.chain(resumed).map(|event| (item.id, event)).collect())
    })?)
}

/// Learns a rate from a summary, which knows neither the hours nor the last poll.
#[pg_extern(sql = false)]
fn note_hazard(source: Text, key: Text, field_class: Text, summary: Stored<'_, Hazard>) -> SqlResult<()> {
    Ok(start_from(&Source::named(&source)?, &key, &field_class, write_time(None)?, |item, _| {
        let hazard = Hazard(summary);
        item.rate = hazard.rate(Method::Smoothed).or(item.rate);
        // An item that has never been polled is watched from its first poll.
        let at = item.polled_at.unwrap_or(Timestamp::UNIX_EPOCH);
        learn::file(item.class_id, &vec![(item.id, Event::Restarted(at, GapSums::from(&hazard.evidence())))])
    })?)
}
