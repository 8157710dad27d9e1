//! `rate_row`: one row's learnt rate, by index.

use crate::model::error::{Kind, Result};
use crate::model::names::choose;
use crate::model::rate::history::key_hash;
use crate::model::rate::profile::Profile;
use crate::pg::guard::lookup;
use crate::pg::sys::backend::as_extension_owner;
use crate::pg::sys::call::export;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::Value;
use crate::pg::sys::rows::Record;
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::{Built, Stored};
use crate::pg::sys::table::{self, Table};

export!(rate_row);

const FIND: &str = "
    SELECT coalesce(r.rate, b.rate), coalesce(r.low, b.low), coalesce(r.high, b.high), r.saturated IS TRUE, b.profile
    FROM freshness.learnt_bucket b
    LEFT JOIN freshness.learnt_rate r ON (r.guard_id, r.bucket, r.key_hash, r.key) = (b.guard_id, b.bucket, $4, $5)
    WHERE b.guard_id = $1 AND b.source = $2 AND b.field_class = $3";

/// NULL for a NULL row, for one that the user could not read, and for a source that has not been learnt.
fn rate_row<'a>(offer: Value<'a>, field_class: &str) -> Result<Option<Record<'a, 5>>> {
    let Some(row) = offer.row() else { return Ok(None) };
    let relation = table::of_row_type(row.row_type()).ok_or_else(|| {
        Kind::WrongObjectType
            .error("offer is not a row of a guarded table")
            .hint("Pass the table's alias, as in rate_row(o, 'price').")
    })?;
    let guard = lookup::required(&Table::open(relation)?)?;
    let classes: Vec<(&str, &str)> = guard.classes.iter().map(|(name, _)| (name.as_str(), name.as_str())).collect();
    let class = choose("field class", field_class, &classes)?;
    let row = Cells::from(row);
    let (source, key) = (guard.source_of(&row)?, guard.key_json(&row)?);
    let (hash, key) = (key_hash(key.text()), Value::from(key));
    if Query::stable("SELECT WHERE freshness.may_read($1, $2)").bind(guard.id()).bind(key).run() == 0 {
        return Ok(None);
    }
    as_extension_owner(|| {
        Query::stable(FIND).bind(guard.id()).bind(&*source).bind(class).bind(hash).bind(key).first(|found| {
            let figure = |column| found.get::<Option<f64>>(column).map(Value::from);
            let profile = Built::<Profile>::new(found.get::<Stored<'_, Profile>>(4)?.to_vec());
            Ok(Record([figure(0)?, figure(1)?, figure(2)?, found.get::<bool>(3)?.into(), profile.into()]))
        })
    })
}
