//! `note_sequence`: finds the gaps in a delta stream's numbers.

use crate::model::error::Result;
use crate::model::guard::sequence::Seen;
use crate::model::names::check_length;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{as_extension_owner, write_time};
use crate::pg::sys::call::export;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::spi::Query;

export!(note_sequence);

const START: &str = "INSERT INTO freshness.stream VALUES ($1, $2, $2, $3) ON CONFLICT DO NOTHING";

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

fn note_sequence(stream: &str, number: i64, at: Option<Timestamp>) -> Result<&'static str> {
    check_length("stream", stream)?;
    let (streams, at) = (Heap::open("stream")?, write_time(at)?);
    let locked = loop {
        if let Some(locked) = streams.lock_hot("stream_pkey", stream)? {
            break locked;
        }
        if as_extension_owner(|| Query::volatile(START).bind(stream).bind(number).bind(at).run()) == 1 {
            return Ok("next");
        }
    };
    let mut seen = Seen { low: locked.row.get(1)?, high: locked.row.get(2)? };
    let outcome = match seen.widen(number) {
        Some(beyond) => {
            if let Some((first, last)) = beyond.skipped {
                Heap::open("stream_gap")?.insert(&[stream.into(), first.into(), last.into(), at.into()]);
            }
            beyond.outcome
        }
        None if as_extension_owner(|| Query::volatile(FILL_GAP).bind(stream).bind(number).run()) == 1 => "late",
        None => return Ok("duplicate"),
    };
    // Even when only a gap changed, this write makes a concurrent REPEATABLE READ caller fail rather than miss it.
    let noted_at = at.max(locked.row.get(3)?);
    locked.update(&[stream.into(), seen.low.into(), seen.high.into(), noted_at.into()]);
    Ok(outcome)
}
