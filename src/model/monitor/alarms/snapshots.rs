//! `round_snapshot` and `snapshot_overdue`, for one feed.

use std::ops::Range;

use super::{Symptom, WEEK, came_last_week};
use crate::model::monitor::cadence::timetable::{Timetable, WEEKLY};
use crate::model::monitor::series::{slot, start};
use crate::model::monitor::words::span;
use crate::model::time::{Span, Timestamp};

/// A feed that is being set up may have this many snapshots within this time, whatever its timetable.
const MOST_TRIALS: usize = 5;
const TRIALS_WITHIN: Span = Span::seconds(2 * 86_400);

/// Whether the latest snapshot, taken at `at` with `live_rows` in the table, looks cut short. Page sizes and export
/// limits are thousands, or powers of two give or take a header. Hundreds are too, if the count fell.
pub fn check_size(at: Timestamp, rows: i64, live_rows: i64) -> Option<Symptom> {
    let is_binary = [0, 1].iter().any(|header| (rows.unsigned_abs() + header).is_power_of_two());
    let is_round = if rows >= 1000 {
        rows % 1000 == 0 || is_binary
    } else {
        [100, 200, 250, 500].contains(&rows) && live_rows > rows
    };
    is_round.then(|| Symptom {
        alarm: "round_snapshot",
        since: at,
        problem: format!("The latest snapshot had exactly {rows} rows."),
    })
}

/// A wait for a snapshot that is well over the usual one.
#[derive(Clone, Copy, Debug)]
pub struct Delay {
    last: Timestamp,
    usual: Span,
    grace: Span,
    at: Timestamp,
}

/// The usual wait and its grace, for snapshots that keep to a weekly or slower timetable. Half a period would be weeks.
fn by_timetable(times: &[Timestamp]) -> Option<(Span, Span)> {
    let mut starts = Vec::from_iter(times.iter().rev().copied().map(slot));
    starts.dedup();
    let due = Timetable::new(&starts, starts.len()).filter(|timetable| timetable.period >= WEEKLY)?.next()?;
    Some((start(due.at) - start(*starts.last()?), start(due.deadline) - start(due.at)))
}

/// The times, newest first, less all but the last of a few trial runs with which a slow feed began.
fn without_trials(times: &[Timestamp]) -> &[Timestamp] {
    let later = times.last().map_or(0, |&first| times.partition_point(|&time| time - first > TRIALS_WITHIN));
    let is_slow = later > 0 && slot(times[later - 1]) - slot(times[later]) >= WEEKLY;
    if is_slow && times.len() - later <= MOST_TRIALS { &times[..=later] } else { times }
}

impl Delay {
    /// `times` are those of the latest snapshots, newest first. It takes three to set a timetable.
    pub fn find(times: &[Timestamp], at: Timestamp) -> Option<Self> {
        let times = without_trials(times);
        let mut waits: Vec<Span> = times.windows(2).map(|pair| pair[0] - pair[1]).collect();
        if waits.len() < 2 {
            return None;
        }
        waits.sort_unstable();
        // Of two middle ones the longer, so that a short wait after the first load sets no timetable.
        let (last, usual) = (times[0], waits[waits.len() / 2]);
        let (usual, grace) = by_timetable(times).unwrap_or((usual, Span(usual.0 / 2).max(Span::HOUR)));
        (at > last + usual + grace).then_some(Self { last, usual, grace, at })
    }

    /// An instant that the same pause would have held, had it come last week.
    pub fn last_week(&self) -> Timestamp {
        self.last + self.grace - WEEK
    }

    /// `last_week` runs from the snapshot before [`Self::last_week`] to the next one.
    pub fn check(&self, last_week: Option<Range<Timestamp>>) -> Option<Symptom> {
        let Self { last, usual, grace, at } = *self;
        let is_routine = at - last <= WEEK
            && last_week.is_some_and(|pause| came_last_week(&pause, last + grace, at - Span(grace.0 / 2)));
        (!is_routine).then(|| Symptom {
            alarm: "snapshot_overdue",
            since: last + usual,
            problem: format!(
                "The last snapshot came {} ago; they usually come every {}.",
                span(at - last),
                span(usual)
            ),
        })
    }
}
