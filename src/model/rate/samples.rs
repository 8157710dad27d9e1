//! From raw readings of a value to the polls that they amount to.

use std::cmp::Ordering;

use super::hazard::Hazard;
use crate::model::error::Result;
use crate::model::names::choose;
use crate::model::time::Timestamp;

/// The moves that count as a change. A move to or from NULL has no direction, so it counts as both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Harm {
    #[default]
    Any,
    Rise,
    Fall,
    /// From above zero to zero, less, or NULL. Other gaps are not counted at all.
    ToZero,
}

impl Harm {
    /// By its name in SQL.
    #[inline]
    pub fn parse(name: &str) -> Result<Self> {
        choose(
            "harm",
            name,
            &[("any", Self::Any), ("rise", Self::Rise), ("fall", Self::Fall), ("to_zero", Self::ToZero)],
        )
    }
}

/// The readings of one instant, in a form that does not depend on their order.
#[derive(Clone, Copy)]
struct Instant<V> {
    at: Timestamp,
    /// The least and the greatest that were not NULL.
    range: Option<(V, V)>,
    has_null: bool,
    /// Whether there was just one, as is usual, so that one comparison does.
    is_single: bool,
}

impl<V: Copy> Instant<V> {
    /// From one or more readings with the same time.
    #[inline]
    fn of(readings: &[(Timestamp, Option<V>)], compare: &impl Fn(V, V) -> Ordering) -> Self {
        if let &[(at, value)] = readings {
            return Self { at, range: value.zip(value), has_null: value.is_none(), is_single: true };
        }
        let values = readings.iter().filter_map(|&(_, value)| value.zip(value));
        let range = values.reduce(|(least, greatest), (value, _)| {
            let least = if compare(value, least).is_lt() { value } else { least };
            (least, if compare(value, greatest).is_gt() { value } else { greatest })
        });
        Self { at: readings[0].0, range, has_null: readings.iter().any(|(_, value)| value.is_none()), is_single: false }
    }

    /// Whether `next` shows harm that this instant did not; `None` if the gap does not count.
    #[inline]
    fn harmed_by(self, next: Self, harm: Harm, zero: Option<V>, compare: &impl Fn(V, V) -> Ordering) -> Option<bool> {
        if harm == Harm::ToZero {
            let above_zero = |value| zero.is_some_and(|zero| compare(value, zero).is_gt());
            let ran_out = || next.has_null || next.range.is_some_and(|(least, _)| !above_zero(least));
            return self.range.is_some_and(|(_, greatest)| above_zero(greatest)).then(ran_out);
        }
        let moved = match (self.range, next.range) {
            (Some((value, _)), Some((next_value, _))) if self.is_single && next.is_single => {
                match compare(next_value, value) {
                    Ordering::Less => harm != Harm::Rise,
                    Ordering::Equal => false,
                    Ordering::Greater => harm != Harm::Fall,
                }
            }
            (Some((least, greatest)), Some((next_least, next_greatest))) => {
                (harm != Harm::Fall && compare(next_greatest, greatest).is_gt())
                    || (harm != Harm::Rise && compare(next_least, least).is_lt())
            }
            (None, Some(_)) => true,
            (_, None) => false,
        };
        Some(moved || (next.has_null && !self.has_null))
    }
}

/// Summarises readings that are sorted by time. Those of one instant are one poll. `zero` is for [`Harm::ToZero`].
pub fn summarise<V: Copy>(
    readings: &[(Timestamp, Option<V>)],
    harm: Harm,
    zero: Option<V>,
    compare: impl Fn(V, V) -> Ordering,
) -> Result<Hazard> {
    let mut hazard = Hazard::with_room();
    let mut instants = readings.chunk_by(|one, next| one.0 == next.0).map(|readings| Instant::of(readings, &compare));
    let Some(mut last) = instants.next() else { return Ok(hazard) };
    for next in instants {
        if let Some(changed) = last.harmed_by(next, harm, zero, &compare) {
            hazard.add_poll(next.at - last.at, changed)?;
        }
        last = next;
    }
    Ok(hazard)
}
