//! Jitter and backoff, and the repeatable random draws that the queue makes them from.

use crate::model::error::{Result, check_not_negative, invalid, show};
use crate::model::time::Span;

/// A stream of draws from [0, 1), by SplitMix64. The same seed gives the same draws, so a replan that learns
/// nothing moves nothing, and a replay is exact.
#[derive(Clone, Copy, Debug)]
pub struct Draws(u64);

impl Draws {
    /// The stream for a seed of two numbers.
    pub fn new(one: i64, other: i64) -> Self {
        Self(Self(one as u64).bits() ^ other as u64)
    }

    /// The next draw.
    pub fn draw(&mut self) -> f64 {
        (self.bits() >> 11) as f64 / (1_u64 << 53) as f64
    }

    /// A draw from [`low`, `high`).
    pub fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.draw()
    }

    /// The next 64 bits.
    fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }
}

/// `span`, moved by up to `spread` of itself either way.
pub fn jitter(span: Span, spread: f64, draw: f64) -> Result<Span> {
    check_span("span", span)?;
    if !(0.0..=1.0).contains(&spread) {
        return Err(invalid("spread", "from 0 to 1", &show(spread)));
    }
    Ok(Span(span.0.saturating_add((span.0 as f64 * spread * (2.0 * draw - 1.0)) as i64).max(0)))
}

/// Full jitter: anywhere under a ceiling that starts at `base` and doubles with each attempt, up to `cap`.
pub fn backoff(attempt: i32, base: Span, cap: Span, draw: f64) -> Result<Span> {
    check_span("base", base)?;
    check_span("cap", cap)?;
    if attempt < 0 {
        return Err(invalid("attempt", "zero or more", &attempt.to_string()));
    }
    Ok(full_jitter(attempt, base, cap, draw))
}

/// [`backoff`], for arguments that are known to be good.
pub(super) fn full_jitter(attempt: i32, base: Span, cap: Span, draw: f64) -> Span {
    Span(((base.0 as f64 * 2_f64.powi(attempt.min(64))).min(cap.0 as f64) * draw) as i64)
}

/// demand × rate × age / budget. A zero factor wins over an infinite one.
pub fn priority(demand: f64, rate: f64, age: Span, budget: Span) -> Result<f64> {
    check_not_negative("demand", demand)?;
    check_not_negative("rate", rate)?;
    check_not_negative("budget", budget.as_seconds())?;
    let score = demand * rate * (age.max(Span::ZERO).as_seconds() / budget.as_seconds());
    Ok(if score.is_nan() { 0.0 } else { score })
}

/// Refuses a span that is negative or infinite.
fn check_span(name: &str, span: Span) -> Result<()> {
    if span >= Span::ZERO && span.is_finite() {
        return Ok(());
    }
    Err(invalid(name, "finite and not negative", &format!("{} seconds", span.as_seconds())))
}
