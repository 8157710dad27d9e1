//! Symbols that only an earlier release's SQL names. Its script must still load, so that it can be updated.

use crate::model::error::{Kind, Result};
use crate::pg::sys::call::export;

use self::{retired as readings, retired as spell};
use self::{retired as judge_drift, retired as judge_rise, retired as judge_silence, retired as like_periods};

export!(judge_drift, judge_rise, judge_silence, like_periods, readings, spell);

fn retired() -> Result<()> {
    Err(Kind::NotInPrerequisiteState
        .error("extension \"pg_freshness\" is older than its library")
        .hint("Run ALTER EXTENSION pg_freshness UPDATE."))
}
