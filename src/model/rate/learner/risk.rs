//! The risk that one value goes wrong, as time passes.

use super::clock::Clock;
use super::forecast::{Forecast, Outlook};
use super::harm_curve::HarmCurve;
use crate::model::time::{Span, Timestamp};

/// An item's forecast, for the changes that hurt. With no harm set, all of them do.
#[derive(Clone, Copy, Debug)]
pub struct Risk<'a> {
    pub forecast: &'a Forecast,
    pub outlook: Outlook,
    pub harm: HarmCurve,
}

impl<'a> Risk<'a> {
    /// What measures its exposure.
    #[inline(always)]
    pub fn clock(self) -> &'a Clock {
        self.forecast.harm_clock.as_ref().and_then(|clock| clock.of(self.harm)).unwrap_or(&self.forecast.clock)
    }

    /// False if every change counts, as it does when too little is known of a harm.
    #[inline(always)]
    pub fn counts_harm(self) -> bool {
        !self.harm.is_any_change()
    }

    /// The harmful changes to expect in this much exposure: the value is wrong with a chance of 1 − e^(−changes).
    #[inline(always)]
    pub fn changes(self, exposure: f64) -> f64 {
        let changes = self.forecast.changes(self.outlook, exposure);
        if self.counts_harm() { self.harmful(exposure, changes) } else { changes }
    }

    /// The inverse: the exposure in which to expect this many.
    #[inline(always)]
    pub fn exposure_for(self, changes: f64) -> f64 {
        if self.counts_harm() {
            self.exposure_for_harm(changes)
        } else {
            self.forecast.exposure_for(self.outlook, changes)
        }
    }

    /// The chance that a value that was right at `as_of` is wrong at `at`.
    pub fn p_wrong(self, as_of: Timestamp, at: Timestamp) -> f64 {
        -(-self.changes(self.clock().exposure(as_of, at))).exp_m1()
    }

    /// How long a value that was right at `as_of` stays within a tolerance.
    pub fn budget_from(self, as_of: Timestamp, tolerance: f64) -> Span {
        self.clock().look_ahead(as_of, self.exposure_for(-(-tolerance).ln_1p()))
    }

    fn harmful(self, exposure: f64, changes: f64) -> f64 {
        let known = if exposure <= self.forecast.harm_horizon { changes } else { self.changes_to_horizon() };
        self.harm.harmful(known) + (changes - known)
    }

    fn exposure_for_harm(self, harmful: f64) -> f64 {
        let exposure = self.forecast.exposure_for(self.outlook, self.harm.changes_for(harmful));
        if exposure <= self.forecast.harm_horizon {
            return exposure;
        }
        let known = self.changes_to_horizon();
        self.forecast.exposure_for(self.outlook, known + harmful - self.harm.harmful(known))
    }

    fn changes_to_horizon(self) -> f64 {
        self.forecast.changes(self.outlook, self.forecast.harm_horizon)
    }
}
