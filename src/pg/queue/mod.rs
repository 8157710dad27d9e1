//! The refresh queue: what to fetch, when, and how fast.
//!
//! Locks are taken on items first and then on the gate. `claim` holds the gate, so it never waits for an item, and
//! neither does `replan`.

pub mod agenda;
mod claim;
mod complete;
mod content_hash;
mod formulas;
pub mod gate;
pub mod hearing;
pub mod items;
mod learn;
pub mod lease;
mod overdue;
mod past;
mod replan;
pub mod report;
pub mod settle;
pub mod source;
mod track;
