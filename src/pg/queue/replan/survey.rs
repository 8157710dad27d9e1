//! Goes through a source's items, with each one's reads, rate and place in its group brought up to date.

use serde::{Deserialize, Serialize};

use crate::model::error::Result;
use crate::model::queue::group::{self, LARGEST_GROUP};
use crate::model::queue::item::QueueItem;
use crate::model::queue::kin::{self, Traits};
use crate::model::queue::rules::Rules;
use crate::model::rate::learner::forecast::Outlook;
use crate::model::time::Timestamp;
use crate::pg::queue::items;
use crate::pg::queue::learn::key_hash;
use crate::pg::queue::source::{Class, Source};
use crate::pg::rate::store::{BucketId, outlook_in, record_in, row_buckets};
use crate::pg::sys::cursor::Cursor;
use crate::pg::sys::memory::{Memory, Scratch};
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

const BATCH: usize = 1_000;

/// Up to `$6` items from a bookmark on, each with its reads. Its `rank` is its key, or the name of its declared group.
const ITEMS: &str = "
    SELECT i.*, coalesce(d.reads, 0) AS new_reads
    FROM (SELECT *, {rank} AS rank FROM freshness.queue_item
          WHERE {class} AND {rank} >= $4 AND ({rank} > $4 OR item_id >= $5) ORDER BY rank, item_id LIMIT $6) i
    LEFT JOIN (
        SELECT r.class_id, k.key, sum(k.count)::float8 AS reads
        FROM freshness.queue_read r, unnest(r.keys, r.counts) k (key, count)
        WHERE r.class_id = ANY ($1) AND r.at <= $2 GROUP BY 1, 2
    ) d ON d.class_id = i.class_id AND d.key = i.key
    ORDER BY rank, item_id";

/// The first item that is still to be visited.
#[derive(Default, Serialize, Deserialize)]
pub struct Bookmark {
    rank: String,
    item_id: i64,
}

pub struct Survey<'a> {
    pub source: &'a Source,
    pub classes: &'a [Class],
    /// One for each class.
    pub rules: &'a [Rules],
    pub at: Timestamp,
}

/// Items among which groups are looked for, each at the same place in every list.
#[derive(Default)]
struct Block {
    start: Bookmark,
    stored: Vec<QueueItem<'static>>,
    /// As the new plan sees them.
    planned: Vec<QueueItem<'static>>,
    /// Their classes' places among the survey's.
    classes: Vec<usize>,
    traits: Vec<Traits>,
}

/// Finds what has been learnt of items.
struct Learnt<'t> {
    rates: Cursor<'t>,
    /// For each class, the buckets that its items are in, each with its usual weight. The first has its forecast.
    buckets: Vec<Vec<(BucketId, f64)>>,
}

impl Survey<'_> {
    /// Visits about `most` items: each as it is stored, as it is planned, and the place of its class. Returns how many
    /// it read, and where to go on from if there may be more.
    pub fn visit(
        &self,
        from: Bookmark,
        most: Option<i64>,
        mut visit: impl FnMut(Memory<'_>, &QueueItem<'_>, QueueItem<'_>, usize) -> Result<()>,
    ) -> Result<(i64, Option<Bookmark>)> {
        let (pattern, rates, mut scratch) =
            (self.source.group_pattern.as_deref(), Table::own("learnt_rate")?, Scratch::new());
        let buckets = self.classes.iter().map(buckets_of).collect::<Result<_>>()?;
        let mut learnt = Learnt { rates: rates.cursor("learnt_rate_pkey", 3)?, buckets };
        let mut flush = |Block { stored, mut planned, classes, traits, .. }: Block| {
            let groups = match pattern {
                Some(_) => vec![0; planned.len()],
                None => kin::groups(&planned, &traits, |place| &self.rules[classes[place]]),
            };
            group::organise_all(&mut planned, &groups);
            let mut items = stored.iter().zip(planned).zip(classes);
            items.try_for_each(|((stored, planned), class)| scratch.run(|memory| visit(memory, stored, planned, class)))
        };

        // A block that is cut short is read again, so there must be room for one more item than a block has.
        let limit = most.map(|most| (most as usize).next_multiple_of(kin::BLOCK) as i64 + 1);
        let (mut block, mut count, sql) = (Block::default(), 0, self.sql());
        let query = Query::volatile(&sql).bind(Vec::from_iter(self.classes.iter().map(|class| class.id))).bind(self.at);
        query.bind(pattern).bind(from.rank).bind(from.item_id).bind(limit).stream(BATCH, |rows| {
            for &row in rows {
                let rank: &str = row.get("rank")?;
                let is_full = match pattern {
                    Some(_) => rank.is_empty() || rank != block.start.rank || block.stored.len() == LARGEST_GROUP,
                    None => block.stored.len() == kin::BLOCK,
                };
                if is_full || count == 0 {
                    let start = Bookmark { rank: rank.to_owned(), item_id: row.get("item_id")? };
                    flush(std::mem::replace(&mut block, Block { start, ..Block::default() }))?;
                }
                self.add_to(&mut block, &mut learnt, row)?;
                count += 1;
            }
            Ok(())
        })?;
        if Some(count) == limit { Ok((count, Some(block.start))) } else { flush(block).map(|()| (count, None)) }
    }

    /// One class's items come in the order of an index. A key that the pattern does not match has an empty rank.
    fn sql(&self) -> String {
        let group = "coalesce('+' || substring(key FROM $3::text), '')";
        let class = if self.classes.len() == 1 { "class_id = $1[1]" } else { "class_id = ANY ($1)" };
        ITEMS
            .replace("{rank}", if self.source.group_pattern.is_some() { group } else { "key" })
            .replace("{class}", class)
    }

    fn add_to(&self, block: &mut Block, learnt: &mut Learnt<'_>, row: Row<'_>) -> Result<()> {
        let stored = items::read_numbers(row)?;
        let class = self.classes.iter().take_while(|class| class.id != stored.class_id).count();
        let mut planned = QueueItem { reads: row.get("new_reads")?, ..stored.clone() };
        let mut traits = Traits { stem: kin::stem(row.get("key")?), changes: Vec::new() };
        // Before its first answer or history, an item that the queue learns by itself has only its class's rate.
        let filed_under = match self.classes[class].learns_from_table() {
            true => stored.key_hash,
            false => stored.rate.map(|_| key_hash(stored.id)),
        };
        if let Some(key_hash) = filed_under
            && let Some(outlook) = learnt.outlook(row.memory(), class, key_hash, &mut traits)?
        {
            planned.history.adopt(outlook);
            planned.rate = Some(planned.mean_rate(&self.rules[class]));
        }
        block.traits.push(traits);
        block.classes.push(class);
        block.stored.push(stored);
        block.planned.push(planned);
        Ok(())
    }
}

/// An endpoint's are those of its table's field classes.
fn buckets_of(class: &Class) -> Result<Vec<(BucketId, f64)>> {
    let Some(feed) = class.endpoint.as_ref().filter(|_| class.learns_from_table()) else {
        return Ok(vec![(class.bucket(), 1.0)]);
    };
    let weighed = |id: BucketId| Ok((id, id.forecast()?.map_or(1.0, |forecast| forecast.likeliest.usual())));
    row_buckets(feed.guard_id, &feed.source_value, feed.field_classes.as_deref())?.into_iter().map(weighed).collect()
}

impl<'t> Learnt<'t> {
    /// An item's outlook in its class's first bucket, with the changes of the others added. Its last changes go to `traits`.
    fn outlook<'m>(
        &mut self,
        memory: Memory<'m>,
        class: usize,
        key_hash: i64,
        traits: &mut Traits,
    ) -> Result<Option<Outlook>>
    where
        't: 'm,
    {
        let (buckets, mut total) = (&self.buckets[class], None::<Outlook>);
        for &(BucketId { guard_id, bucket }, usual) in buckets {
            let Some(row) = self.rates.seek(&[guard_id.into(), bucket.into(), key_hash.into()]).next(memory) else {
                continue;
            };
            let Some(own) = outlook_in(row)? else { continue };
            if total.is_none() {
                traits.changes = record_in(row)?.map(|record| record.last_changes).unwrap_or_default();
            }
            total.get_or_insert(Outlook { rate: 0.0, ..own }).rate += own.rate * (usual / buckets[0].1) as f32;
        }
        Ok(total)
    }
}
