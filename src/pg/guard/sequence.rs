//! `note_sequence`: finds the gaps in a delta stream's numbers.

use pgrx::pg_extern;

use super::watermark;
use crate::model::guard::sequence::Seen;
use crate::model::names::check_length;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, Encoded, NotNull, Text};
use crate::pg::sys::datum::Value;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::spi::Query;

const START: &str = "INSERT INTO freshness.stream VALUES ($1, $2, $2, $3) ON CONFLICT DO NOTHING";

const OPEN_GAP: &str = "INSERT INTO freshness.stream_gap VALUES ($1, $2, $3, $4)";

/// Takes the number out of the gap that holds it, and gives a row if there was one.
const FILL_GAP: &str = "
    WITH gap AS (
        DELETE FROM freshness.stream_gap
        WHERE stream = $1 AND last_missing >= $2 AND first_missing =
            (SELECT max(first_missing) FROM freshness.stream_gap WHERE stream = $1 AND first_missing <= $2)
        RETURNING *
    ), rest AS (
        INSERT INTO freshness.stream_gap
        SELECT stream, part.first, part.last, opened_at
        FROM gap, LATERAL (VALUES (first_missing, $2::numeric - 1), ($2::numeric + 1, last_missing)) part (first, last)
        WHERE part.first <= part.last
    )
    SELECT FROM gap";

#[pg_extern(sql = false)]
fn note_sequence(
    call: Call,
    stream: Text,
    number: NotNull<i64>,
    at: Option<Timestamp>,
) -> SqlResult<Encoded<&'static str>> {
    let (stream, number) = (stream.0, number.0);
    check_length("stream", stream)?;
    let (streams, at) = (Heap::open("stream")?, write_time(at)?);
    let locked = loop {
        if let Some(locked) = streams.lock_hot(call.memory(), "stream_pkey", &[Value::text(call.memory(), stream)])? {
            break locked;
        }
        if as_extension_owner(|| Query::volatile(START).bind(stream).bind(number).bind(at).run()) == 1 {
            return Ok(Encoded("next"));
        }
    };
    let mut seen = Seen { low: locked.row.get("low_water")?, high: locked.row.get("high_water")? };
    let outcome = match seen.widen(number) {
        Some(beyond) => {
            if let Some((first, last)) = beyond.skipped {
                as_extension_owner(|| Query::volatile(OPEN_GAP).bind(stream).bind(first).bind(last).bind(at).run());
                watermark::hold_back_own_claims(stream, number);
            }
            beyond.outcome
        }
        None if as_extension_owner(|| Query::volatile(FILL_GAP).bind(stream).bind(number).run()) == 1 => "late",
        None => return Ok(Encoded("duplicate")),
    };
    // Even when only a gap changed, this write makes a concurrent REPEATABLE READ caller fail rather than miss it.
    let noted_at = at.max(locked.row.get("noted_at")?);
    locked.update(&[("low_water", &seen.low), ("high_water", &seen.high), ("noted_at", &noted_at)]);
    Ok(Encoded(outcome))
}
