//! When a batch goes, and which keys fill it.

use crate::model::queue::item::QueueItem;
use crate::model::queue::rules::Rules;
use crate::model::queue::settings::Allowance;
use crate::model::time::{Span, Timestamp};

pub const LARGEST_BATCH: i32 = 10_000;
/// A batch is chosen from this many times its size of the keys that are next due.
pub const CHOICE: usize = 3;

/// When a batch that is not full may go, if its first key is due at `due_at` and the last one went at `batched_at`.
///
/// A plan prices a key at its share of a full batch. A request for each key as it fell due would spend a day's quota
/// early in the day, so these are spaced as the allowance refills.
pub fn partial_at(allowance: &Allowance, due_at: Timestamp, batched_at: Option<Timestamp>) -> Timestamp {
    let spacing = Span::from_seconds(allowance.capacity().recip());
    batched_at.map_or(due_at, |batched_at| (batched_at.min(due_at) + spacing).max(due_at))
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
