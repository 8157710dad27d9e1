//! A row's versions.
