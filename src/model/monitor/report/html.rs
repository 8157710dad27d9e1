//! Values as they stand in the page.

use std::fmt::{self, Write};

use chrono::{DateTime, Datelike};

use crate::model::monitor::words;
use crate::model::time::{Span, Timestamp};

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
    words::time(Timestamp::UNIX_EPOCH + Span::from_seconds(seconds))
}

/// Unix seconds as a day in UTC, such as `Mon 14`.
pub fn day(seconds: f64) -> String {
    DateTime::from_timestamp(seconds as i64, 0)
        .map(|time| format!("{} {}", time.weekday(), time.day()))
        .unwrap_or_default()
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
        assert_eq!([count(999.0), count(1_234_567.0)], ["999", "1,234,567"]);
        assert_eq!([time(86_460.0), day(86_460.0)], ["1970-01-02 00:01", "Fri 2"]);
    }
}
