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
use crate::pg::sys::origin::Origin;
use crate::pg::sys::rows::Shape;
use crate::pg::sys::table::{Table, of_row_type};

const USUAL_NAMES: [&str; 4] = ["observed_at", "source_as_of", "valid_until", "tombstoned"];

pub struct Layout {
    /// The guarded table that the row is of, or is a view of.
    pub guard: Option<(Oid, Rc<Guard>)>,
    /// The places of the columns that are read; to pass just these costs far less than to build the row. They are the
    /// guard's `judged`, or else those of the usual names, and then any `class_versions`.
    pub places: Vec<usize>,
}

impl Layout {
    pub fn of(row_type: Oid, shape: Shape<'_>) -> Result<Self> {
        if let Some(table) = of_row_type(row_type).map(Table::open).transpose()?
            && let Some(layout) = Self::of_table(&table)?.map_or_else(|| Self::of_view(&table), |own| Ok(Some(own)))?
        {
            return Ok(layout);
        }
        let types = [Timestamp::type_oid(), Timestamp::type_oid(), Timestamp::type_oid(), bool::type_oid()];
        let usual = USUAL_NAMES.into_iter().zip(types).map(|(name, type_oid)| usual_column(shape, name, type_oid));
        let class_versions = shape.find(CLASS_VERSIONS).filter(|&column| shape.type_oid(column) == Json::type_oid());
        Ok(Self { guard: None, places: usual.chain(class_versions.map(Ok)).collect::<Result<_>>()? })
    }

    /// `None` if it has no guard.
    pub fn of_table(table: &Table) -> Result<Option<Self>> {
        let layout = |guard: Rc<Guard>| Self {
            places: guard.judged.iter().map(|column| column.index).collect(),
            guard: Some((table.oid(), guard)),
        };
        Ok(guard_of(table)?.map(layout))
    }

    /// A view's row as a value. It is looked up in the table, so it does not matter which scan each column is from.
    fn of_view(view: &Table) -> Result<Option<Self>> {
        let origin = |own: Option<_>| {
            own.map_or(Origin::Other, |(table, column)| Origin::Column { scan: Vec::new(), table, column })
        };
        Self::of_origins(view.shape(), &Vec::from_iter(view.origins()?.into_iter().map(origin)))
    }

    /// `None` unless the row shows, as they are, all the columns that matter of the table that its `observed_at` is
    /// from, and has no expiry or tombstone of its own making.
    pub fn of_origins(shape: Shape<'_>, origins: &[Origin]) -> Result<Option<Self>> {
        let named = |names: &'static [&str]| {
            shape
                .columns()
                .filter(move |&place| names.contains(&shape.name(place)))
                .filter_map(|place| origins.get(place))
        };
        let Some(Origin::Column { scan, table, .. }) =
            named(&USUAL_NAMES[..1]).chain(origins).find(|&origin| *origin != Origin::Null)
        else {
            return Ok(None);
        };
        let column_of = |origin: &Origin| match origin {
            Origin::Column { scan: own, table: of, column } if (own, of) == (scan, table) => Some(*column),
            _ => None,
        };
        if named(&USUAL_NAMES).any(|origin| column_of(origin).is_none() && *origin != Origin::Null) {
            return Ok(None);
        }
        let Some(Self { guard, places }) = Self::of_table(&Table::open(*table)?)? else { return Ok(None) };
        let shown = |column| origins.iter().position(|origin| column_of(origin) == Some(column));
        Ok(places.into_iter().map(shown).collect::<Option<_>>().map(|places| Self { guard, places }))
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
