//! See its first use.

pub fn install_hook() {}
