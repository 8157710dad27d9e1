//! Verdicts: whether a value of a given age may be used for a given decision.

mod answer;
mod commitment;
mod disputes;
mod evaluate;
mod knowledge;
mod layout;
mod note;
mod policy;
mod reader;
mod rows;
pub mod store;
mod times;
