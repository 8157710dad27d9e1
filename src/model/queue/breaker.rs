//! The circuit breaker: closed, open, or half-open while one probe is out.

use super::settings::Tripping;
use crate::model::time::{Span, Timestamp};

/// The window rolls forward a tenth at a time.
const SLOTS: usize = 10;
/// A probe that has not come back after this long is replaced, however long its lease.
const PROBE_PATIENCE: Span = Span::seconds(300);
/// The wait between probes doubles up to this many cooldowns.
const LONGEST_COOLDOWN: i64 = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Breaker {
    pub window_ends_at: Timestamp,
    /// In each slot of the window, newest first.
    pub calls: Vec<i64>,
    pub failures: Vec<i64>,
    /// `None` while closed.
    pub opened_at: Option<Timestamp>,
    /// When the next probe may go.
    pub probe_at: Option<Timestamp>,
    /// The probe that is out.
    pub probe_ticket: Option<i64>,
}

impl Breaker {
    pub const CLOSED: Self = Self {
        window_ends_at: Timestamp::NEG_INFINITY,
        calls: Vec::new(),
        failures: Vec::new(),
        opened_at: None,
        probe_at: None,
        probe_ticket: None,
    };

    /// Whether ordinary requests may go.
    pub fn is_closed(&self) -> bool {
        self.opened_at.is_none()
    }

    /// Counts calls that ended at `at`. Only a probe has a say once the breaker is open.
    pub fn record(&mut self, tripping: &Tripping, at: Timestamp, answers: i64, failures: i64) {
        if !self.is_closed() || answers + failures == 0 {
            return;
        }
        let Some(slot) = self.slot(tripping, at) else { return };
        self.calls[slot] += answers + failures;
        self.failures[slot] += failures;
        let (calls, failed) = (self.calls.iter().sum::<i64>(), self.failures.iter().sum::<i64>());
        if failures > 0 && calls >= tripping.min_calls && failed as f64 >= tripping.threshold * calls as f64 {
            self.open(tripping, at);
        }
    }

    /// Opens it, unless it is open.
    pub fn open(&mut self, tripping: &Tripping, at: Timestamp) {
        if self.is_closed() {
            *self = Self { opened_at: Some(at), probe_at: Some(at + tripping.cooldown), ..Self::CLOSED };
        }
    }

    /// Whether a claim at `at` is to hand out a probe.
    pub fn wants_probe(&self, at: Timestamp) -> bool {
        self.probe_at.is_some_and(|probe_at| at >= probe_at)
    }

    /// The soonest that it could close, if it is open. A probe that is out or overdue may close it at any moment.
    pub fn may_close_at(&self, at: Timestamp) -> Option<Timestamp> {
        if self.probe_ticket.is_some() || self.wants_probe(at) { Some(at + Span::SECOND) } else { self.probe_at }
    }

    /// Half-opens, until the probe comes back or is given up.
    pub fn send_probe(&mut self, ticket: i64, at: Timestamp, lease: Span) {
        (self.probe_ticket, self.probe_at) = (Some(ticket), Some(at + lease.min(PROBE_PATIENCE)));
    }

    /// Closes if the probe was answered. Otherwise it waits as long again as it has been open, within bounds.
    pub fn end_probe(&mut self, tripping: &Tripping, at: Timestamp, answered: bool) {
        match self.opened_at {
            Some(opened_at) if !answered => {
                let wait = (at - opened_at).clamp(tripping.cooldown, Span(tripping.cooldown.0 * LONGEST_COOLDOWN));
                (self.probe_ticket, self.probe_at) = (None, Some(at + wait));
            }
            _ => *self = Self::CLOSED,
        }
    }

    /// Rolls the window on to `at`, and finds the slot for it; `None` if the window has left it behind.
    fn slot(&mut self, tripping: &Tripping, at: Timestamp) -> Option<usize> {
        let width = (tripping.window.0 / SLOTS as i64).max(1);
        if at >= self.window_ends_at {
            let steps = ((at - self.window_ends_at).0 / width).min(SLOTS as i64) + 1;
            let start = if steps > SLOTS as i64 { at } else { self.window_ends_at + Span((steps - 1) * width) };
            self.window_ends_at = start + Span(width);
            for counts in [&mut self.calls, &mut self.failures] {
                counts.splice(0..0, std::iter::repeat_n(0, steps as usize));
            }
        }
        self.calls.resize(SLOTS, 0);
        self.failures.resize(SLOTS, 0);
        Some((((self.window_ends_at - at).0 - 1) / width) as usize).filter(|&slot| slot < SLOTS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TRIPPING: Tripping = Tripping { threshold: 0.5, window: Span::MINUTE, min_calls: 10, cooldown: Span::MINUTE };

    fn second(second: i64) -> Timestamp {
        Timestamp(0) + Span::seconds(second)
    }

    #[test]
    fn it_trips_on_the_rate_within_the_window() {
        let mut breaker = Breaker::CLOSED;
        breaker.record(&TRIPPING, second(0), 1_000, 900);
        breaker.record(&TRIPPING, second(70), 0, 9);
        breaker.record(&TRIPPING, second(1), 0, 50);
        assert!(breaker.is_closed(), "old calls neither count nor hide anything");
        breaker.record(&TRIPPING, second(100), 0, 1);
        assert_eq!(breaker.opened_at, Some(second(100)));
    }

    #[test]
    fn the_wait_between_probes_doubles_up_to_a_bound() {
        let mut breaker = Breaker::CLOSED;
        breaker.record(&TRIPPING, second(0), 0, 10);
        for minute in [1, 2, 4, 8, 16, 32, 48, 64] {
            assert_eq!(breaker.probe_at, Some(second(60 * minute)));
            breaker.end_probe(&TRIPPING, second(60 * minute), false);
        }
    }
}
