//! What an HTTP response means to the queue (RFC 9110).

use chrono::NaiveDateTime;

use crate::model::error::{Kind, Result};
use crate::model::time::{Span, Timestamp};

/// A pause longer than this is taken for a fault of the supplier's, and cut short.
const LONGEST_PAUSE: Span = Span::seconds(7 * 86_400);
/// No one asks for a wait of 31 years, so from here on a number is a Unix time: in seconds, and then in milliseconds.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;
/// Servers refuse request headers of about this size.
const LONGEST_VALIDATOR: usize = 8_000;
/// The three forms of an HTTP date, after the name of the day.
const DATE_FORMATS: [&str; 3] = ["%d %b %Y %H:%M:%S GMT", "%d-%b-%y %H:%M:%S GMT", "%b %e %H:%M:%S %Y"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusKind {
    /// 2xx, but for 202 and 206.
    Content,
    /// 304.
    NotModified,
    /// 404 and 410.
    Absent,
    /// 202: the content is still being made.
    Pending,
    /// The source answered, but with nothing to store: a 206, a 304 for other content, or a bad body.
    Unusable,
    /// 401 and 407.
    Denied,
    /// 403, which may be about one item or about all.
    Forbidden,
    /// 429, or a 403 that says when to come back: nothing is wrong with the item.
    Throttled,
    /// 5xx, 408 and no answer.
    Failed,
    /// Any other status: asking again soon would not help.
    Rejected,
}

impl StatusKind {
    /// `None` is no answer.
    pub fn of(status: Option<i32>, asks_to_wait: bool) -> Result<Self> {
        Ok(match status {
            Some(202) => Self::Pending,
            Some(206) => Self::Unusable,
            Some(200..=299) => Self::Content,
            Some(304) => Self::NotModified,
            Some(404 | 410) => Self::Absent,
            Some(401 | 407) => Self::Denied,
            Some(403) if !asks_to_wait => Self::Forbidden,
            Some(403 | 429) => Self::Throttled,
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
        !matches!(self, Self::Denied | Self::Forbidden | Self::Throttled | Self::Failed)
    }

    /// Whether it shows that the source still gives out what it has.
    pub fn is_served(self) -> bool {
        matches!(self, Self::Content | Self::NotModified)
    }

    /// Whether it is a no that a sound source gives for some items, and a broken one for all.
    pub fn is_refusal(self) -> bool {
        matches!(self, Self::Absent | Self::Forbidden | Self::Rejected)
    }

    /// Whether the same request may well succeed in a moment.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Pending | Self::Denied | Self::Throttled | Self::Failed)
    }
}

/// An HTTP date in any of its three forms.
pub fn date(header: &str) -> Option<Timestamp> {
    // The name of the day adds nothing, and servers get it wrong.
    let date = header.trim().split_once(' ')?.1.trim_start();
    let parsed = DATE_FORMATS.iter().find_map(|format| NaiveDateTime::parse_from_str(date, format).ok())?;
    Some(Timestamp::from_utc(parsed.and_utc()))
}

/// A plain decimal number, with no sign or exponent.
pub fn number(header: &str) -> Option<f64> {
    let header = header.trim();
    header.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.').then(|| header.parse().ok())?
}

/// When a wait ends that was received at `at`, while the server's clock read `server_time`. The header is a number of
/// seconds, a Unix time or a date.
pub fn wait_until(header: &str, at: Timestamp, server_time: Timestamp) -> Option<Timestamp> {
    let unix = |seconds| Timestamp::UNIX_EPOCH + Span::from_seconds(seconds);
    let wait = match number(header) {
        Some(number @ UNIX_MILLISECONDS..) => unix(number / 1e3) - server_time,
        Some(number @ UNIX_SECONDS..) => unix(number) - server_time,
        Some(seconds) => Span::from_seconds(seconds),
        None => {
            let iso = || chrono::DateTime::parse_from_rfc3339(header.trim()).ok();
            date(header).or_else(|| iso().map(|time| Timestamp::from_utc(time.to_utc())))? - server_time
        }
    };
    Some(at + wait.clamp(Span::ZERO, LONGEST_PAUSE))
}

/// A validator exactly as it came, unless it could not be sent back as one header.
pub fn validator(header: Option<&str>) -> Option<&str> {
    header.filter(|header| {
        (1..=LONGEST_VALIDATOR).contains(&header.len())
            && !header.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t')
    })
}

/// The weak comparison, which `If-None-Match` uses.
pub fn same_etag(one: &str, other: &str) -> bool {
    one.trim_start_matches("W/") == other.trim_start_matches("W/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_seconds_a_unix_time_or_any_form_of_date() {
        let at = Timestamp(0);
        for header in [
            "90",
            " 90.0 ",
            "Sat, 01 Jan 2000 00:01:30 GMT",
            "Saturday, 01-Jan-00 00:01:30 GMT",
            "Sat Jan  1 00:01:30 2000",
            "2000-01-01T01:01:30+01:00",
        ] {
            assert_eq!(wait_until(header, at, at), Some(at + Span::seconds(90)), "{header}");
        }
        let server_time = Timestamp::UNIX_EPOCH + Span::seconds(1_800_000_000);
        for header in ["1800000090", "1800000090000"] {
            assert_eq!(wait_until(header, at, server_time), Some(at + Span::seconds(90)), "{header}");
        }
        for header in ["", ".", "-5", "soon", "NaN", "1e3", "Sat, 32 Jan 2000 00:01:30 GMT"] {
            assert_eq!(wait_until(header, at, at), None, "{header}");
        }
        assert_eq!(wait_until(&"9".repeat(400), at, at), Some(at + LONGEST_PAUSE));
        assert_eq!(wait_until("Fri, 31 Dec 1999 00:00:00 GMT", at, at), Some(at));
    }
}
