//! A guard's settings, resolved against one table's columns.

use std::borrow::Cow;
use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::class_versions::{Patches, version_of};
pub use super::column::{Column, Columns};
use super::constraints::Constraints;
use super::horizon::Horizons;
use super::key_hash::KeyHash;
use crate::model::error::{Error, Kind, Result};
use crate::model::guard::dates::Dates;
use crate::model::guard::entry::Layout;
use crate::model::guard::key;
use crate::model::guard::settings::{Absent, CLASS_VERSIONS, Settings};
use crate::model::names::EMPTY;
use crate::model::rate::learner::key_hash;
use crate::model::time::Timestamp;
use crate::pg::sys::datum::Oid;
use crate::pg::sys::index::Index;
use crate::pg::sys::invalidation;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory::{self, Memory};
use crate::pg::sys::table::Table;
use crate::pg::sys::zone::TimeZone;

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
    /// The columns that a verdict reads.
    pub judged: Vec<Column>,
    /// Set if messages are patches.
    pub patches: Option<Patches>,
    pub index: Rc<Index>,
    /// The text of a batch's statement, once `batch` has built it.
    pub(super) upsert: OnceCell<String>,
    horizons: Horizons,
    is_partitioned: bool,
    constraints: RefCell<Option<(u64, Rc<Constraints>)>>,
    key_hash: OnceCell<KeyHash>,
    log_layout: OnceCell<Rc<Layout>>,
    /// The count of invalidations when its triggers were last found to be enabled.
    pub(super) enabled_at: Cell<Option<u64>>,
    /// The table that the guard was installed on, once `claim` has checked it. This may be its partition.
    pub(super) target: Cell<Option<Oid>>,
}

impl Guard {
    pub fn resolve(table: &Table, settings: Settings) -> Result<Self> {
        let zone = settings.time_zone.as_deref().map(TimeZone::named).transpose()?;
        for (role, name) in settings.columns() {
            let column = Column::find(table, name, role)?.in_zone(zone);
            if let Some(was) = settings.types.get(name).filter(|&was| *was != column.kind.name()) {
                return Err(Kind::DatatypeMismatch
                    .error(format!("column \"{name}\" was {was} and is now {}", column.kind.name())));
            }
            column.check(table, role)?;
        }
        if let Some(name) = settings.lacked.iter().find(|name| table.shape().find(name).is_some()) {
            return Err(Kind::InvalidTableDefinition.error(format!("column \"{name}\" was added since")));
        }
        let find = |name: &String| Column::find(table, name, "fields").map(|column| column.in_zone(zone));
        let find_all = |names: &[String]| names.iter().map(find).collect::<Result<Vec<_>>>();
        let optional = |name: &Option<String>| name.as_ref().map(find).transpose();
        let all: Vec<Column> = table.shape().columns().map(|index| Column::at(table, index).in_zone(zone)).collect();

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

        let valid_until = optional(&settings.valid_until)?;
        let patches = optional(&(settings.absent == Absent::Keep).then(|| CLASS_VERSIONS.to_owned()))?
            .map(|column| Patches::new(column, &classes, values.iter().chain(&valid_until).cloned().collect()));

        let key = find_all(&settings.key)?;
        let on_key = |index: &Rc<Index>| {
            index.columns().len() == key.len() && key.iter().all(|column| index.columns().contains(&column.index))
        };
        let mut guard = Self {
            judged: Vec::new(),
            index: table.unique_indexes().into_iter().find(on_key).ok_or_else(|| no_unique_key(table))?,
            version: find(&settings.version)?,
            epoch: optional(&settings.epoch)?,
            observed_at: find(&settings.observed_at)?,
            source_as_of: optional(&settings.source_as_of)?,
            valid_until,
            patches,
            tombstone: optional(&settings.tombstone)?,
            upsert: OnceCell::new(),
            horizons: Horizons::default(),
            is_partitioned: table.kind() == b'p',
            constraints: RefCell::default(),
            key_hash: OnceCell::new(),
            log_layout: OnceCell::new(),
            enabled_at: Cell::new(None),
            target: Cell::new(None),
            settings,
            key,
            source,
            classes,
            values,
            local,
            required,
        };
        let times = [&guard.source_as_of, &guard.valid_until, &guard.tombstone, &guard.source].into_iter().flatten();
        let mut judged: Vec<Column> =
            guard.key.iter().chain([&guard.observed_at, &guard.version]).chain(times).cloned().collect();
        judged.extend(guard.patches.as_ref().map(|patches| patches.column.clone()));
        // By name, so that a table and its partitions agree.
        judged.sort_by(|left, right| left.name.cmp(&right.name));
        judged.dedup_by_key(|column| column.index);
        guard.judged = judged;
        Ok(guard)
    }

    pub fn id(&self) -> i64 {
        self.settings.id
    }

    /// The `as_of` of a source's last snapshot.
    pub fn horizon(&self, source: &str) -> Result<Option<Timestamp>> {
        self.horizons.get(self.id(), source)
    }

    /// `table` is the one that this guard was resolved against. A change to a partition does not invalidate its parent,
    /// so what is known of a partitioned table holds only until any table is invalidated.
    pub fn constraints(&self, table: Oid) -> Result<Rc<Constraints>> {
        let now = if self.is_partitioned { invalidation::count() } else { 0 };
        if let Some((_, known)) = self.constraints.borrow().as_ref().filter(|known| known.0 == now) {
            return Ok(known.clone());
        }
        let written = self.key.iter().chain(self.written()).map(|column| column.name.clone()).collect();
        let found = Rc::new(Constraints::of(table, self.settings.key.clone(), written)?);
        self.constraints.replace(Some((now, found.clone())));
        Ok(found)
    }

    /// The columns that stand for a row in a dispute of its presence.
    pub fn whole_row(&self) -> Vec<&Column> {
        if self.values.is_empty() { vec![&self.version] } else { self.values.iter().collect() }
    }

    /// The names of each class's columns.
    pub fn field_names(&self) -> BTreeMap<String, Vec<String>> {
        let mut fields = BTreeMap::<String, Vec<String>>::new();
        for (class, columns) in &self.classes {
            fields.entry(class.clone()).or_default().extend(columns.iter().map(|column| column.name.clone()));
        }
        fields
    }

    /// The names that go with its log entries.
    pub fn log_layout(&self) -> &Rc<Layout> {
        let names = |columns: &[Column]| columns.iter().map(|column| column.name.clone()).collect();
        let classes = || self.classes.iter().map(|(class, columns)| (class.clone(), names(columns))).collect();
        self.log_layout.get_or_init(|| Rc::new(Layout::new(names(&self.key), classes())))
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

    /// Every column that the guard reads of a stored row.
    pub fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().chain(self.written()).chain(self.patches.as_ref().map(|patches| &patches.column))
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
        self.tombstone.as_ref().map_or(Ok(true), |column| column.says_live(row.get(column)))
    }

    #[inline]
    pub fn dates<'a>(&self, row: &impl Columns<'a>) -> Result<Dates> {
        Ok(Dates {
            observed_at: row.time(Some(&self.observed_at))?,
            source_as_of: row.time(self.source_as_of.as_ref())?,
        })
    }

    /// The dates of one field class. They are the row's own, unless messages are patches.
    #[inline]
    pub fn class_dates<'a>(&self, row: &impl Columns<'a>, class: usize) -> Result<Dates> {
        let own = self.dates(row)?;
        self.patches.as_ref().map_or(Ok(own), |patches| patches.class_dates(row, class, own))
    }

    /// The epoch and the version, as `class_versions` has them.
    pub fn comparable_version<'a>(&self, row: &impl Columns<'a>) -> Result<String> {
        version_of(self.ordering_columns(), |column| row.get(column))
    }

    /// The row's source as text; empty if it has none.
    #[inline]
    pub fn source_of<'a>(&self, row: &impl Columns<'a>) -> Result<Cow<'a, str>> {
        self.source.as_ref().map_or(Ok(Cow::Borrowed(EMPTY)), |column| column.source_text(row.get(column)))
    }

    pub fn version_text<'a>(&self, row: &impl Columns<'a>) -> Result<Option<String>> {
        self.version.kind.portable_text(row.get(&self.version))
    }

    /// The hash under which the row's learnt rate is filed.
    #[inline(always)]
    pub fn key_hash<'a>(&self, row: &impl Columns<'a>) -> Result<i64> {
        let printed = || memory::with_current(|memory| Ok(key_hash(&self.key_json(memory, row)?.text())));
        self.key_hash.get_or_init(|| KeyHash::new(self.key.clone())).of(row)?.map_or_else(printed, Ok)
    }

    /// The key as users see it: `{"column": value}`.
    pub fn key_json<'g, 'm, 'a>(&'g self, memory: Memory<'m>, row: &impl Columns<'a>) -> Result<Json<'m>> {
        let member = |column: &'g Column| Ok((column.name.as_str(), column.kind.key_json(memory, row.get(column))?));
        Ok(Json::object(memory, self.key.iter().map(member).collect::<Result<Vec<_>>>()?))
    }

    /// What the key is filed under in the extension's own tables.
    pub fn key_text<'a>(&self, row: &impl Columns<'a>) -> Result<String> {
        self.full_key_text(row).map(|text| key::digest(&text).unwrap_or(text))
    }

    /// The key's one spelling, which does not depend on column names: a JSON array. It is a stored format.
    pub fn full_key_text<'a>(&self, row: &impl Columns<'a>) -> Result<String> {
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

pub fn no_unique_key(table: &Table) -> Error {
    Kind::InvalidTableDefinition
        .error(format!("table \"{}\" has no primary key or unique index on the guard's key", table.name()))
        .hint("Add one that is not deferrable, partial or on an expression, and name its columns in key unless it is the primary key.")
}
