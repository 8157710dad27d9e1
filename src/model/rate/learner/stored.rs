//! How the learner's state is stored: a format number, and then the value in postcard's wire format.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::error::{Kind, Result};

const FORMAT: u8 = 2;

/// The bytes to store.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("a vector has room")
}

/// Fails on any other format.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT, value)) => postcard::from_bytes(value).ok(),
        _ => None,
    }
    .ok_or_else(|| {
        Kind::Unsupported
            .error(format!("cannot read what was learnt, which is in format {}", bytes.first().unwrap_or(&0)))
            .hint("Install the release of pg_freshness that wrote it, or a later one.")
    })
}
