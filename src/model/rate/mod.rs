//! Change rates: how fast values go stale.

mod gaps;
pub mod harm;
pub mod hazard;
pub mod learner;
pub mod likelihood;
pub mod local_time;
pub mod prior;
pub mod profile;
pub mod risk;
pub mod samples;
#[cfg(test)]
mod simulations;
pub mod tally;
mod weights;
pub mod window;
