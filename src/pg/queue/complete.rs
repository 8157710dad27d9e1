//! `complete` and `complete_many`. While all goes well they leave the gate alone, so workers do not wait in line.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use pgrx::pg_extern;

use super::gate::{Gate, GateReport};
use super::items::{self, Items};
use super::learn;
use super::source::{self, Class, Source};
use crate::model::error::{Kind, Result, invalid, required};
use crate::model::names;
use crate::model::queue::http::{self, StatusKind};
use crate::model::queue::item::{Answer, QueueItem, ticket_id, turns_behind};
use crate::model::queue::log::Events;
use crate::model::queue::rules::Rules;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::window::Window;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{self, write_time};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;
use crate::pg::sys::types::{parse_bytes, parse_timestamp};

const LONGEST_HASH: usize = 256;
const MOST_RESULTS: usize = 1_000_000;
const MEMBERS: [&str; 8] =
    ["ticket", "status", "changed", "content_hash", "etag", "last_modified", "retry_after", "at"];

/// Reports one request.
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments, reason = "they are the SQL function's")]
fn complete(
    ticket: NotNull<i64>,
    status: Option<i32>,
    changed: Option<bool>,
    content_hash: Option<&[u8]>,
    etag: Option<Text>,
    last_modified: Option<Text>,
    retry_after: Option<Text>,
    at: Option<Timestamp>,
) -> SqlResult<bool> {
    let [etag, last_modified] = [etag, last_modified].map(|text| text.map(|text| text.0));
    let (ticket, retry_after) = (Some(ticket.0), retry_after.map(|text| text.0.into()));
    let given = Completion { ticket, status, changed, content_hash, etag, last_modified, retry_after, at };
    Ok(settle(vec![given.check()?])? == 1)
}

/// Reports many, or none if any is malformed. NULL is what `jsonb_agg` makes of an empty claim.
#[pg_extern(sql = false)]
fn complete_many(call: Call<'_>, results: Option<Json<'_>>, at: Option<Timestamp>) -> SqlResult<i64> {
    let Some(results) = results else { return Ok(0) };
    let (results, at) = (results.objects("results")?, write_time(at)?);
    if results.len() > MOST_RESULTS {
        raise(
            Kind::LimitExceeded
                .error(format!("cannot complete {} tickets at once", results.len()))
                .hint(format!("Pass at most {MOST_RESULTS}.")),
        );
    }
    let read = |(index, result)| {
        let answer = Completion::read(call.memory(), result, at).and_then(Completion::check);
        answer.map_err(|error| error.detail(format!("It is in result {}.", index + 1)))
    };
    Ok(settle(results.into_iter().enumerate().map(read).collect::<Result<_>>()?)?)
}

/// `complete`'s arguments.
#[derive(Default)]
struct Completion<'a> {
    ticket: Option<i64>,
    status: Option<i32>,
    changed: Option<bool>,
    content_hash: Option<&'a [u8]>,
    etag: Option<&'a str>,
    last_modified: Option<&'a str>,
    retry_after: Option<Cow<'a, str>>,
    at: Option<Timestamp>,
}

impl<'a> Completion<'a> {
    /// From an object, which may also hold the other columns of the row that `claim` gave.
    fn read(memory: Memory<'a>, result: Container<'a>, at: Timestamp) -> Result<Self> {
        backend::check_for_interrupts();
        let mut given = Self { at: Some(at), ..Self::default() };
        for (name, value) in result.members() {
            match (name, value) {
                ("key" | "field_class" | "probe", _) => {}
                (_, Json::Null) if MEMBERS.contains(&name) => {}
                ("ticket", _) => given.ticket = Some(integer(name, value)?),
                ("status", _) => given.status = Some(integer(name, value)?),
                ("changed", Json::Bool(changed)) => given.changed = Some(changed),
                ("changed", _) => return Err(invalid(name, "true or false", &value.text())),
                ("content_hash", Json::String(text)) => given.content_hash = Some(parse_bytes(memory, text)?),
                ("etag", Json::String(text)) => given.etag = Some(text),
                ("last_modified", Json::String(text)) => given.last_modified = Some(text),
                ("retry_after", Json::String(_) | Json::Number(_)) => given.retry_after = value.unquoted(),
                ("at", Json::String(text)) => given.at = Some(parse_timestamp(text)?),
                _ if MEMBERS.contains(&name) => return Err(invalid(name, "a string", &value.text())),
                _ => return Err(names::unknown("member", name, MEMBERS)),
            }
        }
        Ok(given)
    }

    /// Refuses what has no meaning, and reads the status and `Retry-After`.
    fn check(self) -> Result<Answer<'a>> {
        let Self { status, changed, content_hash, etag, last_modified, .. } = self;
        let (ticket, outcome, at) = (required(self.ticket, "ticket")?, StatusKind::of(status)?, write_time(self.at)?);
        if let Some(hash) = content_hash.filter(|hash| hash.len() > LONGEST_HASH) {
            let rule = format!("at most {LONGEST_HASH} bytes");
            return Err(invalid("content_hash", &rule, &hash.len().to_string()).hint("Pass a digest, not the content."));
        }
        let retry_at =
            self.retry_after.filter(|_| !outcome.source_is_up()).and_then(|text| http::retry_after(&text, at));
        Ok(Answer { ticket, status, outcome, changed, content_hash, etag, last_modified, retry_at, at })
    }
}

/// A whole number. It may be quoted, as JavaScript's drivers do with a bigint.
fn integer<T: std::str::FromStr>(name: &str, value: Json<'_>) -> Result<T> {
    value.unquoted().and_then(|text| text.parse().ok()).ok_or_else(|| invalid(name, "an integer", &value.text()))
}

/// What a call has gathered for one field class.
struct ClassBatch {
    rules: Rules,
    report: Option<GateReport>,
    events: Events,
}

/// What a call has gathered for one source.
struct SourceBatch<'a> {
    source: Source,
    classes: Vec<Class>,
    by_class: BTreeMap<i32, ClassBatch>,
    probe_ticket: Option<i64>,
    /// The items whose leases were ended, by when those would have run out.
    leases: BTreeMap<Timestamp, Vec<i64>>,
    /// The answers that the gate must hear of at once.
    urgent: Vec<Answer<'a>>,
}

/// A change in a leader, for its followers to hear of.
struct Prompt {
    followers: Vec<i64>,
    gap: Window,
    at: Timestamp,
}

/// The sources that a call has met, in the order in which their gates are locked.
#[derive(Default)]
struct Batches<'a>(BTreeMap<i32, SourceBatch<'a>>);

impl<'a> Batches<'a> {
    /// `None` if the source has been dropped.
    fn of(&mut self, source_id: i32) -> Result<Option<&mut SourceBatch<'a>>> {
        Ok(match self.0.entry(source_id) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                let Some(source) = Source::with_id(source_id)? else { return Ok(None) };
                let probe_ticket = Gate::peek(source_id)?.and_then(|gate| gate.breaker.probe_ticket);
                let classes = source.classes()?;
                Some(entry.insert(SourceBatch {
                    source,
                    classes,
                    by_class: BTreeMap::new(),
                    probe_ticket,
                    leases: BTreeMap::new(),
                    urgent: Vec::new(),
                }))
            }
        })
    }
}

impl SourceBatch<'_> {
    /// A class's part of the batch; `None` if it has been dropped.
    fn class(&mut self, class_id: i32, at: Timestamp) -> Result<Option<&mut ClassBatch>> {
        Ok(match self.by_class.entry(class_id) {
            Entry::Occupied(entry) => Some(entry.into_mut()),
            Entry::Vacant(entry) => {
                let Some(class) = self.classes.iter().find(|class| class.id == class_id) else { return Ok(None) };
                let rules = self.source.rules(class, source::cost_of_a_round(&self.classes), at)?;
                Some(entry.insert(ClassBatch { rules, report: None, events: Vec::new() }))
            }
        })
    }

    /// Files its reports, and takes the gate if there was a failure or a probe.
    fn finish(mut self) -> Result<()> {
        let source = &self.source;
        for (class_id, ClassBatch { report, events, .. }) in self.by_class {
            if let Some(report) = report {
                report.file(source.id, class_id)?;
                if learn::is_logging(source, report.at) {
                    learn::file(class_id, &events)?;
                }
            }
        }
        self.urgent.sort_by_key(|answer| answer.at);
        let Some(first) = self.urgent.first() else { return Ok(()) };
        Gate::with(source, Some(first.at), |gate, _, _| {
            self.urgent.iter().for_each(|answer| tell_gate(gate, source, answer));
            Ok(())
        })
    }
}

/// Applies a failure, or the answer to a probe.
fn tell_gate(gate: &mut Gate, source: &Source, answer: &Answer<'_>) {
    let (tripping, is_up) = (&source.settings.tripping, answer.outcome.source_is_up());
    // A supplier that says when to come back is busy, not down.
    let busy = answer.outcome == StatusKind::Throttled && answer.retry_at.is_some();
    if gate.breaker.probe_ticket == Some(answer.ticket) {
        gate.breaker.end_probe(tripping, answer.at, is_up);
    } else if !is_up && !busy {
        gate.breaker.record(tripping, answer.at, 0, 1);
    }
    if !is_up {
        (gate.last_failure_at, gate.last_failure, gate.lapses) = (Some(answer.at), answer.status, None);
        gate.paused_until = gate.paused_until.max(answer.retry_at);
    }
    if answer.outcome == StatusKind::Throttled {
        gate.bucket.tokens = gate.bucket.tokens.min(0.0);
    }
}

/// Applies answers, and returns how many of their tickets were out.
fn settle(mut answers: Vec<Answer<'_>>) -> Result<i64> {
    // Two calls lock in the same order.
    answers.sort_by_key(|answer| answer.ticket);
    let (items, mut scratch) = (Items::open()?, Scratch::new());
    let (mut batches, mut prompts, mut settled) = (Batches::default(), Vec::new(), 0);
    let mut by_id = items.by_id()?;
    for answer in &answers {
        settled += i64::from(scratch.run(|memory| match answer.ticket {
            ..0 => settle_probe(&mut batches, answer),
            _ => settle_item(memory, &items, &mut by_id, &mut batches, &mut prompts, answer),
        })?);
    }
    // New cursors, which see what was just written.
    let (mut entries, mut by_id) = (items.entries(3)?, items.by_id()?);
    for (&source_id, batch) in &batches.0 {
        for (&ends_at, ids) in &batch.leases {
            scratch.run(|memory| items.strike(memory, &mut entries, source_id, ends_at, ids))?;
        }
    }
    for prompt in &prompts {
        scratch.run(|memory| pass_on(memory, &items, &mut by_id, &mut entries, &mut batches, prompt))?;
    }
    batches.0.into_values().try_for_each(SourceBatch::finish)?;
    Ok(settled)
}

/// The answer to a source's own probe, which is no item.
fn settle_probe<'a>(batches: &mut Batches<'a>, answer: &Answer<'a>) -> Result<bool> {
    let Ok(source_id) = i32::try_from(ticket_id(answer.ticket.saturating_neg())) else { return Ok(false) };
    let Some(batch) = batches.of(source_id)? else { return Ok(false) };
    let is_out = batch.probe_ticket.take_if(|&mut ticket| ticket == answer.ticket).is_some();
    batch.urgent.extend(is_out.then_some(*answer));
    Ok(is_out)
}

/// The answer for an item. A lease that has run out still counts until the item is claimed again.
fn settle_item<'a>(
    memory: Memory<'_>,
    items: &Items,
    by_id: &mut Cursor<'_>,
    batches: &mut Batches<'a>,
    prompts: &mut Vec<Prompt>,
    answer: &Answer<'a>,
) -> Result<bool> {
    let id = ticket_id(answer.ticket);
    let is_up = answer.outcome.source_is_up();
    let is_awaited = |row: Row<'_>| {
        Ok(match turns_behind(answer.ticket, row.get("turn")?) {
            0 => !row.value("claimed_at").is_null(),
            // A supplier that is slower than the lease answers only replaced tickets. Its failures must be heard.
            behind => !is_up && behind <= row.get("unheard")?,
        })
    };
    let Locked::Yes(row) = by_id.lock(memory, &[id.into()], true, is_awaited)? else { return Ok(false) };
    let mut item = items::read(row)?;
    let Some(batch) = batches.of(item.source_id)? else { return Ok(false) };
    if !is_up || batch.probe_ticket == Some(answer.ticket) {
        batch.urgent.push(*answer);
    }
    if let behind @ 1.. = turns_behind(answer.ticket, item.turn) {
        items.save(row, QueueItem { unheard: behind - 1, ..item });
        return Ok(false);
    }
    let Some(class) = batch.class(item.class_id, answer.at)? else { return Ok(false) };
    let lease_ends_at = item.due_at;
    if is_up {
        let report = class.report.get_or_insert(GateReport::new(answer.at));
        let was_check = item.has_validator() && !item.sent_validator;
        report.at = report.at.max(answer.at);
        report.answers += 1;
        report.not_modified += i64::from(answer.outcome == StatusKind::NotModified);
        report.modified |= answer.outcome == StatusKind::Content && !was_check;
    }
    if let Some(event) = item.complete(&class.rules, answer) {
        class.events.push((id, event));
        if let (Event::Changed(Change { at: end, last_seen: Some(start), .. }), Some(followers)) =
            (event, &item.followers)
        {
            prompts.push(Prompt { followers: followers.clone(), gap: Window { start, end }, at: answer.at });
        }
    }
    if item.due_at != lease_ends_at {
        batch.leases.entry(lease_ends_at).or_default().push(id);
    }
    items.enter(item.source_id, item.due_at, &[id]);
    items.save(row, item);
    Ok(true)
}

/// Makes a leader's followers due, where that is worth a request.
fn pass_on(
    memory: Memory<'_>,
    items: &Items,
    by_id: &mut Cursor<'_>,
    entries: &mut Cursor<'_>,
    batches: &mut Batches<'_>,
    Prompt { followers, gap, at }: &Prompt,
) -> Result<()> {
    for &id in followers {
        let Some(row) = items::lock_idle(memory, by_id, id, false)? else { continue };
        let mut item = items::read(row)?;
        let Some(batch) = batches.of(item.source_id)? else { continue };
        let Some(class) = batch.class(item.class_id, *at)? else { continue };
        if let Some(due_at) = item.prompt_at(&class.rules, gap.start, gap.end, *at) {
            (item.due_at, item.prompted) = (due_at, true);
            items.save_moved(entries, row, item)?;
        }
    }
    Ok(())
}
