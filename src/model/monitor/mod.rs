//! Checking the copy against reality: audits, age at read time, the alarms and the report.

pub mod age;
pub mod alarms;
pub mod audit;
pub mod bounds;
mod breach;
mod cadence;
pub mod drift;
mod exact;
pub mod packing;
pub mod report;
mod rhythm;
mod rise;
pub mod series;
pub mod silence;
#[cfg(test)]
mod tests;
pub mod upkeep;
pub mod words;
