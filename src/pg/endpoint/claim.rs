//! `claim_requests`: sharing one claim out among the sources that have requests to make.

use std::collections::HashMap;

use pgrx::pg_extern;

use super::duty;
use super::follow::follow_notes;
use super::route::{self, Terms};
use super::wake::Reach;
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};
use crate::pg::queue::gate::Gate;
use crate::pg::queue::items::Items;
use crate::pg::queue::lease;
use crate::pg::queue::source::Source;
use crate::pg::sys::array::Elements;
use crate::pg::sys::backend::write_time;
use crate::pg::sys::call::{Call, NotNull, Text};
use crate::pg::sys::cursor::Cursor;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::rows::Rows;

/// A claim applies this many notes at most, so that a bulk load does not hold it up.
const NOTES_AT_ONCE: usize = 10_000;

/// A source, and those of its endpoints that are awake.
type Turn = (i32, Vec<i32>);

#[pg_extern(sql = false)]
fn claim_requests<'a>(
    call: Call<'a>,
    max_requests: NotNull<i32>,
    source: Option<Text>,
    lease: Option<Span>,
    at: Option<Timestamp>,
    origins: Option<Elements<&str>>,
) -> SqlResult<Rows<'a>> {
    duty::require("claim_requests", "claim")?;
    let (most, lease) = (max_requests.0, lease::check_terms("max_requests", max_requests.0, lease)?);
    let (source, mut reach) = (source.map(|name| Source::named(&name)).transpose()?, Reach::new(origins)?);
    follow_notes(NOTES_AT_ONCE, write_time(at)?)?;
    let (mut rows, items, wakes) = (Rows::new(call), Items::open()?, Heap::open("endpoint_wake")?);
    let terms = Terms { items: &items, wakes: &wakes, at, lease };
    match source {
        _ if most == 0 => {}
        Some(source) => _ = route::serve(&terms, &source, &reach.classes_of(&source)?, most, &mut rows)?,
        None => serve_all(&terms, &mut reach, most, &mut rows)?,
    }
    Ok(rows)
}

/// Gives each source that is awake an equal share, those that have waited longest first. What some leave goes to the
/// others. A source that another claim has in hand is passed over.
fn serve_all(terms: &Terms<'_>, reach: &mut Reach, mut room: i32, rows: &mut Rows<'_>) -> Result<()> {
    let (mut awake, at) = (terms.wakes.cursor("endpoint_wake_order", 0)?, write_time(terms.at)?);
    awake.seek(&[]);
    let (mut awake, mut eager, mut scratch) = (Some(awake), Vec::new(), Scratch::new());
    while room > 0 {
        let mut turns = next_turns(&mut awake, reach, room as usize, at)?;
        if turns.is_empty() {
            turns = std::mem::take(&mut eager);
        }
        let Some(mut waiting) = i32::try_from(turns.len()).ok().filter(|&count| count > 0) else { break };
        for (source_id, classes) in turns {
            let share = room / waiting + i32::from(room % waiting > 0);
            waiting -= 1;
            let served = scratch.run(|_| match share > 0 && Gate::try_lock(source_id)? {
                true => Source::with_id(source_id)?
                    .map_or(Ok(0), |source| route::serve(terms, &source, &classes, share, rows)),
                false => Ok(0),
            })?;
            room -= served;
            eager.extend((served == share).then_some((source_id, classes)));
        }
    }
    Ok(())
}

/// The next `most` sources that have an endpoint awake at `at`. The cursor is dropped at the end of them.
fn next_turns(awake: &mut Option<Cursor<'_>>, reach: &mut Reach, most: usize, at: Timestamp) -> Result<Vec<Turn>> {
    let (mut turns, mut places, mut scratch) = (Vec::<Turn>::new(), HashMap::new(), Scratch::new());
    while let Some(cursor) = awake.as_mut().filter(|_| turns.len() < most) {
        let entry = scratch.run(|memory| -> Result<Option<(Timestamp, i32)>> {
            cursor.next(memory).map(|entry| Ok((entry.get("wake_at")?, entry.get("class_id")?))).transpose()
        })?;
        match entry {
            Some((wake_at, class_id)) if wake_at <= at => {
                // Each endpoint has one turn, however many entries it has.
                if let Some(source_id) = reach.first_meeting(class_id)? {
                    let place = *places.entry(source_id).or_insert(turns.len());
                    turns.resize_with(turns.len().max(place + 1), || (source_id, Vec::new()));
                    turns[place].1.push(class_id);
                }
            }
            _ => *awake = None,
        }
    }
    Ok(turns)
}
