//! The PostgreSQL side of each feature: convert the arguments, call the model, convert back.

mod allocation;
mod endpoint;
mod forecast;
mod guard;
mod monitor;
mod queue;
mod rate;
mod shards;
mod summaries;
#[allow(unsafe_code)]
mod sys;
mod verdict;

// The SQL in `sql/`, for `cargo pgrx`: see build.rs.
include!(concat!(env!("OUT_DIR"), "/install.rs"));
