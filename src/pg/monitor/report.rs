//! The HTML report.

use pgrx::pg_extern;

use crate::model::error::Kind;
use crate::model::monitor::report::ReportPage;
use crate::pg::sys::call::{Encoded, Text};
use crate::pg::sys::error::SqlResult;

/// The page for the facts that `report` gathered.
#[pg_extern(sql = false)]
fn draw_report(facts: Text) -> SqlResult<Encoded<String>> {
    let report: ReportPage = serde_json::from_str(&facts).map_err(|error| {
        Kind::InvalidParameter.error(format!("invalid facts for a report: {error}")).hint("Call freshness.report().")
    })?;
    Ok(Encoded(report.to_html()))
}
