//! `answer`: a value and its freshness in the form that an API sends.

use super::evaluate::{Claims, Item, Judge, Occasion, Pair};
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::name_map::fold;
use crate::pg::sys::call::{Call, export};
use crate::pg::sys::datum::Value;
use crate::pg::sys::group::argument_group;
use crate::pg::sys::jsonb::{Json, Number};
use crate::pg::sys::types::Type;

export!(answer);

argument_group! {
    /// A value, where it came from and when.
    struct Reading<'a> { value: Value<'a>, source: Option<&'a str>, observed_at: Option<Timestamp> }
}

/// A value in an unknown state is left out, so that no client can show it as known.
fn answer<'a>(
    call: Call<'a>,
    reading: Reading<'a>,
    pair: Pair<'a>,
    claims: Claims,
    item: Item<'a>,
    occasion: Occasion,
) -> Result<Json<'a>> {
    let (seen, field_class) = (claims.observed(reading.observed_at), fold(pair.field_class));
    let (kind, (assessment, words)) = call.with_site(|(judge, kind): &mut (Judge, Option<Type>)| {
        let kind = *kind.get_or_insert_with(|| Type::bare(reading.value.type_oid()));
        Ok((kind, judge.assess(&seen, pair, item, occasion)?))
    })?;
    let known = !assessment.condition.is_unknown();

    let data = if known {
        let times = [seen.observed_at, seen.source_as_of, seen.valid_until].map(|time| time.map(Timestamp::to_rfc3339));
        let [observed_at, source_as_of, valid_until] = times.each_ref().map(|time| time.as_deref().map(Json::String));
        object([
            ("value", Some(kind.json(reading.value)?)),
            ("fieldClass", Some(Json::String(&field_class))),
            ("source", Some(reading.source.map_or(Json::Null, Json::String))),
            ("observedAt", observed_at),
            ("sourceAsOf", source_as_of),
            ("validUntil", valid_until),
        ])
    } else {
        Json::Null
    };
    let if_known = |span: Option<Span>| span.filter(|_| known).map(Number::seconds).map(Json::Number);
    let freshness = object([
        ("state", Some(Json::String(assessment.condition.state()))),
        ("verdict", Some(Json::String(assessment.verdict.name()))),
        ("reason", assessment.condition.reason().map(Json::String)),
        ("ageSeconds", if_known(assessment.age)),
        ("budgetSeconds", if_known(Some(assessment.budget))),
        ("label", Some(Json::String(Value::from(words).get()?)).filter(|_| known)),
    ]);
    Ok(Json::object([("data", data), ("freshness", freshness)]))
}

/// An object of the members that have a value.
fn object<'a, const N: usize>(members: [(&str, Option<Json<'_>>); N]) -> Json<'a> {
    Json::object(members.into_iter().filter_map(|(key, value)| Some((key, value?)))).copied()
}
