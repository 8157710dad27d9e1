//! The learner's one store: `learnt_bucket` and `learnt_rate`. Nothing here checks a privilege.

use crate::model::error::Result;
use crate::model::rate::learner::bucket::Bucket;
use crate::model::rate::learner::fit::Learnt;
use crate::model::rate::learner::forecast::{Forecast, Outlook};
use crate::model::rate::learner::peak::Peaks;
use crate::model::rate::learner::record::ItemRecord;
use crate::model::rate::prior::Gamma;
use crate::model::rate::profile::Profile;
use crate::model::time::Timestamp;
use crate::pg::sys::cursor::{Cursor, Locked};
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::summary::Built;
use crate::pg::sys::table::Table;

/// The `guard_id` under which the queue's field classes are buckets, each numbered by its id.
pub const QUEUE: i64 = 0;

const SAVE_BUCKET: &str = "
    INSERT INTO freshness.learnt_bucket (guard_id, bucket, source, field_class, items, rate, low, high, profile, pace,
                                         wrong_over_promised, read_until, forecast, state, peak_rate)
    VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15) ON CONFLICT (guard_id, bucket) DO UPDATE
    SET (items, rate, low, high, profile, pace, wrong_over_promised, read_until, forecast, state, peak_rate)
      = ($5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15)";

/// Where a bucket is filed.
#[derive(Clone, Copy)]
pub struct BucketId {
    pub guard_id: i64,
    pub bucket: i64,
}

/// What a run leaves of a bucket, beside what it learnt.
pub struct BucketLabel<'a> {
    pub source: &'a str,
    pub field_class: &'a str,
    pub time_zone: &'a str,
    pub items: i64,
    pub read_until: Option<Timestamp>,
    /// Of every outlook that it now has, if verdicts go by it.
    pub peaks: Option<Peaks>,
}

impl BucketId {
    /// Its forecast, as a new statement would see it.
    pub fn forecast(self) -> Result<Option<Forecast>> {
        self.read(forecast_in).map(Option::flatten)
    }

    /// What the last run left of it.
    pub fn load(self) -> Result<Option<(Bucket, Option<Forecast>)>> {
        let state = |row: Row<'_>| {
            let bucket = row.get::<Option<&[u8]>>("state")?.map(Bucket::decode).transpose()?;
            Ok(bucket.zip(Some(forecast_in(row)?)))
        };
        self.read(state).map(Option::flatten)
    }

    fn read<T>(self, read: impl FnMut(Row<'_>) -> Result<T>) -> Result<Option<T>> {
        Table::own("learnt_bucket")?.cursor("learnt_bucket_pkey", 2)?.first(&[&self.guard_id, &self.bucket], read)
    }

    pub fn save(self, label: &BucketLabel<'_>, learnt: &Learnt) {
        let newcomer = learnt.bucket.prior().map(|prior| newcomer(prior, learnt.pace));
        let (forecast, state) = (learnt.forecast.as_ref().map(Forecast::encode), learnt.bucket.encode());
        let query = Query::volatile(SAVE_BUCKET).bind(self.guard_id).bind(self.bucket);
        let query = query.bind(label.source).bind(label.field_class).bind(label.items);
        let query = (0..3).fold(query, |query, figure| query.bind(newcomer.map(|figures| figures[figure])));
        let query = query.bind(Built::<Profile>::new(Profile::new(&learnt.week, label.time_zone).0));
        let query = query.bind(learnt.pace).bind(learnt.wrong_over_promised).bind(label.read_until);
        let peak_rate = label.peaks.zip(learnt.forecast.as_ref()).map(|(peaks, forecast)| peaks.rate(forecast));
        as_extension_owner(|| query.bind(forecast.as_deref()).bind(state.as_slice()).bind(peak_rate).run());
    }

    /// For a run that stops with only some of the outlooks replaced.
    pub fn forget_peak_rate(self) {
        let sql = "UPDATE freshness.learnt_bucket SET peak_rate = NULL
                   WHERE (guard_id, bucket) = ($1, $2) AND peak_rate IS NOT NULL";
        as_extension_owner(|| Query::volatile(sql).bind(self.guard_id).bind(self.bucket).run());
    }

    /// Gives a bucket in which nothing was watched a forecast from elsewhere.
    pub fn lend(self, forecast: &Forecast, rates: Gamma) {
        let sql = "UPDATE freshness.learnt_bucket SET (rate, low, high, forecast, peak_rate) = ($3, $4, $5, $6, NULL)
                   WHERE (guard_id, bucket) = ($1, $2)";
        let forecast = forecast.encode();
        let query = Query::volatile(sql).bind(self.guard_id).bind(self.bucket);
        as_extension_owner(|| {
            newcomer(rates, 1.0).into_iter().fold(query, Query::bind).bind(forecast.as_slice()).run()
        });
    }

    /// Deletes it and its items.
    pub fn forget(self) {
        for table in ["learnt_bucket", "learnt_rate"] {
            let sql = format!("DELETE FROM freshness.{table} WHERE (guard_id, bucket) = ($1, $2)");
            as_extension_owner(|| Query::volatile(&sql).bind(self.guard_id).bind(self.bucket).run());
        }
    }
}

/// What a STABLE function may ask, under its statement's snapshot: on a standby and in a parallel worker too.
impl BucketId {
    /// A number that changes whenever any of the guard's buckets does; `None` if it has never been learnt.
    pub fn stable_run(guard_id: i64) -> Result<Option<i64>> {
        let table = Table::own("learning")?;
        table.stable_cursor("learning_pkey", 1)?.first(&[&guard_id], |row| row.get("run")).map(Option::flatten)
    }

    /// Its forecast, how many items it has, and its peak rate if that is known.
    pub fn stable_forecast(self) -> Result<Option<(Forecast, usize, Option<f64>)>> {
        let table = Table::own("learnt_bucket")?;
        let read = |row: Row<'_>| {
            let (items, peak_rate) = (row.get::<i64>("items")?.try_into().ok(), row.get("peak_rate")?);
            Ok(forecast_in(row)?.zip(items).map(|(forecast, items)| (forecast, items, peak_rate)))
        };
        table.stable_cursor("learnt_bucket_pkey", 2)?.first(&[&self.guard_id, &self.bucket], read).map(Option::flatten)
    }

    /// `None` for a newcomer.
    pub fn stable_outlook(self, key_hash: i64) -> Result<Option<Outlook>> {
        let table = Table::own("learnt_rate")?;
        let cursor = table.stable_cursor("learnt_rate_pkey", 3)?;
        cursor.first(&[&self.guard_id, &self.bucket, &key_hash], outlook_in).map(Option::flatten)
    }

    /// Visits its items in the order of their hashes, for as long as `visit` says to go on.
    pub fn stable_outlooks(self, mut visit: impl FnMut(i64, Outlook) -> bool) -> Result<()> {
        let (table, mut scratch) = (Table::own("learnt_rate")?, Scratch::new());
        let mut cursor = table.stable_cursor("learnt_rate_pkey", 2)?;
        cursor.seek(&[self.guard_id.into(), self.bucket.into()]);
        let mut step = |memory: Memory<'_>| -> Result<bool> {
            let Some(row) = cursor.next(memory) else { return Ok(false) };
            let key_hash = row.get("key_hash")?;
            Ok(outlook_in(row)?.is_none_or(|outlook| visit(key_hash, outlook)))
        };
        while scratch.run(&mut step)? {}
        Ok(())
    }
}

/// The buckets of some of a source's field classes, or of all, that have a forecast. The busiest is first.
pub fn row_buckets(guard_id: i64, source: &str, field_classes: Option<&[String]>) -> Result<Vec<BucketId>> {
    // Each answer of an endpoint asks this. With the values hidden from the planner, it settles on one plan.
    let sql = "SELECT bucket FROM freshness.learnt_bucket
               WHERE guard_id = (SELECT $1) AND source = (SELECT $2) AND (field_class = ANY ($3)) IS NOT FALSE
                 AND forecast IS NOT NULL
               ORDER BY rate DESC, bucket";
    let query = Query::stable(sql).bind(guard_id).bind(source).bind(field_classes.map(<[String]>::to_vec));
    as_extension_owner(|| query.map(|row| Ok(BucketId { guard_id, bucket: row.get(0)? })))
}

/// The rate of an item with no history, and its bounds.
fn newcomer(prior: Gamma, pace: f64) -> [f64; 3] {
    let (low, high, _) = ItemRecord::new(Timestamp(0)).bounds(prior);
    [prior.mean, low, high].map(|rate| rate * pace)
}

/// Of a row of `learnt_bucket`.
pub fn forecast_in(row: Row<'_>) -> Result<Option<Forecast>> {
    row.get::<Option<&[u8]>>("forecast")?.map(Forecast::decode).transpose()
}

/// Of a row of `learnt_rate`.
pub fn outlook_in(row: Row<'_>) -> Result<Option<Outlook>> {
    Ok(row.get::<Option<i64>>("outlook")?.map(Outlook::from_bits))
}

/// Of a row of `learnt_rate`.
pub fn record_in(row: Row<'_>) -> Result<Option<ItemRecord>> {
    row.get::<Option<&[u8]>>("record")?.map(ItemRecord::decode).transpose()
}

/// An item's row, as it was before a run.
pub struct StoredRate {
    pub key_hash: i64,
    pub record: Option<ItemRecord>,
    pub outlook: Option<Outlook>,
}

/// Reads one bucket's items in the order of their hashes.
pub struct RateReader<'a> {
    cursor: Cursor<'a>,
    first: i64,
    ahead: Option<StoredRate>,
    scratch: Scratch,
}

impl<'a> RateReader<'a> {
    /// From this hash on.
    pub fn open(rates: &'a Heap, id: BucketId, first: i64) -> Result<Self> {
        let mut cursor = rates.cursor("learnt_rate_pkey", 2)?;
        cursor.seek(&[id.guard_id.into(), id.bucket.into()]);
        let mut reader = Self { cursor, first, ahead: None, scratch: Scratch::new() };
        reader.advance()?;
        Ok(reader)
    }

    /// The next item, unless its hash is above this.
    pub fn next_up_to(&mut self, key_hash: i64) -> Result<Option<StoredRate>> {
        if self.ahead.as_ref().is_some_and(|next| next.key_hash <= key_hash) { self.advance() } else { Ok(None) }
    }

    fn advance(&mut self) -> Result<Option<StoredRate>> {
        let read = |row: Row<'_>| -> Result<_> {
            let key_hash = row.get("key_hash")?;
            let rate = || Ok(StoredRate { key_hash, record: record_in(row)?, outlook: outlook_in(row)? });
            (key_hash >= self.first).then(rate).transpose()
        };
        loop {
            match self.scratch.run(|memory| self.cursor.next(memory).map(read).transpose())? {
                Some(None) => {}
                next => return Ok(std::mem::replace(&mut self.ahead, next.flatten())),
            }
        }
    }
}

/// Writes one bucket's items.
pub struct RateWriter<'a> {
    rates: &'a Heap,
    id: BucketId,
    cursor: Cursor<'a>,
}

impl<'a> RateWriter<'a> {
    pub fn open(rates: &'a Heap, id: BucketId) -> Result<Self> {
        Ok(Self { rates, id, cursor: rates.cursor("learnt_rate_pkey", 3)? })
    }

    /// Adds an item under its `key`, or with none replaces the one that has this hash.
    pub fn store(
        &mut self,
        memory: Memory<'_>,
        (key_hash, key): (i64, Option<&str>),
        record: &ItemRecord,
        learnt: Option<(Outlook, Gamma)>,
    ) -> Result<()> {
        let figures = learnt.map(|(outlook, prior)| {
            let (rate, (low, high, saturated)) = (f64::from(outlook.rate), record.bounds(prior));
            // The bounds are of the long run, which an item may have left by waking or by its value.
            ([rate, low.min(rate), if rate < high { high } else { 2.0 * rate }], saturated)
        });
        let [rate, low, high] = [0, 1, 2].map(|figure| figures.map(|(figures, _)| figures[figure]));
        let (saturated, outlook) = (figures.is_some_and(|figures| figures.1), learnt.map(|learnt| learnt.0.to_bits()));
        let record = record.encode();
        let fields: [(_, &dyn ToValue); 6] = [
            ("rate", &rate),
            ("low", &low),
            ("high", &high),
            ("saturated", &saturated),
            ("outlook", &outlook),
            ("record", &record.as_slice()),
        ];
        if let Some(key) = key {
            let (BucketId { guard_id, bucket }, key) = (self.id, Json::parse(memory, key)?);
            let place: [(_, &dyn ToValue); 5] = [
                ("guard_id", &guard_id),
                ("bucket", &bucket),
                ("key_hash", &key_hash),
                ("item", &0_i64),
                ("key", &key),
            ];
            self.rates.insert(&[&place[..], &fields].concat());
        } else if let Some(row) = self.lock(memory, key_hash)? {
            self.rates.update(row, &fields);
        }
        Ok(())
    }

    pub fn delete(&mut self, memory: Memory<'_>, key_hash: i64) -> Result<()> {
        self.lock(memory, key_hash)?.map(|row| self.rates.try_delete(row));
        Ok(())
    }

    /// `None` if the key was erased meanwhile.
    fn lock<'m>(&mut self, memory: Memory<'m>, key_hash: i64) -> Result<Option<Row<'m>>>
    where
        'a: 'm,
    {
        let key = [self.id.guard_id.into(), self.id.bucket.into(), key_hash.into()];
        Ok(match self.cursor.lock(memory, &key, true, |_| Ok(true))? {
            Locked::Yes(row) => Some(row),
            Locked::Busy | Locked::No => None,
        })
    }
}
