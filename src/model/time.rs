//! Instants and durations in whole microseconds. Arithmetic saturates to infinity and never overflows.

use std::ops::{Add, Sub};

use chrono::{DateTime, SecondsFormat, Utc};

use super::error::{Result, invalid};

/// How far ahead of our clock another clock may run before its times are distrusted.
pub const CLOCK_SKEW: Span = Span::seconds(60);

/// An instant: microseconds since 2000-01-01 UTC, as in `timestamptz`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Timestamp(pub i64);

/// A duration in microseconds. A day is 24 hours and a month 30 days.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Span(pub i64);

impl Timestamp {
    pub const INFINITY: Self = Self(i64::MAX);
    pub const NEG_INFINITY: Self = Self(i64::MIN);
    pub const UNIX_EPOCH: Self = Self(-946_684_800_000_000);
    /// The finite instants that PostgreSQL can hold: 4714 BC to 294276 AD.
    const RANGE: std::ops::Range<i64> = -211_813_488_000_000_000..9_223_371_331_200_000_000;

    #[inline]
    pub fn is_finite(self) -> bool {
        self != Self::INFINITY && self != Self::NEG_INFINITY
    }

    /// Refuses an argument outside the years 1000 to 9999, within which no sum of a time and a setting overflows.
    pub fn checked(self, name: &str) -> Result<Self> {
        if (-31_556_908_800_000_000..252_455_616_000_000_000).contains(&self.0) {
            return Ok(self);
        }
        Err(invalid(name, "in the years 1000 to 9999", &self.to_rfc3339()))
    }

    /// Whether this instant is more than [`CLOCK_SKEW`] after `now`.
    #[inline]
    pub fn is_ahead_of(self, now: Self) -> bool {
        self - now > CLOCK_SKEW
    }

    pub fn from_utc(time: DateTime<Utc>) -> Self {
        Self::UNIX_EPOCH + Span(time.timestamp_micros())
    }

    /// `None` for the infinities, and for years past chrono's range.
    pub fn to_utc(self) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp_micros((self - Self::UNIX_EPOCH).0)
    }

    /// RFC 3339 in UTC; `infinity` or `-infinity` where that has no spelling.
    pub fn to_rfc3339(self) -> String {
        match self.to_utc() {
            Some(time) => time.to_rfc3339_opts(SecondsFormat::AutoSi, true),
            None if self.0 < 0 => "-infinity".to_owned(),
            None => "infinity".to_owned(),
        }
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self::seconds(1);
    pub const MINUTE: Self = Self::seconds(60);
    pub const HOUR: Self = Self::seconds(3_600);
    pub const DAY: Self = Self::seconds(86_400);
    /// Also stands for every interval of 292,000 years or more.
    pub const INFINITY: Self = Self(i64::MAX);
    pub const NEG_INFINITY: Self = Self(i64::MIN);

    pub const fn seconds(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1_000_000))
    }

    /// From the three fields of an `interval`.
    #[inline]
    pub fn from_parts(months: i32, days: i32, micros: i64) -> Self {
        if months | days == 0 {
            return Self(micros);
        }
        let days = i128::from(months) * 30 + i128::from(days);
        let total = days * i128::from(Self::DAY.0) + i128::from(micros);
        Self(total.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// Rounds to the nearest microsecond. NaN gives zero, so check for it first.
    #[inline]
    pub fn from_seconds(seconds: f64) -> Self {
        Self((seconds * 1e6).round() as i64)
    }

    #[inline]
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1e6
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        self != Self::INFINITY && self != Self::NEG_INFINITY
    }
}

impl Sub for Timestamp {
    type Output = Span;

    #[inline]
    fn sub(self, earlier: Self) -> Span {
        if self.is_finite() && earlier.is_finite() {
            return Span(self.0.saturating_sub(earlier.0));
        }
        match self.cmp(&earlier) {
            std::cmp::Ordering::Less => Span::NEG_INFINITY,
            std::cmp::Ordering::Equal => Span::ZERO,
            std::cmp::Ordering::Greater => Span::INFINITY,
        }
    }
}

impl Add<Span> for Timestamp {
    type Output = Self;

    /// Always a valid `timestamptz`: a sum outside the range is infinite.
    #[inline]
    fn add(self, span: Span) -> Self {
        let sum = if span.is_finite() { self.0.saturating_add(span.0) } else { span.0 };
        match sum {
            _ if !self.is_finite() => self,
            _ if Self::RANGE.contains(&sum) => Self(sum),
            ..0 => Self::NEG_INFINITY,
            _ => Self::INFINITY,
        }
    }
}

impl Sub<Span> for Timestamp {
    type Output = Self;

    #[inline]
    fn sub(self, span: Span) -> Self {
        self + if span == Span::INFINITY { Span::NEG_INFINITY } else { Span(span.0.saturating_neg()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_saturates_to_infinity() {
        let (first, last) = (Timestamp(Timestamp::RANGE.start), Timestamp(Timestamp::RANGE.end - 1));
        assert_eq!(last - first, Span::INFINITY);
        assert_eq!(last + Span(1), Timestamp::INFINITY);
        assert_eq!(first - Span(1), Timestamp::NEG_INFINITY);
        assert_eq!(first - Timestamp::NEG_INFINITY, Span::INFINITY);
        assert_eq!(Timestamp::INFINITY - Span::DAY, Timestamp::INFINITY);
        assert_eq!(Span::from_parts(i32::MAX, i32::MAX, i64::MAX), Span::INFINITY);
        assert_eq!(Span::from_parts(1, -29, 0), Span::DAY);
    }

    #[test]
    fn rfc3339_is_utc() {
        assert_eq!(Timestamp(1_500_000).to_rfc3339(), "2000-01-01T00:00:01.500Z");
        assert_eq!(Timestamp::NEG_INFINITY.to_rfc3339(), "-infinity");
    }
}
