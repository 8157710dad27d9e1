//! Change rates: how fast values go stale.

pub mod harm;
mod hazard;
pub mod history;
pub mod intake;
pub mod learn;
mod lookup;
mod pass;
mod prior;
pub mod profile;
mod progress;
mod samples;
pub mod set_harm;
pub mod store;
pub mod unfinished;
