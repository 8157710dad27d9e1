//! The refresh queue: what to fetch, when, and how fast.
//!
//! `plan` finds one price of a request for each source. From that, `schedule` and `timing` work out each item's next
//! poll, by what `history` has learnt of it. `bucket` and `breaker` decide whether a request may go now.

pub mod breaker;
pub mod bucket;
pub mod gaps;
pub mod group;
pub mod history;
pub mod http;
pub mod item;
pub mod next_poll;
pub mod plan;
pub mod rules;
pub mod schedule;
pub mod settings;
pub mod spread;
mod timing;
