//! The items as buyers of capacity, and the passes over them that every search is made of.

use std::ops::Range;

use super::Interrupt;
use super::column::{BLOCK, Column, Sum, blocks};
use super::demand::{at_least, at_most};
use super::objective::Objective;
use super::problem::{MAGNITUDE, Problem};
use crate::model::error::Result;

/// How many blocks go by between calls to the interrupt.
const BLOCKS_PER_CHECK: usize = 256;
/// A large problem's search starts from the answer for about this many of its blocks.
const SAMPLE_BLOCKS: usize = 128;

/// A problem under one objective.
pub struct Market<'a> {
    pub objective: Objective,
    pub len: usize,
    /// What polls per change are multiplied by to give a refresh rate: the change rate, or 0 if polls gain nothing.
    pub rate: Column,
    /// See [`Objective::markup`].
    pub markup: Column,
    pub min_rate: Column,
    pub max_rate: Column,
    pub cost: Column,
    /// Weights are divided by the largest, and so prices are too.
    pub top_weight: f64,
    interrupt: Interrupt<'a>,
}

/// One block's demand at one price. Readers may write over it.
pub struct Demand<'a> {
    pub items: Range<usize>,
    pub own_prices: &'a mut [f64],
    pub polls: &'a mut [f64],
    pub slopes: &'a mut [f64],
}

/// Room for a block's [`Demand`].
pub struct Scratch(Vec<f64>);

impl<'a> Market<'a> {
    /// Takes over the problem's memory: markups replace the weights.
    pub fn new(problem: Problem, objective: Objective, interrupt: Interrupt<'a>) -> Result<Self> {
        let Problem { len, top_weight, mut rate, mut weight, min_rate, max_rate, cost, .. } = problem;
        let top_weight = at_least(top_weight, f64::MIN_POSITIVE);
        let (rates, weights) = (rate.spell_out(len)?, weight.spell_out(len)?);
        each_block(len, 1, interrupt, |items| {
            mark_up(objective, top_weight, cost.block(&items), &mut rates[items.clone()], &mut weights[items]);
        })?;
        Ok(Self { objective, len, rate, markup: weight, min_rate, max_rate, cost, top_weight, interrupt })
    }

    /// Room for one pass at a time.
    pub fn scratch(&self) -> Scratch {
        Scratch(vec![0.0; 3 * self.len.min(BLOCK)])
    }

    /// Visits every block.
    pub fn each_block(&self, visit: impl FnMut(Range<usize>)) -> Result<()> {
        each_block(self.len, 1, self.interrupt, visit)
    }

    /// Shows `read` what one block in every `stride` demands at `price`, before bounds.
    pub fn quote(&self, price: f64, stride: usize, scratch: &mut Scratch, mut read: impl FnMut(Demand)) -> Result<()> {
        each_block(self.len, stride, self.interrupt, |items| {
            let (own_prices, rest) = scratch.0[..3 * items.len()].split_at_mut(items.len());
            let (polls, slopes) = rest.split_at_mut(items.len());
            for (own, markup) in own_prices.iter_mut().zip(self.markup.block(&items)) {
                *own = at_most(at_least(price * markup, 1e-300), 1e300);
            }
            self.objective.demand(own_prices, polls, slopes);
            read(Demand { items, own_prices, polls, slopes });
        })
    }

    /// The sums over all items of `N` terms, which `terms` works out from rate, markup, floor, ceiling and cost.
    #[inline]
    pub fn totals<const N: usize>(&self, terms: impl Fn([f64; 5]) -> [f64; N]) -> Result<[f64; N]> {
        let mut sums = [Sum::default(); N];
        self.each_block(|items| {
            let [rate, markup, min_rate, max_rate, cost] = self.columns(&items);
            // Short runs keep the rounding error of equal terms from building up.
            for run in (0..items.len()).step_by(16) {
                let mut partial = [0.0; N];
                for i in run..items.len().min(run + 16) {
                    let terms = terms([rate[i], markup[i], min_rate[i], max_rate[i], cost[i]]);
                    partial = std::array::from_fn(|k| partial[k] + terms[k]);
                }
                sums.iter_mut().zip(partial).for_each(|(sum, partial)| sum.add_one(partial));
            }
        })?;
        Ok(sums.map(Sum::get))
    }

    /// A block's rates, markups, floors, ceilings and costs, of a length that the compiler can see is the same.
    #[inline]
    pub fn columns(&self, items: &Range<usize>) -> [&[f64]; 5] {
        let cut = |column| &Column::block(column, items)[..items.len()];
        [cut(&self.rate), cut(&self.markup), cut(&self.min_rate), cut(&self.max_rate), cut(&self.cost)]
    }

    /// The prices nearest to `price`, at or below it and above it, at which an item is starved.
    pub fn cliffs_around(&self, price: f64) -> Result<(f64, f64)> {
        let (mut starved, mut fed) = ([f64::INFINITY; 4], [0.0; 4]);
        if self.objective.starves() {
            let mut note = |lane: usize, markup: f64| {
                let is_fed = price * markup < 1.0;
                starved[lane] = at_most(starved[lane], if is_fed { f64::INFINITY } else { markup });
                fed[lane] = at_least(fed[lane], if is_fed { markup } else { 0.0 });
            };
            self.each_block(|items| {
                let (rows, rest) = self.markup.block(&items).as_chunks::<4>();
                rows.iter().for_each(|row| (0..4).for_each(|lane| note(lane, row[lane])));
                rest.iter().for_each(|&markup| note(0, markup));
            })?;
        }
        Ok((1.0 / starved.into_iter().fold(f64::INFINITY, at_most), 1.0 / fed.into_iter().fold(0.0, at_least)))
    }

    /// How far apart to take blocks for an even sample; 1 if there are too few for a sample to save time.
    pub fn sample_stride(&self) -> usize {
        Some(self.len / (SAMPLE_BLOCKS * BLOCK)).filter(|&stride| stride >= 4).unwrap_or(1)
    }

    /// The price at which an average item would buy `polls` polls per change: where a search starts.
    pub fn typical_price(&self, polls: f64) -> Result<f64> {
        let (mut buyers, mut roots) = (0.0, 0.0);
        each_block(self.len, self.sample_stride(), self.interrupt, |items| {
            let [rates, markups, ..] = self.columns(&items);
            for (_, markup) in rates.iter().zip(markups).filter(|&(&rate, _)| rate > 0.0) {
                buyers += 1.0;
                roots += markup.sqrt();
            }
        })?;
        Ok(self.objective.gain(polls) * (buyers / roots).powi(2))
    }
}

/// Turns a block's change rates and weights into a market's rates and markups.
#[inline(never)]
fn mark_up(objective: Objective, top_weight: f64, costs: &[f64], rates: &mut [f64], weights: &mut [f64]) {
    let unit = 1.0 / top_weight;
    for ((rate, weight), &cost) in rates.iter_mut().zip(weights).zip(costs) {
        let gains = at_most(*rate, *weight) > 0.0;
        let markup = objective.markup(*rate, at_least(*weight * unit, 1.0 / MAGNITUDE), cost);
        let scale = if objective == Objective::Uniform { 1.0 } else { *rate };
        *rate = if gains { scale } else { 0.0 };
        *weight = if gains { markup } else { 1.0 };
    }
}

/// Visits one block in every `stride` of `len` items, and lets the caller cancel between them.
#[inline]
fn each_block(len: usize, stride: usize, interrupt: Interrupt, mut visit: impl FnMut(Range<usize>)) -> Result<()> {
    for (count, items) in blocks(len).step_by(stride).enumerate() {
        if count % BLOCKS_PER_CHECK == 0 {
            interrupt()?;
        }
        visit(items);
    }
    Ok(())
}
