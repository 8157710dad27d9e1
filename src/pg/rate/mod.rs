//! Change rates: how fast values go stale.

mod hazard;
mod history;
pub mod intake;
mod learn;
mod lookup;
mod prior;
pub mod profile;
mod progress;
mod samples;
pub mod store;
