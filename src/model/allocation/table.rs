//! A smooth function of a positive number as polynomial pieces, found by the bits of the argument.
//!
//! Two of the demand curves have no closed form, and iterating on each costs several calls to `exp` an item.
//! A piece is one cache line and fourteen operations, and agrees with the function to about 1e-13.

use std::array::from_fn;
use std::f64::consts::PI;
use std::ops::Range;

/// Each power of two is split into 2³ pieces.
const PIECE_BITS: u32 = 3;
/// The bits of an `f64` that give its place within a piece.
const PLACE_BITS: u32 = f64::MANTISSA_DIGITS - 1 - PIECE_BITS;
const TERMS: usize = 8;

/// Coefficients, lowest power first, in a place that runs from −½ to ½.
#[repr(align(64))]
struct Piece([f64; TERMS]);

/// The pieces in order, and the leading bits of the first one's arguments.
pub struct Table {
    first: u64,
    pieces: Vec<Piece>,
}

impl Table {
    /// Interpolates `function` between two powers of two at Chebyshev nodes, which it visits in rising order.
    pub fn new(exponents: Range<i32>, mut function: impl FnMut(f64) -> f64) -> Self {
        let [first, end] = [exponents.start, exponents.end].map(|exponent| 2f64.powi(exponent).to_bits() >> PLACE_BITS);
        let places: [f64; TERMS] = from_fn(|k| -0.5 * (PI * (k as f64 + 0.5) / TERMS as f64).cos());
        let pieces = (first..end).map(|piece| {
            let [from, to] = [piece, piece + 1].map(|piece| f64::from_bits(piece << PLACE_BITS));
            Piece::through(&places, places.map(|place| function(from + (place + 0.5) * (to - from))))
        });
        Self { first, pieces: pieces.collect() }
    }

    /// The function at `x`, or `None` outside the table.
    #[inline]
    pub fn get(&self, x: f64) -> Option<f64> {
        let Piece(c) = self.pieces.get((x.to_bits() >> PLACE_BITS).wrapping_sub(self.first) as usize)?;
        let place = (x.to_bits() & ((1 << PLACE_BITS) - 1)) << PIECE_BITS;
        let t = f64::from_bits(place | 1f64.to_bits()) - 1.5;
        // Odd and even powers apart: the two halves share vector instructions.
        let square = t * t;
        let [even, odd] = from_fn(|k| c[k] + square * (c[k + 2] + square * (c[k + 4] + square * c[k + 6])));
        Some(even + t * odd)
    }
}

impl Piece {
    /// The polynomial through the points: divided differences, then multiplied out.
    fn through(places: &[f64; TERMS], mut c: [f64; TERMS]) -> Self {
        for order in 1..TERMS {
            for k in (order..TERMS).rev() {
                c[k] = (c[k] - c[k - 1]) / (places[k] - places[k - order]);
            }
        }
        for order in (0..TERMS - 1).rev() {
            for k in order..TERMS - 1 {
                c[k] -= places[order] * c[k + 1];
            }
        }
        Self(c)
    }
}
