//! Takes keys' entries out of the change log, under repair.

use std::collections::HashMap;

use super::log_layout::Layouts;
use super::log_store::short_tokens;
use crate::model::error::Result;
use crate::model::guard::block::{Block, Builder};
use crate::model::guard::entry::{Entry, Key};
use crate::model::time::Timestamp;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::Row;
use crate::pg::sys::spi::Query;

/// Past this many keys, erasing reads a guard's whole log once, and not a part of it for each.
const MOST_KEYS_BY_INDEX: usize = 256;

const ALL_RECENT: &str =
    "SELECT last_at, id, block FROM freshness.recent_write WHERE guard_id = $1 AND token IS NOT NULL";
const ALL_PACKED: &str = "SELECT last_at, id, block FROM freshness.log_block WHERE guard_id = $1";

/// Takes the entries of these keys out of the log.
pub fn erase(guard: i64, keys: Vec<Key>) -> Result<()> {
    let mut erasure = Erasure { guard, keys: HashMap::new(), layouts: Layouts::default() };
    keys.into_iter().for_each(|key| erasure.keys.entry(key.token(guard)).or_default().push(key));
    let tokens: Vec<u32> = erasure.keys.keys().copied().collect();
    let (long, short) = (tokens.iter().map(|&token| token as i32).collect::<Vec<_>>(), short_tokens(&tokens));
    let [recent, packed] = if tokens.len() <= MOST_KEYS_BY_INDEX {
        let recent = Query::volatile("SELECT * FROM freshness_internal.recent_with($1, $2)").bind(guard).bind(long);
        [recent, Query::volatile("SELECT * FROM freshness_internal.blocks_with($1, $2)").bind(guard).bind(short)]
    } else {
        [ALL_RECENT, ALL_PACKED].map(|sql| Query::volatile(sql).bind(guard))
    };
    // The recent ones come first. One that upkeep packs meanwhile is then found in its block.
    as_extension_owner(|| {
        erasure.rewrite_recent(recent)?;
        packed.stream(1, |rows| erasure.rewrite("log_block", "tokens = $5", rows[0]))
    })
}

/// Takes every entry out of a guard's recent writes, and leaves their counts.
pub fn erase_recent(guard: i64) -> Result<()> {
    let mut erasure = Erasure { guard, keys: HashMap::new(), layouts: Layouts::default() };
    as_extension_owner(|| erasure.rewrite_recent(Query::volatile(ALL_RECENT).bind(guard)))
}

struct Erasure {
    guard: i64,
    /// By their tokens. With none, every key is erased.
    keys: HashMap<u32, Vec<Key>>,
    layouts: Layouts,
}

impl Erasure {
    fn rewrite_recent(&mut self, found: Query<'_>) -> Result<()> {
        found.stream(1, |rows| self.rewrite("recent_write", "token = $5[1]", rows[0]))
    }

    /// What is to stay of a block, unless that is all of it.
    fn rest_of(&mut self, last_at: Timestamp, bytes: &[u8]) -> Result<Option<Builder>> {
        let (guard, block) = (self.guard, Block::read(last_at, bytes)?);
        let (layout, mut entries) = (self.layouts.get(Query::volatile, guard, block.layout())?, block.entries()?);
        let is_erased = |entry: &mut Entry| {
            self.keys.is_empty()
                || self
                    .keys
                    .get(&entry.token(guard))
                    .is_some_and(|keys| keys.iter().any(|key| key.is_of(&layout, entry)))
        };
        if entries.extract_if(.., is_erased).count() == 0 {
            return Ok(None);
        }
        let mut rest = Builder::default();
        entries.into_iter().for_each(|entry| rest.add(guard, layout.number, entry));
        block.counts().for_each(|(at, source, counts)| rest.count(at, source, counts.clone()));
        Ok(Some(rest))
    }

    /// Locks a block only if it must change, and then reads it again.
    fn rewrite(&mut self, table: &str, set_tokens: &str, found: Row<'_>) -> Result<()> {
        let (guard, last_at, id): (_, Timestamp, i64) = (self.guard, found.get(0)?, found.get(1)?);
        if self.rest_of(last_at, found.get(2)?)?.is_none() {
            return Ok(());
        }
        let place = "WHERE guard_id = $1 AND last_at = $2 AND id = $3";
        let lock = format!("SELECT block FROM freshness.{table} {place} FOR UPDATE");
        let delete = format!("DELETE FROM freshness.{table} {place}");
        let update = format!("UPDATE freshness.{table} SET block = $4, {set_tokens} {place}");
        let query = |sql| Query::volatile(sql).bind(guard).bind(last_at).bind(id);
        let Some(rest) = query(&lock).first(|row| self.rest_of(last_at, row.get(0)?))?.flatten() else { return Ok(()) };
        if rest.is_empty() {
            query(&delete).run();
        } else {
            let (tokens, bytes) = (short_tokens(&rest.tokens), rest.finish(last_at));
            Query::volatile(&update).bind(guard).bind(last_at).bind(id).bind(&bytes[..]).bind(tokens).run();
        }
        Ok(())
    }
}
