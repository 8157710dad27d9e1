//! `age_agg`, and the questions that an `age_summary` answers.

use crate::model::error::Result;
use crate::model::monitor::age::Ages;
use crate::model::time::Span;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::rows::Rows;
use crate::pg::sys::summary::{State, Stored, export_summary};

export_summary!(Ages: age_summary_in, age_summary_out, age_summary_recv, age_summary_send, age_combine);
export!(age_step, age_percentile, violation_rate, age_samples, age_histogram);

/// Not strict: a read of unknown age counts.
#[inline]
fn age_step(state: State<Ages>, age: Option<Span>, budget: Option<Span>) -> Result<State<Ages>> {
    let mut ages = Ages(state);
    ages.add(age, budget)?;
    Ok(ages.0)
}

/// NULL if no age is known.
fn age_percentile(summary: Stored<Ages>, fraction: f64) -> Result<Option<Span>> {
    Ages(summary).percentile(fraction)
}

/// NULL if no read had a budget.
fn violation_rate(summary: Stored<Ages>) -> Result<Option<f64>> {
    Ok(Ages(summary).violation_rate())
}

/// `samples(age_summary)`.
fn age_samples(summary: Stored<Ages>) -> Result<i64> {
    Ok(Ages(summary).samples() as i64)
}

/// A row of `(low, high, samples)` for each bar.
fn age_histogram<'a>(call: Call<'a>, summary: Stored<Ages>) -> Result<Rows<'a>> {
    let mut rows = Rows::new(call);
    for (ages, samples) in Ages(summary).histogram() {
        rows.push(&[ages.start.into(), ages.end.into(), (samples as i64).into()]);
    }
    Ok(rows)
}
