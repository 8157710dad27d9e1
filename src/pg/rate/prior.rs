//! `prior`: a bucket's rates, and an item's rate shrunk toward them.

use pgrx::pg_extern;

use crate::model::rate::hazard::{Hazard, Method};
use crate::model::rate::prior::Prior;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::summary::{State, Stored};

/// Adds one item to the aggregate's state.
#[pg_extern(sql = false)]
fn prior_step<'a>(state: State<'a, Prior>, item: Stored<'a, Hazard>) -> SqlResult<State<'a, Prior>> {
    let mut prior = Prior(state);
    prior.add_summary(&Hazard(item))?;
    Ok(prior.0)
}

/// An item with no history gets its bucket's mean, and one with no bucket its own smoothed rate.
#[pg_extern(sql = false)]
fn shrunk_rate(item: Option<Stored<'_, Hazard>>, prior: Option<Stored<'_, Prior>>) -> Option<f64> {
    let item = item.map(Hazard).filter(|item| item.exposure() > 0);
    match (item, prior.and_then(|prior| Prior(prior).fit())) {
        (Some(item), Some(bucket)) => Some(bucket.shrink(&mut item.evidence())),
        (Some(item), None) => item.rate(Method::Smoothed),
        (None, bucket) => bucket.map(|bucket| bucket.mean),
    }
}
