//! Checking the copy against reality: drift, age at read time, silence, and the report.

pub mod age;
pub mod bounds;
pub mod breach;
pub mod drift;
mod exact;
pub mod report;
pub mod rhythm;
pub mod rise;
pub mod series;
pub mod silence;
#[cfg(test)]
mod tests;
