//! `complete` and `complete_many`: the answers for tracked items.

use std::borrow::Cow;

use pgrx::pg_extern;

use super::hearing::Heard;
use super::items::Items;
use super::settle::Settlement;
use crate::model::error::{Kind, Result, invalid, required};
use crate::model::names;
use crate::model::queue::http::{self, StatusKind};
use crate::model::queue::item::Answer;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{self, write_time};
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::{Memory, Scratch};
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
        let (ticket, at) = (required(self.ticket, "ticket")?, write_time(self.at)?);
        if let Some(hash) = content_hash.filter(|hash| hash.len() > LONGEST_HASH) {
            let rule = format!("at most {LONGEST_HASH} bytes");
            return Err(invalid("content_hash", &rule, &hash.len().to_string()).hint("Pass a digest, not the content."));
        }
        let retry_at = self.retry_after.and_then(|text| http::wait_until(&text, at, at));
        let outcome = StatusKind::of(status, retry_at.is_some())?;
        // No content came, so nothing was stored that a validator could stand for.
        let [etag, last_modified] =
            [etag, last_modified].map(|text| text.filter(|_| !matches!(status, Some(204 | 205))));
        Ok(Answer {
            ticket,
            status,
            outcome,
            changed,
            content_hash,
            etag,
            last_modified,
            retry_at,
            remaining: None,
            at,
        })
    }
}

/// A whole number. It may be quoted, as JavaScript's drivers do with a bigint.
fn integer<T: std::str::FromStr>(name: &str, value: Json<'_>) -> Result<T> {
    value.unquoted().and_then(|text| text.parse().ok()).ok_or_else(|| invalid(name, "an integer", &value.text()))
}

/// Applies answers, and returns how many of their tickets were out.
fn settle(answers: Vec<Answer<'_>>) -> Result<i64> {
    let mut answers: Vec<(usize, Answer<'_>)> = answers.into_iter().enumerate().collect();
    answers.sort_by_key(|(_, answer)| answer.ticket);
    let (items, mut scratch, mut settled) = (Items::open()?, Scratch::new(), 0);
    let (mut settlement, mut by_id) = (Settlement::new(&items), items.by_id()?);
    for (place, answer) in answers {
        settled += i64::from(scratch.run(|memory| {
            if answer.ticket < 0 {
                return settlement.hear_probe(place, &answer);
            }
            let Some((row, mut item)) = settlement.lock(memory, &mut by_id, (place, &answer), false)? else {
                return Ok(false);
            };
            let answer = Answer { outcome: item.interpret(&answer), ..answer };
            let precedent = item.precedent(&answer, item.polled_at.is_some());
            settlement.hear(item.source_id, Heard::of(place, &answer, &item, precedent))?;
            let is_tracked = settlement.change(&mut item, answer.at, |item, rules| item.complete(rules, &answer))?;
            if is_tracked { settlement.save(row, item).map(|()| true) } else { Ok(false) }
        })?);
    }
    // Nothing is deleted here, so a 404 that is doubted marks its item absent all the same.
    settlement.tell_gates()?;
    settlement.finish()?;
    Ok(settled)
}
