//! Writing the answers to requests that named their keys: all of a call's by one statement, if none of them is bad.

use std::collections::HashMap;

use super::mapping::{Mapping, Members, look, no_values};
use super::pages::Pages;
use super::request::Request;
use super::target::Target;
use super::trigger::take_changes;
use crate::model::error::{Kind, Result};
use crate::model::guard::outcome::Outcome;
use crate::model::queue::http::StatusKind;
use crate::model::time::Timestamp;
use crate::pg::guard::column::object_of;
use crate::pg::guard::field::Field;
use crate::pg::guard::ingest::write_looks;
use crate::pg::guard::layout::Columns;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::spi::Query;
use crate::pg::sys::types::Family;

/// What was written for one item.
struct Written<'m> {
    /// The places of its request, and of itself in that.
    request: usize,
    held: usize,
    /// What a later 304 would vouch for.
    content: Option<Json<'m>>,
    is_live: bool,
    changed: bool,
    outcome: Option<Outcome>,
}

/// Runs `write` on all the requests, and where that fails, on each half of them, until the bad ones stand alone.
fn isolating<'m, T>(
    target: &Target<'_>,
    requests: &mut [&mut Request<'m>],
    write: &impl Fn(&[&mut Request<'m>]) -> Result<T>,
    note: &mut impl FnMut(&mut [&mut Request<'m>], T) -> Result<()>,
) -> Result<()> {
    if requests.is_empty() {
        return Ok(());
    }
    match (target.attempt(|| write(requests)), requests) {
        (Ok(result), requests) => note(requests, result),
        (Err(problem), [request]) => {
            request.spoil(problem);
            Ok(())
        }
        (Err(_), requests) => {
            let (first, second) = requests.split_at_mut(requests.len() / 2);
            isolating(target, first, write, note)?;
            isolating(target, second, write, note)
        }
    }
}

/// Writes the rows of answers that have content, or that vouch for the content that was kept.
pub fn write<'m>(
    memory: Memory<'m>,
    target: &Target<'_>,
    requests: &mut [&mut Request<'m>],
    at: Timestamp,
) -> Result<()> {
    let pages = Pages::open()?;
    let write = |requests: &[&mut Request<'m>]| write_together(memory, target, &pages, requests, at);
    isolating(target, requests, &write, &mut |requests, written: Vec<Written<'m>>| {
        let mut cursor = pages.cursor()?;
        for Written { request, held, content, is_live, changed, outcome } in written {
            let request = &mut *requests[request];
            request.note_written(held, outcome, is_live, changed);
            if let Some(content) = content {
                pages.save(memory, &mut cursor, request.lead(), 0, (content, request.produced_at))?;
            }
        }
        Ok(())
    })
}

fn write_together<'m>(
    memory: Memory<'m>,
    target: &Target<'_>,
    pages: &Pages,
    requests: &[&mut Request<'m>],
    at: Timestamp,
) -> Result<Vec<Written<'m>>> {
    let (mut mapping, mut cursor) = (Mapping::new(memory, target), pages.cursor()?);
    let (mut written, mut looks) = (Vec::new(), Vec::new());
    for (place, request) in requests.iter().enumerate() {
        let answer = &request.response.answer;
        let rows = if answer.outcome == StatusKind::NotModified {
            let Some((Json::Object(row), _)) = Pages::read(memory, &mut cursor, request.lead(), 0)? else {
                return Err(Kind::NotInPrerequisiteState.error("a 304 came for content that was not kept"));
            };
            vec![(0, row.members().collect())]
        } else {
            read_rows(memory, &mut mapping, request, target.endpoint.is_batch())?
        };
        let is_kept = answer.outcome == StatusKind::Content
            && !target.endpoint.is_batch()
            && answer.etag.or(answer.last_modified).is_some();
        for (held, members) in rows {
            let content = is_kept.then(|| Json::object(memory, members.iter().copied()));
            let is_live = mapping.is_live(memory, &members)?;
            let key = target.key_json(memory, request.held[held].item.key)?;
            looks.push(look(memory, target, members, Some(key), request.produced_at)?);
            written.push(Written { request: place, held, content, is_live, changed: false, outcome: None });
        }
    }
    let (outcomes, changes) = (write_checked(memory, target, &looks, at)?, take_changes());
    for (written, outcome) in written.iter_mut().zip(outcomes) {
        let key_hash = requests[written.request].held[written.held].item.key_hash;
        (written.outcome, written.changed) = (outcome, key_hash.is_some_and(|hash| changes.contains(&hash)));
    }
    Ok(written)
}

/// As `ingest`, but a row from the future is an error: it would otherwise be dropped at every poll, unnoticed.
fn write_checked(
    memory: Memory<'_>,
    target: &Target<'_>,
    looks: &[Container<'_>],
    at: Timestamp,
) -> Result<Vec<Option<Outcome>>> {
    let outcomes = write_looks(memory, &target.table, &target.guard, looks, at)?;
    if outcomes.contains(&Some(Outcome::Future)) {
        return Err(Kind::GuardViolation.error("a row is dated in the future"));
    }
    Ok(outcomes)
}

/// A body's rows for the keys that were asked for, each with the place of its item.
fn read_rows<'m, 'a: 'm>(
    memory: Memory<'m>,
    mapping: &mut Mapping<'a>,
    request: &Request<'_>,
    is_batch: bool,
) -> Result<Vec<(usize, Members<'m>)>> {
    if is_batch && request.response.answer.status == Some(204) {
        return Ok(Vec::new());
    }
    let body = mapping.parse(memory, request.response.content()?)?;
    let (rows, mut found) = (mapping.rows(memory, body)?, Vec::new());
    let places: HashMap<&str, usize> = request.held.iter().map(|held| held.item.key).zip(0..).collect();
    let mut bare = 0;
    for (number, &row) in (1..).zip(&rows) {
        let members = mapping.members(memory, number, row)?;
        if !mapping.has_values(row, &members) {
            bare += 1;
            continue;
        }
        let place = match mapping.key(memory, number, &members)? {
            Some(key) if rows.len() == 1 && !is_batch && !places.contains_key(key.as_str()) => {
                let message = format!(
                    "the body is for key \"{key:.200}\": if that member is not the key, map the key in columns"
                );
                return Err(Kind::InvalidParameter.error(message));
            }
            Some(key) => places.get(key.as_str()).copied(),
            None if rows.len() == 1 && !is_batch => Some(0),
            None => return Err(Kind::NullValue.error(format!("row {number} does not say which key it is for"))),
        };
        found.extend(place.map(|place| (place, members)));
    }
    // One such row is its key's trouble. If all are, the mapping is wrong.
    if bare > 0 && bare == rows.len() {
        return Err(no_values(1));
    }
    if found.is_empty() && !is_batch {
        return Err(Kind::InvalidParameter.error("the body has no row for the key that was asked for"));
    }
    Ok(found)
}

/// For each request that was answered 404, the delete of its live row, if it has one. A delete needs the row's version.
pub fn deletes<'m>(memory: Memory<'m>, target: &Target<'_>, requests: &mut [&mut Request<'m>]) -> Result<()> {
    let guard = &*target.guard;
    let find = |requests: &[&mut Request<'m>]| {
        target.live_rows(requests.iter().map(|request| request.lead().key), |row| {
            let version = guard.ordering_columns().filter(|column| !column.is(&guard.observed_at));
            Ok((object_of(memory, row, version)?, guard.dates(row)?.stored()))
        })
    };
    isolating(target, requests, &find, &mut |requests, rows| {
        requests.iter_mut().zip(rows).for_each(|(request, row)| request.stored = row);
        Ok(())
    })
}

/// Deletes the rows that [`deletes`] found, unless they are newer than the 404.
pub fn delete<'m>(
    memory: Memory<'m>,
    target: &Target<'_>,
    requests: &mut [&mut Request<'m>],
    at: Timestamp,
) -> Result<()> {
    let write = |requests: &[&mut Request<'m>]| {
        let Some(column) = &target.guard.tombstone else {
            return requests.iter().map(|request| erase(memory, target, request)).collect();
        };
        let tombstone = |request: &&mut Request<'m>| {
            let (time, key) = (request.produced_at.to_rfc3339(), target.key_json(memory, request.lead().key)?);
            let mark = if column.kind.family() == Family::Bool { Json::Bool(true) } else { Json::String(&time) };
            let mut members = vec![(column.name.as_str(), mark)];
            if let Some((Json::Object(version), _)) = request.stored {
                members.extend(version.members());
            }
            look(memory, target, members, Some(key), request.produced_at)
        };
        write_checked(memory, target, &requests.iter().map(tombstone).collect::<Result<Vec<_>>>()?, at)
    };
    isolating(target, requests, &write, &mut |requests, outcomes| {
        for (request, outcome) in requests.iter_mut().zip(outcomes) {
            request.note_written(0, outcome, false, true);
        }
        Ok(())
    })
}

/// In a table with no tombstone column, a row is really deleted.
fn erase(memory: Memory<'_>, target: &Target<'_>, request: &Request<'_>) -> Result<Option<Outcome>> {
    if request.stored.is_some_and(|(_, as_of)| as_of > request.produced_at) {
        return Ok(Some(Outcome::Stale));
    }
    let guard = &*target.guard;
    let mut fields: Vec<Field> = guard.key.iter().map(Field::new).collect();
    let key = target.key_values(memory, &mut fields, request.lead().key)?;
    let sql = format!("DELETE FROM {} WHERE {}", target.table.sql_name(), guard.key_condition());
    let deleted = guard.key.iter().fold(Query::volatile(&sql), |query, column| query.bind(key.get(column))).run();
    Ok((deleted > 0).then_some(Outcome::Deleted))
}
