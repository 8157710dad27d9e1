//! Verdicts: whether a value of a given age may be used for a given decision.

pub mod assessment;
pub mod budget;
pub mod edit;
pub mod explanation;
pub mod label;
pub mod name_map;
pub mod outlooks;
pub mod policy;
pub mod publication;
pub mod ranking;
pub mod rhythm;
pub mod rule;
pub mod surge;
pub mod watermark;
