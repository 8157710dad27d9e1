//! What the change log holds of one applied write. These types are a stored format: see `block.rs`.

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use crate::model::rate::learner::KeyHasher;
use crate::model::time::Timestamp;

/// One column's value, as `to_jsonb` gives it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Time(Timestamp),
    /// Any other value, as JSON text.
    Json(String),
    /// JSON text in the encoding of this name, which may mean nothing in UTF-8.
    Undecoded(Box<(String, Vec<u8>)>),
    /// Inside a block, a part of the key that is the name of the entry's source.
    Source,
}

impl Cell {
    /// A JSON number.
    pub fn from_digits(digits: &str) -> Self {
        digits.parse().map_or_else(|_| Self::Json(digits.to_owned()), Self::Integer)
    }

    pub fn number(&self) -> Option<f64> {
        match self {
            Self::Integer(number) => Some(*number as f64),
            Self::Json(text) => text.parse().ok(),
            _ => None,
        }
    }

    fn add_to(&self, hasher: KeyHasher) -> KeyHasher {
        match self {
            Self::Null | Self::Source => hasher.write(&[0]),
            Self::Integer(number) | Self::Time(Timestamp(number)) => hasher.write(&number.to_le_bytes()),
            Self::Text(text) | Self::Json(text) => hasher.write(text.as_bytes()).write(&[0xff]),
            Self::Undecoded(text) => hasher.write(&text.1).write(&[0xff]),
        }
    }

    fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) | Self::Json(text) => text.len(),
                Self::Undecoded(text) => text.1.len(),
                _ => 0,
            }
    }
}

/// 32 bits that each depend on the whole of a hash.
fn fold(hash: i64) -> u32 {
    ((hash ^ (hash >> 32)).wrapping_mul(0x2545_f491_4f6c_dd1d) >> 32) as u32
}

/// What a key is indexed under. It depends on neither the names nor the order of the key's columns.
pub fn token<'a>(guard: i64, key: impl Iterator<Item = &'a Cell>) -> u32 {
    fold(key.fold(guard, |sum, cell| sum.wrapping_add(cell.add_to(KeyHasher::new()).finish())))
}

/// The names that go with the values of entries. They are stored once, and not in each entry.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    /// What blocks call it by.
    pub number: i32,
    pub key: Vec<String>,
    /// Each field class and its columns.
    pub classes: Vec<(String, Vec<String>)>,
}

impl Layout {
    pub fn new(key: Vec<String>, classes: Vec<(String, Vec<String>)>) -> Self {
        let names = postcard::to_allocvec(&(&key, &classes)).expect("a vector has room");
        Self { number: fold(KeyHasher::new().write(&names).finish()) as i32, key, classes }
    }

    /// The name and the columns of the class that changed. `None` for the first sighting of a whole row.
    pub fn class_of(&self, change: &Change) -> Option<&(String, Vec<String>)> {
        self.classes.get(usize::from(change.class?))
    }
}

/// One applied write.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Empty without a `source_column`. A block names each source once.
    #[serde(skip)]
    pub source: String,
    pub key: Vec<Cell>,
    pub version: Cell,
    pub observed_at: Timestamp,
    pub source_as_of: Option<Timestamp>,
    /// By the server's clock. Release 0.1.0 did not record it.
    pub logged_at: Option<Timestamp>,
    /// Whether a look found it somewhere in the gap before, or a message brought it.
    pub look: bool,
    /// An edit that went round the guard. It is no change at the source, and keeps only the new values.
    pub is_repair: bool,
    pub changes: Vec<Change>,
}

/// What a write did to one field class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// Its place in the layout.
    pub class: Option<u16>,
    /// `Inserted` is a first sighting, which only says since when the item is watched.
    pub outcome: Outcome,
    /// When the old value was last known good.
    pub previous_as_of: Option<Timestamp>,
    /// The class's columns. There are none on the dead side of a delete or a revival.
    pub old: Vec<Cell>,
    pub new: Vec<Cell>,
}

impl Change {
    pub fn sighting(class: Option<u16>) -> Self {
        Self { class, outcome: Outcome::Inserted, previous_as_of: None, old: Vec::new(), new: Vec::new() }
    }

    /// A hash of the old value and of the new one; 0 for none.
    pub fn fingerprints(&self) -> (u32, u32) {
        let of = |cells: &[Cell]| match cells {
            [] => 0,
            _ => fold(cells.iter().fold(KeyHasher::new(), |hasher, cell| cell.add_to(hasher)).finish()),
        };
        (of(&self.old), of(&self.new))
    }
}

impl Entry {
    pub fn token(&self, guard: i64) -> u32 {
        token(guard, self.key.iter())
    }

    /// About how many bytes of memory it takes.
    pub fn size(&self) -> usize {
        let values = self.changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
        size_of::<Self>() + self.source.len() + self.key.iter().chain(values).map(Cell::size).sum::<usize>()
    }
}

/// A key to look for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(Vec<(String, Cell)>);

impl Key {
    /// As in `jsonb`, 1.0 is the same as 1.
    pub fn new(mut columns: Vec<(String, Cell)>) -> Self {
        for (_, cell) in &mut columns {
            if let Cell::Json(digits) = cell
                && digits.contains('.')
                && digits.parse::<f64>().is_ok()
            {
                *cell = Cell::from_digits(digits.trim_end_matches('0').trim_end_matches('.'));
            }
        }
        Self(columns)
    }

    pub fn token(&self, guard: i64) -> u32 {
        token(guard, self.0.iter().map(|(_, cell)| cell))
    }

    pub fn is_of(&self, layout: &Layout, entry: &Entry) -> bool {
        let has = |own: (&String, &Cell)| self.0.iter().any(|(name, cell)| (name, cell) == own);
        self.0.len() == entry.key.len() && layout.key.iter().zip(&entry.key).all(has)
    }
}
