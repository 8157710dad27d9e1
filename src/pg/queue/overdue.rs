//! Brings forward the polls of items that were read over budget.

use pgrx::pg_extern;

use super::items::{self, Items};
use super::source::Source;
use crate::model::queue::overdue::quota;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::spi::Query;

/// Each class's items that were read over budget in the last hour and not polled since, the most read first.
const OVERDUE: &str = "
    SELECT i.source_id, i.class_id, (array_agg(i.item_id ORDER BY d.reads DESC, i.item_id))[:100000]
    FROM freshness.demand_total d,
    LATERAL (SELECT * FROM freshness_internal.tracked_items(d.source, d.item, d.field_class) OFFSET 0) i
    WHERE d.overdue_at BETWEEN $1 - interval '1 hour' AND $1 AND i.polled_at < d.overdue_at AND i.due_at > $1
    GROUP BY 1, 2 ORDER BY 1, 2";

const LAST_RUN: &str = "SELECT max(at) FROM freshness.maintenance_run WHERE at <= $1";

/// Returns how many it made due. They are then claimed like any other, within the source's limits.
#[pg_extern(sql = false)]
fn refresh_overdue(at: Timestamp) -> SqlResult<i64> {
    let at = at.checked("at")?;
    let last_run = Query::volatile(LAST_RUN).bind(at).first(|row| row.get::<Option<Timestamp>>(0))?.flatten();
    let overdue: Vec<(i32, i32, Vec<i64>)> =
        Query::volatile(OVERDUE).bind(at).map(|row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))?;
    let (items, mut scratch, mut moved) = (Items::open()?, Scratch::new(), 0);
    let (mut entries, mut by_id) = (items.agenda.entries()?, items.by_id()?);
    for of_source in overdue.chunk_by(|one, other| one.0 == other.0) {
        let Some(source) = Source::with_id(of_source[0].0)? else { continue };
        let classes = source.classes()?;
        for (_, class_id, ids) in of_source {
            let Some(class) = classes.iter().find(|class| class.id == *class_id) else { continue };
            let enough = moved + quota(&source.settings, class.cost * of_source.len() as f64, last_run, at);
            for &id in ids {
                if moved >= enough {
                    break;
                }
                check_for_interrupts();
                moved += i64::from(scratch.run(|memory| {
                    let Some(row) = items::lock_idle(memory, &mut by_id, id, false)? else { return Ok(false) };
                    let mut item = items::read(row)?;
                    item.bring_forward(&source.settings, at);
                    if item.due_at == at { items.save_moved(&mut entries, row, item) } else { Ok(false) }
                })?);
            }
        }
    }
    Ok(moved)
}
