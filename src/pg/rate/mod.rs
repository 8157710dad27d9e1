//! Change rates: how fast values go stale.

pub mod harm;
mod hazard;
mod history;
pub mod intake;
mod learn;
mod lookup;
mod prior;
pub mod profile;
mod progress;
mod samples;
mod set_harm;
pub mod store;
