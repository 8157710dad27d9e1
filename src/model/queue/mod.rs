//! The refresh queue: what to fetch, when, and how fast.
//!
//! `plan` finds one price of a request for each source. From that, `schedule` and `timing` work out each item's next
//! poll, by the learner's forecast, which `history` keeps at hand. `bucket` and `breaker` decide whether a request may go now.

pub mod blame;
pub mod breaker;
pub mod bucket;
pub mod group;
pub mod history;
pub mod http;
pub mod item;
pub mod kin;
pub mod limits;
pub mod log;
pub mod next_poll;
pub mod overdue;
pub mod plan;
pub mod rules;
pub mod schedule;
pub mod settings;
pub mod spread;
mod timing;
