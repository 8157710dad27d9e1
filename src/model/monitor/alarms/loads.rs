//! `silence`, for a feed that is judged by when its loads come.

use super::feed::{FeedHistory, Health, PassedSilence};
use crate::model::monitor::cadence::{Cadence, LEAST_LOAD, Pattern};
use crate::model::monitor::rhythm::WindowCount;
use crate::model::monitor::series::{HOUR, Series, Slot, slot, start};
use crate::model::monitor::words::{counted, span, time};
use crate::model::time::Timestamp;

/// A load that usually has fewer changes than this may well have none.
const SMALL_LOAD: f64 = 30.0;

impl FeedHistory {
    /// As [`Self::by_cadence`], but a load that seems to be missing may have come and changed nothing.
    pub(super) fn by_slow_cadence(&self, cadence: &Cadence) -> Health {
        let mut health = self.by_cadence(cadence, self.at);
        let (Some(silence), Pattern::Regular(_)) = (&mut health.silence, &cadence.pattern) else { return health };
        let idle = self.idle_slots.iter().map(|&slot| (slot, cadence.usual_size));
        let with_idle = Series::of_slots(self.changes.entries().iter().copied().chain(idle).collect());
        let by_writes = Cadence::of(with_idle.entries(), None).filter(|by_writes| by_writes.pattern == cadence.pattern);
        match by_writes {
            Some(by_writes) if cadence.usual_size < SMALL_LOAD => return self.by_cadence(&by_writes, self.at),
            Some(by_writes) if !by_writes.is_missed(slot(self.at)) => {
                let (due, usual) = (time(silence.since), cadence.usual_size.round_ties_even());
                silence.problem = format!(
                    "Loads have come since {due} UTC, and brought no change. They usually bring about {usual}."
                );
            }
            _ => {}
        }
        health
    }

    /// The window runs from the last load; once the next is missed, from its end.
    pub(super) fn by_cadence(&self, cadence: &Cadence, at: Timestamp) -> Health {
        let Cadence { pattern, last, usual_size, next, .. } = cadence;
        let window = |from| WindowCount {
            from,
            seen: self.changes.sum(&(from..slot(at) + 1)),
            expected: *usual_size,
            floor: (LEAST_LOAD * usual_size).ceil(),
        };
        if !cadence.is_missed(slot(at)) {
            return match pattern {
                Pattern::OneLoad => Health::sound("learning", None),
                Pattern::Irregular(_) => Health::sound("quiet", Some(window(last.slots.start))),
                Pattern::Regular(_) => Health::sound("alive", Some(window(last.slots.start))),
            };
        }
        let (window, due, ago) = (window(last.slots.end), start(next.at), span(at - start(last.slots.end - 1)));
        let mut problem = match pattern {
            Pattern::OneLoad => format!("The feed has brought no change since its first load, {ago} ago."),
            Pattern::Irregular(longest) => {
                format!(
                    "The last load was {ago} ago; the longest wait before was {}.",
                    span(start(*longest) - start(0))
                )
            }
            Pattern::Regular(period) => {
                format!(
                    "The load that was due at {} UTC is missing. Loads come {period}, and the last was {ago} ago.",
                    time(due)
                )
            }
        };
        if window.seen > 0.0 {
            let (seen, usual) = (counted(window.seen, "change"), usual_size.round_ties_even());
            problem += &format!(" Only {seen} came since, where a load has about {usual}.");
        }
        Health::silent(Some(window), due, problem)
    }

    /// The loads that went missing after `checked`, and have come since.
    pub(super) fn late_loads(&self, checked: Slot) -> impl Iterator<Item = PassedSilence> {
        let changes = self.changes.entries();
        (changes.partition_point(|change| change.0 <= checked).max(1)..changes.len()).filter_map(move |place| {
            let came = Some(changes[place].0).filter(|came| came - changes[place - 1].0 > HOUR)?;
            let before = Cadence::of(&changes[..place], None)?;
            (checked..came - 1).contains(&before.next.deadline).then_some(())?;
            let open = start(before.next.deadline + 1)..start(came);
            let symptom = self.by_cadence(&before, open.start).silence?;
            (!Cadence::of(&changes[..=place], None)?.is_missed(came)).then_some(PassedSilence { symptom, open })
        })
    }
}
