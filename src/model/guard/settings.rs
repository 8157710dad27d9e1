//! A guard's settings. They are stored as JSON in its trigger's argument, by column name, so that they follow the
//! table through dumps, renames, new partitions and shards.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::model::error::{Kind, Result};

/// The stored format. Fields may be added with a default; anything else needs a new number and a reader for the old.
pub const FORMAT: u8 = 1;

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
    pub absent: Vec<String>,
    /// The feed columns of each field class.
    pub fields: BTreeMap<String, Vec<String>>,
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
        key.chain(single.into_iter().filter_map(|(role, column)| Some((role, column?.as_str()))))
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
