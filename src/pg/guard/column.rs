//! A column of a guarded table, and rows as the guard reads them.

use std::borrow::Cow;

use crate::model::error::{Kind, Result};
use crate::model::guard::settings::CLASS_VERSIONS;
use crate::model::guard::wall_clock;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::{IntoDatum, Value, WallClock};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::table::Table;
use crate::pg::sys::text::quote_identifier;
use crate::pg::sys::types::{Family, Type};
use crate::pg::sys::zone::TimeZone;

#[derive(Clone)]
pub struct Column {
    /// Its place in this table; partitions and restored tables number theirs differently.
    pub index: usize,
    pub name: String,
    pub kind: Type,
    pub not_null: bool,
    /// The zone of a column of type `timestamp`, if the guard has one.
    pub zone: Option<TimeZone>,
}

/// A row of a guarded table, stored or on its way.
pub trait Columns<'a> {
    fn get(&self, column: &Column) -> Value<'a>;

    /// The value of a time column, if the table has the column.
    #[inline]
    fn time(&self, column: Option<&Column>) -> Result<Option<Timestamp>> {
        column.map_or(Ok(None), |column| column.instant(self.get(column)))
    }

    #[inline]
    fn same(&self, other: &impl Columns<'a>, column: &Column) -> bool {
        column.kind.same(self.get(column), other.get(column))
    }
}

impl<'a> Columns<'a> for Cells<'a> {
    #[inline]
    fn get(&self, column: &Column) -> Value<'a> {
        self.value(column.index)
    }
}

impl Column {
    pub fn at(table: &Table, index: usize) -> Self {
        let (name, not_null) = (table.shape().name(index).to_owned(), table.traits(index).not_null);
        Self { index, name, kind: Type::of(table.shape(), index), not_null, zone: None }
    }

    pub fn find(table: &Table, name: &str, role: &str) -> Result<Self> {
        table.shape().find(name).map(|index| Self::at(table, index)).ok_or_else(|| {
            let hint = match role {
                "tombstone" => "Add \"tombstoned boolean not null default false\", name another column such as deleted_at, or pass tombstone => '' to let DELETE really delete.".to_owned(),
                CLASS_VERSIONS => format!("Patches need it. Add \"{CLASS_VERSIONS} jsonb\" to the table."),
                _ => format!("Name one of the table's columns in the {role} argument."),
            };
            Kind::UndefinedColumn.error(format!("column \"{name}\" of table \"{}\" does not exist", table.name())).hint(hint)
        })
    }

    /// A boolean that rows may bring though the table has no such column. It has no place in a row.
    pub fn flag(name: &str) -> Self {
        let kind = Type::bare(bool::type_oid());
        Self { index: usize::MAX, name: name.to_owned(), kind, not_null: false, zone: None }
    }

    /// The same column, taking any value of its domain's base type.
    pub fn without_domain(&self) -> Self {
        Self { kind: self.kind.without_domain(), ..self.clone() }
    }

    pub fn in_zone(self, zone: Option<TimeZone>) -> Self {
        Self { zone: zone.filter(|_| self.kind.family() == Family::Timestamp), ..self }
    }

    pub fn sql_name(&self) -> String {
        quote_identifier(&self.name)
    }

    #[inline]
    pub fn is(&self, other: &Self) -> bool {
        self.index == other.index
    }

    /// The instant that a value of this time column stands for.
    #[inline]
    pub fn instant(&self, value: Value<'_>) -> Result<Option<Timestamp>> {
        let Some(zone) = &self.zone else { return value.get() };
        Ok(value.get::<Option<WallClock>>()?.map(|shown| wall_clock::instant(shown.0, zone)))
    }

    /// An instant as a value of this time column.
    #[inline]
    pub fn value_at<'a>(&self, instant: Option<Timestamp>) -> Value<'a> {
        match &self.zone {
            None => instant.into(),
            Some(zone) => instant.map(|instant| WallClock(wall_clock::shown(instant, zone))).into(),
        }
    }

    /// Whether a value of this tombstone column, a flag or the time of the delete, says that its row is live.
    #[inline]
    pub fn says_live(&self, value: Value<'_>) -> Result<bool> {
        Ok(value.is_null() || self.kind.family() == Family::Bool && !value.get::<bool>()?)
    }

    /// The same test in SQL, of the row with this alias.
    pub fn live_condition(&self, alias: &str) -> String {
        let test = if self.kind.family() == Family::Bool { "IS NOT TRUE" } else { "IS NULL" };
        format!("({alias}.{} {test})", self.sql_name())
    }

    /// The value of this tombstone column for a live row, or for one that died at that time.
    #[inline]
    pub fn presence<'a>(&self, died: Option<Timestamp>) -> Value<'a> {
        if self.kind.family() == Family::Bool { died.is_some().into() } else { self.value_at(died) }
    }

    /// A value of the source column as text; empty for NULL.
    #[inline]
    pub fn source_text<'a>(&self, value: Value<'a>) -> Result<Cow<'a, str>> {
        Ok(match self.kind.family() {
            Family::Integer => Cow::Owned(self.kind.portable_text(value)?.unwrap_or_default()),
            Family::Text => Cow::Borrowed(value.get::<Option<&str>>()?.unwrap_or_default()),
            _ => Cow::Owned(memory::with_current(|memory| {
                self.kind.key_json(memory, value).map(|json| json.unquoted().unwrap_or_default().into_owned())
            })?),
        })
    }

    /// Refuses a column whose type or kind does not suit its role.
    pub(super) fn check(&self, table: &Table, role: &str) -> Result<()> {
        use Family::{Bool, Integer, Lsn, Numeric, Timestamp, Timestamptz};
        let (family, traits) = (self.kind.family(), table.traits(self.index));
        let refuse = |kind: Kind, what: &str, hint: &str| {
            Err(kind.error(format!("{role} column \"{}\" {what}", self.name)).hint(hint))
        };
        let is_time = matches!(family, Timestamptz | Timestamp);
        let (suits, hint) = match role {
            "fields" => (true, ""),
            "key" | "source_column" => (
                self.kind.has_one_spelling(),
                "Equal values must be spelled alike: use an integer, numeric, uuid, date, enum, or text with a deterministic collation.",
            ),
            CLASS_VERSIONS => (self.kind.oid() == Json::type_oid(), "Use a jsonb column."),
            _ if family == Timestamp && self.zone.is_none() => {
                (false, "Say which zone its times are in, such as time_zone => 'UTC', or use timestamptz.")
            }
            "version" | "epoch" => (
                is_time || matches!(family, Integer | Numeric | Lsn),
                "Use an integer, numeric, timestamptz or pg_lsn column.",
            ),
            "tombstone" => (
                (family == Bool || is_time && !traits.not_null) && !self.kind.is_domain(),
                "Use a boolean column, or a time that is null while the row is live.",
            ),
            _ => (is_time && !self.kind.is_domain(), "Use a timestamptz column."),
        };
        if !suits {
            refuse(Kind::DatatypeMismatch, &format!("cannot be of type {}", self.kind.name()), hint)
        } else if traits.generated {
            refuse(
                Kind::InvalidTableDefinition,
                "cannot be generated",
                "It is computed after the guard has decided. Name the columns that it is made from.",
            )
        } else if role == "key" && !traits.not_null {
            refuse(
                Kind::InvalidTableDefinition,
                "must be NOT NULL",
                "Two rows with a null key would never meet. Set it NOT NULL.",
            )
        } else {
            Ok(())
        }
    }
}

/// `{"column": value}` for these columns of a row.
pub fn object_of<'m, 'a, 'c>(
    memory: Memory<'m>,
    row: &impl Columns<'a>,
    columns: impl IntoIterator<Item = &'c Column>,
) -> Result<Json<'m>> {
    let member = |column: &'c Column| Ok((column.name.as_str(), column.kind.stored_json(memory, row.get(column))?));
    Ok(Json::object(memory, columns.into_iter().map(member).collect::<Result<Vec<_>>>()?))
}
