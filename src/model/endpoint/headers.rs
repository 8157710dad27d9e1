//! A response's headers: its age (RFC 9111), its next page (RFC 8288), and what is left of the quota.

use std::borrow::Cow;

use crate::model::queue::http;
use crate::model::time::{Span, Timestamp};

/// RFC 9111, 1.2.2.
const GREATEST_AGE: f64 = 2_147_483_648.0;
/// How long a quota is taken to last if its end is not given.
const USUAL_WINDOW: Span = Span::MINUTE;
/// A response that is older than this says nothing of the quota.
const QUOTA_LIFE: Span = Span::seconds(5);
/// The names of what remains and of when it resets, and how long it lasts if that is not given. They are those of the
/// early drafts, GitHub, Twitter, RapidAPI, OpenAI and Kong. A longer window is asked about again after the usual one.
const QUOTA_HEADERS: [(&str, &str, Span); 9] = [
    ("ratelimit-remaining", "ratelimit-reset", USUAL_WINDOW),
    ("x-ratelimit-remaining", "x-ratelimit-reset", USUAL_WINDOW),
    ("x-rate-limit-remaining", "x-rate-limit-reset", USUAL_WINDOW),
    ("x-ratelimit-requests-remaining", "x-ratelimit-requests-reset", USUAL_WINDOW),
    ("x-ratelimit-remaining-requests", "x-ratelimit-reset-requests", USUAL_WINDOW),
    ("x-ratelimit-remaining-second", "x-ratelimit-reset-second", Span::SECOND),
    ("x-ratelimit-remaining-minute", "x-ratelimit-reset-minute", USUAL_WINDOW),
    ("x-ratelimit-remaining-hour", "x-ratelimit-reset-hour", USUAL_WINDOW),
    ("x-ratelimit-remaining-day", "x-ratelimit-reset-day", USUAL_WINDOW),
];

/// Names, in any case, and their values. A name may repeat.
#[derive(Default)]
pub struct Headers<'a>(pub Vec<(&'a str, Cow<'a, str>)>);

impl<'a> Headers<'a> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().map(AsRef::as_ref)
    }

    /// An `ETag` or a `Last-Modified`.
    pub fn validator(&self, name: &str) -> Option<&'a str> {
        http::validator(
            self.all(name).find_map(|value| if let Cow::Borrowed(text) = value { Some(*text) } else { None }),
        )
    }

    /// When the source produced a response to a request that was sent at `asked_at`, or else a time before that.
    pub fn produced_at(&self, asked_at: Timestamp) -> Timestamp {
        let by_age = asked_at - self.age();
        // A date is cut down to its second, so one in the second before says nothing.
        self.date().filter(|&date| date + Span::SECOND <= by_age).unwrap_or(by_age)
    }

    /// When its `Retry-After` ends.
    pub fn retry_at(&self, at: Timestamp) -> Option<Timestamp> {
        http::wait_until(self.get("retry-after")?, at, self.server_time(at))
    }

    /// The requests that are left under the tightest limit, and until when. A cached response's are long out of date.
    pub fn remaining(&self, at: Timestamp) -> Option<(i64, Timestamp)> {
        let quota = |left: Option<&str>, reset: Option<&str>, window: Span| {
            let until = reset.and_then(|reset| http::wait_until(reset, at, self.server_time(at)));
            Some((
                left?.trim().parse::<f64>().ok().filter(|left| left.is_finite())?.max(0.0) as i64,
                until.unwrap_or(at + window),
            ))
        };
        let apart = QUOTA_HEADERS.iter().flat_map(|&(left, reset, window)| {
            // Each may list several limits, but a date has a comma of its own.
            let (left, reset) = (self.get(left).unwrap_or(""), self.get(reset).unwrap_or(""));
            let resets = reset.splitn(left.split(',').count(), ',').map(Some).chain(std::iter::repeat(None));
            left.split(',').zip(resets).filter_map(move |(left, reset)| quota(Some(left), reset, window))
        });
        // `"name";r=5;t=30, …` in the present draft, and `limit=9, remaining=5, reset=30` before it.
        let together = self.all("ratelimit").flat_map(|header| {
            let policies = split_outside_quotes(header, ',')
                .map(|policy| (parameter(policy, ';', "r"), parameter(policy, ';', "t")));
            policies.chain([(parameter(header, ',', "remaining"), parameter(header, ',', "reset"))])
        });
        let all = apart.chain(together.filter_map(|(left, reset)| quota(left, reset, USUAL_WINDOW)));
        all.min_by_key(|&(left, until)| (left, std::cmp::Reverse(until))).filter(|_| self.age() < QUOTA_LIFE)
    }

    /// When its limit resets, for a 429 that does not say what remains.
    pub fn reset_at(&self, at: Timestamp) -> Option<Timestamp> {
        let reset =
            QUOTA_HEADERS.iter().find_map(|(left, reset, _)| self.get(reset).filter(|_| self.get(left).is_none()));
        http::wait_until(reset?, at, self.server_time(at))
    }

    /// The target of the link whose relation is `next`.
    pub fn next_link(&self) -> Option<&str> {
        self.all("link").find_map(|header| {
            let mut rest: &str = header;
            loop {
                let (target, after) = rest.split_once('<')?.1.split_once('>')?;
                let parameters = split_outside_quotes(after, ',').next()?;
                let relations = parameter(parameters, ';', "rel").unwrap_or("");
                let is_next = relations.split_ascii_whitespace().any(|relation| relation.eq_ignore_ascii_case("next"));
                // With an anchor, the link is about something else.
                if is_next && parameter(parameters, ';', "anchor").is_none() {
                    return Some(target);
                }
                rest = &after[parameters.len()..];
            }
        })
    }

    fn all(&self, name: &str) -> impl Iterator<Item = &Cow<'a, str>> {
        self.0.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// Caches in a row may each add one. The greatest is the safe one.
    pub fn age(&self) -> Span {
        let ages = self.all("age").flat_map(|ages| ages.split(',')).filter_map(http::number);
        Span::from_seconds(ages.fold(0.0, f64::max).min(GREATEST_AGE))
    }

    fn date(&self) -> Option<Timestamp> {
        http::date(self.get("date")?).map(|date| date.max(Timestamp::UNIX_EPOCH))
    }

    /// What the server's clock read at `at`, so that a wait is right even if that clock is wrong.
    fn server_time(&self, at: Timestamp) -> Timestamp {
        self.date().filter(|_| self.age() == Span::ZERO).unwrap_or(at)
    }
}

fn split_outside_quotes(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split(move |c| {
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = is_quoted && c == '\\' && !is_escaped;
        c == separator && !is_quoted
    })
}

/// The first `name=value` in a list, without its quotes.
fn parameter<'t>(list: &'t str, separator: char, name: &str) -> Option<&'t str> {
    let mut pairs = split_outside_quotes(list, separator).filter_map(|pair| pair.split_once('='));
    pairs
        .find(|(own, _)| own.trim().eq_ignore_ascii_case(name))
        .map(|(_, value)| value.trim().trim_matches(['"', '\'']))
}
