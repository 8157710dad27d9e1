//! Where a row keeps the four columns that a verdict reads.

use crate::model::error::{Kind, Result};
use crate::model::time::Timestamp;
use crate::model::verdict::rule::Observation;
use crate::pg::guard::lookup::guard_of;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::{IntoDatum, Oid, base_type, type_name};
use crate::pg::sys::rows::Shape;
use crate::pg::sys::table::{Table, of_row_type};

const USUAL_NAMES: [&str; 4] = ["observed_at", "source_as_of", "valid_until", "tombstoned"];

/// The places of `observed_at`, `source_as_of`, `valid_until` and the tombstone. A guarded table may lack some.
#[derive(Clone, Copy)]
pub struct Layout([Option<usize>; 4]);

impl Layout {
    /// A row that holds just the four, in order.
    pub const PLAIN: Self = Self([Some(0), Some(1), Some(2), Some(3)]);

    /// By its table's guard, or else by the usual names.
    pub fn of(row_type: Oid, shape: Shape<'_>) -> Result<Self> {
        let table = of_row_type(row_type).map(Table::open).transpose()?;
        if let Some(guard) = table.as_ref().map(guard_of).transpose()?.flatten() {
            let columns = [
                Some(&guard.observed_at),
                guard.source_as_of.as_ref(),
                guard.valid_until.as_ref(),
                guard.tombstone.as_ref(),
            ];
            return Ok(Self(columns.map(|column| column.map(|column| column.index))));
        }
        let mut layout = Self([None; 4]);
        for ((place, name), type_oid) in layout.0.iter_mut().zip(USUAL_NAMES).zip(types()) {
            *place = Some(usual_column(shape, name, type_oid)?);
        }
        Ok(layout)
    }

    /// Each column's place, and the type that it is read as.
    pub fn columns(self) -> [(Option<usize>, Oid); 4] {
        std::array::from_fn(|n| (self.0[n], types()[n]))
    }

    pub fn read(self, row: Cells<'_>) -> Result<Observation> {
        let time = |column: Option<usize>| column.map_or(Ok(None), |column| row.value(column).get());
        let [observed_at, source_as_of, valid_until, tombstone] = self.0;
        Ok(Observation {
            observed_at: time(observed_at)?,
            source_as_of: time(source_as_of)?,
            valid_until: time(valid_until)?,
            tombstoned: tombstone.map_or(Ok(None), |column| row.value(column).get())? == Some(true),
        })
    }
}

fn types() -> [Oid; 4] {
    [Timestamp::type_oid(), Timestamp::type_oid(), Timestamp::type_oid(), bool::type_oid()]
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
