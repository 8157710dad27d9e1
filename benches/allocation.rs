//! Times the solver alone, for `allocation.py`: from items in memory to their refresh rates.
//!
//! Arguments: a file of (rate, weight) pairs as little-endian floats, a capacity, and an objective.
//! Prints the best of five times in seconds, and the shadow price.

#[path = "../src/model/mod.rs"]
#[allow(dead_code, unused_imports, reason = "only the solver is timed")]
mod model;

use std::error::Error;
use std::time::Instant;

use model::allocation::{Item, Objective, Problem};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [path, capacity, objective] = &arguments[..] else {
        return Err("expected a file of items, a capacity and an objective; run benches/allocation.py".into());
    };
    let (capacity, objective) = (capacity.parse()?, Objective::parse(objective)?);
    let numbers: Vec<f64> = std::fs::read(path)?.as_chunks().0.iter().map(|&bytes| f64::from_le_bytes(bytes)).collect();

    let (mut best, mut price) = (f64::INFINITY, None);
    for _ in 0..5 {
        let mut problem = Problem::with_room_for(numbers.len() / 2)?;
        for &[rate, weight] in numbers.as_chunks().0 {
            problem.push(Item { weight, ..Item::new(rate) })?;
        }
        let start = Instant::now();
        price = problem.solve(capacity, objective, &|| Ok(()))?.shadow_price;
        best = best.min(start.elapsed().as_secs_f64());
    }
    println!("{best} {}", price.unwrap_or(f64::NAN));
    Ok(())
}
