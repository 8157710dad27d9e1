//! A version as text that can be compared without knowing its column's type.

use std::cmp::Ordering;

/// Orders two versions. Each is decimal numbers joined by colons: the epoch, if there is one, and the version.
pub fn compare(left: &str, right: &str) -> Ordering {
    fn parts(text: &str) -> (&str, &str) {
        text.bytes().position(|byte| byte == b':').map_or(("0", text), |colon| (&text[..colon], &text[colon + 1..]))
    }
    let (left, right) = (parts(left), parts(right));
    compare_decimals(left.0, right.0).then_with(|| compare_decimals(left.1, right.1))
}

/// For numbers as `numeric` prints them, with no exponent and no leading zeros.
fn compare_decimals(left: &str, right: &str) -> Ordering {
    fn magnitude(digits: &str) -> (usize, &str, &str) {
        // The fraction stays a slice of the digits even when it is empty; see `names::EMPTY`.
        let (whole, fraction) = digits.split_at(digits.bytes().position(|byte| byte == b'.').unwrap_or(digits.len()));
        let length = fraction.bytes().rposition(|byte| !matches!(byte, b'0' | b'.')).map_or(0, |last| last + 1);
        (whole.len(), whole, &fraction[..length])
    }
    match (left.strip_prefix('-'), right.strip_prefix('-')) {
        (None, None) => magnitude(left).cmp(&magnitude(right)),
        (Some(left), Some(right)) => magnitude(right).cmp(&magnitude(left)),
        (left, right) => right.is_some().cmp(&left.is_some()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_sort_as_numbers() {
        let sorted = ["-1:7", "-10", "-9.5", "-0.1", "0", "0.05", "0.5", "9", "10", "10.01", "1:-3", "1:2", "10:1"];
        for (i, left) in sorted.iter().enumerate() {
            for (j, right) in sorted.iter().enumerate() {
                assert_eq!(compare(left, right), i.cmp(&j), "{left} {right}");
            }
        }
        assert_eq!(compare("2.50", "2.5"), Ordering::Equal);
    }
}
