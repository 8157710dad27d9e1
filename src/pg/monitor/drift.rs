//! `classify`, `drift_agg`, and the questions that a `drift_summary` answers.

use pgrx::pg_extern;

use crate::model::confidence::Confidence;
use crate::model::error::{Kind, Result};
use crate::model::monitor::drift::{Drift, Finding};
use crate::pg::sys::call::{AnyArg, Call};
use crate::pg::sys::datum::type_name;
use crate::pg::sys::enums::{Enum, EnumValue};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Record;
use crate::pg::sys::samples::Order;
use crate::pg::sys::summary::{State, Stored};

/// The labels of `finding`, in the order of [`Finding::ALL`].
pub fn findings() -> Enum<4> {
    Enum::look_up("finding", ["correct", "drift", "loss", "transform"])
}

/// Refuses versions that cannot be compared.
pub fn require_order(order: Order, version: AnyArg) -> Result<()> {
    if order.is_defined() {
        return Ok(());
    }
    Err(Kind::DatatypeMismatch
        .error(format!("versions of type {} have no order", type_name(version.type_oid())))
        .hint("Pass integers, numerics, timestamps or pg_lsn values."))
}

/// Why a sample was wrong, by its versions.
#[pg_extern(sql = false)]
fn classify(
    call: Call,
    wrong: Option<bool>,
    cached: AnyArg,
    truth: AnyArg,
    high_water: AnyArg,
) -> SqlResult<Option<EnumValue>> {
    Ok(call.with_site(|site: &mut Option<(Enum<4>, Order)>| -> Result<_> {
        let (labels, order) = site.get_or_insert_with(|| (findings(), Order::of(truth)));
        require_order(*order, truth)?;
        let cause = || {
            Finding::of_wrong_value(
                order.between(truth.value(), cached.value()),
                order.between(truth.value(), high_water.value()),
            )
        };
        let finding = |wrong| if wrong { cause() } else { Finding::Correct };
        Ok(wrong.map(|wrong| labels.value(finding(wrong) as usize)))
    })?)
}

/// A row with no verdict on the value is no sample, and one of unknown age is not in budget.
#[pg_extern(sql = false)]
#[inline]
fn drift_step(state: State<Drift>, wrong: Option<bool>, in_budget: Option<bool>) -> SqlResult<State<Drift>> {
    let mut drift = Drift(state);
    if let Some(wrong) = wrong {
        drift.add(wrong, in_budget.unwrap_or(false))?;
    }
    Ok(drift.0)
}

/// As `drift_step`; a NULL weight is 1.
#[pg_extern(sql = false)]
#[inline]
fn finding_step<'a>(
    call: Call,
    state: State<'a, Drift>,
    finding: Option<EnumValue>,
    in_budget: Option<bool>,
    p_wrong: Option<f64>,
    weight: Option<f64>,
) -> SqlResult<State<'a, Drift>> {
    let mut drift = Drift(state);
    let index = call.with_site(|labels: &mut Option<Enum<4>>| labels.get_or_insert_with(findings).index(finding?));
    if let Some(index) = index {
        drift.add_finding(Finding::ALL[index], in_budget.unwrap_or(false), p_wrong, weight.unwrap_or(1.0))?;
    }
    Ok(drift.0)
}

/// The share that was wrong.
#[pg_extern(sql = false)]
fn drift_rate(summary: Stored<Drift>) -> Option<f64> {
    Drift(summary).rate()
}

/// The share that was forecast to be wrong.
#[pg_extern(sql = false)]
fn expected_drift(summary: Stored<Drift>) -> Option<f64> {
    Drift(summary).expected()
}

/// The share that missed an update.
#[pg_extern(sql = false)]
fn loss_rate(summary: Stored<Drift>) -> Option<f64> {
    Drift(summary).rate_of(Finding::Loss)
}

/// The share that was wrong at the right version.
#[pg_extern(sql = false)]
fn transform_rate(summary: Stored<Drift>) -> Option<f64> {
    Drift(summary).rate_of(Finding::Transform)
}

/// `samples(drift_summary)`.
#[pg_extern(sql = false)]
fn drift_samples(summary: Stored<Drift>) -> i64 {
    Drift(summary).samples() as i64
}

/// The samples that the rates are about.
#[pg_extern(sql = false)]
fn in_budget_samples(summary: Stored<Drift>) -> i64 {
    Drift(summary).in_budget_samples() as i64
}

/// `(low, high)`.
#[pg_extern(sql = false)]
fn drift_bounds<'a>(call: Call<'a>, summary: Option<Stored<Drift>>, confidence: Option<f64>) -> SqlResult<Record<'a>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    let (low, high) = summary.and_then(|summary| Drift(summary).bounds(confidence)).unzip();
    Ok(call.record(&[&low, &high]))
}

/// NULL where there is nothing to judge, or nothing to judge by.
#[pg_extern(sql = false)]
fn drift_exceeds(
    summary: Option<Stored<Drift>>,
    tolerance: Option<f64>,
    confidence: Option<f64>,
) -> SqlResult<Option<bool>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    Ok(summary.map_or(Ok(None), |summary| Drift(summary).exceeds(tolerance, confidence))?)
}
