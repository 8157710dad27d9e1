//! Guarded writes: any delivery order leaves the same table.
//!
//! Every write, from plain SQL or from a batch function, reaches the table through the same triggers, so privileges,
//! policies, constraints and partitions stay PostgreSQL's business. The triggers ask `model::guard::decide`.

pub mod access;
mod arrival;
mod assigned;
mod batch;
mod cascade;
pub mod cell;
mod change_log;
pub mod claim;
pub mod class_versions;
pub mod column;
mod constraints;
mod counts;
mod current;
mod deletion;
pub mod dispute;
mod draft;
pub mod field;
mod history;
mod horizon;
pub mod ingest;
mod input;
pub mod install;
mod intent;
mod key_hash;
pub mod layout;
mod list;
mod log;
mod log_access;
mod log_erase;
mod log_import;
mod log_layout;
pub mod log_reader;
mod log_store;
pub mod lookup;
mod loss;
mod meeting;
mod on_delete;
mod on_insert;
mod on_update;
mod patch;
mod pending;
mod purge;
mod rehearsal;
mod replace;
mod rowless;
mod sequence;
pub mod snapshot;
mod source_lock;
mod stored;
mod triggers;
mod upsert;
pub mod watermark;
mod writer;
