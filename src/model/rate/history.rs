//! From a change log to the gaps in which each item was watched.
//!
//! The log has no unchanged polls, and needs none: whatever time was watched outside a changed gap was quiet.

use super::profile::HORIZON;
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A silence is a stall if it lasts this long, and this many times as long as the feed's third longest.
const SHORTEST_STALL: Span = Span::seconds(2 * 86_400);
const STALL_FACTOR: f64 = 4.0;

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
    /// Until when a change would have come as a message: soon after the last one, since the stream may have died.
    pushed_until: Option<Timestamp>,
    /// The times, in order, in which the stream seems to have been broken.
    stalls: Vec<Window>,
    /// Whether messages bring most of the changes.
    mostly_pushed: bool,
}

/// The third longest silence between these times, and the silences that are out of all proportion to it.
fn habit_and_stalls(mut times: Vec<Timestamp>) -> (Span, Vec<Window>) {
    times.sort_unstable();
    let silences = || times.windows(2).map(|pair| Window { start: pair[0], end: pair[1] });
    let mut longest = [Span::ZERO; 4];
    for silence in silences() {
        longest[0] = silence.end - silence.start;
        longest.sort_unstable();
    }
    let limit = Span::from_seconds(STALL_FACTOR * longest[1].as_seconds()).max(SHORTEST_STALL);
    (longest[1], silences().filter(|silence| silence.end - silence.start > limit).collect())
}

impl Feed {
    /// Sorts the entries, and judges how the source is fed. `polled` is the guard's setting.
    pub fn new(mut items: Vec<Item>, window: Window, log_start: Timestamp, polled: bool) -> Self {
        items.iter_mut().for_each(|item| item.entries.sort_by_key(|entry| entry.as_of));
        let changes = || items.iter().filter(|_| !polled).flat_map(|item| item.changes(window));
        let messages = || changes().filter(|change| change.last_seen.is_none());
        let first_entry = items.iter().filter_map(|item| item.entries.first()).map(|entry| entry.as_of).min();
        let appeared = |item: &Item| item.entries.first().is_some_and(|entry| entry.step == Step::Appeared);
        let start = first_entry.map(|first| if items.iter().all(appeared) { first } else { first.min(log_start) });
        let times = changes().map(|change| change.as_of).chain(start.max(Some(window.start)));
        let (habit, stalls) = habit_and_stalls(times.collect());
        Self {
            pushed_until: messages().map(|change| change.as_of).max().map(|last| last + Span(habit.0 / 2)),
            stalls,
            mostly_pushed: 2 * messages().count() >= changes().count(),
            items,
            window,
            log_start,
        }
    }

    /// When a field class first changed, in the entries that were read.
    pub fn first_change(&self, class: u32) -> Option<Timestamp> {
        let entries = self.items.iter().flat_map(|item| &item.entries);
        entries.filter(|entry| entry.step == Step::Changed(class)).map(|entry| entry.as_of).min()
    }

    /// Appends an item's gaps for one field class. Only a changed gap can start before the window.
    pub fn add_gaps(&self, item: &Item, class: Class, gaps: &mut Vec<Gap>) {
        let (start, end) = (self.window.start.max(class.since), self.window.end);
        // A polled item is known only up to its last look; silence about a pushed one is news.
        let pushed = item.changes(self.window).map(|change| change.last_seen.is_none()).max();
        let pushed_until = self.pushed_until.filter(|_| pushed.unwrap_or(self.mostly_pushed));
        let stalls = if pushed_until.is_some() { self.stalls.as_slice() } else { &[] };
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
                (Step::Appeared, None) => quiet_since = Some(as_of),
                (Step::Changed(other), _) if other != class.number => {}
                (Step::Changed(_) | Step::Deleted, Some(quiet)) => {
                    let since = last_seen.unwrap_or(as_of).max(start - HORIZON).min(as_of);
                    add_quiet(gaps, quiet, since);
                    gaps.extend((start < as_of && as_of <= end).then_some(Gap { since, until: as_of, changed: true }));
                    quiet_since = (step != Step::Deleted).then_some(as_of);
                }
                _ => {}
            }
        }
        if let (Some(since), Some(until)) = (quiet_since, item.as_of.max(pushed_until)) {
            add_quiet(gaps, since, until);
        }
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
        assert_eq!(gaps_of(&entries, 150, true), [(95, 105, true), (105, 150, false)]);
    }

    #[test]
    fn a_pushed_item_is_watched_until_the_last_message() {
        let entries = [(Step::Changed(0), 150, None), (Step::Appeared, 120, None), (Step::Changed(1), 170, None)];
        assert_eq!(gaps_of(&entries, 150, false), [(120, 150, false), (150, 150, true), (150, 170, false)]);
    }

    #[test]
    fn a_long_silence_is_a_stall_unless_it_is_the_feeds_habit() {
        let stalled = |days: &[i64]| {
            let (_, found) = habit_and_stalls(days.iter().map(|day| Timestamp(day * Span::DAY.0)).collect());
            found.iter().map(|stall| stall.start.0 / Span::DAY.0).collect::<Vec<_>>()
        };
        assert_eq!(stalled(&[0, 1, 2, 3, 20, 21, 27]), [3, 21]);
        assert_eq!(stalled(&[0, 7, 14, 21, 28]), [0; 0]);
        assert_eq!(stalled(&[0, 27]), [0]);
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
