//! An endpoint as it was declared.

use crate::model::endpoint::key::{self, LONGEST_KEY};
use crate::model::endpoint::url::Template;
use crate::model::error::Result;
use crate::model::time::Timestamp;
use crate::pg::queue::agenda::Lane;
use crate::pg::sys::cells::ByName;
use crate::pg::sys::cursor::Locked;
use crate::pg::sys::heap::{Fields, Heap};
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::memory;
use crate::pg::sys::rows::Row;
use crate::pg::sys::table::Table;

/// A row of `endpoint`, which says what the fields mean.
pub struct Endpoint {
    pub class_id: i32,
    pub guard_id: i64,
    pub source_id: i32,
    pub source_value: String,
    pub field_classes: Option<Vec<String>>,
    pub key_columns: Vec<String>,
    pub url: Template,
    pub rows: String,
    pub columns: Vec<(String, String)>,
    pub batch: i32,
    pub decision: String,
    pub next_page: Option<String>,
    pub page_parameter: Option<String>,
    pub max_change: f64,
    pub owner: String,
    pub search_path: String,
    pub set_at: Timestamp,
    pub pages: i32,
    pub redirects_work: bool,
    pub hurried_until: Timestamp,
    pub swept_key: Option<Vec<String>>,
}

impl Endpoint {
    /// `None` if it has been dropped.
    pub fn of_class(class_id: i32) -> Result<Option<Self>> {
        Table::own("endpoint")?.cursor("endpoint_pkey", 1)?.first(&[&class_id], Self::read)
    }

    /// Those of a guarded table's rows that have this source, or of all its rows.
    pub fn of_rows(guard_id: i64, source_value: Option<&str>) -> Result<Vec<Self>> {
        let table = Table::own("endpoint")?;
        match source_value {
            Some(source) => table.cursor("endpoint_guard", 2)?.map(&[&guard_id, &source], Self::read),
            None => table.cursor("endpoint_guard", 1)?.map_some(2, &[&guard_id], Self::read),
        }
    }

    pub fn is_listing(&self) -> bool {
        self.key_columns.is_empty()
    }

    pub fn is_batch(&self) -> bool {
        self.batch > 1
    }

    /// Its two lanes: what is wanted first, and the rest.
    pub fn lanes(&self) -> [Lane; 2] {
        [true, false].map(|is_wanted| Lane::of_endpoint(self.source_id, self.class_id, is_wanted))
    }

    /// Whether a request can name this key.
    pub fn can_ask_for(&self, key: &str) -> bool {
        let parts = key::split(key, self.key_columns.len());
        key.len() <= LONGEST_KEY
            && self.key_columns.iter().zip(parts).all(|(name, part)| self.url.can_spell(name, &part))
    }

    /// Its own URL for these keys. A placeholder that is no key column stands for the source.
    pub fn url_for(&self, keys: &[&str]) -> String {
        let keys: Vec<_> = keys.iter().map(|key| key::split(key, self.key_columns.len())).collect();
        self.url.fill(|name| match self.key_columns.iter().position(|column| column == name) {
            Some(place) => keys.iter().map(|parts| &*parts[place]).collect(),
            None => vec![self.source_value.as_str()],
        })
    }

    /// Changes columns that only guide the queue, unless another transaction holds the row. Returns whether it did.
    pub fn try_update(&self, fields: &Fields<'_>) -> Result<bool> {
        let table = Heap::open("endpoint")?;
        memory::with_current(|memory| {
            let locked =
                table.cursor("endpoint_pkey", 1)?.lock(memory, &[self.class_id.into()], false, |_| Ok(true))?;
            let Locked::Yes(row) = locked else { return Ok(false) };
            table.update(row, fields);
            Ok(true)
        })
    }

    fn read(row: Row<'_>) -> Result<Self> {
        let mut row = ByName::of(row);
        let path = |(column, path): (&str, Json<'_>)| (column.to_owned(), path.unquoted().unwrap_or_default().into());
        Ok(Self {
            class_id: row.get("class_id")?,
            guard_id: row.get("guard_id")?,
            source_id: row.get("source_id")?,
            source_value: row.get("source_value")?,
            field_classes: row.get("field_classes")?,
            key_columns: row.get("key_columns")?,
            url: Template::parse(row.get("url")?)?,
            rows: row.get("rows")?,
            columns: match row.get("columns")? {
                Some(Json::Object(columns)) => columns.members().map(path).collect(),
                _ => Vec::new(),
            },
            batch: row.get("batch")?,
            decision: row.get("decision")?,
            next_page: row.get("next_page")?,
            page_parameter: row.get("page_parameter")?,
            max_change: row.get("max_change")?,
            owner: row.get("owner")?,
            search_path: row.get("search_path")?,
            set_at: row.get("set_at")?,
            pages: row.get("pages")?,
            redirects_work: row.get("redirects_work")?,
            hurried_until: row.get("hurried_until")?,
            swept_key: row.get("swept_key")?,
        })
    }
}

/// Whether an endpoint with these `field_classes` brings this one.
pub fn covers(field_classes: Option<&[String]>, field_class: &str) -> bool {
    field_classes.is_none_or(|own| own.iter().any(|own| own.eq_ignore_ascii_case(field_class)))
}
