//! From a few replays to an estimate at any allowance.
//!
//! Replays are made at allowances that double, and only those that are needed. So a long list of allowances costs
//! little more than a short one.

use std::collections::{BTreeMap, BTreeSet};

use super::DAY;
use super::past::Past;
use super::replay::{Outcome, replay};
use super::stage::{Needs, Stage, Terms};
use crate::model::allocation::Interrupt;
use crate::model::error::Result;
use crate::model::rate::local_time::Zone;

/// A replay has at least this many polls of each row, and at most about this many in all. Beyond those allowances, and
/// beyond this many polls for each change, the nearest replay is scaled.
const FEWEST_ROUNDS: f64 = 8.0;
const MOST_POLLS: f64 = 200_000.0;
const MOST_POLLS_A_CHANGE: f64 = 32.0;

/// What an allowance buys. Each figure is a share of reads.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub wrong: f64,
    pub served: f64,
    pub uniform_wrong: f64,
}

pub struct Forecaster<'z, Z> {
    stage: Stage,
    zone: &'z Z,
    needs: Needs,
}

impl<'z, Z: Zone> Forecaster<'z, Z> {
    pub fn new(sample: Vec<Past>, terms: Terms, zone: &'z Z) -> Result<Self> {
        let stage = Stage::new(sample, terms, zone)?;
        Ok(Self { needs: stage.needs(zone)?, stage, zone })
    }

    /// The polls a day that would keep every row within its budget.
    pub fn polls_needed(&self) -> f64 {
        self.needs.polls
    }

    /// Whether any number of polls would, given how soon a row may be polled again.
    pub fn can_keep_up(&self) -> bool {
        self.needs.shortest_budget >= self.stage.terms.settings.min_interval.as_seconds()
    }

    /// For each of these numbers of polls a day, over the whole table.
    pub fn estimates(&self, polls_a_day: &[f64], interrupt: Interrupt) -> Result<Vec<Estimate>> {
        let (most, (lowest, highest)) = (DAY / self.stage.terms.settings.min_interval.as_seconds(), self.steps());
        let wanted: Vec<f64> =
            polls_a_day.iter().map(|polls| (polls / self.stage.table_rows).min(most).log2()).collect();
        let beside = |wanted: f64| [wanted.floor(), wanted.ceil()].map(|step| (step as i32).clamp(lowest, highest));
        let steps: BTreeSet<i32> = wanted.iter().copied().flat_map(beside).collect();

        // If chance has fewer polls do better than more, the worse figure stands for both.
        let (mut replays, mut above) = (BTreeMap::new(), None);
        for step in steps.into_iter().rev() {
            let own = self.replay(step, interrupt)?;
            replays.insert(step, *above.insert(above.map_or(own, |above| own.no_better_than(above))));
        }
        let estimate = |wanted: f64| {
            let [low, high] = beside(wanted);
            let beyond = wanted - f64::from(low);
            if low == high {
                replays[&low].scaled(beyond.exp2(), self.stage.changing_share())
            } else {
                replays[&low].toward(replays[&high], beyond)
            }
        };
        Ok(wanted.into_iter().map(estimate).collect())
    }

    /// The lowest and the highest allowance that can be replayed, as logarithms of the polls for each row and day.
    fn steps(&self) -> (i32, i32) {
        let (rows, days) = (self.stage.rows.len() as f64, self.stage.window.length().as_seconds() / DAY);
        let changes = self.stage.rows.iter().map(|row| row.truth.changes()).sum::<usize>() as f64;
        let lowest = (FEWEST_ROUNDS / days).log2().ceil() as i32;
        let polls = (MOST_POLLS_A_CHANGE * changes).clamp(MOST_POLLS / 2.0, MOST_POLLS);
        (lowest, lowest.max((polls / (rows * days)).log2().floor() as i32))
    }

    fn replay(&self, step: i32, interrupt: Interrupt) -> Result<Estimate> {
        let gap = DAY / f64::from(step).exp2();
        let Outcome { polls, wrong, served } = replay(&self.stage, gap, self.zone, interrupt)?;
        // A replay keeps no quota. If it spent more than a quota would have let it, its gains are scaled back.
        let within = Estimate { wrong, served, uniform_wrong: 0.0 }
            .scaled((DAY / gap / polls).min(1.0), self.stage.changing_share());
        Ok(Estimate { uniform_wrong: self.stage.uniform_wrong(gap), ..within })
    }
}

impl Estimate {
    fn no_better_than(self, other: Self) -> Self {
        let (wrong, uniform_wrong) = (self.wrong.max(other.wrong), self.uniform_wrong.max(other.uniform_wrong));
        Self { wrong, served: self.served.min(other.served), uniform_wrong }
    }

    /// This share of the way to another, in proportion.
    fn toward(self, other: Self, share: f64) -> Self {
        let between = |own: f64, other: f64| if own == other { own } else { own.powf(1.0 - share) * other.powf(share) };
        let (wrong, served) = (between(self.wrong, other.wrong), between(self.served, other.served));
        Self { wrong, served, uniform_wrong: between(self.uniform_wrong, other.uniform_wrong) }
    }

    /// With this many times the polls. While few copies are wrong, twice the polls halve them; and with no polls,
    /// all of the `changing` share are.
    fn scaled(self, polls: f64, changing: f64) -> Self {
        let scaled = |wrong: f64| {
            if wrong > 0.0 { changing * wrong / (wrong + (changing - wrong).max(0.0) * polls) } else { 0.0 }
        };
        let (wrong, uniform_wrong) = (scaled(self.wrong), scaled(self.uniform_wrong));
        Self { wrong, uniform_wrong, served: (self.served * polls).min(1.0) }
    }
}
