//! Change rates: how fast values go stale.

mod hazard;
mod prior;
pub mod profile;
mod samples;
