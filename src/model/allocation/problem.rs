//! The items to plan for, checked as they arrive.

use super::column::Column;
use crate::model::error::{self, Error, Kind, Result, show};

/// Rates, costs and capacities lie within this factor of 1, so that no product of them leaves the range of `f64`.
pub const MAGNITUDE: f64 = 1e30;
const MAX_ITEMS: usize = 100_000_000;

/// One thing to keep fresh. Its rates share a unit of time with the capacity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    /// How often it changes.
    pub rate: f64,
    /// How much its freshness counts.
    pub weight: f64,
    pub min_rate: f64,
    pub max_rate: f64,
    /// The capacity that one poll takes.
    pub cost: f64,
}

impl Item {
    /// An item with the defaults: weight and cost 1, and no bounds.
    #[inline]
    pub const fn new(rate: f64) -> Self {
        Self { rate, weight: 1.0, min_rate: 0.0, max_rate: f64::INFINITY, cost: 1.0 }
    }

    /// Refuses values that have no meaning or are past the limits.
    #[inline(always)]
    fn check(&self) -> Result<()> {
        let amount = |name, value: f64| match value {
            0.0..f64::INFINITY => Ok(()),
            _ => Err(invalid(name, "finite and not negative", value)),
        };
        amount("rate", self.rate)?;
        amount("weight", self.weight)?;
        amount("min_rate", self.min_rate)?;
        if !(self.cost > 0.0 && self.cost < f64::INFINITY) {
            return Err(invalid("cost", "finite and greater than zero", self.cost));
        }
        if self.max_rate.is_nan() || self.max_rate < self.min_rate {
            return Err(invalid("max_rate", &format!("at least min_rate ({})", show(self.min_rate)), self.max_rate));
        }
        check_magnitude("rate", self.rate)?;
        check_magnitude("cost", self.cost)
    }
}

/// Items in the order given, by column: 8 bytes an item for each argument that varies.
#[derive(Clone, Debug, Default)]
pub struct Problem {
    pub(super) len: usize,
    room: usize,
    /// The largest weight of an item that changes.
    pub(super) top_weight: f64,
    pub(super) rate: Column,
    pub(super) weight: Column,
    pub(super) min_rate: Column,
    pub(super) max_rate: Column,
    pub(super) cost: Column,
}

impl Problem {
    /// An empty problem that will take no more memory than `items` items need. It can grow past that.
    pub fn with_room_for(items: usize) -> Result<Self> {
        check_count(items)?;
        Ok(Self { room: items, ..Self::default() })
    }

    /// Adds an item, if it is valid.
    #[inline]
    pub fn push(&mut self, item: Item) -> Result<()> {
        item.check()?;
        check_count(self.len + 1)?;
        // Adding zero turns −0 into 0.
        self.rate.push(item.rate + 0.0, self.len, self.room)?;
        self.weight.push(item.weight, self.len, self.room)?;
        self.min_rate.push(item.min_rate + 0.0, self.len, self.room)?;
        self.max_rate.push(item.max_rate + 0.0, self.len, self.room)?;
        self.cost.push(item.cost, self.len, self.room)?;
        if item.rate > 0.0 && item.weight > self.top_weight {
            self.top_weight = item.weight;
        }
        self.len += 1;
        Ok(())
    }

    /// A clone that reports a lack of memory instead of aborting.
    pub(super) fn copy(&self) -> Result<Self> {
        let (rate, weight, cost) = (self.rate.copy()?, self.weight.copy()?, self.cost.copy()?);
        Ok(Self { rate, weight, cost, min_rate: self.min_rate.copy()?, max_rate: self.max_rate.copy()?, ..*self })
    }
}

/// Refuses a capacity that has no meaning or is past the limits. Infinity is no limit.
pub fn check_capacity(capacity: f64) -> Result<()> {
    match capacity {
        f64::INFINITY => Ok(()),
        0.0.. => check_magnitude("capacity", capacity),
        _ => Err(invalid("capacity", "zero or more", capacity)),
    }
}

/// Refuses a value that is neither 0 nor within [`MAGNITUDE`] of 1.
#[inline(always)]
fn check_magnitude(name: &str, value: f64) -> Result<()> {
    if value == 0.0 || (1.0 / MAGNITUDE..=MAGNITUDE).contains(&value) { Ok(()) } else { Err(out_of_range(name, value)) }
}

/// The error for a value past [`MAGNITUDE`].
#[cold]
fn out_of_range(name: &str, value: f64) -> Error {
    Kind::OutOfRange
        .error(format!("{name} {} is out of range", show(value)))
        .hint("Choose units in which rates, costs and the capacity, unless zero, lie between 1e-30 and 1e30.")
}

/// Refuses more items than one problem may hold.
#[inline(always)]
fn check_count(items: usize) -> Result<()> {
    if items <= MAX_ITEMS { Ok(()) } else { Err(too_many(items)) }
}

/// The error for more than [`MAX_ITEMS`].
#[cold]
fn too_many(items: usize) -> Error {
    Kind::LimitExceeded
        .error(format!("cannot plan for {items} items at once"))
        .hint(format!("Split the items into partitions of at most {MAX_ITEMS}."))
}

/// The error for an argument that breaks its `rule`.
#[cold]
pub(super) fn invalid(name: &str, rule: &str, value: f64) -> Error {
    let error = error::invalid(name, rule, &show(value));
    if name == "rate" && value == f64::INFINITY {
        return error.hint("The smoothed estimate, rate(summary), is always finite.");
    }
    error
}
