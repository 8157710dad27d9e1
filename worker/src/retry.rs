//! Waiting out a database that fails.

use std::time::Duration;

use log::{info, warn};
use tokio::time::sleep;

const FIRST_WAIT: Duration = Duration::from_millis(50);
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// Waits longer after each failure in a row, and logs only the news.
pub struct Retry {
    /// What is being tried, to follow "could not".
    action: &'static str,
    wait: Duration,
    last_error: Option<String>,
}

impl Retry {
    pub fn new(action: &'static str) -> Self {
        Retry { action, wait: FIRST_WAIT, last_error: None }
    }

    pub async fn failed(&mut self, error: &anyhow::Error) {
        let error = format!("{error:#}");
        if self.last_error.as_ref() != Some(&error) {
            warn!("could not {}, and will keep trying: {error}", self.action);
        }
        self.last_error = Some(error);
        sleep(self.wait).await;
        self.wait = LONGEST_WAIT.min(2 * self.wait);
    }

    pub fn succeeded(&mut self) {
        if self.last_error.take().is_some() {
            info!("able to {} again", self.action);
        }
        self.wait = FIRST_WAIT;
    }
}
