//! Notices from a long run of `learn`.

use crate::pg::sys::error::notice;

/// A step with fewer rows is over too soon to need a notice.
const FIRST_NOTICE: usize = 50_000;

/// Counts one step's rows, and reports each time that their number has doubled.
pub struct Progress {
    step: String,
    done: usize,
    next_notice: usize,
}

impl Progress {
    /// For one step of a run on this table.
    pub fn new(table: &str, step: &str) -> Self {
        Self { step: format!("learning \"{table}\": {step}"), done: 0, next_notice: FIRST_NOTICE }
    }

    /// Counts more rows, and reports if it is time.
    pub fn advance(&mut self, rows: usize) {
        self.done += rows;
        if self.done >= self.next_notice {
            notice(&format!("{}: {}", self.step, self.done));
            self.next_notice = 2 * self.done;
        }
    }
}
