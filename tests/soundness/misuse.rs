//! Safe code that would misuse PostgreSQL's memory. `test_misuse.py` checks that the compiler refuses each function.

#![allow(dead_code)]

use super::call::{Call, Text};
use super::cells::Cells;
use super::cursor::Cursor;
use super::datum::{ToValue, Value};
use super::jsonb::Json;
use super::memory::{self, Scratch};
use super::rows::Row;
use super::samples::{Sampled, Samples};
use super::spi::Query;
use super::table::ColumnDefault;
use super::trigger::{Reply, Trigger};
use super::types::{Input, Type};

fn text_for_ever(call: Call<'_>) -> Value<'static> {
    Value::text(call.memory(), "text")
}

fn parameter_for_ever() -> Value<'static> {
    memory::with_current(|memory| "text".to_value(memory))
}

fn copy_for_ever(cells: Cells<'_>) -> Value<'static> {
    cells.copy(cells.memory(), 0).0
}

fn object_for_ever(call: Call<'_>) -> Json<'static> {
    Json::object(call.memory(), [("key", Json::Null)])
}

fn json_for_ever(call: Call<'_>, kind: Type) -> Json<'static> {
    kind.json(call.memory(), 1.into()).unwrap()
}

fn input_for_ever(call: Call<'_>, input: &mut Input) -> Option<Value<'static>> {
    input.read(call.memory(), Some("text")).ok()
}

fn default_for_ever(call: Call<'_>, default: &ColumnDefault) -> Value<'static> {
    default.evaluate(call.memory())
}

fn reply_for_ever(trigger: &Trigger<'_>) -> Reply<'static> {
    trigger.proceed(&[])
}

fn argument_at_the_call_site(call: Call<'_>, text: Text<'_>) {
    call.with_site(|site: &mut Option<&str>| *site = Some(text.0));
}

fn value_past_a_reset(scratch: &mut Scratch) -> bool {
    let mut kept = Vec::new();
    scratch.run(|memory| kept.push(Value::text(memory, "text")));
    scratch.run(|_| ());
    kept[0].is_null()
}

fn row_past_a_reset(scratch: &mut Scratch, cursor: &mut Cursor<'_>) -> bool {
    let row = scratch.run(|memory| cursor.next(memory));
    scratch.run(|_| ());
    row.is_some()
}

fn row_past_its_batch(query: Query<'_>, kept: &mut Vec<Row<'_>>) {
    query.stream(1, |rows| Ok(kept.extend(rows))).unwrap();
}

fn readings_of_two_states(one: &mut Samples<'_, ()>, other: &mut Samples<'_, ()>) {
    one.read(|(), scale, _| {
        other.read(|(), _, samples| samples[0].1.map(|reading: Sampled<'_>| scale.compare(reading, reading)))
    });
}
