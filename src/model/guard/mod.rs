//! Guarded writes: any delivery order leaves the same table.

pub mod block;
pub mod counts;
pub mod date_order;
pub mod dates;
pub mod decide;
pub mod entry;
pub mod file;
pub mod handover;
pub mod headings;
pub mod history;
pub mod key;
pub mod outcome;
pub mod patch;
pub mod sequence;
pub mod settings;
pub mod snapshot;
pub mod totals;
pub mod unix_time;
pub mod version;
pub mod wall_clock;
