//! An item's next due time, and how many polls to expect of it.

use serde::{Deserialize, Serialize};

use super::group::LEAST_COUPLING;
use super::history::History;
use super::item::QueueItem;
use super::rules::Rules;
use super::spread::Draws;
use super::timing::{DAY, Intensity, PollTerms};
use crate::model::rate::learner::clock::hour_of;
use crate::model::rate::learner::forecast::Outlook;
use crate::model::rate::learner::harm_curve::HarmCurve;
use crate::model::time::{Span, Timestamp};

/// Each poll sees a price that is off by up to this share, so that like items do not all change their habits at
/// one price, and the load is a smooth function of it.
pub(super) const DITHER: f64 = 0.1;
/// Even gaps are off by up to this share.
const JITTER: f64 = 0.08;
/// A replan leaves a due time alone unless it is out by this share of the gap.
const WORTH_MOVING: f64 = 0.2;

/// What an item's polls depend on, and no more: a plan keeps thousands of these.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bidder {
    pub id: i64,
    /// For the changes that its own schedule must find.
    pub outlook: Outlook,
    /// Of those changes a second, in a typical gap.
    pub rate: f64,
    /// Of the polls that its leader will prompt.
    pub prompt_rate: f64,
    pub weight: f64,
    pub harm: HarmCurve,
}

impl Bidder {
    /// Its harmful changes a second, in a gap of half a day. It is only for a first guess at its polls.
    pub fn harmful_rate(&self) -> f64 {
        self.harm.harmful(self.rate * DAY / 2.0) / (DAY / 2.0)
    }

    /// Its terms at the source's price. Its rate depends on its gap, since the risk shifts as a spell goes on.
    pub fn terms(&self, rules: &Rules, price: f64) -> PollTerms {
        let price = if self.weight > 0.0 { price * rules.cost / self.weight } else { f64::INFINITY };
        let (shortest, longest) = (rules.shortest(), rules.settings.max_interval.as_seconds());
        let terms = PollTerms { rate: self.rate, price, shortest, longest, harm: self.harm };
        PollTerms { rate: mean_rate(rules, self.outlook, terms.typical_gap()), ..terms }
    }

    /// The seconds from a poll at `last` to the next, of which `waited` have passed.
    fn gap(&self, rules: &Rules, price: f64, last: f64, waited: f64, draws: &mut Draws) -> f64 {
        let terms = self.terms(rules, price * draws.between(1.0 - DITHER, 1.0 + DITHER));
        let phase = Draws::new(self.id, -1).draw();
        match self.timing(rules, &terms) {
            Some(intensity) if terms.needs_path() => terms.best_gap(&intensity, last, waited, phase),
            Some(intensity) => jittered(terms.paced_gap(&intensity, last), &terms, draws),
            None => jittered(terms.even_gap(), &terms, draws),
        }
    }

    /// The polls a second to expect from `now` on, at this price. Its spell is held still: as some items' spells
    /// grow, others' end.
    pub fn poll_rate(&self, rules: &Rules, price: f64, now: Timestamp) -> f64 {
        let (mut draws, terms) = (Draws::new(self.id, -2), self.terms(rules, price));
        let start = rules.position(now);
        let own = match self.timing(rules, &terms) {
            Some(_) if terms.is_at_floor() => terms.longest.recip(),
            Some(_) if terms.needs_path() => {
                let span = (terms.typical_gap() / DAY).ceil() * DAY;
                let (mut at, mut polls) = (start - terms.typical_gap() * draws.between(1.0, 2.0), 0.0);
                while at < start + span {
                    polls += f64::from(at >= start);
                    at += self.gap(rules, price, at, 0.0, &mut draws);
                }
                (polls / span).max(terms.longest.recip())
            }
            Some(intensity) => terms.paced_rate(&intensity, start, start + DAY),
            None => 8.0 / (0..8).map(|_| self.gap(rules, price, start, 0.0, &mut draws)).sum::<f64>(),
        };
        // A prompt starts the gap afresh, so it stands in for part of a poll.
        // Nor is an item prompted that would have changed again before the poll had paid.
        let prompts = if terms.price * self.prompt_rate < 0.5 { self.prompt_rate / own } else { 0.0 };
        let factor = if prompts > 1e-6 { prompts / -(-prompts).exp_m1() } else { 1.0 };
        (own * factor).min(terms.shortest.recip())
    }

    /// Whether its polls go to the best times of the day.
    fn follows_path(&self, rules: &Rules, terms: &PollTerms) -> bool {
        self.timing(rules, terms).is_some() && terms.needs_path()
    }

    /// What to time its polls by. At no price and at any price alike, the limits leave no choice.
    fn timing<'a>(&self, rules: &'a Rules, terms: &PollTerms) -> Option<Intensity<'a>> {
        let clock = rules.timing().filter(|_| terms.price > 0.0 && terms.price.is_finite())?;
        Some(Intensity { clock, forecast: &rules.forecast, outlook: self.outlook, typical_rate: terms.rate })
    }
}

/// An item's changes a second over the next `seconds`, with the rhythm averaged out.
fn mean_rate(rules: &Rules, outlook: Outlook, seconds: f64) -> f64 {
    rules.forecast.changes(outlook, seconds * rules.pace) / seconds
}

/// Moves a gap a little. One at the shortest stays there, and one at the longest moves only down.
fn jittered(gap: f64, terms: &PollTerms, draws: &mut Draws) -> f64 {
    let moved = if gap > terms.shortest { gap * draws.between(1.0 - JITTER, 1.0 + JITTER) } else { gap };
    moved.min(2.0 * terms.longest - moved).max(terms.shortest)
}

/// A limit on the gap, less a little: a worker that wakes at exactly that period may come a moment early.
fn less_slack(limit: Span) -> Span {
    Span(limit.0 - (limit.0 / 100).min(Span::MINUTE.0))
}

impl QueueItem<'_> {
    /// How much its own freshness counts. One read is added, so that an item nobody has read yet counts too.
    pub fn demand(&self) -> f64 {
        self.weight * (self.reads + 1.0)
    }

    /// The chance that it has changed when its leader has; `None` if that is too small to act on.
    pub fn coupling(&self) -> Option<f64> {
        self.affinity.map(|affinity| self.history.coupling(affinity)).filter(|&chance| chance > LEAST_COUPLING)
    }

    /// What it brings to a plan.
    pub fn bidder(&self, rules: &Rules) -> Bidder {
        let (mut outlook, coupling) = (self.outlook(rules), self.coupling());
        let covered = coupling.map_or(0.0, |coupling| self.history.covered(coupling));
        let prompt_rate = coupling.map_or(0.0, |coupling| mean_rate(rules, outlook, DAY) * covered / coupling);
        outlook.rate *= 1.0 - covered as f32;
        let rate = mean_rate(rules, outlook, rules.uniform_gap);
        Bidder {
            id: self.id,
            outlook,
            rate,
            prompt_rate,
            weight: self.demand() + self.lead_weight,
            harm: self.history.harm,
        }
    }

    /// What a poll at `at` would gain: its demand, times the chance that its copy is then wrong.
    pub fn gain(&self, rules: &Rules, at: Timestamp) -> f64 {
        let exposure = self.polled_at.map_or(f64::INFINITY, |since| rules.forecast.likeliest.exposure(since, at));
        let changes = rules.forecast.changes(self.outlook(rules), exposure.min(1e12));
        self.demand() * -(-self.history.harm.harmful(changes)).exp_m1()
    }

    /// When it next falls due: always after `now`, and within `max_interval` of its last poll if that can be.
    pub fn next_due(&self, rules: &Rules, now: Timestamp) -> Timestamp {
        let (mut draws, bidder) = (self.draws(0), self.bidder(rules));
        let polled_at = self.polled_at.unwrap_or(now);
        let start = self.anchor.unwrap_or(polled_at);
        let waited = (now - start).as_seconds();
        let terms = bidder.terms(rules, rules.price.unwrap_or(0.0));
        let gap = match (rules.price, self.anchor.is_some() || bidder.follows_path(rules, &terms)) {
            (Some(price), true) => {
                bidder.gap(rules, price, rules.position(start), waited.min(terms.longest), &mut draws)
            }
            (None, true) => jittered(rules.uniform_gap, &terms, &mut draws),
            // Items that start together draw their first gap from a whole period, and so never meet again.
            (price, false) => {
                let period = if price.is_some() { terms.typical_gap() } else { rules.uniform_gap };
                let low = (0.5 * period).max(terms.shortest);
                draws.between(low, (low + period).min(terms.longest))
            }
        };
        let limits = [rules.settings.min_interval, rules.settings.max_interval];
        let [earliest, latest] = limits.map(|limit| polled_at + less_slack(limit));
        let due_at = (start + Span::from_seconds(gap)).clamp(earliest, latest);
        if due_at > now {
            let Some(publication) = rules.publication() else { return due_at };
            let before = hour_of(due_at, publication);
            let options =
                [before, before + Span::HOUR].into_iter().filter(|&at| at > now && (earliest..=latest).contains(&at));
            return options.min_by_key(|&at| (at - due_at).0.abs()).unwrap_or(due_at);
        }
        // Items that are all late at once are spread out, but not past their limit.
        let room = if latest > now { gap.min((latest - now).as_seconds()) } else { gap.min(rules.uniform_gap) };
        now + Span::from_seconds(room * draws.draw()).max(Span(1))
    }

    /// Moves its due time to suit a new plan, if it is waiting for an ordinary poll and the move is worth a write.
    pub fn reschedule(&mut self, rules: &Rules, now: Timestamp) {
        if !self.is_on_schedule() || self.absent_until.is_some() {
            // A retry or an absence was timed under settings that may since have been tightened.
            let absence = self.absent_until.filter(|_| self.attempts == 0).map(|_| self.absence_gap(rules, now));
            let longest = absence.unwrap_or(Span::INFINITY).min(rules.settings.max_interval);
            if self.claimed_at.is_none() && self.due_at.is_ahead_of(now + longest) {
                self.due_at = now + Span::from_seconds(longest.as_seconds() * self.draws(0).draw());
            }
            return;
        }
        let Some(polled_at) = self.polled_at else {
            // A new item was paced by the allowance of its day, which may since have grown.
            if (self.due_at - now).as_seconds() > rules.uniform_gap {
                self.due_at = now + Span::from_seconds(rules.uniform_gap * self.draws(0).draw());
            }
            return;
        };
        // A timed poll that has missed its hour, as when the quota ran out, may do better to wait for the next good
        // one. Made at midnight it would only use up the new quota, and so on every day. Others keep their place.
        if self.due_at <= now {
            let (bidder, price) = (self.bidder(rules), rules.price.unwrap_or(0.0));
            let can_wait = polled_at + less_slack(rules.settings.max_interval) > now;
            if !can_wait || !bidder.follows_path(rules, &bidder.terms(rules, price)) {
                return;
            }
        }
        let due_at = self.next_due(rules, now);
        let shift = (due_at - self.due_at.max(now)).as_seconds().abs();
        let too_late = self.due_at > polled_at + rules.settings.max_interval && due_at < self.due_at;
        if too_late || shift > WORTH_MOVING * (due_at - polled_at).as_seconds() {
            self.due_at = due_at;
        }
    }

    /// Starts afresh, if a call that was dated far ahead has left it waiting for that date.
    ///
    /// Far ahead is a day after both `now` and the `clock`, so that a plan dated in the past forgets nothing.
    pub fn forget_the_future(&mut self, now: Timestamp, clock: Timestamp) {
        let limit = now.max(clock) + Span::DAY;
        if self.polled_at.max(self.claimed_at).max(self.failing_since) > Some(limit) {
            (self.polled_at, self.anchor, self.claimed_at, self.fetched_at) = (None, None, None, None);
            (self.failing_since, self.absent_until, self.attempts, self.prompted) = (None, None, 0, false);
            (self.history, self.rate, self.due_at) = (History::default(), None, now);
        }
    }

    /// Whether a replan has changed it enough to write it.
    pub fn differs_from(&self, stored: &QueueItem<'_>) -> bool {
        let apart = |new: f64, old: f64| (new - old).abs() > WORTH_MOVING * new.min(old);
        self.due_at != stored.due_at
            || (self.leader, &self.followers) != (stored.leader, &stored.followers)
            || apart(self.reads, stored.reads)
            || apart(self.demand() + self.lead_weight, stored.demand() + stored.lead_weight)
            || self.history.outlook.map(|outlook| outlook.tier) != stored.history.outlook.map(|outlook| outlook.tier)
            || apart(self.history.own_rate(), stored.history.own_rate())
            || apart(self.affinity.unwrap_or(0.0), stored.affinity.unwrap_or(0.0))
    }

    /// Takes on what a replan made of `stored`. If a worker has moved it since then, its rate and due time stay.
    pub fn adopt(&mut self, stored: &QueueItem<'_>, planned: QueueItem<'_>) {
        if (self.turn, self.due_at) == (stored.turn, stored.due_at) {
            (self.rate, self.history, self.due_at) = (planned.rate, planned.history, planned.due_at);
        }
        (self.reads, self.lead_weight) = (planned.reads, planned.lead_weight);
        (self.leader, self.affinity, self.followers) = (planned.leader, planned.affinity, planned.followers);
    }
}
