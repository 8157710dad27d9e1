//! A request whose answer is being applied.

use std::borrow::Cow;

use super::definition::Endpoint;
use crate::model::endpoint::body::{self, LARGEST_BODY};
use crate::model::endpoint::headers::Headers;
use crate::model::endpoint::progress::Progress;
use crate::model::error::{Kind, Result};
use crate::model::guard::outcome::Outcome;
use crate::model::queue::http::{self, StatusKind};
use crate::model::queue::item::{Answer, QueueItem};
use crate::model::time::Timestamp;
use crate::pg::sys::jsonb::Json;
use crate::pg::sys::rows::Row;

/// The status with which a worker hands back a request that it did not send.
const UNSENT: i32 = 0;

/// What a worker brought back.
pub struct Response<'a> {
    /// Among the call's.
    pub place: usize,
    pub answer: Answer<'a>,
    pub headers: Headers<'a>,
    pub body: Option<&'a [u8]>,
    pub is_unsent: bool,
}

impl<'a> Response<'a> {
    pub fn read(
        place: usize,
        ticket: i64,
        status: Option<i32>,
        headers: Option<Json<'a>>,
        body: Option<&'a [u8]>,
        at: Timestamp,
    ) -> Result<Self> {
        let headers = read_headers(headers)?;
        let retry_at = headers.retry_at(at).or_else(|| headers.reset_at(at).filter(|_| status == Some(429)));
        let remaining = headers.remaining(at);
        let asks_to_wait = retry_at.is_some()
            || remaining.is_some_and(|(left, _)| left == 0)
            || status == Some(403) && body.is_some_and(body::speaks_of_a_rate_limit);
        let is_unsent = status == Some(UNSENT);
        let answer = Answer {
            ticket,
            status,
            outcome: if is_unsent { StatusKind::Pending } else { StatusKind::of(status, asks_to_wait)? },
            changed: None,
            content_hash: None,
            etag: headers.validator("etag"),
            last_modified: headers.validator("last-modified"),
            retry_at,
            remaining,
            at,
        };
        Ok(Self { place, answer, headers, body, is_unsent })
    }

    /// Its body, unless there is none to be had.
    pub fn content(&self) -> Result<&'a [u8]> {
        let length =
            self.body.map(|body| body.len() as f64).or_else(|| http::number(self.headers.get("content-length")?));
        if length.is_some_and(|length| length > LARGEST_BODY as f64) {
            return Err(Kind::LimitExceeded.error(format!("the body is over the limit of {LARGEST_BODY} bytes")));
        }
        let body = self.body.filter(|body| !body.is_empty() && !matches!(self.answer.status, Some(204 | 205)));
        body.ok_or_else(|| Kind::NullValue.error("the answer has no body"))
    }
}

fn read_headers(headers: Option<Json<'_>>) -> Result<Headers<'_>> {
    let mut pairs = Vec::<(&str, Cow<'_, str>)>::new();
    match headers {
        None | Some(Json::Null) => {}
        Some(Json::Object(headers)) => {
            for (name, value) in headers.members() {
                match value {
                    Json::Array(values) => {
                        pairs.extend(values.members().filter_map(|(_, value)| Some((name, value.unquoted()?))))
                    }
                    _ => pairs.extend(value.unquoted().map(|value| (name, value))),
                }
            }
        }
        Some(_) => {
            let error = Kind::InvalidParameter.error("headers is not an object");
            return Err(error.hint("Pass the response's headers as {\"name\": \"value\"}."));
        }
    }
    Ok(Headers(pairs))
}

/// What an answer showed of one item.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Finding {
    /// Nothing.
    Missing,
    Live {
        changed: bool,
    },
    /// The table knows better.
    Outdated,
    Gone,
}

impl Finding {
    /// From the guard's outcome for a live row or a tombstone, which is `None` if a trigger skipped it.
    pub fn of(outcome: Option<Outcome>, is_live: bool, changed: bool) -> Self {
        match outcome {
            None | Some(Outcome::Stale | Outcome::Conflict | Outcome::Future | Outcome::Mismatch) => Self::Outdated,
            Some(_) if !is_live => Self::Gone,
            Some(_) => Self::Live { changed },
        }
    }
}

/// An item that is locked.
pub struct Held<'a> {
    pub row: Row<'a>,
    pub item: QueueItem<'a>,
    pub finding: Finding,
}

pub struct Request<'a> {
    pub response: Response<'a>,
    /// The item with the ticket comes first.
    pub held: Vec<Held<'a>>,
    pub progress: Progress,
    /// The URL that was asked for, if it was not the endpoint's own.
    asked_url: Option<String>,
    pub asked_at: Timestamp,
    pub produced_at: Timestamp,
    /// Whether it goes on with another request, for a redirect or the next page.
    pub goes_on: bool,
    /// What was wrong with an answer that should have been written.
    pub problem: Option<String>,
    /// Whether it is known to have failed for a reason that is not its source's.
    pub is_own_fault: bool,
    /// Whether a redirect led to it.
    pub was_redirected: bool,
    /// For a 404, the version and the date of the key's live row, if it has one.
    pub stored: Option<(Json<'a>, Timestamp)>,
    /// What the caller is told.
    pub counts: Vec<(&'static str, i64)>,
}

impl<'a> Request<'a> {
    pub fn new(mut response: Response<'a>, row: Row<'a>, item: QueueItem<'a>) -> Result<Self> {
        let (progress, asked_at) = (Progress::decode(item.progress)?, item.claimed_at.unwrap_or(response.answer.at));
        response.answer.outcome = item.interpret(&response.answer);
        Ok(Self {
            asked_url: progress.next_url().map(str::to_owned),
            produced_at: response.headers.produced_at(asked_at),
            held: vec![Held { row, item, finding: Finding::Missing }],
            was_redirected: progress.hops > 0,
            is_own_fault: false,
            stored: None,
            response,
            progress,
            asked_at,
            goes_on: false,
            problem: None,
            counts: Vec::new(),
        })
    }

    pub fn lead(&self) -> &QueueItem<'a> {
        &self.held[0].item
    }

    pub fn outcome(&self) -> StatusKind {
        self.response.answer.outcome
    }

    /// Whether it was answered with a redirect that is to be followed.
    pub fn is_redirect(&self) -> bool {
        self.goes_on && self.outcome() == StatusKind::Rejected
    }

    /// Whether it is a batch that was served, with none of its keys. An expired token may look like that.
    pub fn is_empty_batch(&self, endpoint: &Endpoint) -> bool {
        endpoint.is_batch()
            && self.outcome().is_served()
            && self.held.iter().all(|held| held.finding == Finding::Missing)
    }

    pub fn url(&self, endpoint: &Endpoint) -> String {
        let own = || endpoint.url_for(&self.held.iter().map(|held| held.item.key).collect::<Vec<_>>());
        self.asked_url.clone().unwrap_or_else(own)
    }

    /// Adds to the count of an outcome.
    pub fn count(&mut self, outcome: &'static str, count: i64) {
        match self.counts.iter_mut().find(|(own, _)| *own == outcome) {
            Some((_, sum)) => *sum += count,
            None => self.counts.push((outcome, count)),
        }
    }

    /// Notes what the guard made of the row or the tombstone for one of its items.
    pub fn note_written(&mut self, held: usize, outcome: Option<Outcome>, is_live: bool, changed: bool) {
        self.held[held].finding = Finding::of(outcome, is_live, changed);
        self.count_written(outcome, changed, 1);
    }

    /// Counts rows. To the guard, a 304's new `observed_at` may be a new version.
    pub fn count_written(&mut self, outcome: Option<Outcome>, changed: bool, count: i64) {
        let is_confirmed = outcome == Some(Outcome::Updated) && !changed && self.outcome() == StatusKind::NotModified;
        self.count(
            if is_confirmed { Some(Outcome::Confirmed) } else { outcome }.map_or("skipped", Outcome::name),
            count,
        );
    }

    /// Fails it, though the source did answer.
    pub fn spoil(&mut self, problem: String) {
        (self.response.answer.outcome, self.problem) = (StatusKind::Unusable, Some(problem));
    }

    /// Settles what its status means for this endpoint, before anything is written.
    pub fn classify(&mut self, endpoint: &Endpoint) {
        let location = self.response.headers.get("location");
        match (self.outcome(), self.response.answer.status, location) {
            (_, Some(status @ (301..=303 | 307 | 308)), Some(location)) => {
                let url = self.url(endpoint);
                match self.progress.redirect(&url, status, location, !endpoint.is_batch()) {
                    Ok(()) => self.goes_on = true,
                    Err(error) => self.problem = Some(error.to_string()),
                }
            }
            (StatusKind::NotModified, ..) if !self.lead().sent_validator => {
                self.spoil("a 304 came for a request that was not conditional".to_owned());
            }
            (StatusKind::Unusable, Some(304), _) => self.spoil("a 304 came for another ETag".to_owned()),
            (StatusKind::Unusable, ..) => self.spoil("only a part of the content came".to_owned()),
            // It says nothing of any one key.
            (StatusKind::Absent, ..) if endpoint.is_batch() || endpoint.is_listing() => {
                self.response.answer.outcome = StatusKind::Rejected;
            }
            _ => {}
        }
    }
}
