//! Ages in words. Every label rounds toward older.

use std::hint::select_unpredictable;
use std::sync::LazyLock;

use super::rule::age;
use crate::model::error::Result;
use crate::model::names::choose;
use crate::model::time::{Span, Timestamp};

const UNITS: [(Span, &str); 4] =
    [(Span::DAY, "day"), (Span::HOUR, "hour"), (Span::MINUTE, "minute"), (Span::SECOND, "second")];

/// The Gregorian calendar repeats after 400 years, which are this many days.
const DAYS_IN_CYCLE: i64 = 146_097;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Relative,
    Within,
    Exact,
}

impl Style {
    /// The default, which most rows pass, is tried as it is spelled before any name in any case.
    #[inline(always)]
    pub fn named(name: &str) -> Result<Self> {
        if name == "relative" {
            return Ok(Self::Relative);
        }
        choose("style", name, &[("relative", Self::Relative), ("within", Self::Within), ("exact", Self::Exact)])
    }
}

/// A label's text. It is built on the stack, since a query makes one for every row.
#[derive(Clone, Copy)]
pub struct Label {
    bytes: [u8; 64],
    len: usize,
}

impl Label {
    pub const EMPTY: Self = Self { bytes: [0; 64], len: 0 };

    /// Words for the time from `as_of` to `at`, written into this empty label unless they are ready made.
    /// `utc_offset` is asked only for a date.
    #[inline(always)]
    pub fn words(
        &mut self,
        as_of: Option<Timestamp>,
        style: Style,
        at: Timestamp,
        utc_offset: impl FnOnce(Timestamp) -> Span,
    ) -> &Self {
        match as_of {
            None | Some(Timestamp::NEG_INFINITY) => self.push("never"),
            Some(as_of) => match (age(as_of, at), style) {
                (Some(age), Style::Relative) if age < Span::DAY => Self::recent(age),
                (Some(_), Style::Relative) => self.push("on ").push_date(as_of, utc_offset(as_of)),
                (None | Some(Span::INFINITY), _) => self.push("at an unknown time"),
                (Some(age), Style::Within) => self.push("within the last ").push_period(age),
                (Some(age), Style::Exact) => self.push_exact(age).push(" ago"),
            },
        }
    }

    /// The relative label of an age under a day. There are few, so each is written once.
    #[inline(always)]
    fn recent(age: Span) -> &'static Self {
        static LABELS: LazyLock<Vec<Label>> = LazyLock::new(|| {
            let minutes = (1..60).map(|count| (count, "minute"));
            let counts = minutes.chain((1..=24).map(|count| (count, "hour")));
            let labels = counts.map(|(count, unit)| *{ Label::EMPTY }.push_count(count, unit).push(" ago"));
            [*{ Label::EMPTY }.push("just now")].into_iter().chain(labels).collect()
        });
        // The first term is the lesser for the first hour, and the second from then on.
        let place = count_up(age, Span::MINUTE).min(59 + count_up(age, Span::HOUR));
        &LABELS[select_unpredictable(age < Span::MINUTE, 0, place as usize)]
    }

    /// A finite duration to the second above, such as `6 minutes 12 seconds`.
    pub fn duration(span: Span) -> Self {
        *{ Self::EMPTY }.push_exact(span)
    }

    /// The text, which is ASCII.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    #[inline]
    fn push(&mut self, text: &str) -> &mut Self {
        self.bytes[self.len..self.len + text.len()].copy_from_slice(text.as_bytes());
        self.len += text.len();
        self
    }

    /// Appends a number, padded with zeros to `width`.
    #[inline(always)]
    fn push_number(&mut self, mut number: u64, width: usize) -> &mut Self {
        let digits = width.max(number.checked_ilog10().unwrap_or(0) as usize + 1);
        for digit in self.bytes[self.len..self.len + digits].iter_mut().rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        self.len += digits;
        self
    }

    /// Appends `1 hour` or `2 hours`.
    #[inline]
    fn push_count(&mut self, count: u64, unit: &str) -> &mut Self {
        self.push_number(count, 1).push(" ").push(unit);
        if count == 1 { self } else { self.push("s") }
    }

    /// Appends an age in one unit, as it reads after "the last": `hour`, `2 hours`.
    #[inline]
    fn push_period(&mut self, age: Span) -> &mut Self {
        match round_up(age) {
            (0 | 1, unit) => self.push(unit),
            (count, unit) => self.push_count(count, unit),
        }
    }

    /// Appends every unit of an age that is not zero.
    fn push_exact(&mut self, age: Span) -> &mut Self {
        let mut seconds = count_up(age, Span::SECOND);
        if seconds == 0 {
            return self.push_count(0, "second");
        }
        for (span, unit) in UNITS {
            let size = count_up(span, Span::SECOND);
            if seconds >= size {
                self.push_count(seconds / size, unit);
                seconds %= size;
                if seconds > 0 {
                    self.push(" ");
                }
            }
        }
        self
    }

    /// Appends the local date in ISO form, whatever the connection's DateStyle.
    fn push_date(&mut self, time: Timestamp, utc_offset: Span) -> &mut Self {
        use chrono::{Datelike, NaiveDate};
        // PostgreSQL's years run past chrono's, so whole cycles are counted apart.
        let days = time.0.saturating_add(utc_offset.0).div_euclid(Span::DAY.0);
        let in_cycle = NaiveDate::from_num_days_from_ce_opt(730_120 + days.rem_euclid(DAYS_IN_CYCLE) as i32)
            .expect("the years 2000 to 2399 are in range");
        let year = i64::from(in_cycle.year()) + 400 * days.div_euclid(DAYS_IN_CYCLE);
        self.push_number(if year > 0 { year } else { 1 - year }.unsigned_abs(), 4).push("-");
        self.push_number(in_cycle.month().into(), 2).push("-").push_number(in_cycle.day().into(), 2);
        if year > 0 { self } else { self.push(" BC") }
    }
}

impl std::fmt::Display for Label {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&String::from_utf8_lossy(self.as_bytes()))
    }
}

/// How many of `unit` it takes to cover `age`.
#[inline]
fn count_up(age: Span, unit: Span) -> u64 {
    age.0.unsigned_abs().div_ceil(unit.0.unsigned_abs())
}

/// An age as up to 59 minutes, up to 24 hours, or days.
#[inline]
fn round_up(age: Span) -> (u64, &'static str) {
    match (count_up(age, Span::MINUTE), count_up(age, Span::HOUR)) {
        (minutes @ ..60, _) => (minutes, "minute"),
        (_, hours @ ..=24) => (hours, "hour"),
        _ => (count_up(age, Span::DAY), "day"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn label(age: i64, style: Style) -> String {
        let mut label = Label::EMPTY;
        label.words(Some(Timestamp(0)), style, Timestamp(age), |_| Span::ZERO).to_string()
    }

    /// The age that a reader takes from a label, and the smallest unit in it, in microseconds.
    fn read(label: &str) -> (i128, i128) {
        let (mut total, mut count, mut smallest) = (0, 1, 0);
        for word in label.split(' ') {
            if let Ok(number) = word.parse() {
                count = number;
            } else if let Some((span, unit)) = UNITS.iter().find(|(_, unit)| word.starts_with(unit)) {
                assert_eq!(word != *unit, count != 1, "wrong plural in {label:?}");
                smallest = i128::from(span.0);
                total += count * smallest;
            }
        }
        (total, smallest)
    }

    /// Any age, and ages a microsecond either side of a whole unit.
    fn any_age() -> impl Strategy<Value = i64> {
        let edge = (1..70_i64, 0..4_usize, -1..=1_i64).prop_map(|(count, unit, off)| count * UNITS[unit].0.0 + off);
        prop_oneof![edge, 1..2 * Span::DAY.0, 1..i64::MAX]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 8192, rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

        #[test]
        fn no_label_is_younger_than_the_truth_or_a_unit_older(age in any_age()) {
            for style in [Style::Relative, Style::Within, Style::Exact] {
                match label(age, style).as_str() {
                    "just now" => prop_assert!(age < Span::MINUTE.0),
                    "on 2000-01-01" => prop_assert!(age >= Span::DAY.0),
                    text => {
                        let (said, unit) = read(text);
                        let slack = if style == Style::Exact { Span::SECOND.0.into() } else { unit };
                        prop_assert!((0..slack).contains(&(said - i128::from(age))), "{age} read {text:?}");
                    }
                }
            }
        }
    }

    #[test]
    fn the_longest_label_fits() {
        assert_eq!(
            label(106_751_990 * Span::DAY.0 - Span::SECOND.0, Style::Exact),
            "106751989 days 23 hours 59 minutes 59 seconds ago"
        );
    }
}
