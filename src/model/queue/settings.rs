//! A source's settings. `set_source` has checked their ranges.

use crate::model::time::Span;

/// What a supplier allows.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    pub per_second: f64,
    pub burst: f64,
    /// Infinite with no daily quota.
    pub per_day: f64,
    /// The share that claims leave to `acquire`.
    pub reserve: f64,
}

impl Allowance {
    /// What claims may spend a second, in the long run.
    pub fn capacity(&self) -> f64 {
        self.per_second.min(self.per_day / Span::DAY.as_seconds()) * (1.0 - self.reserve)
    }

    /// How many times its mean the load may rise to in a busy hour.
    pub fn headroom(&self) -> f64 {
        self.per_second * (1.0 - self.reserve) / self.capacity()
    }
}

/// When a breaker opens, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Tripping {
    pub threshold: f64,
    pub window: Span,
    pub min_calls: i64,
    pub cooldown: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct SourceSettings {
    pub allowance: Allowance,
    pub tripping: Tripping,
    pub max_interval: Span,
    pub min_interval: Span,
    /// The age at which a poll counts half.
    pub half_life: Span,
    pub absence_ttl: Span,
    /// The most conditional requests in a row for one item.
    pub max_conditional: i32,
    pub retry_deadline: Span,
}
