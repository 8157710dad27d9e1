//! From the price that spends the capacity to each item's refresh rate.

use super::Interrupt;
use super::column::{BLOCK, Column, Sum};
use super::demand::{at_least, at_most};
use super::market::{Demand, Market, Scratch};
use super::objective::Objective;
use super::problem::{Problem, check_capacity};
use super::search::{BLUR, Curve, End, Point, Root, search};
use crate::model::error::{Kind, Result, show};

/// How near the capacity a search must come. What is left is spread over the items that no bound holds.
const TOLERANCE: f64 = 1e-12;
/// Floors may pass the capacity by this share, as they do by rounding when the capacity is their sum.
const FLOOR_SLACK: f64 = 1e-9;
/// Stands for an infinite cost in sums. It is more than any finite capacity.
const UNLIMITED: f64 = 1e200;

/// The best use of a capacity.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// One for each item, in the order in which they were pushed.
    pub refresh_rates: Vec<f64>,
    /// The weighted sum's gain from one more unit of capacity; `None` for the baselines.
    pub shadow_price: Option<f64>,
}

impl Problem {
    /// Shares out `capacity`, so that Σ cost × refresh rate equals it whenever more would help.
    pub fn solve(self, capacity: f64, objective: Objective, interrupt: Interrupt) -> Result<Plan> {
        check_capacity(capacity)?;
        let mut market = Market::new(self, objective, interrupt)?;
        let mut rates = Column::default();
        let price = share(&mut market, capacity, None, &mut rates)?;
        let shadow_price = (!objective.is_baseline()).then_some(price * market.top_weight);
        Ok(Plan { refresh_rates: rates.into_values(), shadow_price })
    }
}

/// Fills in `rates` and returns the price. `guess` is a price to start from, if the caller has one.
fn share(market: &mut Market, capacity: f64, guess: Option<f64>, rates: &mut Column) -> Result<f64> {
    let [floors, ceilings, changes] = market.totals(|[rate, _, min_rate, max_rate, cost]| {
        let ceiling = if rate > 0.0 { max_rate } else { min_rate };
        [at_most(cost * min_rate, UNLIMITED), at_most(cost * ceiling, UNLIMITED), cost * rate]
    })?;
    if floors > capacity * (1.0 + FLOOR_SLACK) {
        let floors = if floors < UNLIMITED { floors } else { f64::INFINITY };
        return Err(Kind::InvalidParameter
            .error(format!("the floors take {}, which exceeds the capacity {}", show(floors), show(capacity)))
            .detail("The floors take the sum of cost times min_rate.")
            .hint("Lower min_rate, or raise the capacity."));
    }
    let out = rates.spell_out(market.len)?;
    if floors >= capacity || ceilings <= capacity {
        market.each_block(|items| {
            let [rate, _, min_rate, max_rate, _] = market.columns(&items);
            for (i, out) in out[items].iter_mut().enumerate() {
                *out = if ceilings <= capacity && rate[i] > 0.0 { max_rate[i] } else { min_rate[i] };
            }
        })?;
        return best_bid(market, out);
    }

    let mut spend = Spend { market, stride: 1, scratch: market.scratch(), rates: out };
    let guess = match guess {
        Some(guess) => guess,
        None => spend.estimate(capacity, market.typical_price((capacity - floors) / changes)?)?,
    };
    let Root { price, point, end } = search(&mut spend, capacity, guess, TOLERANCE)?;
    if end == End::Cliff && !market.objective.is_baseline() {
        share_cliff(market, capacity, price, rates)?;
    } else if point.free == 0.0 || !spend_the_rest(market, capacity - point.pinned, point.free, out)? {
        return best_bid(market, out);
    }
    Ok(price)
}

/// Shares the capacity when no float is the price. The prices just above and below bound each item's rate, and
/// the items with room between those bounds are tied: at the true price they buy the same polls per change.
fn share_cliff(market: &mut Market, capacity: f64, price: f64, rates: &mut Column) -> Result<()> {
    // The nearest item to starvation has the most room, so the search among the bounds starts from its demand.
    let cheaper = price * (1.0 - 4.0 * BLUR);
    let (mut polls, own_price) = ([0.0], at_most(price / market.cliffs_around(cheaper)?.1, 1.0 - BLUR));
    market.objective.demand(&[own_price], &mut polls, &mut [0.0]);

    // The new ceilings are no lower than the new floors will be, so they can take the old ones' place first.
    let bounded_demand = |market: &Market, price, rates: &mut Column| {
        Spend { market, stride: 1, scratch: market.scratch(), rates: rates.spell_out(market.len)? }.at(price)
    };
    bounded_demand(market, cheaper, rates)?;
    std::mem::swap(&mut market.max_rate, rates);
    bounded_demand(market, price * (1.0 + 4.0 * BLUR), rates)?;
    std::mem::swap(&mut market.min_rate, rates);
    market.objective = Objective::Proportional;
    market.markup.spell_out(market.len)?.fill(1.0);
    share(market, capacity, Some(1.0 / polls[0]), rates).map(drop)
}

/// Scales the rates that no bound holds, which take `free`, to take `wanted`. One that comes within the search's
/// tolerance of its ceiling is put there. Returns whether any is left with room, and so sets the price.
fn spend_the_rest(market: &Market, wanted: f64, free: f64, rates: &mut [f64]) -> Result<bool> {
    // Any larger gap is rounding in what the bounds hold, and says nothing about the free items.
    let wanted = wanted.clamp(free * (1.0 - TOLERANCE), free * (1.0 + TOLERANCE));
    let mut has_room = false;
    market.each_block(|items| {
        let [_, _, min_rate, max_rate, _] = market.columns(&items);
        let mut with_room = 0u64;
        for ((rate, &floor), &ceiling) in rates[items].iter_mut().zip(min_rate).zip(max_rate) {
            let scaled = at_least(*rate * wanted / free, floor);
            let (is_free, fits) = ((floor < *rate) & (*rate < ceiling), scaled < ceiling * (1.0 - TOLERANCE));
            let scaled = if fits { scaled } else { ceiling };
            *rate = if is_free { scaled } else { *rate };
            with_room += u64::from(is_free & fits);
        }
        has_room |= with_room > 0;
    })?;
    Ok(has_room)
}

/// The most that any item with room would pay for more. When bounds hold every item, many prices clear the
/// market, and this one is the gain from more capacity.
fn best_bid(market: &Market, rates: &[f64]) -> Result<f64> {
    let mut best = 0.0;
    market.each_block(|items| {
        let [rate, markup, _, max_rate, _] = market.columns(&items);
        for (i, &refresh_rate) in rates[items].iter().enumerate() {
            if rate[i] > 0.0 && refresh_rate < max_rate[i] {
                best = at_least(market.objective.gain(refresh_rate / rate[i]) / markup[i], best);
            }
        }
    })?;
    Ok(best)
}

/// The capacity that the items take at a price. Measuring it leaves their refresh rates in `rates`.
struct Spend<'a> {
    market: &'a Market<'a>,
    /// Only one block in this many is measured.
    stride: usize,
    scratch: Scratch,
    rates: &'a mut [f64],
}

impl Spend<'_> {
    /// Improves `guess` on an even sample, if the problem is large enough for that to save a pass.
    fn estimate(&mut self, capacity: f64, guess: f64) -> Result<f64> {
        let stride = self.market.sample_stride();
        if stride == 1 {
            return Ok(guess);
        }
        let sampled = self.market.len.div_ceil(stride * BLOCK) * BLOCK;
        let share = sampled as f64 / self.market.len as f64;
        self.stride = stride;
        let root = search(self, capacity * share, guess, 1e-3)?;
        self.stride = 1;
        Ok(if root.end == End::Missed { guess } else { root.price })
    }
}

impl Curve for Spend<'_> {
    fn at(&mut self, price: f64) -> Result<Point> {
        let [mut free, mut pinned, mut slope] = [Sum::default(); 3];
        self.market.quote(price, self.stride, &mut self.scratch, |Demand { items, own_prices, polls, slopes }| {
            let [rate, _, min_rate, max_rate, cost] = self.market.columns(&items);
            buy([rate, min_rate, max_rate, cost], &mut self.rates[items], polls, slopes, own_prices);
            free.add(polls);
            slope.add(slopes);
            pinned.add(own_prices);
        })?;
        Ok(Point { free: free.get(), pinned: pinned.get(), slope: slope.get() })
    }

    fn cliffs_around(&self, price: f64) -> Result<(f64, f64)> {
        self.market.cliffs_around(price)
    }
}

/// Bounds a block's demand into `rates`. Turns `polls` and `slopes` into the free spend and its slope, item by
/// item, and leaves the rest of the spend in `pinned`.
#[inline(never)]
fn buy(columns: [&[f64]; 4], rates: &mut [f64], polls: &mut [f64], slopes: &mut [f64], pinned: &mut [f64]) {
    let len = rates.len();
    let [rate, min_rate, max_rate, cost] = columns;
    let (rate, min_rate, max_rate, cost) = (&rate[..len], &min_rate[..len], &max_rate[..len], &cost[..len]);
    let (polls, slopes, pinned) = (&mut polls[..len], &mut slopes[..len], &mut pinned[..len]);
    for i in 0..len {
        let wanted = rate[i] * polls[i];
        rates[i] = at_most(at_least(wanted, min_rate[i]), max_rate[i]);
        let free_cost = if (min_rate[i] < wanted) & (wanted < max_rate[i]) { cost[i] } else { 0.0 };
        polls[i] = free_cost * rates[i];
        slopes[i] *= free_cost * rate[i];
        pinned[i] = (cost[i] - free_cost) * rates[i];
    }
}
