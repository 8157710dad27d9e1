//! From a change log to the gaps in which each item was watched.
//!
//! The log has no unchanged polls, and needs none: whatever time was watched outside a changed gap was quiet.

use super::profile::HORIZON;
use super::stream::Stream;
pub use super::window::Window;
use crate::model::time::Timestamp;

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

/// A field class, and since when the log has had its changes.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub number: u32,
    pub since: Timestamp,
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

impl Item {
    /// The entries in the window that are changes.
    fn changes(&self, window: Window) -> impl Iterator<Item = &Entry> {
        let is_change = |entry: &Entry| matches!(entry.step, Step::Changed(_) | Step::Deleted);
        self.entries.iter().filter(move |entry| is_change(entry) && window.holds(entry.as_of))
    }
}

/// The items of one source.
pub struct Feed {
    pub items: Vec<Item>,
    pub window: Window,
    /// An item that the log does not see appear has been watched since then.
    log_start: Timestamp,
    stream: Option<Stream>,
    /// Whether messages bring most of the changes.
    mostly_pushed: bool,
}

impl Feed {
    /// Sorts the entries, and judges how the source is fed. `outages` are its silence alarms.
    pub fn new(mut items: Vec<Item>, window: Window, log_start: Timestamp, outages: &[Window]) -> Self {
        let (mut messages, mut looks, mut start) = (Vec::new(), Vec::new(), window.end);
        for item in &mut items {
            item.entries.sort_by_key(|entry| entry.as_of);
            let first = item.entries.first();
            start = start.min(first.map_or(log_start, |first| match first.step {
                Step::Appeared => first.as_of,
                _ => first.as_of.min(log_start),
            }));
            // A deletion may be anybody's doing.
            for change in item.changes(window).filter(|change| change.step != Step::Deleted) {
                if change.last_seen.is_some() { &mut looks } else { &mut messages }.push(change.as_of);
            }
        }
        let (mostly_pushed, watched) =
            (messages.len() >= looks.len(), Window { start: start.max(window.start), ..window });
        Self { items, window, log_start, stream: Stream::new(messages, looks, watched, outages), mostly_pushed }
    }

    /// When a field class first changed, in the entries that were read.
    pub fn first_change(&self, class: u32) -> Option<Timestamp> {
        let entries = self.items.iter().flat_map(|item| &item.entries);
        entries.filter(|entry| entry.step == Step::Changed(class)).map(|entry| entry.as_of).min()
    }

    /// Appends an item's gaps for one field class. Only a changed gap can start before the window.
    pub fn add_gaps(&self, item: &Item, class: Class, gaps: &mut Vec<Gap>) {
        let (start, end) = (self.window.start.max(class.since), self.window.end);
        // A polled item is known only up to its last look; silence about a pushed one is evidence.
        let pushed = item.changes(self.window).map(|change| change.last_seen.is_none()).max();
        let stream = self.stream.as_ref().filter(|_| pushed.unwrap_or(self.mostly_pushed));
        if pushed == Some(true) && stream.is_none() {
            return;
        }
        let stalls = stream.map_or(&[][..], |stream| &stream.stalls);
        let add_quiet = |gaps: &mut Vec<Gap>, since: Timestamp, until: Timestamp| {
            let mut since = since.max(start);
            for stall in stalls.iter().chain([&Window { start: end, end }]) {
                let until = until.min(stall.start);
                gaps.extend((since < until).then_some(Gap { since, until, changed: false }));
                since = since.max(stall.end);
            }
        };
        let first_presence = item.entries.iter().find(|entry| !matches!(entry.step, Step::Changed(_)));
        let was_live = first_presence.map_or(item.live, |entry| entry.step == Step::Deleted);
        let mut quiet_since = was_live.then_some(self.log_start);
        for &Entry { step, as_of, last_seen } in &item.entries {
            match (step, quiet_since) {
                (Step::Appeared, _) => quiet_since = Some(as_of),
                (Step::Changed(other), _) if other != class.number => {}
                (Step::Changed(_) | Step::Deleted, Some(quiet)) => {
                    let since = last_seen.unwrap_or(as_of).max(start - HORIZON).min(as_of);
                    add_quiet(gaps, quiet, since);
                    let watched = Window { start, end }.holds(as_of) && !stalls.iter().any(|stall| stall.holds(as_of));
                    gaps.extend(watched.then_some(Gap { since, until: as_of, changed: true }));
                    quiet_since = (step != Step::Deleted).then_some(as_of);
                }
                _ => {}
            }
        }
        if let (Some(since), Some(until)) = (quiet_since, item.as_of.max(stream.map(|stream| stream.alive_until))) {
            add_quiet(gaps, since, until);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The gaps of class 0, as (since, until, changed), in a window from 100 to 200.
    fn gaps_of(entries: &[(Step, i64, Option<i64>)], as_of: i64) -> Vec<(i64, i64, bool)> {
        let entry = |&(step, at, seen): &(_, _, Option<i64>)| Entry {
            step,
            as_of: Timestamp(at),
            last_seen: seen.map(Timestamp),
        };
        let item = Item { as_of: Some(Timestamp(as_of)), live: true, entries: entries.iter().map(entry).collect() };
        let feed = Feed::new(vec![item], Window { start: Timestamp(100), end: Timestamp(200) }, Timestamp(0), &[]);
        let mut gaps = Vec::new();
        feed.add_gaps(&feed.items[0], Class { number: 0, since: Timestamp(0) }, &mut gaps);
        gaps.iter().map(|gap| (gap.since.0, gap.until.0, gap.changed)).collect()
    }

    #[test]
    fn the_key_hash_never_changes() {
        assert_eq!(key_hash("foobar") as u64, 0x8594_4171_f739_67e8);
    }

    #[test]
    fn a_polled_item_is_watched_until_its_last_look() {
        let entries = [(Step::Changed(0), 105, Some(95)), (Step::Changed(1), 130, Some(120))];
        assert_eq!(gaps_of(&entries, 150), [(95, 105, true), (105, 150, false)]);
    }

    #[test]
    fn a_pushed_item_is_watched_until_soon_after_the_last_message() {
        let others = (1..=10).map(|n| (Step::Changed(1), 120 + 4 * n, None));
        let entries: Vec<_> =
            [(Step::Changed(0), 148, None), (Step::Appeared, 120, None)].into_iter().chain(others).collect();
        assert_eq!(gaps_of(&entries, 150), [(120, 148, false), (148, 148, true), (148, 162, false)]);
        assert_eq!(gaps_of(&entries[..2], 150), []);
    }

    #[test]
    fn a_deletion_is_one_change_and_the_dead_are_not_watched() {
        let entries = [(Step::Deleted, 130, Some(120)), (Step::Deleted, 130, Some(120)), (Step::Appeared, 180, None)];
        assert_eq!(gaps_of(&entries, 190), [(100, 120, false), (120, 130, true), (180, 190, false)]);
    }

    #[test]
    fn nothing_after_the_window_counts() {
        assert_eq!(gaps_of(&[(Step::Changed(0), 210, Some(190))], 300), [(100, 190, false)]);
    }
}
