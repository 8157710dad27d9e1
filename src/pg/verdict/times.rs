//! Working with the times themselves: `as_of`, `oldest`, `label` and `next_publication`.

use crate::model::error::{Result, required};
use crate::model::rate::local_time::Zone;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::label::{Label, Style};
use crate::model::verdict::publication;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::ascii::Ascii;
use crate::pg::sys::call::export;
use crate::pg::sys::datetime::TimeOfDay;
use crate::pg::sys::group::argument_group;
use crate::pg::sys::zone::TimeZone;

export!(as_of, oldest_step, oldest_combine, oldest_final, label, next_publication);

/// The INITCOND of `oldest`: after every finite timestamp, and not one itself.
const NO_ROWS: i64 = i64::MAX - 1;

argument_group! {
    /// How to put an age in words.
    pub struct Wording<'a> { style: Option<&'a str>, at: Timestamp, time_zone: Option<&'a str> }
}

/// An age in words, with any date in `zone`.
#[inline(always)]
pub fn words(as_of: Option<Timestamp>, style: Style, at: Timestamp, zone: TimeZone) -> Ascii {
    Ascii::new({ Label::EMPTY }.words(as_of, style, at, |time| zone.offset(time).0).as_bytes())
}

/// An age in words.
#[inline(always)]
pub fn label(as_of: Option<Timestamp>, wording: Wording<'_>) -> Result<Ascii> {
    let style = Style::named(wording.style.unwrap_or("relative"))?;
    let zone = wording.time_zone.map_or(Ok(TimeZone::current()), TimeZone::named)?;
    Ok(words(as_of, style, wording.at, zone))
}

/// The earlier of the two times, unless the value was never observed.
fn as_of(observed_at: Option<Timestamp>, source_as_of: Option<Timestamp>) -> Result<Option<Timestamp>> {
    Ok(Observation { observed_at, source_as_of, ..Observation::default() }.as_of())
}

/// Adds a time to the state of `oldest`.
fn oldest_step(state: Option<i64>, time: Option<Timestamp>) -> Result<Option<i64>> {
    oldest_combine(state, time.map(|time| time.0))
}

/// The older of two states; NULL if either is.
fn oldest_combine(left: Option<i64>, right: Option<i64>) -> Result<Option<i64>> {
    Ok(left.zip(right).map(|states| match states {
        (NO_ROWS, other) | (other, NO_ROWS) => other,
        (left, right) => left.min(right),
    }))
}

/// The time in a state. The sum keeps a number that a caller made up within the type's range.
fn oldest_final(state: i64) -> Result<Option<Timestamp>> {
    Ok((state != NO_ROWS).then(|| Timestamp(state) + Span::ZERO))
}

/// NULL, which as a `valid_until` is no expiry, if there is no observation or no schedule.
fn next_publication(
    after: Option<Timestamp>,
    times: Option<Vec<TimeOfDay>>,
    time_zone: Option<&str>,
) -> Result<Option<Timestamp>> {
    let Some((after, times)) = after.zip(times) else { return Ok(None) };
    let time_zone = required(time_zone, "time_zone")?;
    let zone = TimeZone::named(time_zone)?;
    let times: Vec<Span> = times.into_iter().map(|time| time.0).collect();
    publication::next_publication(after, &times, |time| zone.offset(time).0)
}
