//! Checking the copy against its source.
