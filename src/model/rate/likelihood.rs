//! The likelihood of a Poisson rate, given gaps that held at least one change and changes that were seen directly.
//!
//! ln L(λ) = Σ weight × ln(1 − e^(−λ × gap)) + events × ln λ − λ × quiet

use crate::model::confidence::Confidence;

/// Newton's method approaches each root from one side, in a handful of steps; this only bounds absurd input.
const MAX_STEPS: usize = 1_000;
/// Convergence is quadratic, so a step this small leaves an error of about its square.
const LAST_STEP: f64 = 1e-5;

/// Polls that found a change. The weight is their number, and may be a fraction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChangedPolls {
    pub weight: f64,
    pub seconds: f64,
}

/// All that the likelihood needs of a history.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Evidence {
    /// Each with a positive weight and length.
    pub gaps: Vec<ChangedPolls>,
    /// Changes that were seen as they happened.
    pub events: f64,
    /// Seconds watched outside `gaps`.
    pub quiet: f64,
}

impl Evidence {
    /// Records `weight` polls that found a change. One after no time at all is an event.
    pub fn add_changed(&mut self, weight: f64, seconds: f64) {
        if seconds <= 0.0 {
            self.events += weight;
        } else if weight > 0.0 {
            self.gaps.push(ChangedPolls { weight, seconds });
        }
    }

    /// Changed polls and events.
    pub fn changes(&self) -> f64 {
        self.events + self.gaps.iter().map(|gap| gap.weight).sum::<f64>()
    }

    /// Seconds watched in all.
    pub fn exposure(&self) -> f64 {
        self.quiet + self.changed_time()
    }

    /// Seconds in changed gaps.
    fn changed_time(&self) -> f64 {
        self.gaps.iter().map(|gap| gap.weight * gap.seconds).sum()
    }

    /// Whether every poll found a change, so that no rate is too high to explain them.
    pub fn is_saturated(&self) -> bool {
        self.quiet <= 0.0 && !self.gaps.is_empty()
    }

    /// The time in which a change could have been the first of its gap, as expected at `rate`. Changes over this are
    /// close to a Poisson count over its exposure.
    pub fn time_at_risk(&self, rate: f64) -> f64 {
        self.quiet + self.gaps.iter().map(|gap| gap.weight * time_to_change(rate, gap.seconds)).sum::<f64>()
    }

    /// The rate of highest likelihood: 0 with no change, infinite with no quiet time.
    pub fn most_likely(&self) -> f64 {
        let changes = self.changes();
        if changes <= 0.0 {
            return 0.0;
        }
        if self.quiet <= 0.0 {
            return f64::INFINITY;
        }
        let changed_time = self.changed_time();
        if changed_time <= 0.0 {
            return changes / self.quiet;
        }
        // The answer if all gaps had their mean length. The score is convex and falling, so its root is not below.
        let mut rate = (changed_time / self.quiet).ln_1p() * changes / changed_time;
        for _ in 0..MAX_STEPS {
            let (score, slope) = self.score(rate);
            let step = -score / slope;
            rate += step;
            if step <= LAST_STEP * rate {
                break;
            }
        }
        rate
    }

    /// The likelihood-ratio interval, with a continuity correction: each end is computed as if half a poll had gone
    /// its way, which keeps the coverage when changes are few. `typical_gap` is the length of an unchanged poll, or
    /// zero if there was none.
    pub fn bounds(&self, typical_gap: f64, confidence: Confidence) -> (f64, f64) {
        let mut more = self.clone();
        more.add_changed(0.5, typical_gap);
        more.quiet -= 0.5 * typical_gap.min(self.quiet);
        let z = confidence.deviations();
        (self.less_half_a_change().bound(-z), more.bound(z))
    }

    /// Takes back half of the change that argues most for a high rate: an event, or else the shortest gap.
    fn less_half_a_change(&self) -> Self {
        let mut fewer = self.clone();
        let shortest = fewer.gaps.iter_mut().min_by(|one, other| one.seconds.total_cmp(&other.seconds));
        match shortest {
            Some(gap) if self.events < 0.5 => {
                let taken = gap.weight.min(0.5);
                gap.weight -= taken;
                fewer.quiet += taken * gap.seconds;
            }
            _ => fewer.events = (self.events - 0.5).max(0.0),
        }
        fewer
    }

    /// The rate at which the log-likelihood is z²/2 under its peak, on the side of `z`'s sign.
    fn bound(&self, z: f64) -> f64 {
        let peak = self.most_likely();
        if peak == 0.0 || peak.is_infinite() || z == 0.0 {
            return peak;
        }
        let goal = self.log_likelihood(peak) - z * z / 2.0;
        // The log-likelihood is concave in ln λ, so after one step Newton's method closes in from the outside.
        let mut rate = peak * (z / (-self.score(peak).1 * peak).sqrt()).clamp(-2.0, 2.0).exp();
        for _ in 0..MAX_STEPS {
            let step = ((goal - self.log_likelihood(rate)) / self.score(rate).0).min(2.0);
            let next = rate * step.exp();
            if step.abs() <= LAST_STEP || !next.is_normal() {
                break;
            }
            rate = next;
        }
        if z < 0.0 { rate.min(peak) } else { rate.max(peak) }
    }

    /// ln L at a positive, finite rate.
    fn log_likelihood(&self, rate: f64) -> f64 {
        let censored: f64 = self.gaps.iter().map(|gap| gap.weight * (-(-rate * gap.seconds).exp_m1()).ln()).sum();
        censored + self.events * rate.ln() - rate * self.quiet
    }

    /// The log-likelihood's derivative in ln λ, and that function's derivative in λ.
    #[inline]
    fn score(&self, rate: f64) -> (f64, f64) {
        let (mut score, mut slope) = (self.events - rate * self.quiet, -self.quiet);
        for gap in &self.gaps {
            let (value, derivative) = share_of_an_event(rate * gap.seconds);
            score += gap.weight * value;
            slope += gap.weight * derivative * gap.seconds;
        }
        (score, slope)
    }
}

/// The expected wait for the first change, in a gap that is known to hold one.
#[inline]
pub fn time_to_change(rate: f64, seconds: f64) -> f64 {
    let x = rate * seconds;
    if x < 1e-6 { seconds / 2.0 } else { (1.0 - share_of_an_event(x).0) / rate }
}

/// x / (eˣ − 1) and its derivative: what a changed gap of `x` expected changes adds to the score, where an event
/// adds 1. Most gaps are short, and for those the series is exact to rounding and saves the exponential.
#[inline]
fn share_of_an_event(x: f64) -> (f64, f64) {
    if x < 0.1 {
        let square = x * x;
        let even = square * (1.0 / 12.0 - square * (1.0 / 720.0 - square * (1.0 / 30_240.0 - square / 1_209_600.0)));
        return (1.0 - x / 2.0 + even, x * (1.0 / 6.0 - square * (1.0 / 180.0 - square / 5_040.0)) - 0.5);
    }
    let odds = 1.0 / (x.exp() - 1.0);
    (x * odds, odds * (1.0 - x * (1.0 + odds)))
}
