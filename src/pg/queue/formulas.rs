//! The functions that read no queue: `next_poll`, `jitter`, `backoff` and `priority`.

use pgrx::pg_extern;

use crate::model::queue::next_poll::{PollTimer, even_gap};
use crate::model::queue::spread;
use crate::model::rate::local_time::Zone;
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::pg::rate::profile::with_zone;
use crate::pg::sys::backend;
use crate::pg::sys::call::Call;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::summary::Stored;

/// A call site keeps the timetables of this many profiles.
const TIMETABLES: usize = 64;

/// An even gap after `last_poll`, or with a profile the best time for that mean gap.
#[pg_extern(sql = false)]
fn next_poll(
    call: Call<'_>,
    last_poll: Option<Timestamp>,
    refresh_rate: Option<f64>,
    rate: Option<f64>,
    profile: Option<Stored<'_, Profile>>,
) -> SqlResult<Option<Timestamp>> {
    let (Some(last_poll), Some(refresh_rate)) = (last_poll, refresh_rate) else { return Ok(None) };
    let mut gap = even_gap(refresh_rate, rate)?;
    if gap.is_infinite() {
        return Ok(Some(Timestamp::INFINITY));
    }
    if let Some(stored) = profile.filter(|_| last_poll.is_finite()) {
        let (profile, zone) = with_zone(stored)?;
        gap = call.with_site(|known: &mut Vec<(Vec<u64>, PollTimer)>| {
            let index = known.iter().position(|(words, _)| **words == *stored).unwrap_or_else(|| {
                known.truncate(TIMETABLES - 1);
                known.insert(0, (stored.to_vec(), PollTimer::new(profile.weights())));
                0
            });
            known[index].1.gap(last_poll, zone.offset(last_poll).0, gap, rate)
        })?;
    }
    Ok(Some(last_poll + Span::from_seconds(gap)))
}

/// A span, moved at random.
#[pg_extern(sql = false)]
fn jitter(span: Option<Span>, share: Option<f64>) -> SqlResult<Option<Span>> {
    Ok(span.map(|span| spread::jitter(span, share.unwrap_or(0.15), backend::random())).transpose()?)
}

/// A random wait under a ceiling that doubles.
#[pg_extern(sql = false)]
fn backoff(attempt: Option<i32>, base: Option<Span>, cap: Option<Span>) -> SqlResult<Option<Span>> {
    let (base, cap) = (base.unwrap_or(Span(500_000)), cap.unwrap_or(Span::MINUTE));
    Ok(attempt.map(|attempt| spread::backoff(attempt, base, cap, backend::random())).transpose()?)
}

/// A score for those who rank their own work.
#[pg_extern(sql = false)]
fn priority(demand: f64, rate: f64, age: Span, budget: Span) -> SqlResult<f64> {
    Ok(spread::priority(demand, rate, age, budget)?)
}
