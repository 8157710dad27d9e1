//! Hands answers to the database, as many at a time as have come.

use std::collections::VecDeque;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use log::error;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::timeout;

use crate::config::Config;
use crate::connect::{NoConnection, sqlstate};
use crate::database::{Database, Request};
use crate::fetch::Answer;
use crate::journal::Journal;
use crate::retry::Retry;
use crate::slots::Slot;

/// A batch takes no more answers once its bodies are this long.
const BATCH_BYTES: usize = 4 << 20;
/// Large batches are cheap, so one recorder works at a time. The next steps in when a batch is full, or when a call,
/// such as the one for a listing's last page, has taken this long.
const SLOW_CALL: Duration = Duration::from_millis(100);
/// How long to wait for a lock: with a batch, with each of its answers after that, and with one that was set aside.
const BATCH_PATIENCE: Duration = Duration::from_millis(100);
const ALONE_PATIENCE: Duration = Duration::from_millis(10);
const BLOCKED_PATIENCE: Duration = Duration::from_secs(1);
/// The tries for a call that meets a deadlock or loses its connection.
const ATTEMPTS: usize = 5;

/// A request with its answer.
pub struct Exchange {
    pub request: Request,
    pub answer: Answer,
    #[expect(dead_code, reason = "held until the answer is recorded")]
    pub slot: Slot,
}

pub struct Recorder {
    database: Database,
    journal: Arc<Journal>,
    retry: Retry,
    /// A batch that held every slot would leave the network idle while it was recorded.
    largest_batch: usize,
    /// Whether to wait for a database that is down.
    is_patient: bool,
    /// The answers that the database would not take.
    dropped: usize,
}

impl Recorder {
    pub fn new(config: &Config, journal: Arc<Journal>) -> Self {
        let retry = Retry::new("record answers");
        Recorder {
            database: Database::new(config),
            journal,
            retry,
            largest_batch: config.concurrency.div_ceil(3),
            is_patient: !config.once,
            dropped: 0,
        }
    }

    /// Works until no more answers can come. Those that meet a lock go to `blocked`, so that they hold up no other.
    pub async fn run(
        mut self,
        answers: Arc<Mutex<UnboundedReceiver<Exchange>>>,
        blocked: UnboundedSender<Exchange>,
    ) -> Result<()> {
        let mut turn = answers.lock().await;
        while let Some(batch) = next_batch(&mut turn, self.largest_batch).await {
            let is_full = batch.len() == self.largest_batch;
            let mut recording = std::pin::pin!(self.record(batch, &blocked));
            if is_full || timeout(SLOW_CALL, &mut recording).await.is_err() {
                drop(turn);
                recording.await;
                turn = answers.lock().await;
            }
        }
        self.finish()
    }

    /// Tries the blocked answers in turn, until each is recorded and no more can come.
    pub async fn run_blocked(mut self, mut blocked: UnboundedReceiver<Exchange>) -> Result<()> {
        let mut waiting = VecDeque::new();
        loop {
            waiting.extend(std::iter::from_fn(|| blocked.try_recv().ok()));
            let exchange = match waiting.pop_front() {
                Some(exchange) => Some(exchange),
                None => blocked.recv().await,
            };
            let Some(exchange) = exchange else { return self.finish() };
            waiting.extend(self.record_alone(exchange, BLOCKED_PATIENCE).await);
        }
    }

    fn finish(self) -> Result<()> {
        ensure!(self.dropped == 0 || self.is_patient, "{} answers could not be recorded", self.dropped);
        Ok(())
    }

    /// If the call fails, tries each answer alone, so that no answer stops another.
    async fn record(&mut self, batch: Vec<Exchange>, blocked: &UnboundedSender<Exchange>) {
        if batch.len() > 1 && self.complete(&batch, BATCH_PATIENCE).await.is_ok() {
            return;
        }
        for exchange in batch {
            if let Some(exchange) = self.record_alone(exchange, ALONE_PATIENCE).await {
                // The receiver outlives every sender.
                _ = blocked.send(exchange);
            }
        }
    }

    /// Gives the exchange back if it met a lock. An answer that the database will not take is recorded as a failure.
    async fn record_alone(&mut self, mut exchange: Exchange, patience: Duration) -> Option<Exchange> {
        let refusal = self.complete(slice::from_ref(&exchange), patience).await.err()?;
        if sqlstate(&refusal) == Some("55P03") {
            return Some(exchange);
        }
        exchange.answer = Answer::none(format!("the database could not take the answer: {refusal:#}"));
        if self.complete(slice::from_ref(&exchange), BLOCKED_PATIENCE).await.is_err() {
            error!(
                "{} will be fetched again, since its answer could not be recorded: {refusal:#}",
                exchange.request.url
            );
            self.dropped += 1;
        }
        None
    }

    /// A ticket is safe to repeat, so a call whose fate is unknown is simply made again.
    async fn complete(&mut self, batch: &[Exchange], patience: Duration) -> Result<()> {
        let answers: Vec<_> = batch.iter().map(|exchange| (exchange.request.ticket, &exchange.answer)).collect();
        let mut attempts = 1;
        let outcomes = loop {
            match self.database.complete(&answers, patience).await {
                Ok(outcomes) => break outcomes,
                Err(error) if error.is::<NoConnection>() && self.is_patient => self.retry.failed(&error).await,
                Err(error) if is_passing(&error) && attempts < ATTEMPTS => {
                    attempts += 1;
                    self.retry.failed(&error).await;
                }
                Err(error) => return Err(error),
            }
        };
        self.retry.succeeded();
        self.journal.note(batch, &outcomes);
        Ok(())
    }
}

async fn next_batch(answers: &mut UnboundedReceiver<Exchange>, most: usize) -> Option<Vec<Exchange>> {
    let length = |exchange: &Exchange| exchange.answer.body.as_ref().map_or(0, String::len);
    let first = answers.recv().await?;
    let (mut bytes, mut batch) = (length(&first), vec![first]);
    while bytes < BATCH_BYTES
        && batch.len() < most
        && let Ok(exchange) = answers.try_recv()
    {
        bytes += length(&exchange);
        batch.push(exchange);
    }
    Some(batch)
}

/// Whether the same call may well succeed: after a lost connection, a deadlock or a shutdown.
fn is_passing(error: &anyhow::Error) -> bool {
    let passing = ["08", "25006", "40", "57P"];
    !error.is::<NoConnection>()
        && sqlstate(error).is_none_or(|code| passing.iter().any(|start| code.starts_with(start)))
}
