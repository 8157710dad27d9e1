//! Endpoints: a guarded table, tied to a queue source. Each is one class of that source, with an item for each live row.
//!
//! Writers of the table only append `notes`, which `follow` applies to the queue. `claim` turns items into requests.
//! `complete` takes their answers, which `keyed` and `listing` write to the table as its owner.

mod batch;
mod canary;
mod claim;
mod closing;
mod complete;
mod declare;
mod definition;
mod duty;
mod follow;
mod keyed;
pub mod keys;
mod listing;
mod mapping;
pub mod notes;
pub mod outage;
mod pages;
mod refresh;
mod request;
mod route;
mod sweep;
mod target;
mod trigger;
mod wake;
