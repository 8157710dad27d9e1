//! The rules and the mathematics. Nothing here knows PostgreSQL or reads a clock.

#![forbid(unsafe_code)]

pub mod allocation;
pub mod confidence;
pub mod endpoint;
pub mod error;
pub mod forecast;
pub mod guard;
pub mod monitor;
pub mod names;
pub mod queue;
pub mod rate;
pub mod summary;
pub mod time;
pub mod verdict;
