//! When a batch goes, and which keys fill it.

use crate::model::queue::item::QueueItem;
use crate::model::queue::rules::Rules;
use crate::model::queue::settings::SourceSettings;
use crate::model::time::{Span, Timestamp};

pub const LARGEST_BATCH: i32 = 10_000;
/// A batch is chosen from this many times its size of the keys that are next due.
pub const CHOICE: usize = 3;

/// Under a daily quota, a key may wait this share of its gap for its batch to fill.
const PATIENCE: f64 = 0.25;

/// When a batch that is not full may go for this item, if the last one went at `batched_at`.
///
/// A plan prices a key at its share of a full batch. A request for each key as it fell due would spend a day's quota
/// early in the day, so these are spaced as the allowance refills. What a quota saves can be spent later, so under one
/// an ordinary poll waits longer.
pub fn partial_at(settings: &SourceSettings, item: &QueueItem<'_>, batched_at: Option<Timestamp>) -> Timestamp {
    let can_wait = item.claimed_at.is_none() && item.attempts == 0 && item.wanted_at.is_none();
    let (due_at, Some(polled_at)) = (item.due_at, item.polled_at.filter(|_| can_wait)) else { return item.due_at };
    let spacing = Span::from_seconds(settings.allowance.capacity().recip());
    let spaced_at = batched_at.map_or(due_at, |batched_at| (batched_at.min(due_at) + spacing).max(due_at));
    if item.prompted || settings.allowance.headroom() <= 1.0 {
        return spaced_at;
    }
    let patient_at = due_at + Span::from_seconds(PATIENCE * (due_at - polled_at).as_seconds());
    spaced_at.max(patient_at.min(polled_at + settings.max_interval))
}

/// A key's claim to a place in a batch. The greater comes first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Merit {
    is_wanted: bool,
    is_due: bool,
    gain: f64,
}

impl Merit {
    /// `None` if it must wait: it is leased, backing off, or was polled within `min_interval`.
    pub fn of(item: &QueueItem<'_>, rules: &Rules, at: Timestamp) -> Option<Self> {
        let is_due = item.due_at <= at;
        let has_rested = item.polled_at.is_none_or(|polled_at| polled_at + rules.settings.min_interval <= at);
        (is_due || has_rested && item.is_on_schedule() && item.absent_until.is_none()).then(|| Self {
            is_wanted: item.wanted_at.is_some(),
            is_due,
            gain: item.gain(rules, at),
        })
    }
}
