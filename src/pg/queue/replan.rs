//! `replan`: three passes over a source's items, in constant memory. The first learns from their polls, the second finds
//! the price, and the third rewrites only the items that the new plan has moved. Each can stop and go on later.

mod survey;

use pgrx::pg_extern;
use serde::{Deserialize, Serialize};

use self::survey::{Bookmark, Survey};
use super::items::{self, Items};
use super::learn::{ClassRun, learn};
use super::source::{self, Class, Source};
use crate::model::error::Result;
use crate::model::queue::plan::Sample;
use crate::model::queue::rules::Rules;
use crate::model::rate::learner::pacer::Pacer;
use crate::model::time::Timestamp;
use crate::pg::rate::unfinished::Unfinished;
use crate::pg::sys::backend::{self, wall_time, write_time};
use crate::pg::sys::call::{Call, Text};
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::rows::Record;
use crate::pg::sys::spi::Query;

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

const SAVE_PLAN: &str =
    "UPDATE freshness.queue_source SET planned_at = $2, price = $3, absence_interval = $4 WHERE source_id = $1";
/// The stored counts lack the items that were tracked since the last claim.
const COUNT_ITEMS: &str = "
    SELECT (c.items + coalesce(sum(r.items), 0))::bigint
    FROM freshness.queue_class c LEFT JOIN freshness.queue_report r USING (source_id, class_id) WHERE c.class_id = $1 GROUP BY c.items";
const FORGET_DROPPED: &str = "
    DELETE FROM freshness.unfinished_run WHERE guard_id = 0 AND source_id NOT IN (SELECT source_id FROM freshness.queue_source)";

/// What is to be done next.
#[derive(Serialize, Deserialize)]
enum Phase {
    /// The classes up to this id are done.
    Learn(i32, Option<(i32, Box<ClassRun>)>),
    /// With the items so far, each of the class at that place among these.
    Price(Bookmark, Sample, Vec<i32>),
    Move(Bookmark),
}

/// One call.
struct Planner {
    source: Source,
    /// In the order of their ids.
    classes: Vec<Class>,
    at: Timestamp,
    pacer: Pacer,
    /// The items that it gave a new due time.
    moved: i64,
}

/// Returns how many items it gave a new due time.
#[pg_extern(sql = false)]
fn replan(source: Text, at: Option<Timestamp>) -> SqlResult<i64> {
    Ok(replan_until(&source, write_time(at)?, Timestamp::INFINITY)?.0)
}

/// Plans until about a deadline, and goes on from there at the next call. Also gives whether that was all.
#[pg_extern(sql = false)]
fn replan_share<'a>(call: Call<'a>, source: Text, at: Timestamp, deadline: Timestamp) -> SqlResult<Record<'a>> {
    Query::volatile(FORGET_DROPPED).run();
    let (moved, is_done) = replan_until(&source, write_time(Some(at))?, deadline)?;
    Ok(call.record(&[&moved, &is_done]))
}

fn replan_until(name: &str, at: Timestamp, deadline: Timestamp) -> Result<(i64, bool)> {
    Query::volatile("SELECT FROM freshness.queue_source WHERE name = $1 FOR NO KEY UPDATE").bind(name).run();
    let source = Source::named(name)?;
    let (unfinished, mut classes) = (Unfinished::of_source(source.id), source.classes()?);
    classes.sort_by_key(|class| class.id);
    for class in &mut classes {
        class.items = Query::volatile(COUNT_ITEMS).bind(class.id).first(|row| row.get(0))?.unwrap_or(0);
    }
    let mut planner = Planner { source, classes, at, pacer: Pacer::until(deadline), moved: 0 };
    // What was begun under other settings is dropped.
    let kept =
        unfinished.take::<(Timestamp, Phase)>()?.filter(|kept| deadline.is_finite() && kept.0 == planner.source.set_at);
    let mut next = Some(kept.map_or(Phase::Learn(0, None), |kept| kept.1));
    while let Some(phase) = next {
        let Some(units) = planner.pacer.next_share(wall_time()) else {
            unfinished.keep(&(planner.source.set_at, phase));
            return Ok((planner.moved, false));
        };
        next = planner.advance(phase, units.is_finite().then_some(units as i64))?;
    }
    Ok((planner.moved, true))
}

impl Planner {
    /// Takes up to so many items through a phase, and says what comes next.
    fn advance(&mut self, phase: Phase, most: Option<i64>) -> Result<Option<Phase>> {
        Ok(match phase {
            Phase::Learn(done, begun) => Some(self.learn(done, begun, most)?),
            Phase::Price(from, sample, classes) if classes == self.class_ids() => Some(self.price(from, sample, most)?),
            Phase::Price(..) => Some(self.begin_pricing()),
            Phase::Move(from) => self.move_items(from, most)?.map(Phase::Move),
        })
    }

    fn class_ids(&self) -> Vec<i32> {
        self.classes.iter().map(|class| class.id).collect()
    }

    /// One for each class.
    fn rules(&self) -> Result<Vec<Rules>> {
        self.classes
            .iter()
            .map(|class| self.source.rules(class, source::cost_of_a_round(&self.classes), self.at))
            .collect()
    }

    /// Brings the next class's forecast up to date. That of an endpoint is its table's, which `learn` keeps.
    fn learn(&mut self, done: i32, begun: Option<(i32, Box<ClassRun>)>, most: Option<i64>) -> Result<Phase> {
        let Some(class) = self.classes.iter().find(|class| class.id > done && !class.learns_from_table()) else {
            self.pacer.shrink_to(0.0);
            return Ok(self.begin_pricing());
        };
        let begun = begun.filter(|(id, _)| *id == class.id).map(|(_, run)| *run);
        let (items, unfinished) = learn(&self.source, class, self.at, begun, most)?;
        self.pacer.shrink_to(items as f64);
        Ok(unfinished.map_or(Phase::Learn(class.id, None), |run| Phase::Learn(done, Some((class.id, Box::new(run))))))
    }

    fn begin_pricing(&self) -> Phase {
        let sum_reads = Query::volatile(SUM_READS).bind(self.class_ids()).bind(self.at).bind(self.source.demand_window);
        sum_reads.bind(self.source.planned_at.unwrap_or(self.at)).run();
        Phase::Price(Bookmark::default(), Sample::default(), self.class_ids())
    }

    /// Samples the items, and after the last finds the price at which they spend the allowance.
    fn price(&mut self, from: Bookmark, mut sample: Sample, most: Option<i64>) -> Result<Phase> {
        let rules = self.rules()?;
        let survey = Survey { source: &self.source, classes: &self.classes, rules: &rules, at: self.at };
        let (items, next) = survey.visit(from, most, |_, _, item, class| {
            sample.add(item.bidder(&rules[class]), class, rules[class].cost, item.absent_until.is_some());
            Ok(())
        })?;
        self.pacer.shrink_to(items as f64);
        if let Some(next) = next {
            return Ok(Phase::Price(next, sample, self.class_ids()));
        }
        let (settings, interrupt) = (&self.source.settings, || {
            backend::check_for_interrupts();
            Ok(())
        });
        let (price, absence_interval) =
            (sample.price(settings, &rules, self.at, &interrupt)?, sample.absence_interval(settings));
        // A source with no items has no price yet: its first items share the allowance evenly.
        let price = (!sample.is_empty()).then_some(price);
        Query::volatile(SAVE_PLAN).bind(self.source.id).bind(self.at).bind(price).bind(absence_interval).run();
        self.source = Source::named(&self.source.name)?;
        Ok(Phase::Move(Bookmark::default()))
    }

    /// Rewrites the items whose place in the plan has changed. One that a worker has in hand is left for next time.
    fn move_items(&mut self, from: Bookmark, most: Option<i64>) -> Result<Option<Bookmark>> {
        let (items, rules, clock) = (Items::open()?, self.rules()?, wall_time());
        let (mut entries, mut by_id) = (items.agenda.entries()?, items.by_id()?);
        let survey = Survey { source: &self.source, classes: &self.classes, rules: &rules, at: self.at };
        let (_, next) = survey.visit(from, most, |memory, stored, mut planned, class| {
            planned.forget_the_future(self.at, clock);
            planned.reschedule(&rules[class], self.at);
            let lease_is_void = stored.claimed_at != planned.claimed_at;
            if planned.differs_from(stored)
                && let Some(row) = items::lock_idle(memory, &mut by_id, planned.id, lease_is_void)?
            {
                let mut item = items::read(row)?;
                item.adopt(stored, planned);
                item.forget_the_future(self.at, clock);
                self.moved += i64::from(items.save_moved(&mut entries, row, item)?);
            }
            Ok(())
        })?;
        Ok(next)
    }
}
