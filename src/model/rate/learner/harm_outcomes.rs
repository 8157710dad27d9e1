//! From the outcomes of a bucket's trials to its harm curves.
//!
//! Each level has a curve from all its trials, shrunk toward the risk of any change. Each kind of item then gets a factor
//! from all its levels, and last a curve of its own at each level, as far as its own trials there allow.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::harm_curve::{HarmCurve, KNOT_CHANGES, KNOTS};
use super::spell::{self, Count, TIERS};
use crate::model::rate::harm::Level;

/// The harmful changes by which each of these is shrunk: a level, a kind of item, a kind at one level, and one item.
const LEVEL_DOUBT: f64 = 1.5;
const PEERS_DOUBT: f64 = 3.0;
const CELL_DOUBT: f64 = 5.0;
const ITEM_DOUBT: f64 = 4.0;
/// No curve is drawn before trials have covered this many expected changes in all, and this many at its own level.
const FEWEST_CHANGES: f64 = 30.0;
const FEWEST_AT_A_LEVEL: f64 = 5.0;
/// Each proneness, with the harm that it takes, as a multiple of the bucket's at the same levels.
const PRONENESSES: [(f64, Proneness); 5] =
    [(1.69, Proneness(1)), (1.3, Proneness(2)), (0.77, Proneness(0)), (0.59, Proneness(3)), (0.0, Proneness(4))];
const KINDS: usize = (TIERS - 1) * PRONENESSES.len();

/// How prone to harm an item has been, in three bits. The default is no more and no less than its bucket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Proneness(pub(super) u8);

/// Items of about the same rate and proneness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peers(u8);

/// For each knot, the trials that ended wrong against all that ended.
type Counts = [Count; KNOTS];

/// A bucket's outcomes for one rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(BTreeMap<Level, BTreeMap<Peers, Counts>>);

/// What a bucket forecasts for one rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Curves {
    /// In order. Too little is known of any other.
    levels: Vec<Level>,
    /// For each of those, the curve of all items together and that of each kind.
    curves: Vec<(HarmCurve, [HarmCurve; KINDS])>,
}

impl Proneness {
    pub(super) fn of(own: Count) -> Self {
        let ratio = own.ratio(1.0, ITEM_DOUBT);
        PRONENESSES.into_iter().find(|&(least, _)| ratio > least).map_or_else(Self::default, |(_, proneness)| proneness)
    }
}

impl Peers {
    /// For an item that changes at `ratio` times its bucket's mean.
    #[inline]
    pub(super) fn new(ratio: f64, proneness: Proneness) -> Self {
        Self(proneness.0 * (TIERS - 1) as u8 + spell::tier(ratio) - 1)
    }

    fn place(self) -> usize {
        usize::from(self.0).min(KINDS - 1)
    }
}

impl Outcomes {
    pub(super) fn add(&mut self, level: Level, peers: Peers, knot: usize, more: Count) {
        let count = &mut self.0.entry(level).or_default().entry(peers).or_default()[knot];
        *count = count.faded(1.0, more);
    }

    /// Keeps part of the counts, and adds others.
    pub(super) fn fade(&mut self, kept: f64, more: &Self) {
        let counts = self.0.values_mut().flat_map(BTreeMap::values_mut).flatten();
        counts.for_each(|count| *count = count.faded(kept, Count::default()));
        for (&level, cells) in &more.0 {
            for (&peers, counts) in cells {
                counts.iter().enumerate().for_each(|(knot, &count)| self.add(level, peers, knot, count));
            }
        }
    }

    pub(super) fn fit(&self) -> Curves {
        let total =
            |cells: &BTreeMap<Peers, Counts>, knot: usize| Count::total(cells.values().map(|counts| counts[knot]));
        let covered = |cells| total(cells, 0).expected * KNOT_CHANGES[0];
        if self.0.values().map(covered).sum::<f64>() < FEWEST_CHANGES {
            return Curves::default();
        }
        let any_change = KNOT_CHANGES.map(|changes| -(-changes).exp_m1());
        let known = self.0.iter().filter(|(_, cells)| covered(cells) >= FEWEST_AT_A_LEVEL);
        let chances = |cells| std::array::from_fn(|knot| total(cells, knot).ratio(any_change[knot], LEVEL_DOUBT));
        let known: Vec<(Level, _, [f64; KNOTS])> =
            known.map(|(&level, cells)| (level, cells, chances(cells))).collect();

        let mut kinds = [Counts::default(); KINDS];
        for (_, cells, chances) in &known {
            for (peers, counts) in *cells {
                for (knot, kind) in kinds[peers.place()].iter_mut().enumerate() {
                    *kind = kind.faded(1.0, Count { expected: counts[knot].expected * chances[knot], ..counts[knot] });
                }
            }
        }
        let curves = known.iter().map(|(_, cells, chances)| {
            let of_kind = |place: usize| {
                let own = cells.get(&Peers(place as u8)).copied().unwrap_or_default();
                let guess = |knot: usize| chances[knot] * kinds[place][knot].ratio(1.0, PEERS_DOUBT);
                curve(|knot| own[knot].ratio(guess(knot).min(any_change[knot]), CELL_DOUBT))
            };
            (curve(|knot| chances[knot]), std::array::from_fn(of_kind))
        });
        Curves { curves: curves.collect(), levels: known.iter().map(|known| known.0).collect() }
    }
}

/// From the chance of being wrong at each knot.
fn curve(chance: impl Fn(usize) -> f64) -> HarmCurve {
    HarmCurve::through(|knot| -(-chance(knot).min(1.0)).ln_1p())
}

impl Curves {
    #[inline]
    pub(super) fn of(&self, level: Level, peers: Peers) -> Option<HarmCurve> {
        Some(self.at(level)?.1[peers.place()])
    }

    pub(super) fn pooled(&self, level: Level) -> Option<HarmCurve> {
        Some(self.at(level)?.0)
    }

    #[inline]
    fn at(&self, level: Level) -> Option<&(HarmCurve, [HarmCurve; KINDS])> {
        self.curves.get(self.levels.binary_search(&level).ok()?)
    }
}
