//! Confidence bounds on a share.

use statrs::distribution::{ContinuousCDF, Normal};
use statrs::function::beta::{beta_reg, ln_beta};

use crate::model::confidence::Confidence;
use crate::model::error::{Kind, Result};

/// Larger counts are scaled down to this: past it the beta function loses its digits.
pub const LARGEST_COUNT: f64 = 1e9;
/// With this many of each outcome the beta function converges slowly, and the normal approximation is as good.
const PLENTY: f64 = 5_000.0;

/// Refuses a `value` outside 0 to 1. `name` is the argument's.
#[inline]
pub fn check_share(value: f64, name: &str) -> Result<f64> {
    if (0.0..=1.0).contains(&value) {
        return Ok(value);
    }
    Err(Kind::InvalidParameter
        .error(format!("{name} {value} is not between 0 and 1"))
        .hint("Pass a share, such as 0.05 for 5%."))
}

/// The two-sided Clopper-Pearson interval for a `share` seen in `trials`, which need not be whole.
pub fn share_bounds(share: f64, trials: f64, confidence: Confidence) -> (f64, f64) {
    let (trials, tail) = (trials.min(LARGEST_COUNT), confidence.risk() / 2.0);
    (lower_bound(share, trials, tail), (1.0 - lower_bound(1.0 - share, trials, tail)).max(share))
}

/// The true share under which one as high as `share` has probability `tail`.
fn lower_bound(share: f64, trials: f64, tail: f64) -> f64 {
    let (hits, misses) = (share * trials, (1.0 - share) * trials);
    if hits < 1e-9 {
        return 0.0;
    }
    // Wilson's score bound, with the continuity correction.
    let (z, some, rest) = (-Normal::standard().inverse_cdf(tail), (hits - 0.5).max(0.0), misses + 0.5);
    let score = (some + z * z / 2.0 - z * (some * rest / trials + z * z / 4.0).sqrt()) / (trials + z * z);
    if hits.min(misses) > PLENTY {
        return score;
    }
    // The logarithm of the tail is concave in that of the share, so Newton's method closes in from below.
    let (a, b, floor) = (hits, misses + 1.0, f64::MIN_POSITIVE);
    let scale = ln_beta(a, b);
    let mut bound = if 0.0 < score && score < share { score } else { share / 2.0 };
    for _ in 0..100 {
        let density = a * bound.ln() + (b - 1.0) * (-bound).ln_1p() - scale;
        // Far down the tail, where the function gives 0, its series' first term is all of it.
        let mass = Some(beta_reg(a, b, bound)).filter(|&mass| mass > floor).map_or(density - a.ln(), f64::ln);
        let step = (tail.ln() - mass) * (mass - density).exp();
        let next = (bound * step.exp()).min(share);
        if next.is_nan() || next <= floor {
            return 0.0;
        }
        let settled = (next - bound).abs() <= 1e-9 * bound.min(1.0 - bound);
        bound = next;
        if settled {
            break;
        }
    }
    bound
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_closed_forms_at_the_ends() {
        let edge = 0.025_f64.powf(1.0 / 50.0);
        let (none, all) = (share_bounds(0.0, 50.0, Confidence::USUAL), share_bounds(1.0, 50.0, Confidence::USUAL));
        assert_eq!((none.0, all.1), (0.0, 1.0));
        assert!((none.1 - (1.0 - edge)).abs() < 1e-9 && (all.0 - edge).abs() < 1e-9);
    }

    #[test]
    fn finds_what_bisection_finds() {
        for trials in [1.0, 2.5, 30.0, 4e3, 1e6, 1e9] {
            for hits in [1e-3, 0.3, 1.0, 2.0, 29.5, 3e3, trials - 3e3, trials - 1.0, trials - 0.01, trials] {
                for tail in [0.49, 0.025, 5e-4, 1e-12].into_iter().filter(|_| 0.0 < hits && hits <= trials) {
                    let (mut low, mut high) = (0.0, hits / trials);
                    for _ in 0..60 {
                        let middle = f64::midpoint(low, high);
                        *if beta_reg(hits, trials - hits + 1.0, middle) < tail { &mut low } else { &mut high } = middle;
                    }
                    let found = lower_bound(hits / trials, trials, tail);
                    assert!((found - low).abs() <= 1e-5 * low + 1e-14, "{hits} of {trials}, {tail}: {found} {low}");
                }
            }
        }
    }

    #[test]
    fn the_approximation_joins_the_exact_bound() {
        for share in [0.001, 0.3, 0.5] {
            let [below, above] = [-0.01, 0.01].map(|step| lower_bound(share, (PLENTY + step) / share, 0.0005));
            assert!((below / above - 1.0).abs() < 5e-4, "{below} {above}");
        }
    }

    #[test]
    fn bounds_hold_the_share_at_any_size() {
        for trials in [1.0, 7.5, 1e4, 1e9, 1e19] {
            for share in [0.0, 1e-30, 1e-9, 0.004, 0.5, 1.0 - 1e-12, 1.0] {
                for confidence in [1e-300, 0.95, 1.0 - 1e-16] {
                    let (low, high) = share_bounds(share, trials, Confidence::new(confidence).unwrap());
                    assert!(0.0 <= low && low <= share && share <= high && high <= 1.0, "{share} {trials}");
                }
            }
        }
    }
}
