//! Names that users pick from a list.

use super::error::{Error, Kind, Result};

/// Finds `name` among `choices` without regard to case. `what` is the argument's name, for the error.
#[inline]
pub fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> Result<T> {
    match choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(name)) {
        Some(&(_, value)) => Ok(value),
        None => Err(unknown(what, name, choices.iter().map(|&(choice, _)| choice))),
    }
}

/// The error for a name that is not on its list; it lists the right ones.
#[cold]
pub fn unknown<'a>(what: &str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> Error {
    let choices: Vec<&str> = choices.into_iter().collect();
    let hint = if choices.is_empty() {
        "None is defined yet.".to_owned()
    } else {
        format!("Use one of: {}.", choices.join(", "))
    };
    Kind::InvalidParameter.error(format!("unknown {what} \"{name}\"")).hint(hint)
}

/// In bytes. An index entry holds 2,700.
const LONGEST_NAME: usize = 2_000;

/// Refuses a name too long to index.
pub fn check_length(what: &str, name: &str) -> Result<()> {
    if name.len() <= LONGEST_NAME {
        return Ok(());
    }
    let start: String = name.chars().take(40).collect();
    Err(Kind::LimitExceeded
        .error(format!("{what} \"{start}...\" is {} bytes long", name.len()))
        .hint(format!("The limit is {LONGEST_NAME} bytes. Use an identifier in its place.")))
}

/// An empty string that points into real memory. Rust's own does not, and glibc's AVX-512 `memcmp` then takes over
/// 100 ns to compare it, which is more than a whole verdict.
pub const EMPTY: &str = " ".split_at(0).0;

/// A copy that points into real memory even if it is empty.
pub fn allocated(name: &str) -> String {
    String::with_capacity(name.len().max(1)) + name
}
