//! Guarded writes: any delivery order leaves the same table.

pub mod dates;
pub mod decide;
pub mod headings;
pub mod outcome;
pub mod sequence;
pub mod settings;
pub mod snapshot;
