//! Puts a stream of items through a run, in bounded memory.

use super::evidence::Event;
use super::forecast::Outlook;
use super::harm_trials::Move;
use super::record::ItemRecord;
use super::run::{OpenItem, Run};
use crate::model::error::Result;
use crate::model::rate::local_time::Zone;
use crate::model::time::Timestamp;

/// A rehearsal is on the first items that come, up to this many of them or of their events.
const SAMPLE_ITEMS: usize = 10_000;
const SAMPLE_EVENTS: usize = 200_000;

/// An item, as a run begins it. `K` is whatever its caller files it under.
pub struct Subject<K> {
    pub key: K,
    pub record: Option<ItemRecord>,
    pub outlook: Option<Outlook>,
    /// When its value was last seen.
    pub as_of: Option<Timestamp>,
    pub is_live: bool,
    /// Its present value, for each of the scope's rules.
    pub values: Vec<f64>,
}

/// Each item comes before its events, and those come in the order of their times.
pub enum FoldInput<K> {
    Item(Box<Subject<K>>),
    /// With what it did, for each of the scope's rules, if it is a change.
    Event(Event, Vec<Move>),
}

/// What must be done to the store for one item.
pub enum StoreAction<'a> {
    Nothing,
    Delete,
    /// It has no outlook if nothing in its bucket has been watched.
    Store(&'a ItemRecord, Option<Outlook>),
}

/// Takes all the inputs, and calls `write` once for each item.
pub fn fold<K>(
    run: &mut Run,
    zone: &impl Zone,
    mut next: impl FnMut() -> Result<Option<FoldInput<K>>>,
    mut write: impl FnMut(&Run, &Subject<K>, StoreAction<'_>) -> Result<()>,
) -> Result<()> {
    let (mut sample, mut items, mut is_whole) = (Vec::new(), 0, false);
    while run.needs_rehearsal() && items < SAMPLE_ITEMS && sample.len() - items < SAMPLE_EVENTS && !is_whole {
        let input = next()?;
        items += usize::from(matches!(input, Some(FoldInput::Item(_))));
        is_whole = input.is_none();
        sample.extend(input);
    }
    run.rehearse(zone, |trial| {
        let mut open: Option<(&Subject<K>, OpenItem)> = None;
        for input in &sample {
            match (input, &mut open) {
                (FoldInput::Item(subject), _) => {
                    let next = (&**subject, trial.begin(subject.record.clone(), subject.outlook, &subject.values));
                    open.replace(next).map(|(subject, mut item)| end(trial, subject, &mut item)).transpose()?;
                }
                (FoldInput::Event(event, moves), Some((_, item))) => trial.add(item, *event, moves),
                _ => {}
            }
        }
        match open {
            Some((subject, mut item)) if is_whole => end(trial, subject, &mut item).map(drop),
            // The rest of its events are still to come, so the time after these is not known to be quiet.
            Some((_, item)) => trial.count_rate(&item.record),
            None => Ok(()),
        }
    })?;

    let (mut sample, mut open) = (sample.into_iter(), None::<(Box<Subject<K>>, OpenItem)>);
    loop {
        let input = if let Some(input) = sample.next() {
            Some(input)
        } else if is_whole {
            None
        } else {
            next()?
        };
        let begun = match input {
            Some(FoldInput::Event(event, moves)) => {
                open.iter_mut().for_each(|(_, item)| run.add(item, event, &moves));
                continue;
            }
            Some(FoldInput::Item(mut subject)) => {
                Some((run.begin(subject.record.take(), subject.outlook, &subject.values), subject))
            }
            None => None,
        };
        if let Some((subject, mut item)) = open.take() {
            let action = match end(run, &subject, &mut item)? {
                None => StoreAction::Delete,
                Some(outlook) if item.is_changed => StoreAction::Store(&item.record, run.prior().and(Some(outlook))),
                Some(_) => StoreAction::Nothing,
            };
            write(run, &subject, action)?;
        }
        let Some((item, subject)) = begun else { return Ok(()) };
        open = Some((subject, item));
    }
}

/// `None` for an item that has gone.
fn end<K>(run: &mut Run, subject: &Subject<K>, item: &mut OpenItem) -> Result<Option<Outlook>> {
    subject.is_live.then(|| run.end(item, subject.as_of)).transpose()
}
