//! Guarded writes: any delivery order leaves the same table.
//!
//! Every write, from plain SQL or from a batch function, reaches the table through the same triggers, so privileges,
//! policies, constraints and partitions stay PostgreSQL's business. The triggers ask `model::guard::decide`.

pub mod access;
mod batch;
mod beside;
mod cascade;
mod claim;
mod draft;
pub mod field;
mod ingest;
mod input;
mod install;
mod intent;
pub mod layout;
mod log;
pub mod lookup;
mod on_delete;
mod on_insert;
mod on_update;
mod pending;
mod purge;
mod sequence;
mod snapshot;
mod triggers;
mod writer;
