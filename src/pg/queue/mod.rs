//! The refresh queue: what to fetch, when, and how fast.
//!
//! Locks are taken on items first and then on the gate. `claim` holds the gate, so it never waits for an item, and
//! neither does `replan`.

mod claim;
mod complete;
mod content_hash;
mod formulas;
mod gate;
mod items;
mod learn;
mod overdue;
mod past;
mod replan;
mod source;
mod track;
