//! What the database knows of a guarded table beyond its rows, and each connection's cache of it.
//!
//! As with the policy, the cache rests on nothing but the rows that a statement can see. So it is right after a rollback,
//! on a standby and in a parallel worker. Nothing is read of a source until a row needs it.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::buckets::{CachedBucket, MOST_BUCKETS};
use super::disputes::Disputes;
use super::guarded::class_place;
use crate::model::error::Result;
use crate::model::names::allocated;
use crate::model::rate::learner::bucket_number;
use crate::model::rate::learner::forecast::Outlook;
use crate::model::time::Timestamp;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::watermark::{Credit, Vouched};
use crate::pg::endpoint::outage::down_since;
use crate::pg::guard::layout::Guard;
use crate::pg::guard::{dispute, watermark};
use crate::pg::rate::harm::Harms;
use crate::pg::rate::store::BucketId;
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::snapshot::{Statement, Visibility};
use crate::pg::sys::table::Table;

type ByGuard = HashMap<i64, Rc<Knowledge>>;

thread_local! {
    /// What the last statements saw of each guard, while no write could have changed it.
    static TABLES: RefCell<(Option<Visibility>, ByGuard)> = RefCell::default();
}

/// One guard, as one snapshot sees it.
pub struct Knowledge {
    pub disputes: Option<RefCell<Disputes>>,
    /// The run of `learn` that it sees, if there has been one.
    pub run: Option<i64>,
    pub harms: Harms,
    has_endpoints: bool,
    /// Whether any feed has a watermark, an endpoint or a learnt rate. If none has, no row's source need be read.
    pub has_feeds: bool,
    /// Whether a row's own columns say all.
    pub is_empty: bool,
    /// By source, and then one for each field class that has been asked for.
    feeds: RefCell<HashMap<String, Vec<Rc<Feed>>>>,
}

/// One source of it, for one field class or for whole rows.
pub struct Feed {
    pub source: String,
    field_class: Option<String>,
    pub credit: Option<Credit>,
    pub vouched: Option<Vouched>,
    /// When the breaker of its endpoint opened.
    pub down_since: Option<Timestamp>,
    /// `None` if nothing has been learnt of it.
    pub bucket: Option<Rc<CachedBucket>>,
}

/// The worst that is known of any of a table's rows, for one field class.
pub struct Worst {
    pub is_disputed: bool,
    pub down_since: Option<Timestamp>,
    pub riskiest: Option<(Rc<CachedBucket>, Outlook)>,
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
        let read = Self::read(guard)?;
        TABLES.with_borrow_mut(|(_, tables)| tables.insert(guard.id(), read.clone()));
        Ok(read)
    }

    /// Under the active snapshot, whatever that is.
    pub fn read(guard: &Guard) -> Result<Rc<Self>> {
        let (disputes, run) = (Disputes::of(guard.id())?.map(RefCell::new), BucketId::stable_run(guard.id())?);
        let harms = if run.is_some() { Harms::of(guard)? } else { Harms::default() };
        let has_endpoints = !sources(guard, ENDPOINTS, 1)?.is_empty();
        let has_feeds = run.is_some() || has_endpoints || watermark::any(guard)?;
        let is_empty = !has_feeds && disputes.is_none();
        Ok(Rc::new(Self { disputes, run, harms, has_endpoints, has_feeds, is_empty, feeds: RefCell::default() }))
    }

    /// Lets go of the buckets that it holds for later statements.
    pub fn forget_all() {
        TABLES.take();
    }

    /// Whether it could give some row a worse verdict than the row's own columns do.
    pub fn may_worsen(&self) -> bool {
        self.disputes.is_some() || self.run.is_some() || self.has_endpoints
    }

    #[inline(never)]
    pub fn feed(&self, guard: &Guard, source: &str, field_class: Option<&str>) -> Result<Rc<Feed>> {
        let is_asked = |feed: &&Rc<Feed>| feed.field_class.as_deref() == field_class;
        if let Some(feed) = self.feeds.borrow().get(source).and_then(|feeds| feeds.iter().find(is_asked)) {
            return Ok(feed.clone());
        }
        let feed = Rc::new(self.read_feed(guard, source, field_class)?);
        let mut feeds = self.feeds.borrow_mut();
        if feeds.len() >= MOST_BUCKETS {
            feeds.clear();
        }
        let of_source = feeds.entry(allocated(source)).or_default();
        of_source.truncate(guard.classes.len());
        of_source.push(feed.clone());
        Ok(feed)
    }

    fn read_feed(&self, guard: &Guard, source: &str, field_class: Option<&str>) -> Result<Feed> {
        let place = field_class.and_then(|name| class_place(guard, name));
        let credit = watermark::credit(guard, source)?.map(|credit| credit.not_before(began(guard, place)));
        let bucket = self.run.zip(place).map(|(run, place)| {
            CachedBucket::of(
                BucketId { guard_id: guard.id(), bucket: bucket_number(source, &guard.classes[place].0) },
                run,
            )
        });
        let down_since =
            field_class.filter(|_| self.has_endpoints).map(|name| down_since(guard.id(), source, &fold(name)));
        Ok(Feed {
            source: allocated(source),
            field_class: field_class.map(String::from),
            credit,
            vouched: credit.and_then(Credit::vouched),
            down_since: down_since.transpose()?.flatten(),
            bucket: bucket.transpose()?.flatten(),
        })
    }

    /// The riskiest item is the one with the shortest budget at `at`, for a decision that accepts so many `changes`.
    pub fn worst(&self, guard: &Guard, field_class: &str, changes: f64, at: Timestamp) -> Result<Worst> {
        let place = class_place(guard, field_class);
        let touches = |columns: &[String]| dispute::touches(guard, columns, place);
        let is_disputed = self.disputes.as_ref().map_or(Ok(false), |disputes| disputes.borrow_mut().any(touches))?;
        let (mut down_since, mut items) = (Vec::new(), Vec::new());
        for source in [sources(guard, BUCKETS, usize::MAX)?, sources(guard, ENDPOINTS, usize::MAX)?].concat() {
            check_for_interrupts();
            let feed = self.feed(guard, &source, Some(field_class))?;
            down_since.extend(feed.down_since);
            if let Some(bucket) = &feed.bucket {
                items.push((bucket.clone(), bucket.riskiest(changes)?));
            }
        }
        let riskiest = items.into_iter().min_by_key(|(bucket, outlook)| {
            let risk = bucket.forecast.risk(*outlook);
            risk.clock().look_back(at, risk.exposure_for(changes))
        });
        Ok(Worst { is_disputed, down_since: down_since.into_iter().min(), riskiest })
    }
}

/// A table that lists a guard's sources: its name, its index by guard, and the column.
type SourceList = [&'static str; 3];
const BUCKETS: SourceList = ["learnt_bucket", "learnt_bucket_pkey", "source"];
const ENDPOINTS: SourceList = ["endpoint", "endpoint_guard", "source_value"];

fn sources(guard: &Guard, [table, index, column]: SourceList, most: usize) -> Result<Vec<String>> {
    Table::own(table)?.stable_cursor(index, 1)?.map_some(most, &[&guard.id()], |row| row.get(column))
}

/// When a class last gained a column, of which an older row has only the default. With no class, the latest of any.
fn began(guard: &Guard, class: Option<usize>) -> Timestamp {
    let classes = guard.classes.iter().enumerate().filter(|&(number, _)| class.is_none_or(|class| class == number));
    let times = classes.map(|(_, (name, _))| guard.settings.logged_since(name).unwrap_or(Timestamp::INFINITY));
    times.max().unwrap_or(Timestamp::NEG_INFINITY)
}
