//! Makes one request, and turns what comes back into an answer that holds no secret.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use encoding_rs::{Encoding, UTF_8, mem};
use log::warn;
use mime::Mime;
use reqwest::Response;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use serde_json::{Map, Value};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use url::Url;

use crate::origin::Origin;

/// The database's limit, which applies after decompression.
const MAX_BODY: usize = 32 << 20;
/// A longer body is decoded on another thread, so that it does not hold up the requests that are being sent.
const LONG_BODY: usize = 64 << 10;
/// The headers that the database reads. The others, cookies among them, stay here.
const WANTED: [&str; 8] = ["age", "content-range", "date", "etag", "last-modified", "link", "location", "retry-after"];
const WANTED_PREFIXES: [&str; 3] = ["ratelimit", "x-ratelimit", "x-rate-limit"];

/// The arguments of `complete_request`.
pub struct Answer {
    pub status: Option<i32>,
    pub headers: Option<Value>,
    pub body: Option<String>,
}

impl Answer {
    /// No answer came.
    pub fn none(reason: String) -> Self {
        Answer { status: None, headers: None, body: Some(reason) }
    }

    /// The request was not made.
    pub fn unsent() -> Self {
        Answer { status: Some(0), headers: None, body: None }
    }

    pub fn was_sent(&self) -> bool {
        self.status != Some(0)
    }
}

pub async fn fetch(origin: &Arc<Origin>, url: Url, validators: &Map<String, Value>, limit: Duration) -> Answer {
    match timeout(limit, exchange(origin, url, validators)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(error)) => Answer::none(origin.redactor.redact(&describe(&error)).into_owned()),
        Err(_) => Answer::none(format!("timed out after {}", humantime::format_duration(limit))),
    }
}

async fn exchange(origin: &Arc<Origin>, url: Url, validators: &Map<String, Value>) -> Result<Answer> {
    let mut request = origin.get(url);
    // Any other header, such as Host, could send the origin's secrets astray.
    for (name, value) in validators.iter().filter(|(name, _)| is_about_caching(name)) {
        if let Some(value) = value.as_str().and_then(from_latin_1) {
            request = request.header(name, value);
        }
    }
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let (status, encoding) = (response.status(), encoding(response.headers()));
    let mut headers = wanted(response.headers(), origin);
    let body = match read(&mut response).await {
        Ok(Some(bytes)) if bytes.len() > LONG_BODY => {
            let origin = origin.clone();
            Some(spawn_blocking(move || text(bytes, encoding, &origin)).await?)
        }
        Ok(Some(bytes)) => Some(text(bytes, encoding, origin)),
        Ok(None) => {
            headers.insert("content-length".into(), (MAX_BODY + 1).to_string().into());
            None
        }
        // A 429 or a 304 means the same without its body.
        Err(_) if !status.is_success() => None,
        Err(error) => return Err(error.without_url().into()),
    };
    Ok(Answer { status: Some(status.as_u16().into()), headers: Some(headers.into()), body })
}

fn is_about_caching(header: &str) -> bool {
    let header = header.to_ascii_lowercase();
    header.starts_with("if-") || header == "cache-control"
}

/// The decompressed body, or None as soon as it passes the limit.
async fn read(response: &mut Response) -> reqwest::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_BODY {
            return Ok(None);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(Some(body))
}

fn wanted(headers: &HeaderMap, origin: &Origin) -> Map<String, Value> {
    let is_wanted = |name: &str| WANTED.contains(&name) || WANTED_PREFIXES.iter().any(|start| name.starts_with(start));
    let entry = |name: &str| {
        let values: Vec<_> = headers.get_all(name).iter().map(|value| header_text(name, value)).collect();
        (origin.redactor.redact(name).into_owned(), origin.redactor.redact(&values.join(", ")).into())
    };
    headers.keys().map(|name| name.as_str()).filter(|name| is_wanted(name)).map(entry).collect()
}

/// An ETag may hold any byte, and must go back as it came. Latin-1 has a character for each.
fn header_text<'a>(name: &str, value: &'a HeaderValue) -> Cow<'a, str> {
    if name == "etag" { mem::decode_latin1(value.as_bytes()) } else { String::from_utf8_lossy(value.as_bytes()) }
}

fn from_latin_1(text: &str) -> Option<HeaderValue> {
    HeaderValue::from_bytes(&mem::is_str_latin1(text).then(|| mem::encode_latin1_lossy(text))?).ok()
}

fn encoding(headers: &HeaderMap) -> &'static Encoding {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.parse::<Mime>().ok());
    media_type
        .and_then(|media| Encoding::for_label(media.get_param(mime::CHARSET)?.as_str().as_bytes()))
        .unwrap_or(UTF_8)
}

/// JSON is UTF-8, and servers often label it wrongly. So the label counts only for a body that cannot be UTF-8.
fn text(bytes: Vec<u8>, label: &'static Encoding, origin: &Origin) -> String {
    let mut text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(error) => label.decode(error.as_bytes()).0.into_owned(),
    };
    // The database would drop them, and so join up a secret that they had split.
    if text.contains('\0') {
        text.retain(|character| character != '\0');
    }
    match origin.redactor.redact(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(masked) => {
            warn!("{} echoed a secret in a body, where it was masked", origin.name);
            masked
        }
    }
}

/// What failed, and the fullest of its causes. The others name only the layers of the client.
fn describe(error: &anyhow::Error) -> String {
    match error.chain().skip(1).map(ToString::to_string).max_by_key(String::len) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}
