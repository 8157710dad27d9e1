//! Numbers that are given where a time belongs.
//!
//! PostgreSQL reads any run of digits as a date, so it takes 1724651015 for 15 October 172465.

use crate::model::time::{Span, Timestamp};

/// Why a number cannot be taken for a time, as a hint.
pub type Doubtful = &'static str;

/// The instant that `text` is in Unix seconds, or `None` if it is for PostgreSQL to read.
///
/// A number always is. Text is only if it has too many digits for a date such as 20261014.
pub fn read(text: &str, is_number: bool) -> Result<Option<Timestamp>, Doubtful> {
    let text = text.trim_ascii();
    let unsigned = text.strip_prefix('-').filter(|_| is_number).unwrap_or(text);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if (9..=11).contains(&whole.bytes().take_while(u8::is_ascii_digit).count())
        && !(is_digits(whole) && is_digits(fraction))
    {
        return Err("Send Unix seconds with nothing after them, or spell the time in ISO 8601.");
    }
    if whole.is_empty() || !is_digits(whole) || !is_digits(fraction) || !is_number && whole.len() <= 8 {
        return Ok(None);
    }
    if whole.len() > 11 {
        return Err("A number is read as Unix seconds. Divide milliseconds by 1000, or spell the time in ISO 8601.");
    }
    if !is_number && spells_an_hour(whole) {
        return Err("It could be Unix seconds, or a date and an hour. Send a number, or spell the time in ISO 8601.");
    }
    let micros: i64 = format!("{whole}{fraction:0<6.6}").parse().unwrap_or_default();
    Ok(Some(Timestamp::UNIX_EPOCH + Span(if unsigned.len() < text.len() { -micros } else { micros })))
}

/// Whether a time is past the year 10000, where only Unix seconds or milliseconds that were misread land.
pub fn is_misread(time: Timestamp) -> bool {
    time.is_finite() && time > Timestamp(Span::DAY.0 * 366 * 8_000)
}

/// Whether the digits are YYYYMMDDHH in this century.
fn spells_an_hour(digits: &str) -> bool {
    let within = |place: usize, range: std::ops::RangeInclusive<u8>| {
        digits[place..place + 2].parse().is_ok_and(|part| range.contains(&part))
    };
    digits.len() == 10 && within(0, 20..=20) && within(4, 1..=12) && within(6, 1..=31) && within(8, 0..=23)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_nothing_else_is_unix_time() {
        let spelt = |text, is_number| read(text, is_number).map(|time| time.map(Timestamp::to_rfc3339));
        assert_eq!(spelt(" 1724651015", false), Ok(Some("2024-08-26T05:43:35Z".into())));
        assert_eq!(spelt("1724651015.25", true), Ok(Some("2024-08-26T05:43:35.250Z".into())));
        assert_eq!(spelt("-1.5", true), Ok(Some("1969-12-31T23:59:58.500Z".into())));
        assert_eq!(["20261014", "2026-10-14", "14.10.2026", "now"].map(|text| read(text, false)), [Ok(None); 4]);
        assert!(read("1724651015000", true).is_err() && read("2026101408", false).is_err());
    }
}
