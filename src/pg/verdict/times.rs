//! Working with the times themselves: `as_of`, `oldest`, `label` and `next_publication`.

use pgrx::pg_extern;

use crate::model::error::required;
use crate::model::rate::local_time::Zone;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::label::{Label, Style};
use crate::model::verdict::publication;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::array::Elements;
use crate::pg::sys::call::{Encoded, Text};
use crate::pg::sys::datum::TimeOfDay;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::zone::TimeZone;

/// The INITCOND of `oldest`: after every finite timestamp, and not one itself.
const NO_ROWS: i64 = i64::MAX - 1;

/// An age in words, with any date in `zone`.
#[inline(always)]
pub fn words(as_of: Option<Timestamp>, style: Style, at: Timestamp, zone: TimeZone) -> Label {
    *{ Label::EMPTY }.words(as_of, style, at, |time| zone.offset(time).0)
}

/// An age in words.
#[pg_extern(sql = false)]
#[inline(always)]
pub fn label(
    as_of: Option<Timestamp>,
    style: Option<Text>,
    at: Timestamp,
    time_zone: Option<Text>,
) -> SqlResult<Encoded<Label>> {
    let style = Style::named(style.as_deref().unwrap_or("relative"))?;
    let zone = time_zone.as_deref().map_or(Ok(TimeZone::current()), TimeZone::named)?;
    Ok(Encoded(words(as_of, style, at, zone)))
}

/// The earlier of the two times, unless the value was never observed.
#[pg_extern(sql = false)]
fn as_of(observed_at: Option<Timestamp>, source_as_of: Option<Timestamp>) -> Option<Timestamp> {
    Observation { observed_at, source_as_of, ..Observation::default() }.as_of()
}

/// Adds a time to the state of `oldest`.
#[pg_extern(sql = false)]
fn oldest_step(state: Option<i64>, time: Option<Timestamp>) -> Option<i64> {
    oldest_combine(state, time.map(|time| time.0))
}

/// The older of two states; NULL if either is.
#[pg_extern(sql = false)]
fn oldest_combine(left: Option<i64>, right: Option<i64>) -> Option<i64> {
    left.zip(right).map(|states| match states {
        (NO_ROWS, other) | (other, NO_ROWS) => other,
        (left, right) => left.min(right),
    })
}

/// The time in a state. The sum keeps a number that a caller made up within the type's range.
#[pg_extern(sql = false)]
fn oldest_final(state: i64) -> Option<Timestamp> {
    (state != NO_ROWS).then(|| Timestamp(state) + Span::ZERO)
}

/// NULL, which as a `valid_until` is no expiry, if there is no observation or no schedule.
#[pg_extern(sql = false)]
fn next_publication(
    after: Option<Timestamp>,
    times: Option<Elements<TimeOfDay>>,
    time_zone: Option<Text>,
) -> SqlResult<Option<Timestamp>> {
    let Some((after, times)) = after.zip(times.map(Vec::from)) else { return Ok(None) };
    let time_zone = required(time_zone.as_deref(), "time_zone")?;
    let zone = TimeZone::named(time_zone)?;
    let times: Vec<Span> = times.into_iter().map(|time| time.0).collect();
    Ok(publication::next_publication(after, &times, |time| zone.offset(time).0)?)
}
