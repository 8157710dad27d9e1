//! Change rates: how fast values go stale.
