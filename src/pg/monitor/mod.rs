//! The monitoring functions that need Rust. The views, the audit and `maintain` are in `sql/monitor/`.

mod age;
mod alarms;
mod drift;
mod logs;
mod readings;
mod report;
mod sources;
