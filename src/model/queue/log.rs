//! The queue's change log: what its polls have found, as that waits for a replan to learn from it.

use crate::model::error::Result;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::learner::stored;
use crate::model::time::Timestamp;

/// Events, each with its item's id.
pub type Events = Vec<(i64, Event)>;

/// Reads stored events, less any that are dated beyond all reason.
pub fn decode(bytes: &[u8]) -> Result<Events> {
    let is_sound = |time: Timestamp| time.checked("at").is_ok();
    let mut events: Events = stored::decode(bytes)?;
    events.retain(|&(_, event)| match event {
        Event::Changed(Change { at, last_seen, .. }) => is_sound(at) && last_seen.is_some_and(is_sound),
        _ => is_sound(event.at()),
    });
    Ok(events)
}
