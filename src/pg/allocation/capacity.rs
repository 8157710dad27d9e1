//! The `required_capacity` aggregate.

use super::{agree, interrupt};
use crate::model::allocation::{Sizing, check_target};
use crate::model::error::{Result, required, show};
use crate::pg::sys::call::export;
use crate::pg::sys::internal::Internal;

export!(required_capacity_step, required_capacity_final);

/// A group's items so far, and the target that they share.
#[derive(Default)]
struct Group {
    items: Sizing,
    target: Option<f64>,
}

/// Keeps one item, unless its rate is NULL.
fn required_capacity_step(
    mut state: Internal<Group>,
    rate: Option<f64>,
    target: Option<f64>,
    weight: Option<f64>,
) -> Result<Internal<Group>> {
    if let Some(rate) = rate {
        let (group, target) = (state.get_or_default()?, required(target, "target_freshness")?);
        check_target(target)?;
        agree(&mut group.target, target, "target_freshness", show)?;
        group.items.push(rate, weight.unwrap_or(1.0))?;
    }
    Ok(state)
}

/// Sizes the capacity. It leaves the state as it was, for a window may add more rows.
fn required_capacity_final(state: Internal<Group>) -> Result<Option<f64>> {
    let Some(Group { items, target: Some(target) }) = state.get() else { return Ok(None) };
    items.required_capacity(*target, &interrupt).map(Some)
}
