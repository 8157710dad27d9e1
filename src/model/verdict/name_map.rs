//! Names of field classes, decisions and tiers, matched without regard to case.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::model::error::{Error, Result};
use crate::model::names::unknown;

/// The one spelling under which a name is kept.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

/// A map from folded names. Every row that is judged looks up three of them.
#[derive(Debug)]
pub struct NameMap<T> {
    what: &'static str,
    entries: HashMap<Box<[u8]>, T, BuildHasherDefault<NameHasher>>,
}

impl<T> NameMap<T> {
    /// `what` names an entry in errors.
    pub fn new(what: &'static str) -> Self {
        Self { what, entries: HashMap::default() }
    }

    /// Sets an entry, or with `None` removes it. The name is folded already.
    pub fn set(&mut self, name: &str, value: Option<T>) {
        match value {
            Some(value) => self.entries.insert(name.as_bytes().into(), value),
            None => self.entries.remove(name.as_bytes()),
        };
    }

    /// Finds a name that is folded already.
    #[inline]
    pub fn find(&self, name: &str) -> Option<&T> {
        self.entries.get(name.as_bytes())
    }

    /// As [`Self::find`], to change the entry.
    pub fn find_mut(&mut self, name: &str) -> Option<&mut T> {
        self.entries.get_mut(name.as_bytes())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.values_mut()
    }

    /// Finds a name in any case, or raises an error that lists the right ones.
    #[inline]
    pub fn get(&self, name: &str) -> Result<&T> {
        self.find(name).or_else(|| self.find(&fold(name))).ok_or_else(|| self.unknown(name))
    }

    /// The entries in order of name.
    pub fn sorted(&self) -> Vec<(&str, &T)> {
        let mut entries: Vec<_> =
            self.entries.iter().filter_map(|(name, value)| Some((str::from_utf8(name).ok()?, value))).collect();
        entries.sort_unstable_by_key(|&(name, _)| name);
        entries
    }

    #[cold]
    fn unknown(&self, name: &str) -> Error {
        unknown(self.what, name, self.sorted().into_iter().map(|(name, _)| name))
    }
}

/// A multiplicative hash. Only holders of the policy duty choose the keys, so it need not resist flooding.
#[derive(Default)]
struct NameHasher(u64);

impl Hasher for NameHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let Some(tail) = bytes.last_chunk() else {
            return bytes.iter().for_each(|&byte| self.0 = self.0.rotate_left(8) ^ u64::from(byte));
        };
        for word in bytes.as_chunks().0.iter().chain([tail]) {
            self.0 = self.finish() ^ u64::from_le_bytes(*word);
        }
    }

    #[inline]
    fn write_usize(&mut self, length: usize) {
        self.0 = length as u64;
    }

    #[inline]
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26)
    }
}
