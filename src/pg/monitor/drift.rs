//! `classify`, `drift_agg`, and the questions that a `drift_summary` answers.

use crate::model::confidence::Confidence;
use crate::model::error::{Kind, Result};
use crate::model::monitor::drift::{Drift, Finding};
use crate::pg::sys::call::{Any, Call, export};
use crate::pg::sys::datum::type_name;
use crate::pg::sys::enums::{Label, Labels};
use crate::pg::sys::rows::Record;
use crate::pg::sys::samples::Order;
use crate::pg::sys::summary::{State, Stored, export_summary};

export_summary!(Drift: drift_summary_in, drift_summary_out, drift_summary_recv, drift_summary_send, drift_combine);
export!(classify, drift_step, finding_step, drift_rate, expected_drift, loss_rate, transform_rate);
export!(drift_samples, in_budget_samples, drift_bounds, drift_exceeds);

/// The labels of `finding`, in the order of [`Finding::ALL`].
pub fn findings() -> Labels<4> {
    Labels::look_up("finding", ["correct", "drift", "loss", "transform"])
}

/// Refuses versions that cannot be compared.
pub fn require_order(order: Order, version: Any) -> Result<()> {
    if order.is_defined() {
        return Ok(());
    }
    Err(Kind::DatatypeMismatch
        .error(format!("versions of type {} have no order", type_name(version.type_oid())))
        .hint("Pass integers, numerics, timestamps or pg_lsn values."))
}

/// Why a sample was wrong, by its versions.
fn classify(call: Call, wrong: Option<bool>, cached: Any, truth: Any, high_water: Any) -> Result<Option<Label>> {
    call.with_site(|site: &mut Option<(Labels<4>, Order)>| {
        let (labels, order) = site.get_or_insert_with(|| (findings(), Order::of(truth)));
        require_order(*order, truth)?;
        let cause = || Finding::of_wrong_value(order.between(truth, cached), order.between(truth, high_water));
        let finding = |wrong| if wrong { cause() } else { Finding::Correct };
        Ok(wrong.map(|wrong| labels.label(finding(wrong) as usize)))
    })
}

/// A row with no verdict on the value is no sample, and one of unknown age is not in budget.
#[inline]
fn drift_step(state: State<Drift>, wrong: Option<bool>, in_budget: Option<bool>) -> Result<State<Drift>> {
    let mut drift = Drift(state);
    if let Some(wrong) = wrong {
        drift.add(wrong, in_budget.unwrap_or(false))?;
    }
    Ok(drift.0)
}

/// As `drift_step`; a NULL weight is 1.
#[inline]
fn finding_step<'a>(
    call: Call,
    state: State<'a, Drift>,
    finding: Option<Label>,
    in_budget: Option<bool>,
    p_wrong: Option<f64>,
    weight: Option<f64>,
) -> Result<State<'a, Drift>> {
    let mut drift = Drift(state);
    let index = call.with_site(|labels: &mut Option<Labels<4>>| labels.get_or_insert_with(findings).index(finding?));
    if let Some(index) = index {
        drift.add_finding(Finding::ALL[index], in_budget.unwrap_or(false), p_wrong, weight.unwrap_or(1.0))?;
    }
    Ok(drift.0)
}

/// The share that was wrong.
fn drift_rate(summary: Stored<Drift>) -> Result<Option<f64>> {
    Ok(Drift(summary).rate())
}

/// The share that was forecast to be wrong.
fn expected_drift(summary: Stored<Drift>) -> Result<Option<f64>> {
    Ok(Drift(summary).expected())
}

/// The share that missed an update.
fn loss_rate(summary: Stored<Drift>) -> Result<Option<f64>> {
    Ok(Drift(summary).rate_of(Finding::Loss))
}

/// The share that was wrong at the right version.
fn transform_rate(summary: Stored<Drift>) -> Result<Option<f64>> {
    Ok(Drift(summary).rate_of(Finding::Transform))
}

/// `samples(drift_summary)`.
fn drift_samples(summary: Stored<Drift>) -> Result<i64> {
    Ok(Drift(summary).samples() as i64)
}

/// The samples that the rates are about.
fn in_budget_samples(summary: Stored<Drift>) -> Result<i64> {
    Ok(Drift(summary).in_budget_samples() as i64)
}

/// `(low, high)`.
fn drift_bounds(summary: Option<Stored<Drift>>, confidence: Option<f64>) -> Result<Record<2>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    let (low, high) = summary.and_then(|summary| Drift(summary).bounds(confidence)).unzip();
    Ok(Record([low.into(), high.into()]))
}

/// NULL where there is nothing to judge, or nothing to judge by.
fn drift_exceeds(
    summary: Option<Stored<Drift>>,
    tolerance: Option<f64>,
    confidence: Option<f64>,
) -> Result<Option<bool>> {
    let confidence = confidence.map_or(Ok(Confidence::USUAL), Confidence::new)?;
    summary.map_or(Ok(None), |summary| Drift(summary).exceeds(tolerance, confidence))
}
