//! Many items' outlooks by their keys' hashes, laid out for repeated scans of their table.
//!
//! A look-up in a map of a million items waits on memory for longer than the rest of a verdict takes. So items are
//! also listed in the order in which they were first asked for, and the one after the last answer is tried first.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use crate::model::rate::learner::forecast::Outlook;

/// A stored outlook has a rate of zero or more, so its sign bit is free.
const LISTED: i64 = i64::MIN;

#[derive(Default)]
pub struct Outlooks {
    /// An outlook's bits, or `LISTED` and its place in the list.
    map: HashMap<i64, i64, BuildHasherDefault<Hashed>>,
    list: Vec<(i64, i64)>,
    next: usize,
}

impl Outlooks {
    /// `None` if there is no memory for so many.
    pub fn with_capacity(items: usize) -> Option<Self> {
        let mut all = Self::default();
        all.map.try_reserve(items).and_then(|()| all.list.try_reserve_exact(items)).is_ok().then_some(all)
    }

    pub fn insert(&mut self, key_hash: i64, outlook: Outlook) {
        self.map.insert(key_hash, outlook.to_bits() & !LISTED);
    }

    pub fn items(&self) -> usize {
        self.map.len()
    }

    #[inline(always)]
    pub fn get(&mut self, key_hash: i64) -> Option<Outlook> {
        if self.list.get(self.next).is_none_or(|&(listed, _)| listed != key_hash) {
            self.next = self.place_of(key_hash)?;
        }
        self.next += 1;
        Some(Outlook::from_bits(self.list[self.next - 1].1))
    }

    fn place_of(&mut self, key_hash: i64) -> Option<usize> {
        let entry = self.map.get_mut(&key_hash)?;
        if *entry & LISTED == 0 {
            self.list.push((key_hash, std::mem::replace(entry, LISTED | self.list.len() as i64)));
        }
        Some((*entry & !LISTED) as usize)
    }
}

/// For keys that are hashes already. Their low bits are the weakest.
#[derive(Default)]
struct Hashed(u64);

impl Hasher for Hashed {
    #[inline]
    fn finish(&self) -> u64 {
        self.0 ^ self.0 >> 32
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.try_into().map_or(0, u64::from_ne_bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_of_asking_gives_each_item_its_own() {
        let outlook = |key: i64| Outlook::steady(key as f64);
        let mut all = Outlooks::with_capacity(5).unwrap();
        (0..5).for_each(|key| all.insert(key, outlook(key)));
        for key in [3, 1, 4, 3, 1, 4, 9, 1, 1, 0, 4, 2, 3, 7] {
            assert_eq!(all.get(key), (key < 5).then(|| outlook(key)));
        }
        assert_eq!(all.list.len(), all.items());
    }
}
