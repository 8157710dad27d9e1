//! The rules of `record_audit`, whose query pairs each reading with its stored row.

use super::drift::{findings, require_order};
use crate::model::error::Result;
use crate::model::monitor::audit::{self, Comparison, VersionKind};
use crate::pg::guard::lookup;
use crate::pg::sys::call::{Any, Call, export};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::{Label, Labels};
use crate::pg::sys::samples::Order;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Family;

export!(audit_finding, audit_forecast, has_high_water);

/// NULL for a reading that is older than the copy.
fn audit_finding(
    call: Call,
    differs: bool,
    cached_epoch: Any,
    true_epoch: Any,
    cached_version: Any,
    true_version: Any,
    high_water: Any,
) -> Result<Option<Label>> {
    call.with_site(|site: &mut Option<(Labels<4>, Order, Order)>| {
        let (labels, epochs, versions) =
            site.get_or_insert_with(|| (findings(), Order::of(true_epoch), Order::of(true_version)));
        require_order(*epochs, true_epoch)?;
        require_order(*versions, true_version)?;
        let comparison = Comparison {
            differs,
            epoch: epochs.between(true_epoch, cached_epoch),
            version: versions.between(true_version, cached_version),
            to_high_water: versions.between(true_version, high_water),
        };
        Ok(comparison.finding().map(|finding| labels.label(finding as usize)))
    })
}

/// The chance of being wrong that a sample is held to.
fn audit_forecast(p_wrong: Option<f64>, tolerance: Option<f64>) -> Result<Option<f64>> {
    Ok(audit::forecast(p_wrong, tolerance))
}

/// Whether `high_water` defaults to `'stored'` for a table.
fn has_high_water(target: Oid) -> Result<bool> {
    let guard = lookup::required(&Table::open(target)?)?;
    let versions = match guard.version.kind.family {
        Family::Timestamptz | Family::Timestamp => VersionKind::Time,
        Family::Lsn => VersionKind::LogPosition,
        _ => VersionKind::Number,
    };
    Ok(audit::has_high_water(versions, guard.settings.polled))
}
