//! Safe wrappers over what pgrx lacks, gets wrong or does too slowly. All the unsafe code is here, and each file's
//! header says why it exists.
//!
//! Whatever borrows PostgreSQL's memory has the lifetime of a [`memory::Memory`]. An open table, scan or sort
//! panics if it is used after PostgreSQL has closed it; see `resource.rs`.

pub mod allocator;
pub mod array;
pub mod backend;
pub mod bulk;
pub mod call;
pub mod cells;
pub mod composite;
pub mod conditions;
pub mod cursor;
pub mod datum;
pub mod dirty;
pub mod enums;
pub mod error;
pub mod extension;
pub mod foreign_key;
pub mod heap;
pub mod hot_row;
pub mod index;
pub mod internal;
pub mod invalidation;
pub mod jsonb;
mod live_rows;
pub mod lock;
pub mod memory;
#[cfg(misuse)]
#[path = "../../../tests/soundness/misuse.rs"]
mod misuse;
pub mod origin;
pub mod plan;
mod resource;
mod retired;
pub mod rewrite;
pub mod role;
pub mod rows;
pub mod samples;
pub mod snapshot;
pub mod sort;
pub mod spi;
pub mod spool;
pub mod summary;
pub mod table;
pub mod text;
pub mod timer;
pub mod transaction;
pub mod trigger;
pub mod types;
mod usage;
pub mod versions;
pub mod virtual_table;
pub mod window;
pub mod zone;

pgrx::pg_module_magic!();

#[pgrx::pg_guard]
extern "C-unwind" fn _PG_init() {
    // pgrx takes a backtrace of each error that it catches, and that hangs for good if memory has run out.
    if std::env::var_os("RUST_LIB_BACKTRACE").is_none() {
        // SAFETY: a backend has one thread.
        unsafe { std::env::set_var("RUST_LIB_BACKTRACE", "0") };
    }
    plan::install_hook();
    rewrite::install_hook();
}
