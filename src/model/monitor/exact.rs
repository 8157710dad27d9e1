//! Sums of floats that come out the same in any order and grouping.
//!
//! A sum is a 256-bit fixed-point number with the point in the middle, kept in four words, low word first. Only bits
//! below 2^-128 are lost, and they are lost from each term alike.

use crate::model::summary::{set_wide, wide};

/// The words that one sum takes.
pub const WORDS: usize = 4;
/// 2^128: the weight of the high half over the low.
const HALF: f64 = u128::MAX as f64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exact {
    whole: u128,
    fraction: u128,
}

impl Exact {
    pub const ONE: Self = Self { whole: 1, fraction: 0 };

    /// From a number that is not negative. One that is too large gives a sum that does not [`fit`](Self::fits).
    #[inline]
    pub fn new(value: f64) -> Self {
        // By the bits, since a cast to 128 bits is a library call. `value` is `digits` times 2 to the `power`.
        let digits = u128::from(value.to_bits() & ((1 << 52) - 1) | 1 << 52);
        let power = (value.to_bits() >> 52 & 0x7ff) as i32 - 1075;
        let scaled = |power: i32| match power {
            0.. => digits.unbounded_shl(power.unsigned_abs()),
            _ => digits.unbounded_shr(power.unsigned_abs()),
        };
        Self { whole: if value < HALF { scaled(power) } else { u128::MAX }, fraction: scaled(power + 128) }
    }

    #[inline]
    pub fn read(words: &[u64], at: usize) -> Self {
        Self { fraction: wide(words, at), whole: wide(words, at + 2) }
    }

    #[inline]
    pub fn write(self, words: &mut [u64], at: usize) {
        set_wide(words, at, self.fraction);
        set_wide(words, at + 2, self.whole);
    }

    /// Saturates, to a sum that does not fit.
    #[inline]
    pub fn plus(self, other: Self) -> Self {
        let (fraction, carry) = self.fraction.overflowing_add(other.fraction);
        Self { whole: self.whole.saturating_add(other.whole).saturating_add(carry.into()), fraction }
    }

    /// Whether the sum is still exact.
    #[inline]
    pub fn fits(self) -> bool {
        self.whole >> 127 == 0
    }

    pub fn to_f64(self) -> f64 {
        self.whole as f64 + self.fraction as f64 / HALF
    }

    /// Floats that add up to this exactly, largest first. A whole number of ordinary size is one float.
    pub fn parts(self) -> Vec<f64> {
        let mut parts = Vec::new();
        for (mut bits, unit) in [(self.whole, 1.0), (self.fraction, HALF)] {
            while bits > 0 {
                let spare = (bits.ilog2() + 1).saturating_sub(f64::MANTISSA_DIGITS);
                let top = bits >> spare << spare;
                parts.push(top as f64 / unit);
                bits -= top;
            }
        }
        parts
    }

    /// `None` if a part is negative.
    pub fn from_parts(parts: &[f64]) -> Option<Self> {
        parts.iter().try_fold(Self::default(), |sum, &part| (part >= 0.0).then(|| sum.plus(Self::new(part))))
    }
}
