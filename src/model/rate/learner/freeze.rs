//! Notices when many of a bucket's items have frozen while the rest go on changing, as when one of a supplier's
//! warehouses stops reporting. Their silence is then no evidence that they are calm.
//!
//! A lull spreads its few changes over all the items. So the sign of a freeze is that the changes since some time came
//! from far fewer items than their rates allow.

use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::clock::Clock;
use super::record::ItemRecord;
use crate::model::time::{Span, Timestamp};

/// The times since which a freeze is looked for are this many, each so many times as long ago as the last.
const STARTS: i32 = 12;
const SHORTEST: Span = Span::seconds(6 * 3_600);
const LONGER: f64 = 1.5;
/// Items are counted by the changes to expect of them, in bins of half an octave from this many on.
const BINS: usize = 24;
const FEWEST_EXPECTED: f64 = 1.0;
/// It is a freeze if under this share of the items that should have changed did so, beyond so many standard deviations.
const LIVE_SHARE: f64 = 0.65;
const DEVIATIONS: f64 = 3.0;
/// Over a longer time than this, more items fall quiet by nature, and it takes a lower share.
const RECENT: Span = Span::seconds(5 * 86_400);
const LIVE_SHARE_OF_OLD: f64 = 0.45;
/// It takes this many changes for each item to tell a freeze from a lull.
const CHANGES_TO_TELL: f64 = 0.6;

#[derive(Clone, Serialize, Deserialize)]
pub struct Census {
    pub items: f64,
    starts: Vec<Since>,
}

/// The items that were watched since one time.
#[derive(Clone, Serialize, Deserialize)]
struct Since {
    start: Timestamp,
    most_live: f64,
    /// The changes to expect of all the items.
    expected: f64,
    /// Of those that should have changed, how many there are in each bin, and how many did.
    items: [f64; BINS],
    changed: f64,
}

impl Census {
    /// A freeze that is already `known` is looked for too, however old it is.
    pub fn new(at: Timestamp, known: Option<Timestamp>) -> Self {
        let since = |start, most_live| Since { start, most_live, expected: 0.0, items: [0.0; BINS], changed: 0.0 };
        let starts = (0..STARTS).map(|number| {
            let length = Span::from_seconds(SHORTEST.as_seconds() * LONGER.powi(number));
            since(at - length, if length <= RECENT { LIVE_SHARE } else { LIVE_SHARE_OF_OLD })
        });
        Self { items: 0.0, starts: starts.chain(known.map(|start| since(start, LIVE_SHARE))).collect() }
    }

    /// Counts an item that has been watched `until` some time, and changes at `rate` by the `usual` clock.
    pub fn add(&mut self, record: &ItemRecord, rate: f64, until: Timestamp, usual: &Clock) {
        let changed_at = record.changed_at;
        self.items += 1.0;
        // One that was stuck already has kept its rate, and would pass for a new freeze at every run.
        for since in self.starts.iter_mut().filter(|since| !record.is_stuck || since.start < record.until) {
            let expected = rate * usual.exposure(since.start, until);
            since.expected += expected;
            // One that has never changed has only its bucket's word that it would have.
            if expected >= FEWEST_EXPECTED && changed_at.is_finite() {
                since.items[((2.0 * (expected / FEWEST_EXPECTED).log2()) as usize).min(BINS - 1)] += 1.0;
                since.changed += f64::from(changed_at > since.start);
            }
        }
    }

    /// A freeze since then has had too few changes beside it to show.
    pub fn blind_since(&self, activity: &Activity) -> Timestamp {
        activity.since_last(CHANGES_TO_TELL * self.items)
    }

    /// Since when items have been frozen, if they are.
    pub fn frozen_since(&self, activity: &Activity) -> Option<Timestamp> {
        let shares = self.starts.iter().filter_map(|since| Some((since.live_share(activity)?, since.start)));
        let known = self.starts.get(STARTS as usize).filter(|known| known.live_share(activity).is_some());
        known.map(|known| known.start).or_else(|| Some(shares.min_by(|one, other| one.0.total_cmp(&other.0))?.1))
    }
}

impl Since {
    /// The items that changed, over those that would have if the feed had only slowed down; `None` unless that is a freeze.
    fn live_share(&self, activity: &Activity) -> Option<f64> {
        let pace = (activity.changes_since(self.start) / self.expected).min(1.0);
        let (mut expected, mut variance) = (0.0, 1.0);
        for (bin, items) in self.items.iter().enumerate() {
            let chance = -(-pace * FEWEST_EXPECTED * (bin as f64 / 2.0).exp2()).exp_m1();
            (expected, variance) = (expected + items * chance, variance + items * chance * (1.0 - chance));
        }
        let is_frozen =
            self.changed < self.most_live * expected && expected - self.changed > DEVIATIONS * variance.sqrt();
        is_frozen.then(|| self.changed / expected)
    }
}
