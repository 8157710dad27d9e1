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
/// No curve is drawn before trials have seen this many changes in all, and this many at its own level.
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

/// Trials that have ended, those of them in which the item changed, and those that ended wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Ended {
    pub trials: f64,
    pub changed: f64,
    pub wrong: f64,
}

/// One level's, by the kind of item and the knot.
type Cells = BTreeMap<Peers, [Ended; KNOTS]>;

/// A bucket's outcomes for one rule.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(BTreeMap<Level, Cells>);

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

impl Ended {
    pub(super) fn times(self, weight: f64) -> Self {
        Self { trials: self.trials * weight, changed: self.changed * weight, wrong: self.wrong * weight }
    }

    fn plus(self, more: Self) -> Self {
        Self { trials: self.trials + more.trials, changed: self.changed + more.changed, wrong: self.wrong + more.wrong }
    }

    /// The wrong ones against all. A curve must not take credit for a forecast of any change that was too careful: that
    /// care makes up for what a verdict cannot know. So the trials count only as far as they held the changes expected.
    fn count(self, knot: usize) -> Count {
        Count { seen: self.wrong, expected: self.trials.min(self.changed / any_change(knot)) }
    }
}

impl Outcomes {
    pub(super) fn add(&mut self, level: Level, peers: Peers, knot: usize, more: Ended) {
        let ended = &mut self.0.entry(level).or_default().entry(peers).or_default()[knot];
        *ended = ended.plus(more);
    }

    /// Keeps part of the counts, and adds others.
    pub(super) fn fade(&mut self, kept: f64, more: &Self) {
        self.0.values_mut().flat_map(Cells::values_mut).flatten().for_each(|ended| *ended = ended.times(kept));
        for (&level, cells) in &more.0 {
            for (&peers, knots) in cells {
                knots.iter().enumerate().for_each(|(knot, &ended)| self.add(level, peers, knot, ended));
            }
        }
    }

    pub(super) fn fit(&self) -> Curves {
        let total =
            |cells: &Cells, knot: usize| cells.values().fold(Ended::default(), |sum, knots| sum.plus(knots[knot]));
        let changes = |cells| total(cells, 0).changed;
        if self.0.values().map(changes).sum::<f64>() < FEWEST_CHANGES {
            return Curves::default();
        }
        let known = self.0.iter().filter(|(_, cells)| changes(cells) >= FEWEST_AT_A_LEVEL);
        let chances =
            |cells| std::array::from_fn(|knot| total(cells, knot).count(knot).ratio(any_change(knot), LEVEL_DOUBT));
        let known: Vec<(Level, _, [f64; KNOTS])> =
            known.map(|(&level, cells)| (level, cells, chances(cells))).collect();

        let mut kinds = [[Count::default(); KNOTS]; KINDS];
        for (_, cells, chances) in &known {
            for (peers, knots) in *cells {
                for (knot, kind) in kinds[peers.place()].iter_mut().enumerate() {
                    let count = knots[knot].count(knot);
                    *kind = kind.faded(1.0, Count { expected: count.expected * chances[knot], ..count });
                }
            }
        }
        let curves = known.iter().map(|(_, cells, chances)| {
            let of_kind = |place: usize| {
                let own = cells.get(&Peers(place as u8)).copied().unwrap_or_default();
                let guess = |knot: usize| chances[knot] * kinds[place][knot].ratio(1.0, PEERS_DOUBT);
                curve(|knot| own[knot].count(knot).ratio(guess(knot).min(any_change(knot)), CELL_DOUBT))
            };
            (curve(|knot| chances[knot]), std::array::from_fn(of_kind))
        });
        Curves { curves: curves.collect(), levels: known.iter().map(|known| known.0).collect() }
    }
}

/// The chance of at least one change by a knot.
fn any_change(knot: usize) -> f64 {
    -(-KNOT_CHANGES[knot]).exp_m1()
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

    /// The known level that is nearest to this one on its way to the threshold. Further from it, a value is no riskier.
    #[inline]
    pub(super) fn toward_threshold(&self, level: Level) -> Option<Level> {
        let place = match self.levels.binary_search(&level) {
            Err(place) if level >= 0 => place.checked_sub(1)?,
            Ok(place) | Err(place) => place,
        };
        self.levels.get(place).copied().filter(|&known| (known < 0) == (level < 0))
    }

    pub(super) fn pooled(&self, level: Level) -> Option<HarmCurve> {
        Some(self.at(level)?.0)
    }

    #[inline]
    fn at(&self, level: Level) -> Option<&(HarmCurve, [HarmCurve; KINDS])> {
        self.curves.get(self.levels.binary_search(&level).ok()?)
    }
}
