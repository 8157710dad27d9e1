//! Durations, shares and counts as alarms and the report spell them.

use std::fmt::Display;

use chrono::Timelike;

use crate::model::time::{Span, Timestamp};

/// Seconds in the largest unit that leaves at least two of it, rounded up; under ten, to a tenth.
pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "days"), (3_600.0, "h"), (60.0, "min")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds >= 2.0 * size).unwrap_or((1.0, "s"));
    let steps = if seconds < 10.0 * size { 10.0 } else { 1.0 };
    format!("{} {unit}", (seconds.max(0.0) * steps / size).ceil() / steps)
}

/// [`duration`], for a span.
pub fn span(span: Span) -> String {
    duration(span.as_seconds())
}

/// A date and a time in UTC, to the minute.
pub fn time(time: Timestamp) -> String {
    match time.to_utc() {
        Some(time) => format!("{} {:02}:{:02}", time.date_naive(), time.hour(), time.minute()),
        None => "an unknown time".to_owned(),
    }
}

/// A share, with more digits where it would otherwise read as none.
pub fn percent(share: f64) -> String {
    format!("{:.*}%", if share > 0.0 && share < 0.001 { 3 } else { 1 }, 100.0 * share)
}

/// Such as `1 alarm` or `2 alarms`.
pub fn counted(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_people_write_them() {
        assert_eq!([duration(114.0), duration(1_201.0), duration(604_800.0)], ["114 s", "21 min", "7 days"]);
        assert_eq!([percent(0.0004), percent(0.25)], ["0.040%", "25.0%"]);
        assert_eq!([counted(1.0, "change"), counted(0, "mute")], ["1 change", "0 mutes"]);
    }
}
