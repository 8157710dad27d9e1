//! `answer`: a value and its freshness in the form that an API sends.

#![expect(clippy::too_many_arguments, reason = "they are the SQL functions'")]

use pgrx::pg_extern;

use super::evaluate::{Judge, Question};
use crate::model::rate::profile::Profile;
use crate::model::time::{Span, Timestamp};
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Observation;
use crate::pg::sys::call::{AnyArg, Call, Text};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::jsonb::{Json, Number};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::summary::Stored;
use crate::pg::sys::types::Type;

/// A value in an unknown state is left out, so that no client can show it as known.
#[pg_extern(sql = false)]
fn answer<'a>(
    call: Call<'a>,
    value: AnyArg,
    source: Option<Text>,
    observed_at: Option<Timestamp>,
    field_class: Text,
    decision: Text,
    source_as_of: Option<Timestamp>,
    valid_until: Option<Timestamp>,
    tier: Option<Text>,
    rate: Option<f64>,
    profile: Option<Stored<Profile>>,
    upstream_down: Option<bool>,
    at: Timestamp,
) -> SqlResult<Json<'a>> {
    let seen = Observation { observed_at, source_as_of, valid_until, ..Observation::default() };
    let question = Question { field_class, decision, tier, rate, profile, upstream_down, at };
    let (memory, value, field_class) = (call.memory(), value.value(), fold(&field_class));
    let (kind, judged) = call.with_site(|(judge, kind): &mut (Judge, Option<Type>)| {
        (*kind.get_or_insert_with(|| Type::bare(value.type_oid())), judge.assess(seen.into(), question))
    });
    let (assessment, words) = judged?;
    let known = !assessment.condition.is_unknown();

    let data = if known {
        let times = [seen.observed_at, seen.source_as_of, seen.valid_until].map(|time| time.map(Timestamp::to_rfc3339));
        let [observed_at, source_as_of, valid_until] = times.each_ref().map(|time| time.as_deref().map(Json::String));
        object(
            memory,
            [
                ("value", Some(kind.json(memory, value)?)),
                ("fieldClass", Some(Json::String(&field_class))),
                ("source", Some(source.as_deref().map_or(Json::Null, Json::String))),
                ("observedAt", observed_at),
                ("sourceAsOf", source_as_of),
                ("validUntil", valid_until),
            ],
        )
    } else {
        Json::Null
    };
    let if_known =
        |span: Option<Span>| span.filter(|_| known).map(|span| Number::seconds(memory, span)).map(Json::Number);
    let freshness = object(
        memory,
        [
            ("state", Some(Json::String(assessment.condition.state()))),
            ("verdict", Some(Json::String(assessment.verdict.name()))),
            ("reason", assessment.condition.reason().map(Json::String)),
            ("ageSeconds", if_known(assessment.age)),
            ("budgetSeconds", if_known(Some(assessment.budget))),
            ("label", Some(Json::String(&String::from_utf8_lossy(words.as_bytes()))).filter(|_| known)),
        ],
    );
    Ok(Json::object(memory, [("data", data), ("freshness", freshness)]))
}

/// An object of the members that have a value.
fn object<'a, const N: usize>(memory: Memory<'a>, members: [(&str, Option<Json<'_>>); N]) -> Json<'a> {
    Json::object(memory, members.into_iter().filter_map(|(key, value)| Some((key, value?))))
}
