//! `age_agg`, and the questions that an `age_summary` answers.

use pgrx::pg_extern;

use crate::model::monitor::age::Ages;
use crate::model::time::Span;
use crate::pg::sys::call::Call;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::summary::{State, Stored};

/// Not strict: a read of unknown age counts.
#[pg_extern(sql = false)]
#[inline]
fn age_step(state: State<Ages>, age: Option<Span>, budget: Option<Span>) -> SqlResult<State<Ages>> {
    let mut ages = Ages(state);
    ages.add(age, budget)?;
    Ok(ages.0)
}

/// NULL if no age is known.
#[pg_extern(sql = false)]
fn age_percentile(summary: Stored<Ages>, fraction: f64) -> SqlResult<Option<Span>> {
    Ok(Ages(summary).percentile(fraction)?)
}

/// NULL if no read had a budget.
#[pg_extern(sql = false)]
fn violation_rate(summary: Stored<Ages>) -> Option<f64> {
    Ages(summary).violation_rate()
}

/// `samples(age_summary)`.
#[pg_extern(sql = false)]
fn age_samples(summary: Stored<Ages>) -> i64 {
    Ages(summary).samples() as i64
}

/// A row of `(low, high, samples)` for each bar.
#[pg_extern(sql = false)]
fn age_histogram<'a>(call: Call<'a>, summary: Stored<Ages>) -> Rows<'a> {
    let mut rows = Rows::new(call);
    for (ages, samples) in Ages(summary).histogram() {
        rows.push(&[&ages.start, &ages.end, &(samples as i64)]);
    }
    rows
}
