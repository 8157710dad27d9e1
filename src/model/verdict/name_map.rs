//! Names of field classes, decisions and tiers, matched without regard to case.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasherDefault, Hasher};

use crate::model::error::Result;
use crate::model::names::unknown;

/// The one spelling under which a name is kept.
pub fn fold(name: &str) -> String {
    name.to_lowercase()
}

/// A map from folded names. Every row that is judged looks up three, in an order that a processor cannot predict,
/// so a short name is found without any branch on its length or its bytes.
#[derive(Debug)]
pub struct NameMap<T> {
    what: &'static str,
    entries: Vec<(String, T)>,
    /// The places of the short names in `entries`.
    short: HashMap<Packed, usize, BuildHasherDefault<Mixer>>,
}

impl<T> NameMap<T> {
    /// `what` names an entry in errors.
    pub fn new(what: &'static str, entries: BTreeMap<String, T>) -> Self {
        let short = entries.keys().enumerate().filter_map(|(place, name)| Some((Packed::of(name)?, place))).collect();
        Self { what, entries: entries.into_iter().collect(), short }
    }

    /// Finds a name that is folded already.
    #[inline(always)]
    pub fn find(&self, name: &str) -> Option<&T> {
        let place = match Packed::of(name) {
            Some(packed) => *self.short.get(&packed)?,
            None => self.entries.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok()?,
        };
        Some(&self.entries[place].1)
    }

    /// Finds a name in any case, or raises an error that lists the right ones.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Result<&T> {
        match self.find(name) {
            Some(value) => Ok(value),
            None => self.get_unfolded(name),
        }
    }

    /// The entries in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(name, value)| (name.as_str(), value))
    }

    #[cold]
    fn get_unfolded(&self, name: &str) -> Result<&T> {
        self.find(&fold(name)).ok_or_else(|| unknown(self.what, name, self.iter().map(|(name, _)| name)))
    }
}

/// A name of 2 to 16 bytes, whole: its pairs of bytes, the last pair repeated to fill the space, and its length.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Packed(u64, u64, usize);

impl Packed {
    #[inline(always)]
    fn of(name: &str) -> Option<Self> {
        let bytes = name.as_bytes();
        let last = bytes.len().checked_sub(2).filter(|&last| last <= 14)?;
        let pair = |at: usize| u64::from(u16::from_le_bytes([bytes[at.min(last)], bytes[at.min(last) + 1]]));
        let word = |at: usize| pair(at) | pair(at + 2) << 16 | pair(at + 4) << 32 | pair(at + 6) << 48;
        Some(Self(word(0), word(8), last))
    }
}

/// A multiplicative hash. Only holders of the policy duty choose the keys, so it need not resist flooding.
#[derive(Default)]
struct Mixer(u64);

impl Hasher for Mixer {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        for word in bytes.as_chunks().0 {
            self.0 = (self.0 ^ u64::from_ne_bytes(*word)).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(26);
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_one_byte_or_in_length_stay_apart() {
        let name = |len: usize, odd: usize| (0..len).map(|at| if at == odd { 'b' } else { 'a' }).collect::<String>();
        let names: Vec<String> = (1..20).flat_map(|len| (0..=len).map(move |odd| name(len, odd))).collect();
        let map = NameMap::new("name", names.iter().map(|name| (name.clone(), name)).collect());
        for name in &names {
            assert_eq!(map.get(&name.to_uppercase()), Ok(&name));
            assert!(map.get(&name.replacen(['a', 'b'], "c", 1)).is_err());
        }
    }
}
