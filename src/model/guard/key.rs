//! The text under which a key is filed in the extension's own tables. It is a stored format.

use sha2::{Digest, Sha256};

/// In bytes. An index entry holds 2,700, and a key that just fits its own table's index would not fit ours.
const LONGEST_KEY: usize = 2_000;

/// What stands for a key that is too long to index; `None` for any other.
pub fn digest(key: &str) -> Option<String> {
    (key.len() > LONGEST_KEY).then(|| format!("sha256:{:x}", Sha256::digest(key)))
}
