//! When a stream of messages was alive. Its silence says that nothing changed only then.
//!
//! Every doubt is settled toward leaving time out, since a rate that is too high or unknown is the safe mistake.

use super::window::Window;
use crate::model::time::{Span, Timestamp};

/// Fewer changes than this may be edits by hand.
const FEWEST_MESSAGES: usize = 10;
/// Silences are measured between at most about this many of the changes, so that a trickle does not end one.
const MARKS: usize = 200;
/// A silence is a stall if it lasts this long, and over twice as long as the third longest.
const SHORTEST_STALL: Span = Span::seconds(2 * 86_400);

#[derive(Debug)]
pub struct Stream {
    /// Soon after its last message, since it may then have died.
    pub alive_until: Timestamp,
    /// In order of their starts.
    pub stalls: Vec<Window>,
}

impl Stream {
    /// Judges the `watched` time by when values changed: by `messages`, and by `looks`. Known `outages` are stalls
    /// too. `None` if too few messages came, on too few occasions, to show that there is a stream.
    pub fn new(messages: Vec<Timestamp>, looks: Vec<Timestamp>, watched: Window, outages: &[Window]) -> Option<Self> {
        if messages.len() < FEWEST_MESSAGES {
            return None;
        }
        let all = marks([messages.as_slice(), &looks].concat());
        let times: Vec<Timestamp> = [watched.start].into_iter().chain(all).chain([watched.end]).collect();
        let silences: Vec<Window> = times.windows(2).map(|pair| Window { start: pair[0], end: pair[1] }).collect();
        // The last silence has not ended, and so is no guide to the stream's habits.
        let mut lengths: Vec<Span> = silences[..silences.len() - 1].iter().map(Window::length).collect();
        lengths.sort_unstable();
        let habit = *lengths.iter().nth_back(2).filter(|&&habit| habit > Span::ZERO)?;

        let limit = Span(habit.0.saturating_mul(2)).max(SHORTEST_STALL);
        let mut stalls: Vec<Window> = silences.into_iter().filter(|silence| silence.length() > limit).collect();
        // A burst beside a stall brings the stall's changes, or is a rare batch. It shows no rate either way.
        for next in 0..stalls.len() {
            let before = next.checked_sub(1).map_or(watched.start, |last| stalls[last].end);
            if stalls[next].start - before < SHORTEST_STALL {
                stalls[next].start = before;
            }
        }
        if let Some(last) = stalls.last_mut().filter(|last| watched.end - last.end < SHORTEST_STALL) {
            last.end = watched.end;
        }
        // An alarm dates from when changes were first missed. When a long one fills the window, the lull before it
        // must not be all that is left to learn from.
        stalls.extend(outages.iter().map(|&Window { start, end }| {
            let is_long = end.min(watched.end) - start > SHORTEST_STALL;
            let before = times.iter().copied().rfind(|&time| time <= start - SHORTEST_STALL);
            Window { start: if is_long { before.unwrap_or(start.min(watched.start)) } else { start }, end }
        }));
        stalls.sort_by_key(|stall| stall.start);
        Some(Self { alive_until: marks(messages).last()? + Span(habit.0 / 2), stalls })
    }
}

/// Evenly many of the times, in order.
fn marks(mut times: Vec<Timestamp>) -> impl Iterator<Item = Timestamp> {
    times.sort_unstable();
    let step = times.len().div_ceil(MARKS).max(1);
    times.into_iter().skip(step - 1).step_by(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn day(day: i64) -> Timestamp {
        Timestamp(day * Span::DAY.0)
    }

    /// The stalls in 28 days of a stream that brings these (day, changes).
    fn stalls(batches: impl IntoIterator<Item = (i64, usize)>) -> Option<Vec<(i64, i64)>> {
        let messages = batches.into_iter().flat_map(|(at, changes)| vec![day(at); changes]).collect();
        let stream = Stream::new(messages, Vec::new(), Window { start: day(0), end: day(28) }, &[])?;
        Some(stream.stalls.iter().map(|stall| (stall.start.0 / Span::DAY.0, stall.end.0 / Span::DAY.0)).collect())
    }

    #[test]
    fn a_long_silence_is_a_stall_unless_it_is_the_streams_habit() {
        let batches = |days: &[i64]| stalls(days.iter().map(|&day| (day, 100)));
        assert_eq!(batches(&[7, 14, 21, 28]), Some(vec![]));
        assert_eq!(batches(&[1, 2, 3, 20, 21, 22, 23]), Some(vec![(3, 20), (23, 28)]));
        assert_eq!(batches(&[1, 2, 3, 4, 27, 28]), Some(vec![(4, 28)]));
        assert_eq!(batches(&[13, 27]), None);
    }

    #[test]
    fn a_trickle_is_no_sign_of_life() {
        assert_eq!(stalls((1..28).map(|day| (day, if day <= 10 { 500 } else { 1 }))), Some(vec![(10, 28)]));
        assert_eq!(stalls((1..28).step_by(4).map(|day| (day, 1))), None);
    }
}
