//! Verdicts: whether a value is still good for a decision.
