//! Verdicts: whether a value of a given age may be used for a given decision.

mod answer;
mod at_risk;
mod buckets;
mod commitment;
mod derived;
mod disputes;
mod evaluate;
mod explain;
mod guarded;
mod knowledge;
mod latest;
mod layout;
mod note;
mod policy;
mod promises;
mod provenance;
mod reader;
mod rewrite;
mod rows;
pub mod store;
mod times;
mod trace;
