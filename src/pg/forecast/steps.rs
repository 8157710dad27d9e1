//! Reads the history of a sample's rows from the change log.

use super::sample::Sampler;
use crate::model::error::Result;
use crate::model::forecast::past::{Past, State, Step};
use crate::model::guard::entry::{self, Key};
use crate::model::guard::outcome::Outcome;
use crate::model::rate::learner::KeyHasher;
use crate::model::rate::learner::evidence::{Change, Event};
use crate::model::time::Timestamp;
use crate::pg::guard::log_reader::{LogReader, LoggedWrite, Search};
use crate::pg::rate::history::{event, first_to_read, log_start};
use crate::pg::sys::role::as_extension_owner;

/// Only a row's latest writes are read, so that a restless one takes part for less of the time.
const MOST_WRITES: usize = 2_000;

/// A row as it now stands.
pub struct Present {
    /// What its reads are filed under.
    pub key_hash: i64,
    /// Its key, as the log and as the queue spell it.
    pub logged: Key,
    pub text: String,
    pub as_of: Timestamp,
    /// Its value for each harm.
    pub numbers: Vec<f64>,
}

pub struct StepReader<'a> {
    sampler: &'a Sampler<'a>,
    log_start: Timestamp,
}

/// A row's history, while its entries come in order.
struct Draft {
    past: Past,
    /// For each harm, whether an entry has told its value. Until one does, the row's present value stands in.
    is_told: Vec<bool>,
}

impl<'a> StepReader<'a> {
    pub fn new(sampler: &'a Sampler<'a>) -> Result<Self> {
        let Sampler { guard, window, .. } = *sampler;
        Ok(Self { sampler, log_start: as_extension_owner(|| log_start(guard, window))? })
    }

    pub fn read(&self, row: Present) -> Result<Past> {
        let Sampler { guard, window, harms, .. } = *self.sampler;
        let (from, key) = (first_to_read(guard, window), Some(row.logged.clone()));
        let mut log =
            LogReader::new(guard.id(), Search { from, until: window.end, key, newest_first: true, ..Search::ALL });
        let writes = std::iter::from_fn(|| log.next().transpose()).take(MOST_WRITES);
        let mut writes: Vec<LoggedWrite> = writes.collect::<Result<_>>()?;
        writes.reverse();
        writes.sort_by_key(|write| write.entry.changes.first().map(|change| event(&write.entry, change).at()));

        let mut draft = Draft::new(row, self.log_start);
        writes
            .iter()
            .for_each(|write| write.entry.changes.iter().for_each(|change| self.add(&mut draft, write, change)));
        // A class says nothing of the time before it was logged.
        let classes = harms.iter().filter_map(|(class, _)| guard.settings.logged_since(&guard.classes[*class].0));
        let cut = draft.past.steps.first().filter(|_| writes.len() == MOST_WRITES).map(|first| first.at);
        Ok(draft.finish(classes.filter(|&since| since < window.end).chain(cut).fold(window.start, Timestamp::max)))
    }

    fn add(&self, draft: &mut Draft, write: &LoggedWrite, change: &entry::Change) {
        let (at, last_seen) = match event(&write.entry, change) {
            Event::Changed(Change { at, last_seen, .. }) | Event::Deleted(Change { at, last_seen, .. }) => {
                (at, last_seen)
            }
            event if change.outcome == Outcome::Revived => (event.at(), None),
            event => {
                draft.past.since = event.at();
                return;
            }
        };
        draft.past.since = draft.past.since.min(at);
        let mut offset = 0;
        for (class, harms) in self.sampler.harms {
            let name = self.sampler.guard.classes[*class].0.as_str();
            if write.class_name(change) == Some(name) && at.is_finite() {
                let (old, new) = change.fingerprints();
                let [old, new] =
                    [old, new].map(|print| KeyHasher::new().write(&print.to_le_bytes()).write(name.as_bytes()));
                let (difference, moves) = ((old.finish() ^ new.finish()) as u32, harms.moves(write, change));
                for (harm, one) in (offset..).zip(&moves) {
                    one.values.into_iter().for_each(|(before, _)| draft.tell(harm, before));
                }
                let state = draft.step_at(at, last_seen);
                state.all ^= difference;
                state.others ^= if moves.is_empty() || moves.iter().any(|one| one.others) { difference } else { 0 };
                for (number, one) in state.numbers[offset..].iter_mut().zip(moves) {
                    *number = one.values.map_or(*number, |(_, after)| after);
                }
            }
            offset += harms.columns().count();
        }
    }
}

impl Draft {
    fn new(row: Present, since: Timestamp) -> Self {
        // Fingerprints are chained from any start. Zero would mean that none is known.
        let first = State { all: 1, others: 1, numbers: row.numbers.clone() };
        let past =
            Past { key: row.text, reads: 0.0, stands_for: 1.0, since, first, steps: Vec::new(), as_of: row.as_of };
        Self { past, is_told: vec![false; row.numbers.len()] }
    }

    /// The value before a harm's first change is that of all the states so far.
    fn tell(&mut self, harm: usize, before: f64) {
        if !std::mem::replace(&mut self.is_told[harm], true) {
            let states = self.past.steps.iter_mut().map(|step| &mut step.state).chain([&mut self.past.first]);
            states.for_each(|state| state.numbers[harm] = before);
        }
    }

    /// The state to change. Classes that changed at one time make one step.
    fn step_at(&mut self, at: Timestamp, last_seen: Option<Timestamp>) -> &mut State {
        let Past { steps, first, .. } = &mut self.past;
        if steps.last().is_none_or(|last| last.at != at) {
            steps.push(Step { at, last_seen, state: steps.last().map_or(&*first, |last| &last.state).clone() });
        }
        let last = steps.len() - 1;
        &mut steps[last].state
    }

    /// Its history from `start` on.
    fn finish(self, start: Timestamp) -> Past {
        let mut past = self.past;
        past.since = past.since.max(start);
        let early = past.steps.partition_point(|step| step.at <= past.since);
        past.first = past.steps.drain(..early).next_back().map_or(past.first, |step| step.state);
        past
    }
}
