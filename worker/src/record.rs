//! Hands answers to the database, as many at a time as have come.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use log::error;
use tokio::sync::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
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
/// Large batches are cheap, so one recorder works at a time. The next steps in when a call, such as the one for a
/// listing's last page, has taken this long.
const SLOW_CALL: Duration = Duration::from_millis(100);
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
    /// Whether to wait for a database that is down.
    is_patient: bool,
    /// The answers that the database would not take.
    dropped: usize,
}

impl Recorder {
    pub fn new(config: &Config, journal: Arc<Journal>) -> Self {
        let retry = Retry::new("record answers");
        Recorder { database: Database::new(config), journal, retry, is_patient: !config.once, dropped: 0 }
    }

    /// Works until no more answers can come.
    pub async fn run(mut self, answers: Arc<Mutex<UnboundedReceiver<Exchange>>>) -> Result<()> {
        let mut turn = answers.lock().await;
        while let Some(batch) = next_batch(&mut turn).await {
            let mut recording = std::pin::pin!(self.record(batch));
            if timeout(SLOW_CALL, &mut recording).await.is_err() {
                drop(turn);
                recording.await;
                turn = answers.lock().await;
            }
        }
        if self.dropped > 0 && !self.is_patient {
            bail!("{} answers could not be recorded", self.dropped);
        }
        Ok(())
    }

    /// If the call fails, tries each answer alone, and then without its content, so that no answer stops another.
    async fn record(&mut self, mut batch: Vec<Exchange>) {
        if batch.len() > 1 && self.complete(&batch).await.is_ok() {
            return;
        }
        for alone in batch.chunks_mut(1) {
            let Err(refusal) = self.complete(alone).await else { continue };
            alone[0].answer = Answer::none(format!("the database could not take the answer: {refusal:#}"));
            if self.complete(alone).await.is_err() {
                error!(
                    "{} will be fetched again, since its answer could not be recorded: {refusal:#}",
                    alone[0].request.url
                );
                self.dropped += 1;
            }
        }
    }

    /// A ticket is safe to repeat, so a call whose fate is unknown is simply made again.
    async fn complete(&mut self, batch: &[Exchange]) -> Result<()> {
        let answers: Vec<_> = batch.iter().map(|exchange| (exchange.request.ticket, &exchange.answer)).collect();
        let mut attempts = 1;
        let outcomes = loop {
            match self.database.complete(&answers).await {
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

async fn next_batch(answers: &mut UnboundedReceiver<Exchange>) -> Option<Vec<Exchange>> {
    let length = |exchange: &Exchange| exchange.answer.body.as_ref().map_or(0, String::len);
    let first = answers.recv().await?;
    let (mut bytes, mut batch) = (length(&first), vec![first]);
    while bytes < BATCH_BYTES
        && let Ok(exchange) = answers.try_recv()
    {
        bytes += length(&exchange);
        batch.push(exchange);
    }
    Some(batch)
}

/// Whether the same call may well succeed: after a lost connection, a deadlock, a lock time-out or a shutdown.
fn is_passing(error: &anyhow::Error) -> bool {
    let passing = ["08", "25006", "40", "55P03", "57P"];
    !error.is::<NoConnection>()
        && sqlstate(error).is_none_or(|code| passing.iter().any(|start| code.starts_with(start)))
}
