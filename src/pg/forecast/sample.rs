//! Picks the rows that a forecast replays. It reads the table as the caller, and the same rows each time.
//!
//! Rows that are read much are picked by their reads. The rest come in runs of neighbours in the order of the key,
//! since those are the ones that change together.

use std::collections::{HashMap, HashSet};

use super::steps::{Present, StepReader};
use crate::model::error::{Kind, Result};
use crate::model::forecast::past::Past;
use crate::model::rate::learner::key_hash;
use crate::model::rate::window::Window;
use crate::pg::endpoint::keys::item_key;
use crate::pg::guard::cell::key_from_json;
use crate::pg::guard::column::Column;
use crate::pg::guard::layout::Guard;
use crate::pg::rate::harm::LearntHarms;
use crate::pg::rate::history::{Selection, standing_columns};
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// A sample has at most about this many rows, and stops sooner once it has this many changes and the fewest rows.
const MOST_ROWS: usize = 1_024;
const MOST_STEPS: usize = 30_000;
const FEWEST_ROWS: usize = 64;
const NEIGHBOURS: usize = 16;
/// Rows that are picked by their reads may have this share of it.
const READ_SHARE: usize = 4;

/// Each key's reads in a day, and a priority by which to take a fair sample of reads.
const DEMAND: &str = "
    SELECT key_hash, min(key::text) AS key, r.reads, r.reads / ((hashint8(key_hash)::float8 + 2 ^ 31 + 1) / 2 ^ 32) AS priority
    FROM (SELECT key_hash, key, sum(freshness_internal.decayed(reads, read_at, $3)) OVER (PARTITION BY key_hash) AS reads
          FROM (SELECT guard_id, source, key_hash, key, reads, read_at FROM freshness.demand_total
                UNION ALL SELECT guard_id, source, key_hash, key, reads, at FROM freshness.demand_entry) d
          WHERE guard_id = $1 AND (source = $2) IS NOT FALSE AND (key_hash = ANY ($4)) IS NOT FALSE) r
    GROUP BY key_hash, r.reads ORDER BY priority DESC LIMIT $5";

pub struct Sampler<'a> {
    pub table: &'a Table,
    pub guard: &'a Guard,
    /// The field classes that count, each with its harms.
    pub harms: &'a [(usize, LearntHarms<'a>)],
    pub source: Option<&'a str>,
    pub window: Window,
}

struct Demand {
    key_hash: i64,
    key: String,
    reads: f64,
    priority: f64,
}

/// The rows that have been taken.
#[derive(Default)]
struct Taken {
    pasts: Vec<(i64, Past)>,
    hashes: HashSet<i64>,
    steps: usize,
}

impl Sampler<'_> {
    /// In the order of the queue's keys.
    pub fn take(&self) -> Result<Vec<Past>> {
        let (rows, reader, mut taken) = (self.count()?, StepReader::new(self)?, Taken::default());

        // A priority sample: a row is in it by a chance of its reads over the highest priority that is left out.
        let demand = self.demand(None, MOST_ROWS / READ_SHARE + 1)?;
        let (mut read_rows, mut threshold) = (self.rows_with_keys(&demand)?, 0.0);
        for (place, Demand { key_hash, priority, .. }) in demand.iter().enumerate() {
            if place == MOST_ROWS / READ_SHARE || taken.steps > MOST_STEPS / READ_SHARE {
                threshold = *priority;
                break;
            }
            taken.add(&reader, read_rows.remove(key_hash))?;
        }

        let (mut passed, mut candidates) = (HashSet::new(), self.runs(rows)?.into_iter().peekable());
        while candidates.peek().is_some()
            && (passed.len() < FEWEST_ROWS || passed.len() < MOST_ROWS && taken.steps < MOST_STEPS)
        {
            let run: Vec<Present> = candidates.by_ref().take(NEIGHBOURS).collect();
            passed.extend(run.iter().map(|row| row.key_hash));
            taken.add(&reader, run)?;
        }

        let demand = self.demand(Some(Vec::from_iter(taken.hashes)), usize::MAX)?;
        let reads: HashMap<i64, f64> = demand.into_iter().map(|one| (one.key_hash, one.reads)).collect();
        let mut sample = Vec::new();
        for (key_hash, past) in taken.pasts {
            let reads = reads.get(&key_hash).copied().unwrap_or(0.0);
            let by_reads = if reads > 0.0 { (reads / threshold).min(1.0) } else { 0.0 };
            let chance = 1.0 - (1.0 - by_reads) * (1.0 - passed.len() as f64 / rows as f64);
            sample.push(Past { reads, stands_for: chance.recip(), ..past });
        }
        sample.sort_by(|one, other| one.key.cmp(&other.key));
        Ok(sample)
    }

    /// The live rows of the source.
    fn count(&self) -> Result<usize> {
        let sql = format!("SELECT pg_catalog.count(*) FROM {} o WHERE {}", self.table.sql_name(), self.condition());
        match Query::stable(&sql).bind(self.source).first(|row| row.get::<i64>(0))? {
            Some(rows @ 1..) => Ok(rows as usize),
            _ => {
                let of_source = self.source.map(|source| format!(" of source \"{source}\"")).unwrap_or_default();
                Err(Kind::NotInPrerequisiteState
                    .error(format!("table \"{}\" has no live rows{of_source}", self.table.name()))
                    .hint("A forecast replays the history of a table's rows, so poll the source into it first."))
            }
        }
    }

    /// The keys with the highest priorities, of some or of all.
    fn demand(&self, key_hashes: Option<Vec<i64>>, most: usize) -> Result<Vec<Demand>> {
        let source = self.source.filter(|_| self.guard.source.is_some());
        let query = Query::stable(DEMAND).bind(self.guard.id()).bind(source).bind(self.window.end).bind(key_hashes);
        let read = |row: Row<'_>| {
            Ok(Demand { key_hash: row.get(0)?, key: row.get(1)?, reads: row.get(2)?, priority: row.get(3)? })
        };
        as_extension_owner(|| query.bind(i64::try_from(most).ok()).map(read))
    }

    fn rows_with_keys(&self, demand: &[Demand]) -> Result<HashMap<i64, Present>> {
        let typed = self.key().map(|column| format!("{} {}", column.sql_name(), column.kind.name()));
        let sql = format!(
            "SELECT {} FROM pg_catalog.jsonb_to_recordset($2::pg_catalog.jsonb) k ({}), {} o
             WHERE ROW({}) OPERATOR(pg_catalog.=) ROW({}) AND {}",
            list("o", self.columns()),
            typed.collect::<Vec<_>>().join(", "),
            self.table.sql_name(),
            list("o", self.key()),
            list("k", self.key()),
            self.condition(),
        );
        let keys = format!("[{}]", Vec::from_iter(demand.iter().map(|one| one.key.as_str())).join(","));
        let rows = Query::stable(&sql).bind(self.source).bind(keys).map(|row| self.present(row))?;
        Ok(rows.into_iter().map(|row| (row.key_hash, row)).collect())
    }

    /// Runs of neighbours from random places. A small table gives all its rows, one by one.
    fn runs(&self, rows: usize) -> Result<Vec<Present>> {
        let length = if rows <= MOST_ROWS { 1 } else { NEIGHBOURS };
        let (table, condition, key) = (self.table.sql_name(), self.condition(), list("o", self.key()));
        let sql = format!(
            "SELECT run.* FROM (SELECT {key} FROM {table} o WHERE {condition}
                                ORDER BY pg_catalog.hash_record(ROW({key})) LIMIT {}) k,
             LATERAL (SELECT {} FROM {table} o WHERE ROW({key}) OPERATOR(pg_catalog.>=) ROW({}) AND {condition}
                      ORDER BY {key} LIMIT {length}) run",
            MOST_ROWS / length,
            list("o", self.columns()),
            list("k", self.key()),
        );
        Query::stable(&sql).bind(self.source).map(|row| self.present(row))
    }

    /// Of a row `o`, with the source as `$1`. Without a source column, a source names only an allowance.
    fn condition(&self) -> String {
        let live = self.guard.tombstone.as_ref().map_or_else(|| "true".to_owned(), |column| column.live_condition("o"));
        let Some(column) = self.guard.source.as_ref().filter(|_| self.source.is_some()) else { return live };
        format!("{live} AND o.{}::pg_catalog.text OPERATOR(pg_catalog.=) $1", column.sql_name())
    }

    /// In the order of its index.
    fn key(&self) -> impl Iterator<Item = &Column> {
        let column = |&index: &usize| self.guard.key.iter().find(|column| column.index == index);
        self.guard.index.columns().iter().filter_map(column)
    }

    fn columns(&self) -> Vec<&Column> {
        standing_columns(self.guard, self.harms.iter().map(|(_, harms)| harms))
    }

    fn present(&self, row: Row<'_>) -> Result<Present> {
        let (guard, columns, memory) = (self.guard, self.columns(), row.memory());
        let row = Selection::new(&columns, row);
        let (mut as_of, mut numbers) = (self.window.end, Vec::new());
        for (class, harms) in self.harms {
            // A class that was never sent is no reason to leave out the rest.
            as_of = guard.class_dates(&row, *class)?.as_of().map_or(as_of, |own| own.min(as_of));
            numbers.extend(harms.values(&row)?);
        }
        as_of = if guard.dates(&row)?.as_of().is_some() { as_of } else { self.window.start };
        let (logged, text) = (key_from_json(guard.key_json(memory, &row)?), item_key(guard, &row)?);
        Ok(Present { key_hash: key_hash(&guard.full_key_text(&row)?), logged, text, as_of, numbers })
    }
}

impl Taken {
    /// Adds those that it does not have.
    fn add(&mut self, reader: &StepReader<'_>, rows: impl IntoIterator<Item = Present>) -> Result<()> {
        for row in rows.into_iter().filter(|row| self.hashes.insert(row.key_hash)) {
            let (key_hash, past) = (row.key_hash, reader.read(row)?);
            self.steps += past.steps.len();
            self.pasts.push((key_hash, past));
        }
        Ok(())
    }
}

fn list<'c>(alias: &str, columns: impl IntoIterator<Item = &'c Column>) -> String {
    columns.into_iter().map(|column| format!("{alias}.{}", column.sql_name())).collect::<Vec<_>>().join(", ")
}
