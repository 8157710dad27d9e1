//! Where a row keeps what a verdict reads.

use std::rc::Rc;

use crate::model::error::{Kind, Result};
use crate::model::guard::settings::CLASS_VERSIONS;
use crate::model::time::Timestamp;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup::guard_of;
use crate::pg::sys::datum::{IntoDatum, Oid, Value, base_type, type_name};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Shape;
use crate::pg::sys::table::{Table, of_row_type};

const USUAL_NAMES: [&str; 4] = ["observed_at", "source_as_of", "valid_until", "tombstoned"];

#[derive(Clone)]
pub enum Layout {
    /// A row of this table, by its guard.
    Guarded(Oid, Rc<Guard>),
    /// Any other row, by the usual names: the places of its three times, its tombstone, and any `class_versions`.
    Usual(Vec<usize>),
}

impl Layout {
    pub fn of(row_type: Oid, shape: Shape<'_>) -> Result<Self> {
        if let Some(layout) = of_row_type(row_type).map(Self::of_table).transpose()?.flatten() {
            return Ok(layout);
        }
        let types = [Timestamp::type_oid(), Timestamp::type_oid(), Timestamp::type_oid(), bool::type_oid()];
        let usual = USUAL_NAMES.into_iter().zip(types).map(|(name, type_oid)| usual_column(shape, name, type_oid));
        let class_versions = shape.find(CLASS_VERSIONS).filter(|&column| shape.type_oid(column) == Json::type_oid());
        usual.chain(class_versions.map(Ok)).collect::<Result<_>>().map(Self::Usual)
    }

    /// `None` if it has no guard.
    pub fn of_table(table: Oid) -> Result<Option<Self>> {
        Ok(guard_of(&Table::open(table)?)?.map(|guard| Self::Guarded(table, guard)))
    }

    /// The places of the columns that are read. To pass just these costs far less than to build the row.
    pub fn places(&self) -> Vec<usize> {
        match self {
            Self::Guarded(_, guard) => guard.judged.iter().map(|column| column.index).collect(),
            Self::Usual(places) => places.clone(),
        }
    }
}

/// A row that has only those columns, in that order.
pub struct Picked<'g, Pick>(pub &'g Guard, pub Pick);

impl<'a, Pick: Fn(usize) -> Value<'a>> Columns<'a> for Picked<'_, Pick> {
    #[inline(always)]
    fn get(&self, column: &Column) -> Value<'a> {
        self.1(self.0.judged_places[column.index])
    }
}

/// Finds a column of a row that has no guard. Taking a missing one for NULL could pass a tombstone as fresh.
fn usual_column(shape: Shape<'_>, name: &str, type_oid: Oid) -> Result<usize> {
    let mut named = shape.columns().filter(|&column| shape.name(column) == name);
    match (named.next(), named.next()) {
        (Some(column), None) if base_type(shape.type_oid(column)) == type_oid => Ok(column),
        (Some(column), None) => {
            let (found, wanted) = (type_name(shape.type_oid(column)), type_name(type_oid));
            let hint = match name {
                "tombstoned" => "Give it as a boolean that is true for a withdrawn row.",
                _ => "Use timestamptz, or convert it with AT TIME ZONE: its meaning depends on the connection's zone.",
            };
            Err(Kind::DatatypeMismatch.error(format!("column \"{name}\" is of type {found}, not {wanted}")).hint(hint))
        }
        (Some(_), Some(_)) => Err(Kind::AmbiguousColumn
            .error(format!("the row has more than one column \"{name}\""))
            .hint("Judge each table of a join by its own alias, and take the greatest verdict.")),
        (None, _) => Err(Kind::UndefinedColumn.error(format!("the row has no column \"{name}\"")).hint(
            "Pass a guarded table's alias, or a row with observed_at, source_as_of, valid_until and tombstoned.",
        )),
    }
}
