//! When a source that publishes at fixed local times next does so.

use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// One for every second of the day.
const MAX_TIMES: usize = 86_400;

/// The first instant after `after` at which local clocks show one of `times`, each counted from midnight.
///
/// A time that a change of clocks repeats counts at both instants, so nothing stays valid through the first.
/// One that it skips is read by the clock as it was before the change, as `AT TIME ZONE` does.
pub fn next_publication(
    after: Timestamp,
    times: &[Span],
    utc_offset: impl Fn(Timestamp) -> Span,
) -> Result<Option<Timestamp>> {
    if times.len() > MAX_TIMES {
        return Err(Kind::LimitExceeded
            .error(format!("{} publication times are too many", times.len()))
            .hint(format!("Pass at most {MAX_TIMES}.")));
    }
    if !after.is_finite() {
        return Ok((!times.is_empty()).then_some(after));
    }
    // Instants count from `after` and clock readings from today's midnight, so nothing here can overflow.
    let day = Span::DAY.0;
    let offset_now = utc_offset(after).0;
    let clock_now = (after.0.rem_euclid(day) + offset_now).rem_euclid(day);
    let shift = |instant: i64| utc_offset(after + Span(instant)).0 - offset_now;
    let mut next: Option<i64> = None;
    // Yesterday's late times can fall today, when clocks change near midnight.
    for midnight in (-1..=2).map(|days| days * day - clock_now) {
        if next.is_some_and(|next| next < midnight - day) {
            break;
        }
        let (early, late) = (shift(midnight - day), shift(midnight + 2 * day));
        for unshifted in times.iter().map(|time| midnight + time.0) {
            let shows = |guess: i64| shift(unshifted - guess) == guess;
            let by_late = early != late && shows(late);
            let by_early = !by_late || shows(early);
            let instants = [by_early.then_some(unshifted - early), by_late.then_some(unshifted - late)];
            next = instants.into_iter().flatten().filter(|&instant| instant > 0).chain(next).min();
        }
    }
    Ok(next.map(|next| after + Span(next)))
}
