//! What a run is told about an item.
//!
//! Unchanged polls are not listed, and need not be: whatever time was watched outside a changed gap was quiet.

use serde::{Deserialize, Serialize};

use super::record::GapSums;
use crate::model::time::Timestamp;

/// One thing that happened to an item.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// It has been watched since then: it was first seen, or revived.
    Appeared(Timestamp),
    /// All that is known of it up to then is replaced by these gaps.
    Restarted(Timestamp, GapSums),
    /// It was quiet until the first time, and nothing is known of it from then until the second.
    Unwatched(Timestamp, Timestamp),
    Changed(Change),
    /// It went, which is a change too.
    Deleted(Change),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub at: Timestamp,
    /// If a look found it, when the old value was last seen. `None` if a message brought it.
    pub last_seen: Option<Timestamp>,
    /// Fingerprints of the old value and the new; zero if they are not known.
    pub values: (u32, u32),
}

impl Event {
    pub fn at(self) -> Timestamp {
        match self {
            Self::Appeared(at)
            | Self::Restarted(at, _)
            | Self::Unwatched(_, at)
            | Self::Changed(Change { at, .. })
            | Self::Deleted(Change { at, .. }) => at,
        }
    }
}
