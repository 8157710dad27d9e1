//! What an allowance would buy. A sample of a table's rows relives its history, polled by the queue's own planner.
//!
//! A formula would miss what the history has and the planner uses: values that come back, rows that change together,
//! and the way that a value nears its threshold.

mod curve;
mod learning;
pub mod past;
mod replay;
mod stage;

pub use curve::{Estimate, Forecaster};
pub use stage::Terms;

/// In seconds.
const DAY: f64 = 86_400.0;
