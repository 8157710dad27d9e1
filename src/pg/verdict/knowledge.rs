//! What the database knows of a guarded table beyond its rows, and each connection's cache of it.
//!
//! As with the policy, the cache rests on nothing but the rows that a statement can see. So it is right after a rollback,
//! on a standby and in a parallel worker. Nothing is read until a row needs it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use super::disputes::Disputes;
use crate::model::error::Result;
use crate::model::names::allocated;
use crate::model::rate::learner::bucket_number;
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::verdict::outlooks::Outlooks;
use crate::model::verdict::watermark::Vouched;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::watermark;
use crate::pg::rate::store::BucketId;
use crate::pg::sys::snapshot::{Statement, Visibility};

/// A connection keeps this many items' outlooks, at up to 56 bytes each, and this many buckets, at 12 kB.
const MOST_ITEMS: usize = 1_500_000;
const MOST_BUCKETS: usize = 1_000;
/// To load this many items costs about as much as to look one up. A bucket is loaded once look-ups have cost as much.
const ITEMS_FOR_A_PROBE: usize = 32;

type ByGuard = HashMap<i64, Rc<Knowledge>>;
/// By guard and bucket, with the run of `learn` that each is from.
type Buckets = HashMap<(i64, i64), (i64, Option<Rc<CachedBucket>>)>;

thread_local! {
    /// What the last statements saw of each guard, while no write could have changed it.
    static TABLES: RefCell<(Option<Visibility>, ByGuard)> = RefCell::default();
    static BUCKETS: RefCell<Buckets> = RefCell::default();
    static ITEMS: Cell<usize> = const { Cell::new(0) };
}

/// One guard, as one snapshot sees it.
pub struct Knowledge {
    pub disputes: Option<RefCell<Disputes>>,
    /// The run of `learn` that it sees, if there has been one.
    pub run: Option<i64>,
    /// Whether any feed has a watermark or a learnt rate. If none has, no row's source need be read.
    pub has_feeds: bool,
    feeds: RefCell<HashMap<String, Rc<CachedFeed>>>,
}

/// One source of it.
pub struct CachedFeed {
    pub source: String,
    pub vouched: Option<Vouched>,
    /// By the field class's name.
    buckets: RefCell<Vec<(String, Option<Rc<CachedBucket>>)>>,
}

/// What was learnt of one source and field class.
pub struct CachedBucket {
    id: BucketId,
    pub forecast: Forecast,
    items: usize,
    probes: Cell<usize>,
    outlooks: OnceCell<RefCell<Outlooks>>,
}

impl Knowledge {
    /// As the running statement sees it.
    pub fn of(guard: &Guard) -> Result<Rc<Self>> {
        let now = Some(Statement::current().visibility());
        let known = TABLES.with_borrow_mut(|(seen, tables)| {
            if std::mem::replace(seen, now) != now {
                tables.clear();
            }
            tables.get(&guard.id()).cloned()
        });
        if let Some(known) = known {
            return Ok(known);
        }
        let read = Rc::new(Self::read(guard)?);
        TABLES.with_borrow_mut(|(_, tables)| tables.insert(guard.id(), read.clone()));
        Ok(read)
    }

    /// Under the active snapshot, whatever that is.
    pub fn read(guard: &Guard) -> Result<Self> {
        let (disputes, run) = (Disputes::of(guard.id())?.map(RefCell::new), BucketId::stable_run(guard.id())?);
        Ok(Self { disputes, run, has_feeds: run.is_some() || watermark::any(guard)?, feeds: RefCell::default() })
    }

    pub fn feed(&self, guard: &Guard, source: &str) -> Result<Rc<CachedFeed>> {
        if let Some(feed) = self.feeds.borrow().get(source) {
            return Ok(feed.clone());
        }
        let vouched = watermark::vouched(guard, source)?;
        let feed = Rc::new(CachedFeed { source: allocated(source), vouched, buckets: RefCell::default() });
        let mut feeds = self.feeds.borrow_mut();
        if feeds.len() >= MOST_BUCKETS {
            feeds.clear();
        }
        feeds.insert(source.to_owned(), feed.clone());
        Ok(feed)
    }

    /// `None` if nothing has been learnt of that class.
    pub fn bucket(&self, guard: &Guard, feed: &CachedFeed, class: &str) -> Result<Option<Rc<CachedBucket>>> {
        let Some(run) = self.run else { return Ok(None) };
        if let Some((_, bucket)) = feed.buckets.borrow().iter().find(|(name, _)| name == class) {
            return Ok(bucket.clone());
        }
        let bucket =
            CachedBucket::of(BucketId { guard_id: guard.id(), bucket: bucket_number(&feed.source, class) }, run)?;
        feed.buckets.borrow_mut().push((class.to_owned(), bucket.clone()));
        Ok(bucket)
    }
}

impl CachedBucket {
    fn of(id: BucketId, run: i64) -> Result<Option<Rc<Self>>> {
        let key = (id.guard_id, id.bucket);
        if let Some((_, bucket)) = BUCKETS.with_borrow(|buckets| buckets.get(&key).filter(|one| one.0 == run).cloned())
        {
            return Ok(bucket);
        }
        let bucket = id.stable_forecast()?.map(|(forecast, items)| {
            Rc::new(Self { id, forecast, items, probes: Cell::new(0), outlooks: OnceCell::new() })
        });
        BUCKETS.with_borrow_mut(|buckets| {
            if buckets.len() >= MOST_BUCKETS {
                buckets.clear();
            }
            buckets.insert(key, (run, bucket.clone()));
        });
        Ok(bucket)
    }

    /// The outlook of the item whose key has this hash, or else a newcomer's.
    #[inline(always)]
    pub fn outlook(&self, key_hash: i64) -> Result<Outlook> {
        let own = match self.outlooks.get() {
            Some(all) => all.borrow_mut().get(key_hash),
            None => self.probe(key_hash)?,
        };
        Ok(own.unwrap_or_else(|| self.forecast.newcomer()))
    }

    #[inline(never)]
    fn probe(&self, key_hash: i64) -> Result<Option<Outlook>> {
        let probes = self.probes.replace(self.probes.get() + 1);
        if probes > 16 + self.items / ITEMS_FOR_A_PROBE && self.items <= MOST_ITEMS {
            self.probes.set(0);
            self.load()?;
        }
        self.id.stable_outlook(key_hash)
    }

    /// Reads all its outlooks, if there is room once the buckets that no running statement uses have made way.
    fn load(&self) -> Result<()> {
        let has_room = || ITEMS.get() + self.items <= MOST_ITEMS;
        if !has_room() {
            TABLES.take();
            BUCKETS.with_borrow_mut(|all| {
                all.retain(|_, (_, one)| one.as_ref().is_some_and(|one| Rc::strong_count(one) > 1))
            });
        }
        if has_room()
            && let Some(mut all) = Outlooks::with_capacity(self.items)
        {
            self.id.stable_outlooks(|key_hash, outlook| {
                all.insert(key_hash, outlook);
                all.items() < self.items
            })?;
            ITEMS.set(ITEMS.get() + self.outlooks.get_or_init(|| all.into()).borrow().items());
        }
        Ok(())
    }
}

impl Drop for CachedBucket {
    fn drop(&mut self) {
        ITEMS.set(ITEMS.get() - self.outlooks.get().map_or(0, |all| all.borrow().items()));
    }
}
