//! When a feed's next load is due. Each way of keeping time is tried on the loads so far. Of those that fit about as
//! well as the best, the one that expects the next load last sets the deadline, so that few loads make for few false alarms.

use super::calendar::PlaceInMonth;
use crate::model::monitor::rhythm::{SLACK, WEEKEND};
use crate::model::monitor::series::{DAY, HOUR, Slot, WEEK};
use crate::model::monitor::words::duration;

/// The shortest periods that count as a day and as a week.
pub const DAILY: Slot = 20 * HOUR;
pub const WEEKLY: Slot = 6 * DAY;
const WORKING_DAY: Slot = 10 * HOUR;
/// A twelfth of a year.
const MONTH: Slot = 2_922;
/// The least lateness that is an alarm, from each period up: a weekend and a holiday, a holiday, or a change of clocks.
const LEAST_GRACES: [(Slot, Slot); 4] =
    [(13 * DAY, 3 * DAY + 6 * HOUR), (WEEKLY, DAY + 2 * HOUR), (DAILY, 2 * HOUR), (0, SLACK + 1)];
/// How many of the latest loads the rules are tried on.
const MOST_TRIALS: usize = 400;

/// A way to tell when the next load comes.
#[derive(Clone, Copy, Debug)]
enum Rule {
    /// One period after the last.
    Every,
    /// When it came in earlier weeks; in the first week, on earlier days.
    AsBefore,
    Monthly(PlaceInMonth),
}

/// When a load is expected, and after which slot it is missed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Due {
    pub at: Slot,
    pub deadline: Slot,
}

/// A rule, and how far off it has been.
struct Fit {
    rule: Rule,
    errors: Vec<Slot>,
    score: f64,
}

/// The times of some loads.
#[derive(Clone, Copy)]
pub struct Timetable<'a> {
    /// In order. The first `learnt_from` of them are evidence.
    starts: &'a [Slot],
    learnt_from: usize,
    /// The median gap. Of two middle ones it is the longer.
    pub period: Slot,
}

impl<'a> Timetable<'a> {
    /// `None` unless the evidence has a gap.
    pub fn new(starts: &'a [Slot], learnt_from: usize) -> Option<Self> {
        let mut gaps: Vec<Slot> = starts[..learnt_from].windows(2).map(|pair| pair[1] - pair[0]).collect();
        let middle = (!gaps.is_empty()).then_some(gaps.len() / 2)?;
        Some(Self { starts, learnt_from, period: *gaps.select_nth_unstable(middle).1 })
    }

    /// When the load after the last is due, if the loads keep time. A first load is often off the timetable.
    pub fn next(&self) -> Option<Due> {
        self.next_by_all().or_else(|| {
            let later = Self::new(&self.starts[1..], self.learnt_from - 1)?;
            (self.starts[1] - self.starts[0] < later.period).then(|| later.next_by_all())?
        })
    }

    /// Such as "every month".
    pub fn words(&self) -> String {
        match self.months() {
            Some(1) => "every month".to_owned(),
            Some(months) => format!("every {months} months"),
            None if self.period.abs_diff(WEEK) <= 6 * HOUR as u64 => "every week".to_owned(),
            None if self.period.abs_diff(DAY) <= 2 * HOUR as u64 => "once a day".to_owned(),
            None => format!("every {}", duration(self.period as f64 * 900.0)),
        }
    }

    fn next_by_all(&self) -> Option<Due> {
        // One gap is a timetable only if it is one that people choose.
        let is_round =
            self.months().is_some() || [WEEK, 2 * WEEK].iter().any(|round| (self.period - round).abs() <= DAY);
        let last = *self.starts.last()?;
        let is_unknown = self.period < DAILY && self.predict(Rule::AsBefore, last).is_none() && !self.is_unbroken();
        if is_unknown || self.learnt_from == 2 && !is_round {
            return None;
        }
        let fits: Vec<Fit> = self.rules().map(|rule| self.fit(rule)).collect();
        let best = fits.iter().min_by(|one, other| one.score.total_cmp(&other.score))?;
        let chance = self.period as f64 / (12 * (self.learnt_from - 1)) as f64;
        let plausible = || fits.iter().filter(|fit| fit.score <= 1.5 * best.score + chance);
        let latest = plausible().filter_map(|fit| self.due(fit, last)).max_by_key(|due| (due.at, -due.deadline))?;
        let at = self.due(best, last).unwrap_or(latest).at;
        plausible().any(|fit| self.keeps_time(fit)).then_some(Due { at, ..latest })
    }

    /// A busy stream fills most slots too, and then has a lull. So a fast feed must be all but perfect.
    fn keeps_time(&self, fit: &Fit) -> bool {
        let on_time = fit.errors.iter().filter(|&&error| error <= self.tolerance()).count();
        let needed = if self.period < DAILY { 0.97 } else { 0.5 };
        on_time as f64 > needed * fit.errors.len() as f64
    }

    /// How far off a load may be, and still be on time.
    fn tolerance(&self) -> Slot {
        (self.period + 3) / 6
    }

    /// Whether a fast feed has run for longer than a working day, and never once paused. It is taken to keep no hours.
    fn is_unbroken(&self) -> bool {
        let starts = &self.starts[..self.learnt_from];
        (self.period < DAILY && starts.len() > 8 && starts[starts.len() - 1] - starts[0] >= WORKING_DAY)
            && starts.windows(2).all(|pair| (pair[1] - pair[0] - self.period).abs() <= self.tolerance())
    }

    fn months(&self) -> Option<u32> {
        let months = (self.period + MONTH / 2) / MONTH;
        ((1..=12).contains(&months) && (self.period - months * MONTH).abs() <= 5 * DAY).then_some(months as u32)
    }

    /// Of two that fit equally well, the earlier names the time at which the load was due.
    fn rules(&self) -> impl Iterator<Item = Rule> {
        let monthly = self.months().into_iter().flat_map(PlaceInMonth::all).map(Rule::Monthly);
        monthly.chain((self.period < WEEKLY).then_some(Rule::AsBefore)).chain([Rule::Every])
    }

    /// Where a rule has nothing to go by, it scores as `Every` does. A skipped load must not swamp the score.
    fn fit(&self, rule: Rule) -> Fit {
        let trials = self.starts[self.learnt_from.saturating_sub(MOST_TRIALS)..self.learnt_from].windows(2);
        let (count, mut total, mut errors) = (trials.len(), 0, Vec::new());
        for pair in trials {
            let predicted = self.predict(rule, pair[0]);
            let error = (pair[1] - predicted.unwrap_or(pair[0] + self.period)).abs();
            total += error.min(self.period / 4 + 1);
            errors.extend(predicted.map(|_| error));
        }
        Fit { rule, errors, score: total as f64 / count as f64 }
    }

    fn predict(&self, rule: Rule, last: Slot) -> Option<Slot> {
        match rule {
            Rule::Every => Some(last + self.period),
            Rule::AsBefore => {
                self.as_before(last, WEEK).or_else(|| self.as_before(last, DAY).filter(|_| self.period < DAILY))
            }
            Rule::Monthly(place) => place.after(last),
        }
    }

    /// When the next load came at this point of the last three cycles, in the middle.
    fn as_before(&self, last: Slot, cycle: Slot) -> Option<Slot> {
        let then = |cycles: Slot| {
            let next = self.starts.partition_point(|&start| start <= last - cycles * cycle + self.period / 4);
            self.starts.get(next).filter(|_| next > 0).map(|start| start + cycles * cycle)
        };
        match [1, 2, 3].map(then) {
            [Some(first), Some(second), Some(third)] => Some(third.clamp(first.min(second), first.max(second))),
            [first, second, _] => first.max(second),
        }
    }

    fn due(&self, fit: &Fit, last: Slot) -> Option<Due> {
        let mut at = self.predict(fit.rule, last)?;
        if self.period < DAILY {
            // After a change of the clocks, the night's pause starts an hour early.
            at = at.max(self.predict(fit.rule, last + SLACK)? - SLACK);
        }
        if self.period < WEEKLY && self.as_before(last, WEEK).is_none() && !self.is_unbroken() {
            // Nothing is known yet of the feed's weekends.
            while (at - WEEKEND.start).rem_euclid(WEEK) < WEEKEND.end - WEEKEND.start {
                at += DAY;
            }
        }
        Some(Due { at, deadline: at + self.grace(&fit.errors) })
    }

    /// A little more than the rule has ever been off, and more again while it has had few trials.
    fn grace(&self, errors: &[Slot]) -> Slot {
        let trials = self.learnt_from as Slot - 1;
        // A load that was skipped, or one made by hand, says nothing of how punctual the others are.
        let is_odd = |error: &Slot| self.period >= DAILY && *error > self.period / 4;
        let are_few = 3 * errors.iter().filter(|error| is_odd(error)).count() <= errors.len() + 1;
        let worst = errors.iter().filter(|error| !(are_few && is_odd(error))).max().copied().unwrap_or(0);
        let least = LEAST_GRACES.iter().find(|grace| self.period >= grace.0).map_or(0, |grace| grace.1);
        // A change of the clocks does not move a feed that never pauses.
        let least = if self.is_unbroken() { least.min(self.period + 1) } else { least };
        let untried = (self.period / (2 * trials + 2)).min(WEEK);
        (worst + worst / 4 + 2 * worst / errors.len().max(1) as Slot).max(least).max(untried)
    }
}
