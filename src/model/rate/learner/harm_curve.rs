//! How many of an item's coming changes will hurt.
//!
//! It is no fixed share. Stock of 200 cannot run out in the next few changes but may in the next hundred, and a count
//! that stands at its threshold is as likely to come back as to stay across. So it is a curve: the harmful changes to
//! expect, by the changes of any kind that are expected.

use serde::{Deserialize, Serialize};

pub const KNOTS: usize = 8;
/// The expected changes at which a curve is known. It is straight between them, and after the last every change hurts.
pub const KNOT_CHANGES: [f64; KNOTS] = [0.0625, 0.1875, 0.5625, 1.6875, 5.0625, 15.1875, 45.5625, 136.6875];
/// At least this share of changes is taken to hurt, so a value that no change could harm still ages.
const LEAST_SLOPE: f64 = 0.001;
/// The shares that a halving is cut into.
const STEPS: [f64; 16] = {
    let (mut steps, mut step) = ([1.0; 16], 1);
    while step < steps.len() {
        steps[step] = steps[step - 1] * 0.957_603_280_698_573_7;
        step += 1;
    }
    steps
};

/// The harmful share of the changes up to each knot, in sixteenths of a halving. By default, every change hurts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HarmCurve([u8; KNOTS]);

impl HarmCurve {
    pub const ANY_CHANGE: Self = Self([0; KNOTS]);

    /// The curve through the `harmful` changes at each knot, which it is told by number. It is bent, if need be, so that
    /// it always rises, and never faster than if every change hurt.
    pub fn through(mut harmful: impl FnMut(usize) -> f64) -> Self {
        let (mut changes, mut before) = (0.0, 0.0);
        Self(std::array::from_fn(|knot| {
            let more = KNOT_CHANGES[knot] - changes;
            let wanted = harmful(knot).min(before + more).max(before + LEAST_SLOPE * more);
            let step = step_for(wanted / KNOT_CHANGES[knot]);
            (changes, before) = (KNOT_CHANGES[knot], share(step) * KNOT_CHANGES[knot]);
            step
        }))
    }

    /// Whether every change hurts.
    #[inline(always)]
    pub fn is_any_change(self) -> bool {
        u64::from_ne_bytes(self.0) == 0
    }

    /// The harmful changes to expect among this many.
    #[inline]
    pub fn harmful(self, changes: f64) -> f64 {
        if self.is_any_change() { changes } else { interpolate(self.points(), changes) }
    }

    /// The inverse: the changes among which to expect this many harmful ones.
    #[inline]
    pub fn changes_for(self, harmful: f64) -> f64 {
        if self.is_any_change() { harmful } else { interpolate(self.points().map(|(x, y)| (y, x)), harmful) }
    }

    /// The greatest share of the changes up to any knot that are harmful.
    #[inline]
    pub fn most_share(self) -> f64 {
        share(self.0.into_iter().fold(u8::MAX, u8::min))
    }

    /// The same, with no less than this share of the changes harmful.
    #[inline]
    pub fn at_least(self, share: f64) -> Self {
        let most = step_for(share);
        Self(self.0.map(|step| step.min(most)))
    }

    /// For a value that either of two things can make wrong. Their risks are added, which errs on the safe side.
    pub fn or(self, other: Self) -> Self {
        Self::through(|knot| self.harmful(KNOT_CHANGES[knot]) + other.harmful(KNOT_CHANGES[knot]))
    }

    pub fn to_bytes(self) -> [u8; KNOTS] {
        self.0
    }

    /// Any bytes give a curve that rises.
    pub fn from_bytes(bytes: [u8; KNOTS]) -> Self {
        let rises = Self(bytes).points().map(|(_, harmful)| harmful).is_sorted_by(|one, other| one < other);
        if rises { Self(bytes) } else { Self::default() }
    }

    /// At each knot, the changes and the harmful ones among them.
    #[inline]
    pub fn points(self) -> impl Iterator<Item = (f64, f64)> {
        KNOT_CHANGES.into_iter().zip(self.0).map(|(changes, step)| (changes, changes * share(step)))
    }
}

/// Rounded toward more harm.
#[inline]
fn step_for(share: f64) -> u8 {
    (-16.0 * share.log2()) as u8
}

#[inline]
fn share(step: u8) -> f64 {
    STEPS[usize::from(step % 16)] / f64::from(1_u16 << (step / 16))
}

/// Follows straight lines from the origin through rising points, and goes on from the last at a slope of 1.
#[inline]
fn interpolate(points: impl Iterator<Item = (f64, f64)>, x: f64) -> f64 {
    let mut last = (0.0, 0.0);
    for point in points {
        if x <= point.0 {
            return last.1 + (x - last.0) * (point.1 - last.1) / (point.0 - last.0);
        }
        last = point;
    }
    last.1 + (x - last.0)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_curve_ages_and_is_no_riskier_than_any_change(points in any::<[f64; KNOTS]>(), changes in 1e-6..500.0f64) {
            let curve = HarmCurve::through(|knot| points[knot]);
            let harmful = curve.harmful(changes);
            prop_assert!(harmful >= 0.999 * LEAST_SLOPE * changes && harmful <= changes * (1.0 + 1e-12));
            prop_assert!((curve.changes_for(harmful) / changes - 1.0).abs() < 1e-9);
            prop_assert_eq!(HarmCurve::from_bytes(curve.to_bytes()), curve);
        }
    }

    #[test]
    fn it_passes_just_over_its_points() {
        let curve = HarmCurve::through(|knot| 0.2 * KNOT_CHANGES[knot]);
        assert!((0.2..0.21).contains(&curve.harmful(1.0)));
        assert!(HarmCurve::through(|knot| KNOT_CHANGES[knot]).is_any_change());
    }
}
