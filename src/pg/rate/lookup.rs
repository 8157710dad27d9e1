//! `rate_row`: one row's learnt rate, by index.

use std::collections::HashMap;

use pgrx::pg_extern;

use crate::model::error::Result;
use crate::model::names::choose;
use crate::model::rate::learner::{bucket_number, key_hash};
use crate::model::rate::profile::Profile;
use crate::pg::guard::access::{ReadRights, key_of, table_of_row};
use crate::pg::guard::lookup;
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::Memory;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::{Record, Row};
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::{Built, Stored};
use crate::pg::sys::table::Table;

/// Where a source and class last had its bucket, if release 0.1.0 numbered it. It is only a hint.
type Places = HashMap<(String, String), i64>;

/// NULL for a NULL row, for one that the user could not read, and for a source that has not been learnt.
#[pg_extern(sql = false)]
fn rate_row<'a>(call: Call<'a>, offer: Option<Composite<'a>>, field_class: Text) -> SqlResult<Option<Record<'a>>> {
    let Some(offer) = offer else { return Ok(None) };
    let guard = lookup::required(&table_of_row(&offer)?)?;
    let classes: Vec<(&str, &str)> = guard.classes.iter().map(|(name, _)| (name.as_str(), name.as_str())).collect();
    let class = choose("field class", &field_class, &classes)?;
    let source = offer.read(|row| guard.source_of(&row).map(|source| source.into_owned()))?;
    let key = key_of(call.memory(), &guard, &offer)?;

    Ok(call.with_site(|(rights, places): &mut (ReadRights, Places)| -> Result<_> {
        if !rights.may_read(guard.id(), Some(key))? {
            return Ok(None);
        }
        let (buckets, rates) = (Table::own("learnt_bucket")?, Table::own("learnt_rate")?);
        let Some(bucket) = find_bucket(call.memory(), &buckets, guard.id(), (source, class.to_owned()), places)? else {
            return Ok(None);
        };
        let key = key.text();
        let mut items = rates.stable_cursor("learnt_rate_pkey", 3)?;
        items.seek(&[guard.id().into(), bucket.value("bucket"), key_hash(&key).into()]);
        let item = std::iter::from_fn(|| items.next(call.memory()))
            .find(|item| item.get("key").is_ok_and(|other: Json<'_>| other.text() == key));

        let pace: f64 = bucket.get("pace")?;
        let figure = |name: &str| {
            let own = item.map(|item| item.get::<Option<f64>>(name)).transpose()?.flatten();
            Result::<_>::Ok(own.map(|own| own * pace).or(bucket.get(name)?))
        };
        let saturated = item.map_or(Ok(false), |item| item.get("saturated"))?;
        let profile = Built::<Profile>::new(bucket.get::<Stored<'_, Profile>>("profile")?.to_vec());
        Ok(Some(call.record(&[&figure("rate")?, &figure("low")?, &figure("high")?, &saturated, &profile])))
    })?)
}

/// The bucket of a source and class.
fn find_bucket<'h>(
    memory: Memory<'h>,
    buckets: &'h Table,
    guard: i64,
    name: (String, String),
    places: &mut Places,
) -> Result<Option<Row<'h>>> {
    let mut cursor = buckets.stable_cursor("learnt_bucket_pkey", 2)?;
    let mut at = |place: i64| cursor.seek(&[guard.into(), place.into()]).next(memory);
    if let Some(bucket) = at(places.get(&name).copied().unwrap_or_else(|| bucket_number(&name.0, &name.1)))
        && (bucket.get("source")?, bucket.get("field_class")?) == (name.0.as_str(), name.1.as_str())
    {
        return Ok(Some(bucket));
    }
    let sql = "SELECT bucket FROM freshness.learnt_bucket WHERE guard_id = $1 AND source = $2 AND field_class = $3";
    let query = Query::stable(sql).bind(guard).bind(name.0.as_str()).bind(name.1.as_str());
    let Some(place) = as_extension_owner(|| query.first(|row| row.get::<i64>(0)))? else { return Ok(None) };
    places.insert(name, place);
    Ok(at(place))
}
