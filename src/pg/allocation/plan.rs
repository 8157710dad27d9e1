//! `allocate` and `shadow_price`: solve a partition at its first row, then read the plan out.

use pgrx::pg_extern;

use super::{agree, interrupt};
use crate::model::allocation::{Item, Objective, Plan, Problem, check_capacity};
use crate::model::error::{Result, required, show};
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::window::WindowCall;

const ARGUMENTS: usize = 7;
const CAPACITY: usize = 1;
const OBJECTIVE: usize = 3;

/// The current row's refresh rate.
#[pg_extern(sql = false)]
fn allocate(window: WindowCall<ARGUMENTS>) -> SqlResult<Option<f64>> {
    let (solved, row) = window.per_partition(solve)?;
    Ok(solved.is_known(row).then(|| solved.plan.refresh_rates[row]))
}

/// The partition's gain from one more unit of capacity.
#[pg_extern(sql = false)]
fn shadow_price(window: WindowCall<ARGUMENTS>) -> SqlResult<Option<f64>> {
    let (solved, row) = window.per_partition(solve)?;
    Ok(solved.plan.shadow_price.filter(|_| solved.is_known(row)))
}

/// A partition's plan, in which rows with a NULL rate stand as items that take nothing.
struct Solved {
    plan: Plan,
    /// Which rows those are, up to the last of them.
    unknown: Vec<bool>,
}

impl Solved {
    /// Whether the row has a rate.
    fn is_known(&self, row: usize) -> bool {
        self.unknown.get(row) != Some(&true)
    }
}

/// Reads the partition and solves it.
fn solve(window: WindowCall<ARGUMENTS>) -> Result<Solved> {
    let mut problem = Problem::with_room_for(window.row_count())?;
    let (capacity_varies, objective_varies) = (window.varies(CAPACITY), window.varies(OBJECTIVE));
    let (mut capacity, mut objective, mut unknown, mut row) = (None, None, Vec::new(), 0);
    window.each_row(|arguments| {
        let item = item(arguments)?;
        if item.is_none() {
            unknown.resize(row, false);
            unknown.push(true);
        }
        // A row with no rate takes no part, so it may lack the rest too, as after an outer join.
        let counts = |argument: usize| item.is_some() || !arguments[argument].is_null();
        if (capacity_varies || capacity.is_none()) && counts(CAPACITY) {
            let value = required(arguments[CAPACITY].get()?, "capacity")?;
            check_capacity(value)?;
            agree(&mut capacity, value, "capacity", show)?;
        }
        if (objective_varies || objective.is_none()) && counts(OBJECTIVE) {
            let value = arguments[OBJECTIVE].get::<Option<&str>>()?.map(Objective::parse).transpose()?;
            agree(&mut objective, value.unwrap_or_default(), "objective", |value| format!("\"{}\"", value.name()))?;
        }
        row += 1;
        problem.push(item.unwrap_or(Item::new(0.0)))
    })?;
    let plan = problem.solve(capacity.unwrap_or_default(), objective.unwrap_or_default(), &interrupt)?;
    Ok(Solved { plan, unknown })
}

/// A row's item, with defaults for its NULLs; `None` if it has no rate.
#[inline]
fn item([rate, _, weight, _, min_rate, max_rate, cost]: &[Value; ARGUMENTS]) -> Result<Option<Item>> {
    let Some(usual) = rate.get::<Option<f64>>()?.map(Item::new) else { return Ok(None) };
    let or = |value: &Value, usual| value.get::<Option<f64>>().map(|value| value.unwrap_or(usual));
    Ok(Some(Item {
        rate: usual.rate,
        weight: or(weight, usual.weight)?,
        min_rate: or(min_rate, usual.min_rate)?,
        max_rate: or(max_rate, usual.max_rate)?,
        cost: or(cost, usual.cost)?,
    }))
}
