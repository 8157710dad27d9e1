//! Sharing a request allowance among items.
