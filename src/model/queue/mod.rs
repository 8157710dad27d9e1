//! The refresh queue: what to fetch, when and how fast.
