//! Small safe wrappers over PostgreSQL. All the unsafe code is here.
//!
//! A datum lives in the memory context that was current when it was made, which outlasts the SQL call unless
//! [`memory::Scratch`] says otherwise. Nothing that borrows a datum may be kept in a static.

pub mod array;
pub mod ascii;
pub mod backend;
pub mod call;
pub mod cells;
pub mod composite;
pub mod cursor;
pub mod datetime;
pub mod datum;
pub mod dirty;
pub mod enums;
pub mod error;
pub mod foreign_key;
pub mod group;
pub mod heap;
pub mod hot_row;
pub mod index;
pub mod internal;
pub mod invalidation;
pub mod jsonb;
pub mod literal;
pub mod maintenance;
pub mod memory;
pub mod rows;
pub mod samples;
pub mod snapshot;
pub mod sort;
pub mod spi;
pub mod spool;
pub mod summary;
pub mod table;
pub mod text;
pub mod transaction;
pub mod trigger;
pub mod types;
pub mod window;
pub mod zone;

pgrx::pg_module_magic!();
