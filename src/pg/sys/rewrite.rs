//! See its first use.
