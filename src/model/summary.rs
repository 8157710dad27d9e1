//! What the summary types share: their storage, their text and binary forms, and the one validator behind both.
//!
//! A summary is a run of 64-bit words. That is at once its stored form and its aggregate's state, so a row costs no
//! decoding, and integer sums come out the same in any order. The text form is JSON under a format tag,
//! `{"v1":{…}}`; the binary form is the tag and then the words, big-endian.

use std::collections::BTreeMap;
use std::ops::DerefMut;

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::error::{Error, Kind, Result};

/// Far above any summary's real size: longer input is refused before it is parsed.
const MAX_INPUT_BYTES: usize = 1 << 20;

/// Why some words are not a valid summary, as a sentence.
pub type Flaw = &'static str;

/// Words that can be changed in place: a `Vec`, or an aggregate's state.
pub trait Words: DerefMut<Target = [u64]> {
    /// Truncates, or pads with zeros. Growing a state copies it, so grow rarely.
    fn set_len(&mut self, len: usize);
}

impl Words for Vec<u64> {
    fn set_len(&mut self, len: usize) {
        self.resize(len, 0);
    }
}

/// A summary type's layout.
pub trait Summary {
    /// The type's name in SQL.
    const NAME: &'static str;
    /// Goes up when the meaning of the words changes.
    const FORMAT: u32 = 1;
    /// What stands under the tag in the text form. It loses nothing.
    type Text: Serialize + DeserializeOwned;

    /// Accepts only words on which no function of the type can panic or loop.
    fn check(words: &[u64]) -> Result<(), Flaw>;
    /// From words that passed `check`.
    fn to_text(words: &[u64]) -> Self::Text;
    /// The result is passed to `check`.
    fn from_text(text: Self::Text) -> Result<Vec<u64>, Flaw>;
}

/// A summary that can be rolled up.
pub trait Merge: Summary {
    /// Adds `other`. Integer sums do not depend on order or grouping.
    fn merge(into: &mut impl Words, other: &[u64]) -> Result<()>;
}

/// States one of a validator's rules.
pub fn ensure(holds: bool, flaw: Flaw) -> Result<(), Flaw> {
    if holds { Ok(()) } else { Err(flaw) }
}

/// Reads a 128-bit sum from two words, low word first.
#[inline]
pub fn wide(words: &[u64], at: usize) -> u128 {
    u128::from(words[at]) | u128::from(words[at + 1]) << 64
}

/// Writes a 128-bit sum to two words, low word first.
#[inline]
pub fn set_wide(words: &mut [u64], at: usize, value: u128) {
    words[at] = value as u64;
    words[at + 1] = (value >> 64) as u64;
}

/// Adds to a 128-bit sum, which the caller knows cannot overflow.
#[inline]
pub fn add_wide(words: &mut [u64], at: usize, amount: u128) {
    set_wide(words, at, wide(words, at) + amount);
}

/// The text form.
pub fn print<S: Summary>(words: &[u64]) -> String {
    let tagged = BTreeMap::from([(format!("v{}", S::FORMAT), S::to_text(words))]);
    serde_json::to_string(&tagged).expect("a summary's text form is plain JSON")
}

/// Reads and validates the text form.
pub fn parse<S: Summary>(text: &str) -> Result<Vec<u64>> {
    let invalid = |detail: String| {
        let shown: String = text.chars().take(80).collect();
        let more = if shown.len() < text.len() { "..." } else { "" };
        Kind::InvalidText
            .error(format!("invalid input syntax for type {}: \"{shown}{more}\"", S::NAME))
            .detail(detail)
            .hint(format!("Pass the text that a {} prints: {{\"v{}\":{{...}}}}.", S::NAME, S::FORMAT))
    };
    let not_json = |error| invalid(format!("Cannot read it: {error}."));
    if text.len() > MAX_INPUT_BYTES {
        return Err(invalid(format!("It is longer than {MAX_INPUT_BYTES} bytes.")));
    }
    let tags: BTreeMap<String, IgnoredAny> = serde_json::from_str(text).map_err(not_json)?;
    let tag = format!("v{}", S::FORMAT);
    if !tags.keys().eq([&tag]) {
        return Err(invalid(format!("Its one key must be the format tag \"{tag}\".")));
    }
    let tagged: BTreeMap<String, S::Text> = serde_json::from_str(text).map_err(not_json)?;
    let body = tagged.into_values().next().expect("the tag was just seen");
    S::from_text(body).and_then(validated::<S>).map_err(|flaw| invalid(flaw.to_owned()))
}

/// The binary form.
pub fn encode<S: Summary>(words: &[u64]) -> Vec<u8> {
    S::FORMAT.to_be_bytes().into_iter().chain(words.iter().flat_map(|word| word.to_be_bytes())).collect()
}

/// Reads and validates the binary form.
pub fn decode<S: Summary>(bytes: &[u8]) -> Result<Vec<u64>> {
    let invalid = |flaw: Flaw| {
        Kind::InvalidBinary
            .error(format!("invalid binary value of {} bytes for type {}", bytes.len(), S::NAME))
            .detail(flaw)
            .hint(format!("Pass the bytes that a {} sends.", S::NAME))
    };
    let (tag, body) = bytes.split_first_chunk().ok_or_else(|| invalid("It has no format tag."))?;
    let (words, rest) = body.as_chunks();
    ensure(u32::from_be_bytes(*tag) == S::FORMAT, "Its format tag is unknown.").map_err(invalid)?;
    ensure(rest.is_empty() && bytes.len() <= MAX_INPUT_BYTES, "Its length is wrong.").map_err(invalid)?;
    validated::<S>(words.iter().map(|word| u64::from_be_bytes(*word)).collect()).map_err(invalid)
}

/// The error for a stored value that another release wrote.
#[cold]
pub fn unknown_format<S: Summary>(format: u32) -> Error {
    Kind::Unsupported
        .error(format!("unsupported {} format {format}", S::NAME))
        .hint("Install the release of pg_freshness that wrote this value, or a later one.")
}

/// The gate that every value from outside passes.
fn validated<S: Summary>(words: Vec<u64>) -> Result<Vec<u64>, Flaw> {
    S::check(&words).map(|()| words)
}
