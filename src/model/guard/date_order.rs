//! Dates that can be read day first or month first.

/// Whether text begins with a date such as 01/02/2026, whose day could be its month.
pub fn is_ambiguous(text: &str) -> bool {
    let mut parts = text.trim_ascii_start().splitn(3, ['/', '.', '-']);
    let mut month = || parts.next().filter(|part| part.len() <= 2)?.parse().ok().filter(|n: &u8| (1..=12).contains(n));
    let has_two_months = month().zip(month()).is_some_and(|(first, second)| first != second);
    has_two_months && parts.next().is_some_and(|year| year.starts_with(|first: char| first.is_ascii_digit()))
}
