//! `profile`: learning a feed's rhythm, and the risk and budget of a value with or without one.

use pgrx::pg_extern;

use crate::model::error::Result;
use crate::model::rate::profile::Profile;
use crate::model::rate::risk;
use crate::model::rate::tally::{Tally, mixed_zones};
use crate::model::time::{Span, Timestamp};
use crate::pg::shards;
use crate::pg::sys::call::{Call, Encoded, Text};
use crate::pg::sys::error::{SqlResult, raise};
use crate::pg::sys::rows::Rows;
use crate::pg::sys::summary::{Built, State, Stored};
use crate::pg::sys::zone::TimeZone;

/// A profile argument, with the rules of its time zone.
#[inline]
pub fn with_zone(stored: Stored<'_, Profile>) -> Result<(Profile<Stored<'_, Profile>>, TimeZone)> {
    let profile = Profile(stored);
    let zone = TimeZone::packed(profile.zone_words())?;
    Ok((profile, zone))
}

/// Adds one gap to the aggregate's state, in the connection's zone.
#[pg_extern(sql = false)]
fn profile_step<'a>(
    state: State<'a, Tally>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    changed: Option<bool>,
) -> SqlResult<State<'a, Tally>> {
    zoned_profile_step(state, since, until, changed, None)
}

/// The same in a named zone. It is not strict, so that a NULL zone can mean the connection's.
#[pg_extern(sql = false)]
fn zoned_profile_step<'a>(
    state: State<'a, Tally>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    changed: Option<bool>,
    time_zone: Option<Text>,
) -> SqlResult<State<'a, Tally>> {
    let (Some(since), Some(until), Some(changed)) = (since, until, changed) else { return Ok(state) };
    let zone = time_zone.as_deref().map_or(Ok(TimeZone::current()), TimeZone::named)?;
    let mut tally = Tally(state);
    match tally.zone_words() {
        None => {
            if time_zone.is_none() {
                shards::require_own_time_zone()?;
            }
            tally.start(&zone.name())
        }
        Some(first) if TimeZone::packed(first)? != zone => raise(mixed_zones(first, &zone.name())),
        Some(_) => {}
    }
    tally.add(since, until, changed, &zone)?;
    Ok(tally.0)
}

/// The profile that a tally shows; NULL if it had no rows.
#[pg_extern(sql = false)]
fn profile_final(tally: Stored<'_, Tally>) -> Option<Built<Profile>> {
    Tally(tally).profile().map(|profile| Built::new(profile.0))
}

/// One row for each hour of the week.
#[pg_extern(sql = false)]
fn profile_weights<'a>(call: Call<'a>, profile: Stored<'a, Profile>) -> Rows<'a> {
    let mut rows = Rows::new(call);
    for (hour, weight) in (0..).zip(Profile(profile).weights()) {
        rows.push(&[&(hour / 24 + 1), &(hour % 24), &weight]);
    }
    rows
}

/// The zone whose local time the hours are in.
#[pg_extern(sql = false)]
fn profile_time_zone(profile: Stored<'_, Profile>) -> Encoded<String> {
    Encoded(Profile(profile).time_zone())
}

/// The chance that a value of this age has changed.
#[pg_extern(sql = false)]
fn p_changed(rate: f64, age: Span) -> SqlResult<f64> {
    Ok(risk::p_changed(rate, if age == Span::INFINITY { f64::INFINITY } else { age.as_seconds() })?)
}

/// The chance of a change between two instants. A NULL profile is flat.
#[pg_extern(sql = false)]
fn p_changed_between(
    rate: Option<f64>,
    since: Option<Timestamp>,
    until: Option<Timestamp>,
    profile: Option<Stored<'_, Profile>>,
) -> SqlResult<Option<f64>> {
    let (Some(rate), Some(since), Some(until)) = (rate, since, until) else { return Ok(None) };
    Ok(match profile.map(with_zone).transpose()? {
        Some((profile, zone)) => risk::p_changed(rate, profile.integral(since, until, &zone)).map(Some),
        None => return p_changed(rate, until - since).map(Some),
    }?)
}

/// The age at which that chance reaches a tolerance.
#[pg_extern(sql = false)]
fn budget_for(rate: f64, tolerance: f64) -> SqlResult<Span> {
    Ok(risk::budget_for(rate, tolerance)?)
}

/// The same for a value observed at `since`. A NULL profile is flat.
#[pg_extern(sql = false)]
fn budget_from(
    rate: Option<f64>,
    tolerance: Option<f64>,
    since: Option<Timestamp>,
    profile: Option<Stored<'_, Profile>>,
) -> SqlResult<Option<Span>> {
    let (Some(rate), Some(tolerance), Some(since)) = (rate, tolerance, since) else { return Ok(None) };
    Ok(match profile.map(with_zone).transpose()? {
        Some((profile, zone)) => risk::budget_from(rate, tolerance, since, &profile, &zone).map(Some),
        None => risk::budget_for(rate, tolerance).map(Some),
    }?)
}
