//! A rate that none of a bucket's items exceeds. A value that is fresh even at that rate needs no look at its own.

use serde::{Deserialize, Serialize};

use super::forecast::{Forecast, Outlook};
use super::spell::{BINS, TIERS};

/// The highest rate in each tier.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Peaks([f32; TIERS]);

impl Peaks {
    pub fn add(&mut self, outlook: Outlook) {
        let peak = &mut self.0[usize::from(outlook.tier).min(TIERS - 1)];
        *peak = peak.max(outlook.rate);
    }

    pub fn merge(&mut self, other: Self) {
        self.0 = std::array::from_fn(|tier| self.0[tier].max(other.0[tier]));
    }

    /// The most changes for each second of exposure that a forecast expects of these items or a newcomer, at any spell.
    pub fn rate(mut self, forecast: &Forecast) -> f64 {
        self.add(forecast.newcomer());
        let rates = (0..).zip(self.0).flat_map(|(tier, rate)| {
            (0..BINS).map(move |bin| f64::from(rate * forecast.correction) * forecast.factors.get(tier, bin))
        });
        rates.fold(0.0, f64::max)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::clock::Clock;
    use super::super::harm_curve::{HarmCurve, KNOT_CHANGES};
    use super::super::risk::Risk;
    use super::super::spell::{Count, Factors};
    use super::*;
    use crate::model::time::Timestamp;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_item_goes_wrong_sooner_than_at_the_peak_rate(
            items in prop::collection::vec((1e-8..1e-3f32, 0.0..1e6f32, 0..8u8), 0..20),
            seen in prop::collection::vec(0.0..3e3f64, TIERS * BINS),
            (correction, changes, harmful) in (0.3..3.0f32, 1e-4..5.0f64, 0.0..1.5f64),
        ) {
            let count = |tier: usize, bin: usize| Count { seen: seen[tier * BINS + bin], expected: 300.0 };
            let factors = Factors::fit(&std::array::from_fn(|tier| std::array::from_fn(|bin| count(tier, bin))), true);
            let plain = Forecast::plain(Timestamp(0), 1e-5, Clock::steady(Timestamp(0)));
            let forecast = Forecast { factors, correction, harm_horizon: 1e5, ..plain };
            let outlooks = items.iter().map(|&(rate, spell, tier)| Outlook { spell, tier, ..Outlook::steady(rate.into()) });
            let mut peaks = Peaks::default();
            outlooks.clone().for_each(|outlook| peaks.add(outlook));
            for outlook in outlooks.chain([forecast.newcomer()]) {
                for harm in [HarmCurve::ANY_CHANGE, HarmCurve::through(|knot| harmful * KNOT_CHANGES[knot])] {
                    let exposure = Risk { harm, ..forecast.risk(outlook) }.exposure_for(changes);
                    prop_assert!(exposure * peaks.rate(&forecast) > 0.9999 * changes);
                }
            }
        }
    }
}
