//! Telling an item's fault from its source's.
//!
//! A 404, a 403 or a 400 says nothing by itself: a sound source gives them for some items, and one whose token has
//! expired for all. What tells the two apart is whether other items are served meanwhile.

use super::settings::Tripping;
use crate::model::time::Timestamp;

/// This many items in a row may be refused before any more are doubted.
const BELIEVED_IN_A_ROW: i32 = 3;
/// Refusals are the source's once they reach this share of its items, or this many of them.
const WIDESPREAD_SHARE: f64 = 0.15;
const WIDESPREAD_ITEMS: i64 = 50;

/// A failure that has lasted for the breaker's whole window counts as this many refusals.
const LASTING_WEIGHT: i32 = 5;

/// What was known of an item when it failed or was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precedent {
    /// It was not known to exist, so its absence is no news.
    Expected,
    /// This is the first time.
    None,
    /// It has had this same status since then.
    Since(Timestamp),
}

/// The refusals that a source or a class has given since it last served anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Streak {
    pub requests: i32,
    /// Each counts once, however often it is retried.
    pub items: i32,
    /// When the first of them was sent.
    pub since: Option<Timestamp>,
}

impl Streak {
    /// Adds a refusal. Its items count only the first time.
    pub fn add(&mut self, refusal: Self, precedent: Precedent) {
        self.requests = self.requests.saturating_add(refusal.requests);
        self.since = self.since.or(refusal.since);
        if precedent == Precedent::None {
            self.items = self.items.saturating_add(refusal.items);
        }
    }

    /// Adds a failure. A source with few items fails too seldom to fill the breaker's window, so it is judged by
    /// whether they all go on failing.
    pub fn add_failure(&mut self, failure: Self, precedent: Precedent, tripping: &Tripping, at: Timestamp) {
        let has_lasted = matches!(precedent, Precedent::Since(since) if at - since >= tripping.window);
        self.add(Self { requests: if has_lasted { LASTING_WEIGHT } else { 0 }, ..failure }, precedent);
    }

    /// Whether content that left the origin at `served_at` shows it to be over. A cache's older copy does not.
    pub fn is_ended_by(self, served_at: Timestamp) -> bool {
        self.since <= Some(served_at)
    }

    /// Counts such content.
    pub fn serve(&mut self, served_at: Timestamp) {
        if self.is_ended_by(served_at) {
            *self = Self::default();
        }
    }

    /// Whether it is too long for its last refusal to be taken at its word.
    pub fn is_doubtful(self) -> bool {
        self.requests > BELIEVED_IN_A_ROW
    }

    /// Whether it is too long to be the fault of a few of the source's `items`.
    pub fn is_outage(self, tripping: &Tripping, items: i64) -> bool {
        let widespread = ((items as f64 * WIDESPREAD_SHARE) as i64 + 1).min(WIDESPREAD_ITEMS);
        i64::from(self.requests) >= tripping.min_calls
            && i64::from(self.items) >= widespread.max(tripping.min_calls).min(items)
    }
}

/// How far one class's answers can be believed. Its path may be broken while the source's other paths work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// Its items are not counted.
    pub streak: Streak,
    pub faulted_at: Option<Timestamp>,
    /// When content last left the origin. It is kept up only until it passes `faulted_at`.
    pub served_at: Option<Timestamp>,
}

impl Credit {
    /// Counts content that left the origin at `served_at`.
    pub fn serve(&mut self, served_at: Timestamp) {
        self.streak.serve(served_at);
        if self.faulted_at.is_some() && self.served_at <= self.faulted_at {
            self.served_at = self.served_at.max(Some(served_at));
        }
    }

    /// Notes a fault at `at`, and says whether it is known to be the item's own: another was served since it began.
    pub fn blames_item(&mut self, precedent: Precedent, at: Timestamp) -> bool {
        match precedent {
            Precedent::Expected => true,
            Precedent::Since(since) if self.served_at > Some(since) => true,
            _ => {
                self.faulted_at = self.faulted_at.max(Some(at));
                false
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Span;

    #[test]
    fn retries_of_a_few_items_are_no_outage() {
        let tripping = Tripping { threshold: 0.5, window: Span::MINUTE, min_calls: 10, cooldown: Span::MINUTE };
        let mut streak = Streak::default();
        let one = Streak { requests: 1, items: 1, since: Some(Timestamp(0)) };
        (0..30).for_each(|_| streak.add(one, Precedent::None));
        (0..500).for_each(|_| streak.add(one, Precedent::Since(Timestamp(0))));
        assert!(!streak.is_outage(&tripping, 200) && streak.is_outage(&tripping, 20));
        streak.add(one, Precedent::None);
        assert!(streak.is_outage(&tripping, 200) && !streak.is_outage(&tripping, 1_000_000));
    }

    #[test]
    fn only_a_request_sent_after_a_fault_clears_the_source() {
        let (mut credit, since) = (Credit::default(), Precedent::Since(Timestamp(10)));
        assert!(!credit.blames_item(Precedent::None, Timestamp(10)));
        credit.serve(Timestamp(9));
        assert!(!credit.blames_item(since, Timestamp(11)));
        credit.serve(Timestamp(12));
        assert!(credit.blames_item(since, Timestamp(13)));
    }
}
