//! Names of field classes, decisions and tiers, matched without regard to case.

use std::collections::BTreeMap;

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
    /// Whether names are packed in pieces of four bytes, or of two because some are shorter than that.
    wide: bool,
    /// Short names and their places in `entries`, by hash. A name whose slot is taken is left to the binary search.
    slots: Vec<(Packed, usize)>,
}

impl<T> NameMap<T> {
    /// `what` names an entry in errors.
    pub fn new(what: &'static str, entries: BTreeMap<String, T>) -> Self {
        let wide = entries.keys().all(|name| name.len() >= 4);
        let mut slots = vec![(Packed::default(), 0); (16 * entries.len()).next_power_of_two()];
        for (place, packed) in entries.keys().enumerate().filter_map(|(place, name)| Some((place, pack(name, wide)?))) {
            let slot = packed.slot(slots.len());
            slots[slot] = (packed, place);
        }
        Self { what, entries: entries.into_iter().collect(), wide, slots }
    }

    /// Finds a name that is folded already.
    #[inline(always)]
    pub fn find(&self, name: &str) -> Option<&T> {
        self.find_short(name).or_else(|| self.search(name))
    }

    /// Finds a name in any case.
    #[inline(always)]
    pub fn find_any_case(&self, name: &str) -> Option<&T> {
        self.find(name).or_else(|| name.chars().any(char::is_uppercase).then(|| self.find(&fold(name)))?)
    }

    /// Finds a name in any case, or raises an error that lists the right ones.
    #[inline(always)]
    pub fn get(&self, name: &str) -> Result<&T> {
        match self.find_short(name) {
            Some(value) => Ok(value),
            None => self.get_slowly(name),
        }
    }

    /// The entries in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &T)> {
        self.entries.iter().map(|(name, value)| (name.as_str(), value))
    }

    #[inline(always)]
    fn find_short(&self, name: &str) -> Option<&T> {
        let packed = pack(name, self.wide)?;
        let (known, place) = self.slots[packed.slot(self.slots.len())];
        if known == packed { Some(&self.entries[place].1) } else { None }
    }

    #[inline(never)]
    fn search(&self, name: &str) -> Option<&T> {
        let place = self.entries.binary_search_by(|(known, _)| known.as_str().cmp(name)).ok()?;
        Some(&self.entries[place].1)
    }

    /// For a name that is long, has capitals, or is wrong.
    #[inline(never)]
    fn get_slowly(&self, name: &str) -> Result<&T> {
        let found = self.search(name).or_else(|| self.find(&fold(name)));
        found.ok_or_else(|| unknown(self.what, name, self.iter().map(|(name, _)| name)))
    }
}

/// A short name, whole: four pieces that overlap as much as they must, and its length. The default is no name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Packed(u64, u64, usize);

impl Packed {
    /// `None` unless the name is from one to four pieces long.
    #[inline(always)]
    fn in_pieces<const BYTES: usize>(name: &[u8]) -> Option<Self> {
        let last = name.len().checked_sub(BYTES).filter(|&last| last <= 3 * BYTES)?;
        let mut pieces = [[0; 4]; 4];
        for (number, piece) in pieces.iter_mut().enumerate() {
            piece[..BYTES].copy_from_slice(&name[last.min(number * BYTES)..][..BYTES]);
        }
        let [a, b, c, d] = pieces.map(u32::from_le_bytes);
        Some(Self(u64::from(a) << 32 | u64::from(b), u64::from(c) << 32 | u64::from(d), name.len()))
    }

    /// Its place among `slots`, a power of two.
    #[inline(always)]
    fn slot(self, slots: usize) -> usize {
        ((self.0 ^ self.1.rotate_left(21)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 44) as usize & (slots - 1)
    }
}

#[inline(always)]
fn pack(name: &str, wide: bool) -> Option<Packed> {
    if wide { Packed::in_pieces::<4>(name.as_bytes()) } else { Packed::in_pieces::<2>(name.as_bytes()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_in_one_byte_or_in_length_stay_apart() {
        let name = |len: usize, odd: usize| (0..len).map(|at| if at == odd { 'b' } else { 'a' }).collect::<String>();
        for shortest in [1, 4] {
            let names: Vec<String> = (shortest..20).flat_map(|len| (0..=len).map(move |odd| name(len, odd))).collect();
            let map = NameMap::new("name", names.iter().map(|name| (name.clone(), name)).collect());
            for name in &names {
                assert_eq!(map.get(&name.to_uppercase()), Ok(&name));
                assert!(map.get(&name.replacen(['a', 'b'], "c", 1)).is_err());
            }
        }
    }
}
