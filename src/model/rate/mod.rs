//! Change rates: how fast values go stale.

mod gaps;
pub mod hazard;
pub mod likelihood;
pub mod local_time;
pub mod profile;
pub mod risk;
