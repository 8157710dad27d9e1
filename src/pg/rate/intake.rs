//! New evidence on its way to the learner. It goes through PostgreSQL's external sort, so memory stays within
//! `work_mem` however much there is, and comes out bucket by bucket to be merged with the store.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use pgrx::pg_sys::{BYTEAOID, INT8OID};
use serde::{Deserialize, Serialize};

use super::store::{BucketId, RateReader, RateWriter};
use crate::model::error::Result;
use crate::model::rate::learner::activity::Burst;
use crate::model::rate::learner::evidence::Event;
use crate::model::rate::learner::fold::{FoldInput, StoreAction, Subject, fold};
use crate::model::rate::learner::harm_trials::Move;
use crate::model::rate::learner::peak::Peaks;
use crate::model::rate::learner::record::{GapSums, ItemRecord};
use crate::model::rate::learner::run::Run;
use crate::model::rate::learner::stored;
use crate::model::time::{Span, Timestamp};
use crate::pg::sys::backend::check_for_interrupts;
use crate::pg::sys::datum::ToValue;
use crate::pg::sys::heap::Heap;
use crate::pg::sys::memory::Scratch;
use crate::pg::sys::sort::Sorter;
use crate::pg::sys::zone::TimeZone;

/// Changes are counted by the hour in memory, until there are this many counts.
const MOST_BURSTS: usize = 50_000;

/// An item as it now stands.
#[derive(Serialize, Deserialize)]
pub struct Standing {
    /// As JSON.
    pub key: String,
    pub as_of: Option<Timestamp>,
    pub is_live: bool,
    /// What to start it from, if it has no record.
    pub past: Option<GapSums>,
    /// For each harm of its class.
    pub values: Vec<f64>,
}

#[derive(Serialize, Deserialize)]
enum SortEntry {
    Burst(u32, Burst),
    Item(Standing),
    /// With whether an earlier run has read it.
    Event(Event, Vec<Move>, bool),
}

/// What an item is filed under. Its key is given only if it must be added to the store.
struct Filing {
    key_hash: i64,
    key: Option<String>,
}

/// Evidence comes out in the order of the *slots* that it was put in. A slot is for one bucket's items and events, or
/// for some buckets' changes by the hour, which they need first.
pub struct Intake {
    sorter: Sorter,
    bursts: HashMap<(i64, u32, i64), Burst>,
    /// The next message, with its slot and its item's hash.
    ahead: Option<(i64, i64, SortEntry)>,
    scratch: Scratch,
}

impl Intake {
    pub fn new() -> Self {
        let sorter = Sorter::new(&[INT8OID, INT8OID, INT8OID, INT8OID, BYTEAOID], 4);
        Self { sorter, bursts: HashMap::new(), ahead: None, scratch: Scratch::new() }
    }

    pub fn add_item(&mut self, slot: i64, key_hash: i64, item: Standing) {
        self.push(slot, key_hash, i64::MIN, &SortEntry::Item(item));
    }

    /// An event that `was_read` by an earlier run counts only if that run missed it.
    pub fn add_event(&mut self, slot: i64, key_hash: i64, (event, moves): (Event, Vec<Move>), was_read: bool) {
        // Of two at one instant, an item's going comes before its coming back, and that before a change.
        let rank = match event {
            Event::Deleted(_) => 1,
            Event::Appeared(_) | Event::Restarted(..) => 2,
            Event::Changed(_) | Event::Unwatched(..) => 3,
        };
        let order = event.at().0.clamp(i64::MIN / 4, i64::MAX / 4) * 4 + rank;
        self.push(slot, key_hash, order, &SortEntry::Event(event, moves, was_read));
    }

    /// Counts a change toward the activity of one of the buckets that a slot is for.
    pub fn add_activity(&mut self, slot: i64, bucket: u32, event: Event) {
        let Event::Changed(change) = event else { return };
        let hour = change.at.0.div_euclid(Span::HOUR.0);
        let burst = self.bursts.entry((slot, bucket, hour)).or_insert(Burst { at: change.at, changes: 0, messages: 0 });
        (burst.at, burst.changes) = (burst.at.max(change.at), burst.changes.saturating_add(1));
        burst.messages = burst.messages.saturating_add(change.last_seen.is_none().into());
        if self.bursts.len() >= MOST_BURSTS {
            self.push_bursts();
        }
    }

    /// Ends the input.
    pub fn sort(&mut self) -> Result<()> {
        self.push_bursts();
        self.sorter.sort();
        self.advance().map(drop)
    }

    /// Gives each hour's changes in a slot to `visit`, with their bucket.
    pub fn take_activity(&mut self, slot: i64, mut visit: impl FnMut(usize, Burst)) -> Result<()> {
        while let Some((_, message)) = self.next_in(slot)? {
            if let SortEntry::Burst(bucket, burst) = message {
                visit(bucket as usize, burst);
            }
        }
        Ok(())
    }

    /// Puts a slot's items through a run, and brings the stored records with these `hashes` up to date. Returns how
    /// many are live, and the peaks of their outlooks, old and new.
    pub fn learn(
        &mut self,
        slot: i64,
        id: BucketId,
        hashes: &RangeInclusive<i64>,
        run: &mut Run,
        zone: &TimeZone,
    ) -> Result<(i64, Peaks)> {
        let rates = Heap::open("learnt_rate")?;
        let (mut reader, mut writer) = (RateReader::open(&rates, id, *hashes.start())?, RateWriter::open(&rates, id)?);
        // The hash of the item at hand, and whether it has a record.
        let mut open = None;
        let (mut old_peaks, mut peaks) = (Peaks::default(), Peaks::default());
        let next = || loop {
            let bound = self.ahead.as_ref().filter(|ahead| ahead.0 == slot).map(|ahead| ahead.1);
            let is_item =
                matches!(self.ahead, Some((_, hash, SortEntry::Item(_))) if open.is_none_or(|(open, _)| open != hash));
            let stored =
                if is_item || bound.is_none() { reader.next_up_to(bound.unwrap_or(*hashes.end()))? } else { None };
            stored.iter().flat_map(|stored| stored.outlook).for_each(|outlook| old_peaks.add(outlook));
            if let Some(gone) = stored.as_ref().filter(|stored| Some(stored.key_hash) != bound) {
                let key = Filing { key_hash: gone.key_hash, key: None };
                let subject =
                    Subject { key, record: None, outlook: None, as_of: None, is_live: false, values: Vec::new() };
                return Ok(Some(FoldInput::Item(Box::new(subject))));
            }
            match self.next_in(slot)? {
                None => return Ok(None),
                Some((key_hash, SortEntry::Item(Standing { key, as_of, is_live, past, values }))) if is_item => {
                    let key = Filing { key_hash, key: stored.is_none().then_some(key) };
                    let (record, outlook) = stored.map_or((None, None), |stored| (stored.record, stored.outlook));
                    open = Some((key_hash, record.is_some()));
                    let record =
                        record.or_else(|| past.zip(as_of).map(|(past, as_of)| ItemRecord::from_gaps(past, as_of)));
                    return Ok(Some(FoldInput::Item(Box::new(Subject {
                        key,
                        record,
                        outlook,
                        as_of,
                        is_live,
                        values,
                    }))));
                }
                // Those of a key that has no row are dropped.
                Some((hash, SortEntry::Event(event, moves, was_read)))
                    if open == Some((hash, true)) || open == Some((hash, false)) && !was_read =>
                {
                    return Ok(Some(FoldInput::Event(event, moves)));
                }
                Some(_) => {}
            }
        };
        let (mut scratch, mut live) = (Scratch::new(), 0);
        fold(run, zone, next, |run, Subject { key: Filing { key_hash, key }, is_live, .. }, write| {
            live += i64::from(*is_live);
            scratch.run(|memory| match write {
                StoreAction::Store(record, outlook) => {
                    outlook.into_iter().for_each(|outlook| peaks.add(outlook));
                    writer.store(memory, (*key_hash, key.as_deref()), record, outlook.zip(run.prior()))
                }
                StoreAction::Delete if key.is_none() => writer.delete(memory, *key_hash),
                StoreAction::Delete | StoreAction::Nothing => Ok(()),
            })
        })?;
        peaks.merge(old_peaks);
        Ok((live, peaks))
    }

    fn push(&mut self, slot: i64, key_hash: i64, order: i64, message: &SortEntry) {
        // The sort is quick only if its first column settles most comparisons.
        let lead = if slot < 1 << 23 { slot << 40 | ((key_hash >> 24) + (1 << 39)) } else { i64::MAX };
        let bytes = stored::encode(message);
        self.scratch.run(|memory| {
            let bytes = bytes.as_slice();
            self.sorter.push(&[lead.into(), slot.into(), key_hash.into(), order.into(), bytes.to_value(memory)]);
        });
    }

    fn push_bursts(&mut self) {
        for ((slot, bucket, hour), burst) in std::mem::take(&mut self.bursts) {
            self.push(slot, hour, 0, &SortEntry::Burst(bucket, burst));
        }
    }

    /// The next message of a slot, and its item's hash.
    fn next_in(&mut self, slot: i64) -> Result<Option<(i64, SortEntry)>> {
        if self.ahead.as_ref().is_none_or(|ahead| ahead.0 != slot) {
            return Ok(None);
        }
        Ok(self.advance()?.map(|(_, key_hash, message)| (key_hash, message)))
    }

    fn advance(&mut self) -> Result<Option<(i64, i64, SortEntry)>> {
        check_for_interrupts();
        let next = self.scratch.run(|memory| -> Result<_> {
            let Some(row) = self.sorter.peek(memory) else { return Ok(None) };
            Ok(Some((row.value(1).get()?, row.value(2).get()?, stored::decode(row.value(4).get()?)?)))
        })?;
        if next.is_some() {
            self.sorter.advance();
        }
        Ok(std::mem::replace(&mut self.ahead, next))
    }
}
