//! Learns harm curves by trials: hold an item's value until so many changes were expected, and see whether it is wrong.
//!
//! An item has one trial running for each knot of the curve, and starts the next as soon as that ends. So a trial asks
//! just what a verdict does, and needs no theory of how values move. Outcomes are pooled over the bucket's items, by
//! the level of the value that was held.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::harm_curve::{HarmCurve, KNOT_CHANGES, KNOTS};
use super::spell::Count;
use crate::model::rate::harm::{Harm, Level};

/// Each knot's risk is shrunk toward that of any change by this many harmful changes.
const DOUBT: f64 = 1.5;
/// No curve is drawn before trials have covered this many expected changes in all, and this many at its own level.
const FEWEST_CHANGES: f64 = 30.0;
const FEWEST_AT_A_LEVEL: f64 = 5.0;

/// Stands for all that a rule's outcomes depend on, so that what was learnt of one rule is never used for another.
pub type RuleId = u64;

/// A harm, as a bucket learns it.
#[derive(Clone, Copy, Debug, PartialEq)]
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

/// One item's trials of one rule.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trials {
    pub(super) rule: RuleId,
    /// Its present value.
    pub(super) value: f64,
    /// The changes that were expected since its longest trial began. The others began at multiples of their lengths.
    elapsed: f64,
    held: [f64; KNOTS],
    /// A bit for each trial that is wrong whatever the value does.
    spoiled: u8,
}

/// A bucket's outcomes for one rule: for each level and knot, the trials that ended wrong against all that ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(BTreeMap<Level, [Count; KNOTS]>);

/// What a bucket forecasts for one rule, in the order of the levels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curves(Vec<(Level, HarmCurve)>);

impl Trials {
    pub(super) fn new(rule: RuleId, value: f64) -> Self {
        Self { rule, value, elapsed: 0.0, held: [value; KNOTS], spoiled: 0 }
    }

    /// Starts afresh, from a value that the next change will tell if there is one.
    pub(super) fn restart(&mut self) {
        *self = Self::new(self.rule, self.value);
    }

    /// Takes the log's word for the value before a change. If that is news, the trials start from there.
    pub(super) fn expect(&mut self, change: Move) {
        if let Some((before, _)) = change.values.filter(|(before, _)| before.total_cmp(&self.value).is_ne()) {
            *self = Self::new(self.rule, before);
        }
    }

    /// Lets the value stand while this many `changes` are expected. Each trial that ends counts for `weight`.
    pub(super) fn wait(&mut self, harm: Harm, changes: f64, weight: f64, outcomes: &mut Outcomes) {
        let elapsed = self.elapsed + changes;
        for (knot, length) in KNOT_CHANGES.into_iter().enumerate() {
            let ended = (elapsed / length).floor() - (self.elapsed / length).floor();
            if ended < 1.0 {
                break;
            }
            let is_wrong = self.spoiled >> knot & 1 == 1 || harm.hurts(Some(self.held[knot]), Some(self.value));
            outcomes.add(harm.level(self.held[knot]), knot, is_wrong, weight);
            if ended > 1.0 {
                outcomes.add(harm.level(self.value), knot, false, weight * (ended - 1.0));
            }
            (self.held[knot], self.spoiled) = (self.value, self.spoiled & !(1 << knot));
        }
        self.elapsed = elapsed % KNOT_CHANGES[KNOTS - 1];
    }

    /// Whether a change would make the present value wrong.
    pub(super) fn is_hurt_by(&self, harm: Harm, change: Move) -> bool {
        change.others || change.values.is_some_and(|(_, after)| harm.hurts(Some(self.value), Some(after)))
    }

    pub(super) fn apply(&mut self, change: Move) {
        self.value = change.values.map_or(self.value, |(_, after)| after);
        self.spoiled = if change.others { u8::MAX } else { self.spoiled };
    }

    /// Ends every trial as wrong, for an item that was deleted.
    pub(super) fn fail(&self, harm: Harm, weight: f64, outcomes: &mut Outcomes) {
        self.held.into_iter().enumerate().for_each(|(knot, held)| outcomes.add(harm.level(held), knot, true, weight));
    }
}

impl Outcomes {
    fn add(&mut self, level: Option<Level>, knot: usize, is_wrong: bool, weight: f64) {
        if let Some(level) = level {
            let count = &mut self.0.entry(level).or_default()[knot];
            *count = Count { seen: f64::from(is_wrong), expected: 1.0 }.faded(weight, *count);
        }
    }

    /// Keeps part of the counts, and adds others.
    pub(super) fn fade(&mut self, kept: f64, more: &Self) {
        self.0.values_mut().flatten().for_each(|count| *count = count.faded(kept, Count::default()));
        for (&level, counts) in &more.0 {
            let cells = self.0.entry(level).or_default().iter_mut().zip(counts);
            cells.for_each(|(cell, &more)| *cell = cell.faded(1.0, more));
        }
    }

    pub(super) fn fit(&self) -> Curves {
        let covered = |counts: &[Count; KNOTS]| counts[0].expected * KNOT_CHANGES[0];
        if self.0.values().map(covered).sum::<f64>() < FEWEST_CHANGES {
            return Curves::default();
        }
        let curve = |counts: &[Count; KNOTS]| {
            HarmCurve::through(|knot| {
                let any_change = -(-KNOT_CHANGES[knot]).exp_m1();
                -(-counts[knot].ratio(any_change, DOUBT).min(1.0)).ln_1p()
            })
        };
        let known = self.0.iter().filter(|(_, counts)| covered(counts) >= FEWEST_AT_A_LEVEL);
        Curves(known.map(|(&level, counts)| (level, curve(counts))).collect())
    }
}

impl Curves {
    /// That of any change, if too little is known of values like this one.
    #[inline]
    pub fn of(&self, harm: Harm, value: f64) -> HarmCurve {
        let place = harm.level(value).and_then(|level| self.0.binary_search_by_key(&level, |known| known.0).ok());
        place.map_or_else(HarmCurve::default, |place| self.0[place].1)
    }
}
