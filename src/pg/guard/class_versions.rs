//! The column `class_versions`: an object of strings, which is a stored format.
//!
//! `"@class"` has a class's dates and `"#column"` a column's version, or null if its class was sent without it.
//! `"deleted"` is the last version that deleted the row. With no members, the row was written whole.

use super::column::{Column, Columns};
use crate::model::error::Result;
use crate::model::guard::dates::Dates;
use crate::model::guard::patch::{self, ClassVersions};
use crate::model::guard::version::compare;
use crate::model::time::Timestamp;
use crate::pg::sys::datum::Value;
use crate::pg::sys::jsonb::{Container, Json};
use crate::pg::sys::memory::Memory;
use crate::pg::sys::types::Family;

const DELETED: &str = "deleted";

/// How a guard under `absent => 'keep'` lays its patches out.
pub struct Patches {
    pub column: Column,
    /// What a patch may bring: the guard's values, and `valid_until`.
    pub parts: Vec<Column>,
    pub class_of: Vec<Option<usize>>,
    part_names: Vec<String>,
    class_names: Vec<String>,
}

impl Patches {
    pub fn new(column: Column, classes: &[(String, Vec<Column>)], parts: Vec<Column>) -> Self {
        let class_of = |part: &Column| classes.iter().position(|(_, columns)| columns.iter().any(|own| own.is(part)));
        Self {
            column,
            class_of: parts.iter().map(class_of).collect(),
            part_names: parts.iter().map(|part| format!("#{}", part.name)).collect(),
            class_names: classes.iter().map(|(class, _)| format!("@{class}")).collect(),
            parts,
        }
    }

    pub fn empty<'v>(&self) -> ClassVersions<'v> {
        ClassVersions::empty(self.parts.len(), self.class_names.len())
    }

    /// Those of a row that has this version and these dates. A repair may have lowered its version, and so theirs.
    pub fn read<'a: 'v, 'v>(
        &self,
        row: &impl Columns<'a>,
        version: &'v str,
        dates: Dates,
    ) -> Result<ClassVersions<'v>> {
        let Some(members) = members(row.get(&self.column))? else {
            return Ok(ClassVersions::whole(self.parts.len(), self.class_names.len(), version, dates));
        };
        let (mut versions, mut listed) = (self.empty(), vec![false; self.parts.len()]);
        for (name, value) in members.members() {
            let text = if let Json::String(text) = value { Some(text) } else { None };
            if let Some(part) = self.part_names.iter().position(|part| part == name) {
                listed[part] = true;
                versions.columns[part] = text.map(|own| if compare(own, version).is_gt() { version } else { own });
            } else if let Some(class) = self.class_names.iter().position(|class| class == name) {
                versions.classes[class] = text.map(patch::parse_dates).unwrap_or_default();
            } else if name == DELETED {
                versions.deleted = text.filter(|own| compare(own, version).is_lt());
            }
        }
        // A column that its class's entry does not list was renamed or added since.
        for (part, class) in self.class_of.iter().enumerate().filter(|&(part, _)| !listed[part]) {
            versions.columns[part] = class.and_then(|class| versions.classes[class].observed_at).map(|_| version);
        }
        Ok(versions)
    }

    pub fn write<'a>(&self, memory: Memory<'a>, versions: &ClassVersions<'_>) -> Value<'a> {
        let dates: Vec<Option<String>> = versions.classes.iter().map(|&dates| patch::dates_text(dates)).collect();
        let classes = self.class_names.iter().zip(&dates);
        let classes = classes.filter_map(|(name, dates)| Some((name.as_str(), Json::String(dates.as_ref()?))));
        let parts = (0..self.parts.len()).filter_map(|part| {
            let unsent = self.class_of[part].is_some_and(|class| dates[class].is_some()).then_some(Json::Null);
            Some((self.part_names[part].as_str(), versions.columns[part].map(Json::String).or(unsent)?))
        });
        let mut members: Vec<_> = classes.chain(parts).collect();
        if versions.deleted.is_some() || members.is_empty() {
            members.push((DELETED, versions.deleted.map_or(Json::Null, Json::String)));
        }
        Json::object(memory, members).into_value(memory)
    }

    /// The dates of one class of a row that has these of its own.
    pub fn class_dates<'a>(&self, row: &impl Columns<'a>, class: usize, own: Dates) -> Result<Dates> {
        Ok(members(row.get(&self.column))?.map_or(own, |members| match members.get(&self.class_names[class]) {
            Some(Json::String(text)) => patch::parse_dates(text),
            _ => Dates::default(),
        }))
    }
}

/// `None` for a row that was written whole.
fn members(class_versions: Value<'_>) -> Result<Option<Container<'_>>> {
    Ok(match class_versions.get::<Option<Json<'_>>>()? {
        Some(Json::Object(members)) if members.members().next().is_some() => Some(members),
        _ => None,
    })
}

/// The dates of the class of this name, or with none of the oldest, for a row whose guard is not known.
pub fn dates_by_name(class_versions: Value<'_>, class: Option<&str>) -> Result<Option<Dates>> {
    let dates = |(name, value): (&str, Json<'_>)| match (name.strip_prefix('@'), value) {
        (Some(own), Json::String(text)) if class.is_none_or(|class| class == own) => Some(patch::parse_dates(text)),
        _ => None,
    };
    let oldest = |members: Container<'_>| members.members().filter_map(dates).min_by_key(|dates| dates.as_of());
    Ok(members(class_versions)?.map(|members| oldest(members).unwrap_or_default()))
}

/// A row's epoch and version, as `model::guard::version` compares them.
pub fn version_of<'c, 'a>(
    columns: impl Iterator<Item = &'c Column>,
    value: impl Fn(&Column) -> Value<'a>,
) -> Result<String> {
    let mut text = String::new();
    for column in columns {
        let number = match column.kind.family() {
            Family::Numeric => column.kind.portable_text(value(column))?,
            _ => column.kind.number(value(column)).map(|number| itoa::Buffer::new().format(number).to_owned()),
        };
        let number = number.unwrap_or_else(|| Timestamp::NEG_INFINITY.0.to_string());
        text = if text.is_empty() { number } else { format!("{text}:{number}") };
    }
    Ok(text)
}
