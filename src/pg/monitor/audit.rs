//! The rules of `record_audit`, whose query pairs each reading with its stored row.

use pgrx::pg_extern;

use super::drift::{findings, require_order};
use crate::model::error::Result;
use crate::model::monitor::audit::{self, Comparison, VersionKind};
use crate::pg::guard::lookup;
use crate::pg::sys::call::{AnyArg, Call, NotNull};
use crate::pg::sys::datum::Oid;
use crate::pg::sys::enums::{Enum, EnumValue};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::samples::Order;
use crate::pg::sys::table::Table;
use crate::pg::sys::types::Family;

/// NULL for a reading that is older than the copy.
#[pg_extern(sql = false)]
#[allow(clippy::too_many_arguments, reason = "they are the SQL function's")]
fn audit_finding(
    call: Call,
    differs: NotNull<bool>,
    hurts: NotNull<bool>,
    cached_epoch: AnyArg,
    true_epoch: AnyArg,
    cached_version: AnyArg,
    true_version: AnyArg,
    high_water: AnyArg,
) -> SqlResult<Option<EnumValue>> {
    Ok(call.with_site(|site: &mut Option<(Enum<4>, Order, Order)>| -> Result<_> {
        let (labels, epochs, versions) =
            site.get_or_insert_with(|| (findings(), Order::of(true_epoch), Order::of(true_version)));
        require_order(*epochs, true_epoch)?;
        require_order(*versions, true_version)?;
        let comparison = Comparison {
            differs: differs.0,
            hurts: hurts.0,
            epoch: epochs.between(true_epoch.value(), cached_epoch.value()),
            version: versions.between(true_version.value(), cached_version.value()),
            to_high_water: versions.between(true_version.value(), high_water.value()),
        };
        Ok(comparison.finding().map(|finding| labels.value(finding as usize)))
    })?)
}

/// The chance of being wrong that a sample is held to.
#[pg_extern(sql = false)]
fn audit_forecast(p_wrong: Option<f64>, tolerance: Option<f64>) -> Option<f64> {
    audit::forecast(p_wrong, tolerance)
}

/// Whether `high_water` defaults to `'stored'` for a table.
#[pg_extern(sql = false)]
fn has_high_water(target: Oid) -> SqlResult<bool> {
    let guard = lookup::required(&Table::open(target)?)?;
    let versions = match guard.version.kind.family() {
        Family::Timestamptz | Family::Timestamp => VersionKind::Time,
        Family::Lsn => VersionKind::LogPosition,
        _ => VersionKind::Number,
    };
    Ok(audit::has_high_water(versions, guard.settings.polled))
}
