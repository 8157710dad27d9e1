//! The functions that read no queue: `next_poll`, `jitter`, `backoff`, `priority`, and what `content_hash` digests.

use crate::model::error::Result;
use crate::model::queue::next_poll::{Timetable, even_gap};
use crate::model::queue::spread;
use crate::model::rate::local_time::Zone;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::pg::rate::profile::with_zone;
use crate::pg::sys::backend;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::summary::{Bytes, Stored};

export!(next_poll, jitter, backoff, priority, canonical_json);

/// A call site keeps the timetables of this many profiles.
const TIMETABLES: usize = 64;

/// An even gap after `last_poll`, or with a profile the best time for that mean gap.
fn next_poll(
    call: Call<'_>,
    last_poll: Option<Timestamp>,
    refresh_rate: Option<f64>,
    rate: Option<f64>,
    profile: Option<Stored<'_, Profile>>,
) -> Result<Option<Timestamp>> {
    let (Some(last_poll), Some(refresh_rate)) = (last_poll, refresh_rate) else { return Ok(None) };
    let mut gap = even_gap(refresh_rate, rate)?;
    if gap.is_infinite() {
        return Ok(Some(Timestamp::INFINITY));
    }
    if let Some(stored) = profile.filter(|_| last_poll.is_finite()) {
        let (profile, zone) = with_zone(stored)?;
        gap = call.with_site(|known: &mut Vec<(Vec<u64>, Timetable)>| {
            let index = known.iter().position(|(words, _)| **words == *stored).unwrap_or_else(|| {
                known.truncate(TIMETABLES - 1);
                known.insert(0, (stored.to_vec(), Timetable::new(profile.weights())));
                0
            });
            known[index].1.gap(last_poll, zone.offset(last_poll).0, gap, rate)
        })?;
    }
    Ok(Some(last_poll + Span::from_seconds(gap)))
}

/// A span, moved at random.
fn jitter(span: Option<Span>, share: Option<f64>) -> Result<Option<Span>> {
    span.map(|span| spread::jitter(span, share.unwrap_or(0.15), backend::random())).transpose()
}

/// A random wait under a ceiling that doubles.
fn backoff(attempt: Option<i32>, base: Option<Span>, cap: Option<Span>) -> Result<Option<Span>> {
    let (base, cap) = (base.unwrap_or(Span(500_000)), cap.unwrap_or(Span::MINUTE));
    attempt.map(|attempt| spread::backoff(attempt, base, cap, backend::random())).transpose()
}

/// A score for those who rank their own work.
fn priority(demand: f64, rate: f64, age: Span, budget: Span) -> Result<f64> {
    spread::priority(demand, rate, age, budget)
}

/// One spelling for equal JSON, less the ignored members. Stored hashes depend on it, so it must never change.
///
/// A name is ignored at any depth. One that starts with `/` is a JSON Pointer (RFC 6901), and ignores one member.
fn canonical_json(payload: Json<'_>, ignore: Vec<&str>) -> Result<Bytes> {
    let (mut pointers, mut names): (Vec<&str>, Vec<&str>) = ignore.into_iter().partition(|name| name.starts_with('/'));
    pointers.sort_unstable();
    names.sort_unstable();
    let (mut bytes, mut path) = (Vec::new(), String::new());
    // The containers that are open, so that no depth of nesting can overflow the stack.
    let (mut open, mut next) = (Vec::new(), Some(payload));
    loop {
        backend::check_for_interrupts();
        match next.take() {
            Some(Json::Null) => bytes.push(b'n'),
            Some(Json::Bool(value)) => bytes.push(if value { b't' } else { b'f' }),
            Some(Json::Number(number)) => push_text(&mut bytes, b'#', without_trailing_zeros(number.text())),
            Some(Json::String(text)) => push_text(&mut bytes, b'"', text),
            Some(whole @ (Json::Array(container) | Json::Object(container))) => {
                let is_object = matches!(whole, Json::Object(_));
                bytes.push(if is_object { b'{' } else { b'[' });
                open.push((container.members().enumerate(), is_object, path.len()));
            }
            None => {}
        }
        let Some((members, is_object, depth)) = open.last_mut() else { return Ok(Bytes(bytes)) };
        let Some((index, (name, value))) = members.next() else {
            bytes.push(b')');
            open.pop();
            continue;
        };
        if !pointers.is_empty() {
            path.truncate(*depth);
            path.push('/');
            path.push_str(&if *is_object { name.replace('~', "~0").replace('/', "~1") } else { index.to_string() });
        }
        if *is_object && names.binary_search(&name).is_ok() || pointers.binary_search(&path.as_str()).is_ok() {
            continue;
        }
        if *is_object {
            push_text(&mut bytes, b':', name);
        }
        next = Some(value);
    }
}

/// A tag, the text, and a zero, which no text in `jsonb` holds.
fn push_text(bytes: &mut Vec<u8>, tag: u8, text: &str) {
    bytes.push(tag);
    bytes.extend(text.as_bytes());
    bytes.push(0);
}

/// 1.50 as 1.5, and 2.0 as 2.
fn without_trailing_zeros(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}
