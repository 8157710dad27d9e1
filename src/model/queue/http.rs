//! What an HTTP response means to the queue (RFC 9110).

use chrono::NaiveDateTime;

use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A `Retry-After` further off than this is taken for a fault of the supplier's, and cut short.
const LONGEST_PAUSE: Span = Span::seconds(7 * 86_400);
/// Servers refuse request headers of about this size.
const LONGEST_VALIDATOR: usize = 8_000;
/// The three forms of an HTTP date, after the name of the day.
const DATE_FORMATS: [&str; 3] = ["%d %b %Y %H:%M:%S GMT", "%d-%b-%y %H:%M:%S GMT", "%b %e %H:%M:%S %Y"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusKind {
    /// 2xx.
    Content,
    /// 304.
    NotModified,
    /// 404 and 410.
    Absent,
    /// 401, 403 and 407: nothing is wrong with the item.
    Denied,
    /// 429: nothing is wrong with the item.
    Throttled,
    /// 5xx, 408 and no answer.
    Failed,
    /// Any other status: the source is up, and asking again soon would not help.
    Rejected,
}

impl StatusKind {
    /// `None` is no answer.
    pub fn of(status: Option<i32>) -> Result<Self> {
        Ok(match status {
            Some(200..=299) => Self::Content,
            Some(304) => Self::NotModified,
            Some(404 | 410) => Self::Absent,
            Some(401 | 403 | 407) => Self::Denied,
            Some(429) => Self::Throttled,
            None | Some(408 | 500..=999) => Self::Failed,
            Some(100..=499) => Self::Rejected,
            Some(status) => {
                return Err(Kind::InvalidParameter
                    .error(format!("status must be from 100 to 999, not {status}"))
                    .hint("Pass NULL if there was no answer."));
            }
        })
    }

    /// Whether the source was able to deal with the request.
    pub fn source_is_up(self) -> bool {
        !matches!(self, Self::Denied | Self::Throttled | Self::Failed)
    }
}

/// When a `Retry-After` received at `at` ends. `None` if it is neither a number of seconds nor a date.
pub fn retry_after(header: &str, at: Timestamp) -> Option<Timestamp> {
    let header = header.trim();
    let until = if header.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        at + Span::from_seconds(header.parse().ok()?)
    } else {
        // The name of the day adds nothing, and servers get it wrong.
        let date = header.split_once(' ')?.1.trim_start();
        let parsed = DATE_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(date, format).ok())?;
        Timestamp::from_utc(parsed.and_utc())
    };
    Some(until.clamp(at, at + LONGEST_PAUSE))
}

/// A validator exactly as it came, unless it could not be sent back as one header.
pub fn validator(header: Option<&str>) -> Option<&str> {
    header.filter(|header| {
        (1..=LONGEST_VALIDATOR).contains(&header.len())
            && !header.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t')
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_takes_seconds_and_every_form_of_date() {
        let at = Timestamp(0);
        for header in [
            "90",
            " 90.0 ",
            "Sat, 01 Jan 2000 00:01:30 GMT",
            "Saturday, 01-Jan-00 00:01:30 GMT",
            "Sat Jan  1 00:01:30 2000",
        ] {
            assert_eq!(retry_after(header, at), Some(at + Span::seconds(90)), "{header}");
        }
        for header in ["", ".", "-5", "soon", "NaN", "1e3", "Sat, 32 Jan 2000 00:01:30 GMT"] {
            assert_eq!(retry_after(header, at), None, "{header}");
        }
        assert_eq!(retry_after(&"9".repeat(400), at), Some(at + LONGEST_PAUSE));
        assert_eq!(retry_after("Fri, 31 Dec 1999 00:00:00 GMT", at), Some(at));
    }
}
