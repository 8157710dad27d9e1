//! `expected_freshness` and `expected_lag`.

use pgrx::pg_extern;

use crate::model::allocation::PollOrder;
use crate::model::error::Result;
use crate::pg::sys::call::Text;
use crate::pg::sys::error::SqlResult;

/// The share of time for which a copy is current.
#[pg_extern(sql = false)]
fn expected_freshness(rate: Option<f64>, refresh_rate: Option<f64>, policy: Option<Text>) -> SqlResult<Option<f64>> {
    Ok(apply(PollOrder::freshness, rate, refresh_rate, policy.as_deref())?)
}

/// The mean time for which a copy has been wrong.
#[pg_extern(sql = false)]
fn expected_lag(rate: Option<f64>, refresh_rate: Option<f64>, policy: Option<Text>) -> SqlResult<Option<f64>> {
    Ok(apply(PollOrder::lag, rate, refresh_rate, policy.as_deref())?)
}

/// A formula at its arguments. A NULL policy is the default, and a NULL rate gives NULL.
#[inline]
fn apply(
    formula: impl Fn(PollOrder, f64, f64) -> Result<f64>,
    rate: Option<f64>,
    refresh_rate: Option<f64>,
    policy: Option<&str>,
) -> Result<Option<f64>> {
    let policy = policy.map_or(Ok(PollOrder::default()), PollOrder::parse)?;
    rate.zip(refresh_rate).map(|(rate, refresh_rate)| formula(policy, rate, refresh_rate)).transpose()
}
