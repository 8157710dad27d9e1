//! What all the replays of one forecast share: the sample, its history cut in two, and what was learnt of the first part.

use super::DAY;
use super::learning::Learning;
use super::past::{Past, State, Truth};
use crate::model::error::{Error, Kind, Result};
use crate::model::queue::settings::SourceSettings;
use crate::model::queue::spread::Draws;
use crate::model::rate::harm::Harm;
use crate::model::rate::learner::activity::{Activity, Burst};
use crate::model::rate::learner::harm_trials::Rule;
use crate::model::rate::local_time::{WEEK, Zone};
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::edit::changes_for;

/// The share of the history that is learnt from before the replay begins.
const LEARNT_FIRST: f64 = 0.25;
const SHORTEST_HISTORY: Span = Span::HOUR;
/// Even polling is scored at this many times of day, or offsets within its gap.
const PHASES: u8 = 4;

/// All that a forecast is told, beside the sample.
pub struct Terms {
    /// Its allowance is in polls of single rows, and has no daily quota.
    pub settings: SourceSettings,
    /// One for each of a state's numbers.
    pub harms: Vec<Harm>,
    pub tolerance: f64,
    /// Set if the policy limits the budget, whatever is learnt.
    pub longest_budget: Span,
}

pub(super) struct Stage {
    pub terms: Terms,
    pub table_rows: f64,
    pub rows: Vec<Row>,
    /// The time that is replayed.
    pub window: Window,
    pub learning: Learning,
}

pub(super) struct Row {
    pub past: Past,
    pub truth: Truth,
    /// The part of the replay in which its history is known.
    pub known: Window,
}

/// What it takes to keep every row within its budget.
pub(super) struct Needs {
    /// A day, over the whole table.
    pub polls: f64,
    /// In seconds.
    pub shortest_budget: f64,
}

/// The seconds for which a row was scored, and those of them for which it was wrong and served.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub seconds: f64,
    pub wrong: f64,
    pub served: f64,
}

impl Stage {
    pub fn new(sample: Vec<Past>, terms: Terms, zone: &impl Zone) -> Result<Self> {
        let (table_rows, mut activity) = (sample.iter().map(|past| past.stands_for).sum(), Activity::default());
        for step in sample.iter().flat_map(|past| &past.steps) {
            activity.add(Burst { at: step.at, changes: 1, messages: step.last_seen.is_none().into() });
        }
        // As in the learner, silence after a feed's last sign of life is no evidence of calm.
        let newest = sample.iter().map(|past| past.as_of).max().unwrap_or(Timestamp::NEG_INFINITY);
        let end = activity.alive().map_or(newest, |alive| alive.rests_until.min(newest));
        let start = sample.iter().map(|past| past.since).min().unwrap_or(end);
        if !end.is_finite() || end - start < SHORTEST_HISTORY {
            return Err(too_little_history());
        }
        let window = Window { start: start + Span::from_seconds(LEARNT_FIRST * (end - start).as_seconds()), end };
        let (mut draws, is_pushed) = (Draws::new(0, 0), activity.is_pushed());
        let row = |past: Past| {
            let known =
                Window { start: past.since.max(window.start), end: if is_pushed { end } else { past.as_of.min(end) } };
            (known.start < known.end).then(|| Row { truth: past.truth(&mut draws), past, known })
        };
        let rows: Vec<Row> = sample.into_iter().filter_map(row).collect();

        if rows.is_empty() {
            return Err(too_little_history());
        }
        let learning = learnt(&rows, &terms, window.start, zone)?;
        Ok(Self { terms, table_rows, rows, window, learning })
    }

    /// By what the whole history teaches, and over the week after it.
    pub fn needs(&self, zone: &impl Zone) -> Result<Needs> {
        let (end, terms) = (self.window.end, &self.terms);
        let learning = learnt(&self.rows, terms, end, zone)?;
        let (mut rows, mut polls, mut shortest_budget) = (0.0, 0.0, f64::INFINITY);
        for (item, Row { past, .. }) in self.rows.iter().enumerate() {
            let mean_budget = learning.risk(item).map_or(f64::INFINITY, |risk| {
                WEEK.as_seconds() * risk.exposure_for(changes_for(terms.tolerance))
                    / risk.clock().exposure(end, end + WEEK)
            });
            let budget = mean_budget.min(terms.longest_budget.as_seconds());
            (rows, polls) = (rows + past.stands_for, polls + past.stands_for * DAY / budget);
            shortest_budget = shortest_budget.min(budget);
        }
        Ok(Needs { polls: polls / rows * self.table_rows, shortest_budget })
    }

    /// Every copy is right when the replay begins, so scores count only once polls at this gap have gone round.
    pub fn scored_from(&self, gap: f64) -> Timestamp {
        self.window.start + Span::from_seconds((2.0 * gap).min(self.window.length().as_seconds() / 4.0))
    }

    /// Counts a copy that was taken at the start of a window, and may be served for a `budget`.
    pub fn count(&self, tally: &mut Tally, row: &Row, copy: &State, held: Window, budget: Span, from: Timestamp) {
        let scored = Window { start: held.start.max(from), end: held.end.min(row.known.end) };
        if scored.start < scored.end {
            tally.seconds += scored.length().as_seconds();
            tally.wrong += row.truth.wrong_for(copy, &self.terms.harms, scored);
            tally.served += ((held.start + budget).min(scored.end) - scored.start).as_seconds().max(0.0);
        }
    }

    /// The share of reads that were wrong, and the share that were served.
    pub fn shares(&self, tallies: &[Tally]) -> (f64, f64) {
        let (mut reads, mut wrong, mut served) = (f64::MIN_POSITIVE, 0.0, 0.0);
        for (Row { past, .. }, tally) in self.rows.iter().zip(tallies).filter(|(_, tally)| tally.seconds > 0.0) {
            let weight = past.stands_for * (past.reads + 1.0);
            reads += weight;
            wrong += weight * tally.wrong / tally.seconds;
            served += weight * tally.served / tally.seconds;
        }
        (wrong / reads, served / reads)
    }

    /// The share of reads that are of rows which ever changed.
    pub fn changing_share(&self) -> f64 {
        let tally = |row: &Row| Tally { seconds: 1.0, wrong: f64::from(row.truth.changes() > 0), served: 0.0 };
        self.shares(&self.rows.iter().map(tally).collect::<Vec<_>>()).0
    }

    /// The share of reads that are wrong if every row is polled at this gap, in seconds.
    pub fn uniform_wrong(&self, gap: f64) -> f64 {
        let (from, mut draws) = (self.scored_from(gap), Draws::new(0, 1));
        let tally = |row: &Row| {
            let (mut tally, offset) = (Tally::default(), draws.draw());
            for phase in (0..PHASES).map(|phase| (f64::from(phase) + offset) / f64::from(PHASES)) {
                let (mut start, mut end) = (row.known.start, row.known.start + Span::from_seconds(gap * phase));
                while start < row.known.end {
                    self.count(&mut tally, row, row.truth.at(start), Window { start, end }, Span::ZERO, from);
                    (start, end) = (end, end + Span::from_seconds(gap));
                }
            }
            tally
        };
        self.shares(&self.rows.iter().map(tally).collect::<Vec<_>>()).0
    }
}

/// What the log up to a time teaches.
fn learnt(rows: &[Row], terms: &Terms, until: Timestamp, zone: &impl Zone) -> Result<Learning> {
    let rules = (0..).zip(&terms.harms).map(|(id, &harm)| Rule { id, harm }).collect();
    let mut learning = Learning::new(rows.len(), rules, terms.settings.half_life, until, zone);
    for (Row { past, known, .. }, item) in
        rows.iter().zip(&mut learning.items).filter(|(row, _)| row.past.since < until)
    {
        item.see(&past.first, past.since, true);
        let (earlier, later) = past.steps.split_at(past.steps.partition_point(|step| step.at <= until));
        for step in earlier {
            item.as_of = item.as_of.max(step.last_seen);
            item.see(&step.state, step.at, step.last_seen.is_some());
        }
        let last_seen = later.first().and_then(|step| step.last_seen).unwrap_or(known.end);
        item.as_of = item.as_of.max(Some(last_seen.min(until)));
    }
    learning.learn(until, zone)?;
    Ok(learning)
}

fn too_little_history() -> Error {
    Kind::NotInPrerequisiteState
        .error("too little history to forecast from")
        .detail("No row was watched for an hour in the four weeks before that time.")
        .hint("Poll the source into the table for some days, or pass at if its history is in the past.")
}
