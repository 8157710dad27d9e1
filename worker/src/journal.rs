//! The log: its form, a line for each request under --verbose, and a summary of the rest.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Mutex;
use std::time::SystemTime;

use log::{Level, LevelFilter, debug, info, log_enabled, warn};

use crate::database::Outcome;
use crate::fetch::Answer;
use crate::record::Exchange;

/// The failures of one source that get a line of their own between two summaries.
const FAILURES_SHOWN: u64 = 10;

/// Only the worker's own messages are logged. Those of its libraries may hold URLs and headers, and so secrets.
pub fn start(verbose: bool) {
    let level = if verbose { LevelFilter::Debug } else { LevelFilter::Info };
    env_logger::Builder::new()
        .filter_module(env!("CARGO_CRATE_NAME"), level)
        .format(|output, record| {
            // A source's text must not be able to start a line, or to drive a terminal.
            let message = record.args().to_string().replace(char::is_control, " ");
            writeln!(output, "{} {:5} {message}", humantime::format_rfc3339_millis(SystemTime::now()), record.level())
        })
        .init();
}

#[derive(Default)]
pub struct Journal(Mutex<Tally>);

/// What has happened since the last summary.
#[derive(Default)]
struct Tally {
    requests: usize,
    outcomes: BTreeMap<String, i64>,
    failures: BTreeMap<String, u64>,
}

impl Journal {
    /// Counts a recorded batch, and logs its failures.
    pub fn note(&self, batch: &[Exchange], outcomes: &[Outcome]) {
        let mut tally = self.0.lock().expect("no holder of the lock panics");
        tally.requests += batch.iter().filter(|exchange| exchange.answer.was_sent()).count();
        for outcome in outcomes {
            *tally.outcomes.entry(outcome.name.clone()).or_default() += outcome.count;
            if matches!(outcome.name.as_str(), "failed" | "refused")
                && let Some(exchange) = batch.iter().find(|exchange| exchange.request.ticket == outcome.ticket)
            {
                let failures = tally.failures.entry(exchange.request.source.clone()).or_default();
                *failures += 1;
                if *failures <= FAILURES_SHOWN || log_enabled!(Level::Debug) {
                    let Exchange { request, answer, .. } = exchange;
                    warn!("{}: GET {} failed: {}", request.source, request.url, reason(answer));
                }
            }
        }
        if log_enabled!(Level::Debug) {
            for Exchange { request, answer, .. } in batch.iter().filter(|exchange| exchange.answer.was_sent()) {
                let own = outcomes.iter().filter(|outcome| outcome.ticket == request.ticket);
                let status = answer.status.map_or("no answer".into(), |status| status.to_string());
                debug!("{}: GET {}: {status}: {}", request.source, request.url, list(own.map(|o| (&o.name, &o.count))));
            }
        }
    }

    /// Logs what has happened since the last call, if anything has.
    pub fn summarise(&self) {
        let tally = std::mem::take(&mut *self.0.lock().expect("no holder of the lock panics"));
        if tally.requests > 0 {
            let plural = if tally.requests == 1 { "" } else { "s" };
            info!("{} request{plural}: {}", tally.requests, list(tally.outcomes.iter()));
        }
    }
}

/// Why the database could not use a body may give away a row, so it tells only those who may read the table.
fn reason(answer: &Answer) -> String {
    match answer.status {
        None => answer.body.clone().unwrap_or_default(),
        Some(status @ 200..400) => format!("status {status}, of no use; freshness.failed_requests says why"),
        Some(status) => format!("status {status}"),
    }
}

fn list<'a>(counts: impl Iterator<Item = (&'a String, &'a i64)>) -> String {
    counts.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}
