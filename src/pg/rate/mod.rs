//! Change rates: how fast values go stale.

mod hazard;
mod history;
mod learn;
mod lookup;
mod prior;
pub mod profile;
mod progress;
mod samples;
