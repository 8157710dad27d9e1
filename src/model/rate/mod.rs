//! Change rates: how fast values go stale.

mod gaps;
pub mod hazard;
pub mod likelihood;
pub mod local_time;
pub mod prior;
pub mod profile;
mod rhythm;
pub mod risk;
pub mod samples;
pub mod tally;
