//! A feed's rhythm: for each hour of the local week, how many times its mean rate it changes at.
//!
//! The words are the running totals of the weights, in millionths, and then the time zone's name. So an integral is
//! two look-ups in the stored value, its inverse is a binary search, and the mean is exactly 1.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

use super::local_time::{HOURS, WEEK, Zone, stretches};
use crate::model::summary::{Flaw, Summary, ensure};
use crate::model::time::{Span, Timestamp};

/// A weight of 1.
const UNIT: u64 = 1_000_000;
const TOTAL: u64 = UNIT * HOURS as u64;
/// PostgreSQL's limit on a time zone's name.
const MAX_ZONE_BYTES: usize = 255;
/// Past 100 years the rhythm has averaged out, and is no longer followed.
pub const HORIZON: Span = Span::seconds(36_525 * 86_400);

/// A profile over its own words, or over borrowed ones.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile<W = Vec<u64>>(pub W);

impl Profile {
    /// Scales positive, finite weights to a mean of 1.
    pub fn new(weights: &[f64; HOURS], time_zone: &str) -> Self {
        let largest = weights.iter().copied().fold(0.0, f64::max);
        let scale = TOTAL as f64 / weights.iter().map(|weight| weight / largest).sum::<f64>();
        let mut units = weights.map(|weight| ((weight / largest * scale).round() as u64).max(1));
        // The busiest hour takes up the rounding.
        let busiest = weights.iter().position(|&weight| weight == largest).unwrap_or(0);
        units[busiest] = units[busiest] + TOTAL - units.iter().sum::<u64>();
        let totals = units.iter().scan(0, |total, unit| {
            *total += unit;
            Some(*total)
        });
        Self(totals.chain(pack_zone(time_zone)).collect())
    }

    /// The profile of a feed with no rhythm.
    pub fn flat(time_zone: &str) -> Self {
        Self::new(&[1.0; HOURS], time_zone)
    }
}

impl<W: Deref<Target = [u64]>> Profile<W> {
    /// The name of the zone whose local time the hours are in.
    pub fn time_zone(&self) -> String {
        unpack_zone(self.zone_words())
    }

    /// That name as it is stored, which is cheap to compare.
    pub fn zone_words(&self) -> &[u64] {
        &self.0[HOURS..]
    }

    /// The weight of an hour of the week, from 0 (Monday 00:00) to 167.
    #[inline]
    pub fn weight(&self, hour: usize) -> f64 {
        (self.0[hour] - self.before(hour)) as f64 / UNIT as f64
    }

    /// Every hour of the week, from Monday 00:00.
    pub fn weights(&self) -> [f64; HOURS] {
        std::array::from_fn(|hour| self.weight(hour))
    }

    /// The weight summed over a span of time, in seconds: times a rate, it is the expected number of changes.
    /// Zero unless `since` is before `until`; infinite if either is.
    #[inline]
    pub fn integral(&self, since: Timestamp, until: Timestamp, zone: &impl Zone) -> f64 {
        match until - since {
            span if span <= Span::ZERO => 0.0,
            Span::INFINITY => f64::INFINITY,
            span if span > HORIZON => span.as_seconds(),
            _ => stretches(since, until, zone)
                .map(|stretch| self.mass_until(stretch.position + stretch.length) - self.mass_until(stretch.position))
                .sum(),
        }
    }

    /// The inverse of [`Self::integral`]: how long after `since` it reaches `seconds`. At most [`HORIZON`].
    #[inline]
    pub fn span_for(&self, since: Timestamp, seconds: f64, zone: &impl Zone) -> Span {
        if !(since + HORIZON).is_finite() {
            return Span::from_seconds(seconds).clamp(Span::ZERO, HORIZON);
        }
        let (mut left, mut elapsed) = (seconds.max(0.0), 0);
        for stretch in stretches(since, since + HORIZON, zone) {
            let start = self.mass_until(stretch.position);
            let mass = self.mass_until(stretch.position + stretch.length) - start;
            if left <= mass {
                return Span(elapsed + (self.position_of(start + left) - stretch.position).clamp(0, stretch.length));
            }
            left -= mass;
            elapsed += stretch.length;
        }
        HORIZON
    }

    /// The total of the weights before an hour, in millionths.
    #[inline]
    fn before(&self, hour: usize) -> u64 {
        if hour == 0 { 0 } else { self.0[hour - 1] }
    }

    /// The integral from the start of a week to `position` microseconds later.
    #[inline]
    fn mass_until(&self, position: i64) -> f64 {
        let (weeks, rest) = (position / WEEK.0, position % WEEK.0);
        let hour = (rest / Span::HOUR.0) as usize;
        let whole_hours = (weeks * TOTAL as i64 + self.before(hour) as i64) as f64 * (3_600.0 / UNIT as f64);
        whole_hours + self.weight(hour) * Span(rest % Span::HOUR.0).as_seconds()
    }

    /// The inverse of `mass_until`.
    #[inline]
    fn position_of(&self, mass: f64) -> i64 {
        let weeks = (mass / WEEK.as_seconds()) as i64;
        let units = (mass - weeks as f64 * WEEK.as_seconds()) * (UNIT as f64 / 3_600.0);
        let hour = self.0[..HOURS - 1].partition_point(|&total| total <= units as u64);
        let share = (units - self.before(hour) as f64) / (self.0[hour] - self.before(hour)) as f64;
        weeks * WEEK.0 + hour as i64 * Span::HOUR.0 + Span::from_seconds(share * 3_600.0).0
    }
}

/// A time zone's name as words, padded with zeros.
pub fn pack_zone(name: &str) -> impl Iterator<Item = u64> {
    name.as_bytes().chunks(8).map(|chunk| {
        let mut bytes = [0; 8];
        bytes[..chunk.len()].copy_from_slice(chunk);
        u64::from_be_bytes(bytes)
    })
}

/// A time zone's name from its words.
pub fn unpack_zone(words: &[u64]) -> String {
    words.iter().flat_map(|word| word.to_be_bytes()).take_while(|&byte| byte != 0).map(char::from).collect()
}

/// Checks the shape of a packed name. Whether the zone exists is for the server to say.
pub(super) fn check_zone(words: &[u64]) -> Result<(), Flaw> {
    let name = unpack_zone(words);
    let printable = name.len() <= MAX_ZONE_BYTES && name.bytes().all(|byte| byte.is_ascii_graphic());
    ensure(printable && pack_zone(&name).eq(words.iter().copied()), "Its time zone is not a time zone's name.")
}

/// The text form. Input may give the 24 weights of one day, on any scale.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Text {
    time_zone: String,
    weights: Vec<f64>,
}

impl Summary for Profile {
    const NAME: &'static str = "profile";
    type Text = Text;

    fn check(words: &[u64]) -> Result<(), Flaw> {
        ensure(words.len() > HOURS, "It must have 168 weights and a time zone.")?;
        let rising = words[0] > 0 && words[..HOURS].is_sorted_by(|earlier, later| earlier < later);
        ensure(rising && words[HOURS - 1] == TOTAL, "Its weights must be positive, with a mean of 1.")?;
        check_zone(&words[HOURS..])
    }

    fn to_text(words: &[u64]) -> Text {
        Text { time_zone: Profile(words).time_zone(), weights: Profile(words).weights().to_vec() }
    }

    fn from_text(Text { time_zone, weights }: Text) -> Result<Vec<u64>, Flaw> {
        ensure([24, HOURS].contains(&weights.len()), "It must have 24 or 168 weights.")?;
        ensure(weights.iter().all(|&weight| weight > 0.0), "Its weights must be positive: no hour is free of risk.")?;
        Ok(Self::new(&std::array::from_fn(|hour| weights[hour % weights.len()]), &time_zone).0)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::rate::local_time::Utc;
    use crate::model::summary::{decode, encode, parse, print};

    const MONDAY: Timestamp = Timestamp(2 * Span::DAY.0);

    fn hours(count: i64) -> Span {
        Span(count * Span::HOUR.0)
    }

    /// Each day, the hour from 03:00 carries half of the changes.
    fn nightly() -> Profile {
        Profile::new(&std::array::from_fn(|hour| if hour % 24 == 3 { 23.0 } else { 1.0 }), "UTC")
    }

    /// Clocks go forward an hour at 01:00 UTC on Tuesday.
    fn spring(at: Timestamp) -> (Span, Timestamp) {
        let change = MONDAY + hours(25);
        if at < change { (Span::ZERO, change) } else { (Span::HOUR, Timestamp::INFINITY) }
    }

    #[test]
    fn a_week_weighs_a_week() {
        let since = MONDAY + Span(123_456_789);
        assert!((nightly().integral(since, since + WEEK, &Utc) - WEEK.as_seconds()).abs() < 1e-6);
        assert_eq!(nightly().integral(since, MONDAY, &Utc), 0.0);
        assert_eq!(nightly().integral(Timestamp::NEG_INFINITY, MONDAY, &Utc), f64::INFINITY);
        assert_eq!(nightly().span_for(since, f64::INFINITY, &Utc), HORIZON);
    }

    #[test]
    fn the_busy_hour_follows_the_local_clock() {
        let weight = |hour| nightly().integral(MONDAY + hours(hour), MONDAY + hours(hour + 1), &spring) / 3_600.0;
        assert_eq!([3, 26, 27].map(|hour| weight(hour).round()), [12.0, 12.0, 1.0]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn span_for_inverts_the_integral(start in -WEEK.0..WEEK.0, length in 0..3 * WEEK.0) {
            let since = MONDAY + Span(start);
            let mass = nightly().integral(since, since + Span(length), &spring);
            prop_assert!((nightly().span_for(since, mass, &spring).0 - length).abs() <= 1);
        }

        #[test]
        fn both_forms_are_exact(logs in prop::collection::vec(-20.0..20.0f64, HOURS)) {
            let words = Profile::new(&std::array::from_fn(|hour| logs[hour].exp()), "Australia/Lord_Howe").0;
            prop_assert_eq!(&parse::<Profile>(&print::<Profile>(&words))?, &words);
            prop_assert_eq!(&decode::<Profile>(&encode::<Profile>(&words))?, &words);
        }
    }
}
