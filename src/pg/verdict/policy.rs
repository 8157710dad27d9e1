//! Changing the policy, and listing it.

use super::store;
use crate::model::error::Result;
use crate::model::time::Span;
use crate::model::verdict::budget::Case;
use crate::model::verdict::edit::{Edit, Risk, class_rate};
use crate::model::verdict::rule::DEFAULT_CLIFF;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::datetime::Period;
use crate::pg::sys::error::notice;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;

export!(set_field_class, set_decision, set_tier, set_budget, set_surge);
export!(drop_field_class, drop_decision, drop_tier, drop_surge);
export!(list_field_classes, list_decisions, list_tiers, list_surges, list_budgets);

/// Defines or changes a field class.
fn set_field_class(name: &str, ten_percent_age: Option<Span>, rate: Option<f64>) -> Result<()> {
    set(Edit::field_class(name, Some(class_rate(ten_percent_age, rate)?)))
}

/// Defines or changes a decision.
fn set_decision(name: &str, tolerance: f64, binding: bool, cliff: Option<f64>) -> Result<()> {
    set(Edit::decision(name, Some(Risk::new(tolerance, binding, cliff.unwrap_or(DEFAULT_CLIFF)))))
}

/// Defines or changes a tier.
fn set_tier(name: &str, multiplier: f64) -> Result<()> {
    set(Edit::tier(name, Some(multiplier)))
}

/// Pins a pair's budget, or with NULL unpins it.
fn set_budget(field_class: &str, decision: &str, max_age: Option<Span>) -> Result<()> {
    set(Edit::pin(field_class, decision, max_age))
}

/// Adds a surge, or changes the one over the same period.
fn set_surge(field_class: &str, Period(since, until): Period, factor: f64) -> Result<()> {
    set(Edit::surge(field_class, since, until, Some(factor)))
}

/// Drops a field class, with its pins and surges.
fn drop_field_class(name: &str) -> Result<bool> {
    remove(Edit::field_class(name, None), "field class", name)
}

/// Drops a decision, with its pins.
fn drop_decision(name: &str) -> Result<bool> {
    remove(Edit::decision(name, None), "decision", name)
}

/// Drops a tier.
fn drop_tier(name: &str) -> Result<bool> {
    remove(Edit::tier(name, None), "tier", name)
}

/// Drops one of a class's surges, or with no period all of them.
fn drop_surge(field_class: &str, during: Option<Period>) -> Result<bool> {
    store::edit(|policy| policy.surge_drops(field_class, during.map(|Period(since, until)| (since, until))))
}

/// Stores one edit.
fn set(edit: Edit) -> Result<()> {
    store::edit(|policy| policy.plan(edit)).map(drop)
}

/// Stores a drop. Dropping what is not there is no error, so that a migration can be run twice.
fn remove(edit: Edit, what: &str, name: &str) -> Result<bool> {
    let found = store::edit(|policy| policy.plan(edit))?;
    if !found {
        notice(&format!("{what} \"{name}\" does not exist, skipping"));
    }
    Ok(found)
}

/// The rows of `field_classes`.
fn list_field_classes(call: Call<'_>) -> Result<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, class) in store::current()?.field_classes.iter() {
        rows.push(&[name.into(), class.ten_percent_age().into(), class.rate.into(), class.shipped.into()]);
    }
    Ok(rows)
}

/// The rows of `decisions`.
fn list_decisions(call: Call<'_>) -> Result<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, decision) in store::current()?.decisions.iter() {
        let risk = decision.risk;
        rows.push(&[
            name.into(),
            risk.tolerance.into(),
            risk.binding.into(),
            risk.cliff().into(),
            decision.shipped.into(),
        ]);
    }
    Ok(rows)
}

/// The rows of `tiers`.
fn list_tiers(call: Call<'_>) -> Result<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, tier) in store::current()?.tiers.iter() {
        rows.push(&[name.into(), tier.multiplier.into(), tier.shipped.into()]);
    }
    Ok(rows)
}

/// The rows of `surges`.
fn list_surges(call: Call<'_>) -> Result<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, class) in store::current()?.field_classes.iter() {
        for surge in class.surges.list() {
            rows.push(&[name.into(), surge.since.into(), surge.until.into(), surge.factor.into()]);
        }
    }
    Ok(rows)
}

/// The rows of `budgets`.
fn list_budgets(call: Call<'_>) -> Result<Rows<'_>> {
    let (mut rows, mut scratch, policy) = (Rows::new(call), Scratch::new(), store::current()?);
    for (class_name, class) in policy.field_classes.iter() {
        check_for_interrupts();
        scratch.run(|| {
            for (decision_name, decision) in policy.decisions.iter() {
                rows.push(&[
                    class_name.into(),
                    decision_name.into(),
                    Case::new(class, decision).steady_budget().into(),
                    if class.pin(decision).is_some() { "pinned" } else { "derived" }.into(),
                    decision.risk.binding.into(),
                    decision.risk.cliff().into(),
                    decision.risk.tolerance.into(),
                    class.rate.into(),
                ]);
            }
        });
    }
    Ok(rows)
}
