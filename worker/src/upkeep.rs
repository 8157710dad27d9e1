//! What the worker does by the clock.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use log::{debug, warn};
use tokio::time::sleep;
use url::Url;

use crate::config::Config;
use crate::database::Database;
use crate::journal::Journal;

const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// The wait after a call of `maintain` that left work.
const UNFINISHED_INTERVAL: Duration = Duration::from_secs(10);

/// Runs `maintain`, on a connection of its own. Returns whether it left work.
pub async fn maintain(config: &Config) -> Result<bool> {
    let (problems, is_unfinished) = Database::new(config).maintain().await.context("could not run maintain")?;
    problems.iter().for_each(|problem| warn!("maintain: {problem}"));
    debug!("maintain {}", if is_unfinished { "has more to do" } else { "is done" });
    Ok(is_unfinished)
}

pub async fn keep_maintaining(config: Arc<Config>, interval: Duration) {
    loop {
        let is_unfinished = maintain(&config).await.inspect_err(|error| warn!("{error:#}")).unwrap_or(false);
        sleep(if is_unfinished { interval.min(UNFINISHED_INTERVAL) } else { interval }).await;
    }
}

/// The origins of endpoints that this worker leaves alone, and has said so.
#[derive(Default)]
pub struct Unserved(BTreeSet<String>);

impl Unserved {
    /// Warns of each that is new. Returns the number of sources that are served.
    pub async fn update(&mut self, config: &Config, database: &mut Database) -> Result<usize> {
        let mut served = BTreeSet::new();
        for (source, origin) in database.endpoints(config).await? {
            if Url::parse(&origin).is_ok_and(|url| config.origins.of(&url).is_some()) {
                served.insert(source);
            } else if self.0.insert(origin.clone()) {
                warn!("{source}: this worker will not call {origin}, since its configuration does not list it");
            }
        }
        Ok(served.len())
    }
}

pub async fn keep_reporting(config: Arc<Config>, journal: Arc<Journal>, mut unserved: Unserved) {
    loop {
        sleep(REPORT_INTERVAL).await;
        journal.summarise();
        // If the database is down, the dispatcher says so.
        _ = unserved.update(&config, &mut Database::new(&config)).await;
    }
}
