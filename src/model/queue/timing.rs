//! When to poll one item, given what a request costs in seconds of freshness.
//!
//! At a steady rate the answer is the solver's: even gaps, at which one more poll would gain its price. Under a
//! rhythm it pays to poll just after the busy hours, and the best times are a longest path through the hours ahead.
//! Times here are seconds since the start of the forecast's clock.

use crate::model::allocation::polls_per_change;
use crate::model::rate::learner::clock::{Clock, HOUR};
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::rate::learner::harm_curve::HarmCurve;

pub const DAY: f64 = 86_400.0;
/// Polls this close together see an hour's rate as steady.
const STEADY_WITHIN: f64 = 2_400.0;
/// Gaps this long average any rhythm out.
const RHYTHM_UP_TO: f64 = 14.0 * DAY;
/// A path looks this many typical gaps ahead, and has at least [`STOPS_IN_A_GAP`] places to poll in each.
const GAPS_AHEAD: f64 = 4.0;
const STOPS_IN_A_GAP: f64 = 4.0;
/// Each divides a day, so a daily habit can stay at its time.
const STEPS: [f64; 5] = [600.0, 900.0, 1_200.0, 1_800.0, HOUR];
const MAX_STOPS: usize = 256;
/// An item whose best even gap is this many times its longest gets no poll beyond those that it must.
const AT_FLOOR: f64 = 3.0;

/// What one item's polls are chosen on. Rates are per second.
#[derive(Clone, Copy, Debug)]
pub struct PollTerms {
    pub rate: f64,
    /// The seconds of this item's freshness that one poll must gain.
    pub price: f64,
    pub shortest: f64,
    pub longest: f64,
    /// How many of its changes hurt. Each poll is taken to find a value that is about as safe as the last.
    pub harm: HarmCurve,
}

/// How many times its typical rate an item changes at, in the time after a poll.
#[derive(Clone, Copy, Debug)]
pub struct Intensity<'a> {
    pub clock: &'a Clock,
    pub forecast: &'a Forecast,
    /// As of the poll.
    pub outlook: Outlook,
    /// The rate that a weight of 1 stands for.
    pub typical_rate: f64,
}

impl<'a> Intensity<'a> {
    /// For an item that keeps to the clock of a plain forecast.
    pub fn of_clock(forecast: &'a Forecast) -> Self {
        Self { clock: &forecast.likeliest, forecast, outlook: Outlook::steady(1.0), typical_rate: 1.0 }
    }

    /// The weight summed from a poll at `last` until `to`.
    #[inline]
    fn mass(&self, last: f64, to: f64) -> f64 {
        let exposure = self.clock.reading_after(to) - self.clock.reading_after(last);
        self.forecast.changes(self.outlook, exposure) / self.typical_rate
    }

    /// Cuts the time after a poll at the hours: each part's mean weight, and its seconds.
    #[inline]
    fn hours(&self, last: f64, to: f64) -> impl Iterator<Item = (f64, f64)> {
        let (mut from, mut before) = (last, 0.0);
        std::iter::from_fn(move || {
            (from < to).then(|| {
                let end = (((from / HOUR + 1e-6).floor() + 1.0) * HOUR).min(to);
                let (mass, seconds) = (self.mass(last, end), end - from);
                let weight = (mass - before) / seconds;
                (from, before) = (end, mass);
                (weight, seconds)
            })
        })
    }
}

/// The time from one place at which to poll to the next.
#[derive(Clone, Copy)]
struct Leg {
    seconds: f64,
    changes: f64,
    /// If any change hurts: the chance that a copy stays right throughout, and the share of the time that it does.
    stays_right: f64,
    share_right: f64,
}

impl Leg {
    fn new(seconds: f64, changes: f64) -> Self {
        let changes = changes.max(1e-12);
        let changed = -(-changes).exp_m1();
        Self { seconds, changes, stays_right: 1.0 - changed, share_right: changed / changes }
    }
}

/// What is to be expected of a copy, some legs after a poll.
#[derive(Clone, Copy)]
struct Held {
    changes: f64,
    /// The chance that it is right, and the seconds for which it has been.
    is_right: f64,
    right_for: f64,
}

impl Held {
    const FRESH: Self = Self { changes: 0.0, is_right: 1.0, right_for: 0.0 };

    #[inline(always)]
    fn after(self, leg: Leg, harm: HarmCurve) -> Self {
        let changes = self.changes + leg.changes;
        let (is_right, mean) = if harm.is_any_change() {
            (self.is_right * leg.stays_right, self.is_right * leg.share_right)
        } else {
            let is_right = (-harm.harmful(changes)).exp();
            (is_right, (self.is_right + is_right) / 2.0)
        };
        Self { changes, is_right, right_for: self.right_for + mean * leg.seconds }
    }
}

impl PollTerms {
    /// The best gap at a steady rate.
    pub fn even_gap(&self) -> f64 {
        let share = self.price * self.rate;
        if !self.harm.is_any_change() && share.is_finite() && self.rate > 0.0 {
            return (best_changes(self.harm, share) / self.rate).clamp(self.shortest, self.longest);
        }
        if share.is_nan() || share >= 1.0 || self.rate == 0.0 {
            return self.longest;
        }
        (polls_per_change(share) * self.rate).recip().clamp(self.shortest, self.longest)
    }

    /// The scale of the gaps under a rhythm. An item that is hopeless at its mean rate may not be so at night.
    pub fn typical_gap(&self) -> f64 {
        let most = if self.harm.is_any_change() { 0.8 / self.rate } else { f64::INFINITY };
        Self { price: self.price.min(most), ..*self }.even_gap()
    }

    /// Whether it is so far from being worth a poll that under any rhythm it gets only those that `longest` forces.
    pub fn is_at_floor(&self) -> bool {
        let longest = AT_FLOOR * self.longest;
        Self { longest, ..*self }.typical_gap() >= longest
    }

    /// Whether it takes a path to time these polls. If not, [`Self::paced_gap`] serves.
    pub fn needs_path(&self) -> bool {
        (STEADY_WITHIN..RHYTHM_UP_TO).contains(&self.typical_gap()) && self.shortest < 0.8 * self.longest
    }

    /// The gap after `last`, when each hour is polled as if its rate were steady.
    pub fn paced_gap(&self, intensity: &Intensity, last: f64) -> f64 {
        if self.typical_gap() >= RHYTHM_UP_TO {
            return self.even_gap();
        }
        let (mut left, mut gap) = (1.0, 0.0);
        for (weight, seconds) in intensity.hours(last, last + self.longest.min(RHYTHM_UP_TO)) {
            let pace = self.weighted(weight).even_gap();
            if left * pace <= seconds {
                return (gap + left * pace).max(self.shortest);
            }
            left -= seconds / pace;
            gap += seconds;
        }
        self.longest
    }

    /// The polls a second that [`Self::paced_gap`] makes between two times.
    pub fn paced_rate(&self, intensity: &Intensity, from: f64, to: f64) -> f64 {
        if self.typical_gap() >= RHYTHM_UP_TO {
            return self.even_gap().recip();
        }
        intensity.hours(from, to).map(|(weight, seconds)| seconds / self.weighted(weight).even_gap()).sum::<f64>()
            / (to - from)
    }

    /// The gap after `last` on the path that gains the most freshness, less the price of its polls. The gap is at
    /// least `wait`. `phase`, from 0 to 1, shifts the places at which the item may be polled.
    pub fn best_gap(&self, intensity: &Intensity, last: f64, wait: f64, phase: f64) -> f64 {
        let typical = self.typical_gap();
        let step = match STEPS.iter().rfind(|&&step| step * STOPS_IN_A_GAP <= typical) {
            _ if typical > 2.0 * DAY => 4.0 * HOUR,
            _ if typical > DAY => 2.0 * HOUR,
            step => step.copied().unwrap_or(STEPS[0]),
        };
        // A quarter of a step is let pass, so that a gap of exactly a limit is not lost to a second's lateness.
        let earliest = last + wait.max(self.shortest - step / 4.0).max(step / 4.0);
        let first = ((earliest / step - phase).ceil() + phase) * step;
        let may_skip_days = self.price * self.rate > 0.3 && self.harm.is_any_change();

        let mut legs = Vec::with_capacity(MAX_STOPS / 2);
        let (mut from, mut to, mut polls, mut before) = (last, first, 0.0, 0.0);
        while legs.len() < MAX_STOPS && (polls < GAPS_AHEAD || may_skip_days && to < first + DAY + typical) {
            let total = intensity.mass(last, to);
            let mass = (total - std::mem::replace(&mut before, total)).max(0.0);
            legs.push(Leg::new(to - from, self.rate * mass));
            polls += step * (mass / (to - from)).sqrt().min(1.0) / typical;
            (from, to) = (to, to + step);
        }

        let end = legs.len();
        let fewest = ((self.shortest / step - 0.25).ceil() as usize).max(1);
        let most = ((self.longest / step + 0.25) as usize).max(fewest);
        let mut worth = vec![0.0; end + 1];
        let mut next = end;
        for stop in (0..end).rev() {
            let (low, high) = match stop {
                0 => (1, (1.25 + (last + self.longest - first) / step) as usize),
                _ => (stop + fewest, stop + most),
            };
            // A later poll never has an earlier successor, which bounds the search.
            let high = high.min(next).max(low).min(end);
            let (mut copy, mut best) = (Held::FRESH, f64::NEG_INFINITY);
            for to in stop + 1..=high {
                copy = copy.after(legs[to - 1], self.harm);
                if to >= low.min(end) && copy.right_for + worth[to] >= best {
                    (best, next) = (copy.right_for + worth[to], to);
                }
            }
            worth[stop] = best - self.price.min(RHYTHM_UP_TO * 1e3);
        }
        if next == end && may_skip_days {
            return self.longest;
        }
        (first + (next - 1) as f64 * step - last).clamp(self.shortest, self.longest)
    }

    /// These terms at one hour's rate.
    fn weighted(&self, weight: f64) -> Self {
        Self { rate: self.rate * weight, ..*self }
    }
}

/// The changes to expect between even polls, at which one more poll gains just its price. That is given as the changes to
/// expect in the seconds that a poll must gain.
///
/// A poll after x changes gains the time for which the copy was right, less x times the chance that it still is.
fn best_changes(harm: HarmCurve, price: f64) -> f64 {
    let (mut start, mut harmful, mut is_right, mut was_right) = (0.0, 0.0, 1.0, 0.0);
    for (end, harmful_at_end) in harm.points() {
        let slope = (harmful_at_end - harmful) / (end - start);
        let at = |changes: f64| {
            let lost = -(-slope * (changes - start)).exp_m1();
            (is_right * (1.0 - lost), was_right + is_right * lost / slope)
        };
        let point = |changes: f64, (is_right, was_right): (f64, f64)| (changes, was_right - changes * is_right);
        let at_end = at(end);
        let (low, high) = (point(start, (is_right, was_right)), point(end, at_end));
        if high.1 >= price {
            // The gain is nearly straight in the square of the gap.
            let between = |low: (f64, f64), high: (f64, f64)| {
                (low.0.powi(2) + (high.0.powi(2) - low.0.powi(2)) * (price - low.1) / (high.1 - low.1)).sqrt()
            };
            let guess = between(low, high);
            let guess = point(guess, at(guess));
            return if guess.1 < price { between(guess, high) } else { between(low, guess) }.max(start);
        }
        (start, harmful, (is_right, was_right)) = (end, harmful_at_end, at_end);
    }
    // From here on every change hurts, so the gain soon comes to all the time for which the copy was right.
    if was_right + is_right >= price { start } else { f64::INFINITY }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::allocation::{Item, Objective, Problem};
    use crate::model::rate::learner::harm_curve::KNOT_CHANGES;
    use crate::model::time::Timestamp;

    const TERMS: PollTerms =
        PollTerms { rate: 0.3 / DAY, price: HOUR, shortest: 60.0, longest: 7.0 * DAY, harm: HarmCurve::ANY_CHANGE };

    #[test]
    fn even_gaps_are_the_solvers() {
        let rates = [1e-9, 1e-4, 0.01, 1.0, 2.0, 3.0, 4.0, 4.5];
        let mut problem = Problem::default();
        rates.iter().for_each(|&rate| problem.push(Item::new(rate)).unwrap());
        let plan = problem.solve(7.0, Objective::Freshness, &|| Ok(())).unwrap();
        for (rate, refresh_rate) in rates.into_iter().zip(plan.refresh_rates) {
            let terms =
                PollTerms { rate, price: plan.shadow_price.unwrap(), shortest: 0.0, longest: f64::INFINITY, ..TERMS };
            assert!((terms.even_gap().recip() - refresh_rate).abs() <= 1e-3 * refresh_rate, "rate {rate}");
        }
    }

    #[test]
    fn a_steady_share_of_harm_is_polled_like_a_lower_rate() {
        let harm = HarmCurve::through(|knot| 0.25 * KNOT_CHANGES[knot]);
        for price in [10.0, 1_000.0, 50_000.0, 400_000.0] {
            let lower = PollTerms { price, rate: TERMS.rate * harm.harmful(1.0), longest: 1e9, ..TERMS };
            let ratio = PollTerms { rate: TERMS.rate, harm, ..lower }.even_gap() / lower.even_gap();
            assert!((0.95..1.05).contains(&ratio), "price {price}: {ratio}");
        }
    }

    /// The best gap after `last`, for twenty days of these hourly weights.
    fn best_gap(terms: PollTerms, weight: fn(usize) -> f64, last: f64, phase: f64) -> f64 {
        let forecast = Forecast::plain(Timestamp(0), 1.0, Clock::new(Timestamp(0), (0..480).map(weight), 1.0));
        terms.best_gap(&Intensity::of_clock(&forecast), last, 0.0, phase)
    }

    #[test]
    fn a_daily_burst_is_polled_just_after_it() {
        let mut at = 0.0;
        for day in 0..10 {
            at += best_gap(TERMS, |hour| if hour % 24 == 9 { 23.77 } else { 0.01 }, at, 0.25);
            assert_eq!(at, f64::from(day) * DAY + 10.25 * HOUR);
        }
    }

    #[test]
    fn with_no_rhythm_a_path_has_even_gaps() {
        for price in [10.0, 100.0, 1_000.0, 10_000.0, 50_000.0] {
            let terms = PollTerms { price, ..TERMS };
            let ratio = best_gap(terms, |_| 1.0, 0.0, 0.0) / terms.even_gap();
            assert!((0.8..1.25).contains(&ratio), "price {price}: {ratio}");
        }
    }
}
