//! Verdicts: whether a value of a given age may be used for a given decision.

mod answer;
mod evaluate;
mod policy;
mod store;
mod times;
