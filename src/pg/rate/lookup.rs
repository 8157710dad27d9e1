//! `rate_row`: one row's learnt rate, by index.

use std::collections::HashMap;

use crate::model::error::Result;
use crate::model::names::choose;
use crate::model::rate::history::key_hash;
use crate::model::rate::profile::Profile;
use crate::pg::guard::access::{Sights, key_of, table_of_row};
use crate::pg::guard::lookup;
use crate::pg::sys::backend::as_extension_owner;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::composite::Composite;
use crate::pg::sys::datum::Value;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::{Record, Row};
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::{Built, Stored};
use crate::pg::sys::table::Table;

export!(rate_row);

// Columns of `learnt_bucket`, and of `learnt_rate`. The figures are the rate, low and high.
const BUCKET_NUMBER: usize = 1;
const BUCKET_FIGURES: usize = 3;
const BUCKET_SOURCE: usize = 6;
const BUCKET_CLASS: usize = 7;
const BUCKET_PROFILE: usize = 8;
const ITEM_FIGURES: usize = 4;
const ITEM_SATURATED: usize = 7;
const ITEM_KEY: usize = 8;

/// Where each source and class last had its bucket. `learn` numbers them anew, so this is only a hint.
type Places = HashMap<(String, String), i64>;

/// NULL for a NULL row, for one that the user could not read, and for a source that has not been learnt.
fn rate_row<'a>(call: Call<'a>, offer: Option<Composite<'a>>, field_class: &str) -> Result<Option<Record<'a, 5>>> {
    let Some(offer) = offer else { return Ok(None) };
    let guard = lookup::required(&table_of_row(&offer)?)?;
    let classes: Vec<(&str, &str)> = guard.classes.iter().map(|(name, _)| (name.as_str(), name.as_str())).collect();
    let class = choose("field class", field_class, &classes)?;
    let source = offer.read(|row| guard.source_of(&row).map(|source| source.into_owned()))?;
    let key = key_of(&guard, &offer)?;

    call.with_site(|(sights, places): &mut (Sights, Places)| {
        if !sights.may_read(guard.id(), Some(key))? {
            return Ok(None);
        }
        let (buckets, rates) = (Table::own("learnt_bucket")?, Table::own("learnt_rate")?);
        let Some(bucket) = find_bucket(&buckets, guard.id(), (source, class.to_owned()), places)? else {
            return Ok(None);
        };
        let key = key.text();
        let mut items = rates.stable_cursor("learnt_rate_pkey", 3)?;
        items.seek(&[guard.id().into(), bucket.value(BUCKET_NUMBER), key_hash(key).into()]);
        let item = items.find(|item| item.get(ITEM_KEY).is_ok_and(|other: Json<'_>| other.text() == key));

        let figure = |n: usize| {
            let own = item.map(|item| item.get::<Option<f64>>(ITEM_FIGURES + n)).transpose()?.flatten();
            Ok(Value::from(own.or(bucket.get(BUCKET_FIGURES + n)?)))
        };
        let saturated = item.map_or(Ok(false), |item| item.get(ITEM_SATURATED))?;
        let profile = Built::<Profile>::new(bucket.get::<Stored<'_, Profile>>(BUCKET_PROFILE)?.to_vec());
        Ok(Some(Record([figure(0)?, figure(1)?, figure(2)?, saturated.into(), profile.into()])))
    })
}

/// The bucket of a source and class.
fn find_bucket<'h>(
    buckets: &'h Table,
    guard: i64,
    name: (String, String),
    places: &mut Places,
) -> Result<Option<Row<'h>>> {
    let mut cursor = buckets.stable_cursor("learnt_bucket_pkey", 2)?;
    let mut at = |place: i64| cursor.seek(&[guard.into(), place.into()]).next();
    if let Some(bucket) = places.get(&name).and_then(|&place| at(place))
        && (bucket.get(BUCKET_SOURCE)?, bucket.get(BUCKET_CLASS)?) == (name.0.as_str(), name.1.as_str())
    {
        return Ok(Some(bucket));
    }
    let sql = "SELECT bucket FROM freshness.learnt_bucket WHERE guard_id = $1 AND source = $2 AND field_class = $3";
    let query = Query::stable(sql).bind(guard).bind(name.0.as_str()).bind(name.1.as_str());
    let Some(place) = as_extension_owner(|| query.first(|row| row.get::<i64>(0)))? else { return Ok(None) };
    places.insert(name, place);
    Ok(at(place))
}
