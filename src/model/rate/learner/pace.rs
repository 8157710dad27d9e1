//! A feed's pace: how busy it is against what its items' rates and its timetable predict.
//!
//! Moving averages of several lengths each offer a pace. The feed's own history says how to blend them, for each
//! distance ahead: a steady feed gets its long run, and one that comes in waves gets its last hours.

use super::spell::Count;

/// Of the moving averages, in hours, longest first.
const HALF_LIVES: [f64; 4] = [336.0, 48.0, 10.0, 2.0];
/// The distances ahead for which a blend is fitted, in hours.
const LEADS: [usize; 5] = [1, 6, 24, 96, 336];
/// No pace is under this share of the mean.
const SLOWEST: f64 = 0.1;
/// A rise is new if it is this many times any from before the last so many hours.
const NEW_RISE: f64 = 1.25;
const RISE_HOURS: usize = 72;
/// The gain in log-likelihood that it takes to believe that the pace shifts at all.
const EVIDENCE_OF_SHIFTS: f64 = 4.0;
/// Each average is shrunk toward the next longer one by this many changes.
const DOUBT: f64 = 5.0;
/// The shares of the averages that are tried, from the steadiest on.
const BLENDS: [Averages; 7] = [
    [1.0, 0.0, 0.0, 0.0],
    [0.6, 0.4, 0.0, 0.0],
    [0.5, 0.2, 0.2, 0.1],
    [0.1, 0.9, 0.0, 0.0],
    [0.1, 0.4, 0.4, 0.1],
    [0.2, 0.2, 0.2, 0.4],
    [0.0, 0.1, 0.3, 0.6],
];

type Averages = [f64; HALF_LIVES.len()];

pub struct Pace {
    pub mean: f64,
    /// The pace to expect at each of the leads.
    ahead: [f64; LEADS.len()],
    /// Each past hour's, in hindsight.
    pub past: Vec<f64>,
}

impl Pace {
    /// A change is spread over a `gap` of about this many hours, so within that one hour only seems to foretell the next.
    /// In the last so many `doubted` hours, a fall deeper than any before is not believed: part of the feed may be frozen.
    pub fn fit(hours: &[Count], gap: usize, doubted: usize) -> Self {
        let mean = Count::total(hours.iter().copied()).ratio(1.0, 0.5);

        let shrunk = |sums: [Count; HALF_LIVES.len()]| {
            let mut longer = mean;
            sums.map(|sum| {
                longer = sum.ratio(longer, DOUBT).max(SLOWEST * mean);
                longer
            })
        };
        let (earlier, mut later) = (sums(hours.iter()), sums(hours.iter().rev()));
        later.reverse();
        let averages: Vec<Averages> = earlier.iter().copied().map(shrunk).collect();
        let believed = &averages[..averages.len().saturating_sub(doubted)];
        let deepest: Averages = std::array::from_fn(|n| believed.iter().map(|one| one[n] / one[0]).fold(1.0, f64::min));
        let held_up = |averages: Averages| std::array::from_fn(|n| averages[n].max(deepest[n] * averages[0]));
        let now = averages.last().copied().map_or([mean; HALF_LIVES.len()], held_up);
        let blends = LEADS.map(|lead| blend(believed, &hours[..believed.len()], lead + gap));
        let mut ahead = blends.map(|blend| dot(blend, now));
        // History cannot say how to blend in a rise that it has never seen. That is taken at its word.
        let rise = |averages: &Averages| averages[2] / averages[0];
        let known = averages.iter().rev().skip(RISE_HOURS).map(rise).reduce(f64::max);
        if known.is_some_and(|known| rise(&now) > NEW_RISE * known.max(1.0)) {
            for (pace, lead) in ahead.iter_mut().zip(LEADS).filter(|(_, lead)| *lead <= RISE_HOURS + 24) {
                *pace = pace.max(if lead <= 24 { now[2].max(now[3]) } else { now[1] });
            }
        }
        let both =
            |hour: usize| std::array::from_fn(|n| hours[hour].faded(-1.0, earlier[hour][n].faded(1.0, later[hour][n])));
        let in_hindsight = |hour: usize| {
            let averages = shrunk(both(hour));
            dot(blends[0], if hour < believed.len() { averages } else { held_up(averages) })
        };
        Self { mean, ahead, past: (0..hours.len()).map(in_hindsight).collect() }
    }

    /// The pace to expect this many hours after the last.
    pub fn ahead(&self, hours: usize) -> f64 {
        match LEADS.iter().position(|&lead| hours <= lead) {
            Some(0) => self.ahead[0],
            Some(next) => {
                let (near, far) = (LEADS[next - 1] as f64, LEADS[next] as f64);
                let share = (hours as f64 / near).ln() / (far / near).ln();
                self.ahead[next - 1] * (1.0 - share) + self.ahead[next] * share
            }
            None => self.ahead[LEADS.len() - 1],
        }
    }
}

/// The fading sums after each hour.
fn sums<'a>(hours: impl Iterator<Item = &'a Count>) -> Vec<[Count; HALF_LIVES.len()]> {
    let (kept, mut sums) =
        (HALF_LIVES.map(|half_life| (-half_life.recip()).exp2()), [Count::default(); HALF_LIVES.len()]);
    let add = |&hour| {
        sums = std::array::from_fn(|n| sums[n].faded(kept[n], hour));
        sums
    };
    hours.map(add).collect()
}

/// The blend that best foretold the changes `lead` hours later.
fn blend(averages: &[Averages], hours: &[Count], lead: usize) -> Averages {
    let likelihood = |&blend: &Averages| {
        let each = |(&offered, hour): (&Averages, &Count)| {
            let pace = dot(blend, offered);
            (if hour.seen > 0.0 { hour.seen * pace.ln() } else { 0.0 }) - hour.expected * pace
        };
        let sum: f64 = averages.iter().zip(hours.iter().skip(lead)).map(each).sum();
        (sum + if blend == BLENDS[0] { EVIDENCE_OF_SHIFTS } else { 0.0 }, blend)
    };
    BLENDS.iter().map(likelihood).max_by(|one, other| one.0.total_cmp(&other.0)).map_or(BLENDS[0], |best| best.1)
}

fn dot(one: Averages, other: Averages) -> f64 {
    one.iter().zip(other).map(|(one, other)| one * other).sum()
}
