//! Tries a harm on an item: hold its value until so many changes were expected, and see whether it is then wrong.
//!
//! An item has one trial running for each knot of the curve, and starts the next as soon as that ends. So a trial asks
//! just what a verdict does, and needs no theory of how values move.

use serde::{Deserialize, Serialize};

use super::harm_curve::{KNOT_CHANGES, KNOTS};
use super::harm_outcomes::{Curves, Ended, Outcomes, Peers, Proneness};
use super::spell::Count;
use crate::model::rate::harm::Harm;

/// The knot whose trials tell whether an item is more prone to harm than others.
const OWN_KNOT: usize = 2;

/// Stands for all that a rule's outcomes depend on, so that what was learnt of one rule is never used for another.
pub type RuleId = u64;

/// A harm, as a bucket learns it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    pub id: RuleId,
    pub harm: Harm,
}

/// What a change did, as one rule sees it. NaN stands for NULL too.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Move {
    /// The values of the rule's column, before and after; `None` if the log does not give them.
    pub values: Option<(f64, f64)>,
    /// Whether a column that has no rule changed.
    pub others: bool,
}

/// How a trial is filed, which is settled when it begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Filing {
    pub peers: Peers,
    pub weight: f32,
}

/// Time in which an item's value stood.
pub(super) struct Wait {
    /// Those that were expected in it.
    pub changes: f64,
    /// The share of the item's earlier evidence that outlasts it.
    pub kept: f64,
    pub filing: Filing,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Trial {
    held: f64,
    filing: Filing,
    has_changed: bool,
    /// Whether it is wrong whatever the value does.
    is_spoiled: bool,
}

/// One item's trials of one rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trials {
    pub(super) rule: RuleId,
    /// Its present value.
    pub(super) value: f64,
    /// The changes that were expected since its longest trial began. The others began at multiples of their lengths.
    elapsed: f64,
    running: Option<[Trial; KNOTS]>,
    /// Its trials that ended wrong, against what its bucket's curves expected.
    own: Count,
}

impl Trials {
    pub(super) fn new(rule: RuleId, value: f64) -> Self {
        Self { rule, value, elapsed: 0.0, running: None, own: Count::default() }
    }

    pub(super) fn proneness(&self) -> Proneness {
        Proneness::of(self.own)
    }

    /// Drops the trials that are running.
    pub(super) fn restart(&mut self) {
        (self.elapsed, self.running) = (0.0, None);
    }

    /// Takes the log's word for the value before a change. If that is news, the trials start from there.
    pub(super) fn expect(&mut self, change: Move) {
        if let Some((before, _)) = change.values.filter(|(before, _)| before.total_cmp(&self.value).is_ne()) {
            self.value = before;
            self.restart();
        }
    }

    /// Lets the value stand, and files the trials that end meanwhile. The `last` curves are what was expected of them.
    pub(super) fn wait(&mut self, harm: Harm, wait: &Wait, last: Option<&Curves>, outcomes: &mut Outcomes) {
        let (fresh, elapsed) = (
            Trial { held: self.value, filing: wait.filing, has_changed: false, is_spoiled: false },
            self.elapsed + wait.changes,
        );
        self.own = self.own.faded(wait.kept, Count::default());
        for (knot, running) in self.running.get_or_insert([fresh; KNOTS]).iter_mut().enumerate() {
            let length = KNOT_CHANGES[knot];
            let ended = (elapsed / length).floor() - (self.elapsed / length).floor();
            if ended < 1.0 {
                break;
            }
            // All but the first of them began and ended within this wait.
            for (trial, times) in [(std::mem::replace(running, fresh), 1.0), (fresh, ended - 1.0)] {
                let Some(level) = harm.level(trial.held).filter(|_| times > 0.0) else { continue };
                let wrong = f64::from(trial.is_spoiled || harm.hurts(Some(trial.held), Some(self.value)));
                let ended = Ended { trials: 1.0, changed: trial.has_changed.into(), wrong };
                outcomes.add(level, trial.filing.peers, knot, ended.times(times * f64::from(trial.filing.weight)));
                if let Some(curve) = last.filter(|_| knot == OWN_KNOT).and_then(|curves| curves.pooled(level)) {
                    self.own =
                        Count { seen: wrong, expected: -(-curve.harmful(length)).exp_m1() }.faded(times, self.own);
                }
            }
        }
        self.elapsed = elapsed % KNOT_CHANGES[KNOTS - 1];
    }

    /// Whether a change would make the present value wrong.
    pub(super) fn is_hurt_by(&self, harm: Harm, change: Move) -> bool {
        change.others || change.values.is_some_and(|(_, after)| harm.hurts(Some(self.value), Some(after)))
    }

    pub(super) fn apply(&mut self, change: Move) {
        self.value = change.values.map_or(self.value, |(_, after)| after);
        self.running
            .iter_mut()
            .flatten()
            .for_each(|trial| (trial.has_changed, trial.is_spoiled) = (true, trial.is_spoiled || change.others));
    }

    /// Ends every trial as wrong, for an item that was deleted.
    pub(super) fn fail(&mut self, harm: Harm, outcomes: &mut Outcomes) {
        for (knot, trial) in self.running.take().into_iter().flatten().enumerate() {
            let ended = Ended { trials: 1.0, changed: 1.0, wrong: 1.0 }.times(trial.filing.weight.into());
            if let Some(level) = harm.level(trial.held) {
                outcomes.add(level, trial.filing.peers, knot, ended);
            }
        }
    }
}
