//! A feed's pace: how busy each day was against what its items' rates and its profile predict, and how busy it is now.

/// The half-lives, in days, among which a feed's own history chooses.
const HALF_LIVES: [f64; 6] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0];
/// The gain in log-likelihood that it takes to believe that the pace shifts at all.
const EVIDENCE_OF_SHIFTS: f64 = 4.0;
/// A last day this many standard deviations above the forecast is a jump, and is followed at once.
const JUMP: f64 = 3.5;
/// A lull is followed no faster than this half-life, and no lower than this share: the feed may just be stuck.
const LULL_HALF_LIFE: f64 = 1.0;
const SLOWEST: f64 = 0.1;
/// Changes at the usual pace that are added to each past day, so that a sparse feed's days count alike.
const DAY_DOUBT: f64 = 20.0;

/// The changes of one day, and those expected of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Day {
    pub seen: f64,
    pub expected: f64,
}

impl Day {
    /// Its pace, shrunk toward 1 by `doubt` changes.
    fn pace(self, doubt: f64) -> f64 {
        (self.seen + doubt) / (self.expected + doubt)
    }
}

/// An exponentially weighted mean of the pace, and how well it forecast each day from those before.
struct Forecast {
    pace: f64,
    /// The negative log-likelihood of the days.
    loss: f64,
    /// Each day's error, in standard deviations of a Poisson count.
    errors: Vec<f64>,
}

impl Forecast {
    /// Runs through the days, oldest first.
    fn new(days: &[Day], half_life: f64) -> Self {
        let decay = 0.5_f64.powf(half_life.recip());
        let (mut past, mut loss, mut errors) = (Day::default(), 0.0, Vec::new());
        for day in days.iter().filter(|day| day.expected > 0.0) {
            if past.expected > 0.0 {
                let forecast = past.pace(1.0) * day.expected;
                loss += forecast - day.seen * forecast.ln();
                errors.push((day.seen - forecast) / (forecast + 1.0).sqrt());
            }
            past = Day { seen: past.seen * decay + day.seen, expected: past.expected * decay + day.expected };
        }
        Self { pace: past.pace(1.0), loss, errors }
    }

    /// Whether the last day was far busier than the errors before it allow.
    fn missed_a_jump(&self) -> bool {
        self.errors.split_last().is_some_and(|(&last, earlier)| {
            let variance = earlier.iter().map(|error| error * error).sum::<f64>() / earlier.len().max(1) as f64;
            last > JUMP * variance.max(1.0).sqrt()
        })
    }
}

/// Each day's pace, oldest first, as a multiple of the pace to expect next.
pub fn relative_paces(days: &[Day]) -> Vec<f64> {
    let now = current(days);
    days.iter().map(|day| day.pace(DAY_DOUBT) / now).collect()
}

/// The pace to expect next.
fn current(days: &[Day]) -> f64 {
    let mut best = Forecast::new(days, f64::INFINITY);
    (best.loss, best.pace) = (best.loss - EVIDENCE_OF_SHIFTS, 1.0);
    for forecast in HALF_LIVES.map(|half_life| Forecast::new(days, half_life)) {
        if forecast.loss < best.loss {
            best = forecast;
        }
    }
    match days.last() {
        Some(last) if best.missed_a_jump() => last.pace(1.0).max(best.pace),
        _ if best.pace < 1.0 => best.pace.max(Forecast::new(days, LULL_HALF_LIFE).pace.clamp(SLOWEST, 1.0)),
        _ => best.pace,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Four weeks of about 1,000 changes a day, ending in `days` days at `pace`.
    fn after(days: usize, pace: f64) -> f64 {
        let seen = |day: usize| if day < 28 - days { 970.0 + (day * 37 % 60) as f64 } else { 1_000.0 * pace };
        current(&(0..28).map(|day| Day { seen: seen(day), expected: 1_000.0 }).collect::<Vec<_>>())
    }

    #[test]
    fn a_steady_feed_keeps_its_pace() {
        assert_eq!(after(0, 1.0), 1.0);
        assert_eq!(current(&[]), 1.0);
    }

    #[test]
    fn a_rise_is_followed_at_once() {
        assert!([1, 2, 7].iter().all(|&days| (after(days, 4.0) - 4.0).abs() < 0.2));
    }

    #[test]
    fn a_fall_is_followed_with_care() {
        assert!(after(1, 0.25) > 0.6);
        assert!((after(7, 0.25) - 0.25).abs() < 0.02);
        assert_eq!(after(14, 0.0), SLOWEST);
    }
}
