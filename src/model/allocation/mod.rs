//! Shares a refresh capacity among items that change at known Poisson rates.
//!
//! Every objective is a sum of concave terms, one an item, so at the optimum there is one price of capacity at
//! which each item buys exactly its share. `demand` says what an item buys at a price, `market` adds that up,
//! `search` finds the price, and `solve` turns it into a plan.

mod capacity;
mod column;
mod demand;
mod expected;
mod market;
mod objective;
mod problem;
mod search;
mod solve;
mod table;
#[cfg(test)]
mod tests;

pub use capacity::{Sizing, check_target};
pub use demand::polls_per_change;
pub use expected::PollOrder;
pub use objective::Objective;
pub use problem::{Item, Problem, check_capacity};
pub use solve::Plan;

/// Called every millisecond or so of a long solve, which it stops by returning an error or by unwinding.
pub type Interrupt<'a> = &'a dyn Fn() -> crate::model::error::Result<()>;
