//! Change rates: how fast values go stale.

mod gaps;
pub mod hazard;
pub mod history;
pub mod learn;
pub mod likelihood;
pub mod local_time;
mod pace;
pub mod prior;
pub mod profile;
pub mod risk;
pub mod samples;
#[cfg(test)]
mod simulations;
mod stream;
pub mod tally;
mod weights;
pub mod window;
