//! One row's history: what the log says of it, and from that a guess at what the source really did.

use crate::model::queue::spread::Draws;
use crate::model::rate::harm::Harm;
use crate::model::rate::learner::evidence::Change;
use crate::model::rate::learner::harm_trials::Move;
use crate::model::rate::likelihood::Evidence;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// No more changes than this are taken to hide between two looks.
const MOST_HIDDEN: usize = 16;

/// A row's values, as far as a decision tells them apart.
#[derive(Clone, Debug, Default)]
pub struct State {
    /// A fingerprint of all its values, and one of those that have no harm.
    pub all: u32,
    pub others: u32,
    /// The value of each column that has a harm. NaN stands for NULL too.
    pub numbers: Vec<f64>,
}

/// A logged change of a row, and the state that it left.
#[derive(Clone, Debug)]
pub struct Step {
    pub at: Timestamp,
    /// If a look found it, when the state before was last seen.
    pub last_seen: Option<Timestamp>,
    pub state: State,
}

/// A row of the sample.
#[derive(Clone, Debug)]
pub struct Past {
    /// As the queue would spell it.
    pub key: String,
    pub reads: f64,
    /// The rows of the table that it stands for, itself included.
    pub stands_for: f64,
    /// Since when its log is complete, and its state then.
    pub since: Timestamp,
    pub first: State,
    /// In order.
    pub steps: Vec<Step>,
    /// When its present state was last seen.
    pub as_of: Timestamp,
}

/// The source's states, and the time from which each held.
pub(super) struct Truth(Vec<(Timestamp, State)>);

impl State {
    /// Whether a copy that holds this is wrong, given the `actual` state.
    pub(super) fn is_wrong(&self, actual: &Self, harms: &[Harm]) -> bool {
        let hurts = |((harm, &held), &actual): ((&Harm, &f64), &f64)| harm.hurts(Some(held), Some(actual));
        self.others != actual.others || harms.iter().zip(&self.numbers).zip(&actual.numbers).any(hurts)
    }

    /// What the learner is told of a change from this state to the `next`.
    pub(super) fn change_to(&self, next: &Self, at: Timestamp, last_seen: Option<Timestamp>) -> (Change, Vec<Move>) {
        let each = |(&before, &after)| Move { values: Some((before, after)), others: self.others != next.others };
        (
            Change { at, last_seen, values: (self.all, next.all) },
            self.numbers.iter().zip(&next.numbers).map(each).collect(),
        )
    }

    /// A state that no look saw, this `share` of the way to the `next`.
    fn toward(&self, next: &Self, share: f64, draws: &mut Draws) -> Self {
        let all = (draws.draw() * f64::from(u32::MAX)) as u32;
        let between = |(&from, &to): (&f64, &f64)| {
            let value = from + share * (to - from);
            if from.fract() == 0.0 && to.fract() == 0.0 { value.round() } else { value }
        };
        let others = if self.others == next.others { self.others } else { all };
        Self { all, others, numbers: self.numbers.iter().zip(&next.numbers).map(between).collect() }
    }
}

impl Past {
    /// A change that a look found came at some time since the look before, and others may have come with it. Without
    /// those, a table that has been polled seldom would seem to change seldom.
    pub(super) fn truth(&self, draws: &mut Draws) -> Truth {
        let (rate, mut states) = (self.rate(), vec![(Timestamp::NEG_INFINITY, self.first.clone())]);
        for step in &self.steps {
            let (before_at, before) = states[states.len() - 1].clone();
            let since = step.last_seen.unwrap_or(step.at).max(before_at).min(step.at);
            let gap = (step.at - since).as_seconds();
            // The first change is known to have come within the gap, and the rest follow it at the row's rate.
            let wait = |chance: f64| -(-chance).ln_1p() / rate;
            let mut times = vec![wait(draws.draw() * -(-rate * gap).exp_m1())];
            while let next = times[times.len() - 1] + wait(draws.draw())
                && next < gap
                && times.len() <= MOST_HIDDEN
            {
                times.push(next);
            }
            for (number, &time) in (1..).zip(&times) {
                let state = match number == times.len() {
                    true => step.state.clone(),
                    false => before.toward(&step.state, number as f64 / times.len() as f64, draws),
                };
                states.push(((since + Span::from_seconds(time)).min(step.at), state));
            }
        }
        Truth(states)
    }

    /// Its likeliest changes a second. Half a quiet gap is added, so that this is finite if every look found a change.
    fn rate(&self) -> f64 {
        let gap = |step: &Step| (step.at - step.last_seen.unwrap_or(step.at).max(self.since)).as_seconds().max(0.0);
        let (changes, changed) = (self.steps.len().max(1) as f64, self.steps.iter().map(gap).sum::<f64>());
        let quiet = ((self.as_of - self.since).as_seconds() - changed).max(0.0) + 0.5 * changed / changes;
        let mut evidence = Evidence { quiet: quiet.max(1.0), ..Evidence::default() };
        evidence.add_changed(changes, changed / changes);
        evidence.most_likely()
    }
}

impl Truth {
    pub(super) fn at(&self, time: Timestamp) -> &State {
        &self.0[self.place(time)].1
    }

    pub(super) fn changes(&self) -> usize {
        self.0.len() - 1
    }

    /// The seconds of a window for which a copy is wrong.
    pub(super) fn wrong_for(&self, copy: &State, harms: &[Harm], window: Window) -> f64 {
        let (mut place, mut since, mut wrong) = (self.place(window.start), window.start, 0.0);
        while since < window.end {
            let until = self.0.get(place + 1).map_or(window.end, |next| next.0.min(window.end));
            if copy.is_wrong(&self.0[place].1, harms) {
                wrong += (until - since).as_seconds();
            }
            (place, since) = (place + 1, until);
        }
        wrong
    }

    fn place(&self, time: Timestamp) -> usize {
        self.0.partition_point(|(since, _)| *since <= time) - 1
    }
}
