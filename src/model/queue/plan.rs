//! The price at which a source's items spend its allowance.
//!
//! A plan is that one number: each item works out its own polls from it. So it can come from a sample, and a new
//! item needs no new plan. The solver gives the price for even gaps, and a forecast of the real polls corrects it.

use std::cmp::Ordering;
use std::collections::BinaryHeap;

use serde::{Deserialize, Serialize};

use super::rules::Rules;
use super::schedule::Bidder;
use super::settings::SourceSettings;
use super::spread::Draws;
use crate::model::allocation::{self, Interrupt, Objective, Problem};
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};

/// The items that the solver sees, and those of them whose polls are forecast.
const SOLVED: usize = 16_384;
const FORECAST: usize = 1_024;
/// Absent items may take this share of the allowance.
const ABSENT_SHARE: f64 = 0.05;
/// Timed polls make some days busier than others, and a quota that runs out makes its last polls late.
pub const TIMED_SHARE: f64 = 0.96;
const MAX_STEPS: usize = 24;
const TOLERANCE: f64 = 0.008;

/// An item in the sample. The one with the lowest priority is the greatest, and the first to go.
#[derive(Serialize, Deserialize)]
struct Sampled {
    priority: f64,
    size: f64,
    class: usize,
    bidder: Bidder,
}

impl Ord for Sampled {
    fn cmp(&self, other: &Self) -> Ordering {
        other.priority.total_cmp(&self.priority)
    }
}

impl PartialOrd for Sampled {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Sampled {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Sampled {}

/// A priority sample of a source's items, by what each is likely to spend, so that no hot item is missed.
#[derive(Default, Serialize, Deserialize)]
pub struct Sample {
    entries: BinaryHeap<Sampled>,
    /// The highest priority that was left out.
    threshold: f64,
    /// What one poll of every item costs, and of every absent one.
    round: f64,
    absent_round: f64,
}

impl Sample {
    /// Adds an item of the class whose rules will be at `class` in the list.
    pub fn add(&mut self, bidder: Bidder, class: usize, cost: f64, absent: bool) {
        self.round += cost;
        self.absent_round += f64::from(absent) * cost;
        let size = (cost * bidder.weight * bidder.harmful_rate()).sqrt();
        let priority = size / (1.0 - Draws::new(bidder.id, -3).draw());
        if priority > self.threshold {
            self.entries.push(Sampled { priority, size, class, bidder });
        }
        if self.entries.len() > SOLVED {
            self.threshold = self.entries.pop().map_or(0.0, |entry| entry.priority);
        }
    }

    /// Whether no item was added.
    pub fn is_empty(&self) -> bool {
        self.round == 0.0
    }

    /// How often an absent item is asked for again.
    pub fn absence_interval(&self, settings: &SourceSettings) -> Span {
        let affordable = Span::from_seconds(self.absent_round / (ABSENT_SHARE * settings.allowance.capacity()));
        affordable.min(settings.max_interval).max(settings.absence_ttl)
    }

    /// Zero if every item can be polled at `min_interval`, and infinite if none can be polled before `max_interval`.
    pub fn price(
        &self,
        settings: &SourceSettings,
        rules: &[Rules],
        now: Timestamp,
        interrupt: Interrupt,
    ) -> Result<f64> {
        let (floor, ceiling) = (settings.max_interval.as_seconds().recip(), settings.min_interval.as_seconds().recip());
        let absent = self.absent_round * (self.absence_interval(settings).as_seconds().recip() - floor).max(0.0);
        if settings.allowance.capacity() >= self.round * ceiling {
            return Ok(0.0);
        }
        // The floors are known exactly, so the sample speaks only for what is spent above them.
        let timed = rules.iter().any(|rules| rules.timing().is_some());
        let spare = settings.allowance.capacity() * if timed { TIMED_SHARE } else { 1.0 } - self.round * floor - absent;
        if spare <= 0.0 {
            return Ok(f64::INFINITY);
        }
        let stands_for = |entry: &Sampled| (self.threshold / entry.size).max(1.0);
        let (mut problem, mut floors) = (Problem::default(), 0.0);
        for entry in &self.entries {
            let (weight, cost) = (entry.bidder.weight * stands_for(entry), rules[entry.class].cost * stands_for(entry));
            let [rate, cost] = [entry.bidder.harmful_rate(), cost].map(|value| value.clamp(1e-29, 1e29));
            problem.push(allocation::Item { rate, weight, min_rate: floor, max_rate: ceiling, cost })?;
            floors += cost * floor;
        }
        let plan = problem.solve(spare + floors, Objective::Freshness, interrupt)?;
        let Some(guess) = plan.shadow_price.filter(|&price| price > 0.0) else { return Ok(0.0) };

        let mut ranked: Vec<(f64, &Sampled)> = plan.refresh_rates.into_iter().zip(&self.entries).collect();
        ranked.sort_by(|one, other| one.0.total_cmp(&other.0).then(one.1.bidder.id.cmp(&other.1.bidder.id)));
        let spends: Vec<f64> = ranked.iter().map(|&(rate, entry)| rate * stands_for(entry)).collect();
        let chosen = thin(&spends, FORECAST);
        let last = rules.first().and_then(|rules| rules.price).filter(|last| (0.2..5.0).contains(&(last / guess)));
        clear(last.unwrap_or(guess), spare + floors, |price| {
            interrupt()?;
            let above_floor = chosen.iter().map(|&(index, times)| {
                let (entry, rules) = (ranked[index].1, &rules[ranked[index].1.class]);
                times * stands_for(entry) * rules.cost * (entry.bidder.poll_rate(rules, price, now) - floor)
            });
            Ok(floors + above_floor.sum::<f64>())
        })
    }
}

/// The price at which some bidders, each standing for so many items, make `capacity` polls a second for each item. It is
/// found on about `most` of them, and with no solver, so it is quick and rough. `None` if there are none.
pub fn price_of_few(
    bidders: &[(Bidder, f64)],
    most: usize,
    rules: &Rules,
    capacity: f64,
    last: Option<f64>,
    now: Timestamp,
    interrupt: Interrupt,
) -> Result<Option<f64>> {
    let items: f64 = bidders.iter().map(|(_, items)| items).sum();
    if bidders.is_empty() || capacity * rules.shortest() >= 1.0 {
        return Ok((!bidders.is_empty()).then_some(0.0));
    }
    if capacity * rules.settings.max_interval.as_seconds() <= 1.0 {
        return Ok(Some(f64::INFINITY));
    }
    // While an item is polled more often than it changes, its polls go as the root of its weight and rate over the price.
    let mut ranked: Vec<(f64, &(Bidder, f64))> =
        bidders.iter().map(|one| (one.1 * (one.0.weight * one.0.harmful_rate() / 2.0).sqrt(), one)).collect();
    ranked.sort_by(|one, other| one.0.total_cmp(&other.0));
    let spends: Vec<f64> = ranked.iter().map(|one| one.0).collect();
    let (chosen, guess) = (thin(&spends, most), (spends.iter().sum::<f64>() / (items * capacity)).powi(2));
    let stood_for: f64 = chosen.iter().map(|&(index, times)| times * ranked[index].1.1).sum();
    let load = |price: f64| {
        interrupt()?;
        let each =
            |&(index, times): &(usize, f64)| times * ranked[index].1.1 * ranked[index].1.0.poll_rate(rules, price, now);
        Ok(chosen.iter().map(each).sum::<f64>() / stood_for)
    };
    clear(last.filter(|last| last.is_normal()).unwrap_or(guess), capacity, load).map(Some)
}

/// At most about this many evenly spread indices, each with the number of items that it stands for. Half are
/// spread by spend and half by count.
fn thin(spends: &[f64], most: usize) -> Vec<(usize, f64)> {
    let (count, total) = (spends.len() as f64, spends.iter().sum::<f64>());
    let (mut chosen, mut owed) = (Vec::new(), 0.5);
    for (index, spend) in spends.iter().enumerate() {
        let chance = (0.5 * most as f64 * (spend / total + count.recip())).min(1.0);
        owed += chance;
        if owed >= 1.0 {
            owed -= 1.0;
            chosen.push((index, chance.recip()));
        }
    }
    chosen
}

/// The price at which `load`, which falls with it in small uneven steps, comes nearest to `capacity`.
pub(super) fn clear(guess: f64, capacity: f64, mut load: impl FnMut(f64) -> Result<f64>) -> Result<f64> {
    // Points are the logarithms of a price, and of the load over the capacity.
    let (mut cheap, mut dear, mut price) = (None, None, guess.ln());
    let mut best = (price, f64::INFINITY);
    for step in 0..MAX_STEPS {
        let excess = (load(price.exp())? / capacity).max(1e-3).ln();
        if excess.abs() < best.1 {
            best = (price, excess.abs());
        }
        *(if excess > 0.0 { &mut cheap } else { &mut dear }) = Some((price, excess));
        price = match cheap.zip(dear) {
            _ if best.1 < TOLERANCE => break,
            Some(((low, _), (high, _))) if (high - low).abs() < TOLERANCE => break,
            Some(((low, over), (high, under))) => low + (high - low) * (over / (over - under)).clamp(0.15, 0.85),
            // The load goes about as the price to the power −½, and less steeply near the limits.
            None => price + (2.0 * excess * 1.5_f64.powi(step as i32)).clamp(-3.0, 3.0),
        };
    }
    Ok(best.0.exp())
}
