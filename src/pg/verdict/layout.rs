//! Where a row keeps what a verdict reads, and which guarded tables it may be from.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::model::error::{Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::settings::CLASS_VERSIONS;
use crate::model::time::Timestamp;
use crate::model::verdict::name_map::fold;
use crate::model::verdict::rule::Observation;
use crate::pg::guard::class_versions;
use crate::pg::guard::column::{Column, Columns};
use crate::pg::guard::layout::Guard;
use crate::pg::guard::lookup::{guard_of, required_anywhere};
use crate::pg::sys::datum::{FromDatum, IntoDatum, Oid, Value, base_type, type_name};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Shape;
use crate::pg::sys::table::Table;

pub const USUAL_NAMES: [&str; 4] = ["observed_at", "source_as_of", "valid_until", "tombstoned"];

pub enum Layout {
    /// It is from no guarded table.
    Usual(Usual),
    /// It is a row of one guarded table, or shows all of one that matters.
    Guarded(Mapping),
    Derived(Derived),
}

/// The places of the columns that have the usual names and types. Only a guard can say that one is not needed.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Usual {
    pub places: [Option<usize>; 4],
    pub class_versions: Option<usize>,
}

/// Where a row has the columns of one guarded table.
#[derive(Clone)]
pub struct Mapping {
    pub table: Oid,
    pub guard: Rc<Guard>,
    /// For each of the table's columns.
    pub places: Vec<Option<usize>>,
}

/// A row that has times of its own, and that one or more guarded tables may lie behind.
pub struct Derived {
    pub usual: Usual,
    /// The guarded tables that it may be from.
    pub suspects: Vec<Mapping>,
    pub may_be_unguarded: bool,
    /// Whether it could not be traced, so that its suspects and their columns were found by name.
    pub is_guess: bool,
}

impl Usual {
    /// Taking a missing column for NULL could pass a tombstone as fresh, so all four must be there.
    pub fn find(shape: Shape<'_>) -> Result<Self> {
        let mut places = [None; 4];
        for (number, place) in places.iter_mut().enumerate() {
            *place = Some(usual_column(shape, USUAL_NAMES[number], usual_types()[number])?);
        }
        let class_versions = shape.find(CLASS_VERSIONS).filter(|&column| shape.type_oid(column) == Json::type_oid());
        Ok(Self { places, class_versions })
    }

    /// With no class, it is the oldest that counts.
    #[inline(always)]
    pub fn observe<'a>(&self, pick: impl Fn(usize) -> Value<'a>, field_class: Option<&str>) -> Result<Observation> {
        let [observed_at, source_as_of, valid_until, tombstoned] = self.places;
        let mut dates = Dates { observed_at: get(&pick, observed_at)?, source_as_of: get(&pick, source_as_of)? };
        if let Some(place) = self.class_versions {
            dates = class_versions::dates_by_name(pick(place), field_class.map(fold).as_deref())?.unwrap_or(dates);
        }
        let tombstoned = get(&pick, tombstoned)? == Some(true);
        Ok(Observation { valid_until: get(&pick, valid_until)?, tombstoned, ..Observation::of(dates) })
    }

    /// The places of all that it reads.
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        self.places.into_iter().chain([self.class_versions]).flatten()
    }
}

#[inline(always)]
fn get<'a, T: FromDatum<'a>>(pick: &impl Fn(usize) -> Value<'a>, place: Option<usize>) -> Result<Option<T>> {
    match place {
        Some(place) => pick(place).get(),
        None => Ok(None),
    }
}

impl Mapping {
    /// For a row that has none of the table's columns yet. `None` if the table has no guard.
    pub fn empty(table: &Table) -> Result<Option<Self>> {
        Ok(guard_of(table)?.map(|guard| Self { table: table.oid(), guard, places: vec![None; table.shape().len()] }))
    }

    /// For the table's own rows.
    pub fn whole(table: &Table) -> Result<Option<Self>> {
        let whole = |empty: Self| Self { places: (0..empty.places.len()).map(Some).collect(), ..empty };
        Ok(Self::empty(table)?.map(whole))
    }

    /// The same, for a table that must have a guard.
    pub fn required(table: &Table) -> Result<Self> {
        let places = (0..table.shape().len()).map(Some).collect();
        Ok(Self { table: table.oid(), guard: required_anywhere(table)?, places })
    }

    /// For the rows of a query that selects these of its columns.
    pub fn of_query(table: &Table, columns: &[&Column]) -> Result<Self> {
        let place = |index| columns.iter().position(|column| column.index == index);
        Ok(Self { places: (0..table.shape().len()).map(place).collect(), ..Self::required(table)? })
    }

    #[inline(always)]
    pub fn place(&self, column: &Column) -> Option<usize> {
        self.places[column.index]
    }

    #[inline]
    pub fn has(&self, column: &Column) -> bool {
        self.place(column).is_some()
    }

    pub fn has_key(&self) -> bool {
        self.guard.key.iter().all(|column| self.has(column))
    }

    /// Whether it has all that its guard reads. The version serves only to tell a copy from the stored row.
    pub fn is_complete(&self, is_from_table: bool) -> bool {
        self.guard.judged.iter().all(|column| self.has(column) || is_from_table && self.is_only_version(column))
    }

    pub fn is_only_version(&self, column: &Column) -> bool {
        let guard = &*self.guard;
        let mut others = guard.key.iter().chain([&guard.observed_at]).chain(&guard.source_as_of);
        column.is(&guard.version) && !others.any(|other| other.is(column))
    }

    /// The quickest way to read its rows, if the guard's columns are of the usual types and it takes no patches.
    pub fn usual(&self) -> Option<Usual> {
        let roles = self.roles();
        let is_usual =
            |(role, type_oid): (Option<&Column>, Oid)| role.is_none_or(|column| column.kind.oid() == type_oid);
        let is_quick = self.guard.patches.is_none() && roles.into_iter().zip(usual_types()).all(is_usual);
        is_quick.then(|| Usual { places: roles.map(|column| self.place(column?)), class_versions: None })
    }

    /// The guard's columns that do the work of those with the usual names.
    pub fn roles(&self) -> [Option<&Column>; 4] {
        let guard = &*self.guard;
        [Some(&guard.observed_at), guard.source_as_of.as_ref(), guard.valid_until.as_ref(), guard.tombstone.as_ref()]
    }

    /// The row that `pick` gives by place, as one of the table's. A column that it lacks is NULL.
    #[inline(always)]
    pub fn row<'a>(&self, pick: impl Fn(usize) -> Value<'a>) -> impl Columns<'a> {
        Picked(&self.places, pick)
    }
}

struct Picked<'m, Pick>(&'m [Option<usize>], Pick);

impl<'a, Pick: Fn(usize) -> Value<'a>> Columns<'a> for Picked<'_, Pick> {
    #[inline(always)]
    fn get(&self, column: &Column) -> Value<'a> {
        match self.0[column.index] {
            Some(place) => self.1(place),
            None => Value::null(column.kind.oid()),
        }
    }
}

fn usual_types() -> [Oid; 4] {
    [Timestamp::type_oid(), Timestamp::type_oid(), Timestamp::type_oid(), bool::type_oid()]
}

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
