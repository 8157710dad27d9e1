//! `replan`: three scans of a source's items, in constant memory. The first fits the priors, the second finds the
//! price, and the third rewrites only the items that the new plan has moved.

use pgrx::pg_extern;

use super::items::{self, Items};
use super::rhythm;
use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::group::{self, LARGEST_GROUP};
use crate::model::queue::history::History;
use crate::model::queue::item::Item;
use crate::model::queue::plan::Sample;
use crate::model::queue::rules::Rules;
use crate::model::rate::prior::Prior;
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::pg::sys::backend::{self, write_time};
use crate::pg::sys::call::Text;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::Built;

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

/// Each item, then its reads, and then its group.
const SURVEY: &str = "
    SELECT i.*, coalesce(d.reads, 0) AS new_reads, substring(i.key FROM $3::text) AS group_name
    FROM freshness.queue_item i
    LEFT JOIN (
        SELECT r.class_id, k.key, sum(k.count)::float8 AS reads
        FROM freshness.queue_read r, unnest(r.keys, r.counts) k (key, count)
        WHERE r.class_id = ANY ($1) AND r.at <= $2 GROUP BY 1, 2
    ) d ON d.class_id = i.class_id AND d.key = i.key
    WHERE i.class_id = ANY ($1)";

const SAVE_FEED: &str = "
    INSERT INTO freshness.queue_feed VALUES ($1, $2, $3, $4) ON CONFLICT (class_id)
    DO UPDATE SET mean_rate = excluded.mean_rate, shape = excluded.shape, profile = excluded.profile";

const SAVE_PLAN: &str =
    "UPDATE freshness.queue_source SET planned_at = $2, price = $3, absence_interval = $4 WHERE source_id = $1";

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

    /// Fits each class's prior and rhythm.
    fn learn(&mut self) -> Result<()> {
        for class in &mut self.classes {
            let mut prior = Prior::default();
            // The stored count lacks the items tracked since the last claim.
            class.items = 0;
            let histories =
                Query::volatile("SELECT history FROM freshness.queue_item WHERE class_id = $1").bind(class.id);
            histories.stream(BATCH, |rows| {
                class.items += rows.len() as i64;
                rows.iter().try_for_each(|row| prior.add(&History::decode(row.get(0)?)?.evidence()))
            })?;
            let profile =
                rhythm::learn(&self.source, class.id, self.at)?.map(|profile| Built::<Profile>::new(profile.0));
            let (mean, shape) = prior.fit().map(|gamma| (gamma.mean, gamma.shape)).unzip();
            Query::volatile(SAVE_FEED).bind(class.id).bind(mean).bind(shape).bind(profile).run();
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
        let (mut entries, mut by_id, mut moved) = (items.entries(3)?, items.by_id()?, 0);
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
    fn survey(&self, mut visit: impl FnMut(Memory<'_>, &Item<'_>, Item<'_>, usize) -> Result<()>) -> Result<()> {
        let class_of = |item: &Item<'_>| self.classes.iter().take_while(|class| class.id != item.class_id).count();
        let (mut stored, mut planned, mut name) = (Vec::new(), Vec::new(), None);
        let mut flush = |stored: &mut Vec<Item<'static>>, planned: &mut Vec<Item<'static>>| {
            group::organise(planned);
            stored
                .drain(..)
                .zip(planned.drain(..))
                .try_for_each(|(old, new)| memory::with_current(|memory| visit(memory, &old, new, class_of(&old))))
        };
        let pattern = self.source.group_pattern.as_deref();
        let sql = format!("{SURVEY} {}", if pattern.is_some() { "ORDER BY group_name, i.item_id" } else { "" });
        Query::volatile(&sql).bind(self.class_ids()).bind(self.at).bind(pattern).stream(BATCH, |rows| {
            for &row in rows {
                let group: Option<String> = row.get("group_name")?;
                if group.is_none() || group != name || stored.len() == LARGEST_GROUP {
                    flush(&mut stored, &mut planned)?;
                }
                let item = items::read_numbers(row)?;
                let rate = item.rate.map(|_| item.history.rate(self.rules[class_of(&item)].prior));
                planned.push(Item { reads: row.get("new_reads")?, rate, ..item.clone() });
                stored.push(item);
                name = group;
            }
            Ok(())
        })?;
        flush(&mut stored, &mut planned)
    }
}
