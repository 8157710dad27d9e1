//! The counts in `recent_write`, which upkeep has not yet moved to `write_count`.

use std::collections::BTreeMap;

use pgrx::pg_extern;

use super::access::ReadRights;
use crate::model::error::Result;
use crate::model::guard::block::Block;
use crate::model::guard::counts::Counts;
use crate::model::guard::outcome::Outcome;
use crate::model::names::allocated;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::unique_id;
use crate::pg::sys::call::Call;
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::error::SqlResult;
use crate::pg::sys::heap::{Fields, Heap};
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::role::as_extension_owner;
use crate::pg::sys::rows::{Row, Rows};
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

/// Statements' counts and the time of the last, by guard, source, minute, and whether they changed anything. So a
/// feed's last write and its last change are both kept exactly.
#[derive(Default)]
pub struct Sums(BTreeMap<(i64, String, i64, bool), (Timestamp, Counts)>);

impl Sums {
    pub fn add(&mut self, guard: i64, block: &Block<'_>) {
        for (at, source, sparse) in block.counts() {
            let group = (guard, allocated(source), at.0.div_euclid(Span::MINUTE.0), Counts::any_changed(sparse));
            let (last, sum) = self.0.entry(group).or_insert_with(|| (at, Counts::default()));
            *last = at.max(*last);
            sum.add(sparse);
        }
    }

    /// Adds a guard's recent writes, as the calling statement sees them.
    fn add_recent(&mut self, guard: i64) -> Result<()> {
        let (table, mut scratch) = (Table::own("recent_write")?, Scratch::new());
        let mut cursor = table.stable_cursor("recent_write_pkey", 1)?;
        cursor.seek(&[guard.into()]);
        let mut add =
            |row: Row<'_>| Block::read(row.get("last_at")?, row.get("block")?).map(|one| self.add(guard, &one));
        while scratch.run(|memory| cursor.next(memory).map(&mut add)).transpose()?.is_some() {}
        Ok(())
    }

    /// Lends each sum as a row of `write_count`.
    fn each(&self, mut take: impl FnMut(&Fields<'_>)) {
        for ((guard, source, ..), (at, counts)) in &self.0 {
            let (columns, lag) = (counts.columns().collect::<Vec<_>>(), Span(counts.lag).as_seconds());
            let (source, id) = (Some(source.as_str()).filter(|source| !source.is_empty()), unique_id());
            let mut row: Vec<(&str, &dyn ToValue)> = vec![("guard_id", guard), ("at", at)];
            row.extend(columns.iter().map(|(name, count)| (*name, count as _)));
            row.extend_from_slice(&[("lag", &lag), ("source", &source), ("id", &id)]);
            take(&row);
        }
    }

    pub fn store(&self) -> Result<()> {
        let table = Heap::open("write_count")?;
        self.each(|row| _ = table.insert(row));
        Ok(())
    }
}

/// The recent counts of one guard, or of all whose totals the current user may read.
#[pg_extern(sql = false)]
fn recent_counts(call: Call<'_>, guard: Option<i64>) -> SqlResult<Rows<'_>> {
    let sql = "SELECT guard_id FROM freshness.guard_claim k WHERE guard_id = coalesce($1, guard_id)
               AND (SELECT true FROM freshness.recent_write w WHERE w.guard_id = k.guard_id ORDER BY last_at LIMIT 1)";
    let (mut sums, mut rights) = (Sums::default(), ReadRights::default());
    for guard in as_extension_owner(|| Query::stable(sql).bind(guard).map(|row| row.get(0)))? {
        if rights.may_read_totals(guard)? {
            sums.add_recent(guard)?;
        }
    }
    let mut output = Rows::new(call);
    sums.each(|row| output.push(&row.iter().map(|field| field.1).collect::<Vec<_>>()));
    Ok(output)
}

/// Whether any write to a guard's table has been a duplicate.
pub fn any_duplicate(guard: i64) -> Result<bool> {
    let sql = "SELECT FROM freshness.write_count WHERE guard_id = $1 AND duplicate > 0 LIMIT 1";
    if as_extension_owner(|| Query::stable(sql).bind(guard).run()) > 0 {
        return Ok(true);
    }
    let mut sums = Sums::default();
    sums.add_recent(guard)?;
    Ok(sums.0.values().any(|(_, counts)| counts.outcomes.of(Outcome::Duplicate) > 0))
}

#[pg_extern(sql = false)]
fn next_id() -> i64 {
    unique_id()
}
