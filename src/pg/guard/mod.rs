//! Guarded writes: any delivery order leaves the same table.
