//! Monitoring. The queries in `sql/monitor/` gather rows, and these functions pass them to the model's rules.

mod age;
mod alarms;
mod audit;
mod drift;
mod facts;
mod feeds;
mod gated;
mod logs;
mod readings;
pub mod reads;
mod report;
mod sources;
mod stored_row;
mod upkeep;
