//! How sure a bound or a test must be.

use statrs::distribution::{ContinuousCDF, Normal};

use super::error::{Result, invalid, show};

/// A probability strictly between 0 and 1.
#[derive(Clone, Copy, Debug)]
pub struct Confidence(f64);

impl Confidence {
    pub const USUAL: Self = Self(0.95);
    /// For ending an alarm, where a mistake lasts only until the next look.
    pub const ALL_CLEAR: Self = Self(0.99);
    /// For tests that run all day and wake someone.
    pub const ALARM: Self = Self(0.999);

    /// Checks a user's argument.
    pub fn new(confidence: f64) -> Result<Self> {
        if confidence > 0.0 && confidence < 1.0 {
            return Ok(Self(confidence));
        }
        Err(invalid("confidence", "above 0 and below 1", &show(confidence)).hint("Pass a fraction: 0.95 for 95%."))
    }

    /// The chance of being wrong.
    pub fn risk(self) -> f64 {
        1.0 - self.0
    }

    /// The standard deviations that a two-sided normal interval reaches each way.
    pub fn deviations(self) -> f64 {
        -Normal::standard().inverse_cdf(self.risk() / 2.0)
    }
}
