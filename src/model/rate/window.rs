//! A span of time to learn from, or to leave out.

use serde::{Deserialize, Serialize};

use super::profile::HORIZON;
use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Window {
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Window {
    /// The `history` before `at`, up to 100 years of it.
    pub fn new(history: Span, at: Timestamp) -> Result<Self> {
        if history <= Span::ZERO {
            return Err(Kind::InvalidParameter
                .error(format!("history must be positive, not {} seconds", history.as_seconds()))
                .hint("Pass how far back to look, such as '28 days'."));
        }
        if !(at - HORIZON - HORIZON).is_finite() || !(at + HORIZON).is_finite() {
            return Err(Kind::DatetimeOverflow
                .error(format!("at is out of range: {}", at.to_rfc3339()))
                .hint("Pass the time at which the history ends."));
        }
        Ok(Self { start: at - history.min(HORIZON), end: at })
    }

    pub fn length(&self) -> Span {
        self.end - self.start
    }

    /// Whether a change at this time is inside it.
    pub fn holds(&self, time: Timestamp) -> bool {
        self.start < time && time <= self.end
    }
}
