//! Changing the policy, and listing it.

use pgrx::datum::{Range, RangeBound, TimestampWithTimeZone};
use pgrx::pg_extern;

use super::store;
use crate::model::error::{Kind, Result, required};
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::budget::Case;
use crate::model::verdict::edit::{Edit, Risk, class_rate};
use crate::model::verdict::policy::Policy;
use crate::model::verdict::rule::DEFAULT_CLIFF;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::error::{SqlResult, notice, raise};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Rows;
use crate::pg::sys::spi::Query;

/// Defines or changes a field class.
#[pg_extern(sql = false)]
fn set_field_class(name: Text, ten_percent_age: Option<Span>, rate: Option<f64>) -> SqlResult<()> {
    Ok(set(Edit::field_class(&name, Some(class_rate(ten_percent_age, rate)?)))?)
}

/// The same, saying whether it is to be learnt. With no rate, it keeps the one that it has.
#[pg_extern(sql = false)]
fn set_field_class_learn(name: Text, age: Option<Span>, rate: Option<f64>, learn: Option<bool>) -> SqlResult<()> {
    let sql = "SELECT WHERE pg_catalog.has_function_privilege('freshness.set_field_class(pg_catalog.text, interval, pg_catalog.float8)', 'execute')";
    if Query::stable(sql).run() == 0 {
        let error = Kind::InsufficientPrivilege.error("permission denied for function set_field_class");
        raise(error.hint("It takes the policy duty."));
    }
    let plan = |policy: &Policy| {
        let known = policy.field_classes.find_any_case(&name).filter(|_| age.is_none()).map(|class| class.rate);
        let rate = class_rate(age, rate.or(known))?;
        policy.plan(if learn == Some(false) {
            Edit::fixed_class(&name, rate)
        } else {
            Edit::field_class(&name, Some(rate))
        })
    };
    Ok(as_extension_owner(|| store::edit(plan)).map(drop)?)
}

/// Defines or changes a decision.
#[pg_extern(sql = false)]
fn set_decision(name: Text, tolerance: NotNull<f64>, binding: NotNull<bool>, cliff: Option<f64>) -> SqlResult<()> {
    Ok(set(Edit::decision(&name, Some(Risk::new(tolerance.0, binding.0, cliff.unwrap_or(DEFAULT_CLIFF)))))?)
}

/// Defines or changes a tier.
#[pg_extern(sql = false)]
fn set_tier(name: Text, multiplier: NotNull<f64>) -> SqlResult<()> {
    Ok(set(Edit::tier(&name, Some(multiplier.0)))?)
}

/// Pins a pair's budget, or with NULL unpins it.
#[pg_extern(sql = false)]
fn set_budget(field_class: Text, decision: Text, max_age: Option<Span>) -> SqlResult<()> {
    Ok(set(Edit::pin(&field_class, &decision, max_age))?)
}

/// Adds a surge, or changes the one over the same period.
#[pg_extern(sql = false)]
fn set_surge(field_class: Text, during: Option<Period>, factor: NotNull<f64>) -> SqlResult<()> {
    let (since, until) = ends(required(during, "during")?);
    Ok(set(Edit::surge(&field_class, since, until, Some(factor.0)))?)
}

/// Drops a field class, with its pins and surges.
#[pg_extern(sql = false)]
fn drop_field_class(name: Text) -> SqlResult<bool> {
    Ok(remove(Edit::field_class(&name, None), "field class", &name)?)
}

/// Drops a decision, with its pins.
#[pg_extern(sql = false)]
fn drop_decision(name: Text) -> SqlResult<bool> {
    Ok(remove(Edit::decision(&name, None), "decision", &name)?)
}

/// Drops a tier.
#[pg_extern(sql = false)]
fn drop_tier(name: Text) -> SqlResult<bool> {
    Ok(remove(Edit::tier(&name, None), "tier", &name)?)
}

/// Drops one of a class's surges, or with no period all of them.
#[pg_extern(sql = false)]
fn drop_surge(field_class: Text, during: Option<Period>) -> SqlResult<bool> {
    Ok(store::edit(|policy| policy.surge_drops(&field_class, during.map(ends)))?)
}

type Period = Range<TimestampWithTimeZone>;

/// A period's two ends, which are equal if it is empty. A missing end is infinite.
fn ends(period: Period) -> (Timestamp, Timestamp) {
    let Some((since, until)) = period.into_inner() else { return (Timestamp(0), Timestamp(0)) };
    let end = |bound: RangeBound<TimestampWithTimeZone>| bound.get().map(|&time| Timestamp(time.into()));
    (end(since).unwrap_or(Timestamp::NEG_INFINITY), end(until).unwrap_or(Timestamp::INFINITY))
}

/// Stores one edit.
fn set(edit: Edit) -> Result<()> {
    store::edit(|policy| policy.plan(edit)).map(drop)
}

/// Stores a drop. Dropping what is not there is no error, so that a migration can be run twice.
fn remove(edit: Edit, what: &str, name: &str) -> Result<bool> {
    let found = store::edit(|policy| policy.plan(edit))?;
    if !found {
        notice(&format!("{what} \"{name}\" does not exist, skipping"));
    }
    Ok(found)
}

/// The rows of `field_classes`.
#[pg_extern(sql = false)]
fn field_class_list(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, class) in store::current()?.field_classes.iter() {
        rows.push(&[&name, &class.ten_percent_age(), &class.rate, &class.shipped, &class.learn]);
    }
    Ok(rows)
}

/// The rows of `decisions`.
#[pg_extern(sql = false)]
fn list_decisions(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, decision) in store::current()?.decisions.iter() {
        let risk = decision.risk;
        rows.push(&[&name, &risk.tolerance, &risk.binding, &risk.cliff(), &decision.shipped]);
    }
    Ok(rows)
}

/// The rows of `tiers`.
#[pg_extern(sql = false)]
fn list_tiers(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, tier) in store::current()?.tiers.iter() {
        rows.push(&[&name, &tier.multiplier, &tier.shipped]);
    }
    Ok(rows)
}

/// The rows of `surges`.
#[pg_extern(sql = false)]
fn list_surges(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let mut rows = Rows::new(call);
    for (name, class) in store::current()?.field_classes.iter() {
        for surge in class.surges.list() {
            rows.push(&[&name, &surge.since, &surge.until, &surge.factor]);
        }
    }
    Ok(rows)
}

/// The rows of `budgets`.
#[pg_extern(sql = false)]
fn list_budgets(call: Call<'_>) -> SqlResult<Rows<'_>> {
    let (mut rows, mut scratch, policy) = (Rows::new(call), Scratch::new(), store::current()?);
    for (class_name, class) in policy.field_classes.iter() {
        check_for_interrupts();
        scratch.run(|_| {
            for (decision_name, decision) in policy.decisions.iter() {
                rows.push(&[
                    &class_name,
                    &decision_name,
                    &Case::new(class, decision).steady_budget(),
                    &if class.pin(decision).is_some() { "pinned" } else { "derived" },
                    &decision.risk.binding,
                    &decision.risk.cliff(),
                    &decision.risk.tolerance,
                    &class.rate,
                ]);
            }
        });
    }
    Ok(rows)
}
