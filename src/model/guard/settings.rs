//! A guard's settings. They are stored as JSON in its trigger's argument, by column name, so that they follow the
//! table through dumps, renames, new partitions and shards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::error::{Kind, Result};
use crate::model::names::choose;
use crate::model::time::{Span, Timestamp};

/// The stored format. Fields may be added with a default; anything else needs a new number and a reader for the old.
pub const FORMAT: u8 = 1;

/// The column that holds each class's version and age, under [`Absent::Keep`].
pub const CLASS_VERSIONS: &str = "class_versions";

/// What a feed column that a row lacks means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Absent {
    /// Something is amiss, unless the stored value is the default anyway.
    #[default]
    Error,
    /// The source leaves out zeros and nulls.
    Default,
    /// Messages are patches.
    Keep,
}

impl Absent {
    pub fn named(name: &str) -> Result<Self> {
        choose("absent", name, &[("error", Self::Error), ("default", Self::Default), ("keep", Self::Keep)])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub format: u8,
    /// Random, so that a new table never inherits the records of an old one.
    pub id: i64,
    /// When the change log began, in microseconds since 2000.
    pub since: i64,
    pub key: Vec<String>,
    pub version: String,
    pub epoch: Option<String>,
    pub source_column: Option<String>,
    pub observed_at: String,
    pub source_as_of: Option<String>,
    pub valid_until: Option<String>,
    pub tombstone: Option<String>,
    /// The usual time columns that the table lacked. To ignore one that is added would make stale rows look fresh.
    #[serde(rename = "absent")]
    pub lacked: Vec<String>,
    #[serde(default, rename = "when_absent")]
    pub absent: Absent,
    /// The zone of `timestamp` columns.
    #[serde(default)]
    pub time_zone: Option<String>,
    /// The feed columns of each field class.
    pub fields: BTreeMap<String, Vec<String>>,
    /// The field classes that the log has had for less time than the others, and since when.
    pub late_classes: BTreeMap<String, i64>,
    /// Set when `fields` was not given: columns added later are feed columns too, and only these are not.
    pub local: Option<Vec<String>>,
    pub polled: bool,
    pub log_changes: bool,
    /// The type of each column named above.
    pub types: BTreeMap<String, String>,
}

impl Settings {
    pub fn parse(json: &str) -> Result<Self> {
        let settings = serde_json::from_str::<Self>(json).map_err(|error| error.to_string());
        let settings = settings.and_then(|settings| match settings.format {
            FORMAT if settings.key.is_empty() => Err("there is no key".to_owned()),
            FORMAT => Ok(settings),
            other => Err(format!("format {other} is not known to this release")),
        });
        settings.map_err(|cause| {
            Kind::NotInPrerequisiteState
                .error(format!("a guard's settings cannot be read: {cause}"))
                .hint("Run freshness.unguard() and freshness.guard() on the table.")
        })
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    pub fn log_began(&self) -> Timestamp {
        Timestamp(0) + Span(self.since)
    }

    /// Before this, the log says nothing of a field class. `None` for one that is not named here.
    pub fn logged_since(&self, class: &str) -> Option<Timestamp> {
        let late = self.late_classes.get(class).copied().map(Timestamp);
        self.fields.contains_key(class).then(|| late.unwrap_or(Timestamp::NEG_INFINITY))
    }

    /// Whether the log has had every change of a class since this time. Release 0.1.0 did not date its entries.
    pub fn was_logged(&self, class: &str, since: Option<Timestamp>) -> bool {
        let began = self.late_classes.get(class).copied().map(Timestamp);
        self.log_changes && self.fields.contains_key(class) && since >= began
    }

    /// Carries on the log of the settings that these replace, and returns the classes whose history starts afresh:
    /// a new one, or one that has gained a column. A column that `is_gone` was renamed, and stands for one gained.
    pub fn continue_log(&mut self, old: &Self, is_gone: impl Fn(&str) -> bool) -> Vec<String> {
        let (now, mut fresh) = (self.since, Vec::new());
        for (class, columns) in &self.fields {
            let continues = |before: &Vec<String>| {
                let gained = columns.iter().filter(|column| !before.contains(column)).count();
                old.log_changes && gained <= before.iter().filter(|column| is_gone(column)).count()
            };
            if old.fields.get(class).is_some_and(continues) {
                self.late_classes.extend(old.late_classes.get(class).map(|&since| (class.clone(), since)));
            } else {
                self.late_classes.insert(class.clone(), now);
                fresh.push(class.clone());
            }
        }
        self.since = if old.log_changes { old.since } else { now };
        fresh
    }

    /// Each column that has a role other than feed column, with the argument that names it. A column may have two.
    pub fn roles(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let single = [
            ("version", Some(&self.version)),
            ("epoch", self.epoch.as_ref()),
            ("source_column", self.source_column.as_ref()),
            ("observed_at", Some(&self.observed_at)),
            ("source_as_of", self.source_as_of.as_ref()),
            ("valid_until", self.valid_until.as_ref()),
            ("tombstone", self.tombstone.as_ref()),
        ];
        let key = self.key.iter().map(|column| ("key", column.as_str()));
        let class_versions = (self.absent == Absent::Keep).then_some((CLASS_VERSIONS, CLASS_VERSIONS));
        key.chain(single.into_iter().filter_map(|(role, column)| Some((role, column?.as_str())))).chain(class_versions)
    }

    /// Every column that the guard depends on, with its role.
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.roles().chain(self.fields.values().flatten().map(|column| ("fields", column.as_str())))
    }

    /// Refuses a column with two roles that do not go together.
    pub fn check_roles(&self) -> Result<()> {
        let mut seen = BTreeMap::new();
        for (role, column) in self.columns() {
            let Some(first) = seen.insert(column, role) else { continue };
            let hint = match (first, role) {
                ("key", "source_column") | ("version", "observed_at") => continue,
                ("version", "source_as_of") => {
                    "A confirmation moves source_as_of, so it cannot be the version. \
                     Add a bigint column and fill it with freshness.version_from(source_as_of)."
                }
                _ => "Give each column one role, and one field class.",
            };
            let message = format!("column \"{column}\" is named by both {first} and {role}");
            return Err(Kind::InvalidParameter.error(message).hint(hint));
        }
        Ok(())
    }
}

/// Reads the `fields` argument: each field class has a column or a list of them.
pub fn parse_fields(json: &str) -> Result<BTreeMap<String, Vec<String>>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Columns {
        One(String),
        Many(Vec<String>),
    }
    let invalid = || {
        Kind::InvalidParameter
            .error(format!("invalid fields: {json}"))
            .hint(r#"Map each field class to its columns: {"price": ["price_cents", "currency"]}."#)
    };
    let mut fields = BTreeMap::<String, Vec<String>>::new();
    for (class, columns) in serde_json::from_str::<BTreeMap<String, Columns>>(json).map_err(|_| invalid())? {
        let columns = match columns {
            Columns::One(column) => vec![column],
            Columns::Many(columns) => columns,
        };
        if class.is_empty() || columns.is_empty() {
            return Err(invalid());
        }
        fields.entry(class.to_lowercase()).or_default().extend(columns);
    }
    Ok(fields)
}
