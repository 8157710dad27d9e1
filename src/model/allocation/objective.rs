//! What a plan can aim for, and what one more poll is worth under each aim.

use super::expected::Remainders;
use crate::model::error::Result;
use crate::model::names::choose;

/// What a plan makes best, summed over items by weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Objective {
    /// The share of time that a copy is current, with evenly spaced polls.
    #[default]
    Freshness,
    /// How long a copy has been wrong, with evenly spaced polls.
    Age,
    /// The share of time that a copy is current, with randomly timed polls.
    FreshnessPoisson,
    /// The logarithm of that share, which is minus the mean harmonic number of the changes missed.
    Harmonic,
    /// A baseline: the same refresh rate for all.
    Uniform,
    /// A baseline: refresh rates in proportion to change rates.
    Proportional,
}

impl Objective {
    pub const NAMES: [(&str, Self); 6] = [
        ("freshness", Self::Freshness),
        ("age", Self::Age),
        ("freshness_poisson", Self::FreshnessPoisson),
        ("harmonic", Self::Harmonic),
        ("uniform", Self::Uniform),
        ("proportional", Self::Proportional),
    ];

    /// Finds an objective by its SQL name.
    pub fn parse(name: &str) -> Result<Self> {
        choose("objective", name, &Self::NAMES)
    }

    /// The SQL name.
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }

    /// Whether this is a rule of thumb, which optimises nothing and so has no shadow price.
    pub(super) fn is_baseline(self) -> bool {
        matches!(self, Self::Uniform | Self::Proportional)
    }

    /// Whether an item buys nothing once its own price reaches 1.
    pub(super) fn starves(self) -> bool {
        matches!(self, Self::Freshness | Self::FreshnessPoisson)
    }

    /// The factor from the price of capacity to an item's own price, in which all items behave alike.
    #[inline]
    pub(super) fn markup(self, rate: f64, weight: f64, cost: f64) -> f64 {
        let markup = cost * rate * if self == Self::Age { rate } else { 1.0 } / weight;
        if self.is_baseline() { 1.0 } else { markup }
    }

    /// The own price at which an item buys `u` polls per change: its marginal gain there. `demand` is the inverse.
    pub(super) fn gain(self, u: f64) -> f64 {
        let r = 1.0 / u;
        match self {
            Self::Freshness if r > 50.0 => 1.0,
            Self::Freshness if r > 1.0 => 1.0 - (1.0 + r) * (-r).exp(),
            Self::Freshness => {
                let Remainders { psi, .. } = Remainders::at(r);
                r * (psi[0] - psi[1])
            }
            Self::Age => {
                let Remainders { psi, .. } = Remainders::at(r);
                r * r * (psi[1] - psi[2])
            }
            Self::FreshnessPoisson => (1.0 + u).powi(-2),
            Self::Harmonic => r / (1.0 + u),
            Self::Uniform | Self::Proportional => r,
        }
    }
}
