//! What one field class of one row held, and from when until when.
//!
//! The log has each change with the value before it, and the table has the last value. Where the two do not meet,
//! something went unlogged, and the time of that change is not known.

use crate::model::time::Timestamp;

/// A class's value as JSON text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum State {
    Value(String),
    Deleted,
    /// The log does not say: a first sighting has no value, and a repair does not keep the one that it replaced.
    Unknown,
}

/// One logged change. `W` is what else is known of its write.
pub struct Step<W> {
    pub at: Timestamp,
    pub old: State,
    pub new: State,
    /// When the old value was last known good.
    pub previous_as_of: Option<Timestamp>,
    pub write: W,
}

/// A time during which a class had one value, or its row was deleted. A time that was not recorded is `None`.
#[derive(Debug, PartialEq, Eq)]
pub struct Held<W> {
    pub state: State,
    /// When it began, and the write that began it.
    pub origin: Option<(Timestamp, W)>,
    /// Infinity if it holds now.
    pub until: Option<Timestamp>,
    pub last_as_of: Option<Timestamp>,
}

/// The spans between these changes, which are in the order that they were made. `now` is what the table holds, and
/// `as_of` when that was last known good.
pub fn spans<W>(steps: Vec<Step<W>>, now: State, as_of: Option<Timestamp>) -> Vec<Held<W>> {
    let (mut spans, mut open) = (Vec::new(), None);
    for Step { at, old, new, previous_as_of, write } in steps {
        // A higher version may have been observed earlier, but cannot have been held before the one that it replaced.
        let at = open.as_ref().and_then(|open: &Held<W>| open.origin.as_ref()).map_or(at, |origin| origin.0.max(at));
        let is_sighting = new == State::Unknown;
        // Before a first sighting the key had no row.
        close(&mut spans, open.take(), if is_sighting { State::Deleted } else { old }, at, previous_as_of);
        open = Some(Held { state: new, origin: Some((at, write)), until: None, last_as_of: None });
    }
    close(&mut spans, open, now, Timestamp::INFINITY, as_of);
    spans
}

/// Ends the open span at `until`, when the class was found in the state `found`.
fn close<W>(spans: &mut Vec<Held<W>>, open: Option<Held<W>>, found: State, until: Timestamp, as_of: Option<Timestamp>) {
    let is_value = matches!(found, State::Value(_));
    let last_as_of = as_of.filter(|_| is_value);
    if let Some(mut open) = open {
        if open.state == State::Unknown && is_value {
            open.state = found.clone();
        }
        let lasted = found == open.state || found == State::Unknown;
        if lasted {
            (open.until, open.last_as_of) = (Some(until), last_as_of);
        }
        spans.extend((open.state != State::Unknown || lasted).then_some(open));
        if lasted {
            return;
        }
    }
    spans.extend(is_value.then_some(Held { state: found, origin: None, until: Some(until), last_as_of }));
}
