//! Endpoints: what to ask a JSON API for, and what its answers mean.

pub mod batch;
pub mod body;
pub mod headers;
pub mod key;
pub mod path;
pub mod progress;
pub mod url;
