//! Values as they stand in the page.

use std::fmt::{self, Write};

use chrono::{DateTime, Datelike, Timelike};

/// Users' text, safe in an element or a quoted attribute.
pub struct Escaped<'a>(pub &'a str);

impl fmt::Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(letter)),
            _ => f.write_char(letter),
        })
    }
}

/// Unix seconds as a date and a time in UTC.
pub fn time(seconds: f64) -> String {
    match DateTime::from_timestamp(seconds as i64, 0) {
        Some(time) => format!("{} {:02}:{:02}", time.date_naive(), time.hour(), time.minute()),
        None => "an unknown time".to_owned(),
    }
}

/// Unix seconds as a day in UTC, such as `Mon 14`.
pub fn day(seconds: f64) -> String {
    DateTime::from_timestamp(seconds as i64, 0)
        .map(|time| format!("{} {}", time.weekday(), time.day()))
        .unwrap_or_default()
}

/// Seconds in the largest unit that leaves at least two of it, rounded up; under ten, to a tenth.
pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3_600.0, "h"), (60.0, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"));
    let steps = if seconds < 10.0 * size { 10.0 } else { 1.0 };
    format!("{} {unit}", (seconds.max(0.0) * steps / size).ceil() / steps)
}

/// A share, with more digits where it would otherwise read as none.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share > 0.0 && share < 0.001 { 3 } else { 1 }, 100.0 * share)
}

/// A whole number with its thousands set apart.
pub fn count(number: f64) -> String {
    let digits = format!("{number:.0}");
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_people_write_them() {
        assert_eq!(Escaped("<a b=\"c\">&'é").to_string(), "&#60;a b=&#34;c&#34;&#62;&#38;&#39;é");
        assert_eq!([duration(114.0), duration(1_201.0), duration(604_800.0)], ["114 s", "21 min", "7 days"]);
        assert_eq!([count(999.0), count(1_234_567.0), percent(0.0004)], ["999", "1,234,567", "0.040%"]);
        assert_eq!([time(86_460.0), day(86_460.0)], ["1970-01-02 00:01", "Fri 2"]);
    }
}
