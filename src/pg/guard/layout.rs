//! A guard's settings, resolved against one table's columns.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::beside::Horizons;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::settings::Settings;
use crate::model::time::Timestamp;
use crate::pg::sys::cells::Cells;
use crate::pg::sys::datum::{IntoDatum, Oid, Value};
use crate::pg::sys::index::Index;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::table::Table;
use crate::pg::sys::text::quote_identifier;
use crate::pg::sys::types::{Family, Type};

#[derive(Clone)]
pub struct Column {
    /// Its place in this table; partitions and restored tables number theirs differently.
    pub index: usize,
    pub name: String,
    pub kind: Type,
    not_null: bool,
}

/// A row of a guarded table, stored or on its way.
pub trait Columns<'a> {
    fn get(&self, column: &Column) -> Value<'a>;

    /// The value of a time column, if the table has the column.
    #[inline]
    fn time(&self, column: Option<&Column>) -> Result<Option<Timestamp>> {
        column.map_or(Ok(None), |column| self.get(column).get())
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

pub struct Guard {
    pub settings: Settings,
    pub key: Vec<Column>,
    pub version: Column,
    pub epoch: Option<Column>,
    pub source: Option<Column>,
    pub observed_at: Column,
    pub source_as_of: Option<Column>,
    pub valid_until: Option<Column>,
    pub tombstone: Option<Column>,
    /// Each field class and its feed columns.
    pub classes: Vec<(String, Vec<Column>)>,
    /// What a version stands for: the feed columns, and the source column if it is not in the key.
    pub values: Vec<Column>,
    /// Columns that are free to edit, less generated ones.
    pub local: Vec<Column>,
    /// Columns in which a NULL may break a constraint.
    pub required: Vec<Column>,
    pub index: Rc<Index>,
    /// The text of a batch's statement, once `batch` has built it.
    pub(super) upsert: OnceCell<String>,
    pub(super) horizons: RefCell<Horizons>,
    /// The table that the guard was installed on, once `claim` has checked it. This may be its partition.
    pub(super) target: Cell<Option<Oid>>,
}

impl Column {
    pub fn at(table: &Table, index: usize) -> Self {
        let (name, not_null) = (table.shape().name(index).to_owned(), table.traits(index).not_null);
        Self { index, name, kind: Type::of(table.shape(), index), not_null }
    }

    pub fn find(table: &Table, name: &str, role: &str) -> Result<Self> {
        table.shape().find(name).map(|index| Self::at(table, index)).ok_or_else(|| {
            let hint = match role {
                "tombstone" => "Add \"tombstoned boolean not null default false\", name another column, or pass tombstone => '' to let DELETE really delete.".to_owned(),
                _ => format!("Name one of the table's columns in the {role} argument."),
            };
            Kind::UndefinedColumn.error(format!("column \"{name}\" of table \"{}\" does not exist", table.name())).hint(hint)
        })
    }

    /// A boolean that rows may bring though the table has no such column. It has no place in a row.
    pub fn flag(name: &str) -> Self {
        Self { index: usize::MAX, name: name.to_owned(), kind: Type::bare(bool::type_oid()), not_null: false }
    }

    /// The same column, taking any value of its domain's base type.
    pub fn without_domain(&self) -> Self {
        Self { kind: self.kind.without_domain(), ..self.clone() }
    }

    pub fn sql_name(&self) -> String {
        quote_identifier(&self.name)
    }

    /// Refuses a column whose type or kind does not suit its role.
    fn check(&self, table: &Table, role: &str) -> Result<()> {
        use Family::{Bool, Integer, Lsn, Numeric, Timestamp, Timestamptz};
        let (family, traits) = (self.kind.family(), table.traits(self.index));
        let refuse = |kind: Kind, what: &str, hint: &str| {
            Err(kind.error(format!("{role} column \"{}\" {what}", self.name)).hint(hint))
        };
        let (suits, hint) = match role {
            "fields" => (true, ""),
            "key" | "source_column" => (
                self.kind.has_one_spelling(),
                "Equal values must be spelled alike: use an integer, numeric, uuid, date, enum, or text with a deterministic collation.",
            ),
            _ if family == Timestamp => {
                (false, "Its meaning would change with the connection's time zone. Use timestamptz.")
            }
            "version" | "epoch" => (
                matches!(family, Integer | Numeric | Timestamptz | Lsn),
                "Use an integer, numeric, timestamptz or pg_lsn column.",
            ),
            "tombstone" => (family == Bool && !self.kind.is_domain(), "Use a boolean column."),
            _ => (family == Timestamptz && !self.kind.is_domain(), "Use a timestamptz column."),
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

impl Guard {
    pub fn resolve(table: &Table, settings: Settings) -> Result<Self> {
        for (role, name) in settings.columns() {
            let column = Column::find(table, name, role)?;
            if let Some(was) = settings.types.get(name).filter(|&was| *was != column.kind.name()) {
                return Err(Kind::DatatypeMismatch
                    .error(format!("column \"{name}\" was {was} and is now {}", column.kind.name())));
            }
            column.check(table, role)?;
        }
        if let Some(name) = settings.absent.iter().find(|name| table.shape().find(name).is_some()) {
            return Err(Kind::InvalidTableDefinition.error(format!("column \"{name}\" was added since")));
        }
        let find = |name: &String| Column::find(table, name, "fields");
        let find_all = |names: &[String]| names.iter().map(find).collect::<Result<Vec<_>>>();
        let optional = |name: &Option<String>| name.as_ref().map(find).transpose();
        let all: Vec<Column> = table.shape().columns().map(|index| Column::at(table, index)).collect();

        let mut classes = Vec::new();
        for (class, names) in &settings.fields {
            classes.push((class.clone(), find_all(names)?));
        }
        let mut local = Vec::new();
        for column in all.iter().filter(|column| !settings.columns().any(|(_, name)| name == column.name)) {
            let traits = table.traits(column.index);
            match &settings.local {
                _ if traits.generated => {}
                Some(known) if !traits.identity && !known.contains(&column.name) => {
                    classes.push((column.name.to_lowercase(), vec![column.clone()]))
                }
                _ => local.push(column.clone()),
            }
        }
        let source = optional(&settings.source_column)?;
        let loose_source = source.iter().filter(|source| !settings.key.contains(&source.name));
        let values: Vec<Column> =
            classes.iter().flat_map(|(_, columns)| columns).chain(loose_source).cloned().collect();

        // A CHECK, or a generated column that is NOT NULL, may rule out a NULL in any feed column.
        let traits = |column: &Column| table.traits(column.index);
        let checked = table.has_checks() || all.iter().map(traits).any(|traits| traits.generated && traits.not_null);
        let required =
            |(column, feed): &(&Column, bool)| traits(column).not_null || column.kind.is_domain() || checked && *feed;
        let candidates = values.iter().map(|column| (column, true)).chain(local.iter().map(|column| (column, false)));
        let required = candidates.filter(required).map(|(column, _)| column.clone()).collect();

        let key = find_all(&settings.key)?;
        let on_key = |index: &Rc<Index>| {
            index.columns().len() == key.len() && key.iter().all(|column| index.columns().contains(&column.index))
        };
        Ok(Self {
            index: table.unique_indexes().into_iter().find(on_key).ok_or_else(|| no_unique_key(table))?,
            version: find(&settings.version)?,
            epoch: optional(&settings.epoch)?,
            observed_at: find(&settings.observed_at)?,
            source_as_of: optional(&settings.source_as_of)?,
            valid_until: optional(&settings.valid_until)?,
            tombstone: optional(&settings.tombstone)?,
            upsert: OnceCell::new(),
            horizons: RefCell::default(),
            target: Cell::new(None),
            settings,
            key,
            source,
            classes,
            values,
            local,
            required,
        })
    }

    pub fn id(&self) -> i64 {
        self.settings.id
    }

    /// The names of each class's columns.
    pub fn field_names(&self) -> BTreeMap<String, Vec<String>> {
        let mut fields = BTreeMap::<String, Vec<String>>::new();
        for (class, columns) in &self.classes {
            fields.entry(class.clone()).or_default().extend(columns.iter().map(|column| column.name.clone()));
        }
        fields
    }

    /// Whether a poller's `observed_at` serves as the version.
    pub fn version_is_observed_at(&self) -> bool {
        self.version.index == self.observed_at.index
    }

    /// Whether `source_as_of` is NOT NULL.
    pub fn needs_source_as_of(&self) -> bool {
        self.source_as_of.as_ref().is_some_and(|column| column.not_null)
    }

    /// Whichever of `source_as_of` and `valid_until` are NOT NULL.
    pub fn required_times(&self) -> impl Iterator<Item = &Column> {
        self.source_as_of.iter().chain(&self.valid_until).filter(|column| column.not_null)
    }

    /// The epoch, if there is one, and the version.
    pub fn ordering_columns(&self) -> impl Iterator<Item = &Column> {
        self.epoch.iter().chain([&self.version])
    }

    /// Every column that a write sets, other than the key.
    pub fn written(&self) -> impl Iterator<Item = &Column> {
        let observed_at = Some(&self.observed_at).filter(|_| !self.version_is_observed_at());
        let bookkeeping =
            observed_at.into_iter().chain(&self.source_as_of).chain(&self.valid_until).chain(&self.tombstone);
        self.ordering_columns().chain(bookkeeping).chain(&self.values)
    }

    /// `key = $1 AND …`, safe under any `search_path`.
    pub fn key_condition(&self) -> String {
        let equal = |(n, column): (usize, &Column)| format!("{} OPERATOR(pg_catalog.=) ${}", column.sql_name(), n + 1);
        self.key.iter().enumerate().map(equal).collect::<Vec<_>>().join(" AND ")
    }

    #[inline]
    pub fn compare_versions<'a>(&self, left: &impl Columns<'a>, right: &impl Columns<'a>) -> Ordering {
        let compare = |column: &Column| column.kind.compare(left.get(column), right.get(column));
        self.epoch.as_ref().map_or(Ordering::Equal, compare).then_with(|| compare(&self.version))
    }

    #[inline]
    pub fn same_values<'a>(&self, left: &impl Columns<'a>, right: &impl Columns<'a>) -> bool {
        self.values.iter().all(|column| left.same(right, column))
    }

    #[inline]
    pub fn is_live<'a>(&self, row: &impl Columns<'a>) -> Result<bool> {
        self.tombstone.as_ref().map_or(Ok(true), |column| Ok(row.get(column).get::<Option<bool>>()? != Some(true)))
    }

    #[inline]
    pub fn dates<'a>(&self, row: &impl Columns<'a>) -> Result<Dates> {
        Ok(Dates {
            observed_at: row.time(Some(&self.observed_at))?,
            source_as_of: row.time(self.source_as_of.as_ref())?,
        })
    }

    /// The row's source as text; empty if it has none.
    #[inline]
    pub fn source_of<'a>(&self, row: &impl Columns<'a>) -> Result<Cow<'a, str>> {
        self.source.as_ref().map_or(Ok(Cow::Borrowed("")), |column| source_text(column, row.get(column)))
    }

    pub fn version_text<'a>(&self, row: &impl Columns<'a>) -> Result<Option<String>> {
        self.version.kind.portable_text(row.get(&self.version))
    }

    /// The key as users see it: `{"column": value}`.
    pub fn key_json<'m, 'a>(&self, memory: Memory<'m>, row: &impl Columns<'a>) -> Result<Json<'m>> {
        let member = |column| Ok((name_of(column), column.kind.key_json(memory, row.get(column))?));
        Ok(Json::object(memory, self.key.iter().map(member).collect::<Result<Vec<_>>>()?))
    }

    /// The key's one spelling, which does not depend on column names: a JSON array. It is a stored format.
    pub fn key_text<'a>(&self, row: &impl Columns<'a>) -> Result<String> {
        memory::with_current(|memory| {
            let mut text = String::with_capacity(64);
            for column in &self.key {
                text.push(if text.is_empty() { '[' } else { ',' });
                match column.kind.key_json(memory, row.get(column))? {
                    Json::String(string)
                        if string.bytes().all(|byte| byte >= b' ' && byte != b'"' && byte != b'\\') =>
                    {
                        text.extend(["\"", string, "\""]);
                    }
                    Json::String(string) => text.push_str(&serde_json::to_string(string).unwrap_or_default()),
                    other => text.push_str(other.unquoted().as_deref().unwrap_or("null")),
                }
            }
            Ok(text + "]")
        })
    }
}

fn name_of(column: &Column) -> &str {
    &column.name
}

/// `{"column": value}` for these columns of a row.
pub fn object_of<'m, 'a, 'c>(
    memory: Memory<'m>,
    row: &impl Columns<'a>,
    columns: impl IntoIterator<Item = &'c Column>,
) -> Result<Json<'m>> {
    let member = |column: &'c Column| Ok((name_of(column), column.kind.json(memory, row.get(column))?));
    Ok(Json::object(memory, columns.into_iter().map(member).collect::<Result<Vec<_>>>()?))
}

/// A value of the source column as text; empty for NULL.
#[inline]
pub fn source_text<'a>(column: &Column, value: Value<'a>) -> Result<Cow<'a, str>> {
    Ok(match column.kind.family() {
        Family::Integer => Cow::Owned(column.kind.portable_text(value)?.unwrap_or_default()),
        Family::Text => Cow::Borrowed(value.get::<Option<&str>>()?.unwrap_or_default()),
        _ => memory::with_current(|memory| {
            Result::<_>::Ok(column.kind.key_json(memory, value)?.unquoted().unwrap_or_default().into_owned())
        })?
        .into(),
    })
}

pub fn no_unique_key(table: &Table) -> Error {
    Kind::InvalidTableDefinition
        .error(format!("table \"{}\" has no primary key or unique index on the guard's key", table.name()))
        .hint("Add one that is not deferrable, partial or on an expression, and name its columns in key unless it is the primary key.")
}
