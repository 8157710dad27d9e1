//! How one call of `maintain` shares its time among the tasks that are due.
//!
//! A task is one step for one subject. It works in shares, each of which is kept, and takes turns with the others. A
//! share that overruns is cancelled. Such a task may be merely long or may be endless, so it is tried again with more
//! time, but only in ways that leave time for the rest.

#[cfg(test)]
mod tests;

use std::collections::{HashMap, VecDeque};

use super::words::span;
use crate::model::time::{Span, Timestamp};

/// How long a call goes on starting work, if it is made every few minutes and has no `statement_timeout`.
const USUAL_BUDGET: Span = Span::seconds(20);
/// No call's budget, and no share, is longer.
const LONGEST: Span = Span::seconds(600);
/// Calls that are far apart get this part of the time between them, and so does a task that keeps overrunning.
const DUTY_CYCLE: i64 = 10;
/// A turn is this part of the usual budget.
const TURNS: i64 = 5;
/// The rows in a task's first share of a call, and in its largest.
const SIZES: (i32, i32) = (1_000, 64_000);

/// One step for one subject, and how it has fared.
#[derive(Clone, Debug, Default)]
pub struct Task {
    pub step: String,
    pub subject: String,
    /// By the clock: when this task, and when any task of its step, last had a turn.
    pub tried_at: Option<Timestamp>,
    pub step_tried_at: Option<Timestamp>,
    /// Its longest share when it last made progress; or, if it `overran`, the longest that it has been given.
    pub took: Span,
    pub overran: bool,
    /// It stands until the task next makes progress.
    pub problem: Option<String>,
    /// What this call has made of it.
    pub was_tried: bool,
    pub is_done: bool,
    pub rows: Option<i64>,
}

impl Task {
    /// Whether it is left for the next call through no fault of its own.
    pub fn is_postponed(&self) -> bool {
        !self.is_done && self.problem.is_none()
    }
}

/// The bounds of one share.
#[derive(Clone, Copy, Debug)]
pub struct Share {
    /// How many rows it should take.
    pub size: i32,
    /// When it should stop, and when it is cancelled.
    pub deadline: Timestamp,
    pub limit: Timestamp,
}

/// What came of a share. All but the first are undone.
#[derive(Clone, Debug)]
pub enum ShareOutcome {
    Kept {
        rows: Option<i64>,
        is_done: bool,
    },
    Cancelled,
    /// It would have had to wait for a lock.
    Locked,
    Failed(String),
}

/// The clock, and the work itself.
pub trait Workshop {
    fn now(&self) -> Timestamp;
    fn run(&mut self, task: &Task, share: Share) -> ShareOutcome;
}

/// What a call knows of the one before it.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastCall {
    pub postponed_work: bool,
    /// Whether it began with a task that had overrun.
    pub was_led: bool,
}

/// One call of `maintain`.
pub struct Upkeep<W> {
    workshop: W,
    /// When every share must be over, to leave time to record them.
    cutoff: Timestamp,
    budget: Span,
    turn: Span,
}

impl<W: Workshop> Upkeep<W> {
    /// `timeout` is when the statement will be cancelled.
    pub fn new(workshop: W, tasks: &[Task], timeout: Option<Timestamp>) -> Self {
        let now = workshop.now();
        let cutoff = timeout.map_or(Timestamp::INFINITY, |timeout| now + Span((timeout - now).0 / 4 * 3));
        let idle = tasks.iter().filter_map(|task| task.tried_at).max().map_or(Span::ZERO, |last| now - last);
        let budget = Span(idle.0 / DUTY_CYCLE).clamp(USUAL_BUDGET, LONGEST).min(cutoff - now);
        Self { workshop, cutoff, budget, turn: Span(budget.min(USUAL_BUDGET).0 / TURNS) }
    }

    /// Works on `tasks`, which come in their best order. Returns whether the call was led by one that had overrun.
    pub fn run(&mut self, tasks: &mut [Task], last: LastCall) -> bool {
        let leader = self.leader(tasks).filter(|_| !last.was_led);
        if let Some(task) = leader.map(|place| &mut tasks[place]) {
            self.take_turn(task, self.turn, Span(task.took.0.saturating_mul(4)).clamp(self.turn, LONGEST));
        }
        let end = self.cutoff.min(self.workshop.now() + self.budget);
        let mut waiting: VecDeque<usize> = order(tasks, last.postponed_work).into();
        while let Some(place) = waiting.pop_front() {
            let (task, left) = (&mut tasks[place], end - self.workshop.now());
            if left <= Span::ZERO {
                break;
            }
            let fair = Span(left.0 / (waiting.len() as i64 + 1)).clamp(self.turn, USUAL_BUDGET);
            let limit = match task.overran {
                _ if task.is_done => continue,
                false => fair.max(Span(task.took.0.saturating_mul(2))),
                true if is_well_over(left.min(USUAL_BUDGET), task.took) => left.min(USUAL_BUDGET),
                true if task.was_tried => continue,
                // Its cause may have been mended.
                true => self.turn,
            };
            if self.take_turn(task, fair, limit) {
                waiting.push_back(place);
            }
        }
        leader.is_some()
    }

    /// A task that overran gets a call's whole time, before any lock is held, if it has not had as much or has rested.
    fn leader(&self, tasks: &[Task]) -> Option<usize> {
        let now = self.workshop.now();
        let is_owed = |task: &Task| {
            let has_rested = task.tried_at.is_none_or(|tried_at| (now - tried_at).0 / DUTY_CYCLE > task.took.0);
            task.overran && (has_rested || is_well_over(self.budget.min(USUAL_BUDGET), task.took))
        };
        (0..tasks.len()).filter(|&place| is_owed(&tasks[place])).min_by_key(|&place| tasks[place].tried_at)
    }

    /// Runs shares for half of `length`, and cancels one that goes past `limit`. Returns whether to come back to it.
    fn take_turn(&mut self, task: &mut Task, length: Span, limit: Span) -> bool {
        let start = self.workshop.now();
        let limit = limit.min(self.cutoff - start);
        let mut share = Share { size: SIZES.0, deadline: start + Span(length.min(limit).0 / 2), limit: start + limit };
        let mut longest = None;
        loop {
            let began = self.workshop.now();
            let outcome = self.workshop.run(task, share);
            let now = self.workshop.now();
            task.was_tried = true;
            match outcome {
                ShareOutcome::Kept { rows, is_done } => {
                    longest = longest.max(Some(now - began));
                    task.rows = task.rows.into_iter().chain(rows).reduce(i64::saturating_add);
                    (task.took, task.overran, task.problem) = (longest.unwrap_or_default(), false, None);
                    (task.tried_at, task.is_done) = (Some(now), is_done);
                    if is_done || now >= share.deadline {
                        return !is_done;
                    }
                    if (now - began).0 < limit.0 / 8 {
                        share.size = SIZES.1.min(2 * share.size);
                    }
                }
                ShareOutcome::Cancelled => {
                    // It is not to blame for the end of the call, nor for a share that was made too large.
                    if longest.is_none() && limit >= self.turn {
                        self.note_overrun(task, limit, now);
                    }
                    return true;
                }
                ShareOutcome::Locked => {
                    task.tried_at = Some(now);
                    return false;
                }
                ShareOutcome::Failed(problem) => {
                    (task.tried_at, task.overran, task.problem) = (Some(now), false, Some(problem));
                    return false;
                }
            }
        }
    }

    /// A short try after a long one changes nothing, so the rest that earns the next long one goes on.
    fn note_overrun(&self, task: &mut Task, limit: Span, now: Timestamp) {
        if !task.overran || limit > self.turn {
            task.took = if task.overran { task.took.max(limit) } else { limit };
            (task.overran, task.tried_at) = (true, Some(now));
        }
        if task.took.0 >= self.turn.0 * TURNS / 2 {
            task.problem = Some(format!("it was cancelled after {}", span(task.took)));
        }
    }
}

/// Whether more time would make a different try.
fn is_well_over(time: Span, before: Span) -> bool {
    time.0 > before.0 + before.0 / 10
}

/// The order of the first turns. While there is a backlog, the steps alternate and whatever has waited longest goes
/// first, so that neither a step nor a subject is starved. Tasks that overran use what time is left.
fn order(tasks: &[Task], has_backlog: bool) -> Vec<usize> {
    let mut places = Vec::from_iter(0..tasks.len());
    if has_backlog {
        places.sort_by_key(|&place| tasks[place].tried_at);
        let mut rounds: HashMap<&str, usize> = HashMap::new();
        let mut keys = vec![(0, None); tasks.len()];
        for &place in &places {
            let round = rounds.entry(&tasks[place].step).or_default();
            *round += 1;
            keys[place] = (*round, tasks[place].step_tried_at);
        }
        places.sort_by_key(|&place| (keys[place], place));
    }
    places.sort_by_key(|&place| tasks[place].overran);
    places
}
