//! How a row that was handed over as a value stands to its table's. Anyone can make up a row with a key that they may
//! not read, so it is looked up as the current user.

use super::layout::Mapping;
use crate::model::error::Result;
use crate::pg::guard::access::ReadRights;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::shards;
use crate::pg::sys::spi::Query;
use crate::pg::sys::table::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Provenance {
    /// It agrees with the table's row in each of the guard's columns that it has.
    Stored,
    /// It was read earlier, or altered, so a watermark says nothing of it.
    Outdated,
    Absent,
    /// The current user may not read the table, or row-level security hides its key, or it may be a child table's.
    Withheld,
}

pub struct Found {
    pub provenance: Provenance,
    /// The stored row's, if it was looked up.
    pub source: Option<String>,
}

impl From<Provenance> for Found {
    #[inline(always)]
    fn from(provenance: Provenance) -> Self {
        Self { provenance, source: None }
    }
}

/// Looks up the rows of one mapping, for one statement.
#[derive(Default)]
pub struct Finder {
    rights: ReadRights,
    is_sharded: Option<bool>,
    sql: Option<String>,
}

impl Finder {
    /// Whether the current user may read every row.
    pub fn sees_all(&mut self, mapping: &Mapping) -> Result<bool> {
        self.rights.may_read(mapping.guard.id(), None)
    }

    #[inline(never)]
    pub fn find<'a>(&mut self, mapping: &Mapping, row: &impl Columns<'a>) -> Result<Found> {
        let guard = &*mapping.guard;
        if !self.rights.has_grants(guard.id())? {
            return Ok(Provenance::Withheld.into());
        }
        let table = Table::open(mapping.table)?;
        let may_be_hidden = table.has_row_security() || table.has_child_tables();
        // A query on a shard may not start one on its distributed table.
        let is_sharded = self.is_sharded.map_or_else(|| shards::is_sharded(table.oid()), Ok)?;
        if *self.is_sharded.insert(is_sharded) {
            return Ok(if may_be_hidden { Provenance::Withheld } else { Provenance::Outdated }.into());
        }
        let sql = self.sql.get_or_insert_with(|| {
            let names = Vec::from_iter(guard.judged.iter().map(Column::sql_name)).join(", ");
            format!("SELECT {names} FROM {} WHERE {}", table.sql_name_as_referenced(), guard.key_condition())
        });
        let query = guard.key.iter().fold(Query::stable(sql), |query, column| query.bind(row.get(column)));
        let found = query.first(|stored| {
            let (mut is_same, mut source) = (true, None);
            for (place, column) in guard.judged.iter().enumerate() {
                is_same &= !mapping.has(column) || column.kind.same(row.get(column), stored.value(place));
                if guard.source.as_ref().is_some_and(|source| source.is(column)) {
                    source = Some(column.source_text(stored.value(place))?.into_owned());
                }
            }
            Ok(Found { provenance: if is_same { Provenance::Stored } else { Provenance::Outdated }, source })
        })?;
        Ok(found.unwrap_or_else(|| if may_be_hidden { Provenance::Withheld } else { Provenance::Absent }.into()))
    }
}
