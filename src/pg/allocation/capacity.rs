//! The `required_capacity` aggregate.

use pgrx::pg_extern;

use super::{agree, interrupt};
use crate::model::allocation::{Sizing, check_target};
use crate::model::error::{required, show};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::internal::Internal;

/// A group's items so far, and the target that they share.
#[derive(Default)]
struct Group {
    items: Sizing,
    target: Option<f64>,
}

/// Keeps one item of weight 1.
#[pg_extern(sql = false)]
fn required_capacity_step(
    state: Internal<Group>,
    rate: Option<f64>,
    target: Option<f64>,
) -> SqlResult<Internal<Group>> {
    weighted_capacity_step(state, rate, target, None)
}

/// Keeps one item, unless its rate is NULL.
#[pg_extern(sql = false)]
fn weighted_capacity_step(
    mut state: Internal<Group>,
    rate: Option<f64>,
    target: Option<f64>,
    weight: Option<f64>,
) -> SqlResult<Internal<Group>> {
    if let Some(rate) = rate {
        let (group, target) = (state.get_or_make(|_| Ok(Group::default()))?, required(target, "target_freshness")?);
        check_target(target)?;
        agree(&mut group.target, target, "target_freshness", show)?;
        group.items.push(rate, weight.unwrap_or(1.0))?;
    }
    Ok(state)
}

/// Sizes the capacity. It leaves the state as it was, for a window may add more rows.
#[pg_extern(sql = false)]
fn required_capacity_final(mut state: Internal<Group>) -> SqlResult<Option<f64>> {
    let Some(Group { items, target: Some(target) }) = state.get() else { return Ok(None) };
    Ok(Some(items.required_capacity(*target, &interrupt)?))
}
