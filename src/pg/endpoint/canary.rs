//! A canary: a healthy key that is asked for next, when refusals have gone on for long enough to be in doubt. If it is
//! served, the fault was the other keys' own. If not, the breaker has its evidence the sooner.

use super::definition::Endpoint;
use crate::model::error::Result;
use crate::model::queue::item::Answer;
use crate::model::queue::spread::Draws;
use crate::model::time::{Span, Timestamp};
use crate::pg::queue::agenda::Fate;
use crate::pg::queue::items::{self, Items};
use crate::pg::sys::memory;

/// It is drawn from among this many of the keys that are next due, since bad keys are often neighbours.
const CHOICE: usize = 500;

/// Puts a canary ahead of the rest, unless some key is there already.
pub fn send(items: &Items, endpoint: &Endpoint, refusal: &Answer<'_>) -> Result<()> {
    let [wanted, rest] = endpoint.lanes();
    let mut healthy = Vec::new();
    for lane in [wanted, rest] {
        let (lanes, mut by_id, mut seen) = (items.agenda.lanes()?, items.by_id()?, 0);
        items.agenda.walk(lanes, lane, Timestamp::INFINITY, |memory, due_at, id| {
            let Some(item) = items::entered(memory, &mut by_id, id, due_at)? else { return Ok(Fate::Gone) };
            healthy.extend((item.is_pressing() || item.is_on_schedule() && item.absent_until.is_none()).then_some(id));
            seen += 1;
            Ok(if seen < CHOICE { Fate::Left } else { Fate::Stop })
        })?;
        if healthy.is_empty() == (lane == rest) {
            return Ok(());
        }
    }
    let id = healthy[(Draws::new(refusal.ticket, 0).draw() * healthy.len() as f64) as usize];
    // Only a request that is sent after a 404 can vouch for it.
    let due_at = refusal.at + Span(matches!(refusal.status, Some(404 | 410)).into());
    memory::with_current(|memory| {
        let mut by_id = items.by_id()?;
        let Some(row) = items::lock_idle(memory, &mut by_id, id, false)? else { return Ok(()) };
        let mut item = items::read(row)?;
        item.want(due_at, due_at);
        items.save_moved(&mut items.agenda.entries()?, row, item).map(drop)
    })
}
