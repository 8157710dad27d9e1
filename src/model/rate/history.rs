//! From a change log to the gaps in which each item was watched.
//!
//! The log has no unchanged polls, and needs none: whatever time was watched outside a changed gap was quiet.

use super::profile::HORIZON;
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A pushed feed that is silent for this many of its mean gaps has stalled, and its silence says nothing.
const STALLED_GAPS: f64 = 100.0;

/// What a log entry says of its item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It was first seen, or revived.
    Appeared,
    /// The field class with this number changed.
    Changed(u32),
    /// It went, which is a change of every class.
    Deleted,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub step: Step,
    pub as_of: Timestamp,
    /// For a change that a look found, when the old value was last seen. `None` for one that a message brought.
    pub last_seen: Option<Timestamp>,
}

/// A row of a guarded table, and its entries since the window began.
#[derive(Clone, Debug)]
pub struct Item {
    pub as_of: Option<Timestamp>,
    pub live: bool,
    pub entries: Vec<Entry>,
}

/// The time to learn from.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

/// Time in which an item was watched. A changed gap of no length is an event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Gap {
    pub since: Timestamp,
    pub until: Timestamp,
    pub changed: bool,
}

/// What a learnt rate is filed under: the 64-bit FNV-1a hash of its key's text. It is a stored format.
pub fn key_hash(key: &str) -> i64 {
    key.bytes().fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
        as i64
}

impl Window {
    /// The `history` before `at`, up to 100 years of it.
    pub fn new(history: Span, at: Timestamp) -> Result<Self> {
        if history <= Span::ZERO {
            return Err(Kind::InvalidParameter
                .error(format!("history must be positive, not {} seconds", history.as_seconds()))
                .hint("Pass how far back to look, such as '28 days'."));
        }
        if !(at - HORIZON - HORIZON).is_finite() {
            return Err(Kind::DatetimeOverflow
                .error(format!("at is out of range: {}", at.to_rfc3339()))
                .hint("Pass the time at which the history ends."));
        }
        Ok(Self { start: at - history.min(HORIZON), end: at })
    }
}

impl Item {
    /// The entries in the window that are changes.
    fn changes(&self, window: Window) -> impl Iterator<Item = &Entry> {
        let is_change = |entry: &Entry| matches!(entry.step, Step::Changed(_) | Step::Deleted);
        self.entries
            .iter()
            .filter(move |entry| is_change(entry) && entry.as_of > window.start && entry.as_of <= window.end)
    }
}

/// The items of one source.
pub struct Feed {
    pub items: Vec<Item>,
    pub window: Window,
    /// An item that the log does not see appear has been watched since then.
    log_start: Timestamp,
    /// Until when a change would have come as a message; `None` if none would.
    pushed_until: Option<Timestamp>,
    /// Whether messages bring most of the changes.
    mostly_pushed: bool,
}

impl Feed {
    /// Sorts the entries, and judges how the source is fed. `polled` is the guard's setting.
    pub fn new(mut items: Vec<Item>, window: Window, log_start: Timestamp, polled: bool) -> Self {
        let (mut looks, mut messages, mut first, mut last) = (0.0, 0.0, window.end, window.start);
        for item in &mut items {
            item.entries.sort_by_key(|entry| entry.as_of);
            for change in item.changes(window) {
                if change.last_seen.is_some() {
                    looks += 1.0;
                } else {
                    (messages, first, last) = (messages + 1.0, first.min(change.as_of), last.max(change.as_of));
                }
            }
        }
        let silence = (window.end - last).as_seconds();
        let stalled = last > first
            && silence * messages > STALLED_GAPS * (last - first.min(log_start).max(window.start)).as_seconds();
        let pushed_until = (!polled).then_some(if stalled { last } else { window.end });
        Self { items, window, log_start, pushed_until, mostly_pushed: messages >= looks }
    }

    /// Appends an item's gaps for one field class. Only a changed gap can start before the window.
    pub fn add_gaps(&self, item: &Item, class: u32, gaps: &mut Vec<Gap>) {
        let Window { start, end } = self.window;
        let add_quiet = |gaps: &mut Vec<Gap>, since: Timestamp, until: Timestamp| {
            let (since, until) = (since.max(start), until.min(end));
            gaps.extend((since < until).then_some(Gap { since, until, changed: false }));
        };
        let first_presence = item.entries.iter().find(|entry| !matches!(entry.step, Step::Changed(_)));
        let was_live = first_presence.map_or(item.live, |entry| entry.step == Step::Deleted);
        let mut quiet_since = was_live.then_some(self.log_start);
        for &Entry { step, as_of, last_seen } in &item.entries {
            match (step, quiet_since) {
                (Step::Appeared, None) => quiet_since = Some(as_of),
                (Step::Changed(other), _) if other != class => {}
                (Step::Changed(_) | Step::Deleted, Some(quiet)) => {
                    let since = last_seen.unwrap_or(as_of).max(start - HORIZON).min(as_of);
                    add_quiet(gaps, quiet, since);
                    gaps.extend((start < as_of && as_of <= end).then_some(Gap { since, until: as_of, changed: true }));
                    quiet_since = (step != Step::Deleted).then_some(as_of);
                }
                _ => {}
            }
        }
        if let (Some(since), Some(until)) = (quiet_since, self.watched_until(item)) {
            add_quiet(gaps, since, until);
        }
    }

    /// A polled item is known only up to its last look; silence about a pushed one is news.
    fn watched_until(&self, item: &Item) -> Option<Timestamp> {
        let pushed = item.changes(self.window).map(|change| change.last_seen.is_none()).max();
        item.as_of.max(self.pushed_until.filter(|_| pushed.unwrap_or(self.mostly_pushed)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gaps of class 0, as (since, until, changed), in a window from 100 to 200.
    fn gaps_of(entries: &[(Step, i64, Option<i64>)], as_of: i64, polled: bool) -> Vec<(i64, i64, bool)> {
        let entry = |&(step, at, seen): &(_, _, Option<i64>)| Entry {
            step,
            as_of: Timestamp(at),
            last_seen: seen.map(Timestamp),
        };
        let item = Item { as_of: Some(Timestamp(as_of)), live: true, entries: entries.iter().map(entry).collect() };
        let feed = Feed::new(vec![item], Window { start: Timestamp(100), end: Timestamp(200) }, Timestamp(0), polled);
        let mut gaps = Vec::new();
        feed.add_gaps(&feed.items[0], 0, &mut gaps);
        gaps.iter().map(|gap| (gap.since.0, gap.until.0, gap.changed)).collect()
    }

    #[test]
    fn the_key_hash_never_changes() {
        assert_eq!(key_hash("foobar") as u64, 0x8594_4171_f739_67e8);
    }

    #[test]
    fn a_polled_item_is_watched_until_its_last_look() {
        let entries = [(Step::Changed(0), 105, Some(95)), (Step::Changed(1), 130, Some(120))];
        assert_eq!(gaps_of(&entries, 150, true), [(95, 105, true), (105, 150, false)]);
    }

    #[test]
    fn a_pushed_item_is_watched_to_the_end() {
        let entries = [(Step::Changed(0), 150, None), (Step::Appeared, 120, None)];
        assert_eq!(gaps_of(&entries, 150, false), [(120, 150, false), (150, 150, true), (150, 200, false)]);
    }

    #[test]
    fn a_deletion_is_one_change_and_the_dead_are_not_watched() {
        let entries = [(Step::Deleted, 130, Some(120)), (Step::Deleted, 130, Some(120)), (Step::Appeared, 180, None)];
        assert_eq!(gaps_of(&entries, 190, true), [(100, 120, false), (120, 130, true), (180, 190, false)]);
    }

    #[test]
    fn nothing_after_the_window_counts() {
        assert_eq!(gaps_of(&[(Step::Changed(0), 210, Some(190))], 300, true), [(100, 190, false)]);
    }
}
