//! `replan`: three scans of a source's items, in constant memory. The first learns from their polls, the second finds the
//! price, and the third rewrites only the items that the new plan has moved.

use pgrx::pg_extern;

use super::items::{self, Items};
use super::learn::learn;
use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::group::{self, LARGEST_GROUP};
use crate::model::queue::item::QueueItem;
use crate::model::queue::kin::{self, Traits};
use crate::model::queue::plan::Sample;
use crate::model::queue::rules::Rules;
use crate::model::time::Timestamp;
use crate::pg::rate::store::{outlook_in, record_in};
use crate::pg::sys::backend::{self, write_time};
use crate::pg::sys::call::Text;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;

const BATCH: usize = 1_000;

/// Drops the reads that have left the window, and sums up new ones by the 24th of a window.
const SUM_READS: &str = "
    WITH taken AS (
        DELETE FROM freshness.queue_read r WHERE r.class_id = ANY ($1) AND (r.at <= $2 - $3 OR r.at <= $2 AND (
            r.counts IS NULL OR r.at > $4 - $3 / 24))
        RETURNING r.*
    ), summed AS (
        SELECT t.class_id, date_bin($3 / 24, t.at, '2000-01-01 UTC') AS bin, k.key, max(t.at) AS at,
               sum(coalesce(k.count, 1))::bigint AS count
        FROM taken t, unnest(t.keys, t.counts) k (key, count) WHERE t.at > $2 - $3 GROUP BY 1, 2, 3
    )
    INSERT INTO freshness.queue_read
    SELECT class_id, max(at), array_agg(key), array_agg(count) FROM summed GROUP BY class_id, bin, hashtext(key) & 15";

/// Each item, with its reads, its declared group, and what has been learnt of it.
const SURVEY: &str = "
    SELECT i.*, coalesce(d.reads, 0) AS new_reads, substring(i.key FROM $3::text) AS group_name,
           l.outlook, l.record
    FROM freshness.queue_item i
    LEFT JOIN freshness.learnt_rate l ON (l.guard_id, l.bucket, l.key_hash) = (0, i.class_id, i.item_id << 20)
    LEFT JOIN (
        SELECT r.class_id, k.key, sum(k.count)::float8 AS reads
        FROM freshness.queue_read r, unnest(r.keys, r.counts) k (key, count)
        WHERE r.class_id = ANY ($1) AND r.at <= $2 GROUP BY 1, 2
    ) d ON d.class_id = i.class_id AND d.key = i.key
    WHERE i.class_id = ANY ($1)";

const SAVE_PLAN: &str =
    "UPDATE freshness.queue_source SET planned_at = $2, price = $3, absence_interval = $4 WHERE source_id = $1";

/// Items among which groups are looked for, each at the same place in every list.
#[derive(Default)]
struct Block {
    stored: Vec<QueueItem<'static>>,
    /// As the new plan sees them.
    planned: Vec<QueueItem<'static>>,
    /// Their classes' places among the planner's.
    classes: Vec<usize>,
    traits: Vec<Traits>,
}

/// One call of `replan`.
struct Planner {
    source: Source,
    classes: Vec<Class>,
    /// One for each class.
    rules: Vec<Rules>,
    at: Timestamp,
}

/// Returns how many items it gave a new due time.
#[pg_extern(sql = false)]
fn replan(source: Text, at: Option<Timestamp>) -> SqlResult<i64> {
    let at = write_time(at)?;
    Query::volatile("SELECT FROM freshness.queue_source WHERE name = $1 FOR NO KEY UPDATE").bind(source.0).run();
    let source = Source::named(&source)?;
    let mut planner = Planner { classes: source.classes()?, source, rules: Vec::new(), at };
    let Planner { source, .. } = &planner;
    let sum_reads = Query::volatile(SUM_READS).bind(planner.class_ids()).bind(at).bind(source.demand_window);
    sum_reads.bind(source.planned_at.unwrap_or(at)).run();
    planner.learn()?;
    planner.set_price()?;
    Ok(planner.move_items()?)
}

impl Planner {
    /// For the queries, which find items by class.
    fn class_ids(&self) -> Vec<i32> {
        self.classes.iter().map(|class| class.id).collect()
    }

    /// Brings each class's forecast up to date.
    fn learn(&mut self) -> Result<()> {
        for class in &mut self.classes {
            // The stored count lacks the items tracked since the last claim.
            class.items = learn(&self.source, class, self.at)?;
        }
        let rules = |class| self.source.rules(class, source::cost_of_a_round(&self.classes), self.at);
        self.rules = self.classes.iter().map(rules).collect::<Result<_>>()?;
        Ok(())
    }

    /// Finds the price at which the items spend the allowance.
    fn set_price(&mut self) -> Result<()> {
        let mut sample = Sample::default();
        self.survey(|_, _, item, class| {
            let rules = &self.rules[class];
            sample.add(item.bidder(rules), class, rules.cost, item.absent_until.is_some());
            Ok(())
        })?;
        let (settings, interrupt) = (&self.source.settings, || {
            backend::check_for_interrupts();
            Ok(())
        });
        let (price, absence_interval) =
            (sample.price(settings, &self.rules, self.at, &interrupt)?, sample.absence_interval(settings));
        // A source with no items has no price yet: its first items share the allowance evenly.
        let price = (!sample.is_empty()).then_some(price);
        Query::volatile(SAVE_PLAN).bind(self.source.id).bind(self.at).bind(price).bind(absence_interval).run();
        for rules in &mut self.rules {
            (rules.price, rules.absence_interval) = (price, absence_interval);
        }
        Ok(())
    }

    /// Rewrites the items whose place in the plan has changed. One that a worker has in hand is left for next time.
    fn move_items(&self) -> Result<i64> {
        let (items, clock) = (Items::open()?, backend::wall_time());
        let (mut entries, mut by_id, mut moved) = (items.agenda.entries()?, items.by_id()?, 0);
        self.survey(|memory, stored, mut planned, class| {
            planned.forget_the_future(self.at, clock);
            planned.reschedule(&self.rules[class], self.at);
            let lease_is_void = stored.claimed_at != planned.claimed_at;
            if planned.differs_from(stored)
                && let Some(row) = items::lock_idle(memory, &mut by_id, planned.id, lease_is_void)?
            {
                let mut item = items::read(row)?;
                item.adopt(stored, planned);
                item.forget_the_future(self.at, clock);
                moved += i64::from(items.save_moved(&mut entries, row, item)?);
            }
            Ok(())
        })?;
        Ok(moved)
    }

    /// Visits each item as it is stored, and with its reads, rate and place in its group brought up to date.
    fn survey(
        &self,
        mut visit: impl FnMut(Memory<'_>, &QueueItem<'_>, QueueItem<'_>, usize) -> Result<()>,
    ) -> Result<()> {
        let (mut block, mut name, mut scratch) = (Block::default(), None, Scratch::new());
        let pattern = self.source.group_pattern.as_deref();
        let mut flush = |block: &mut Block| {
            let Block { stored, mut planned, classes, traits } = std::mem::take(block);
            let groups = match pattern {
                Some(_) => vec![0; planned.len()],
                None => kin::groups(&planned, &traits, |place| &self.rules[classes[place]]),
            };
            group::organise_all(&mut planned, &groups);
            let mut items = stored.iter().zip(planned).zip(classes);
            items.try_for_each(|((stored, planned), class)| scratch.run(|memory| visit(memory, stored, planned, class)))
        };
        let order = if pattern.is_some() { "group_name, i.item_id" } else { "i.key, i.class_id" };
        let sql = format!("{SURVEY} ORDER BY {order}");
        Query::volatile(&sql).bind(self.class_ids()).bind(self.at).bind(pattern).stream(BATCH, |rows| {
            for &row in rows {
                let group: Option<String> = row.get("group_name")?;
                let is_full = match pattern {
                    Some(_) => group.is_none() || group != name || block.stored.len() == LARGEST_GROUP,
                    None => block.stored.len() == kin::BLOCK,
                };
                if is_full {
                    flush(&mut block)?;
                }
                self.add_to(&mut block, row)?;
                name = group;
            }
            Ok(())
        })?;
        flush(&mut block)
    }

    /// Reads a row of the survey.
    fn add_to(&self, block: &mut Block, row: Row<'_>) -> Result<()> {
        let stored = items::read_numbers(row)?;
        let class = self.classes.iter().take_while(|class| class.id != stored.class_id).count();
        let mut planned = QueueItem { reads: row.get("new_reads")?, ..stored.clone() };
        // Before its first answer or history, an item has only its class's rate.
        if let Some(outlook) = outlook_in(row)?.filter(|_| stored.rate.is_some()) {
            planned.history.adopt(outlook);
            planned.rate = Some(planned.mean_rate(&self.rules[class]));
        }
        let changes = record_in(row)?.map(|record| record.last_changes).unwrap_or_default();
        block.traits.push(Traits { stem: kin::stem(row.get("key")?), changes });
        block.classes.push(class);
        block.stored.push(stored);
        block.planned.push(planned);
        Ok(())
    }
}
