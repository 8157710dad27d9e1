//! Makes a response's body fit for `jsonb`, so that one odd character does not stop a feed.

use std::borrow::Cow;
use std::fmt::Write;

/// In bytes.
pub const LARGEST_BODY: usize = 32 << 20;
const KEPT_BYTES: usize = 16 << 10;
const REPLACEMENT: &str = "\\ufffd";

/// Drops a byte order mark and NULs, raw or escaped. Invalid UTF-8 and lone surrogates become U+FFFD.
pub fn clean(body: &[u8]) -> Cow<'_, str> {
    let mut text = String::from_utf8_lossy(body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body));
    if text.contains('\0') {
        text = text.replace('\0', "").into();
    }
    if text.contains("\\u") { mend_escapes(&text).into() } else { text }
}

/// The same JSON in ASCII. A database in another encoding then reports a character that it lacks as bad JSON.
pub fn to_ascii(json: &str) -> String {
    let mut ascii = String::with_capacity(json.len());
    for unit in json.encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => ascii.push(byte.into()),
            _ => write!(ascii, "\\u{unit:04x}").expect("a string has room"),
        }
    }
    ascii
}

/// The start of a body, to keep beside its failure.
pub fn excerpt(body: &[u8]) -> String {
    String::from_utf8_lossy(&body[..body.len().min(KEPT_BYTES)]).replace('\0', "")
}

/// Whether a 403's body says that it is about a rate limit, as GitHub's and Google's do.
pub fn speaks_of_a_rate_limit(body: &[u8]) -> bool {
    let text = excerpt(body).to_ascii_lowercase();
    ["rate limit", "ratelimitexceeded", "quotaexceeded", "dailylimitexceeded"].iter().any(|words| text.contains(words))
}

/// Whether a member's name is one under which APIs report an error.
pub fn names_an_error(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("error") || matches!(name.as_str(), "err" | "message" | "detail" | "fault")
}

fn mend_escapes(mut rest: &str) -> String {
    let unit = |text: &str| {
        let digits = text.strip_prefix("\\u")?.get(..4).filter(|digits| !digits.starts_with('+'))?;
        u16::from_str_radix(digits, 16).ok()
    };
    let mut mended = String::with_capacity(rest.len());
    while let Some(start) = rest.find('\\') {
        mended.push_str(&rest[..start]);
        rest = &rest[start..];
        let (length, replacement) = match unit(rest) {
            Some(0) => (6, Some("")),
            Some(0xD800..0xDC00) if matches!(unit(&rest[6..]), Some(0xDC00..0xE000)) => (12, None),
            Some(0xD800..0xE000) => (6, Some(REPLACEMENT)),
            _ => (if rest.starts_with("\\\\") { 2 } else { 1 }, None),
        };
        mended.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    mended + rest
}
