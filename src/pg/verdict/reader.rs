//! Reads a row as an observation of one field class, with all that the database knows of it.

use std::rc::Rc;

use super::knowledge::{CachedBucket, CachedFeed, Knowledge};
use super::layout::{Layout, Picked};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::time::Timestamp;
use crate::model::verdict::budget::Learnt;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Observation;
use crate::model::verdict::watermark::Vouched;
use crate::pg::guard::access::ReadRights;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::{class_versions, dispute};
use crate::pg::monitor::reads::{Identity, StoredKey};
use crate::pg::shards;
use crate::pg::sys::datum::{Oid, Value};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// A row, and what has been learnt of it.
#[derive(Clone, Copy, Default)]
pub struct Reading<'k> {
    pub seen: Observation,
    pub learnt: Learnt<'k>,
}

impl From<Observation> for Reading<'_> {
    #[inline(always)]
    fn from(seen: Observation) -> Self {
        Self { seen, learnt: Learnt::Nothing }
    }
}

/// Reads the rows of one layout, for one statement.
pub enum Reader {
    /// Whether the rows have `class_versions`.
    Usual(bool),
    Guarded(Box<Guarded>),
}

pub struct Guarded {
    table: Oid,
    guard: Rc<Guard>,
    knowledge: Rc<Knowledge>,
    /// Set unless the rows come straight from their table.
    rights: Option<Rights>,
    /// The last field class asked for, and its place among the guard's.
    class: (String, Option<usize>),
    /// When that class last gained a column, of which an older row has only the default.
    class_began: Timestamp,
    /// The last few sources, each with its bucket of that class.
    recent: Vec<(Rc<CachedFeed>, Option<Rc<CachedBucket>>)>,
}

#[derive(Default)]
struct Rights {
    read: ReadRights,
    is_sharded: Option<bool>,
}

/// How a row that was handed over as a value stands to the table's.
#[derive(PartialEq, Eq)]
enum Provenance {
    Stored,
    /// It was read earlier, or made up, so a watermark says nothing of it.
    Outdated,
    /// The current user may not read the table, or row-level security hides its key.
    Withheld,
}

impl Reader {
    /// `knowledge` is asked only for a guarded row.
    pub fn new(layout: &Layout, is_from_table: bool, knowledge: fn(&Guard) -> Result<Rc<Knowledge>>) -> Result<Self> {
        let Some((table, guard)) = layout.guard.clone() else { return Ok(Self::Usual(layout.places.len() > 4)) };
        Ok(Self::Guarded(Box::new(Guarded {
            table,
            knowledge: knowledge(&guard)?,
            class_began: began(&guard, None),
            guard,
            rights: (!is_from_table).then(Rights::default),
            class: (String::new(), None),
            recent: Vec::new(),
        })))
    }

    /// `pick` gives each of the layout's columns by its number among them. With no class, it is the oldest that counts.
    #[inline(always)]
    pub fn read<'a>(
        &mut self,
        pick: impl Fn(usize) -> Value<'a>,
        field_class: Option<&str>,
        at: Timestamp,
    ) -> Result<Reading<'_>> {
        match self {
            Self::Usual(has_classes) => usual(pick, *has_classes, field_class).map(Reading::from),
            Self::Guarded(guarded) => guarded.read(pick, field_class, at),
        }
    }

    /// Which of its table's rows this is. An outer join's miss is none.
    pub fn identify<'a, 'm>(&mut self, memory: Memory<'m>, pick: impl Fn(usize) -> Value<'a>) -> Result<Identity<'m>> {
        let Self::Guarded(guarded) = self else {
            return Ok(if (0..4).all(|number| pick(number).is_null()) {
                Identity::Unknown
            } else {
                Identity::Unguarded
            });
        };
        let Guarded { table, guard, rights, .. } = &mut **guarded;
        let row = Picked(guard, pick);
        if guard.key.iter().any(|column| row.get(column).is_null()) {
            return Ok(Identity::Unknown);
        }
        match rights.as_mut().map(|rights| standing(rights, *table, guard, &row)).transpose()? {
            None | Some(Provenance::Stored) => StoredKey::of(memory, *table, guard, &row).map(Identity::Stored),
            Some(_) => Ok(Identity::Unknown),
        }
    }
}

/// A row that has no guard. It may be a subquery's, of a table that takes patches.
#[inline(always)]
fn usual<'a>(pick: impl Fn(usize) -> Value<'a>, has_classes: bool, field_class: Option<&str>) -> Result<Observation> {
    let mut dates = Dates { observed_at: pick(0).get()?, source_as_of: pick(1).get()? };
    if has_classes {
        dates = class_versions::dates_by_name(pick(4), field_class.map(fold).as_deref())?.unwrap_or(dates);
    }
    let tombstoned = pick(3).get::<Option<bool>>()? == Some(true);
    Ok(Observation { valid_until: pick(2).get()?, tombstoned, ..Observation::of(dates) })
}

impl Guarded {
    #[inline(always)]
    fn read<'a>(
        &mut self,
        pick: impl Fn(usize) -> Value<'a>,
        name: Option<&str>,
        at: Timestamp,
    ) -> Result<Reading<'_>> {
        let knows_more = self.knowledge.has_feeds || self.knowledge.disputes.is_some();
        if let Some(name) = name.filter(|&name| (knows_more || self.guard.patches.is_some()) && name != self.class.0) {
            self.choose_class(name);
        }
        let (guard, class) = (&*self.guard, name.map(|_| self.class.1));
        let row = Picked(guard, pick);
        let dates = if guard.patches.is_some() { patch_dates(guard, &row, class)? } else { guard.dates(&row)? };
        let (valid_until, tombstoned) = (row.time(guard.valid_until.as_ref())?, !guard.is_live(&row)?);
        let mut seen = Observation { valid_until, tombstoned, ..Observation::of(dates) };
        if !knows_more {
            return Ok(seen.into());
        }
        let standing = match &mut self.rights {
            Some(rights) => standing(rights, self.table, guard, &row)?,
            None => Provenance::Stored,
        };
        // What is known of its key must not show, and without that the row cannot be called sure.
        let is_withheld = standing == Provenance::Withheld;
        if is_withheld {
            seen.disputed = self.knowledge.disputes.is_some() || self.knowledge.run.is_some();
        } else if let Some((disputes, class)) = self.knowledge.disputes.as_ref().zip(class) {
            let touches = |columns: &[String]| dispute::touches(guard, columns, class);
            seen.disputed = disputes.borrow_mut().with(&guard.key_text(&row)?, touches)?;
        }
        let unlearnt =
            if self.knowledge.run.is_some() && class.flatten().is_some() { Learnt::Elsewhere } else { Learnt::Nothing };
        if !self.knowledge.has_feeds || is_withheld {
            return Ok(Reading { seen, learnt: unlearnt });
        }

        let source = guard.source_of(&row)?;
        let place = match self.recent.iter().position(|(feed, _)| feed.source == source) {
            Some(place) => place,
            None => remember(&mut self.recent, &self.knowledge, guard, &source, class.flatten())?,
        };
        let (feed, bucket) = &self.recent[place];
        if let Some(vouched) = feed.vouched.filter(|_| standing == Provenance::Stored) {
            Vouched { since: vouched.since.max(self.class_began), ..vouched }.apply(&mut seen, at);
        }
        let is_current = |bucket: &&CachedBucket| seen.as_of().is_none_or(|as_of| bucket.forecast.is_current(as_of));
        let Some(bucket) = bucket.as_deref().filter(is_current) else { return Ok(Reading { seen, learnt: unlearnt }) };
        Ok(Reading { seen, learnt: Learnt::Item(&bucket.forecast, bucket.outlook(guard.key_hash(&row)?)?) })
    }

    #[inline(never)]
    fn choose_class(&mut self, name: &str) {
        let folded = fold(name);
        self.class = (name.to_owned(), self.guard.classes.iter().position(|(class, _)| *class == folded));
        self.class_began = began(&self.guard, self.class.1);
        self.recent.clear();
    }
}

/// With no class, it is the latest of any.
fn began(guard: &Guard, class: Option<usize>) -> Timestamp {
    let classes = guard.classes.iter().enumerate().filter(|&(number, _)| class.is_none_or(|class| class == number));
    let times = classes.map(|(_, (name, _))| guard.settings.logged_since(name).unwrap_or(Timestamp::INFINITY));
    times.max().unwrap_or(Timestamp::NEG_INFINITY)
}

/// Adds a source to the recent ones, and returns its place.
#[inline(never)]
fn remember(
    recent: &mut Vec<(Rc<CachedFeed>, Option<Rc<CachedBucket>>)>,
    knowledge: &Knowledge,
    guard: &Guard,
    source: &str,
    class: Option<usize>,
) -> Result<usize> {
    let feed = knowledge.feed(guard, source)?;
    let bucket = class.map(|class| knowledge.bucket(guard, &feed, &guard.classes[class].0)).transpose()?.flatten();
    recent.truncate(7);
    recent.push((feed, bucket));
    Ok(recent.len() - 1)
}

/// A class that the guard does not have could mean any column, so it is as old as the oldest, sent or not.
fn patch_dates<'a>(guard: &Guard, row: &impl Columns<'a>, class: Option<Option<usize>>) -> Result<Dates> {
    if let Some(Some(class)) = class {
        return guard.class_dates(row, class);
    }
    let all = (0..guard.classes.len()).map(|class| guard.class_dates(row, class)).collect::<Result<Vec<_>>>()?;
    let counted = all.into_iter().filter(|dates| class.is_some() || dates.observed_at.is_some());
    Ok(counted.min_by_key(|dates| dates.as_of()).unwrap_or_default())
}

/// Looks the row up as the current user. Anyone can make up a row with a key that they may not read.
#[inline(never)]
fn standing<'a>(rights: &mut Rights, table: Oid, guard: &Guard, row: &impl Columns<'a>) -> Result<Provenance> {
    if !rights.read.has_grants(guard.id())? {
        return Ok(Provenance::Withheld);
    }
    let (table, names) = (Table::open(table)?, Vec::from_iter(guard.judged.iter().map(Column::sql_name)));
    // A query on a shard may not start one on its distributed table.
    let is_sharded = rights.is_sharded.map_or_else(|| shards::is_sharded(table.oid()), Ok)?;
    if *rights.is_sharded.insert(is_sharded) {
        return Ok(if table.has_row_security() { Provenance::Withheld } else { Provenance::Outdated });
    }
    let sql = format!("SELECT {} FROM {} WHERE {}", names.join(", "), table.sql_name(), guard.key_condition());
    let query = guard.key.iter().fold(Query::stable(&sql), |query, column| query.bind(row.get(column)));
    let is_same = query.first(|stored| {
        Ok(guard
            .judged
            .iter()
            .enumerate()
            .all(|(place, column)| column.kind.same(row.get(column), stored.value(place))))
    })?;
    Ok(match is_same {
        Some(true) => Provenance::Stored,
        None if table.has_row_security() => Provenance::Withheld,
        _ => Provenance::Outdated,
    })
}
