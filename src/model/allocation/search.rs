//! Finds the price at which a falling curve meets a goal.
//!
//! The curves are close to power laws, so Newton's method on their logarithms takes a few steps. But they have
//! kinks and flats where items meet their bounds, and cliffs where items are starved: under `freshness` an item
//! drops from a poll every 40 changes to none between two neighbouring floats. So the search keeps a bracket,
//! falls back on halving it, and may answer that the goal lies on a cliff.

use crate::model::error::Result;

/// Prices closer than this, relative to their size, differ by rounding alone.
pub const BLUR: f64 = 2e-15;
/// No problem within the limits has its price outside this factor of 1.
const PRICE_LIMIT: f64 = 1e280;

/// A curve at one price.
#[derive(Clone, Copy, Debug, Default)]
pub struct Point {
    /// The part that moves with the price.
    pub free: f64,
    /// The part that bounds hold still.
    pub pinned: f64,
    /// How fast `free` falls with the price's logarithm.
    pub slope: f64,
}

/// An amount that never rises with the price.
pub trait Curve {
    /// The curve at `price`.
    fn at(&mut self, price: f64) -> Result<Point>;

    /// The nearest cliffs at or below `price` and above it; 0 and infinity where there is none.
    fn cliffs_around(&self, price: f64) -> Result<(f64, f64)>;
}

/// Where a search ended. The curve was last measured there.
#[derive(Clone, Copy, Debug)]
pub struct Root {
    pub price: f64,
    pub point: Point,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The curve meets the goal.
    Met,
    /// The curve passes the goal within 3 × [`BLUR`] of the price, too steeply for a float to hit it.
    Cliff,
    /// The curve stays on one side of the goal.
    Missed,
}

/// Searches from `guess` until the curve is within `tolerance` of the goal, relative to its free part.
pub fn search(curve: &mut impl Curve, goal: f64, guess: f64, tolerance: f64) -> Result<Root> {
    let (mut low, mut high) = (0.0, f64::INFINITY);
    let mut price = if guess.is_nan() { 1.0 } else { guess.clamp(1.0 / PRICE_LIMIT, PRICE_LIMIT) };
    // The longest step into the unknown, and the last two steps, all as logarithms.
    let mut reach = 2.0;
    let mut steps = [f64::INFINITY; 2];
    loop {
        let point = curve.at(price)?;
        let excess = point.free - (goal - point.pinned);
        *(if excess > 0.0 { &mut low } else { &mut high }) = price;
        let end = if excess.abs() <= tolerance * point.free + 2.0 * f64::EPSILON * goal {
            Some(End::Met)
        } else if high <= low * (1.0 + 3.0 * BLUR) {
            Some(End::Cliff)
        } else {
            (low >= PRICE_LIMIT || high <= 1.0 / PRICE_LIMIT).then_some(End::Missed)
        };
        if let Some(end) = end {
            return Ok(Root { price, point, end });
        }

        let mut step = newton_step(point, goal).copysign(excess);
        let mut next = price * step.exp();
        let converging = step.abs() <= steps[0] / 2.0;
        if low == 0.0 || high.is_infinite() {
            if !(converging && step.abs() <= reach) {
                step = f64::copysign(reach, excess);
                next = price * step.exp();
                reach *= 2.0;
            }
        } else if !(converging && low < next && next < high) {
            next = divide(curve, low, high)?;
            step = (high / low).ln() / 2.0;
        }
        steps = [steps[1], step.abs()];
        price = next.clamp(1.0 / PRICE_LIMIT, PRICE_LIMIT);
    }
}

/// The length of Newton's step in the price's logarithm: infinite on a flat, and never too short to move.
fn newton_step(point: Point, goal: f64) -> f64 {
    if point.slope <= 0.0 {
        return f64::INFINITY;
    }
    let wanted = goal - point.pinned;
    let gap = if wanted > 0.0 { point.free * (point.free / wanted).ln() } else { point.free - wanted };
    (gap / point.slope).abs().max(BLUR)
}

/// A price that splits the bracket: beside a cliff if it holds one, as halving takes fifty steps to find its edge.
fn divide(curve: &impl Curve, low: f64, high: f64) -> Result<f64> {
    let middle = low.sqrt() * high.sqrt();
    let (below, above) = curve.cliffs_around(middle)?;
    let cliffs = if middle / below < above / middle { [below, above] } else { [above, below] };
    let edges = cliffs.into_iter().flat_map(|cliff| [cliff * (1.0 + BLUR), cliff * (1.0 - BLUR)]);
    // On the way up to a cliff, the curve follows the logarithm of the distance that is left.
    let approach = (above < 2.0 * low).then(|| above - (above - low).sqrt() * (above - high).sqrt());
    let inside = low * (1.0 + BLUR / 2.0)..high * (1.0 - BLUR / 2.0);
    Ok(edges.chain(approach).find(|price| inside.contains(price)).unwrap_or(middle))
}
