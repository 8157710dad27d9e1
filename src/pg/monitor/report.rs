//! The HTML report.

use crate::model::error::{Kind, Result};
use crate::model::monitor::report::ReportPage;
use crate::pg::sys::call::export;

export!(draw_report);

/// The page for the facts that `report` gathered.
fn draw_report(facts: &str) -> Result<String> {
    let report: ReportPage = serde_json::from_str(facts).map_err(|error| {
        Kind::InvalidParameter.error(format!("invalid facts for a report: {error}")).hint("Call freshness.report().")
    })?;
    Ok(report.to_html())
}
