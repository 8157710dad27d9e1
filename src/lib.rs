//! pg_freshness keeps a copy of someone else's data honest.
//!
//! Data flows one way: `sql/` declares what users call, `pg` converts, and `model` decides.

pub mod model;

#[cfg(feature = "server")]
mod pg;
