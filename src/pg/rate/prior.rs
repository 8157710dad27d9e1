//! `prior`: a bucket's rates, and an item's rate shrunk toward them.

use crate::model::error::Result;
use crate::model::rate::hazard::{Hazard, Method};
use crate::model::rate::prior::Prior;
use crate::pg::sys::call::export;
use crate::pg::sys::summary::{State, Stored, export_summary};

export_summary!(Prior: prior_in, prior_out, prior_recv, prior_send, prior_combine);
export!(prior_step, shrunk_rate);

/// Adds one item to the aggregate's state.
fn prior_step<'a>(state: State<'a, Prior>, item: Stored<'a, Hazard>) -> Result<State<'a, Prior>> {
    let mut prior = Prior(state);
    prior.add_summary(&Hazard(item))?;
    Ok(prior.0)
}

/// An item with no history gets its bucket's mean, and one with no bucket its own smoothed rate.
fn shrunk_rate(item: Option<Stored<'_, Hazard>>, prior: Option<Stored<'_, Prior>>) -> Result<Option<f64>> {
    let item = item.map(Hazard).filter(|item| item.exposure() > 0);
    Ok(match (item, prior.and_then(|prior| Prior(prior).fit())) {
        (Some(item), Some(bucket)) => Some(bucket.shrink(&mut item.evidence())),
        (Some(item), None) => item.rate(Method::Smoothed),
        (None, bucket) => bucket.map(|bucket| bucket.mean),
    })
}
