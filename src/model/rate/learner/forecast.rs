//! What verdicts and the queue need of a bucket and of an item, and no more.

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::harm_curve::HarmCurve;
use super::harm_trials::{Curves, Rule, RuleId};
use super::risk::Risk;
use super::spell::Factors;
use super::stored;
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};

/// A forecast is out of date for values that were seen this long after it was made.
pub const SHELF_LIFE: Span = Span::seconds(7 * 86_400);
/// A busy hour may come early or late, so a promise gives the hours beside it this share of its weight.
const BESIDE: f64 = 0.8;

/// An item's part of a forecast.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Outlook {
    /// Changes for each second of exposure.
    pub rate: f32,
    /// The exposure since it last changed.
    pub spell: f32,
    pub tier: u8,
}

/// A bucket's part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub made_at: Timestamp,
    /// The best guess at each hour's weight. Polls are timed by it.
    pub likeliest: Clock,
    /// What promises are made by.
    #[serde(skip, default = "Forecast::no_clock")]
    pub clock: Clock,
    pub(super) factors: Factors,
    /// The rate of an item with no history.
    pub(super) mean_rate: f32,
    /// What the bucket's check of itself multiplies every rate by.
    pub(super) correction: f32,
    /// If the source publishes once an hour, the minute of the UTC hour by which it has.
    pub publication: Option<u8>,
    pub(super) harms: Vec<(RuleId, Curves)>,
    /// The exposure over which its curves are believed. After that, every change is taken to hurt.
    pub(super) harm_horizon: f64,
}

impl Forecast {
    /// For a bucket of which only a mean rate and a clock are known.
    pub fn plain(made_at: Timestamp, mean_rate: f64, clock: Clock) -> Self {
        let (clock, likeliest) = (clock.blurred(BESIDE), clock);
        Self {
            made_at,
            likeliest,
            clock,
            factors: Factors::NEUTRAL,
            mean_rate: mean_rate as f32,
            correction: 1.0,
            publication: None,
            harms: Vec::new(),
            harm_horizon: 0.0,
        }
    }

    /// Whether it may be used for a value that was seen at `as_of`. That promise then holds however long it runs.
    #[inline]
    pub fn is_current(&self, as_of: Timestamp) -> bool {
        as_of - self.made_at <= SHELF_LIFE
    }

    /// For an item that has no record.
    #[inline]
    pub fn newcomer(&self) -> Outlook {
        Outlook { rate: self.mean_rate, spell: 0.0, tier: 0 }
    }

    /// An item's risk, if any change hurts.
    #[inline(always)]
    pub fn risk(&self, outlook: Outlook) -> Risk<'_> {
        Risk { forecast: self, outlook, harm: HarmCurve::default() }
    }

    /// How many of the changes of an item with this value will hurt; all, if the rule has not been learnt.
    #[inline]
    pub fn harm_curve(&self, rule: Rule, _outlook: Outlook, value: f64) -> HarmCurve {
        let curves = self.harms.iter().find(|(id, _)| *id == rule.id);
        curves.map_or_else(HarmCurve::default, |(_, curves)| curves.of(rule.harm, value))
    }

    #[inline]
    pub fn harm_horizon(&self) -> f64 {
        self.harm_horizon
    }

    /// The changes to expect of an item in this much exposure: it is wrong with a chance of 1 − e^(−changes).
    #[inline]
    pub fn changes(&self, item: Outlook, exposure: f64) -> f64 {
        f64::from(item.rate * self.correction) * self.factors.sum(item.tier, item.spell.into(), exposure)
    }

    /// The inverse: the exposure in which to expect this many changes.
    #[inline]
    pub fn exposure_for(&self, item: Outlook, changes: f64) -> f64 {
        self.factors.exposure_for(item.tier, item.spell.into(), changes / f64::from(item.rate * self.correction))
    }

    /// The chance that a value that was right at `as_of` is wrong at `at`.
    #[inline]
    pub fn p_wrong(&self, item: Outlook, as_of: Timestamp, at: Timestamp) -> f64 {
        -(-self.changes(item, self.clock.exposure(as_of, at))).exp_m1()
    }

    /// How long a value that was right at `as_of` stays within a tolerance.
    pub fn budget_from(&self, item: Outlook, as_of: Timestamp, tolerance: f64) -> Span {
        self.clock.look_ahead(as_of, self.exposure_for(item, -(-tolerance).ln_1p()))
    }

    pub fn encode(&self) -> Vec<u8> {
        stored::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let forecast: Self = stored::decode(bytes)?;
        Ok(Self { clock: forecast.likeliest.blurred(BESIDE), ..forecast })
    }

    fn no_clock() -> Clock {
        Clock::steady(Timestamp(0))
    }
}

impl Outlook {
    /// As one number to store. The tier takes the place of the spell's last three bits.
    pub fn to_bits(self) -> i64 {
        (u64::from(self.rate.to_bits()) << 32 | u64::from(self.spell.to_bits() & !7 | u32::from(self.tier & 7))) as i64
    }

    #[inline]
    pub fn from_bits(bits: i64) -> Self {
        Self {
            rate: f32::from_bits((bits >> 32) as u32),
            spell: f32::from_bits(bits as u32 & !7),
            tier: bits as u8 & 7,
        }
    }

    /// For an item of which only a rate is known.
    pub fn steady(rate: f64) -> Self {
        Self { rate: rate as f32, spell: 0.0, tier: 0 }
    }
}
