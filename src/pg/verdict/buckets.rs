//! Each connection's cache of what was learnt. An entry holds for as long as its guard's run of `learn` is the last.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::knowledge::Knowledge;
use crate::model::error::Result;
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::verdict::outlooks::Outlooks;
use crate::pg::rate::store::BucketId;
use crate::pg::sys::snapshot::Statement;
use crate::pg::sys::table::Table;

/// A connection keeps this many items' outlooks, at about 40 bytes each, and this many buckets, at 12 kB.
const MOST_ITEMS: usize = 1_500_000;
pub const MOST_BUCKETS: usize = 1_000;
/// To load this many items costs about as much as to look one up. A bucket is loaded once look-ups have cost as much.
const ITEMS_FOR_A_PROBE: usize = 64;
/// A look-up counts this many times if its statement has made one before, since that may well be a scan.
const REPEATED_PROBE: usize = 4;
/// To read a page of the table in order costs about as much as to fetch this many items through the index.
const ITEMS_FOR_A_PAGE: usize = 8;

/// By guard and bucket, with the run of `learn` that each is from.
type Buckets = HashMap<(i64, i64), (i64, Option<Rc<CachedBucket>>)>;

thread_local! {
    static BUCKETS: RefCell<Buckets> = RefCell::default();
    static ITEMS: Cell<usize> = const { Cell::new(0) };
}

/// What was learnt of one source and field class.
pub struct CachedBucket {
    id: BucketId,
    pub forecast: Forecast,
    pub peak_rate: Option<f64>,
    items: usize,
    /// What look-ups have cost so far, and the statement of the last.
    probes: Cell<(usize, Option<Statement>)>,
    outlooks: OnceCell<RefCell<Outlooks>>,
    /// By the changes that a decision accepts.
    riskiest: RefCell<Vec<(f64, Outlook)>>,
}

impl CachedBucket {
    pub fn of(id: BucketId, run: i64) -> Result<Option<Rc<Self>>> {
        let key = (id.guard_id, id.bucket);
        if let Some((_, bucket)) = BUCKETS.with_borrow(|buckets| buckets.get(&key).filter(|one| one.0 == run).cloned())
        {
            return Ok(bucket);
        }
        let bucket = id.stable_forecast()?.map(|(forecast, items, peak_rate)| {
            let (probes, outlooks, riskiest) = Default::default();
            Rc::new(Self { id, forecast, peak_rate, items, probes, outlooks, riskiest })
        });
        BUCKETS.with_borrow_mut(|buckets| {
            if buckets.len() >= MOST_BUCKETS {
                buckets.clear();
            }
            buckets.insert(key, (run, bucket.clone()));
        });
        Ok(bucket)
    }

    /// The outlook of the item whose key has this hash; `None` for a newcomer.
    #[inline(always)]
    pub fn outlook(&self, key_hash: i64) -> Result<Option<Outlook>> {
        match self.outlooks.get() {
            Some(all) => Ok(all.borrow_mut().get(key_hash)),
            None => self.probe(key_hash),
        }
    }

    /// The outlook of the item, or the newcomer, that is the first to expect this many changes.
    pub fn riskiest(&self, changes: f64) -> Result<Outlook> {
        if let Some(&(_, known)) = self.riskiest.borrow().iter().find(|known| known.0 == changes) {
            return Ok(known);
        }
        let exposure = |outlook| self.forecast.risk(outlook).exposure_for(changes);
        let mut riskiest = (exposure(self.forecast.newcomer()), self.forecast.newcomer());
        self.visit(|_, outlook| {
            if exposure(outlook) < riskiest.0 {
                riskiest = (exposure(outlook), outlook);
            }
        })?;
        self.riskiest.borrow_mut().push((changes, riskiest.1));
        Ok(riskiest.1)
    }

    #[inline(never)]
    fn probe(&self, key_hash: i64) -> Result<Option<Outlook>> {
        let ((cost, last), now) = (self.probes.get(), Some(Statement::current()));
        self.probes.set((cost + if last == now { REPEATED_PROBE } else { 1 }, now));
        if cost > 16 + self.items / ITEMS_FOR_A_PROBE && self.items <= MOST_ITEMS {
            self.probes.take();
            self.load()?;
        }
        self.id.stable_outlook(key_hash)
    }

    /// Reads all its outlooks, if there is room once the buckets that no running statement uses have made way.
    fn load(&self) -> Result<()> {
        let has_room = || ITEMS.get() + self.items <= MOST_ITEMS;
        if !has_room() {
            Knowledge::forget_all();
            BUCKETS.with_borrow_mut(|all| {
                all.retain(|_, (_, one)| one.as_ref().is_some_and(|one| Rc::strong_count(one) > 1))
            });
        }
        let mut entries = Vec::new();
        if !has_room() || entries.try_reserve_exact(self.items).is_err() {
            return Ok(());
        }
        let mut is_whole = true;
        self.visit(|key_hash, outlook| {
            is_whole &= entries.len() < self.items;
            entries.extend(is_whole.then(|| (key_hash, outlook.to_bits())));
        })?;
        if let Some(all) = Outlooks::new(entries).filter(|_| is_whole) {
            ITEMS.set(ITEMS.get() + self.outlooks.get_or_init(|| all.into()).borrow().items());
        }
        Ok(())
    }

    /// Visits each item. If they are a good part of their table, it is quicker to read all of that.
    fn visit(&self, mut visit: impl FnMut(i64, Outlook)) -> Result<()> {
        let table = Table::own("learnt_rate")?;
        if table.pages() as usize * ITEMS_FOR_A_PAGE > self.items {
            return self.id.stable_outlooks(|key_hash, outlook| {
                visit(key_hash, outlook);
                true
            });
        }
        table.scan_integers(["guard_id", "bucket", "key_hash", "outlook"], |[guard_id, bucket, key_hash, bits]| {
            if (guard_id, bucket) == (self.id.guard_id, self.id.bucket) {
                visit(key_hash, Outlook::from_bits(bits));
            }
        });
        Ok(())
    }
}

impl Drop for CachedBucket {
    fn drop(&mut self) {
        ITEMS.set(ITEMS.get() - self.outlooks.get().map_or(0, |all| all.borrow().items()));
    }
}
