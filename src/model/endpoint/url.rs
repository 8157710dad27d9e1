//! An endpoint's URLs. Each is its origin, spelt by us, and then an escaped path, so nothing that a key or a source
//! supplies can move it to another origin, whichever parser the worker has.

use std::fmt::Write;

use crate::model::error::{Error, Kind, Result};

/// Servers refuse request lines of about this size.
pub const LONGEST_URL: usize = 8_000;

/// A URL with `{column}` in place of keys.
#[derive(Clone, Debug)]
pub struct Template {
    origin: String,
    /// The text before each placeholder, and its name.
    parts: Vec<(String, String)>,
    tail: String,
}

impl Template {
    pub fn parse(url: &str) -> Result<Self> {
        if url.len() > LONGEST_URL / 2 {
            return Err(bad_url(url, "is too long", "Keep it under 4,000 bytes, to leave room for keys."));
        }
        if url.contains(|c: char| c == '#' || c.is_whitespace() || c.is_control()) {
            return Err(bad_url(url, "has a space, a control character or a #", "Percent-encode it."));
        }
        let Some((origin, mut rest)) = split_origin(url) else {
            let hint = "Begin with http:// or https:// and a fixed ASCII host. Passwords belong in the worker's configuration.";
            return Err(bad_url(url, "has no valid origin", hint));
        };
        let unpaired = || bad_url(url, "has an unpaired brace", "Write a key as {column}, and a brace as %7B or %7D.");
        let literal = |text: &str| if text.contains('}') { Err(unpaired()) } else { Ok(escape(text)) };
        let mut parts = Vec::new();
        while let Some((before, after)) = rest.split_once('{') {
            let (name, after) = after.split_once('}').filter(|(name, _)| !name.contains('{')).ok_or_else(unpaired)?;
            parts.push((literal(before)?, name.to_owned()));
            rest = after;
        }
        Ok(Self { origin, parts, tail: literal(rest)? })
    }

    pub fn origin(&self) -> &str {
        &self.origin
    }

    /// The names of its placeholders.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().map(|(_, name)| name.as_str())
    }

    /// The URL, with the values of each placeholder percent-encoded and joined by commas.
    pub fn fill<'v, V: IntoIterator<Item = &'v str>>(&self, values_of: impl Fn(&str) -> V) -> String {
        let mut url = self.origin.clone();
        for (before, name) in &self.parts {
            url.push_str(before);
            for (place, value) in values_of(name).into_iter().enumerate() {
                url.extend((place > 0).then_some(','));
                push_encoded(&mut url, value, is_unreserved);
            }
        }
        url + &self.tail
    }

    /// Whether a value can stand for a placeholder. In a path, clients resolve `.` and `..` however they are encoded.
    pub fn can_spell(&self, name: &str, value: &str) -> bool {
        let mut in_path = self.parts.iter().take_while(|(before, _)| !before.contains('?'));
        !(value.trim_ascii().is_empty() || matches!(value, "." | "..") && in_path.any(|(_, own)| own == name))
    }
}

/// The bytes that a value takes in a URL.
pub fn encoded_length(value: &str) -> usize {
    value.bytes().map(|byte| if is_unreserved(byte) { 1 } else { 3 }).sum()
}

/// A URL's origin in its one spelling, and the rest of it.
pub fn split_origin(url: &str) -> Option<(String, &str)> {
    let (scheme, rest) = url.split_once("://")?;
    let (authority, rest) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    let (scheme, authority) = (scheme.to_ascii_lowercase(), authority.to_ascii_lowercase());
    let usual_port = match scheme.as_str() {
        "http" => 80,
        "https" => 443,
        _ => return None,
    };
    let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')) {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => (host, port.parse::<u16>().ok()?),
        Some(_) => return None,
        None => (authority.as_str(), usual_port),
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !host.is_empty() && host.bytes().all(is_unreserved),
    };
    let port = if port == usual_port { String::new() } else { format!(":{port}") };
    is_host.then(|| (format!("{scheme}://{host}{port}"), rest))
}

/// A `Location` or a page link, resolved against the URL that gave it (RFC 3986, 5.2). `None` if it leaves the origin.
pub fn resolve(base: &str, reference: &str) -> Option<String> {
    let (origin, own) = split_origin(base)?;
    let reference = reference.trim().split('#').next()?;
    let path = own.split('?').next()?;
    let within = |url: &str| split_origin(url).filter(|(other, _)| *other == origin).map(|(_, rest)| rest.to_owned());
    let rest = match reference.chars().next() {
        _ if reference.split(['/', '?']).next()?.contains(':') => within(reference)?,
        _ if reference.starts_with("//") => within(&format!("{}:{reference}", origin.split(':').next()?))?,
        Some('/') => reference.to_owned(),
        Some('?') => format!("{path}{reference}"),
        Some(_) => format!("{}/{reference}", path.rsplit_once('/').map_or("", |(folder, _)| folder)),
        None => own.to_owned(),
    };
    Some(origin + &escape(&without_dot_segments(&rest))).filter(|url| url.len() <= 2 * LONGEST_URL)
}

/// A path and its query, with `.` and `..` resolved in the path (RFC 3986, 5.2.4).
fn without_dot_segments(rest: &str) -> String {
    let (path, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
    let mut kept = Vec::new();
    for segment in path.split('/').skip(1) {
        match segment {
            "." => {}
            ".." => drop(kept.pop()),
            _ => kept.push(segment),
        }
    }
    kept.extend((path.ends_with("/.") || path.ends_with("/..")).then_some(""));
    kept.into_iter().flat_map(|segment| ["/", segment]).chain([query]).collect()
}

/// A URL with one parameter of its query set.
pub fn with_parameter(url: &str, name: &str, value: &str) -> String {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let mut encoded = String::new();
    push_encoded(&mut encoded, name, is_unreserved);
    let is_other = |pair: &&str| !pair.is_empty() && ![name, &encoded].contains(&pair.split('=').next().unwrap_or(""));
    let mut url = query.split('&').filter(is_other).fold(format!("{path}?"), |url, pair| url + pair + "&");
    url.extend([&encoded, "="]);
    push_encoded(&mut url, value, is_unreserved);
    url
}

fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._~".contains(&byte)
}

/// Part of a URL, with whatever has no place in one percent-encoded.
fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    push_encoded(&mut escaped, text, |byte| is_unreserved(byte) || b"%:/?@!$&'()*+,;=[]".contains(&byte));
    escaped
}

fn push_encoded(url: &mut String, text: &str, is_plain: impl Fn(u8) -> bool) {
    for byte in text.bytes() {
        if is_plain(byte) {
            url.push(byte.into());
        } else {
            write!(url, "%{byte:02X}").expect("a string has room");
        }
    }
}

fn bad_url(url: &str, problem: &str, hint: &str) -> Error {
    // It may hold a password.
    let shown = if url.contains('@') { "url".to_owned() } else { format!("url \"{url}\"") };
    Kind::InvalidParameter.error(format!("{shown} {problem}")).hint(hint)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn references_resolve_as_rfc_3986_says() {
        for (reference, url) in [
            ("g", "http://a/b/c/g"),
            ("/g", "http://a/g"),
            ("?y", "http://a/b/c/d;p?y"),
            ("g?y#s", "http://a/b/c/g?y"),
            ("", "http://a/b/c/d;p?q"),
            ("./g/.", "http://a/b/c/g/"),
            ("..", "http://a/b/"),
            ("../../../g", "http://a/g"),
            ("g/../h//..g?y/../x", "http://a/b/c/h//..g?y/../x"),
            ("HTTP://A:80/x y", "http://a/x%20y"),
        ] {
            assert_eq!(resolve("http://a/b/c/d;p?q", reference).as_deref(), Some(url));
        }
        for reference in ["//g", "g:h", "https://a/", "http://a:81/", "http://a@b/", "http://a.b/", "http://a\\@b/"] {
            assert_eq!(resolve("http://a/b/c/d;p?q", reference), None, "{reference}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn nothing_changes_the_origin(text in r"(https?:)?[/\\@:.?#ab\t é%]{0,12}") {
            let filled = Template::parse("https://a/{k}").unwrap().fill(|_| [text.as_str()]);
            for url in resolve("https://a", &text).into_iter().chain([filled]) {
                let rest = url.strip_prefix("https://a").unwrap();
                prop_assert!(rest.is_empty() || rest.starts_with(['/', '?']), "{url}");
                prop_assert!(rest.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\'), "{url}");
            }
        }
    }
}
