//! Foreign keys, from the relation cache: a trigger needs them in each statement.

use pgrx::pg_sys;

use super::composite::nodes;
use super::datum::Oid;
use super::error::protect;
use super::table::Table;
use super::text;

/// A foreign key from one table to another.
pub struct ForeignKey {
    /// Each referencing column, and the column that it refers to.
    pub columns: Vec<(usize, usize)>,
    /// `column = $1 AND …` on the referenced table, by the key's own operators, and safe under any `search_path`.
    pub condition: String,
}

/// A table's foreign keys, as PostgreSQL describes them.
fn keys_of(table: &Table) -> Vec<pg_sys::ForeignKeyCacheInfo> {
    // SAFETY: the list belongs to the cache, so its entries are copied before any look-up can rebuild it.
    unsafe { nodes(pg_sys::RelationGetFKeyList(table.raw())).map(|key| *key.cast()).collect() }
}

/// The columns that are part of any of a table's foreign keys.
pub fn referencing_columns(table: &Table) -> Vec<usize> {
    keys_of(table).iter().flat_map(|key| &key.conkey[..key.nkeys as usize]).map(|&number| number as usize - 1).collect()
}

/// The tables that a table's foreign keys refer to. A key to a partitioned table has a twin for each partition, which
/// is left out.
pub fn referenced_tables(table: &Table) -> Vec<Oid> {
    unsafe extern "C-unwind" {
        fn get_partition_parent(partition: Oid, even_if_detached: bool) -> Oid;
    }
    let all: Vec<Oid> = keys_of(table).iter().map(|key| key.confrelid).collect();
    // SAFETY: catalog look-ups; a partition has a parent.
    let is_twin = |oid| unsafe {
        pg_sys::get_rel_relispartition(oid) && all.contains(&protect(|| get_partition_parent(oid, true)))
    };
    all.iter().copied().filter(|&oid| !is_twin(oid)).collect()
}

/// Every foreign key from `from` to `to`.
pub fn between(from: &Table, to: &Table) -> Vec<ForeignKey> {
    let describe = |key: &pg_sys::ForeignKeyCacheInfo| {
        let columns: Vec<_> =
            (0..key.nkeys as usize).map(|n| (key.conkey[n] as usize - 1, key.confkey[n] as usize - 1)).collect();
        let equal = |(n, &(referencing, referenced)): (usize, &(usize, usize))| {
            let name = text::quote_identifier(to.shape().name(referenced));
            let column = (name.as_str(), to.shape().type_oid(referenced));
            comparison(column, key.conpfeqop[n], (&format!("${}", n + 1), from.shape().type_oid(referencing)))
        };
        ForeignKey { condition: columns.iter().enumerate().map(equal).collect::<Vec<_>>().join(" AND "), columns }
    };
    keys_of(from).iter().filter(|key| key.confrelid == to.oid()).map(describe).collect()
}

/// SQL that applies exactly this operator to two expressions, each given with its type.
fn comparison(left: (&str, Oid), operator: Oid, right: (&str, Oid)) -> String {
    // SAFETY: C strings in; the buffer then holds one.
    unsafe {
        let (sql, texts) = (pg_sys::makeStringInfo(), [left.0, right.0].map(text::c_string));
        pg_sys::generate_operator_clause(sql, texts[0], left.1, operator, texts[1], right.1);
        text::from_c((*sql).data)
    }
}
