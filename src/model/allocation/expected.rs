//! Cho and Garcia-Molina's time-averaged freshness and age of one item, in forms that do not cancel.

use crate::model::error::{Result, check_not_negative};
use crate::model::names::choose;

/// The order in which items are refreshed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PollOrder {
    /// Evenly spaced polls.
    #[default]
    Fixed,
    /// One poll in each round, at a random place in it.
    Random,
    /// Polls at random times.
    Poisson,
}

impl PollOrder {
    /// Finds a policy by its SQL name.
    pub fn parse(name: &str) -> Result<Self> {
        choose("policy", name, &[("fixed", Self::Fixed), ("random", Self::Random), ("poisson", Self::Poisson)])
    }

    /// The share of time for which the copy equals the source.
    pub fn freshness(self, rate: f64, refresh_rate: f64) -> Result<f64> {
        let r = changes_per_poll(rate, refresh_rate)?;
        Ok(match self {
            Self::Fixed => unchanged(r),
            Self::Random => {
                let Remainders { phi, .. } = Remainders::at(r);
                phi[1] * (1.0 + phi[0])
            }
            Self::Poisson => 1.0 / (1.0 + r),
        })
    }

    /// The mean time since the first change that the copy has missed, counting 0 while it is current.
    pub fn lag(self, rate: f64, refresh_rate: f64) -> Result<f64> {
        let r = changes_per_poll(rate, refresh_rate)?;
        if r == 0.0 {
            return Ok(0.0);
        }
        let intervals = match self {
            Self::Fixed => Remainders::at(r).psi[2],
            Self::Random => {
                let Remainders { phi, psi } = Remainders::at(r);
                2.0 * psi[3] + psi[2] * (2.0 * phi[1] + psi[2])
            }
            Self::Poisson => 1.0 / (1.0 + 1.0 / r),
        };
        Ok(intervals / refresh_rate.abs())
    }
}

/// The paper's r. An item that never changes has 0 even if never polled; an infinite rate outruns any polling.
fn changes_per_poll(rate: f64, refresh_rate: f64) -> Result<f64> {
    check_not_negative("rate", rate)?;
    check_not_negative("refresh_rate", refresh_rate)?;
    Ok(if rate == 0.0 || rate.is_infinite() { rate.abs() } else { rate / refresh_rate.abs() })
}

/// (1 − e^−r) / r: the share of a poll interval that passes before the first change.
fn unchanged(r: f64) -> f64 {
    if r == 0.0 { 1.0 } else { -(-r).exp_m1() / r }
}

/// What is left of e^−r after the first terms of its series. The textbook formulas subtract those terms.
pub(super) struct Remainders {
    /// `phi[k]` = Σ (−r)^j / (j + k + 1)!
    pub phi: [f64; 4],
    /// `psi[k]` = r × `phi[k]`, which stays finite as r grows.
    pub psi: [f64; 4],
}

impl Remainders {
    /// 1 / k!, for enough terms to reach rounding error when r < 1.
    const TERMS: [f64; 20] = {
        let mut terms = [1.0; 20];
        let mut k = 1;
        while k < terms.len() {
            terms[k] = terms[k - 1] / k as f64;
            k += 1;
        }
        terms
    };

    /// Runs the recurrence `phi[k - 1] = 1 / k! − psi[k]` in whichever direction is stable at `r`.
    #[inline]
    pub fn at(r: f64) -> Self {
        let (mut phi, mut psi) = ([0.0; 4], [0.0; 4]);
        if r < 1.0 {
            let mut tail = Self::TERMS[4..].iter().rev().fold(0.0, |tail, term| term - r * tail);
            for k in (0..4).rev() {
                (phi[k], psi[k]) = (tail, r * tail);
                tail = Self::TERMS[k] - psi[k];
            }
        } else {
            let mut head = (-r).exp();
            for k in 0..4 {
                psi[k] = Self::TERMS[k] - head;
                head = psi[k] / r;
                phi[k] = head;
            }
        }
        Self { phi, psi }
    }
}
