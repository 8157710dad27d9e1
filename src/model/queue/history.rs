//! What one item's polls have shown. It is small and of fixed size, since every poll rewrites it, and old polls fade.

use super::timing::{HourlyWeights, hours};
use crate::model::error::{Kind, Result};
use crate::model::rate::likelihood::Evidence;
use crate::model::rate::local_time::{HOURS, WEEK};
use crate::model::rate::prior::Gamma;

const FORMAT: u8 = 1;
/// The recent past fades this many times as fast as the rest.
const RECENT_FADING: f64 = 14.0;
/// An item's long-run rate counts as this many changes against its recent past.
const LONG_RUN_SHAPE: f64 = 3.0;
/// Its feed's rhythm counts as this many changes in each hour of the day.
const FEED_SHAPE: f64 = 3.0;
/// What its group suggests counts as this many prompts.
const GROUP_SHAPE: f64 = 2.0;

/// Polls, with the changed gaps taken to be of one length. Seconds are weighted by the feed's rhythm.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Polls {
    changes: f32,
    changed_seconds: f32,
    quiet_seconds: f32,
}

impl Polls {
    /// Fades what is there to `kept` of itself, and adds some evidence.
    fn add(&mut self, kept: f64, changes: f64, changed_seconds: f64, quiet_seconds: f64) {
        fade(&mut self.changes, kept, changes);
        fade(&mut self.changed_seconds, kept, changed_seconds);
        fade(&mut self.quiet_seconds, kept, quiet_seconds);
    }

    /// As the likelihood takes it.
    fn evidence(self) -> Evidence {
        let mut evidence = Evidence { quiet: self.quiet_seconds.into(), ..Evidence::default() };
        if self.changes > 0.0 {
            evidence.add_changed(self.changes.into(), f64::from(self.changed_seconds) / f64::from(self.changes));
        }
        evidence
    }
}

/// One gap between polls. Times are seconds since the local week began.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub since: f64,
    pub seconds: f64,
    pub changed: bool,
    /// Whether a change in the item's leader brought the poll about.
    pub prompted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct History {
    long_run: Polls,
    recent: Polls,
    prompts: f32,
    prompted_changes: f32,
    /// Changes by hour of the day, each shared among the hours of its gap by how likely they were.
    by_hour: [f32; 24],
}

impl History {
    /// Learns from a gap in an item that was thought to change at `rate`. Returns how many changes it likely held.
    pub fn learn(&mut self, reading: Reading, rate: f64, rhythm: &HourlyWeights, half_life: f64) -> f64 {
        let Reading { since, seconds, changed, prompted } = reading;
        let kept = (-seconds / half_life).exp2();
        // Whole weeks say nothing about the hour.
        let (mut mass, mut by_hour) = (seconds - seconds % WEEK.as_seconds(), [0.0; 24]);
        for (hour, spent) in hours(since, since + seconds - mass) {
            mass += spent * rhythm.week[hour % HOURS];
            by_hour[hour % 24] += spent * rhythm.weight(hour);
        }
        let found = f64::from(changed);
        self.long_run.add(kept, found, found * mass, (1.0 - found) * mass);
        self.recent.add(kept.powf(RECENT_FADING), found, found * mass, (1.0 - found) * mass);
        fade(&mut self.prompts, kept, f64::from(prompted));
        fade(&mut self.prompted_changes, kept, f64::from(prompted && changed));

        let expected = (rate * mass).max(1e-9);
        let changes = if changed { expected / -(-expected).exp_m1() } else { 0.0 };
        let each = changes / by_hour.iter().sum::<f64>().max(1e-9);
        self.by_hour.iter_mut().zip(by_hour).for_each(|(count, share)| fade(count, kept, each * share));
        changes
    }

    /// Adds a history that has no times of day.
    pub fn add(&mut self, evidence: &Evidence) {
        self.long_run.add(1.0, evidence.changes(), evidence.exposure() - evidence.quiet, evidence.quiet);
    }

    /// The long run, for fitting a prior.
    pub fn evidence(&self) -> Evidence {
        self.long_run.evidence()
    }

    /// Changes per second: the recent past shrunk toward the long run, and that toward the prior.
    pub fn rate(&self, prior: Gamma) -> f64 {
        let long_run = Gamma { mean: prior.shrink(&mut self.evidence()), shape: LONG_RUN_SHAPE };
        long_run.shrink(&mut self.recent.evidence())
    }

    /// How the item's day departs from its feed's, whose hours hold these `shares` of the changes.
    pub fn day(&self, shares: &[f64; 24]) -> [f64; 24] {
        let total = f64::from(self.by_hour.iter().sum::<f32>());
        // However many changes it has seen, the feed keeps a say: an hour is only ever inferred from a gap.
        let day: [f64; 24] = std::array::from_fn(|hour| {
            let expected = total * shares[hour];
            (FEED_SHAPE + 0.5 * expected + f64::from(self.by_hour[hour])) / (FEED_SHAPE + 1.5 * expected)
        });
        let mean: f64 = day.iter().zip(shares).map(|(factor, share)| factor * share).sum();
        day.map(|factor| factor / mean)
    }

    /// The chance that it has changed when its leader has. `affinity` is the guess before any prompt.
    pub fn coupling(&self, affinity: f64) -> f64 {
        (f64::from(self.prompted_changes) + GROUP_SHAPE * affinity) / (f64::from(self.prompts) + GROUP_SHAPE)
    }

    /// The share of its changes that prompts will find, given that chance.
    pub fn covered(&self, coupling: f64) -> f64 {
        // Changes from before it had a leader say nothing of this, so they count for no more than the prompts do.
        let unprompted = (self.long_run.changes - self.prompted_changes).clamp(0.0, self.prompts);
        let found = f64::from(self.prompted_changes);
        (found + GROUP_SHAPE * coupling) / (found + f64::from(unprompted) + GROUP_SHAPE)
    }

    /// A format tag, and then little-endian floats less the zeros at the end.
    pub fn encode(mut self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(1 + size_of::<Self>());
        bytes.push(FORMAT);
        self.fields().for_each(|field| bytes.extend(field.to_le_bytes()));
        while bytes.ends_with(&[0; 4]) {
            bytes.truncate(bytes.len() - 4);
        }
        bytes
    }

    /// No bytes at all are an empty history.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let mut history = Self::default();
        let Some((&format, floats)) = bytes.split_first() else { return Ok(history) };
        if format != FORMAT {
            return Err(Kind::Unsupported
                .error(format!("unsupported format {format} of an item's history"))
                .hint("Install the release of pg_freshness that wrote it, or a later one."));
        }
        history.fields().zip(floats.as_chunks().0).for_each(|(field, &bytes)| *field = f32::from_le_bytes(bytes));
        Ok(history)
    }

    /// The stored order.
    fn fields(&mut self) -> impl Iterator<Item = &mut f32> {
        let polls = [&mut self.long_run, &mut self.recent];
        let polls = polls.map(|polls| [&mut polls.changes, &mut polls.changed_seconds, &mut polls.quiet_seconds]);
        polls.into_iter().flatten().chain([&mut self.prompts, &mut self.prompted_changes]).chain(&mut self.by_hour)
    }
}

/// Keeps part of a sum and adds to it. What has all but gone becomes zero, so that no ratio of two sums is noise.
fn fade(sum: &mut f32, kept: f64, amount: f64) {
    let new = f64::from(*sum) * kept + amount;
    *sum = if new < 1e-20 { 0.0 } else { new as f32 };
}

#[cfg(test)]
mod tests {
    use super::super::spread::Draws;
    use super::super::timing::{DAY, HOUR};
    use super::*;

    const FLAT: HourlyWeights = HourlyWeights { week: &[1.0; HOURS], day: [1.0; 24] };
    const PRIOR: Gamma = Gamma { mean: 1.0 / DAY, shape: 1.0 };

    fn watch(history: &mut History, hours: i32, mut changed: impl FnMut(i32) -> bool) {
        for hour in 0..hours {
            let reading =
                Reading { since: f64::from(hour) * HOUR, seconds: HOUR, changed: changed(hour), prompted: false };
            history.learn(reading, history.rate(PRIOR), &FLAT, 28.0 * DAY);
        }
    }

    #[test]
    fn it_sees_through_censoring_and_follows_a_change_of_pace() {
        let (mut history, mut draws) = (History::default(), Draws::new(1, 1));
        watch(&mut history, 1_000, |_| draws.draw() > (-1.0_f64).exp());
        assert!((0.8..1.25).contains(&(history.rate(PRIOR) * HOUR)));
        watch(&mut history, 200, |_| false);
        assert!(history.rate(PRIOR) * HOUR < 0.15);
        assert_eq!(History::decode(&history.encode()), Ok(history));
    }

    #[test]
    fn it_learns_an_items_own_hour() {
        let mut history = History::default();
        watch(&mut history, 28 * 24, |hour| hour % 24 == 5);
        let day = history.day(&[1.0 / 24.0; 24]);
        assert!(day[5] > 5.0 * day[6]);
    }
}
