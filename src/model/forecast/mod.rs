//! What another allowance would buy.
