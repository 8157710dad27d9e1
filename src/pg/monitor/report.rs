//! Words and pictures for people.

use crate::model::error::{Kind, Result};
use crate::model::monitor::report::{Report, html};
use crate::model::time::Span;
use crate::pg::sys::call::export;

export!(draw_report, spell);

/// The page for the facts that `report` gathered.
fn draw_report(facts: &str) -> Result<String> {
    let report: Report = serde_json::from_str(facts).map_err(|error| {
        Kind::InvalidParameter.error(format!("invalid facts for a report: {error}")).hint("Call freshness.report().")
    })?;
    Ok(report.to_html())
}

/// A duration as the report spells it.
fn spell(span: Span) -> Result<String> {
    Ok(html::duration(span.as_seconds()))
}
