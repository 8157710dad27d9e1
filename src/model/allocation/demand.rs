//! How many polls per change, u, an item buys at its own price y: the inverse of [`Objective::gain`].
//!
//! This is the solver's inner loop. It works on a block at a time, in short loops without branches, which the
//! compiler vectorises with the instructions that every processor of the target has.

use std::sync::LazyLock;

use super::objective::Objective;
use super::table::Table;

/// The gap between 1 and the float below it.
const LAST_GAP: f64 = f64::EPSILON / 2.0;

/// u under `freshness`, by the odds y / (1 − y), which spread out both ends of the curve.
static FRESHNESS: LazyLock<Table> = LazyLock::new(|| {
    let odds = |u: f64| Objective::Freshness.gain(u) * (1.0 / u).exp() / (1.0 + 1.0 / u);
    invert(-30..54, freshness_when_cheap, odds, |odds, u| freshness_elasticity(odds, u) / (1.0 + odds))
});

/// u under `age`, by y.
static AGE: LazyLock<Table> =
    LazyLock::new(|| invert(-40..30, age_at_extremes, |u| Objective::Age.gain(u), age_elasticity));

impl Objective {
    /// For each own price, what an item buys (`polls`) and how fast that falls with the price's logarithm (`slopes`).
    #[inline]
    pub(super) fn demand(self, prices: &[f64], polls: &mut [f64], slopes: &mut [f64]) {
        match self {
            Self::Freshness => {
                for (odds, &y) in slopes.iter_mut().zip(prices) {
                    *odds = at_most(y, 1.0) / at_least(1.0 - y, LAST_GAP);
                }
                look_up(&FRESHNESS, freshness_when_cheap, slopes, polls);
                update(prices, polls, slopes, |y, u, odds| {
                    let u = if y < 1.0 { u } else { 0.0 };
                    (u, u * freshness_elasticity(odds, u))
                });
            }
            Self::Age => {
                look_up(&AGE, age_at_extremes, prices, polls);
                update(prices, polls, slopes, |y, u, _| (u, u * age_elasticity(y, u)));
            }
            Self::FreshnessPoisson => update(prices, polls, slopes, |y, _, _| {
                let root = y.sqrt();
                let u = at_least(1.0 - y, 0.0) / (root + y);
                (u, if y < 1.0 { 0.5 * (1.0 + u) } else { 0.0 })
            }),
            Self::Harmonic => update(prices, polls, slopes, |y, _, _| {
                // u is 2 / (y + root) and its slope 1 / root; one division serves both.
                let y = at_most(y, 1e150);
                let root = (y * (y + 4.0)).sqrt();
                let both = 1.0 / (root * (y + root));
                (2.0 * root * both, (y + root) * both)
            }),
            Self::Uniform | Self::Proportional => update(prices, polls, slopes, |y, _, _| {
                // The floor keeps sums of cost × rate × u finite.
                let u = 1.0 / at_least(y, 1e-200);
                (u, u)
            }),
        }
    }
}

/// What one item buys under `freshness`, at its own price.
#[inline]
pub fn polls_per_change(price: f64) -> f64 {
    let (mut polls, mut slopes) = ([0.0], [0.0]);
    Objective::Freshness.demand(&[price], &mut polls, &mut slopes);
    polls[0]
}

/// `f64::max` without its care for NaN, which makes it one instruction.
#[inline]
pub fn at_least(value: f64, floor: f64) -> f64 {
    if value > floor { value } else { floor }
}

/// `f64::min` without its care for NaN.
#[inline]
pub fn at_most(value: f64, ceiling: f64) -> f64 {
    if value < ceiling { value } else { ceiling }
}

/// Replaces each pair of `polls` and `slopes` by a function of the price and that pair.
#[inline]
fn update(prices: &[f64], polls: &mut [f64], slopes: &mut [f64], function: impl Fn(f64, f64, f64) -> (f64, f64)) {
    for ((&y, u), slope) in prices.iter().zip(polls).zip(slopes) {
        (*u, *slope) = function(y, *u, *slope);
    }
}

/// Reads `table` at each argument, or asks `outside` where it ends.
#[inline]
fn look_up(table: &Table, outside: fn(f64) -> f64, arguments: &[f64], values: &mut [f64]) {
    for (value, &x) in values.iter_mut().zip(arguments) {
        *value = table.get(x).unwrap_or_else(|| outside(x));
    }
}

/// Tabulates the inverse of `forward`, following the curve up from `start` by Newton's method.
fn invert(
    exponents: std::ops::Range<i32>,
    start: fn(f64) -> f64,
    forward: impl Fn(f64) -> f64,
    elasticity: impl Fn(f64, f64) -> f64,
) -> Table {
    // `x` is always `forward(u)`. Neighbouring nodes are at most 3% apart, so three steps reach rounding error.
    let mut u = start(2f64.powi(exponents.start));
    let mut x = forward(u);
    Table::new(exponents, |target| {
        for step in 0..3 {
            x = if step == 0 { x } else { forward(u) };
            u += u * elasticity(x, u) * 2.0 * (x - target) / (x + target);
        }
        x = target;
        u
    })
}

/// −d ln u / d ln y under `freshness`.
#[inline]
fn freshness_elasticity(odds: f64, u: f64) -> f64 {
    odds * u * (1.0 + u)
}

/// −d ln u / d ln y under `age`. It tends to ½ as u falls, where the exact form cancels.
#[inline]
fn age_elasticity(y: f64, u: f64) -> f64 {
    let near_half = y * u * u;
    if u < 1e-4 { 0.5 } else { near_half * u * (1.0 + u) / (u + 0.5 - near_half) }
}

/// u under `freshness` below the table, by the series of the inverse.
#[cold]
fn freshness_when_cheap(odds: f64) -> f64 {
    let s = (2.0 * odds / (1.0 + odds)).sqrt();
    1.0 / (s * (1.0 + s * (1.0 / 3.0 + s * (11.0 / 72.0))))
}

/// u under `age` outside the table: by the series of the inverse below it, and with e^−r gone above it.
#[cold]
fn age_at_extremes(y: f64) -> f64 {
    if y > 1.0 {
        return (2.0 * y + 2.0).sqrt().recip();
    }
    let s = (3.0 * y).cbrt();
    1.0 / (s * (1.0 + s * (1.0 / 8.0 + s * (13.0 / 960.0))))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Demand and its slope at one own price.
    fn demand(objective: Objective, y: f64) -> (f64, f64) {
        let (mut polls, mut slopes) = ([0.0], [0.0]);
        objective.demand(&[y], &mut polls, &mut slopes);
        (polls[0], slopes[0])
    }

    #[test]
    fn demand_inverts_gain_and_knows_its_slope() {
        for (name, objective) in Objective::NAMES {
            for step in -40_000..40_000 {
                let y = (f64::from(step) * 1.003e-3).exp();
                let (u, slope) = demand(objective, y);
                if objective.starves() && y >= 1.0 {
                    assert_eq!((u, slope), (0.0, 0.0));
                    continue;
                }
                assert!((objective.gain(u) / y - 1.0).abs() < 2e-12, "{name} at {y}: {}", objective.gain(u));
                let measured = (demand(objective, y * (1.0 - 1e-6)).0 - demand(objective, y * (1.0 + 1e-6)).0) / 2e-6;
                assert!((slope / measured - 1.0).abs() < 1e-5, "{name} at {y}: {slope} against {measured}");
            }
        }
    }

    #[test]
    fn freshness_is_exact_up_to_the_last_float_before_starvation() {
        for halvings in 1..=53 {
            let gap = 0.5f64.powi(halvings);
            let r = 1.0 / demand(Objective::Freshness, 1.0 - gap).0;
            assert!(((1.0 + r) * (-r).exp() / gap - 1.0).abs() < 1e-11, "at 1 - {gap}");
        }
    }
}
