//! The least capacity that reaches a target freshness: the allocation problem, read the other way.

use super::Interrupt;
use super::column::Sum;
use super::market::{Demand, Market, Scratch};
use super::objective::Objective;
use super::problem::{Item, Problem};
use super::search::{BLUR, Curve, Point, search};
use crate::model::error::{Kind, Result, show};

/// Items to size a capacity for.
#[derive(Clone, Debug, Default)]
pub struct Sizing(Problem);

impl Sizing {
    /// Adds an item, if it is valid.
    #[inline]
    pub fn push(&mut self, rate: f64, weight: f64) -> Result<()> {
        self.0.push(Item { weight, ..Item::new(rate) })
    }

    /// The least capacity at which the `freshness` plan has a weighted mean freshness of `target`.
    pub fn required_capacity(&self, target: f64, interrupt: Interrupt) -> Result<f64> {
        check_target(target)?;
        let market = Market::new(self.0.copy()?, Objective::Freshness, interrupt)?;
        // Items that never change are fresh for nothing.
        let mut still = 0.0;
        market.each_block(|items| {
            let pairs = self.0.rate.block(&items).iter().zip(self.0.weight.block(&items));
            still += pairs.filter(|&(&rate, _)| rate == 0.0).map(|(_, weight)| weight / market.top_weight).sum::<f64>();
        })?;
        let still = still.min(f64::MAX);
        let [changing] = market.totals(|[rate, markup, ..]| [rate / markup])?;
        // The weight that the changing items must hold fresh, and the weight that may be stale.
        let fresh = target * changing - (1.0 - target) * still;
        let stale = (1.0 - target) * (changing + still);
        if fresh <= 0.0 {
            return Ok(0.0);
        }
        if stale == 0.0 {
            return Ok(f64::INFINITY);
        }

        let mut odds = Odds { market: &market, scratch: market.scratch(), sums: [0.0; 3] };
        let goal = fresh / stale;
        let root = search(&mut odds, goal, market.typical_price(goal / 2.0)?, 1e-9)?;
        // Freshness is traded for capacity at the price, so a step along the tangent closes the gap. On a cliff,
        // which is crossed at one price, that is exact; the step is taken from its foot, where nothing cancels.
        let price = root.price * (1.0 + 4.0 * BLUR);
        odds.at(price)?;
        let [spent, reached, missed] = odds.sums;
        let shortfall = if fresh < stale { fresh - reached } else { missed - stale };
        Ok(spent + shortfall / price)
    }
}

/// Refuses a target that is not a share.
pub fn check_target(target: f64) -> Result<()> {
    if (0.0..=1.0).contains(&target) {
        return Ok(());
    }
    Err(Kind::InvalidParameter
        .error(format!("target_freshness must be between 0 and 1, not {}", show(target)))
        .hint("Write 95% as 0.95."))
}

/// Fresh weight over stale weight at a price. Unlike freshness, it keeps its digits near both 0 and 1.
struct Odds<'a> {
    market: &'a Market<'a>,
    scratch: Scratch,
    /// Capacity spent, fresh weight and stale weight at the last price.
    sums: [f64; 3],
}

impl Curve for Odds<'_> {
    fn at(&mut self, price: f64) -> Result<Point> {
        let [mut spent, mut fresh, mut stale, mut slope] = [Sum::default(); 4];
        self.market.quote(price, 1, &mut self.scratch, |Demand { items, own_prices, polls, slopes }| {
            let [rates, markups, ..] = self.market.columns(&items);
            slopes.iter_mut().zip(rates).for_each(|(slope, rate)| *slope *= rate);
            slope.add(slopes);
            let rows = own_prices.iter_mut().zip(polls.iter_mut()).zip(slopes.iter_mut()).zip(rates).zip(markups);
            for ((((first, second), third), rate), markup) in rows {
                // At the optimum e^−r follows from the own price y, so freshness needs no exponential.
                let (y, u) = (*first, *second);
                let share = rate / (markup * (1.0 + u));
                (*first, *second, *third) = (rate * u, share * u * (1.0 + u * y), share * (1.0 - u * u * y));
            }
            spent.add(own_prices);
            fresh.add(polls);
            stale.add(slopes);
        })?;
        self.sums = [spent, fresh, stale].map(Sum::get);
        let [_, fresh, stale] = self.sums;
        Ok(Point { free: fresh / stale, pinned: 0.0, slope: price * slope.get() * (1.0 + fresh / stale) / stale })
    }

    fn cliffs_around(&self, price: f64) -> Result<(f64, f64)> {
        self.market.cliffs_around(price)
    }
}
