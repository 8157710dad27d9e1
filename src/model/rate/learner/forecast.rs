//! What verdicts and the queue need of a bucket and of an item, and no more.

use serde::{Deserialize, Serialize};

use super::clock::Clock;
use super::harm_curve::HarmCurve;
use super::harm_hours::HarmClock;
use super::harm_outcomes::{Curves, Peers, Proneness};
use super::harm_trials::{Rule, RuleId};
use super::risk::Risk;
use super::spell::Factors;
use super::stored;
use crate::model::error::Result;
use crate::model::time::{Span, Timestamp};

/// A forecast is out of date for values that were seen this long after it was made.
pub const SHELF_LIFE: Span = Span::seconds(7 * 86_400);
/// A busy hour may come early or late, so a promise gives the hours beside it this share of its weight.
pub(super) const BESIDE: f64 = 0.8;
/// A trend can turn, as when prices that have fallen for a month go up again. So under a rule that has no threshold, each
/// item is taken to move harmfully at least once in this many days, if it changes that often.
const LONGEST_TREND: f64 = 30.0;
/// An outlook has room for its item's proneness to this many rules. To any further ones it is as prone as its bucket.
const PRONE_RULES: usize = 4;

/// An item's part of a forecast.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outlook {
    /// Changes for each second of exposure.
    pub rate: f32,
    /// The exposure since it last changed.
    pub spell: f32,
    pub tier: u8,
    /// Its proneness to each of its bucket's first rules.
    pub proneness: u16,
}

/// A bucket's part.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Forecast {
    pub made_at: Timestamp,
    /// The best guess at each hour's weight. Polls are timed by it.
    pub likeliest: Clock,
    /// What promises are made by.
    pub clock: Clock,
    /// The same for harmful changes, if a harm has been learnt.
    pub(super) harm_clock: Option<HarmClock>,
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
    /// The exposure of the day after it was made.
    pub(super) day_ahead: f64,
}

impl Forecast {
    /// For a bucket of which only a mean rate and a clock are known.
    pub fn plain(made_at: Timestamp, mean_rate: f64, clock: Clock) -> Self {
        let day_ahead = clock.exposure(made_at, made_at + Span::DAY);
        Self {
            made_at,
            clock: clock.blurred(BESIDE),
            likeliest: clock,
            harm_clock: None,
            factors: Factors::NEUTRAL,
            mean_rate: mean_rate as f32,
            correction: 1.0,
            publication: None,
            harms: Vec::new(),
            harm_horizon: 0.0,
            day_ahead,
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
        Outlook { rate: self.mean_rate, spell: 0.0, tier: 0, proneness: 0 }
    }

    /// An item's risk, if any change hurts.
    #[inline(always)]
    pub fn risk(&self, outlook: Outlook) -> Risk<'_> {
        Risk { forecast: self, outlook, harm: HarmCurve::default() }
    }

    /// How many of the changes of an item with this value will hurt; all, if the rule has not been learnt.
    #[inline]
    pub fn harm_curve(&self, rule: Rule, outlook: Outlook, value: f64) -> HarmCurve {
        let learnt = || {
            let number = self.harms.iter().position(|(id, _)| *id == rule.id)?;
            let (curves, level) = (&self.harms[number].1, rule.harm.level(value)?);
            let level = if rule.harm.threshold.is_some() { curves.toward_threshold(level)? } else { level };
            curves.of(level, self.peers(outlook, outlook.proneness(number)))
        };
        match learnt() {
            Some(curve) if rule.harm.threshold.is_none() => {
                curve.at_least((LONGEST_TREND * self.changes(outlook, self.day_ahead)).recip())
            }
            curve => curve.unwrap_or_default(),
        }
    }

    #[inline]
    pub(super) fn peers(&self, outlook: Outlook, proneness: Proneness) -> Peers {
        Peers::new(f64::from(outlook.rate / self.mean_rate), proneness)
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
        stored::decode(bytes)
    }
}

impl Outlook {
    /// As one number to store. The tier and the proneness take the place of the spell's last 15 bits.
    pub fn to_bits(self) -> i64 {
        let low = self.spell.to_bits() & !0x7fff | u32::from(self.proneness << 3 | u16::from(self.tier & 7)) & 0x7fff;
        (u64::from(self.rate.to_bits()) << 32 | u64::from(low)) as i64
    }

    #[inline]
    pub fn from_bits(bits: i64) -> Self {
        Self {
            rate: f32::from_bits((bits >> 32) as u32),
            spell: f32::from_bits(bits as u32 & !0x7fff),
            tier: bits as u8 & 7,
            proneness: (bits as u16 & 0x7fff) >> 3,
        }
    }

    /// With its proneness to each of its bucket's rules, in the order of their ids.
    pub(super) fn with_proneness(self, each: impl Iterator<Item = Proneness>) -> Self {
        let bits = each.take(PRONE_RULES).enumerate().map(|(number, one)| u16::from(one.0) << (3 * number));
        Self { proneness: bits.sum(), ..self }
    }

    #[inline]
    fn proneness(self, rule: usize) -> Proneness {
        Proneness(if rule < PRONE_RULES { (self.proneness >> (3 * rule)) as u8 & 7 } else { 0 })
    }

    /// For an item of which only a rate is known.
    pub fn steady(rate: f64) -> Self {
        Self { rate: rate as f32, spell: 0.0, tier: 0, proneness: 0 }
    }
}
