//! One argument of every item, stored once while all items agree.

use std::ops::Range;

use crate::model::error::{Kind, Result};

/// Items are worked on this many at a time, which keeps the intermediate values in the first-level cache.
pub const BLOCK: usize = 256;

/// Either a value for each item, or one block of the value that they all share.
#[derive(Clone, Debug, Default)]
pub struct Column(Vec<f64>);

impl Column {
    /// Adds the value of item `index`. `room` is how many items to make room for, if it must grow.
    #[inline(always)]
    pub fn push(&mut self, value: f64, index: usize, room: usize) -> Result<()> {
        let len = self.0.len();
        if len == index && len < self.0.capacity() && len != BLOCK {
            self.0.push(value);
        } else if len == index || self.0[0] != value {
            self.grow_and_push(value, index, room)?;
        }
        Ok(())
    }

    /// Pushes where there is no room yet, or where the column starts or ceases to be shared.
    #[inline(never)]
    fn grow_and_push(&mut self, value: f64, index: usize, room: usize) -> Result<()> {
        if index == BLOCK && self.0.iter().all(|&other| other == value) {
            return Ok(());
        }
        let room = if index < room { room } else { index + index / 2 + 4 };
        reserve(&mut self.0, if index < BLOCK { room.min(BLOCK) } else { room })?;
        self.spell_out(index)?;
        self.0.push(value);
        Ok(())
    }

    /// The values of a block of items.
    #[inline]
    pub fn block(&self, items: &Range<usize>) -> &[f64] {
        self.0.get(items.clone()).unwrap_or_else(|| &self.0[..items.len()])
    }

    /// A clone that reports a lack of memory instead of aborting.
    pub fn copy(&self) -> Result<Self> {
        let mut values = Vec::new();
        reserve(&mut values, self.0.len())?;
        values.extend_from_slice(&self.0);
        Ok(Self(values))
    }

    /// The values of a column that has been spelt out.
    pub fn into_values(self) -> Vec<f64> {
        self.0
    }

    /// A value for each of `len` items, to change in place.
    pub fn spell_out(&mut self, len: usize) -> Result<&mut [f64]> {
        reserve(&mut self.0, len)?;
        self.0.resize(len, self.0.first().copied().unwrap_or_default());
        Ok(&mut self.0)
    }
}

/// Makes room for `len` values in all. Plain growth would abort the server's process if memory ran out.
#[inline]
fn reserve(values: &mut Vec<f64>, len: usize) -> Result<()> {
    values.try_reserve_exact(len.saturating_sub(values.len())).map_err(|_| {
        Kind::LimitExceeded.error(format!("out of memory for {len} items")).hint("Split the items into partitions.")
    })
}

/// The blocks that `len` items fall into.
pub fn blocks(len: usize) -> impl Iterator<Item = Range<usize>> {
    (0..len.div_ceil(BLOCK)).map(move |block| block * BLOCK..len.min((block + 1) * BLOCK))
}

/// A sum whose rounding error does not grow with the number of blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    total: f64,
    lost: f64,
}

impl Sum {
    /// Adds a block of finite values, in lanes so that the additions overlap.
    #[inline]
    pub fn add(&mut self, values: &[f64]) {
        let (rows, rest) = values.as_chunks::<8>();
        let lanes = rows.iter().fold([0.0; 8], |lanes, row| std::array::from_fn(|k| lanes[k] + row[k]));
        self.add_one(lanes.iter().chain(rest).sum());
    }

    /// Adds one finite value, by Kahan's method.
    #[inline]
    pub fn add_one(&mut self, value: f64) {
        let term = value - self.lost;
        let total = self.total + term;
        (self.total, self.lost) = (total, (total - self.total) - term);
    }

    /// The sum so far.
    pub fn get(self) -> f64 {
        self.total
    }
}
