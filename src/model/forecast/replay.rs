//! One replay: the queue polls the sample at one allowance, and learns from nothing but its own polls.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::DAY;
use super::learning::Learning;
use super::stage::{Stage, Tally};
use crate::model::allocation::Interrupt;
use crate::model::error::Result;
use crate::model::queue::group;
use crate::model::queue::item::QueueItem;
use crate::model::queue::kin::{self, Traits};
use crate::model::queue::plan::{self, TIMED_SHARE};
use crate::model::queue::rules::Rules;
use crate::model::queue::settings::{Allowance, SourceSettings};
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::rate::local_time::Zone;
use crate::model::rate::window::Window;
use crate::model::time::{Span, Timestamp};

/// The queue replans this many times in a replay.
const REPLANS: i64 = 14;
/// A replay's price is found on about this many items.
const PRICED: usize = 128;

/// What came of a replay.
pub struct Outcome {
    /// For each row of the table and each day.
    pub polls: f64,
    pub wrong: f64,
    pub served: f64,
}

struct Replay<'s> {
    stage: &'s Stage,
    settings: SourceSettings,
    learning: Learning,
    /// An item's id is its place.
    items: Vec<QueueItem<'static>>,
    /// An entry counts only while its item is still due then.
    agenda: BinaryHeap<Reverse<(Timestamp, usize)>>,
    /// Each copy's budget.
    budgets: Vec<Span>,
    tallies: Vec<Tally>,
    scored_from: Timestamp,
    polls: f64,
}

/// `gap` is the seconds between polls if the allowance were shared evenly.
pub fn replay(stage: &Stage, gap: f64, zone: &impl Zone, interrupt: Interrupt) -> Result<Outcome> {
    let (rows, given) = (stage.rows.len(), stage.terms.settings);
    let per_day = rows as f64 * DAY / gap;
    // The sample has its share of the limit a second, which is raised if the allowance needs that.
    let per_second = (given.allowance.per_second / stage.table_rows * rows as f64).max(per_day / DAY);
    let allowance = Allowance { per_day, per_second, ..given.allowance };
    let item = |id: usize| QueueItem {
        id: id as i64,
        weight: 1.0,
        reads: stage.rows[id].past.reads,
        due_at: stage.rows[id].known.start,
        ..QueueItem::default()
    };
    let mut replay = Replay {
        stage,
        // The allowance wins over max_interval: items then take turns.
        settings: SourceSettings { allowance, max_interval: given.max_interval.max(Span::from_seconds(gap)), ..given },
        learning: stage.learning.clone(),
        items: (0..rows).map(item).collect(),
        agenda: stage.rows.iter().map(|row| row.known.start).zip(0..).map(Reverse).collect(),
        budgets: vec![Span::ZERO; rows],
        tallies: vec![Tally::default(); rows],
        scored_from: stage.scored_from(gap),
        polls: 0.0,
    };
    let mut price = None;
    let time = |turn: i64| stage.window.start + Span(stage.window.length().0 / REPLANS * turn);
    for turn in 0..REPLANS {
        if turn > 0 {
            replay.learning.learn(time(turn), zone)?;
        }
        let rules = replay.replan(time(turn), price, interrupt)?;
        replay.poll_until(time(turn + 1), &rules, interrupt)?;
        price = rules.price;
    }
    (0..rows).for_each(|id| replay.count_copy(id, stage.window.end));
    let watched = stage.rows.iter().zip(&replay.tallies).map(|(row, tally)| row.past.stands_for * tally.seconds);
    let (wrong, served) = stage.shares(&replay.tallies);
    Ok(Outcome { polls: replay.polls * DAY / watched.sum::<f64>().max(1.0), wrong, served })
}

impl Replay<'_> {
    /// The items whose history is known at a time.
    fn live(&self, at: Timestamp) -> Vec<usize> {
        let rows = self.stage.rows.iter().enumerate();
        rows.filter(|(_, row)| row.known.start <= at && at <= row.known.end).map(|(id, _)| id).collect()
    }

    /// As `replan` does: takes on what was learnt, forms groups, finds the price, and moves the items.
    fn replan(&mut self, at: Timestamp, last_price: Option<f64>, interrupt: Interrupt) -> Result<Rules> {
        let round = (1.0, self.items.len() as f64);
        let mut rules = Rules::new(self.settings, self.learning.forecast.clone(), None, round, at);
        for (item, known) in self.items.iter_mut().zip(&self.learning.items) {
            known.outlook.into_iter().for_each(|outlook| item.history.adopt(outlook));
            item.rate = Some(item.mean_rate(&rules));
        }
        let traits = self.stage.rows.iter().zip(&self.learning.items).map(|(row, known)| Traits {
            stem: kin::stem(&row.past.key),
            changes: known.record.as_ref().map(|record| record.last_changes.clone()).unwrap_or_default(),
        });
        let groups = kin::groups(&self.items, &traits.collect::<Vec<_>>(), |_| &rules);
        group::organise_all(&mut self.items, &groups);

        let live = self.live(at);
        let bidders = live.iter().map(|&id| (self.items[id].bidder(&rules), self.stage.rows[id].past.stands_for));
        let bidders: Vec<_> = bidders.collect();
        let share = if rules.timing().is_some() { TIMED_SHARE } else { 1.0 };
        let capacity = share * self.settings.allowance.capacity() / self.items.len() as f64;
        rules.price = plan::price_of_few(&bidders, PRICED, &rules, capacity, last_price, at, interrupt)?;
        for id in live {
            let (was_due, item) = (self.items[id].due_at, &mut self.items[id]);
            item.reschedule(&rules, at);
            if item.due_at != was_due {
                self.agenda.push(Reverse((item.due_at, id)));
            }
        }
        Ok(rules)
    }

    fn poll_until(&mut self, end: Timestamp, rules: &Rules, interrupt: Interrupt) -> Result<()> {
        while let Some(&Reverse((at, id))) = self.agenda.peek().filter(|next| next.0.0 < end) {
            self.agenda.pop();
            if self.items[id].due_at == at && at <= self.stage.rows[id].known.end {
                interrupt()?;
                self.poll(id, at, rules);
            }
        }
        Ok(())
    }

    fn poll(&mut self, id: usize, at: Timestamp, rules: &Rules) {
        self.count_copy(id, at);
        let (row, terms) = (&self.stage.rows[id], &self.stage.terms);
        self.polls += f64::from(at >= self.scored_from) * row.past.stands_for;
        let changed = self.learning.items[id].see(row.truth.at(at), at, true);
        let (risk, item) = (self.learning.risk(id), &mut self.items[id]);
        self.budgets[id] =
            risk.map_or(Span::ZERO, |risk| risk.budget_from(at, terms.tolerance)).min(terms.longest_budget);
        item.history.harm = risk.map(|risk| risk.harm).unwrap_or_default();
        item.claim(&self.settings, at, Span::ZERO);
        item.release(at);
        let event = item.count_look(rules, at, changed);
        item.due_at = item.due_at.max(at + Span(1));
        self.agenda.push(Reverse((item.due_at, id)));

        let Some(Event::Changed(Change { last_seen: Some(since), .. })) = event else { return };
        for follower in item.followers.clone().into_iter().flatten().map(|id| id as usize) {
            if let Some(due_at) = self.items[follower].prompt_at(rules, since, at, at) {
                (self.items[follower].due_at, self.items[follower].prompted) = (due_at, true);
                self.agenda.push(Reverse((due_at, follower)));
            }
        }
    }

    /// Scores an item's copy, from its last poll until it is replaced.
    fn count_copy(&mut self, id: usize, end: Timestamp) {
        if let Some(start) = self.items[id].polled_at {
            let (row, copy) = (&self.stage.rows[id], &self.learning.items[id].state);
            self.stage.count(
                &mut self.tallies[id],
                row,
                copy,
                Window { start, end },
                self.budgets[id],
                self.scored_from,
            );
        }
    }
}
