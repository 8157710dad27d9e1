//! Many items' outlooks by their keys' hashes, laid out to be loaded quickly and for repeated scans of their table.
//!
//! They are sorted by hash, which is mostly how they are stored, and spread out so that each is at or just after the
//! slot that its hash names. Even so, a look-up among a million waits on memory for longer than the rest of a verdict
//! takes. So items are also listed in the order in which they were first asked for, and the one after the last answer
//! is tried first.

use crate::model::rate::learner::forecast::Outlook;

/// A stored outlook has a rate of zero or more, so its sign bit is free.
const LISTED: i64 = i64::MIN;

/// A key's hash, and the bits of its outlook.
pub type Entry = (i64, i64);

pub struct Outlooks {
    /// A slot that would be empty repeats the item before it, so they stay sorted. Once an item has been asked for,
    /// `LISTED` and its place in the list stand for its outlook.
    slots: Vec<Entry>,
    /// The slots that hashes name. More may follow them.
    homes: usize,
    items: usize,
    list: Vec<Entry>,
    next: usize,
}

impl Outlooks {
    /// `None` if there is no memory for so many.
    pub fn new(mut entries: Vec<Entry>) -> Option<Self> {
        let (items, homes, mut slots) = (entries.len(), entries.len() * 3 / 2, Vec::<Entry>::new());
        slots.try_reserve_exact(homes + items).ok()?;
        entries.sort_unstable_by_key(|&(key_hash, _)| key_hash);
        for (key_hash, bits) in entries.drain(..) {
            let entry = (key_hash, bits & !LISTED);
            slots.resize(home_of(key_hash, homes).max(slots.len()), slots.last().copied().unwrap_or(entry));
            slots.push(entry);
        }
        Some(Self { slots, homes, items, list: entries, next: 0 })
    }

    pub fn items(&self) -> usize {
        self.items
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
        let (from_home, mut reach) = (self.slots.get_mut(home_of(key_hash, self.homes)..)?, 1);
        // Hashes may crowd, by chance or by design, so the steps double.
        while from_home.get(reach - 1).is_some_and(|&(other, _)| other < key_hash) {
            reach *= 2;
        }
        let (start, end) = (reach / 2, reach.min(from_home.len()));
        let found = start + from_home[start..end].partition_point(|&(other, _)| other < key_hash);
        let (_, entry) = from_home.get_mut(found).filter(|slot| slot.0 == key_hash)?;
        if *entry & LISTED == 0 {
            self.list.push((key_hash, std::mem::replace(entry, LISTED | self.list.len() as i64)));
        }
        Some((*entry & !LISTED) as usize)
    }
}

/// A higher hash never has a lower home.
#[inline]
fn home_of(key_hash: i64, homes: usize) -> usize {
    ((u128::from(key_hash.abs_diff(i64::MIN)) * homes as u128) >> 64) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_order_of_asking_gives_each_item_its_own_however_hashes_crowd() {
        let outlook = |key: i64| Outlook::steady(key as f64);
        for step in [1, -1, i64::MAX / 7, i64::MAX / 30, 0x1234_5678_9abc_def1] {
            let hash = |key: i64| key.wrapping_mul(step);
            let mut all = Outlooks::new((0..20).map(|key| (hash(key), outlook(key).to_bits())).collect()).unwrap();
            for key in [3, 1, 4, 3, 1, 4, 29, 1, 1, 0, 4, 2, 3].into_iter().chain((0..25).rev()) {
                assert_eq!(all.get(hash(key)), (key < 20).then(|| outlook(key)));
            }
            assert_eq!(all.list.len(), all.items());
        }
        assert_eq!(Outlooks::new(Vec::new()).unwrap().get(1), None);
    }
}
