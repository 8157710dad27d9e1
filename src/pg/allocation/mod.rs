//! The allocation solver and its formulas, as SQL functions.

mod capacity;
mod expected;
mod plan;

use crate::model::error::{Kind, Result};
use crate::pg::sys::backend::check_for_interrupts;

/// Lets a cancel or a timeout stop the solver.
fn interrupt() -> Result<()> {
    check_for_interrupts();
    Ok(())
}

/// Keeps the first value of an argument that belongs to the whole problem, and refuses any other.
#[inline]
fn agree<T: Copy + PartialEq>(kept: &mut Option<T>, value: T, name: &str, show: impl Fn(T) -> String) -> Result<()> {
    let first = *kept.get_or_insert(value);
    if first == value {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("{name} must be the same in every row, but is both {} and {}", show(first), show(value)))
        .hint(format!("Give each {name} a partition or a group of its own.")))
}
