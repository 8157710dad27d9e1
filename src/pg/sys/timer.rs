//! Cancels work that runs too long.
