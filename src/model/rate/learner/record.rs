//! What one item has shown. It is small and of bounded size, and old evidence fades.

use serde::{Deserialize, Serialize};

use super::clock::HOUR;
use super::harm_trials::Trials;
use super::{spell, stored};
use crate::model::confidence::Confidence;
use crate::model::error::Result;
use crate::model::rate::likelihood::Evidence;
use crate::model::rate::prior::Gamma;
use crate::model::time::{Span, Timestamp};

/// How many of an item's last changes are kept, to find the items that move with it.
pub const LAST_CHANGES: usize = 8;
/// The recent past fades this many times as fast as the rest.
const RECENT_FADING: f64 = 28.0;
/// Recent changes count on their own beyond this many standard deviations over the long run.
const WOKEN: f64 = 2.0;

/// Gaps, with the changed ones taken to be of one length. Lengths are exposures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GapSums {
    changes: f32,
    changed: f32,
    quiet: f32,
}

impl From<&Evidence> for GapSums {
    fn from(evidence: &Evidence) -> Self {
        let changed = (evidence.exposure() - evidence.quiet).max(0.0);
        Self::new([evidence.changes(), changed, evidence.quiet].map(|sum| sum as f32))
    }
}

impl GapSums {
    /// From the changes, the exposure of the changed gaps, and that of the rest. Nonsense counts as nothing.
    pub fn new(sums: [f32; 3]) -> Self {
        let [changes, changed, quiet] = sums.map(|sum| if (1e-20..1e20).contains(&sum) { sum } else { 0.0 });
        Self { changes, changed, quiet }
    }

    /// The inverse of [`Self::new`].
    pub fn sums(self) -> [f32; 3] {
        [self.changes, self.changed, self.quiet]
    }

    /// Adds a gap that lasted this many half-lives.
    fn add(&mut self, half_lives: f64, exposure: f64, changed: bool) {
        let lost = -(-half_lives * std::f64::consts::LN_2).exp_m1();
        let weight = if half_lives > 1e-9 { lost / (half_lives * std::f64::consts::LN_2) } else { 1.0 };
        let added = if changed { [1.0, exposure, 0.0] } else { [0.0, 0.0, exposure * weight] };
        for (sum, amount) in [&mut self.changes, &mut self.changed, &mut self.quiet].into_iter().zip(added) {
            // What has all but gone becomes zero, so that no ratio of two sums is noise.
            let new = f64::from(*sum) * (1.0 - lost) + amount;
            *sum = if new < 1e-20 { 0.0 } else { new as f32 };
        }
    }

    /// A rate, raised to that of these gaps. What so many standard deviations of chance could explain is let go.
    fn raise(self, rate: f64, deviations: f64) -> f64 {
        let exposure = f64::from(self.quiet + self.changed / 2.0) + HOUR;
        rate.max((f64::from(self.changes) - 1.0 - deviations * (rate * exposure).sqrt()) / exposure)
    }

    /// The rate, given a prior. For gaps of one length this is the maximum of the likelihood.
    fn rate(self, prior: Gamma) -> f64 {
        let (changes, quiet) =
            (f64::from(self.changes) + prior.shape, f64::from(self.quiet) + prior.shape / prior.mean);
        let odds = f64::from(self.changed) / quiet;
        changes / quiet * if odds < 1e-3 { 1.0 - odds / 2.0 } else { odds.ln_1p() / odds }
    }
}

/// A change, as far as it can be dated: in minutes since 2000, and how many of those before it the item was last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DatedChange {
    minute: i32,
    minutes: u32,
}

impl DatedChange {
    pub fn new(since: Timestamp, until: Timestamp) -> Self {
        Self { minute: (until.0 / Span::MINUTE.0) as i32, minutes: ((until - since).0 / Span::MINUTE.0) as u32 }
    }

    pub fn until(self) -> Timestamp {
        Timestamp(i64::from(self.minute) * Span::MINUTE.0)
    }

    pub fn since(self) -> Timestamp {
        self.until() - Span::seconds(i64::from(self.minutes) * 60)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ItemRecord {
    /// The evidence up to here has been counted.
    pub until: Timestamp,
    /// The last change that was counted.
    pub changed_at: Timestamp,
    long_run: GapSums,
    recent: GapSums,
    /// The gaps between its bucket's batches, if there are any.
    lulls: Option<GapSums>,
    /// The exposure since it last changed, or was first watched.
    pub(super) spell: f32,
    pub(super) tier: u8,
    /// Fingerprints of the value before the present one, and of that; zero if they are not known.
    pub(super) values: (u32, u32),
    /// Whether its present silence has grown too long to be believed, and whether the one before had.
    pub(super) is_stuck: bool,
    pub(super) was_stuck: bool,
    /// Whether a message has changed it, or else a look.
    pub pushed: Option<bool>,
    /// Oldest first.
    pub last_changes: Vec<DatedChange>,
    /// For each of its bucket's harms.
    pub(super) trials: Vec<Trials>,
}

impl ItemRecord {
    /// For an item that is watched from `since` on.
    pub fn new(since: Timestamp) -> Self {
        Self {
            until: since,
            changed_at: Timestamp::NEG_INFINITY,
            long_run: GapSums::default(),
            recent: GapSums::default(),
            lulls: None,
            spell: 0.0,
            tier: 0,
            values: (0, 0),
            is_stuck: false,
            was_stuck: false,
            pushed: None,
            last_changes: Vec::new(),
            trials: Vec::new(),
        }
    }

    /// For an item of which this much was known at `until`, with no times of day.
    pub fn from_gaps(gaps: GapSums, until: Timestamp) -> Self {
        let long_run = GapSums::new(gaps.sums());
        Self { long_run, spell: (long_run.changed + long_run.quiet) / (long_run.changes + 1.0), ..Self::new(until) }
    }

    /// The 95% interval of its rate, and whether every look found a change, which leaves no upper end.
    pub fn bounds(&self, prior: Gamma) -> (f64, f64, bool) {
        let mut evidence = self.evidence();
        let saturated = evidence.is_saturated();
        prior.shrink(&mut evidence);
        let (low, high) = evidence.bounds(0.0, Confidence::USUAL);
        (low, if saturated { f64::INFINITY } else { high }, saturated)
    }

    /// Its own rate, in changes for each second of exposure.
    pub fn rate(&self, prior: Gamma) -> f64 {
        let long_run = self.long_run.rate(prior);
        // An item with far more changes than its bucket allows is not held to it.
        let unexplained = prior.shape * (long_run / prior.mean - 1.0);
        let is_outlier = unexplained > 3.0 * f64::from(self.long_run.changes).max(1.0).sqrt();
        let long_run = if is_outlier { self.long_run.rate(prior.weakened()) } else { long_run };
        // Nor is one that has just woken held to its past.
        self.recent.raise(long_run, WOKEN)
    }

    /// The rate to promise by. An item that does not keep to its bucket's batches must be right between them too.
    pub(super) fn promised_rate(&self, prior: Gamma) -> f64 {
        let rate = self.rate(prior);
        self.lulls.map_or(rate, |lulls| lulls.raise(rate, 0.0))
    }

    /// The long run, as the likelihood takes it.
    pub fn evidence(&self) -> Evidence {
        let GapSums { changes, changed, quiet } = self.long_run;
        let mut evidence = Evidence { quiet: quiet.into(), ..Evidence::default() };
        if changes > 0.0 {
            evidence.add_changed(changes.into(), f64::from(changed) / f64::from(changes));
        }
        evidence
    }

    /// Whether it has had several looks, and each found a change.
    pub(super) fn is_saturated(&self) -> bool {
        self.long_run.quiet == 0.0 && self.long_run.changed > 0.0 && self.long_run.changes >= 5.0
    }

    /// The mean exposure of the gaps in which it changed.
    pub(super) fn changed_gap(&self) -> f64 {
        f64::from(self.long_run.changed) / f64::from(self.long_run.changes).max(1e-9)
    }

    /// Counts a gap that lasted this many half-lives.
    pub(super) fn add(&mut self, half_lives: f64, exposure: f64, changed: bool) {
        self.long_run.add(half_lives, exposure, changed);
        self.recent.add(half_lives * RECENT_FADING, exposure, changed);
    }

    /// Counts the part of a gap that lay between batches.
    pub(super) fn add_lull(&mut self, half_lives: f64, exposure: f64, changed: bool) {
        self.lulls.get_or_insert_default().add(half_lives, exposure, changed);
    }

    /// Lets go of what it showed between batches, once its bucket has none.
    pub(super) fn forget_lulls(&mut self) {
        self.lulls = None;
    }

    /// Starts a new spell.
    pub(super) fn note_change(&mut self, since: Timestamp, until: Timestamp, prior: Gamma) {
        (self.changed_at, self.spell, self.tier) = (until, 0.0, spell::tier(self.rate(prior) / prior.mean));
        self.was_stuck = std::mem::take(&mut self.is_stuck);
        if self.last_changes.len() >= LAST_CHANGES {
            self.last_changes.remove(0);
        }
        self.last_changes.push(DatedChange::new(since, until));
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        stored::decode(bytes)
    }
}
